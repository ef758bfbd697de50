// Makes every kind of transform from the complex forward one, with a step
// before it and a step after. V is as in complex.h.

#ifndef TAPEFLOW_FFT_KINDS_H_
#define TAPEFLOW_FFT_KINDS_H_

#include <cstdint>

#include "tapeflow/fft/complex.h"
#include "tapeflow/fft/transform.h"

namespace tapeflow::internal::fft {

// A real signal of even length n is packed as z[j] = x[2j] + i x[2j + 1]. The
// transforms of its even and odd samples are the symmetric and antisymmetric
// parts of z's, and one butterfly joins them. So this turns frequencies k and
// n / 2 - k of z into those of x, times 2 c. With the conjugate twiddle it goes
// the other way.
template <class V>
void Unpack(const ComplexOf<V>& twiddle, const V& c, ComplexOf<V>& low,
            ComplexOf<V>& high) {
  const ComplexOf<V> even =
      ComplexOf<V>{low.re + high.re, low.im - high.im} * c;
  const ComplexOf<V> odd =
      ComplexOf<V>{low.re - high.re, low.im + high.im} * twiddle * c;
  low = even + odd;
  high = {even.re - odd.re, odd.im - even.im};
}

// Unpacks or packs, as the kind says, the frequencies k from `first` to n / 4
// with their partners, and also 0 with n / 2. Frequency k is in(k), and `out`
// may be where that reads.
template <class V, class T, class In>
void UnpackFrom(int64_t first, const Transform& transform,
                const ComplexOf<T>* twiddles, const In& in, V* out) {
  const int64_t half = transform.length / 2;
  const bool packs = transform.is_inverse();
  const V scale(transform.scale);
  const V half_scale(transform.pair_scale / 2);
  const V a = in(0).re;
  const V b = packs ? in(half).re : in(0).im;
  if (packs) {
    (ComplexOf<V>{a + b, a - b} * scale).Store(out, 0);
  } else {
    ComplexOf<V>{(a + b) * scale, V(0.0)}.Store(out, 0);
    ComplexOf<V>{(a - b) * scale, V(0.0)}.Store(out, half);
  }
  for (int64_t k = first; 2 * k <= half; ++k) {
    ComplexOf<V> low = in(k);
    ComplexOf<V> high = in(half - k);
    Unpack(ComplexOf<V>::Splat(packs ? twiddles[k].Conjugate() : twiddles[k]),
           half_scale, low, high);
    high.Store(out, half - k);
    low.Store(out, k);
  }
}

// How many real numbers an array needs to hold a transform at any step.
inline int64_t WorkSize(const Transform& transform) {
  return 2 * transform.complex_length() + 2;
}

// Turns the input in `data` into that of the complex forward transform.
// `twiddles` are the UnpackingTwiddles.
template <class V, class T>
void BeforeForward(const Transform& transform, const ComplexOf<T>* twiddles,
                   V* data) {
  if (!transform.is_real()) return;
  const int64_t n = transform.length;
  const auto in = [&](int64_t k) { return ComplexOf<V>::Load(data, k); };
  const V zero(0.0);
  if (transform.is_packed()) {
    if (transform.is_inverse()) UnpackFrom(1, transform, twiddles, in, data);
  } else if (transform.is_inverse()) {
    const V pair_scale(transform.pair_scale);
    ComplexOf<V>{data[0] * V(transform.scale), zero}.Store(data, 0);
    for (int64_t k = 1; k <= n / 2; ++k) {
      (in(k)*pair_scale).Store(data, k);
      ComplexOf<V>{zero, zero}.Store(data, n - k);
    }
  } else {
    for (int64_t j = n - 1; j >= 0; --j)
      ComplexOf<V>{data[j], zero}.Store(data, j);
  }
}

// Writes the output, from a forward transform whose frequency k is in(k).
template <class V, class T, class In>
void AfterForward(const Transform& transform, const ComplexOf<T>* twiddles,
                  const In& in, V* out) {
  const int64_t n = transform.complex_length();
  // The inverse transform is the forward one, read backward.
  const auto backward = [&](int64_t j) { return in(j == 0 ? 0 : n - j); };
  const V scale(transform.scale);
  const V pair_scale(transform.pair_scale);
  if (transform.kind == Kind::kForward) {
    for (int64_t k = 0; k < n; ++k) (in(k)*scale).Store(out, k);
  } else if (transform.kind == Kind::kInverse) {
    for (int64_t j = 0; j < n; ++j) (backward(j) * scale).Store(out, j);
  } else if (transform.is_inverse() && transform.is_packed()) {
    for (int64_t j = 0; j < n; ++j) backward(j).Store(out, j);
  } else if (transform.is_inverse()) {
    for (int64_t j = 0; j < n; ++j) out[j] = backward(j).re;
  } else if (transform.is_packed()) {
    UnpackFrom(1, transform, twiddles, in, out);
  } else {
    ComplexOf<V>{in(0).re * scale, V(0.0)}.Store(out, 0);
    for (int64_t k = 1; k <= n / 2; ++k) (in(k)*pair_scale).Store(out, k);
  }
}

}  // namespace tapeflow::internal::fft

#endif  // TAPEFLOW_FFT_KINDS_H_
