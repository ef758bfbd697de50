// Softmax, its logarithm and log-sum-exp along rows.
//
// With m the maximum of a row and s = Σ exp(x - m), these are exp(x - m) / s,
// (x - m) - ln s and m + ln s. An entry of -∞ has no weight even if all are
// -∞, entries of +∞ share the weight equally, and a NaN propagates through m.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_SOFTMAX_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_SOFTMAX_H_

#include <cstdint>
#include <limits>

#include "src/backends/cpu/simd/math/exponential.h"
#include "src/backends/cpu/simd/reduce.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class T>
class SoftmaxRows {
 public:
  // Three RowLoops.
  static void Softmax(int64_t rows, int64_t n, const void* in, void* out) {
    for (int64_t first = 0; first < rows; first += BlockRows(n)) {
      T* to = static_cast<T*>(out) + first * n;
      Block block(rows - first, n, static_cast<const T*>(in) + first * n, to);
      (1 / block.Sums()).Store(block.sums);
      for (int r = 0; r < block.rows; ++r, to += n) {
        const V scale = block.sums[r];
        MapRow(n, to, to, [&](V weight) { return weight * scale; });
      }
    }
  }

  static void LogSoftmax(int64_t rows, int64_t n, const void* in, void* out) {
    for (int64_t first = 0; first < rows; first += BlockRows(n)) {
      const T* from = static_cast<const T*>(in) + first * n;
      T* to = static_cast<T*>(out) + first * n;
      Block block(rows - first, n, from, nullptr);
      log(block.Sums()).Store(block.sums);
      for (int r = 0; r < block.rows; ++r, from += n, to += n) {
        const V peak = block.peaks[r];
        const V log_sum = block.sums[r];
        MapRow(n, from, to, [&](V x) { return Below(x, peak) - log_sum; });
      }
    }
  }

  static void LogSumExp(int64_t rows, int64_t n, const void* in, void* out) {
    for (int64_t first = 0; first < rows; first += BlockRows(n)) {
      const Block block(rows - first, n, static_cast<const T*>(in) + first * n,
                        nullptr);
      (V::Load(block.peaks) + log(block.Sums()))
          .Store(static_cast<T*>(out) + first, block.rows);
    }
  }

  static double LogSoftmaxAt(int64_t n, const void* in, int64_t place) {
    const T* row = static_cast<const T*>(in);
    Block block(1, n, row, nullptr);
    (Below(row[place], block.peaks[0]) - log(block.Sums())).Store(block.sums);
    return block.sums[0];
  }

  static void ScaledSoftmax(int64_t n, const void* in, double factor,
                            void* out) {
    T* to = static_cast<T*>(out);
    Block block(1, n, static_cast<const T*>(in), to);
    (1 / block.Sums()).Store(block.sums);
    const V scale = block.sums[0];
    MapRow(n, to, to, [&](V weight) {
      const V p = weight * scale;
      return Select(p == 0, 0, p * V(static_cast<T>(factor)));
    });
  }

 private:
  using V = Vec<T>;
  using Sum = Reduction<formula::Add, T>;
  static constexpr int kLanes = V::kLanes;

  // Short rows go through each pass together, which overlaps their latencies
  // and lets them share one logarithm. Long rows go alone, to stay in cache.
  static int BlockRows(int64_t n) { return n <= 256 ? kLanes : 1; }

  // The pass that finds a maximum would only wait for memory, so the next long
  // row is fetched during the exponentials of this one. Gives bytes, or 0.
  static uintptr_t Lookahead(int64_t n) {
    constexpr int64_t kMinBytes = 4 << 10;
    constexpr int64_t kMaxBytes = 512 << 10;
    const int64_t bytes = n * int64_t{sizeof(T)};
    return bytes >= kMinBytes && bytes <= kMaxBytes ? bytes : 0;
  }

  // m and s for each row of a block. Writes exp(x - m) to `weights` if given.
  struct Block {
    [[gnu::noinline]] Block(int64_t rows_left, int64_t n, const T* in,
                            T* weights)
        : rows(rows_left < BlockRows(n) ? static_cast<int>(rows_left)
                                        : BlockRows(n)) {
      Reduction<formula::Maximum, T>::ReduceRows(rows, n, in, peaks);
      V parts[kLanes];
      for (int r = 0; r < rows; ++r) {
        T* to = weights == nullptr ? nullptr : weights + r * n;
        parts[r] =
            n <= kLanes
                ? WeighFirst(static_cast<int>(n), in + r * n, peaks[r], to)
                : Weigh(n, in + r * n, peaks[r], to, Lookahead(n));
      }
      if (rows == kLanes) {
        Sum::AcrossLanesOfEach(parts).Store(sums);
      } else {
        for (int r = 0; r < rows; ++r) sums[r] = Sum::AcrossLanes(parts[r]);
      }
    }

    // s is under 1 only for a row of -∞, where 1 gives the right results.
    V Sums() const { return AtLeast(V::Load(sums), 1); }

    int rows;
    T peaks[kLanes] = {};
    T sums[kLanes] = {};
  };

  // x - peak, except that +∞ is level with itself and -∞ is always far below.
  static V Below(V x, V peak) {
    const V finite = AtLeast(peak, std::numeric_limits<T>::lowest());
    return Select(x == finite, 0, x - finite);
  }

  [[gnu::always_inline]] static V WeighFirst(int count, const T* in, V peak,
                                             T* weights) {
    const Mask<T> is_real = V::FirstLanes(count);
    const V weight = exp(Select(is_real, Below(V::Load(in, count), peak), 0));
    if (weights != nullptr) weight.Store(weights, count);
    return Select(is_real, weight, 0);
  }

  // The sums of exp(x - peak) by lane, taken pairwise.
  [[gnu::noinline]] static V Weigh(int64_t n, const T* in, V peak, T* weights,
                                   uintptr_t ahead) {
    const auto at = [&](int64_t i) {
      return weights == nullptr ? nullptr : weights + i;
    };
    if (n > kLongestRun * kLanes) {
      const int64_t half = n / kLanes / 2 * kLanes;
      return Weigh(half, in, peak, weights, ahead) +
             Weigh(n - half, in + half, peak, at(half), ahead);
    }
    V sum = 0;
    int64_t i = 0;
    for (; i + kLanes <= n; i += kLanes) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may be past the array.
      __builtin_prefetch(reinterpret_cast<const void*>(
                             reinterpret_cast<uintptr_t>(in + i) + ahead),
                         0, 2);
      const V weight = exp(Below(V::Load(in + i), peak));
      if (weights != nullptr) weight.Store(weights + i);
      sum = sum + weight;
    }
    if (i == n) return sum;
    return sum + WeighFirst(static_cast<int>(n - i), in + i, peak, at(i));
  }

  template <class Function>
  static void MapRow(int64_t n, const T* in, T* out, Function function) {
    int64_t i = 0;
    for (; i + kLanes <= n; i += kLanes) {
      function(V::Load(in + i)).Store(out + i);
    }
    if (const int rest = static_cast<int>(n - i); rest > 0) {
      function(V::Load(in + i, rest)).Store(out + i, rest);
    }
  }
};

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_SOFTMAX_H_
