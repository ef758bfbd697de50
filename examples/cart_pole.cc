// Trains a network to balance a pole on a cart, by differentiating through the
// simulation.

#include <tapeflow/tapeflow.h>

#include <cstdio>
#include <utility>

namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)

constexpr double kCartMass = 1, kPoleMass = 0.1, kHalfLength = 0.5,
                 kGravity = 9.8;
constexpr double kMaxForce = 10, kTimeStep = 0.04;

// Each tensor has an element for each cart. The angle is 0 when the pole is
// upright.
struct State {
  Tensor position, velocity, angle, spin;
  TAPEFLOW_FIELDS(position, velocity, angle, spin);
};

struct Controller {
  nn::Dense hidden{4, 16}, output{16, 1};
  TAPEFLOW_FIELDS(hidden, output);

  Tensor operator()(const State& s) const {
    const Tensor seen = Stack({s.position, s.velocity, s.angle, s.spin}, -1);
    return kMaxForce * Tanh(Squeeze(output(Tanh(hidden(seen))), {-1}));
  }
};

State RandomStarts(int carts) {
  const auto within = [&](double limit) {
    return limit * (2 * RandomUniform({carts}) - 1);
  };
  return {within(1), within(0.5), within(0.3), within(0.5)};
}

// One semi-implicit Euler step of a uniform pole, with no friction.
State Advance(const State& s, const Tensor& force) {
  constexpr double kMass = kCartMass + kPoleMass, kShare = kPoleMass / kMass;
  const Tensor sin = Sin(s.angle), cos = Cos(s.angle);
  const Tensor push =
      force / kMass + kShare * kHalfLength * Square(s.spin) * sin;
  const Tensor turn = (kGravity * sin - cos * push) /
                      (kHalfLength * (4.0 / 3 - kShare * Square(cos)));
  const Tensor velocity =
      s.velocity + kTimeStep * (push - kShare * kHalfLength * turn * cos);
  const Tensor spin = s.spin + kTimeStep * turn;
  return {s.position + kTimeStep * velocity, velocity,
          s.angle + kTimeStep * spin, spin};
}

// The state after each step, along a new first axis.
State Simulate(const Controller& controller, const State& start, int steps) {
  const auto step = [&](const State& s, const Tensor& /*step*/) {
    const State next = Advance(s, controller(s));
    return std::pair(next, next);
  };
  return Scan(step, start, steps).second;
}

Tensor Cost(const Controller& controller, const State& start) {
  const State path = Simulate(controller, start, 60);
  return Mean(Square(path.angle) + 0.2 * Square(path.position) +
              0.05 * (Square(path.velocity) + Square(path.spin)));
}

}  // namespace

int main() {
  Controller controller;
  optim::Adam adam(controller, {.learning_rate = 0.02, .clip_norm = 1});
  const auto train = Trace([&] {
    const auto [cost, gradients] =
        ValueAndGrad(Cost)(controller, RandomStarts(64));
    adam.Step(gradients);
    return cost;
  });
  for (int i = 0; i <= 600; ++i) {
    const float cost = train().item<float>();
    if (i % 100 == 0) std::printf("step %3d: cost %.4f\n", i, cost);
  }

  // New starts, for eight times as long as in training.
  const State path = Simulate(controller, RandomStarts(100), 500);
  const float tilt = Max(Abs(path.angle)).item<float>();
  const float offset =
      Max(Abs(Slice(path.position, 0, 499, 500))).item<float>();
  std::printf(
      "In 20 s, 100 poles tilt by at most %.2f rad, and end within %.3f m of "
      "the centre.\n",
      tilt, offset);
  const bool right = tilt < 0.6 && offset < 0.2;
  if (!right) std::fputs("The controller failed.\n", stderr);
  return right ? 0 : 1;
}
