// Products of a matrix and a vector, and other passes along rows.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_ROWS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_ROWS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/linalg/linalg_kernels.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::linalg {

// A pass over a matrix takes this many rows at once, to share its other loads.
inline constexpr int kRowsAtOnce = 4;

template <size_t kDistance>
constexpr size_t PartnerLane(size_t lane) {
  return lane ^ kDistance;
}

// Combines all the lanes, in pairs.
template <class T, size_t kDistance = Vec<T>::kLanes / 2, class Combine>
[[gnu::always_inline]] inline T FoldLanes(Vec<T> x, Combine combine) {
  if constexpr (kDistance == 0) {
    return x.front();
  } else {
    return FoldLanes<T, kDistance / 2>(
        combine(x, Vec<T>::template Shuffle<PartnerLane<kDistance>>(x, x)),
        combine);
  }
}

template <class T>
[[gnu::always_inline]] inline T Total(Vec<T> x) {
  return FoldLanes(x, [](Vec<T> a, Vec<T> b) { return a + b; });
}

// Calls step(j, load) for each vector of a row of n, where load(row) reads the
// vector at j of any row, with zeros past its end.
template <class T, class Step>
[[gnu::always_inline]] inline void ForEachVector(int64_t n, Step step) {
  using V = Vec<T>;
  int64_t j = 0;
  for (; j + V::kLanes <= n; j += V::kLanes)
    step(j, [j](const T* row) { return V::Load(row + j); });
  if (j == n) return;
  const auto rest = static_cast<int>(n - j);
  step(j, [j, rest](const T* row) { return V::Load(row + j, rest); });
}

// Sets each vector of y to value(load). A partial store is slow, so the last
// vector overlaps the one before it, and is computed before y changes.
template <class T, class Value>
[[gnu::always_inline]] inline void Rewrite(int64_t n, T* y, Value value) {
  using V = Vec<T>;
  if (n < V::kLanes) {
    const auto count = static_cast<int>(n);
    if (n > 0)
      value([count](const T* row) {
        return V::Load(row, count);
      }).Store(y, count);
    return;
  }
  const auto at = [](int64_t j) {
    return [j](const T* row) { return V::Load(row + j); };
  };
  const int64_t end = n - V::kLanes;
  const V last = value(at(end));
  for (int64_t j = 0; j < end; j += V::kLanes) value(at(j)).Store(y + j);
  last.Store(y + end);
}

template <class T>
[[gnu::noinline]] T Largest(int64_t n, const T* x) {
  using V = Vec<T>;
  V largest = 0;
  typename V::Bits flaws = {};  // x - x has no bit set unless it is NaN.
  ForEachVector<T>(n, [&](int64_t, auto load) {
    const V size = abs(load(x));
    largest = AtLeast(largest, size);
    flaws |= (size - size).bits();  // NOLINT(misc-redundant-expression)
  });
  if (Any(isnan(V::FromBits(flaws)))) return kNan<T>;
  return FoldLanes(largest, [](V a, V b) { return AtLeast(a, b); });
}

template <class T>
[[gnu::noinline]] void Scale(int64_t n, T factor, const T* x, T* y) {
  const Vec<T> factors = Vec<T>::Splat(factor);
  Rewrite(n, y, [&](auto load) { return factors * load(x); });
}

template <class T>
void Swap(int64_t n, T* x, T* y) {
  using V = Vec<T>;
  int64_t j = 0;
  for (; j + V::kLanes <= n; j += V::kLanes) {
    const V held = V::Load(x + j);
    V::Load(y + j).Store(x + j);
    held.Store(y + j);
  }
  for (; j < n; ++j) std::swap(x[j], y[j]);
}

template <class T>
void Rotate(int64_t n, T c, T s, T* x, T* y) {
  using V = Vec<T>;
  int64_t j = 0;
  for (; j + V::kLanes <= n; j += V::kLanes) {
    const V first = V::Load(x + j);
    const V second = V::Load(y + j);
    MulAdd(V::Splat(c), first, V::Splat(s) * second).Store(x + j);
    MulAdd(V::Splat(c), second, V::Splat(-s) * first).Store(y + j);
  }
  for (; j < n; ++j)
    y[j] = c * y[j] - s * std::exchange(x[j], c * x[j] + s * y[j]);
}

