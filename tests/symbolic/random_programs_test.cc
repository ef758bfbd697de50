// Seeded random scalar programs, with branches and loops, traced and taped.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <random>
#include <vector>

#include "tests/random_programs/seeds.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::traced_programs_test {
namespace {

using tapeflow::Where;

constexpr size_t kInputs = 4;
constexpr size_t kKinds = 26;

// It reads earlier values, and appends one.
struct Instruction {
  size_t kind, a, b, c;
};
using Program = std::vector<Instruction>;

template <class T>
T Compute(size_t kind, const T& a, const T& b, const T& c) {
  using std::abs, std::atan2, std::cos, std::exp, std::floor, std::fmax,
      std::isnan, std::hypot, std::log, std::max, std::min, std::pow, std::sin,
      std::sqrt, std::tanh;
  switch (kind) {
    case 0:
      return a + b;
    case 1:
      return a - b;
    case 2:
      return a * b;
    case 3:
      return -a * b + c;
    case 4:
      return a / (2 + b * b);
    case 5:
      return a / b;
    case 6:
      return sin(a) * cos(b);
    case 7:
      return tanh(a);
    case 8:
      return exp(-a * a);
    case 9:
      return log(abs(a));
    case 10:
      return sqrt(abs(a));
    case 11:
      return sqrt(max(a, 0.0) * b * b);
    case 12:
      return Where(a > 0, sqrt(a), b);
    case 13: {
      const auto is_zero = c == 0;
      return Where((a < b) | is_zero, c, log(c));
    }
    case 14:
      return min(a, b) + fmax(b, c);
    case 15:
      return 0 * a + b;
    case 16:
      return 1 * a - 0;
    case 17:
      return hypot(a, b);
    case 18:
      return atan2(a, 2 + sin(b));
    case 19:
      return pow(abs(a) + 0.5, tanh(b)) + pow(c, 2);
    case 20:
      return T(0);
    case 21:
      return tapeflow::StopGradient(a) * b + floor(c + 0.3);
    case 22:
      return a < b + 0.1 ? a * c : b - c;
    case 23:
      return a > 0.2 && b > 0.2 ? std::max(a, b + 0.1) : c;
    case 24:
      return c * static_cast<int>(2.3 * tanh(Where(isnan(a), 0, a)));
    default: {
      T x = a;
      for (int i = 0; i < 6 && abs(x) > 0.6; ++i) x = x * 0.4 + 0.01 * b;
      return x;
    }
  }
}

template <class T>
std::vector<T> Run(const Program& program, std::vector<T> values) {
  for (const auto& [kind, a, b, c] : program)
    values.push_back(Compute(kind, values[a], values[b], values[c]));
  return {values.end() - 3, values.end()};
}

Program MakeProgram(std::mt19937& random) {
  Program program(4 + random() % 16);
  for (size_t i = 0; i < program.size(); ++i) {
    const auto earlier = [&] {
      return kInputs + i - 1 - random() % std::min<size_t>(kInputs + i, 7);
    };
    program[i] = {random() % kKinds, earlier(), earlier(), earlier()};
  }
  return program;
}

// A third of the numbers are ones at which ops have kinks, poles or no value.
Numbers MakePoint(std::mt19937& random) {
  constexpr std::array kSpecial = {0.0, 0.0, 1.0, -1.0, -0.0};
  Numbers x(kInputs);
  for (double& each : x) {
    each = random() % 3 == 0
               ? kSpecial[random() % kSpecial.size()]
               : static_cast<double>(random() % 4001) / 1000.3 - 2;
  }
  return x;
}

// Whether a sum of infinities is one or NaN depends on its order.
Numbers WithNanForInfinity(Numbers x) {
  for (double& each : x) each = std::isinf(each) ? kNan : each;
  return x;
}

void ExpectSame(const auto& traced, const auto& taped) {
  ExpectNear(WithNanForInfinity(Flat(traced)), WithNanForInfinity(Flat(taped)),
             {1e-7, 1e-9});
}

TEST_CASE("Random scalar programs give the same traced and taped",
          "[symbolic]") {
  using tapeflow::JacobianMode;

  for (const uint64_t seed : tapeflow::testing::Seeds(9'000'000, 100)) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const Program program = MakeProgram(random);
    const auto f = [&](const auto& x) { return Run(program, x); };
    const auto last = [&](const auto& x) { return f(x).back(); };
    const auto jacobian =
        tapeflow::Jacobian(f, {.mode = seed % 2 == 0 ? JacobianMode::kForward
                                                     : JacobianMode::kReverse});
    const auto gradient = tapeflow::ValueAndGrad(last);
    const auto hessian = tapeflow::Hessian(last);

    Warnings warnings;
    tapeflow::TraceOptions options = warnings.Options();
    if (seed % 5 == 0) options.engine = "reference";
    const auto traced_jacobian = tapeflow::Trace(jacobian, options);
    const auto traced_hessian = tapeflow::Trace(hessian, options);
    const auto traced = tapeflow::Trace(f, options);
    std::vector<Numbers> points;
    for (int i = 0; i < 20; ++i) {
      const Numbers x = MakePoint(random);
      CAPTURE(x);
      const Numbers y = f(x);
      ExpectSame(traced(x), y);
      // Where there is no value, the tape's own modes differ.
      if (!std::isfinite(y[0] + y[1] + y[2])) continue;
      points.push_back(x);
      ExpectSame(traced_jacobian(x), jacobian(x));
      ExpectSame(traced_hessian(x), hessian(x));
    }
    CHECK(traced.num_traces() > 0);
    const auto gradients = tapeflow::Vmap(gradient);
    ExpectSame(tapeflow::Trace(gradients, options)(points), gradients(points));
  }
}

}  // namespace
}  // namespace scalar_testing::traced_programs_test
