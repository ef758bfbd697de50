// The special functions agree with the numbers that mpmath wrote into
// fixture.txt. TAPEFLOW_SPECIAL_FIXTURE names another such file, and has the
// worst errors printed.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "saved_fixtures_path.h"
#include "tapeflow/special.h"
#include "tests/support/catch.h"

namespace special_testing::accuracy_test {
namespace {

using Inner = tapeflow::Dual<double>;
using Outer = tapeflow::Dual<Inner>;
using Arguments = std::array<Outer, 3>;

struct Function {
  int arity;
  Outer (*call)(const Arguments& x);
};

#define FUNCTION(Name, arity, ...)                                \
  {                                                               \
    #Name, {                                                      \
      arity, [](const Arguments& x) { return Name(__VA_ARGS__); } \
    }                                                             \
  }
#define OF_TWO(Name) FUNCTION(Name, 2, x[0], x[1])
const Function& FunctionNamed(const std::string& name) {
  static const std::map<std::string, Function> kFunctions = {
      FUNCTION(Erfcx, 1, x[0]),
      FUNCTION(InverseErf, 1, x[0]),
      OF_TWO(Lbeta),
      OF_TWO(GammaP),
      OF_TWO(GammaQ),
      OF_TWO(LogGammaP),
      OF_TWO(LogGammaQ),
      OF_TWO(BesselI),
      OF_TWO(ScaledBesselI),
      OF_TWO(LogBesselI),
      OF_TWO(BesselK),
      OF_TWO(ScaledBesselK),
      OF_TWO(LogBesselK),
      OF_TWO(BesselJ),
      OF_TWO(BesselY),
      FUNCTION(BetaInc, 3, x[0], x[1], x[2]),
      FUNCTION(LogBetaInc, 3, x[0], x[1], x[2])};
  return kFunctions.at(name);
}
#undef OF_TWO
#undef FUNCTION

// The value, the gradient and the upper triangle of the Hessian.
std::vector<double> Derivatives(const Function& f,
                                const std::vector<double>& at) {
  std::vector<double> all(1 + f.arity);
  for (int i = 0; i < f.arity; ++i) {
    for (int j = i; j < f.arity; ++j) {
      Arguments x;
      for (int k = 0; k < f.arity; ++k)
        x[k] = Outer(Inner(at[k], k == i ? 1 : 0), k == j ? 1 : 0);
      const Outer y = f.call(x);
      all[0] = y.value().value();
      all[1 + i] = y.value().tangent();
      all.push_back(y.tangent().tangent());
    }
  }
  return all;
}

// What each error is relative to. That is the true number, except beside the
// zeros that a function passes through.
std::vector<double> Scales(const std::string& name,
                           const std::vector<double>& at,
                           std::vector<double> expected) {
  for (double& y : expected) y = std::max(std::fabs(y), 1e-290);
  if ((name == "BesselJ" || name == "BesselY") && at[1] > std::fabs(at[0])) {
    const std::vector<double> other = Derivatives(
        FunctionNamed(name == "BesselJ" ? "BesselY" : "BesselJ"), at);
    for (size_t i = 0; i < expected.size(); ++i)
      expected[i] = std::hypot(expected[i], other[i]);
  }
  if (name == "Lbeta" || name.starts_with("LogBessel"))
    expected[0] = std::max(expected[0], 1.0);
  // A second derivative counts beside the slope over the argument, and a mixed
  // one beside the two on the Hessian's diagonal.
  const size_t n = at.size();
  const auto entry = [&](size_t i, size_t j) -> double& {
    return expected[1 + n + i * n - i * (i + 1) / 2 + j];
  };
  for (size_t i = 0; i < n; ++i) {
    entry(i, i) = std::fmax(entry(i, i),
                            expected[1 + i] / std::max(std::fabs(at[i]), 1.0));
  }
  for (size_t i = 0; i < n; ++i) {
    for (size_t j = i + 1; j < n; ++j) {
      entry(i, j) = std::fmax(entry(i, j),
                              std::sqrt(entry(i, i)) * std::sqrt(entry(j, j)));
    }
  }
  return expected;
}

TEST_CASE("Special functions agree with mpmath", "[special][mpmath]") {
  constexpr double kBounds[] = {1e-12, 1e-10, 1e-8};
  const char* const other = std::getenv("TAPEFLOW_SPECIAL_FIXTURE");
  std::ifstream file(other != nullptr ? other
                                      : TAPEFLOW_SAVED_FIXTURES
                         "/../special/fixture.txt");
  std::map<std::string, std::array<double, 3>> worst;
  std::map<std::string, int> counts;
  for (std::string line; std::getline(file, line);) {
    INFO(line);
    std::istringstream words(line);
    std::string name;
    words >> name;
    const Function& f = FunctionNamed(name);
    std::vector<double> at;
    std::vector<double> expected;
    for (std::string word; words >> word;) {
      (std::ssize(at) < f.arity ? at : expected)
          .push_back(std::strtod(word.c_str(), nullptr));
    }
    const std::vector<double> actual = Derivatives(f, at);
    REQUIRE(actual.size() == expected.size());
    const std::vector<double> scales = Scales(name, at, expected);
    for (int i = 0; i < std::ssize(actual); ++i) {
      if (!std::isfinite(expected[i])) continue;
      const int order = i == 0 ? 0 : i <= f.arity ? 1 : 2;
      const double error = std::fabs(actual[i] - expected[i]) / scales[i];
      CAPTURE(i, actual[i]);
      CHECK(error <= kBounds[order]);
      worst[name][order] = std::max(worst[name][order], error);
    }
    ++counts[name];
  }
  CHECK(worst.size() == 17);
  if (other == nullptr) return;
  for (const auto& [name, errors] : worst) {
    std::printf("| `%s` | %d | %.0e | %.0e | %.0e |\n", name.c_str(),
                counts[name], errors[0], errors[1], errors[2]);
  }
}

}  // namespace
}  // namespace special_testing::accuracy_test
