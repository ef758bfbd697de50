// The forces among charged particles: a large broadcast with an inner axis of
// three.

#include <cstdint>

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

// A Morse and a Coulomb term for every pair. Softening keeps the distance of a
// particle from itself away from zero.
Tensor PairEnergy(const Tensor& positions, const Tensor& charges) {
  const Tensor differences = ExpandDims(positions, 1) - positions;
  const Tensor r = Sqrt(Sum(Square(differences), {-1}) + 0.01);
  return Sum(Square(1 - Exp(1.2 - r)) + ExpandDims(charges, 1) * charges / r);
}

}  // namespace

Task PairsTask(Mode mode, Scale scale) {
  const int64_t particles = scale.Work(311, 2);
  return MakeTask(mode, Grad(PairEnergy), 3 * Normal64({particles, 3}),
                  Normal64({particles}));
}

}  // namespace tapeflow::bench
