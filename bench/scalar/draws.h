// Seeded inputs for the scalar models.

#ifndef TAPEFLOW_BENCH_SCALAR_DRAWS_H_
#define TAPEFLOW_BENCH_SCALAR_DRAWS_H_

#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>

namespace tapeflow::bench {

// The standard's distributions differ between libraries, and its engines do
// not.
class Draws {
 public:
  explicit Draws(uint64_t seed) : engine_(seed) {}

  double Uniform(double low, double high) {
    return low + (high - low) * 0x1p-53 * static_cast<double>(engine_() >> 11);
  }

  // By Box and Muller's transform.
  double Normal() {
    const double radius = std::sqrt(-2 * std::log(1 - Uniform(0, 1)));
    return radius * std::cos(Uniform(0, 2 * std::numbers::pi));
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_SCALAR_DRAWS_H_
