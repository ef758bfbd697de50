// Prints ratios of processor time on one thread: log densities beside their
// textbook formulas, gamma draws beside the standard library's, and splines of
// two sizes.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <functional>
#include <random>
#include <vector>

#include "tapeflow/distributions.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow::distributions_bench {
namespace {

using Work = std::function<void()>;

constexpr int64_t kCount = 10'000;
volatile double sink;

// The least times of the two, which take turns.
void Compare(const char* what, const Work& ours, const Work& peer) {
  const auto time = [](const Work& work) {
    const std::clock_t start = std::clock();
    int calls = 0;
    for (; std::clock() - start < CLOCKS_PER_SEC / 50; ++calls) work();
    return 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC /
           calls;
  };
  double least[] = {time(ours), time(peer)};
  for (int round = 0; round < 4; ++round) {
    least[0] = std::min(least[0], time(ours));
    least[1] = std::min(least[1], time(peer));
  }
  std::printf("%-52s %9.0f us %9.0f us %6.2f\n", what, least[0], least[1],
              least[0] / least[1]);
}

// Each of `ours` and `textbook` takes a parameter and a count.
template <class Ours, class Textbook>
void CompareDensities(const char* name, Ours ours, Textbook textbook) {
  std::vector<double> counts(kCount);
  for (int64_t i = 0; i < kCount; ++i) counts[i] = static_cast<double>(i % 40);
  const auto on_scalars = [&](auto density) -> Work {
    return [&counts, density] {
      sink = Grad([&](const Real& parameter) {
        Real sum = 0;
        for (const double k : counts) sum += density(parameter, k);
        return sum;
      })(20.0);
    };
  };
  const Tensor data = Constant(counts);
  const Tensor parameters = data + 0.5;
  const auto on_tensors = [&](auto density, bool is_traced) -> Work {
    const auto f = ValueAndGrad([density](const Tensor& x, const Tensor& k) {
      return Sum(density(x, k));
    });
    if (is_traced) return [&, traced = Trace(f)] { traced(parameters, data); };
    return [&, f] { f(parameters, data); };
  };
  std::printf("%s: a value and gradient, beside the textbook formula\n", name);
  Compare("  scalars", on_scalars(ours), on_scalars(textbook));
  Compare("  tensors", on_tensors(ours, false), on_tensors(textbook, false));
  Compare("  traced tensors", on_tensors(ours, true),
          on_tensors(textbook, true));
}

void CompareDraws() {
  std::mt19937_64 engine;
  for (const double a : {0.3, 5.0, 1e3}) {
    std::gamma_distribution<double> peer(a);
    std::printf("Gamma draws of concentration %g\n", a);
    Compare(
        "  scalars, beside std::gamma_distribution",
        [&] {
          for (int64_t i = 0; i < kCount; ++i) sink = RandomGamma(a, engine);
        },
        [&] {
          for (int64_t i = 0; i < kCount; ++i) sink = peer(engine);
        });
  }
}

void CompareSplines() {
  const auto gradients = [](int64_t count, int times) -> Work {
    return [knots = Cast(Arange(count), DType::kFloat64), times] {
      const auto f = [](const Tensor& x) {
        return CubicSpline(x, Sin(x))(0.5);
      };
      for (int i = 0; i < times; ++i) Grad(f)(knots);
    };
  };
  std::printf("A spline of tensors and its gradient\n");
  Compare("  200,000 knots, beside 10 times 20,000", gradients(200'000, 1),
          gradients(20'000, 10));
}

}  // namespace
}  // namespace tapeflow::distributions_bench

int main() {
  using namespace tapeflow;  // NOLINT(google-build-using-namespace)
  SetNumThreads(1);
  distributions_bench::CompareDensities(
      "Normal",
      [](const auto& s, const auto& x) { return Normal{1, s}.LogDensity(x); },
      [](const auto& s, const auto& x) {
        return -0.5 * Square((x - 1) / s) - Log(s) - 0.9189385332046727;
      });
  distributions_bench::CompareDensities(
      "Poisson",
      [](const auto& r, const auto& k) { return Poisson{r}.LogDensity(k); },
      [](const auto& r, const auto& k) {
        return k * Log(r) - r - Lgamma(k + 1);
      });
  distributions_bench::CompareDraws();
  distributions_bench::CompareSplines();
}
