// What a transform of some length computes once: its factors and its twiddles.

#ifndef TAPEFLOW_FFT_TABLES_H_
#define TAPEFLOW_FFT_TABLES_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <utility>
#include <vector>

#include "tapeflow/fft/complex.h"
#include "tapeflow/fft/transform.h"

namespace tapeflow::internal::fft {

// A butterfly of prime radix p costs about p operations for each element, so a
// length with a larger factor than this is left to Bluestein's method.
inline constexpr int kMaxRadix = 61;

template <class T>
using Table = std::vector<ComplexOf<T>>;

template <class... Vectors>
size_t BytesOf(const Vectors&... vectors) {
  return ((vectors.capacity() * sizeof(typename Vectors::value_type)) + ...);
}

// exp(-2πi k / n), for k >= 0. Whole quarter turns are taken off in integers,
// so the angle that is rounded is at most π / 4, and ±1 and ±i are exact.
template <class T>
ComplexOf<T> UnitRoot(int64_t k, int64_t n) {
  k %= n;
  const int64_t quarters = (8 * k + n) / (2 * n);
  const double angle =
      std::numbers::pi / 2 *
      (static_cast<double>(4 * k - quarters * n) / static_cast<double>(n));
  ComplexOf<T> root = {static_cast<T>(std::cos(angle)),
                       static_cast<T>(-std::sin(angle))};
  for (int64_t i = 0; i < quarters % 4; ++i) root = {root.im, -root.re};
  return root;
}

// Whether no prime factor of n is above kMaxRadix.
inline bool IsSmooth(int64_t n) {
  while (n % 2 == 0) n /= 2;
  for (int p = 3; p <= kMaxRadix && n > 1; p += 2) {
    while (n % p == 0) n /= p;
  }
  return n == 1;
}

// The factors of a smooth n: a lone 2, odd primes, 4s, and then as many 8s as
// there can be. The last stage needs no twiddles, so a large radix is best
// there.
inline std::vector<int> RadicesOf(int64_t n) {
  std::vector<int> radices;
  // The place of the 2 changes only how results round. It is first in NumPy,
  // whose rounding errors ONNX's tests of the inverse DFT expect.
  if (n % 4 == 2) {
    radices.push_back(2);
    n /= 2;
  }
  for (int p = 3; p <= kMaxRadix; p += 2) {
    for (; n % p == 0; n /= p) radices.push_back(p);
  }
  while (n > 1) {
    // A power of two is one of 8 if it leaves 1 on division by 7.
    radices.push_back(n % 7 == 1 ? 8 : 4);
    n /= radices.back();
  }
  return radices;
}

// One round of Cooley and Tukey's method, which turns each transform of length
// radix × span into `radix` of length `span`.
template <class T>
struct Stage {
  int64_t length() const { return radix * span; }

  int radix;
  int64_t span;
  // UnitRoot(k, radix) for each k.
  Table<T> roots = {};
  // UnitRoot(j k, length()), with a row for each j from 1 below `span`, and a
  // column for each k from 1 below `radix`.
  Table<T> twiddles = {};
};

// For a complex transform of a smooth length, in place.
template <class T>
struct MixedRadixPlan {
  MixedRadixPlan() = default;
  explicit MixedRadixPlan(int64_t n) : places(1, 0) {
    places.reserve(n);
    for (const int radix : RadicesOf(n)) AddStage(radix, n /= radix);
  }

  int64_t length() const { return static_cast<int64_t>(places.size()); }
  size_t bytes() const {
    size_t total = BytesOf(stages, places);
    for (const Stage<T>& s : stages) total += BytesOf(s.roots, s.twiddles);
    return total;
  }

  std::vector<Stage<T>> stages;
  // Where each frequency ends up, which is at its digits in reverse.
  std::vector<int64_t> places;

 private:
  void AddStage(int radix, int64_t span) {
    Stage<T> stage = {radix, span};
    for (int k = 0; k < radix; ++k)
      stage.roots.push_back(UnitRoot<T>(k, radix));
    stage.twiddles.reserve((span - 1) * (radix - 1));
    for (int64_t j = 1; j < span; ++j) {
      for (int k = 1; k < radix; ++k)
        stage.twiddles.push_back(UnitRoot<T>(j * k, stage.length()));
    }
    stages.push_back(std::move(stage));
    const int64_t placed = length();
    for (int k = 1; k < radix; ++k) {
      for (int64_t i = 0; i < placed; ++i)
        places.push_back(places[i] + k * span);
    }
  }
};

// -i UnitRoot(k, n) for k up to n / 4, which Unpack takes. It is empty unless
// the transform is packed.
template <class T>
Table<T> UnpackingTwiddles(const Transform& transform) {
  const int64_t n = transform.length;
  Table<T> twiddles(transform.is_packed() ? n / 4 + 1 : 0);
  for (int64_t k = 0; k < std::ssize(twiddles); ++k)
    twiddles[k] = UnitRoot<T>(4 * k + n, 4 * n);
  return twiddles;
}

// Bluestein's method. Since 2 j k = j² + k² - (k - j)², a transform of length n
// is a product with the chirp exp(-πi j² / n), a convolution with its
// conjugate, and that product again. Transforms of a smooth length do the
// convolution.
template <class T>
struct Chirp {
  // A cyclic convolution of this length does not wrap round. It is mostly a
  // power of two, and is at most a fifth longer than it need be.
  static int64_t PaddedLength(int64_t n) {
    int64_t best = 4 * n;
    for (int64_t length : {1, 3, 5, 7, 9, 15}) {
      while (length < 2 * n - 1) length *= 2;
      best = std::min(best, length);
    }
    return best;
  }

  Chirp() = default;
  // `forward` transforms an array of PaddedLength(n) complex numbers in place.
  template <class Forward>
  Chirp(int64_t n, const Forward& forward)
      : factors(2 * n), spectrum(2 * PaddedLength(n)) {
    const int64_t padded = PaddedLength(n);
    // j² is kept modulo 2 n, so that it is exact.
    for (int64_t j = 0, square = 0; j < n; ++j) {
      const ComplexOf<T> factor = UnitRoot<T>(square, 2 * n);
      factor.Store(factors.data(), j);
      factor.Conjugate().Store(spectrum.data(), j);
      if (j > 0) factor.Conjugate().Store(spectrum.data(), padded - j);
      square = (square + 2 * j + 1) % (2 * n);
    }
    forward(spectrum.data());
    for (T& part : spectrum) part /= static_cast<T>(padded);
  }

  bool empty() const { return factors.empty(); }
  size_t bytes() const { return BytesOf(factors, spectrum); }

  std::vector<T> factors;
  // The transform of the conjugate chirp, divided by the padded length.
  std::vector<T> spectrum;
};

}  // namespace tapeflow::internal::fft

#endif  // TAPEFLOW_FFT_TABLES_H_
