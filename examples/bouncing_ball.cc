// Throws a ball so that it lands in a cup after two bounces, by differentiating
// through the bounces. It needs only the headers.
//
// Without air the flight has a closed form, against which the program checks
// the distance and its gradient. With air it has none, and Newton's method on
// the gradient aims the throw.

#include <tapeflow/solve/solvers.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <tuple>

namespace {

using tapeflow::EventDirection;
using tapeflow::Real;

constexpr double kGravity = 9.81;
constexpr double kHeight = 1.5;  // Of the hand.
constexpr double kAngle = 0.6;
constexpr double kCup = 12;  // Its distance.

// A throw is its speed, the ball's restitution, and the drag of the air.
template <class T>
using Throw = std::array<T, 3>;

template <class T>
struct Ball {
  T x, y, vx, vy;
  T bounces;
  TAPEFLOW_FIELDS(x, y, vx, vy, bounces);
};

// The flight up to the third time that the ball meets the ground.
template <class T>
auto Fly(const Throw<T>& how) {
  const auto fall = []<class U>(auto /*t*/, const Ball<U>& ball,
                                const Throw<U>& p) -> Ball<U> {
    using std::hypot;
    const U drag = p[2] * hypot(ball.vx, ball.vy);
    return {ball.vx, ball.vy, -drag * ball.vx, -kGravity - drag * ball.vy, 0};
  };
  const auto height = [](auto /*t*/, const auto& ball, const auto& /*p*/) {
    return ball.y;
  };
  const auto bounce = [](auto /*t*/, auto ball, const auto& p) {
    ball.vy *= -p[1];
    ball.bounces += 1;
    return ball;
  };
  // This is the height once the ball has bounced twice, and is more until then.
  const auto last_height = [](auto /*t*/, const auto& ball, const auto& /*p*/) {
    return ball.y + (2 - ball.bounces);
  };
  const Ball<T> start = {0, kHeight, how[0] * std::cos(kAngle),
                         how[0] * std::sin(kAngle), 0};
  // Events at one time happen in their order, so the stop comes first.
  return tapeflow::IntegrateWithEvents(
      fall, start, std::array{0.0, 60.0}, how,
      std::tuple(
          tapeflow::StopWhen(last_height, EventDirection::kFalling),
          tapeflow::ResetWhen(height, EventDirection::kFalling, bounce)));
}

Real Distance(const Throw<Real>& how) { return Fly(how).states.back().x; }

Real DistanceWithoutAir(const Throw<Real>& how) {
  const Real up = how[0] * std::sin(kAngle);
  const Real impact = sqrt(up * up + 2 * kGravity * kHeight);
  const Real time =
      (up + impact * (1 + 2 * how[1] + 2 * how[1] * how[1])) / kGravity;
  return how[0] * std::cos(kAngle) * time;
}

bool AgreesWithClosedForm() {
  const Throw<double> how = {6, 0.7, 0};
  const auto [distance, slopes] = tapeflow::ValueAndGrad(Distance)(how);
  const auto [exact, exact_slopes] =
      tapeflow::ValueAndGrad(DistanceWithoutAir)(how);
  bool agrees = true;
  const auto compare = [&](const char* name, double found, double expected) {
    std::printf("%-26s %12.8f %12.8f\n", name, found, expected);
    agrees &= std::fabs(found - expected) <= 1e-7 * std::fabs(expected);
  };
  std::printf("%-26s %12s %12s\n", "Without air", "integrated", "closed form");
  compare("distance", distance, exact);
  compare("  by the speed", slopes[0], exact_slopes[0]);
  compare("  by the restitution", slopes[1], exact_slopes[1]);
  return agrees;
}

bool HitsCup() {
  std::printf("\nWith air, toward a cup at %g m\n", kCup);
  Throw<double> how = {4, 0.7, 0.05};
  for (int attempt = 0; attempt < 8; ++attempt) {
    const auto [distance, slopes] = tapeflow::ValueAndGrad(Distance)(how);
    std::printf("speed %9.6f m/s lands at %9.6f m\n", how[0], distance);
    if (std::fabs(distance - kCup) < 1e-6) {
      const auto flight = Fly(how);
      for (size_t i = 0; i < flight.event_times.size(); ++i) {
        std::printf("%s at %.3f s and %.3f m\n",
                    flight.event_indices[i] == 0 ? "stops" : "bounces",
                    flight.event_times[i], flight.event_states[i].x);
      }
      return flight.event_times.size() == 3;
    }
    how[0] -= (distance - kCup) / slopes[0];
  }
  return false;
}

}  // namespace

int main() try {
  return AgreesWithClosedForm() && HitsCup() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
