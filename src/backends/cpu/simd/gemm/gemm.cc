// Chooses how to multiply, from the shape and the strides.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "src/backends/cpu/simd/gemm/gemm_dot.h"
#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_outer.h"
#include "src/backends/cpu/simd/gemm/gemm_pairs.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_streams.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace gemm {
namespace {

enum class Method {
  kOuterProducts,
  kTransposedOuterProducts,
  kDots,
  kStreamedRows,
  kStreamedColumns,
  kStreamedDots
};

// A column of c with unit stride is also a row of its transpose.
template <class T>
bool IsContiguousColumn(const GemmProblem<T>& p) {
  return p.n == 1 && p.c_row_stride == 1;
}

// Whether the product is of a matrix with a few vectors, and the rows in which
// the matrix lies are long enough to repay the work that a stream does for
// each.
template <class T>
std::optional<Method> ChooseStreams(const GemmProblem<T>& p) {
  constexpr int64_t kLongRow = 8 * kLanes<T>;
  constexpr int64_t kLongDot = 16 * kLanes<T>;
  // A matrix that the first-level cache cannot hold. Tiles are as quick for a
  // smaller one.
  constexpr int64_t kLarge = (32 << 10) / sizeof(T);
  const int64_t few = std::min(p.m, p.n);
  const int64_t many = std::max(p.m, p.n);
  if (few > kMaxStreamedVectors || many <= kStreams ||
      (few > 1 && many * p.k < kLarge))
    return std::nullopt;
  // Tiles would have to transpose an operand, and that takes more vectors to
  // repay if it comes from memory.
  const bool is_weight = p.n > p.m && IsLargeMatrix<T>(p.k, p.n);
  if (p.a.column_stride == 1 && p.b.row_stride == 1 && p.k >= kLongDot &&
      few <= (is_weight ? kMaxStreamedVectors : 4))
    return Method::kStreamedDots;
  if (p.k < 2 * kStreams) return std::nullopt;
  // More than two rows fill a tile, which is quicker while b is in the cache.
  if (p.b.column_stride == 1 && p.n >= kLongRow && p.m <= (is_weight ? 4 : 2))
    return Method::kStreamedRows;
  if (p.a.row_stride == 1 && p.m >= kLongRow && IsContiguousColumn(p))
    return Method::kStreamedColumns;
  return std::nullopt;
}

// A weight with contiguous columns need not be transposed if a and c are. That
// pays while those are much the smaller, and their rows fill wide tiles.
template <class T>
bool ShouldLeaveWeightInPlace(const GemmProblem<T>& p) {
  constexpr int64_t kFewRows = 128;
  const int64_t vectors = CeilDivide(p.m, kLanes<T>);
  const int64_t last_vectors = (vectors - 1) % kMaxTileVectors + 1;
  return p.m <= kFewRows && 4 * p.m <= std::min(p.n, p.k) && vectors > 1 &&
         vectors * kLanes<T> - p.m <= kLanes<T> / 2 &&
         (vectors <= kMaxTileVectors || last_vectors >= kMaxTileVectors - 1);
}

// Estimates each method's time, in units of one vector multiply-add.
template <class T>
[[gnu::noinline]] Method ChooseMethod(const GemmProblem<T>& p,
                                      bool b_packs_quickly) {
  if (const std::optional<Method> streams = ChooseStreams(p)) return *streams;
  // With no lane idle and nothing to transpose there is nothing to improve.
  if (p.b.column_stride == 1 && p.n % kLanes<T> == 0)
    return Method::kOuterProducts;

  // For such a product the two methods add their terms in the same order, so
  // the choice may depend on the dtype.
  if (p.a.column_stride == 1 && p.b.row_stride == 1 &&
      p.m > kMaxStreamedVectors && p.n > p.m && IsLargeMatrix<T>(p.k, p.n)) {
    return !b_packs_quickly && ShouldLeaveWeightInPlace(p)
               ? Method::kTransposedOuterProducts
               : Method::kOuterProducts;
  }

  // These three are costs for one element.
  constexpr double kScalarCopy = 3;
  constexpr double kTranspose = 5.0 / kLanes<T>;
  constexpr double kSumOfLanes = 3;
  // The other methods load more for each multiply-add than the first.
  constexpr double kPenalty = 1.15;

  const auto vectors = [](int64_t size) {
    return static_cast<double>(CeilDivide(size, kLanes<T>));
  };
  const auto packing = [](const MatrixView<T>& view) {
    if (view.column_stride == 1) return 0.0;
    return view.row_stride == 1 ? kTranspose : kScalarCopy;
  };
  const auto m = static_cast<double>(p.m);
  const auto n = static_cast<double>(p.n);
  const auto k = static_cast<double>(p.k);

  const double outer = vectors(p.n) * k * (m + kLanes<T> * packing(p.b));
  const double transposed =
      kPenalty * vectors(p.m) * k * (n + kLanes<T> * packing(Transposed(p.a))) +
      (IsContiguousColumn(p) ? 0
                             : 2 * kTranspose * kLanes<T> * m * vectors(p.n));
  if (p.a.column_stride == 1) {
    const double dots =
        kPenalty * m * n * (vectors(p.k) + kSumOfLanes) +
        std::max<double>(n, kLanes<T>) * k * packing(Transposed(p.b));
    if (dots < std::min(outer, transposed)) return Method::kDots;
  }
  return transposed < outer ? Method::kTransposedOuterProducts
                            : Method::kOuterProducts;
}

// The sizes and strides alone. They decide the order of each sum, so that a
// narrow operand gives the same sums as its copy in float32.
template <class T, class A, class B>
[[gnu::always_inline]] inline decltype(auto) LayoutOf(
    const GemmProblem<T, A, B>& p) {
  if constexpr (NarrowElement<A> || NarrowElement<B>) {
    return GemmProblem<T>{p.m,
                          p.n,
                          p.k,
                          {nullptr, p.a.row_stride, p.a.column_stride},
                          {nullptr, p.b.row_stride, p.b.column_stride},
                          nullptr,
                          p.c_row_stride,
                          {}};
  } else {
    return (p);
  }
}

template <class T, class A, class B>
[[gnu::always_inline]] inline GemmProblem<T, A, B> PartOf(
    const GemmProblem<T, A, B>& whole, const GemmBlock& block) {
  return {
      .m = block.rows,
      .n = block.columns,
      .k = whole.k,
      .a = From(whole.a, block.first_row, 0),
      .b = From(whole.b, 0, block.first_column),
      .c = whole.c + block.first_row * whole.c_row_stride + block.first_column,
      .c_row_stride = whole.c_row_stride,
      .options = whole.options};
}

template <PairTileLoop MultiplyTile>
void MultiplyPairs(const PairProblem& whole, const GemmBlock& block,
                   float* scratch) {
  MultiplyByPairs(PartOf(whole, block), MultiplyTile, scratch);
}

template <class T, class A, class B>
void Multiply(const GemmProblem<T, A, B>& whole, const GemmBlock& block,
              T* scratch) {
  const GemmProblem<T, A, B> part = PartOf(whole, block);
  const GemmProblem<T>& layout = LayoutOf(whole);
  switch (const Method method =
              ChooseMethod(layout, std::is_same_v<B, BFloat16Element>)) {
    case Method::kOuterProducts:
      MultiplyByOuterProducts(
          part,
          PlanOuterProducts(layout, /*transposes_c=*/false, NarrowElement<A>),
          scratch);
      break;
    case Method::kTransposedOuterProducts:
      MultiplyByOuterProducts(
          Swapped(part),
          PlanOuterProducts(Swapped(layout), !IsContiguousColumn(layout),
                            NarrowElement<B>),
          scratch);
      break;
    case Method::kDots:
      MultiplyByDots(part, whole.m == 1 && whole.n == 1, scratch);
      break;
    case Method::kStreamedRows:
    case Method::kStreamedColumns:
    case Method::kStreamedDots: {
      const bool by_rows = method != Method::kStreamedDots;
      if (by_rows ? method == Method::kStreamedRows : whole.m < whole.n) {
        MultiplyByStreams(part, by_rows, IsLargeMatrix<T>(whole.k, whole.n), 1,
                          scratch);
      } else {
        auto swapped = Swapped(part);
        const int64_t c_step = std::exchange(swapped.c_row_stride, 1);
        MultiplyByStreams(swapped, by_rows, IsLargeMatrix<T>(whole.m, whole.k),
                          c_step, scratch);
      }
      break;
    }
  }
}

}  // namespace
}  // namespace gemm

void FillGemmKernels(GemmKernels& kernels) {
  kernels.float32 = gemm::Multiply;
  kernels.float64 = gemm::Multiply;
  kernels.float16 = {gemm::Multiply, gemm::Multiply};
  kernels.bfloat16 = {gemm::Multiply, gemm::Multiply};
  kernels.emulated_pairs = gemm::MultiplyPairs<gemm::MultiplyTileByEmulation>;
#if defined(__AVX512F__)
  kernels.pairs = gemm::MultiplyPairs<gemm::MultiplyTileNatively>;
#endif
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