// Even and odd vectors have sums of their own, to hide the additions' latency.
template <class T, int kRows>
[[gnu::always_inline]] inline void DotSomeRows(int64_t n, const T* a,
                                               int64_t stride, const T* x,
                                               T* y) {
  using V = Vec<T>;
  V even[kRows];
  V odd[kRows];
  TAPEFLOW_UNROLL
  for (int i = 0; i < kRows; ++i) even[i] = odd[i] = 0;
  int64_t j = 0;
  for (; j + 2 * V::kLanes <= n; j += 2 * V::kLanes) {
    const V first = V::Load(x + j);
    const V second = V::Load(x + j + V::kLanes);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const T* const row = a + i * stride + j;
      even[i] = MulAdd(V::Load(row), first, even[i]);
      odd[i] = MulAdd(V::Load(row + V::kLanes), second, odd[i]);
    }
  }
  for (; j < n; j += V::kLanes) {
    const auto count = static_cast<int>(std::min<int64_t>(V::kLanes, n - j));
    const V rest = V::Load(x + j, count);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kRows; ++i)
      even[i] = MulAdd(V::Load(a + i * stride + j, count), rest, even[i]);
  }
  TAPEFLOW_UNROLL
  for (int i = 0; i < kRows; ++i) y[i] = Total(even[i] + odd[i]);
}

template <class T>
[[gnu::noinline]] void DotRows(int64_t rows, int64_t n, const T* a,
                               int64_t stride, const T* x, T* y) {
  int64_t i = 0;
  for (; i + kRowsAtOnce <= rows; i += kRowsAtOnce)
    DotSomeRows<T, kRowsAtOnce>(n, a + i * stride, stride, x, y + i);
  for (; i < rows; ++i) DotSomeRows<T, 1>(n, a + i * stride, stride, x, y + i);
}

template <class T, int kRows>
[[gnu::always_inline]] inline void AddSomeRows(int64_t n, const T* a,
                                               int64_t stride, const T* x,
                                               T* y) {
  using V = Vec<T>;
  V weights[kRows];
  TAPEFLOW_UNROLL
  for (int i = 0; i < kRows; ++i) weights[i] = V::Splat(x[i]);
  Rewrite(n, y, [&](auto load) {
    V sum = load(y);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kRows; ++i)
      sum = MulAdd(weights[i], load(a + i * stride), sum);
    return sum;
  });
}

template <class T>
[[gnu::noinline, gnu::flatten]] void AddRows(int64_t rows, int64_t n,
                                             const T* a, int64_t stride,
                                             const T* x, T* y) {
  int64_t i = 0;
  for (; i + kRowsAtOnce <= rows; i += kRowsAtOnce)
    AddSomeRows<T, kRowsAtOnce>(n, a + i * stride, stride, x + i, y);
  for (; i < rows; ++i) AddSomeRows<T, 1>(n, a + i * stride, stride, x + i, y);
}

template <class T>
[[gnu::flatten]] void ReflectRows(int64_t rows, int64_t n, T* a, int64_t stride,
                                  const T* v, T tau) {
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t count = std::min<int64_t>(kRowsAtOnce, rows - first);
    T dots[kRowsAtOnce];
    DotRows(count, n, a + first * stride, stride, v, dots);
    for (int64_t i = 0; i < count; ++i) {
      const T weight = -tau * dots[i];
      AddSomeRows<T, 1>(n, v, 0, &weight, a + (first + i) * stride);
    }
  }
}

// Each element above the diagonal is read once, and serves its row and its
// column. `a`, x and y start at the diagonal.
template <class T, int kRows>
[[gnu::always_inline]] inline void AddSymmetricRows(int64_t n, const T* a,
                                                    int64_t stride, const T* x,
                                                    T* y) {
  using V = Vec<T>;
  V weights[kRows];
  V sums[kRows];
  TAPEFLOW_UNROLL
  for (int i = 0; i < kRows; ++i) {
    weights[i] = V::Splat(x[i]);
    sums[i] = 0;
  }
  ForEachVector<T>(n - kRows, [&](int64_t j, auto load) {
    const V along = load(x + kRows);
    V down = V::Load(y + kRows + j);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const V element = load(a + i * stride + kRows);
      sums[i] = MulAdd(element, along, sums[i]);
      down = MulAdd(element, weights[i], down);
    }
    down.Store(y + kRows + j);
  });
  TAPEFLOW_UNROLL
  for (int i = 0; i < kRows; ++i) {
    T sum = Total(sums[i]);
    TAPEFLOW_UNROLL
    for (int j = 0; j < kRows; ++j)
      sum += a[std::min(i, j) * stride + std::max(i, j)] * x[j];
    y[i] += sum;
  }
}

template <class T>
[[gnu::flatten]] void AddSymmetric(int64_t rows, int64_t n, const T* a,
                                   int64_t stride, const T* x, T* y) {
  int64_t i = 0;
  for (; i + kRowsAtOnce <= rows; i += kRowsAtOnce) {
    AddSymmetricRows<T, kRowsAtOnce>(n - i, a + i * stride + i, stride, x + i,
                                     y + i);
  }
  for (; i < rows; ++i)
    AddSymmetricRows<T, 1>(n - i, a + i * stride + i, stride, x + i, y + i);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::linalg

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_LINALG_ROWS_H_
