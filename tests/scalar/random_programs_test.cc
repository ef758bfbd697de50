// Seeded random programs, each long enough to fill several chunks of a tape.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace scalar_testing::random_programs_test {
namespace {

using tapeflow::Real;

constexpr size_t kRegisters = 5;
constexpr int kKinds = 8;

struct Instruction {
  size_t kind, target, a, b;
};
using Program = std::span<const Instruction>;

template <class T>
T Term(size_t kind, const T& a, const T& b) {
  using std::atan2, std::cos, std::exp, std::sin, std::tanh;
  switch (kind) {
    case 0:
      return sin(a + b);
    case 1:
      return cos(a - b);
    case 2:
      return tanh(a * b);
    case 3:
      return a / (2 + b * b);
    case 4:
      return exp(-a * a) - 0.5;
    case 5:
      return atan2(a, 3 + sin(b));
    case 6:
      return 0 * a + 0.25;
    default:
      return 1 - a;
  }
}

// Small steps, so that the derivatives neither vanish nor explode.
template <class T>
std::vector<T> Run(Program program, std::vector<T> x) {
  for (const auto& [kind, target, a, b] : program)
    x[target] += 1e-3 * Term(kind, x[a], x[b]);
  return x;
}

// The same, in checkpoints of uneven length nested `depth` deep.
std::vector<Real> RunInParts(Program program, const std::vector<Real>& x,
                             int depth) {
  if (depth == 0) return Run(program, x);
  const size_t split = program.size() * (1 + program[0].kind) / (kKinds + 1);
  const auto first = tapeflow::Checkpoint(
      [=] { return RunInParts(program.first(split), x, depth - 1); });
  return RunInParts(program.subspan(split), first(), depth - 1);
}

TEST_CASE("Random scalar programs have one gradient in every mode",
          "[scalar]") {
  for (unsigned seed = 1; seed <= 6; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    std::vector<Instruction> program(8'000 + random() % 8'000);
    for (Instruction& instruction : program)
      instruction = {random() % kKinds, random() % kRegisters,
                     random() % kRegisters, random() % kRegisters};
    Numbers x(kRegisters);
    std::generate(x.begin(), x.end(), [&] {
      return static_cast<double>(random() % 2000) / 1000 - 1;
    });
    const auto f = [&](const auto& at) { return Run(program, at)[0]; };

    const Numbers gradient = tapeflow::Grad(f)(x);
    ExpectNear(
        tapeflow::Jacobian(f, {.mode = tapeflow::JacobianMode::kForward})(x),
        gradient, {1e-10, 1e-13});
    const auto in_parts = [&](const std::vector<Real>& at) {
      return RunInParts(program, at, 3)[0];
    };
    ExpectNear(tapeflow::Grad(in_parts)(x), gradient, {1e-10, 1e-13});
    ExpectNear(tapeflow::Vjp(in_parts, x).second(1), gradient, {1e-10, 1e-13});

    Numbers differences;
    for (size_t i = 0; i < kRegisters; ++i) {
      Numbers above = x;
      Numbers below = x;
      above[i] += 1e-5;
      below[i] -= 1e-5;
      differences.push_back((f(above) - f(below)) / 2e-5);
    }
    ExpectNear(gradient, differences, {1e-6, 1e-8});
  }
}

}  // namespace
}  // namespace scalar_testing::random_programs_test
