// The accuracy of the elementary functions, against the C library in long
// double.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <limits>
#include <map>
#include <numbers>
#include <string>
#include <vector>

#include "tests/backends/cpu/simd/kernel_testing.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"

namespace tapeflow::internal::cpu::testing::vector_math_test {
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
  for (const double size :
       {0.5, 1.0, 2.0, 6.0, 20.0, 40.0, 110.0, 750.0, 7e3, 2e6}) {
    Append(values, Uniform<T>(kSamples, -size, size));
  }
  // Sine and cosine cancel most near the multiples of π/2.
  for (size_t n = 1; n < kSamples; ++n) {
    values.push_back(n * std::numbers::pi_v<long double> / 2);
    values.push_back(n * 499 * std::numbers::pi_v<long double> / 2);
  }
  return values;
}

struct Measurement {
  std::string name;
  double bound = 0;
  double worst = 0;
  double a = 0;  // The operands that gave the worst error.
  double b = 0;
};

using Wide = long double;

// Collects the worst error of each function on one instruction set.
template <class T>
struct Survey {
  using V = std::vector<T>;

  template <class Op>
  void Binary(const V& a, const V& b, Wide (*exact)(Wide, Wide),
              double bound = kMostUlps) {
    Record({Op::kSignature.name, bound}, a, b, Values<Op>(k, a, b), exact);
  }

  template <class Op>
  void Unary(const V& x, Wide (*exact)(Wide), double bound = kMostUlps) {
    Record({Op::kSignature.name, bound}, x, x, Values<Op>(k, x),
           [exact](Wide a, Wide /*b*/) { return exact(a); });
  }

  void Record(Measurement found, const V& a, const V& b, const V& y,
              const tapeflow::testing::Callable<Wide(Wide, Wide)>& exact) {
    for (size_t i = 0; i < y.size(); ++i) {
      if (const double ulps = Ulps(y[i], exact(a[i], b[i]));
          ulps > found.worst) {
        found.worst = ulps;
        found.a = a[i];
        found.b = b[i];
      }
    }
    results.push_back(found);
  }

  void CheckBounds() const {
    for (const Measurement& found : results) {
      CAPTURE(found.name, found.a, found.b);
      CHECK(found.worst <= found.bound);
    }
  }

  const VectorKernels& k;
  std::vector<Measurement> results = {};
};

template <class T>
std::vector<T> Within(std::vector<T> values, double low, double high) {
  std::erase_if(values, [=](T x) { return x < low || x > high; });
  return values;
}

// The special pairs, then operands of like size and of unlike size.
template <class T>
SpecialPairs<T> Pairs() {
  SpecialPairs<T> pairs;
  const std::vector<T> sizes = EveryMagnitude<T>();
  const std::vector<T> ratios = Uniform<T>(kSamples, -3, 3, 2);
  for (size_t i = 0; i < kSamples; ++i) {
    const T a = i % 2 == 0 ? sizes[i] : -sizes[i];
    Append(pairs.a, {a, a, ratios[i]});
    Append(pairs.b,
           {a * ratios[i], sizes[kSamples - 1 - i], ratios[kSamples - 1 - i]});
  }
  return pairs;
}

template <class T>
void SurveyPow(Survey<T>& survey) {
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
  survey.template Binary<formula::Pow>(a, b, std::pow);
}

