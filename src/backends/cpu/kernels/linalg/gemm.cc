#include "src/backends/cpu/kernels/linalg/gemm.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <type_traits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/core/pool.h"
#include "src/core/thread_local.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal::cpu {
namespace {

// The least work worth a thread, in float32 multiply-adds.
constexpr double kWorkPerThread = 1 << 19;
// Moving an element between the caches and the core takes about as long as this
// many multiply-adds, which is what counts in a skinny product.
constexpr double kWorkPerElement = 4;
// An operand that is worth a thread however little is done with it, since it is
// likely to come from memory, and two cores read that twice as fast as one.
constexpr double kBytesPerThread = 192 << 10;
// Blocks begin at multiples of these, which keeps register tiles whole and
// keeps threads from sharing the cache lines of c.
constexpr int64_t kRowGranule = 8;
constexpr int64_t kColumnGranule = 32;

// A plain pointer, so that a product in a later destructor still finds it.
constinit thread_local void* scratch = nullptr;

void FreeScratch() { std::free(std::exchange(scratch, nullptr)); }

[[noreturn]] void ThrowOutOfWorkingMemory() {
  throw Error(ErrorCode::kResourceExhausted,
              "MatMul: out of memory for this thread's working buffer");
}

void AllocateScratch() {
  AtThreadExit<FreeScratch>();
  scratch = std::aligned_alloc(kGemmScratchAlignment, kGemmScratchBytes);
  if (scratch == nullptr) ThrowOutOfWorkingMemory();
}

template <class T>
T* Scratch() {
  if (scratch == nullptr) AllocateScratch();
  return static_cast<T*>(scratch);
}

template <class T, class A, class B>
GemmLoop<T, A, B> ActiveLoop() {
  const GemmKernels& loops = Kernels().gemm;
  if constexpr (NarrowElement<A> && NarrowElement<B>) {
    return loops.pairs;
  } else if constexpr (std::is_same_v<A, Float16Element>) {
    return loops.float16.narrow_a;
  } else if constexpr (std::is_same_v<B, Float16Element>) {
    return loops.float16.narrow_b;
  } else if constexpr (std::is_same_v<A, BFloat16Element>) {
    return loops.bfloat16.narrow_a;
  } else if constexpr (std::is_same_v<B, BFloat16Element>) {
    return loops.bfloat16.narrow_b;
  } else if constexpr (std::is_same_v<T, float>) {
    return loops.float32;
  } else {
    return loops.float64;
  }
}

template <class T, class A, class B>
int64_t ThreadsWorthUsing(const GemmProblem<T, A, B>& problem) {
  const auto m = static_cast<double>(problem.m);
  const auto n = static_cast<double>(problem.n);
  const auto k = static_cast<double>(problem.k);
  const double work = m * n * k + kWorkPerElement * (m * k + k * n + m * n);
  const double threads =
      sizeof(T) * std::max(work / (4 * kWorkPerThread),
                           std::max(m, n) * k / kBytesPerThread);
  if (threads < 2) return 1;
  return static_cast<int64_t>(std::min<double>(threads, AvailableThreads()));
}

// An axis of c, cut into nearly equal parts.
struct Cut {
  int64_t size;
  int64_t granule;
  int64_t parts = 1;

  int64_t granules() const { return (size - 1) / granule + 1; }
  int64_t longest() const { return ((granules() - 1) / parts + 1) * granule; }
  int64_t Start(int64_t part) const {
    return std::min(size, part * granules() / parts * granule);
  }
};

// Chooses at most `threads` blocks so that the slowest is as quick as can be.
// For each step along k, a block reads its rows of a and its columns of b.
std::pair<Cut, Cut> CutIntoBlocks(int64_t m, int64_t n, int64_t threads) {
  const auto cost = [](const std::pair<Cut, Cut>& cuts) {
    const auto rows = static_cast<double>(cuts.first.longest());
    const auto columns = static_cast<double>(cuts.second.longest());
    return rows * columns + kWorkPerElement * (rows + columns);
  };
  std::pair<Cut, Cut> best{{m, kRowGranule}, {n, kColumnGranule}};
  std::pair<Cut, Cut> cuts = best;
  auto& [rows, columns] = cuts;
  for (rows.parts = std::min(threads, rows.granules()); rows.parts >= 1;
       --rows.parts) {
    columns.parts = std::min(threads / rows.parts, columns.granules());
    if (cost(cuts) < cost(best)) best = cuts;
  }
  return best;
}

void ForEachBlock(int64_t m, int64_t n, int64_t threads,
                  absl::FunctionRef<void(const GemmBlock&)> multiply) {
  const std::pair<Cut, Cut> cuts = CutIntoBlocks(m, n, threads);
  const Cut& rows = cuts.first;
  const Cut& columns = cuts.second;
  ParallelFor(rows.parts * columns.parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t i = block / columns.parts;
      const int64_t j = block % columns.parts;
      multiply({.first_row = rows.Start(i),
                .rows = rows.Start(i + 1) - rows.Start(i),
                .first_column = columns.Start(j),
                .columns = columns.Start(j + 1) - columns.Start(j)});
    }
  });
}

