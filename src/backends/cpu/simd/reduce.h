// Reductions by the elementwise ops Add, Mul, Maximum and Minimum. Along any
// axis, short runs are combined pairwise, so the error of a sum grows as log n.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_REDUCE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_REDUCE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "src/backends/cpu/simd/math/evaluate.h"
#include "src/backends/cpu/simd/math/wrapping.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// The most terms that one accumulator takes in sequence.
inline constexpr int64_t kLongestRun = 32;

template <class Op, class T>
class Reduction {
 public:
  // A ReduceLoop.
  static void Loop(int64_t outer, int64_t n, int64_t inner, const void* in,
                   void* out) {
    const T* from = static_cast<const T*>(in);
    T* to = static_cast<T*>(out);
    if (inner == 1) {
      ReduceRows(outer, n, from, to);
      return;
    }
    for (int64_t i = 0; i < outer; ++i, from += n * inner, to += inner) {
      if (inner < kGroup && n >= 16 * kLanes) {
        ReduceNarrowColumns(n, inner, from, to);
        continue;
      }
      for (int64_t c = 0; c < inner; c += kStrip) {
        const int64_t width = inner - c < kStrip ? inner - c : kStrip;
        ReduceColumns(n, width, inner, from + c, to + c);
      }
    }
  }

  [[gnu::noinline]] static void ReduceRows(int64_t rows, int64_t n, const T* in,
                                           T* out) {
    const auto row = [&](int64_t r) {
      return n <= kLanes ? LoadPadded(in + r * n, static_cast<int>(n))
                         : ReduceToVector(n, in + r * n);
    };
    int64_t r = 0;
    for (; r + kLanes <= rows; r += kLanes) {
      V parts[kLanes];
      for (int i = 0; i < kLanes; ++i) parts[i] = row(r + i);
      AcrossLanesOfEach(parts).Store(out + r);
    }
    for (; r < rows; ++r) out[r] = AcrossLanes(row(r));
  }

  template <size_t kDistance = 1>
  [[gnu::always_inline]] static T AcrossLanes(Vec<T> x) {
    if constexpr (kDistance == kLanes) {
      return x.front();
    } else {
      return AcrossLanes<2 * kDistance>(
          Combine(x, V::template Shuffle<Partner<kDistance>>(x, x)));
    }
  }

  // Lane i is AcrossLanes(x[i]), by the same tree but with no lane left idle.
  template <int kCount = Vec<T>::kLanes>
  [[gnu::always_inline]] static Vec<T> AcrossLanesOfEach(const Vec<T>* x) {
    if constexpr (kCount == 1) {
      return *x;
    } else {
      const V a = AcrossLanesOfEach<kCount / 2>(x);
      const V b = AcrossLanesOfEach<kCount / 2>(x + kCount / 2);
      return Combine(V::template Shuffle<EveryOther<0>>(a, b),
                     V::template Shuffle<EveryOther<1>>(a, b));
    }
  }

 private:
  using V = Vec<T>;
  static constexpr int64_t kLanes = V::kLanes;
  // Four accumulators hide the latency of the op.
  static constexpr int64_t kGroup = 4 * kLanes;
  // The most columns that are reduced together, through a buffer on the stack.
  static constexpr int64_t kStrip =
      kGroup * kLanes < 512 ? 512 : kGroup * kLanes;
  static constexpr T kIdentity = std::is_same_v<Op, formula::Add>   ? T{0}
                                 : std::is_same_v<Op, formula::Mul> ? T{1}
                                 : std::is_same_v<Op, formula::Maximum>
                                     ? -kInfinity<T>
                                     : kInfinity<T>;

  template <size_t kDistance>
  static constexpr size_t Partner(size_t lane) {
    return lane ^ kDistance;
  }

  template <size_t kFirst>
  static constexpr size_t EveryOther(size_t lane) {
    return kFirst + 2 * lane;
  }

  static V Combine(V a, V b) { return Evaluate(Op{}, a, b); }

  static V LoadPadded(const T* from, int count) {
    const V x = V::Load(from, count);
    return kIdentity == 0 ? x : Select(V::FirstLanes(count), x, kIdentity);
  }

  struct Accumulators {
    void Take(const T* from) {
      for (int i = 0; i < 4; ++i) {
        parts[i] = Combine(parts[i], V::Load(from + i * kLanes));
      }
    }

    V parts[4] = {kIdentity, kIdentity, kIdentity, kIdentity};
  };

