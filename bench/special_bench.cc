// The special functions beside Boost.Math's, in nanoseconds of CPU time a call.
// Boost computes in double here, which is faster than its default.

#include <algorithm>
#include <boost/math/special_functions/bessel.hpp>
#include <boost/math/special_functions/beta.hpp>
#include <boost/math/special_functions/erf.hpp>
#include <boost/math/special_functions/gamma.hpp>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <random>
#include <vector>

#include "tapeflow/special.h"

namespace {

namespace math = boost::math;
using Policy = math::policies::policy<math::policies::promote_double<false>>;

struct Point {
  double a, b, x;
};
using Points = std::vector<Point>;

// a and b are log-uniform, and x is `place` of them and of a number in (-1, 1).
Points Draw(double low, double high, double (*place)(double, double, double)) {
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> uniform(0, 1);
  Points points(2000);
  for (Point& p : points) {
    p.a = low * std::pow(high / low, uniform(engine));
    p.b = low * std::pow(high / low, uniform(engine));
    p.x = place(p.a, p.b, 2 * uniform(engine) - 1);
  }
  return points;
}

double Now() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return 1e9 * static_cast<double>(time.tv_sec) +
         static_cast<double>(time.tv_nsec);
}

template <class F>
double Time(const Points& points, F f) {
  const double start = Now();
  double sum = 0;
  for (const Point& p : points) sum += f(p.a, p.b, p.x);
  asm volatile("" : : "m"(sum));
  return (Now() - start) / static_cast<double>(points.size());
}

template <class Ours, class Peer>
void Compare(const char* name, const Points& points, Ours ours, Peer peer) {
  using Dual = tapeflow::Dual<double>;
  const auto with_slopes = [&](double a, double b, double x) {
    const Dual y = ours(Dual(a, 1), Dual(b, 1), Dual(x, 1));
    return y.value() + y.tangent();
  };
  double best[] = {HUGE_VAL, HUGE_VAL, HUGE_VAL};
  for (int round = 0; round < 9; ++round) {
    best[0] = std::min(best[0], Time(points, ours));
    best[1] = std::min(best[1], Time(points, peer));
    best[2] = std::min(best[2], Time(points, with_slopes));
  }
  std::printf("%-26s %8.0f %8.0f %7.2f %12.0f\n", name, best[0], best[1],
              best[0] / best[1], best[2]);
}

}  // namespace

#define OF_POINT(...)                                  \
  []([[maybe_unused]] auto a, [[maybe_unused]] auto b, \
     [[maybe_unused]] auto x) { return __VA_ARGS__; }
#define COMPARE(name, points, ours, peer) \
  Compare(name, points, OF_POINT(tapeflow::ours), OF_POINT(peer))

int main() {
  const auto in_gamma = [](double a, double, double u) {
    return a * std::exp(3 * u / std::sqrt(a + 1));
  };
  const auto in_beta = [](double a, double b, double u) {
    return 1 /
           (1 + b / a * std::exp(3 * u * std::sqrt(1 / (a + 1) + 1 / (b + 1))));
  };
  const Points gamma = Draw(0.1, 100, in_gamma);
  const Points large_gamma = Draw(100, 1e6, in_gamma);
  const Points beta = Draw(0.1, 100, in_beta);
  const Points large_beta = Draw(100, 1e6, in_beta);
  const Points bessel = Draw(
      0.1, 50, [](double, double, double u) { return 3 * std::pow(30, u); });
  const Points unit = Draw(1, 2, [](double, double, double u) { return u; });

  std::printf("%-26s %8s %8s %7s %12s\n", "", "tapeflow", "Boost", "ratio",
              "with slopes");
  COMPARE("GammaP, a to 100", gamma, GammaP(a, x),
          math::gamma_p(a, x, Policy()));
  COMPARE("GammaP, a to 1e6", large_gamma, GammaP(a, x),
          math::gamma_p(a, x, Policy()));
  COMPARE("BetaInc, a and b to 100", beta, BetaInc(a, b, x),
          math::ibeta(a, b, x, Policy()));
  COMPARE("BetaInc, a and b to 1e6", large_beta, BetaInc(a, b, x),
          math::ibeta(a, b, x, Policy()));
  COMPARE("Lbeta", beta, Lbeta(a, b), std::log(math::beta(a, b, Policy())));
  COMPARE("BesselJ", bessel, BesselJ(a, x), math::cyl_bessel_j(a, x, Policy()));
  COMPARE("BesselY", bessel, BesselY(a, x), math::cyl_neumann(a, x, Policy()));
  COMPARE("BesselI", bessel, BesselI(a, x), math::cyl_bessel_i(a, x, Policy()));
  COMPARE("BesselK", bessel, BesselK(a, x), math::cyl_bessel_k(a, x, Policy()));
  COMPARE("BesselJ, order 0", bessel, BesselJ(0, x),
          math::cyl_bessel_j(0, x, Policy()));
  COMPARE("BesselI, order 0", bessel, BesselI(0, x),
          math::cyl_bessel_i(0, x, Policy()));
  COMPARE("BesselK, order 0", bessel, BesselK(0, x),
          math::cyl_bessel_k(0, x, Policy()));
  COMPARE("InverseErf", unit, InverseErf(x), math::erf_inv(x, Policy()));
}