template <class T>
void SurveyElementary(Survey<T>& survey) {
  const std::vector<T> x = Arguments<T>();
  survey.template Unary<formula::Exp>(x, std::exp);
  survey.template Unary<formula::Exp2>(x, std::exp2);
  survey.template Unary<formula::Expm1>(x, std::expm1);
  survey.template Unary<formula::Log>(x, std::log);
  survey.template Unary<formula::Log2>(x, std::log2);
  survey.template Unary<formula::Log10>(x, std::log10);
  survey.template Unary<formula::Log1p>(x, std::log1p);
  survey.template Unary<formula::Cbrt>(x, std::cbrt);
  survey.template Unary<formula::Sin>(x, std::sin);
  survey.template Unary<formula::Cos>(x, std::cos);
  survey.template Unary<formula::Tan>(x, std::tan);
  survey.template Unary<formula::Asin>(x, std::asin);
  survey.template Unary<formula::Acos>(x, std::acos);
  survey.template Unary<formula::Atan>(x, std::atan);
  survey.template Unary<formula::Sinh>(x, std::sinh);
  survey.template Unary<formula::Cosh>(x, std::cosh);
  survey.template Unary<formula::Tanh>(x, std::tanh);
  survey.template Unary<formula::Asinh>(x, std::asinh);
  survey.template Unary<formula::Acosh>(x, std::acosh);
  survey.template Unary<formula::Atanh>(x, std::atanh);
  survey.template Unary<formula::Erf>(x, std::erf);
  survey.template Unary<formula::Rsqrt>(
      x, [](Wide a) { return 1 / std::sqrt(a); });
  survey.template Unary<formula::Sigmoid>(
      x, [](Wide a) { return 1 / (1 + std::exp(-a)); });
  survey.template Unary<formula::Softplus>(
      x, [](Wide a) { return a > 100 ? a : std::log1p(std::exp(a)); });
  survey.template Unary<formula::Silu>(
      x, [](Wide a) { return std::max(a, -1e4L) / (1 + std::exp(-a)); });
  const SpecialPairs<T> pairs = Pairs<T>();
  survey.template Binary<formula::Hypot>(pairs.a, pairs.b, std::hypot);
  survey.template Binary<formula::Atan2>(pairs.a, pairs.b, std::atan2);
  // With both operands below 0 the result can cancel.
  survey.template Binary<formula::LogAddExp>(
      Uniform<T>(kSamples, 0, 3), Uniform<T>(kSamples, -9, 9, 2),
      [](Wide a, Wide b) { return std::log(std::exp(a) + std::exp(b)); });
  SurveyPow(survey);
}

constexpr Wide kPi = std::numbers::pi_v<Wide>;
constexpr Wide kRootTwo = std::numbers::sqrt2_v<Wide>;

Wide Phi(Wide x) { return std::erfc(-x / kRootTwo) / 2; }

Wide LogPhi(Wide x) {
  if (x > 0) return std::log1p(-Phi(-x));
  if (x > -140) return std::log(Phi(x));
  const Wide z = 1 / (x * x);
  return -x * x / 2 - std::log(-x * std::sqrt(2 * kPi)) +
         std::log1p(z * (-1 + z * (3 - 15 * z)));
}

// Newton's method: on Φ near the middle, and on log Φ in the tails.
Wide InversePhi(Wide p) {
  if (p > 0.5) return -InversePhi(1 - p);
  if (p == 0) return -kInf<Wide>;
  Wide x = p > 0.25 ? 0 : -std::sqrt(-2 * std::log(p));
  for (int i = 0; i < 8; ++i) {
    const Wide excess = p > 0.25 ? std::erf(x / kRootTwo) / 2 - (p - 0.5L)
                                 : std::log(Phi(x) / p) * Phi(x);
    x -= excess * std::sqrt(2 * kPi) * std::exp(x * x / 2);
  }
  return x;
}

template <class T>
void SurveySpecial(Survey<T>& survey) {
  constexpr double kBound = 8;
  const std::vector<T> x = Arguments<T>();
  survey.template Unary<formula::Erfc>(x, std::erfc, kBound);
  survey.template Unary<formula::NormalCdf>(x, Phi, kBound);
  survey.template Unary<formula::LogNormalCdf>(x, LogPhi, kBound);
  survey.template Unary<formula::InverseNormalCdf>(Within(x, -0.01, 1.01),
                                                   InversePhi, kBound);
  survey.template Unary<formula::Gelu>(
      x, [](Wide a) { return std::max(a, -1e4L) * Phi(a); }, kBound);
  // Further down, the exponential magnifies the rounding of the cubic.
  survey.template Unary<formula::GeluTanh>(
      Within(x, -2, kInf<double>),
      [](Wide a) {
        return a *
               (1 +
                std::tanh(std::sqrt(2 / kPi) * (a + 0.044715L * a * a * a))) /
               2;
      },
      kBound);
  survey.template Unary<formula::Lgamma>(x, std::lgamma, kBound);
  survey.template Unary<formula::Tgamma>(x, std::tgamma, kBound);
  const std::vector<T> moderate = Uniform<T>(kSamples, -20, 20);
  survey.template Binary<formula::Sinc>(
      moderate, std::vector<T>(kSamples), [](Wide a, Wide /*order*/) {
        const Wide sine = std::sin(kPi * (a - std::rint(a)));
        return (std::lrint(a) % 2 == 0 ? sine : -sine) / (kPi * a);
      });
}

