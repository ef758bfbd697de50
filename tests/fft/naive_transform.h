// The discrete Fourier transform by its definition.

#ifndef TAPEFLOW_TESTS_FFT_NAIVE_TRANSFORM_H_
#define TAPEFLOW_TESTS_FFT_NAIVE_TRANSFORM_H_

#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <vector>

namespace fft_testing {

using Signal = std::vector<std::complex<double>>;

// Σ x[j] exp(sign 2πi j k / n), for the frequencies k of one length n.
class NaiveTransform {
 public:
  NaiveTransform(int64_t n, int sign) : roots_(2 * n) {
    for (int64_t j = 0; j < n; ++j) {
      const int64_t nearest = 2 * j > n ? j - n : j;
      const double angle = sign * 2 * std::numbers::pi * nearest / n;
      roots_[2 * j] = std::cos(angle);
      roots_[2 * j + 1] = std::sin(angle);
    }
  }

  // Terms past n are left out. Plain pointers keep this quick unoptimised.
  std::complex<double> operator()(const Signal& x, size_t k) const {
    const auto* const parts = reinterpret_cast<const double*>(x.data());
    const double* const roots = roots_.data();
    const size_t n = roots_.size() / 2;
    const size_t terms = x.size() < n ? x.size() : n;
    long double re = 0;
    long double im = 0;
    for (size_t j = 0; j < terms; ++j) {
      const double* const root = roots + 2 * (j * k % n);
      re += parts[2 * j] * root[0] - parts[2 * j + 1] * root[1];
      im += parts[2 * j] * root[1] + parts[2 * j + 1] * root[0];
    }
    return {static_cast<double>(re), static_cast<double>(im)};
  }

 private:
  std::vector<double> roots_;
};

// All n frequencies of a real signal, from those up to n / 2. Any that `half`
// lacks are zero.
inline Signal Mirrored(Signal half, int64_t n) {
  half.resize(n / 2 + 1);
  half.resize(n);
  for (int64_t k = 1; 2 * k < n; ++k) half[n - k] = std::conj(half[k]);
  return half;
}

}  // namespace fft_testing

#endif  // TAPEFLOW_TESTS_FFT_NAIVE_TRANSFORM_H_
