// Chooses how to multiply, from the shape and the strides.

#include <algorithm>
#include <cstdint>
#include <optional>

#include "src/backends/cpu/simd/gemm/gemm_dot.h"
#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_outer.h"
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

template <class T>
GemmProblem<T> ColumnAsRow(const GemmProblem<T>& p) {
  return {1, p.m, p.k, Transposed(p.b), Transposed(p.a), p.c, p.m, p.options};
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
  const int64_t many = std::max(p.m, p.n);
  if (std::min(p.m, p.n) > kMaxStreamedVectors || many <= kMaxStreamedVectors ||
      (std::min(p.m, p.n) > 1 && many * p.k < kLarge))
    return std::nullopt;
  if (p.a.column_stride == 1 && p.b.row_stride == 1 && p.k >= kLongDot)
    return Method::kStreamedDots;
  if (p.k < 2 * kStreams) return std::nullopt;
  // More than two rows fill a tile, which is quicker while b is in the cache.
  constexpr int64_t kBeyondCache = kPanelBlockBytes / sizeof(T);
  if (p.b.column_stride == 1 && p.n >= kLongRow &&
      (p.m <= 2 || p.n * p.k >= kBeyondCache))
    return Method::kStreamedRows;
  if (p.a.row_stride == 1 && p.m >= kLongRow && IsContiguousColumn(p))
    return Method::kStreamedColumns;
  return std::nullopt;
}

// Estimates each method's time, in units of one vector multiply-add.
template <class T>
Method ChooseMethod(const GemmProblem<T>& p) {
  if (const std::optional<Method> streams = ChooseStreams(p)) return *streams;
  // With no lane idle and nothing to transpose there is nothing to improve.
  if (p.b.column_stride == 1 && p.n % kLanes<T> == 0)
    return Method::kOuterProducts;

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

// Copies or adds to c a matrix whose columns are `stride` apart in `from`, and
// may be read on to the end of a vector.
template <class T>
void StoreTransposed(const T* from, int64_t stride, int64_t rows,
                     int64_t columns, T* c, int64_t c_stride, bool accumulate) {
  constexpr int kSide = kLanes<T>;
  for (int64_t column = 0; column < columns; column += kSide) {
    const int64_t width = std::min<int64_t>(kSide, columns - column);
    const FirstLanes<T> lanes(width);
    for (int64_t row = 0; row < rows; row += kSide) {
      Vector<T> square[kSide];
      const T* source = from + column * stride + row;
      TAPEFLOW_UNROLL
      for (int j = 0; j < kSide; ++j) {
        square[j] = Vector<T>::load_aligned(source);
        if (j + 1 < width) source += stride;
      }
      TransposeSquare(square);
      const int64_t height = std::min<int64_t>(kSide, rows - row);
      for (int64_t i = 0; i < height; ++i) {
        T* to = c + (row + i) * c_stride + column;
        lanes.Store(accumulate ? square[i] + lanes.Load(to) : square[i], to);
      }
    }
  }
}

// cᵀ = bᵀ aᵀ, which lays the vectors along the columns of c.
template <class T>
void MultiplyTransposed(const GemmProblem<T>& p, T* scratch) {
  if (IsContiguousColumn(p)) {
    MultiplyByOuterProducts(ColumnAsRow(p), scratch);
    return;
  }
  constexpr int64_t kSide = 128;
  static_assert(kOuterScratchBytes + kSide * kSide * sizeof(T) <=
                kGemmScratchBytes);
  T* square = scratch + kOuterScratchBytes / sizeof(T);
  for (int64_t row = 0; row < p.m; row += kSide) {
    const int64_t rows = std::min(kSide, p.m - row);
    for (int64_t column = 0; column < p.n; column += kSide) {
      const int64_t columns = std::min(kSide, p.n - column);
      MultiplyByOuterProducts<T>(
          {columns, rows, p.k, Transposed(From(p.b, 0, column)),
           Transposed(From(p.a, row, 0)), square, kSide,
           GemmOptions{.negate = p.options.negate}},
          scratch);
      StoreTransposed(square, kSide, rows, columns,
                      p.c + row * p.c_row_stride + column, p.c_row_stride,
                      p.options.accumulate);
    }
  }
}

template <class T>
void Multiply(const GemmProblem<T>& whole, const GemmBlock& block, T* scratch) {
  const GemmProblem<T> part{
      .m = block.rows,
      .n = block.columns,
      .k = whole.k,
      .a = From(whole.a, block.first_row, 0),
      .b = From(whole.b, 0, block.first_column),
      .c = whole.c + block.first_row * whole.c_row_stride + block.first_column,
      .c_row_stride = whole.c_row_stride,
      .options = whole.options};
  switch (ChooseMethod(whole)) {
    case Method::kOuterProducts:
      MultiplyByOuterProducts(part, scratch);
      break;
    case Method::kTransposedOuterProducts:
      MultiplyTransposed(part, scratch);
      break;
    case Method::kDots:
      MultiplyByDots(part, whole.m == 1 && whole.n == 1, scratch);
      break;
    case Method::kStreamedRows:
      MultiplyByStreamedRows(part, scratch);
      break;
    case Method::kStreamedColumns:
      MultiplyByStreamedRows(ColumnAsRow(part), scratch);
      break;
    case Method::kStreamedDots:
      MultiplyByStreamedDots(part);
      break;
  }
}

}  // namespace
}  // namespace gemm

void FillGemmKernels(GemmKernels& kernels) {
  kernels.float32 = gemm::Multiply<float>;
  kernels.float64 = gemm::Multiply<double>;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
