// A program of its own, since other tests' headers would come first.

#include <cmath>
#include <complex>
#include <cstdio>

namespace {

// As in a user's header that is included before tapeflow's.
template <class T>
T DefinedEarly(const T& x) {
  const std::complex<T> z(x, 2);
  return std::sqrt(z).real() + std::abs(std::pow(z, z) + std::log(z));
}

}  // namespace

#include "tapeflow/scalar.h"

int main() {
  const double slope = tapeflow::Grad(DefinedEarly<tapeflow::Real>)(0.0);
  const double expected = (DefinedEarly(1e-6) - DefinedEarly(-1e-6)) / 2e-6;
  std::printf("the slope is %g, and should be %g\n", slope, expected);
  return std::fabs(slope - expected) < 1e-8 ? 0 : 1;
}
