// The accuracy of the elementary functions, against the C library in long
// double.

#include <cmath>
#include <cstddef>
#include <limits>
#include <numbers>
#include <vector>

#include "tests/catch.h"
#include "tests/kernel_testing.h"

namespace tapeflow::internal::cpu::testing {
namespace {

constexpr size_t kSamples = 2000;
constexpr double kMostUlps = 4;

template <class T>
void Append(std::vector<T>& to, const std::vector<T>& more) {
  to.insert(to.end(), more.begin(), more.end());
}

// Positive numbers of every exponent, subnormals included.
template <class T>
std::vector<T> EveryMagnitude() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values;
  for (const double exponent :
       Uniform<double>(kSamples, Limits::min_exponent - Limits::digits,
                       Limits::max_exponent)) {
    values.push_back(std::exp2(exponent));
  }
  return values;
}

template <class T>
std::vector<T> Arguments() {
  std::vector<T> values = SpecialValues<T>();
  for (const T x : EveryMagnitude<T>()) values.insert(values.end(), {x, -x});
  for (const double size : {0.5, 2.0, 20.0, 110.0, 750.0, 7e3, 2e6}) {
    Append(values, Uniform<T>(kSamples, -size, size));
  }
  // Sine and cosine cancel most near the multiples of π/2.
  for (size_t n = 1; n < kSamples; ++n) {
    values.push_back(n * std::numbers::pi_v<long double> / 2);
    values.push_back(n * 499 * std::numbers::pi_v<long double> / 2);
  }
  return values;
}

// `exact` takes the index of an element.
template <class T, class Exact>
void CheckUlps(const std::vector<T>& x, const std::vector<T>& y, Exact exact) {
  double worst = 0;
  size_t at = 0;
  for (size_t i = 0; i < y.size(); ++i) {
    if (const double ulps = Ulps(y[i], exact(i)); ulps > worst) {
      worst = ulps;
      at = i;
    }
  }
  CAPTURE(at, x[at], y[at], exact(at));
  CHECK(worst <= kMostUlps);
}

template <class Op, class T>
void CheckFunction(const VectorKernels& k, const std::vector<T>& x,
                   long double (*exact)(long double)) {
  INFO(Op::kSignature.name);
  CheckUlps(x, Values<Op>(k, x), [&](size_t i) { return exact(x[i]); });
}

TEMPLATE_TEST_CASE("Elementary functions are within 4 ulps", "[kernels]", float,
                   double) {
  TAPEFLOW_FOR_EACH_ISA();
  const std::vector<TestType> x = Arguments<TestType>();
  CheckFunction<formula::Exp>(k, x, std::exp);
  CheckFunction<formula::Log>(k, x, std::log);
  CheckFunction<formula::Log1p>(k, x, std::log1p);
  CheckFunction<formula::Sin>(k, x, std::sin);
  CheckFunction<formula::Cos>(k, x, std::cos);
  CheckFunction<formula::Tanh>(k, x, std::tanh);
  CheckFunction<formula::Sigmoid>(
      k, x, [](long double a) { return 1 / (1 + std::exp(-a)); });
  CheckFunction<formula::Softplus>(k, x, [](long double a) {
    return a > 100 ? a : std::log1p(std::exp(a));
  });
}

TEMPLATE_TEST_CASE("Pow is within 4 ulps and has C's special cases",
                   "[kernels]", float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  SpecialPairs<T> pairs;
  std::vector<T>& a = pairs.a;
  std::vector<T>& b = pairs.b;
  // Results of every magnitude, which magnify the error of the logarithm.
  const double limit = std::log(std::numeric_limits<T>::max()) * 1.1;
  const std::vector<double> logs = Uniform<double>(kSamples, -limit, limit, 2);
  for (const auto& bases : {EveryMagnitude<T>(), Uniform<T>(kSamples, 0.5, 2),
                            Uniform<T>(kSamples, 0.999, 1.001)}) {
    Append(a, bases);
    for (size_t i = 0; i < kSamples; ++i) {
      b.push_back(logs[i] / std::log(bases[i]));
    }
  }
  for (const T exponent : {-7.0, -2.0, -1.0, -0.5, 0.5, 3.0, 4.0, 6.0}) {
    Append(a, Uniform<T>(kSamples, -9, 9));
    b.resize(a.size(), exponent);
  }
  CheckUlps(a, Values<formula::Pow>(k, a, b), [&](size_t i) {
    return std::pow(static_cast<long double>(a[i]), b[i]);
  });
}

TEMPLATE_TEST_CASE("Tanh saturates at exactly 1", "[kernels]", float, double) {
  TAPEFLOW_FOR_EACH_ISA();
  const auto x = Uniform<TestType>(kSamples, 5, 30);
  const auto y = Values<formula::Tanh>(k, x);
  int wrong = 0;
  for (size_t i = 0; i < x.size(); ++i) {
    wrong += x[i] >= 20 ? y[i] != 1 : y[i] > 1;
  }
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace tapeflow::internal::cpu::testing
