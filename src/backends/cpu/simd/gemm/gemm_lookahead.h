// Fetches the operands of the next piece of work while this one computes. A
// tile reads across rows, which the processor's own prefetching does not
// follow, and a burst of requests would stall it. So the requests are spread
// evenly over the steps of the work in hand.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_LOOKAHEAD_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_LOOKAHEAD_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

inline constexpr int64_t kLineBytes = 64;

// A matrix of this size is taken to be a weight that is not in the cache.
// Asking for lines that are there already costs a few percent.
template <class T>
bool IsLargeMatrix(int64_t rows, int64_t columns) {
  return rows * columns >= int64_t{(384 << 10) / sizeof(T)};
}

// Addresses are integers, since they may lie beyond an operand.
template <int Locality>
[[gnu::always_inline]] inline void FetchLine(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never read.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Locality);
}

class Lookahead {
 public:
  static constexpr int64_t kRequestBytes = 4 * kLineBytes;

  // Part number `index` of `count` equal ones.
  struct Share {
    int64_t index;
    int64_t count;
  };

  void Clear() {
    count_ = requests_ = 0;
    wait_ = kNever;
  }

  // Adds a share of a matrix to what is wanted, unless it is scattered.
  template <class S>
  [[gnu::noinline]] void Add(MatrixView<S> matrix, int64_t rows,
                             int64_t columns, Share share = {0, 1}) {
    const bool by_rows = matrix.column_stride == 1;
    if (!by_rows && matrix.row_stride != 1) return;
    constexpr auto kSize = static_cast<int64_t>(sizeof(S));
    AddRows(reinterpret_cast<uintptr_t>(matrix.data), by_rows ? rows : columns,
            (by_rows ? columns : rows) * kSize,
            (by_rows ? matrix.row_stride : matrix.column_stride) * kSize,
            share);
  }

  void SpreadOver(int64_t steps) {
    if (count_ == 0) return;
    interval_ = std::max<int64_t>(steps / requests_, 1);
    wait_ = 1;
    StartRun();
  }

  // Counts down the steps until the next request. A loop keeps a copy in a
  // register, and then puts it back.
  int64_t& wait() { return wait_; }

  // Makes one request, and gives the number of steps until the next.
  [[gnu::always_inline]] int64_t Fetch() {
    TAPEFLOW_UNROLL
    for (int line = 0; line < kRequestBytes; line += kLineBytes)
      FetchLine<2>(next_ + line);
    next_ += step_;
    if (--left_ == 0) [[unlikely]] {
      if (count_ == 0) return kNever;
      StartRun();
    }
    return interval_;
  }

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  // Runs of `length` requests that are `step` bytes apart.
  struct Part {
    uintptr_t first;
    int64_t step;
    int64_t length;
    int64_t run_stride;
    int64_t runs;
  };

  [[gnu::noinline]] void AddRows(uintptr_t first, int64_t rows, int64_t bytes,
                                 int64_t stride, Share share) {
    if (share.count > 1) {
      const int64_t each = CeilDivide(rows, share.count);
      first += share.index * each * stride;
      rows = std::min(each, rows - share.index * each);
      if (rows <= 0) return;
    }
    if (stride == bytes) bytes *= std::exchange(rows, 1);
    const int64_t length = CeilDivide(bytes, kRequestBytes);
    // The line in which a row begins came with the part to its left.
    first += kLineBytes - 1;
    parts_[count_++] = length == 1
                           ? Part{first, stride, rows, 0, 1}
                           : Part{first, kRequestBytes, length, stride, rows};
    requests_ += rows * length;
  }

  [[gnu::always_inline]] void StartRun() {
    Part& part = parts_[count_ - 1];
    next_ = part.first;
    step_ = part.step;
    left_ = part.length;
    part.first += part.run_stride;
    if (--part.runs == 0) --count_;
  }

  Part parts_[4];  // Of a, of c, and two of b. The last is fetched first.
  int64_t count_ = 0;
  int64_t requests_ = 0;
  int64_t wait_ = kNever;
  int64_t interval_ = 0;
  uintptr_t next_ = 0;
  int64_t step_ = 0;
  int64_t left_ = 0;
};

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_LOOKAHEAD_H_
