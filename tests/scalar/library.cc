#include "tests/scalar/library.h"

#include "tapeflow/scalar.h"

const scalar_testing::Library* ScalarTestLibrary() {
  using tapeflow::Real;
  using Dual = tapeflow::Dual<double>;
  static constexpr scalar_testing::Library kLibrary = {
      [](const Real& x) { return x * x; },
      [](const tapeflow::Reverse<Real>& x) { return x * x; },
      [](const Dual& x) {
        return Dual(x.value() * x.value(), 2 * x.value() * x.tangent());
      },
      [](const Real& a) {
        return tapeflow::Grad([&](Real y) { return a * y; })(1.0);
      },
      [](const Dual& a) {
        return tapeflow::Jvp([&](Dual y) { return a * y; }, 1.0, 1.0).second;
      },
  };
  return &kLibrary;
}
