// Stiff equations, events and compiled functions, on tensors.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "bench/ode_problems.h"
#include "tapeflow/tapeflow.h"
#include "tests/solve/stiff_references.h"
#include "tests/support/callable.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::tensor_ode_test {
namespace {

using testing::ErrorSays;
using testing::HasValues;
using testing::IsCloseTo;
using testing::Vec;

using Field =
    testing::Callable<Tensor(const Tensor&, const Tensor&, const Tensor&)>;
using Function = testing::Callable<Tensor(const Tensor&)>;
using enum EventDirection;

Tensor At(const Tensor& x, int64_t i) {
  return Reshape(Slice(x, 0, i, i + 1), {});
}

Function Slopes(const Function& f, JacobianMode mode) {
  return Jacobian(f, {.mode = mode});
}
constexpr JacobianMode kModes[] = {JacobianMode::kForward,
                                   JacobianMode::kReverse};

TEST_CASE("Robertson's problem on tensors has the reference's sensitivities") {
  const testing::OdeReference exact = testing::ReferenceFor(bench::Robertson());
  const Field f = [](const Tensor& t, const Tensor& y, const Tensor& k) {
    return Stack(bench::Robertson()(t, Unstack(y), Unstack(k)));
  };
  const Function solve = [&](const Tensor& k) {
    const Tensor y =
        Integrate(f, Vec({1, 0, 0}), Vec({0, 1, 1e4, 1e8, 1e11}), k);
    return Reshape(Slice(y, 0, 1, 5), {12});
  };
  const Tensor k = Vec({0.04, 1e4, 3e7});
  const auto [y, tangent] = Jvp(solve, k, Vec({0, 1, 0}));
  CHECK_THAT(y, IsCloseTo(Constant(exact[0], {12}), 1e-6, 0));
  CHECK_THAT(tangent, IsCloseTo(Constant(exact[2], {12}), 1e-5, 0));
  const Function tiny = [&](const Tensor& at) { return At(solve(at), 10); };
  CHECK_THAT(
      Grad(tiny)(k),
      IsCloseTo(Vec({exact[1][10], exact[2][10], exact[3][10]}), 1e-5, 0));
}

TEST_CASE("Stiff equations work in float32, in a trace and under Vmap") {
  // The first element is soon k / (k - r) exp(-r t).
  const Function end = [](const Tensor& p) {
    const Field f = [](const Tensor& /*t*/, const Tensor& y, const Tensor& q) {
      return Stack({At(q, 0) * (At(y, 1) - At(y, 0)), -At(q, 1) * At(y, 1)});
    };
    const Tensor y = Integrate(f, Constant<float>({0, 1}), Vec({0, 2}), p);
    return At(Reshape(y, {4}), 2);
  };
  const Function slope = [&](const Tensor& p) { return At(Grad(end)(p), 1); };
  const Function all = Trace(Function(Vmap(slope)));
  CHECK_THAT(all(Constant<float>({1e6, 0.5, 1e8, 1}, {2, 2})),
             HasValues({-2 * std::exp(-1), -2 * std::exp(-2)}, 1e-3));
}

TEST_CASE("A derivative that a burst ruins in float32 is an error") {
  const Function end = [](const Tensor& mu) {
    const Field f = [](const Tensor& t, const Tensor& y, const Tensor& p) {
      return Stack(bench::VanDerPol()(t, Unstack(y), std::vector{p}));
    };
    const Tensor y = Integrate(f, Constant<float>({2, 0}), Vec({0, 1000}), mu);
    return At(Reshape(y, {4}), 2);
  };
  CHECK_THAT(end(Scalar(1000.0F)), HasValues({-1.86364625}, 1e-4));
  for (const JacobianMode mode : kModes) {
    CHECK_THROWS_WITH(Slopes(end, mode)(Scalar(1000.0F)),
                      Catch::Matchers::ContainsSubstring("Use float64"));
  }
}

TEST_CASE("The state and the parameters may be complex") {
  // Schrödinger's equation for two levels with the coupling a + ib. From the
  // first level, the second has the amplitude (b - ia) sin(r t) / r, where r is
  // the magnitude of the coupling.
  const Function solved = [](const Tensor& x) {
    const Field f = [](const Tensor& /*t*/, const Tensor& y, const Tensor& c) {
      return MakeComplex(Scalar(0.0), Scalar(-1.0)) *
             Stack({Conj(c) * At(y, 1), c * At(y, 0)});
    };
    const Tensor y = Integrate(f, MakeComplex(Vec({1, 0}), Vec({0, 0})),
                               Stack({Scalar(0.0), At(x, 2)}),
                               MakeComplex(At(x, 0), At(x, 1)));
    const Tensor last = At(Reshape(y, {4}), 3);
    return RealPart(last) + 2 * ImagPart(last);
  };
  const Function exact = [](const Tensor& x) {
    const Tensor r = Sqrt(Square(At(x, 0)) + Square(At(x, 1)));
    return (At(x, 1) - 2 * At(x, 0)) * Sin(r * At(x, 2)) / r;
  };
  const Tensor x = Vec({0.7, -0.4, 1.5});
  CHECK_THAT(solved(x), IsCloseTo(exact(x), 1e-6, 0));
  for (const JacobianMode mode : kModes)
    CHECK_THAT(Slopes(solved, mode)(x), IsCloseTo(Grad(exact)(x), 1e-6, 1e-7));
  const Function curvature =
      Trace(Slopes(Function(Grad(solved)), JacobianMode::kForward));
  CHECK_THAT(curvature(x), IsCloseTo(Hessian(exact)(x), 1e-6, 1e-7));
}

TEST_CASE("A root may be complex") {
  const auto residual = [](const Tensor& z, const Tensor& c) {
    return z * z - c;
  };
  const Tensor root = FindRoot(residual, MakeComplex(Vec({1}), Vec({1})),
                               MakeComplex(Vec({3}), Vec({4})));
  CHECK_THAT(Concat({RealPart(root), ImagPart(root)}), HasValues({2, 1}, 1e-9));
}

// y' = a t y² reaches c and is divided by 1 + e t. x is y, a, e, c and the end.
// This gives the last state and the time of the event.
Tensor Halved(const Tensor& x) {
  const Field f = [](const Tensor& t, const Tensor& y, const Tensor& p) {
    return At(p, 1) * t * y * y;
  };
  // This one captures what is differentiated.
  const Field when = [&](const Tensor& /*t*/, const Tensor& y,
                         const Tensor& /*p*/) { return y - At(x, 3); };
  const Field reset = [](const Tensor& t, const Tensor& y, const Tensor& p) {
    return y / (1 + At(p, 2) * t);
  };
  const auto solution = IntegrateWithEvents(
      f, At(x, 0), Cast(Vec({0, 1}), x.dtype()) * At(x, 4), x,
      ResetWhen(when, kRising, reset), {.scan_points = 0, .max_events = 2});
  return Stack({At(solution.states, 1), At(solution.event_times, 0)});
}
Tensor HalvedExactly(const Tensor& x) {
  const Tensor t = Sqrt(2 * (1 / At(x, 0) - 1 / At(x, 3)) / At(x, 1));
  return Stack({1 / ((1 + At(x, 2) * t) / At(x, 3) -
                     At(x, 1) * (Square(At(x, 4)) - t * t) / 2),
                t});
}

TEST_CASE("An event on tensors has derivatives of every order") {
  const Tensor x = Vec({1, 0.9, 2, 2, 1.5});
  for (const JacobianMode mode : kModes) {
    CHECK_THAT(Slopes(Halved, mode)(x),
               IsCloseTo(Slopes(HalvedExactly, mode)(x), 1e-6, 1e-7));
  }
  const auto along = [&](Tensor (*f)(const Tensor&)) -> Function {
    return [=](const Tensor& s) {
      return Sum(f(x + s * Vec({0.25, 1, -1, -1, 0.5})));
    };
  };
  const Function found = along(Halved);
  const Function exact = along(HalvedExactly);
  const Tensor zero = Scalar(0.0);
  const auto [forward, reverse] = kModes;
  const Tensor second = Slopes(Slopes(exact, reverse), reverse)(zero);
  for (const JacobianMode first : kModes) {
    for (const JacobianMode next : kModes)
      CHECK_THAT(Slopes(Slopes(found, first), next)(zero),
                 IsCloseTo(second, 1e-6));
  }
  CHECK_THAT(
      Slopes(Slopes(Slopes(found, forward), forward), reverse)(zero),
      IsCloseTo(Slopes(Slopes(Slopes(exact, reverse), reverse), reverse)(zero),
                1e-6));
}

TEST_CASE("Events work in float32, in a trace and under Vmap") {
  const Tensor rows =
      Constant<float>({1, 0.9, 2, 2, 1.5, 0.5, 2, 3, 1.5, 1.4}, {2, 5});
  const auto gradients = [](const Function& f) -> Function {
    return Vmap(
        Function(Grad(Function([f](const Tensor& x) { return Sum(f(x)); }))));
  };
  const Function traced = Trace(gradients(Halved));
  CHECK_THAT(traced(rows),
             IsCloseTo(gradients(HalvedExactly)(rows), 1e-3, 1e-4));
}

using Ball = std::pair<Tensor, Tensor>;

// A ball is dropped from 5, and stopped at the time `limit`.
auto Drop(const Tensor& factor, const Tensor& times, const Tensor& limit,
          const IntegrateOptions& options) {
  const auto fall = [](const Tensor& /*t*/, const Ball& y, const Tensor& e) {
    return Ball(y.second, 0 * e - 10);
  };
  const auto height = [](const Tensor& /*t*/, const Ball& y,
                         const Tensor& /*e*/) { return y.first; };
  const auto bounce = [](const Tensor& /*t*/, const Ball& y, const Tensor& e) {
    return Ball(y.first, -e * y.second);
  };
  const auto clock = [&](const Tensor& t, const Ball& /*y*/,
                         const Tensor& /*e*/) { return t - limit; };
  return IntegrateWithEvents(
      fall, Ball(0 * factor + 5, 0 * factor), times, factor,
      std::tuple(ResetWhen(height, kFalling, bounce), StopWhen(clock, kRising)),
      options);
}

TEST_CASE("Events on tensors fill rows, and a stop holds the state") {
  const Tensor half = Scalar(0.5);
  const Tensor times = Vec({0, 0.5, 3, 4});
  const auto solution = Drop(half, times, Scalar(2.25), {.max_events = 4});
  CHECK(solution.event_indices.ToVector<int64_t>() ==
        std::vector<int64_t>{0, 0, 1, -1});
  CHECK_THAT(Slice(solution.event_times, 0, 0, 3),
             HasValues({1, 2, 2.25}, 1e-9));
  CHECK(std::isnan(solution.event_times.ToVector<double>()[3]));
  CHECK_THAT(Slice(solution.event_states.second, 0, 0, 2),
             HasValues({-10, -5}, 1e-9));
  CHECK_THAT(solution.states.first, HasValues({5, 3.75, 0.3125, 0.3125}, 1e-9));
  const Function speeds = [&](const Tensor& t) {
    return Sum(Slice(Drop(half, t, Scalar(0.75), {}).states.second, 0, 1, 4));
  };
  CHECK_THAT(Grad(speeds)(times), IsCloseTo(Vec({30, -10, 0, 0}), 1e-9, 1e-9));
}

TEST_CASE("Events on tensors say what is wrong") {
  const Tensor times = Vec({0, 5});
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    CHECK_THROWS_MATCHES(
        Drop(Cast(Scalar(0.5), dtype), times, Cast(Scalar(9.0), dtype), {}),
        Error, ErrorSays({"IntegrateWithEvents", "again and again"}));
  }
  CHECK_THROWS_MATCHES(Drop(Scalar(1.0), times, Scalar(9.0), {.max_events = 1}),
                       Error, ErrorSays({"more than 1 events", "max_events"}));
  CHECK_THROWS_MATCHES(Drop(Scalar(1.0), times, Vec({1, 2}), {}), Error,
                       ErrorSays({"event 1", "one number"}));
}

