// Steering a charged particle to the origin, through a simulation that itself
// differentiates a potential.

#include <array>
#include <cmath>

#include "bench/gradbench/descent.h"
#include "bench/gradbench/eval.h"

namespace tapeflow::gradbench::particle {
namespace {

template <class Inner, class T>
T Miss(const T& w) {
  constexpr double kStep = 0.1;
  const T height = 10 - w;
  const auto potential = [&](const auto& x) {
    using std::sqrt;
    const auto across = x[0] - 10;
    const auto up = x[1] - height;
    const auto square = across * across;
    return 1 / sqrt(square + up * up) + 1 / sqrt(square + x[1] * x[1]);
  };
  std::array<T, 2> x = {0, 8};
  std::array<T, 2> v = {0.75, 0};
  for (;;) {
    const std::array<T, 2> next = {x[0] + kStep * v[0], x[1] + kStep * v[1]};
    if (!(next[1] > 0)) break;
    const std::array<T, 2> slope = Inner::Gradient(potential, x);
    x = next;
    v = {v[0] - kStep * slope[0], v[1] - kStep * slope[1]};
  }
  const T landing = x[0] - v[0] * x[1] / v[1];
  return landing * landing;
}

template <class Outer, class Inner>
Job Steer(const Input& input) {
  return MakeJob([start = std::array{input["w"].AsDouble()}] {
    return ArgMin<Outer>([](const auto& w) { return Miss<Inner>(w[0]); },
                         start)[0];
  });
}

const Eval kEval("particle", {{"rr", Steer<ByReverse, ByReverse>},
                              {"ff", Steer<ByForward, ByForward>},
                              {"fr", Steer<ByForward, ByReverse>},
                              {"rf", Steer<ByReverse, ByForward>}});

}  // namespace
}  // namespace tapeflow::gradbench::particle