TEMPLATE_TEST_CASE("Transcendental functions are within their bounds in ulps",
                   "[kernels]", float, double) {
  TAPEFLOW_FOR_EACH_ISA();
  Survey<TestType> survey = {k};
  SurveyElementary(survey);
  SurveySpecial(survey);
  survey.CheckBounds();
}

// The worst of each function on any instruction set.
template <class T>
std::map<std::string, double> WorstUlps() {
  std::map<std::string, double> worst;
  for (const std::string& isa : SupportedIsas()) {
    Survey<T> survey = {KernelsOf(isa)};
    SurveyElementary(survey);
    SurveySpecial(survey);
    survey.CheckBounds();
    for (const Measurement& found : survey.results) {
      worst[found.name] = std::max(worst[found.name], found.worst);
    }
  }
  return worst;
}

TEST_CASE("Print the table of worst errors", "[.][ulps]") {
  const std::map<std::string, double> wide = WorstUlps<double>();
  for (const auto& [name, narrow] : WorstUlps<float>()) {
    std::printf("| `%s` | %.1f | %.1f |\n", name.c_str(), narrow,
                wide.at(name));
  }
}

TEMPLATE_TEST_CASE("Rounding and remainders are exactly C's", "[kernels]",
                   float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  Survey<T> survey = {k};
  std::vector<T> x = Arguments<T>();
  x.push_back(std::nextafter(T{0.5}, T{0}));
  survey.template Unary<formula::Floor>(x, std::floor, 0);
  survey.template Unary<formula::Ceil>(x, std::ceil, 0);
  survey.template Unary<formula::Trunc>(x, std::trunc, 0);
  survey.template Unary<formula::Round>(x, std::rint, 0);
  survey.template Unary<formula::RoundHalfAway>(x, std::round, 0);
  const SpecialPairs<T> p;
  survey.template Binary<formula::Fmod>(p.a, p.b, std::fmod, 0);
  survey.template Binary<formula::Remainder>(p.a, p.b, std::remainder, 0);
  survey.template Binary<formula::CopySign>(p.a, p.b, std::copysign, 0);
  survey.template Binary<formula::Fdim>(p.a, p.b, std::fdim, 0.5);
  survey.CheckBounds();

  constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  using V = std::vector<T>;
  CHECK(Values<formula::Fma>(k, V{1 + kEpsilon}, V{1 - kEpsilon}, V{-1}) ==
        V{-kEpsilon * kEpsilon});
}

TEMPLATE_TEST_CASE("Roots and logarithms are exact at powers", "[kernels]",
                   float, double) {
  using V = std::vector<TestType>;
  TAPEFLOW_FOR_EACH_ISA();
  CHECK(Values<formula::Log2>(k, V{0.125, 1, 0x1p29}) == V{-3, 0, 29});
  CHECK(Values<formula::Exp2>(k, V{-3, 0, 29}) == V{0.125, 1, 0x1p29});
  CHECK(Values<formula::Log10>(k, V{10, 1e3, 1e9}) == V{1, 3, 9});
  CHECK(Values<formula::Cbrt>(k, V{-8, 27, 1e3}) == V{-2, 3, 10});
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
}  // namespace tapeflow::internal::cpu::testing::vector_math_test
