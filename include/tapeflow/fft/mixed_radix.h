// The complex forward transform of a smooth length: Cooley and Tukey's method,
// in place, by decimation in frequency. V is as in complex.h.

#ifndef TAPEFLOW_FFT_MIXED_RADIX_H_
#define TAPEFLOW_FFT_MIXED_RADIX_H_

#include <cstdint>
#include <numbers>

#include "tapeflow/fft/complex.h"
#include "tapeflow/fft/tables.h"

namespace tapeflow::internal::fft {

// Stands for a radix that is known only at run time.
inline constexpr int kAnyRadix = 0;

// Calls `body` on 1 to `last`. With a fixed radix the loop is unrolled, which
// keeps a butterfly in registers.
template <int kRadix, class Body>
void FromOneTo(int last, const Body& body) {
  if constexpr (kRadix == kAnyRadix) {  // NOLINT(bugprone-branch-clone)
    for (int i = 1; i <= last; ++i) body(i);
  } else {
#pragma GCC unroll 4
    for (int i = 1; i <= last; ++i) body(i);
  }
}

// A butterfly is the transform of in(0), in(1), ..., whose results go to
// out(k, value). It reads all its inputs before it gives any output.

template <class V, class Out>
void Butterfly4(const ComplexOf<V>& a, const ComplexOf<V>& b,
                const ComplexOf<V>& c, const ComplexOf<V>& d, const Out& out) {
  out(0, (a + c) + (b + d));
  out(1, (a - c).MinusI(b - d));
  out(2, (a + c) - (b + d));
  out(3, (a - c).PlusI(b - d));
}

// The even frequencies come from the sums of opposite inputs. The odd ones come
// from their differences, turned by 0 to 3 eighths of a circle.
template <class V, class In, class Out>
void Butterfly8(const In& in, const Out& out) {
  const V diagonal(std::numbers::sqrt2 / 2);
  const ComplexOf<V> d0 = in(0) - in(4);
  const ComplexOf<V> d1 = in(1) - in(5);
  const ComplexOf<V> d2 = in(2) - in(6);
  const ComplexOf<V> d3 = in(3) - in(7);
  Butterfly4(in(0) + in(4), in(1) + in(5), in(2) + in(6), in(3) + in(7),
             [&](int k, const ComplexOf<V>& y) { out(2 * k, y); });
  const ComplexOf<V> first = (d1 - d3).MinusI(d1 + d3);
  const ComplexOf<V> third = (d1 - d3).PlusI(d1 + d3);
  out(1, d0.MinusI(d2).PlusTimes(diagonal, first));
  out(5, d0.MinusI(d2).PlusTimes(-diagonal, first));
  out(7, d0.PlusI(d2).PlusTimes(diagonal, third));
  out(3, d0.PlusI(d2).PlusTimes(-diagonal, third));
}

// Inputs j and -j meet the same cosine and opposite sines, and so do outputs k
// and -k. That saves three quarters of the multiplications.
template <int kRadix, class V, class T, class In, class Out>
void OddButterfly(int radix, const ComplexOf<T>* roots, const In& in,
                  const Out& out) {
  constexpr int kMostPairs = (kRadix == kAnyRadix ? kMaxRadix : kRadix) / 2;
  const int pairs = radix / 2;
  ComplexOf<V> sums[kMostPairs];
  ComplexOf<V> differences[kMostPairs];
  const ComplexOf<V> first = in(0);
  ComplexOf<V> total = first;
  FromOneTo<kRadix>(pairs, [&](int j) {
    sums[j - 1] = in(j) + in(radix - j);
    differences[j - 1] = in(j)-in(radix - j);
    total = total + sums[j - 1];
  });
  out(0, total);
  FromOneTo<kRadix>(pairs, [&](int k) {
    ComplexOf<V> even = first.PlusTimes(V(roots[k].re), sums[0]);
    ComplexOf<V> odd = differences[0] * V(roots[k].im);
    int power = k;
    FromOneTo<kRadix>(pairs - 1, [&](int j) {
      power += power + k < radix ? k : k - radix;
      even = even.PlusTimes(V(roots[power].re), sums[j]);
      odd = odd.PlusTimes(V(roots[power].im), differences[j]);
    });
    out(k, even.PlusI(odd));
    out(radix - k, even.MinusI(odd));
  });
}

// Runs a stage on each of its transforms among `count` complex numbers.
template <int kRadix, class V, class T>
void RunStageOfRadix(const Stage<T>& stage, V* data, int64_t count) {
  const int radix = kRadix == kAnyRadix ? stage.radix : kRadix;
  const int64_t span = stage.span;
  const ComplexOf<T>* const roots = stage.roots.data();
  const auto butterfly = [&](V* at, const auto& turn) {
    const auto in = [&](int j) { return ComplexOf<V>::Load(at, j * span); };
    const auto out = [&](int k, const ComplexOf<V>& y) {
      (k == 0 ? y : turn(k, y)).Store(at, k * span);
    };
    if constexpr (kRadix == 2) {
      const ComplexOf<V> difference = in(0) - in(1);
      out(0, in(0) + in(1));
      out(1, difference);
    } else if constexpr (kRadix == 4) {
      Butterfly4(in(0), in(1), in(2), in(3), out);
    } else if constexpr (kRadix == 8) {
      Butterfly8<V>(in, out);
    } else {
      OddButterfly<kRadix, V>(radix, roots, in, out);
    }
  };
  for (V* const end = data + 2 * count; data < end; data += 2 * radix * span) {
    butterfly(data, [](int /*k*/, const ComplexOf<V>& y) { return y; });
    const ComplexOf<T>* twiddles = stage.twiddles.data();
    for (int64_t j = 1; j < span; ++j, twiddles += radix - 1) {
      butterfly(data + 2 * j, [&](int k, const ComplexOf<V>& y) {
        return y * ComplexOf<V>::Splat(twiddles[k - 1]);
      });
    }
  }
}

template <class V, class T>
void RunStage(const Stage<T>& stage, V* data, int64_t count) {
  switch (stage.radix) {
    case 2:
      return RunStageOfRadix<2>(stage, data, count);
    case 3:
      return RunStageOfRadix<3>(stage, data, count);
    case 4:
      return RunStageOfRadix<4>(stage, data, count);
    case 5:
      return RunStageOfRadix<5>(stage, data, count);
    case 7:
      return RunStageOfRadix<7>(stage, data, count);
    case 8:
      return RunStageOfRadix<8>(stage, data, count);
    default:
      return RunStageOfRadix<kAnyRadix>(stage, data, count);
  }
}

// Transforms `data`, and leaves frequency k at plan.places[k]. The order is
// depth first: a part that fits in the cache has all its stages before the next
// part has any.
template <class V, class T>
void Decimate(const MixedRadixPlan<T>& plan, V* data) {
  constexpr int64_t kCached = 32768 / sizeof(ComplexOf<V>);
  int64_t part = plan.length();
  for (const Stage<T>& stage : plan.stages) {
    if (part > kCached) part = stage.span;
  }
  for (int64_t start = 0; start < plan.length(); start += part) {
    for (const Stage<T>& stage : plan.stages) {
      const int64_t count = stage.length() > part ? stage.length() : part;
      if (start == 0 || count == part || start % count == 0)
        RunStage(stage, data + 2 * start, count);
    }
  }
}

}  // namespace tapeflow::internal::fft

#endif  // TAPEFLOW_FFT_MIXED_RADIX_H_
