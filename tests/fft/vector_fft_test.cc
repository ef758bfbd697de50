#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tapeflow/fft.h"
#include "tapeflow/transforms/trace.h"
#include "tests/fft/naive_transform.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"
#include "tests/symbolic/traced_testing.h"

namespace vector_fft_test {
namespace {

using fft_testing::Signal;
using scalar_testing::ExpectNear;
using scalar_testing::Numbers;
using tapeflow::Fft;
using tapeflow::FftNorm;
using tapeflow::Grad;
using tapeflow::Ifft;
using tapeflow::Irfft;
using tapeflow::Rfft;

constexpr scalar_testing::Tolerance kRounding = {1e-12, 1e-12};

Numbers Wave(size_t n, double phase = 1) {
  Numbers x(n);
  for (size_t i = 0; i < n; ++i) x[i] = std::cos(phase + 1.0 * i * i);
  return x;
}

Signal ComplexWave(size_t n) {
  Signal z;
  for (const double x : Wave(n)) z.emplace_back(x, std::sin(7 * x));
  return z;
}

Numbers Parts(const Signal& z) {
  Numbers parts;
  for (const auto& y : z) parts.insert(parts.end(), {y.real(), y.imag()});
  return parts;
}

// The first `count` frequencies.
Signal Naive(const Signal& x, int64_t n, int sign, double scale,
             int64_t count) {
  const fft_testing::NaiveTransform naive(n, sign);
  Signal y(count);
  for (int64_t k = 0; k < count; ++k) y[k] = scale * naive(x, k);
  return y;
}

TEST_CASE("Transforms of vectors follow their definitions", "[scalar][fft]") {
  for (const int64_t n : {1, 2, 3, 4, 7, 12, 32, 55, 67, 134}) {
    CAPTURE(n);
    const Signal z = ComplexWave(n);
    const Numbers x = Wave(n);
    const Signal real(x.begin(), x.end());
    ExpectNear(Parts(Fft(z)), Parts(Naive(z, n, -1, 1, n)), kRounding);
    ExpectNear(Parts(Ifft(z)), Parts(Naive(z, n, 1, 1.0 / n, n)), kRounding);
    ExpectNear(Parts(Fft(x)), Parts(Fft(real)), kRounding);
    ExpectNear(Parts(Ifft(x)), Parts(Ifft(real)), kRounding);
    ExpectNear(Parts(Rfft(x)), Parts(Naive(real, n, -1, 1, n / 2 + 1)),
               kRounding);
    Numbers signal;
    for (const auto& y : Naive(fft_testing::Mirrored(z, n), n, 1, 1.0 / n, n))
      signal.push_back(y.real());
    ExpectNear(Irfft(z, n), signal, kRounding);
  }
  const Numbers longer = Wave(6000);
  ExpectNear(Irfft(Rfft(longer)), longer, kRounding);
}

TEST_CASE("Transforms of vectors take the options of tensors",
          "[scalar][fft]") {
  const Signal z = ComplexWave(6);
  ExpectNear(Parts(Fft(z, {.length = 4, .norm = FftNorm::kOrtho})),
             Parts(Naive(z, 4, -1, 0.5, 4)), kRounding);
  ExpectNear(Parts(Ifft(z, {.length = 9, .norm = FftNorm::kForward})),
             Parts(Naive(z, 9, 1, 1, 9)), kRounding);
  ExpectNear(Irfft(Numbers{4}, 4), {1, 1, 1, 1});
  ExpectNear(Parts(Rfft(Numbers(), {.length = 2})), {0, 0, 0, 0});
  CHECK_ERROR("Fft: an axis of size 0", Fft(Numbers()));
  CHECK_ERROR("Irfft: an axis of size 1", Irfft(Signal(1)));
  CHECK_ERROR("Irfft: the length is -2", Irfft(z, -2));
  CHECK_ERROR("two lengths", Irfft(z, 4, {.length = 5}));
  CHECK_ERROR("axis 1 is out of range", Ifft(z, {.axis = 1}));
  CHECK_ERROR("at most 2^48", Fft(z, {.length = INT64_MAX}));
}

// It passes through all four transforms, with something curved between them.
struct Filter {
  template <class T>
  T operator()(const std::vector<T>& x) const {
    std::vector<std::complex<T>> z = Rfft(x);
    for (auto& y : z) y *= y + std::complex(0.5, 2.0);
    z = Ifft(Irfft(z, x.size(), {.norm = FftNorm::kOrtho}));
    for (size_t k = 0; k < z.size(); ++k) z[k] *= std::complex(1.0, 0.1 * k);
    T sum = 0;
    double weight = 1;
    for (const auto& y : Fft(z)) sum += y.real() * (y.imag() + 1) / ++weight;
    return sum / (1.0 * x.size() * x.size());
  }
};

// The slopes of `f` along each axis, by central differences.
template <class F>
Numbers Differences(const F& f, const Numbers& x) {
  constexpr double kStep = 1e-5;
  Numbers slopes;
  for (size_t i = 0; i < x.size(); ++i) {
    Numbers above = x;
    Numbers below = x;
    above[i] += kStep;
    below[i] -= kStep;
    slopes.push_back((f(above) - f(below)) / (2 * kStep));
  }
  return slopes;
}

double Inner(const Numbers& a, const Numbers& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

TEST_CASE("Transforms of vectors have derivatives in every mode",
          "[scalar][fft]") {
  using tapeflow::Dual;
  using tapeflow::Real;
  for (const size_t n : {1, 2, 5, 8, 67}) {
    CAPTURE(n);
    const Numbers x = Wave(n);
    const Numbers v = Wave(n, 2);
    const Numbers gradient = Grad(Filter())(x);
    ExpectNear(gradient, Differences(Filter(), x), {1e-6, 1e-6});
    ExpectNear({tapeflow::Jvp(Filter(), x, v).second}, {Inner(gradient, v)},
               kRounding);

    const auto slope = [&](const Numbers& at) {
      return tapeflow::Jvp(Filter(), at, v).second;
    };
    const Numbers forward_over_reverse =
        tapeflow::Jvp(Grad(Filter()), x, v).second;
    ExpectNear(forward_over_reverse, Differences(slope, x), {1e-6, 1e-6});
    const auto by_reverse = [&](const std::vector<Real>& at) {
      const std::vector<Real> slopes = Grad(Filter())(at);
      Real sum = 0;
      for (size_t i = 0; i < n; ++i) sum += slopes[i] * v[i];
      return sum;
    };
    ExpectNear(Grad(by_reverse)(x), forward_over_reverse, kRounding);
    const auto by_forward = [&](const std::vector<Real>& at) {
      std::vector<Dual<Real>> seeded(n);
      for (size_t i = 0; i < n; ++i) seeded[i] = {at[i], v[i]};
      return Filter()(seeded).tangent();
    };
    ExpectNear(Grad(by_forward)(x), forward_over_reverse, kRounding);
  }
}

TEST_CASE("Each direction of a Dual is transformed", "[scalar][fft]") {
  using Wide = tapeflow::Dual<double, 4>;
  const std::vector<Wide> x = {Wide(1, {1, 0, 0, 0}), Wide(2, {0, 0, 1, 0}), 3,
                               4};
  const std::complex<Wide> y = Rfft(x)[1];
  CHECK(y.real().value() == -2);
  CHECK(y.real().tangent(0) == 1);
  CHECK(y.imag().tangent(1) == 0);
  CHECK(y.imag().tangent(2) == -1);
}

TEST_CASE("The parts that a real transform ignores are masks",
          "[scalar][fft]") {
  const auto f = []<class T>(const T& a) {
    const T root = sqrt(a);
    const std::vector<std::complex<T>> z = {{a, root}, {a, a}, {1, root}};
    const std::vector<T> x = {root, 1, 2, 3};
    return Irfft(z)[0] + Rfft(x)[0].imag() + Fft(x)[2].imag();
  };
  CHECK(Grad(f)(0.0) == 0.75);
  CHECK(tapeflow::Jvp(f, 0.0, 1.0).second == 0.75);
}

TEST_CASE("A transform does not hide a singular point", "[scalar][fft]") {
  const auto f = []<class T>(const T& a) {
    const T y = Rfft(std::vector<T>{sqrt(a), 0})[1].real();
    return y * y;
  };
  CHECK(std::isnan(Grad(f)(0.0)));
  CHECK(std::isnan(tapeflow::Jvp(f, 0.0, 1.0).second));
}

TEST_CASE("Trace compiles a short transform, and leaves a long one to the tape",
          "[symbolic][fft]") {
  const auto gradient = Grad(Filter());
  scalar_testing::ExpectCompiled(
      gradient, std::vector{Wave(6), Wave(6, 2), Wave(15), Wave(67)}, 3);

  scalar_testing::Warnings warnings;
  const Numbers x = Wave(4200);
  CHECK(tapeflow::Trace(gradient, warnings.Options())(x) == gradient(x));
  CHECK(warnings.all.size() == 1);
}

}  // namespace
}  // namespace vector_fft_test
