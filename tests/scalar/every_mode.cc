#include "tests/scalar/every_mode.h"

#include <cmath>
#include <cstddef>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/support/catch.h"

namespace scalar_testing {
namespace {

template <class F, class T>
std::vector<T> ForwardGradient(const F& f, const std::vector<T>& x) {
  std::vector<T> gradient;
  for (size_t i = 0; i < x.size(); ++i) {
    std::vector<T> axis(x.size());
    axis[i] = 1;
    gradient.push_back(tapeflow::Jvp(f, x, axis).second);
  }
  return gradient;
}

// Central differences of fourth order.
template <class F>
Numbers Differences(const F& f, const Numbers& x) {
  constexpr double kStep = 1e-3;
  Numbers gradient;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto at = [&](int steps) {
      Numbers moved = x;
      moved[i] += steps * kStep;
      return f(moved);
    };
    gradient.push_back((8 * (at(1) - at(-1)) - (at(2) - at(-2))) /
                       (12 * kStep));
  }
  return gradient;
}

template <class Gradient>
void ExpectJacobian(const Gradient& gradient, const Numbers& x,
                    const Numbers& expected, Tolerance tolerance) {
  Numbers by_reverse;
  Numbers by_forward;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto entry = [&](const auto& at) { return gradient(at)[i]; };
    for (const double d : tapeflow::Grad(entry)(x)) by_reverse.push_back(d);
    for (const double d : ForwardGradient(entry, x)) by_forward.push_back(d);
  }
  ExpectNear(by_reverse, expected, tolerance);
  INFO("forward outside");
  ExpectNear(by_forward, expected, tolerance);
}

}  // namespace

void ExpectNear(const Numbers& actual, const Numbers& expected,
                Tolerance tolerance) {
  CAPTURE(actual, expected);
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    if (std::isnan(expected[i])) {
      CHECK(std::isnan(actual[i]));
    } else if (std::isinf(expected[i])) {
      CHECK(actual[i] == expected[i]);
    } else {
      CHECK(std::fabs(actual[i] - expected[i]) <=
            tolerance.absolute + tolerance.relative * std::fabs(expected[i]));
    }
  }
}

void ExpectGradient(const Function& f, const Numbers& x,
                    const Numbers& expected, Tolerance tolerance) {
  CAPTURE(f.text(), x);
  const auto [value, gradient] = tapeflow::ValueAndGrad(f)(x);
  ExpectNear(gradient, expected, tolerance);
  INFO("forward");
  ExpectNear(ForwardGradient(f, x), expected, tolerance);

  INFO("in lanes");
  std::vector<Wide> seeded(x.begin(), x.end());
  for (size_t i = 0; i < x.size(); ++i)
    seeded[i].set_tangent(static_cast<int>(i), 1);
  const Wide y = f(seeded);
  Numbers lanes = expected;
  lanes.resize(4);
  ExpectNear({y.tangent(0), y.tangent(1), y.tangent(2), y.tangent(3)}, lanes,
             tolerance);

  INFO("values");
  ExpectNear({value, tapeflow::Jvp(f, x, x).first, y.value()}, Numbers(3, f(x)),
             {.relative = 1e-14});
}

void ExpectHessian(const Function& f, const Numbers& x, const Numbers& expected,
                   Tolerance tolerance) {
  CAPTURE(f.text(), x);
  ExpectJacobian(tapeflow::Grad(f), x, expected, tolerance);
  INFO("forward inside");
  ExpectJacobian([&](const auto& at) { return ForwardGradient(f, at); }, x,
                 expected, tolerance);
}

void ExpectDifferences(const Function& f, const Numbers& x) {
  ExpectGradient(f, x, Differences(f, x), {1e-8, 1e-10});
  Numbers hessian;
  for (size_t i = 0; i < x.size(); ++i) {
    const auto slope = [&](const Numbers& at) { return Differences(f, at)[i]; };
    for (const double d : Differences(slope, x)) hessian.push_back(d);
  }
  ExpectHessian(f, x, hessian, {1e-6, 1e-7});
}

}  // namespace scalar_testing
