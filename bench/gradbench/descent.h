// The minimiser of the evals that nest derivatives, and their two modes.

#ifndef TAPEFLOW_BENCH_GRADBENCH_DESCENT_H_
#define TAPEFLOW_BENCH_GRADBENCH_DESCENT_H_

#include <array>
#include <cmath>
#include <cstddef>

#include "tapeflow/scalar.h"

namespace tapeflow::gradbench {

struct ByReverse {
  template <class F, class Vector>
  static Vector Gradient(const F& f, const Vector& x) {
    return Grad(f)(x);
  }
};

struct ByForward {
  template <class F, class Vector>
  static Vector Gradient(const F& f, const Vector& x) {
    return Jacobian(f, {.mode = JacobianMode::kForward})(x);
  }
};

// Only compared, and so needs no derivative.
template <class T, size_t kSize>
double Distance(const std::array<T, kSize>& a, const std::array<T, kSize>& b) {
  double sum = 0;
  for (size_t i = 0; i < kSize; ++i) {
    const double difference = ToDouble(a[i]) - ToDouble(b[i]);
    sum += difference * difference;
  }
  return std::sqrt(sum);
}

// Gradient descent. The step doubles after ten successes, and halves after a
// failure.
template <class Mode, class F, class T, size_t kSize>
std::array<T, kSize> ArgMin(const F& f, std::array<T, kSize> x) {
  constexpr double kTolerance = 1e-5;
  double rate = 1e-5;
  int successes = 0;
  T value = f(x);
  std::array<T, kSize> gradient = Mode::Gradient(f, x);
  while (Distance(gradient, {}) > kTolerance) {
    if (successes == 10) {
      rate *= 2;
      successes = 0;
    }
    std::array<T, kSize> next;
    for (size_t i = 0; i < kSize; ++i) next[i] = x[i] - rate * gradient[i];
    if (Distance(x, next) <= kTolerance) break;
    const T next_value = f(next);
    if (next_value < value) {
      x = next;
      value = next_value;
      gradient = Mode::Gradient(f, x);
      ++successes;
    } else {
      rate /= 2;
      successes = 0;
    }
  }
  return x;
}

}  // namespace tapeflow::gradbench

#endif  // TAPEFLOW_BENCH_GRADBENCH_DESCENT_H_
