// The solvers' headers in a program that is built with -O2 -ffast-math. It does
// without Catch, which takes long to optimise.

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>

#include "tapeflow/optim/solvers.h"
#include "tapeflow/solve/solvers.h"

namespace tapeflow::solve_fast_math_test {
namespace {

using optim::Stop;
// One type of function keeps this file quick to compile.
using Function = std::function<Real(const Real&)>;

int num_failures = 0;

void Expect(int line, bool holds) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: failed\n", __FILE__, line);
  ++num_failures;
}

bool IsNear(double actual, double expected) {
  return internal::ieee::IsFinite(actual) &&
         std::fabs(actual - expected) <= 1e-6 * std::fabs(expected);
}

bool Throws(const std::function<void()>& f) {
  try {
    f();
  } catch (const Error&) {
    return true;
  }
  return false;
}

// As it would come from a file, since the program may not name it.
double FromBits(uint64_t bits) {
  const volatile uint64_t hidden = bits;
  return std::bit_cast<double>(uint64_t{hidden});
}

void CheckMinimizers() {
  const double infinity = FromBits(uint64_t{0x7ff} << 52);
  const double nan = FromBits(uint64_t{0xfff} << 51);
  const Function barrier = [](const Real& x) { return 100 * x - log(x); };
  const auto minimum = [&](double start, double upper) {
    return optim::Lbfgs(barrier, start, optim::Bounds{.upper = upper});
  };
  const auto found = minimum(0.5, infinity);
  Expect(__LINE__, found.converged() && IsNear(found.x, 0.01));
  Expect(__LINE__, minimum(1e-3, 5e-3).x == 5e-3);
  Expect(__LINE__, minimum(-1, infinity).stop == Stop::kNotFiniteAtStart);
  Expect(__LINE__, Throws([&] { (void)minimum(0.5, nan); }));

  const Function residual = [](const Real& x) { return log(x - 5) + 4; };
  const auto fit = optim::LevenbergMarquardt(residual, 6.0);
  Expect(__LINE__, fit.converged() && IsNear(fit.x, 5 + std::exp(-4)));
  Expect(__LINE__, optim::LevenbergMarquardt(residual, 1.0).stop ==
                       Stop::kNotFiniteAtStart);
}

void CheckEquations() {
  const auto logarithm = [](const auto& x, const auto& p) {
    using std::log;
    return log(x) - p;
  };
  Expect(__LINE__, IsNear(FindRoot(logarithm, 100.0, 0.0), 1));
  Expect(__LINE__, Throws([&] { FindRoot(logarithm, -1.0, 0.0); }));
  Expect(__LINE__, Throws([&] { FixedPoint(logarithm, 0.5, 0.0); }));

  const auto level = [](auto inflow) {
    const auto tank = [](double, const auto& h, const auto& p) {
      using std::sqrt;
      return p - 0.5 * sqrt(h);
    };
    return Integrate(tank, 0.0, std::array{0.0, 2.0}, inflow).back();
  };
  Expect(__LINE__, IsNear(Grad(level)(1.0), 1.53316599));
  Expect(__LINE__, Throws([&] { level(-1.0); }));
}

}  // namespace
}  // namespace tapeflow::solve_fast_math_test

int main() {
  namespace test = tapeflow::solve_fast_math_test;
  test::CheckMinimizers();
  test::CheckEquations();
  return test::num_failures == 0 ? 0 : 1;
}