TEST_CASE("A compiled function is reused with other constants and sizes") {
  const Field decay = [](const Tensor& /*t*/, const Tensor& y,
                         const Tensor& k) { return -k * y; };
  // The larger state is past what a frame pins.
  for (const int64_t size : {2, 300}) {
    for (const double rate : {0.3, 0.7, 2.0, 0.3}) {
      const Function end = [&](const Tensor& y0) {
        return Sum(
            Slice(Integrate(decay, y0, Vec({0, 1}), Scalar(rate)), 0, 1, 2));
      };
      const Tensor ones = Ones({size}, DType::kFloat64);
      CHECK_THAT(Grad(end)(ones), IsCloseTo(std::exp(-rate) * ones, 1e-7));
    }
  }
}

TEST_CASE("A gradient rule that cannot be traced runs op by op") {
  const Function square = CustomGradient([](const Tensor& x) {
    return std::pair(x * x, [x](const Tensor& dy) {
      return dy * 2 * x.ToVector<double>()[0];
    });
  });
  const Field f = [&](const Tensor& /*t*/, const Tensor& y, const Tensor& k) {
    return -k * square(y);
  };
  const Function end = [&](const Tensor& y0) {
    return At(Integrate(f, y0, Vec({0, 1}), Scalar(1.0), {.scan_points = 0}),
              1);
  };
  CHECK_THAT(Grad(end)(Scalar(1.0)), HasValues({0.25}, 1e-6));
}

}  // namespace
}  // namespace tapeflow::tensor_ode_test
