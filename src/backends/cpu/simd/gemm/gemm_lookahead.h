// Fetches the operands of a product's next stage while this one computes.
//
// A tile reads across the rows of its operands, which the processor's own
// prefetching does not follow, and a burst of requests would stall it. So each
// step of a tile asks for one cache line.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_LOOKAHEAD_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_LOOKAHEAD_H_

#include <cstdint>
#include <utility>

#include "src/backends/cpu/simd/gemm/gemm_views.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

inline constexpr int64_t kLineBytes = 64;

// The lines that some tiles ask for. Addresses are integers, since they may lie
// beyond an operand.
struct Lines {
  uintptr_t first = 0;
  int64_t step_bytes = 0;
  int64_t tile_bytes = 0;
  int64_t tiles = 0;
};

// `count` elements in order, for tiles of `depth` steps.
template <class T>
Lines LinesInOrder(const T* base, int64_t offset, int64_t count,
                   int64_t depth) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  return {reinterpret_cast<uintptr_t>(base) + offset * kSize, kLineBytes,
          depth * kLineBytes, CeilDivide(count * kSize, depth * kLineBytes)};
}

// `width` elements of a row for each step.
template <class T>
Lines LinesDownRows(const T* first, int64_t width, int64_t row_stride) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  return {reinterpret_cast<uintptr_t>(first), row_stride * kSize, kLineBytes,
          CeilDivide(width * kSize, kLineBytes)};
}

class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const Lines& first, const Lines& second)
      : now_(first), later_(second) {}

  // How many more tiles have lines to ask for in `lines()`.
  int64_t tiles() {
    if (now_.tiles == 0) now_ = std::exchange(later_, {});
    return now_.tiles;
  }
  const Lines& lines() const { return now_; }
  void NextTile() {
    now_.first += now_.tile_bytes;
    --now_.tiles;
  }

 private:
  Lines now_;
  Lines later_;
};

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_LOOKAHEAD_H_