  [[gnu::noinline]] static V ReduceToVector(int64_t n, const T* in) {
    if (n > kLongestRun * kGroup) {
      const int64_t half = n / (2 * kGroup) * kGroup;
      return Combine(ReduceToVector(half, in),
                     ReduceToVector(n - half, in + half));
    }
    Accumulators sums;
    for (; n >= kGroup; n -= kGroup, in += kGroup) sums.Take(in);
    V total = Combine(Combine(sums.parts[0], sums.parts[1]),
                      Combine(sums.parts[2], sums.parts[3]));
    for (; n >= kLanes; n -= kLanes, in += kLanes) {
      total = Combine(total, V::Load(in));
    }
    return n > 0 ? Combine(total, LoadPadded(in, static_cast<int>(n))) : total;
  }

  // Reduces n rows, `stride` apart, of `width` <= kStrip columns.
  [[gnu::noinline]] static void ReduceColumns(int64_t n, int64_t width,
                                              int64_t stride, const T* in,
                                              T* out) {
    if (n > kLongestRun) {
      const int64_t half = n / 2;
      alignas(V) T halves[2][kStrip];
      ReduceColumns(half, width, stride, in, halves[0]);
      ReduceColumns(n - half, width, stride, in + half * stride, halves[1]);
      ReduceRun(2, width, kStrip, halves[0], out);
    } else {
      ReduceRun(n, width, stride, in, out);
    }
  }

  [[gnu::noinline]] static void ReduceRun(int64_t n, int64_t width,
                                          int64_t stride, const T* in, T* out) {
    int64_t c = 0;
    for (; c + kGroup <= width; c += kGroup) {
      Accumulators sums;
      for (int64_t r = 0; r < n; ++r) sums.Take(in + r * stride + c);
      for (int i = 0; i < 4; ++i) sums.parts[i].Store(out + c + i * kLanes);
    }
    for (; c + kLanes <= width; c += kLanes) {
      V total = kIdentity;
      for (int64_t r = 0; r < n; ++r) {
        total = Combine(total, V::Load(in + r * stride + c));
      }
      total.Store(out + c);
    }
    if (const int rest = static_cast<int>(width - c); rest > 0) {
      V total = kIdentity;
      for (int64_t r = 0; r < n; ++r) {
        total = Combine(total, V::Load(in + r * stride + c, rest));
      }
      total.Store(out + c, rest);
    }
  }

  // Takes kLanes narrow rows as one wide row, which fills whole vectors. That
  // leaves kLanes partial results, and one more for the rows left over.
  [[gnu::noinline]] static void ReduceNarrowColumns(int64_t n, int64_t width,
                                                    const T* in, T* out) {
    const int64_t wide = kLanes * width;
    T partial[(kLanes + 1) * kGroup];
    ReduceColumns(n / kLanes, wide, wide, in, partial);
    ReduceRun(n % kLanes, width, width, in + n / kLanes * wide, partial + wide);
    ReduceRun(kLanes + 1, width, width, partial, out);
  }
};

// A ReduceLoop for the dtypes in which the order does not matter.
template <class Op, class T>
void ReduceIntegers(int64_t outer, int64_t n, int64_t inner, const void* in,
                    void* out) {
  const auto combine = [](Wrapping<T> a, Wrapping<T> b) {
    return Evaluate(Op{}, a, b).value;
  };
  const T* from = static_cast<const T*>(in);
  T* to = static_cast<T*>(out);
  for (int64_t i = 0; i < outer; ++i, from += n * inner, to += inner) {
    if (inner == 1) {
      T total = from[0];
      for (int64_t r = 1; r < n; ++r) total = combine(total, from[r]);
      *to = total;
      continue;
    }
    std::copy_n(from, inner, to);
    for (int64_t r = 1; r < n; ++r) {
      for (int64_t c = 0; c < inner; ++c)
        to[c] = combine(to[c], from[r * inner + c]);
    }
  }
}

template <class T>
bool HasNan(int64_t n, const void* in) {
  constexpr int64_t kLanes = Vec<T>::kLanes;
  const T* from = static_cast<const T*>(in);
  const auto nan_at = [&](int64_t i) { return isnan(Vec<T>::Load(from + i)); };
  int64_t i = 0;
  for (; i + 4 * kLanes <= n; i += 4 * kLanes) {
    if (Any((nan_at(i) || nan_at(i + kLanes)) ||
            (nan_at(i + 2 * kLanes) || nan_at(i + 3 * kLanes)))) {
      return true;
    }
  }
  for (; i + kLanes <= n; i += kLanes) {
    if (Any(nan_at(i))) return true;
  }
  return i < n && Any(isnan(Vec<T>::Load(from + i, static_cast<int>(n - i))));
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_REDUCE_H_
