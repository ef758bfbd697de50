#include <cmath>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/sweep.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::integrate_test {
namespace {

using testing::ErrorSays;
using testing::HasValues;
using testing::IsCloseTo;
using testing::Sweep;
using testing::Vec;

using Field = Tensor (*)(const Tensor&, const Tensor&, const Tensor&);
using Function = testing::Callable<Tensor(const Tensor&)>;

Tensor At(const Tensor& x, int64_t i) {
  return Reshape(Slice(x, 0, i, i + 1), {});
}

Tensor Decay(const Tensor& /*t*/, const Tensor& y, const Tensor& k) {
  return -k * y;
}

// y' = p t y², from x = (y₀, p, times...).
Tensor Numerically(const Tensor& x) {
  const Field f = [](const Tensor& t, const Tensor& y, const Tensor& p) {
    return p * t * y * y;
  };
  return Integrate(f, At(x, 0), Slice(x, 0, 2, x.size()), At(x, 1));
}
Tensor Exactly(const Tensor& x) {
  const Tensor t = Slice(x, 0, 2, x.size());
  return 1 / (1 / At(x, 0) - At(x, 1) * (t * t - Square(At(t, 0))) / 2);
}

Function Slopes(const Function& f, JacobianMode mode) {
  return Jacobian(f, {.mode = mode});
}
constexpr JacobianMode kModes[] = {JacobianMode::kForward,
                                   JacobianMode::kReverse};

TEST_CASE("Integrate has two derivatives by the state, parameters and times") {
  // Rising with a repeat, falling, and a single time.
  const Tensor x = GENERATE(Vec({0.8, -0.7, 0.2, 0.9, 0.9, 1.5}),
                            Vec({0.5, 0.4, 1, -0.5}), Vec({0.5, 0.4, 1}));
  CHECK_THAT(Numerically(x), IsCloseTo(Exactly(x), 1e-7));
  for (const JacobianMode first : kModes) {
    const Function slopes = Slopes(Numerically, first);
    const Function exact = Slopes(Exactly, first);
    CHECK_THAT(slopes(x), IsCloseTo(exact(x), 1e-6, 1e-7));
    // The first case takes many times as long as the others.
    if (x.size() > 4 && !Sweep::IsWhole()) continue;
    for (const JacobianMode second : kModes) {
      CHECK_THAT(Slopes(slopes, second)(x),
                 IsCloseTo(Slopes(exact, second)(x), 1e-6, 1e-6));
    }
  }
}

TEST_CASE("Integrate has four derivatives by a time, and refuses a fifth") {
  Function f = [](const Tensor& t) {
    return At(Integrate(&Decay, Scalar(1.0), t * Vec({0, 1}), Scalar(2.0)), 1);
  };
  const JacobianMode mode = GENERATE(kModes[0], kModes[1]);
  if (mode == JacobianMode::kForward && !Sweep::IsWhole()) return;
  for (int order = 1; order <= 4; ++order) f = Slopes(f, mode);
  CHECK_THAT(f(Scalar(0.5)), HasValues({16 * std::exp(-1)}, 1e-6));
  CHECK_THROWS_MATCHES(Slopes(f, mode)(Scalar(0.5)), Error,
                       ErrorSays({"Integrate", "times", "order 4"}));
}

TEST_CASE("Integrate works in traces, under Vmap and in float32") {
  const Tensor rows =
      Constant<float>({0.8, -0.7, 0.2, 0.9, 1.5, 0.5, -20, 0, 1, 3}, {2, 5});
  const auto gradients = [](const Function& f) -> Function {
    return Vmap(
        Function(Grad(Function([f](const Tensor& x) { return Sum(f(x)); }))));
  };
  const Function traced = Trace(gradients(Numerically));
  for (const Tensor& x : {rows, rows / 2})
    CHECK_THAT(traced(x), IsCloseTo(gradients(Exactly)(x), 1e-3, 1e-4));
}

TEST_CASE("Integrate takes trees, variables and integer captures") {
  using State = std::pair<Tensor, Tensor>;
  const Tensor frequency = Variable(Scalar(1.0));
  const Tensor order = Constant<int64_t>({1, 0});
  const auto spring = [&](const Tensor& /*t*/, const State& y, std::tuple<>) {
    return State(Gather(y.second, order),
                 -Square(frequency) * Gather(y.first, order));
  };
  const auto positions = [&] {
    return Integrate(spring, State(Vec({1, 2}), Vec({0, 0})), Vec({0, 1}),
                     std::tuple())
        .first;
  };
  const auto traced = Trace(positions);
  for (const double w : {1.0, 3.0}) {
    Assign(frequency, Scalar(w));
    CHECK_THAT(traced(),
               IsCloseTo(Constant<double>({1, 2, std::cos(w), 2 * std::cos(w)},
                                          {2, 2}),
                         1e-6));
  }
  Tape tape;
  Tensor watched = frequency;
  tape.Watch(watched);
  const Tensor y = Integrate(&Decay, Scalar(1.0), Vec({0, 1}), watched);
  CHECK_THAT(tape.Gradient(At(y, 1), watched),
             HasValues({-std::exp(-3)}, 1e-6));
}

TEST_CASE("Integrate's derivatives are right where the state stands still") {
  // The state alone would allow one huge step.
  const Function end = [](const Tensor& y0) {
    return At(Integrate(&Decay, y0, Vec({0, 2}), Scalar(3.0)), 1);
  };
  for (const double scale : {1.0, 1e-20}) {
    const auto expected = HasValues({scale * std::exp(-6)}, 1e-5);
    CHECK_THAT(Jvp(end, Scalar(0.0), Scalar(scale)).second, expected);
    CHECK_THAT(Vjp(end, Scalar(0.0)).second(Scalar(scale)), expected);
  }
}

TEST_CASE("Integrate differentiates only by what is asked for") {
  // The slope by the exponent is NaN.
  const Tensor exponent = Vec({2});
  const Function end = [&](const Tensor& y0) {
    const Field f = [](const Tensor& /*t*/, const Tensor& y, const Tensor& n) {
      return Pow(y, n);
    };
    return Sum(Integrate(f, y0, Vec({0, 1}), exponent));
  };
  CHECK_THAT(Grad(end)(Vec({-1})), HasValues({1.25}, 1e-6));
}

TEST_CASE("Integrate on tensors is right for tiny states, pulses and jumps") {
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  if (dtype == DType::kFloat32 && !Sweep::IsWhole()) return;
  const double tolerance = dtype == DType::kFloat32 ? 2e-3 : 1e-6;
  const auto check = [&](Field f, double start, double p, double value,
                         double slope) {
    CAPTURE(dtype, start, p, value);
    const Function end = [&](const Tensor& at) {
      return At(Integrate(f, Cast(Scalar(start), dtype), Vec({0, 2}), at), 1);
    };
    const Tensor at = Cast(Scalar(p), dtype);
    const auto [y, tangent] = Jvp(end, at, Ones({}, dtype));
    CHECK_THAT(y, HasValues({value}, tolerance));
    CHECK_THAT(tangent, HasValues({slope}, tolerance));
    CHECK_THAT(Grad(end)(at), HasValues({slope}, tolerance));
  };
  const double decayed = 1e-20 * std::exp(-4);
  check(Decay, 1e-20, 2, decayed, -2 * decayed);
  const Field pulse = [](const Tensor& t, const Tensor& y, const Tensor& p) {
    return Where(Abs(t - 1.3) < 0.005, p * y, 0 * y);
  };
  check(pulse, 1, 100, std::exp(1), 0.01 * std::exp(1));
  const Field jump = [](const Tensor& /*t*/, const Tensor& y, const Tensor& p) {
    return Where(y < 1, p, 0 * p + 3);
  };
  check(jump, 0, 0.8, 3.25, 3 / 0.64);
  const Field tank = [](const Tensor& /*t*/, const Tensor& y, const Tensor& p) {
    return p - 0.5 * Sqrt(y);
  };
  check(tank, 0, 1, 1.21536501, 1.53316599);
}

TEST_CASE("Integrate follows a batch across its own thresholds") {
  const Function end = [](const Tensor& p) {
    const Field f = [](const Tensor& /*t*/, const Tensor& y,
                       const Tensor& speeds) {
      return Where(y < 1, speeds, 0 * speeds + 3);
    };
    return Sum(
        Integrate(f, Vec({0, 0, 0}), Vec({0, 2}), p, {.scan_points = 0}));
  };
  CHECK_THAT(Grad(end)(Vec({1, 2, 1})), HasValues({3, 0.75, 3}, 1e-6));
}

TEST_CASE("Integrate on tensors says what is wrong with its arguments") {
  const auto check = [](const Tensor& y0, const Tensor& times,
                        const std::vector<std::string>& parts) {
    const Function run = [&](const Tensor& t) {
      return Integrate(&Decay, y0, t, Scalar(1.0));
    };
    CHECK_THROWS_MATCHES(run(times), Error, ErrorSays(parts));
    CHECK_THROWS_MATCHES(Trace(run)(times), Error, ErrorSays(parts));
  };
  check(Scalar(1.0), Vec({0, 2, 1, 3}), {"sorted", "time 2 is 1 after 2"});
  check(Scalar(1.0), Vec({0, NAN}), {"Integrate", "finite"});
  check(Scalar(1.0), Scalar(1.0), {"Integrate", "floating vector"});
  check(Scalar(1.0), Vec({}), {"Integrate", "floating vector"});
  check(Scalar(double{NAN}), Vec({0, 1}), {"NaN", "t = 0"});
}

}  // namespace
}  // namespace tapeflow::integrate_test
