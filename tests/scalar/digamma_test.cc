// Digamma and trigamma on doubles, which are the derivatives of lgamma.

#include <cmath>
#include <limits>

#include "tapeflow/base/special_values.h"
#include "tests/support/catch.h"

namespace scalar_testing::digamma_test {
namespace {

using tapeflow::internal::PolygammaOfPositive;
using tapeflow::internal::PolygammaValue;

// The references and the tables get their extra digits from long double.
constexpr double kMaxUlps =
    std::numeric_limits<long double>::digits > 53 ? 1 : 64;

double Ulps(double actual, long double expected) {
  const int exponent = std::ilogb(expected);
  return static_cast<double>(
      std::ldexp(std::fabs(actual - expected), 52 - exponent));
}

TEST_CASE("Digamma and trigamma match mpmath, at digamma's root too",
          "[scalar][edge]") {
  constexpr double kRows[][3] = {
      {1e-120, -1e+120, 1e+240},
      {1e-09, -1000000000.5772156, 9.999999999999999e+17},
      {0.3, -3.502524222200133, 12.245364546107732},
      {1.0, -0.5772156649015329, 1.6449340668482264},
      {1.43, -0.031060923671447114, 0.9964806113432264},
      {1.4616321, -4.3514636958769774e-08, 0.9676722852682919},
      {1.461632144968362, -3.072790566546293e-16, 0.9676722454476214},
      {1.4616321449683622, -9.241265521729427e-17, 0.9676722454476212},
      {1.4616321449683625, 1.2245374622004068e-16, 0.9676722454476211},
      {1.5, 0.03648997397857652, 0.9348022005446793},
      {15.99, 2.7403681825035515, 0.06453539031981828},
      {16.0, 2.7410133283274605, 0.06449378340323936},
      {1000000000.0, 20.723265836446412, 1.0000000005e-09},
      {1e+120, 276.3102111592855, 1e-120},
      {-0.3, 2.113309779635399, 13.945160267805722},
  };
  for (const auto& [x, digamma, trigamma] : kRows) {
    CAPTURE(x);
    CHECK(Ulps(PolygammaValue(0, x), digamma) <= kMaxUlps);
    CHECK(Ulps(PolygammaValue(1, x), trigamma) <= kMaxUlps);
  }
}

TEST_CASE("Digamma and trigamma match their series on each side of every join",
          "[scalar]") {
  for (int sixty_fourths = 1; sixty_fourths <= 64 * 20; ++sixty_fourths) {
    const double join = sixty_fourths / 64.0;
    for (const double x : {join, std::nextafter(join, 0.0), join + 0.007}) {
      CAPTURE(x);
      CHECK(Ulps(PolygammaValue(1, x), PolygammaOfPositive(1, x)) <= kMaxUlps);
      // The series cancels near the root, so there its own error is absolute.
      const long double digamma = PolygammaOfPositive(0, x);
      const double allowance = std::fabs(digamma) < 0.03 ? 64 : 1;
      CHECK(Ulps(PolygammaValue(0, x), digamma) <= allowance * kMaxUlps);
    }
  }
}

}  // namespace
}  // namespace scalar_testing::digamma_test
