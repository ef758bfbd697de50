// Eigen's matrices of complex active scalars, where an entry or a part is zero.

#include <Eigen/Core>
#include <complex>

#include "tapeflow/eigen.h"
#include "tests/eigen/linear_systems.h"
#include "tests/support/catch.h"

namespace linear_systems::complex_eigen_test {
namespace {

using tapeflow::Real;
using Z = std::complex<Real>;

TEST_CASE("A complex solve keeps the derivatives of zeros", "[eigen]") {
  ExpectFlatInReverse([](Real t) {
    Matrix<Z> a = NearlyDiagonal<Z>(t, 3, 3);
    a(1, 0) = a(2, 0) = a(2, 1) = 0;
    const Vector<Z> b = NearlyAxis<Z>(t, 3);
    // solveInPlace writes through a const reference.
    Vector<Z> x = b;  // NOLINT(performance-unnecessary-copy-initialization)
    a.triangularView<Eigen::Upper>().solveInPlace(x);
    return Digest(x) - Digest(Reference(a, b));
  });
}

TEST_CASE("Complex arrays have the functions of complex numbers", "[eigen]") {
  const auto f = [](Real t) {
    Eigen::Array<Z, 1, 1> z;
    z[0] = {t, 2};
    const Z root = z.sqrt()[0];
    return (root * z.rsqrt()[0] + root + z.log()[0] + z.log1p()[0]).real();
  };
  // The slopes are 1 / (2 + 2i), 1 / 2i and 1 / (1 + 2i).
  CHECK(tapeflow::Grad(f)(0.0) == Catch::Approx(0.25 + 0 + 0.2));
}

}  // namespace
}  // namespace linear_systems::complex_eigen_test
