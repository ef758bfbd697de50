// Samples a banana-shaped density by Hamiltonian Monte Carlo. The sampler is
// written for one chain; Vmap runs many at once, and Trace compiles them.

#include <tapeflow/tapeflow.h>

#include <cmath>
#include <cstdio>
#include <tuple>
#include <utility>

namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)

constexpr int kChains = 128, kWarmUp = 100, kDraws = 2000, kLeaps = 12;
constexpr double kLeapSize = 0.15;

// Minus the log density: x is standard normal, and y is normal about x² / 2
// with deviation 1/2.
Tensor Potential(const Tensor& position) {
  const auto xy = Unstack(position);
  return Square(xy[0]) / 2 + 2 * Square(xy[1] - Square(xy[0]) / 2);
}

struct Particle {
  Tensor position, momentum;
  TAPEFLOW_FIELDS(position, momentum);
};

Tensor Energy(const Particle& p) {
  return Potential(p.position) + SquaredNorm(p.momentum) / 2;
}

Particle Leapfrog(const Particle& p) {
  const Tensor halfway = p.position + kLeapSize / 2 * p.momentum;
  const Tensor momentum = p.momentum - kLeapSize * Grad(Potential)(halfway);
  return {halfway + kLeapSize / 2 * momentum, momentum};
}

// Kicks the particle, follows it, and keeps the move by Metropolis's rule. A
// path that diverged has an energy of NaN or ∞, and so is never kept.
Tensor Transition(const Tensor& position) {
  const Particle start = {position, RandomNormal(position.shape())};
  const auto leap = [](const Particle& p, const Tensor& /*step*/) {
    return std::pair(Leapfrog(p), std::tuple());
  };
  const Particle end = Scan(leap, start, kLeaps).first;
  return Where(RandomBernoulli(Exp(Energy(start) - Energy(end))), end.position,
               position);
}

Tensor Chain(const Tensor& start) {
  const auto draw = [](const Tensor& position, const Tensor& /*step*/) {
    const Tensor next = Transition(position);
    return std::pair(next, next);
  };
  return Slice(Scan(draw, start, kWarmUp + kDraws).second, 0, kWarmUp,
               kWarmUp + kDraws);
}

// The chains are independent, so the spread of their means gives a standard
// error.
bool HasMean(const char* name, const Tensor& draws, double exact) {
  const Tensor means = Mean(draws, {1});
  const double mean = Mean(means).item<float>();
  const double error = StdDev(means).item<float>() / std::sqrt(kChains - 1);
  std::printf("E[%s] = %6.3f ± %.3f, exactly %g\n", name, mean, error, exact);
  return error < 0.02 && std::abs(mean - exact) < 4 * error;
}

}  // namespace

int main() {
  // Its axes are the chain, the draw and the coordinate.
  const Tensor draws = Trace(Vmap(Chain))(Zeros({kChains, 2}));
  const auto xy = Unstack(draws, -1);
  bool right = HasMean("x ", xy[0], 0);
  right &= HasMean("y ", xy[1], 0.5);
  right &= HasMean("x²", Square(xy[0]), 1);
  right &= HasMean("y²", Square(xy[1]), 1);
  if (!right)
    std::fputs("The draws do not have the density's moments.\n", stderr);
  return right ? 0 : 1;
}