// When a few vectors meet a large b with short rows, threads that shared each
// row would each be sent much of it by the processor's prefetching. So they
// take whole rows, and their sums are added. One thread does the same, for the
// same bits.
constexpr int64_t kDepthParts = 4;

bool IsCutByDepth(int64_t m, int64_t n, int64_t k, int64_t b_column_stride) {
  constexpr int64_t kFewRows = 8;
  constexpr int64_t kLongRow = 8192;
  constexpr int64_t kManyElements = int64_t{1} << 19;
  return m <= kFewRows && b_column_stride == 1 && n >= kColumnGranule &&
         n <= kLongRow && n * k >= kManyElements;
}

// `multiply` sets a block of a dense m x n matrix to one part's sums.
template <class T>
[[gnu::noinline]] void SumOverParts(
    int64_t m, int64_t n, T* c, int64_t c_row_stride, bool accumulate,
    int64_t threads,
    absl::FunctionRef<void(int64_t part, const GemmBlock&, T* sums)> multiply) {
  const size_t bytes = kDepthParts * m * n * sizeof(T);
  T* const sums = static_cast<T*>(pool::Allocate(bytes));
  if (sums == nullptr) ThrowOutOfWorkingMemory();
  const absl::Cleanup release = [&] { pool::Free(sums, bytes); };
  Cut columns = {n, kColumnGranule};
  columns.parts =
      std::clamp<int64_t>(threads / kDepthParts, 1, columns.granules());
  ParallelFor(kDepthParts * columns.parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t part = block / columns.parts;
      const int64_t first = columns.Start(block % columns.parts);
      multiply(part,
               {0, m, first, columns.Start(block % columns.parts + 1) - first},
               sums + part * m * n);
    }
  });
  for (int64_t i = 0; i < m; ++i) {
    T* row = c + i * c_row_stride;
    if (!accumulate) std::fill_n(row, n, T{0});
    for (int64_t part = 0; part < kDepthParts; ++part) {
      const T* terms = sums + (part * m + i) * n;
      for (int64_t j = 0; j < n; ++j) row[j] += terms[j];
    }
  }
}

}  // namespace

template <class T, class A, class B>
void Gemm(int64_t m, int64_t n, int64_t k, MatrixView<A> a, MatrixView<B> b,
          T* c, int64_t c_row_stride, GemmOptions options) {
  if (m == 0 || n == 0) return;
  if (k == 0) {
    if (options.accumulate) return;
    for (int64_t i = 0; i < m; ++i) std::fill_n(c + i * c_row_stride, n, T{0});
    return;
  }
  // The stride of an axis of size 1 is never used, so call it contiguous.
  const auto stride = [](int64_t size, int64_t given) {
    return size == 1 ? 1 : given;
  };
  const GemmProblem<T, A, B> problem{
      .m = m,
      .n = n,
      .k = k,
      .a = {a.data, stride(m, a.row_stride), stride(k, a.column_stride)},
      .b = {b.data, stride(k, b.row_stride), stride(n, b.column_stride)},
      .c = c,
      .c_row_stride = stride(m, c_row_stride),
      .options = options};
  const GemmLoop<T, A, B> loop = ActiveLoop<T, A, B>();
  const int64_t threads = ThreadsWorthUsing(problem);
  if (IsCutByDepth(m, n, k, b.column_stride)) {
    SumOverParts<T>(m, n, c, c_row_stride, options.accumulate, threads,
                    [&](int64_t part, const GemmBlock& block, T* sums) {
                      const int64_t first = part * k / kDepthParts;
                      GemmProblem<T, A, B> slice = problem;
                      slice.k = (part + 1) * k / kDepthParts - first;
                      slice.a.data += first * a.column_stride;
                      slice.b.data += first * b.row_stride;
                      slice.c = sums;
                      slice.c_row_stride = n;
                      slice.options.accumulate = false;
                      loop(slice, block, Scratch<T>());
                    });
  } else if (threads == 1) {
    loop(problem, {0, m, 0, n}, Scratch<T>());
  } else {
    ForEachBlock(m, n, threads, [&](const GemmBlock& block) {
      loop(problem, block, Scratch<T>());
    });
  }
}

bool MultipliesPairs(int64_t m, int64_t n, int64_t k) {
  // With fewer, the time goes on reading and packing the operands.
  constexpr int64_t kLeastSize = 64;
  return std::min({m, n, k}) >= kLeastSize && Kernels().gemm.pairs != nullptr;
}

#define TAPEFLOW_GEMM(T, A, B)                                                \
  template void Gemm(int64_t, int64_t, int64_t, MatrixView<A>, MatrixView<B>, \
                     std::add_pointer_t<T>, int64_t, GemmOptions)
TAPEFLOW_GEMM(float, float, float);
TAPEFLOW_GEMM(double, double, double);
TAPEFLOW_GEMM(float, Float16Element, float);
TAPEFLOW_GEMM(float, float, Float16Element);
TAPEFLOW_GEMM(float, BFloat16Element, float);
TAPEFLOW_GEMM(float, float, BFloat16Element);
TAPEFLOW_GEMM(float, BFloat16Element, BFloat16Element);
#undef TAPEFLOW_GEMM

}  // namespace tapeflow::internal::cpu
