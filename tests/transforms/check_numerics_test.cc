// Built with debug information, so that reports have lines.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::check_numerics_test {
namespace {

using T = const Tensor&;
using Kind = NumericsReport::Kind;
constexpr double kInf = std::numeric_limits<double>::infinity();

struct SwitchOff {
  ~SwitchOff() { CheckNumerics(false); }
};

std::vector<NumericsReport> ReportsOf(const std::function<void()>& run) {
  std::vector<NumericsReport> reports;
  const SwitchOff at_end;
  CheckNumerics(
      true, [&](const NumericsReport& report) { reports.push_back(report); });
  run();
  return reports;
}

void ExpectFirst(const std::function<void()>& run, Kind kind,
                 const std::string& op, bool in_derivative, int line) {
  const std::vector<NumericsReport> reports = ReportsOf(run);
  REQUIRE_FALSE(reports.empty());
  INFO(reports[0].message);
  CHECK(reports[0].kind == kind);
  CHECK(reports[0].op == op);
  CHECK(reports[0].in_derivative == in_derivative);
  CHECK(reports[0].location.ends_with("check_numerics_test.cc:" +
                                      std::to_string(line)));
}

constexpr int kLogLine = __LINE__ + 1;
Tensor Logarithm(T x) { return Log(x) + 1; }
constexpr int kRootLine = __LINE__ + 1;
Tensor Root(T x) { return Sqrt(x) + 0; }

TEST_CASE("The first op to make a NaN or an infinity is named", "[numerics]") {
  const auto in_loop = [](T x) {
    return Scan([](T h, T) { return std::pair(Logarithm(h), std::tuple()); }, x,
                3)
        .first;
  };
  ExpectFirst([] { Logarithm(Vec({1, -1})); }, Kind::kNan, "Log", false,
              kLogLine);
  ExpectFirst([] { Trace(Logarithm)(Vec({0})); }, Kind::kInfinity, "Log", false,
              kLogLine);
  ExpectFirst([] { Vmap(Logarithm)(Vec({0})); }, Kind::kInfinity, "Log", false,
              kLogLine);
  ExpectFirst([&] { Trace(in_loop)(Scalar(0.2)); }, Kind::kNan, "Log", false,
              kLogLine);
  CHECK(ReportsOf([&] { Trace(in_loop)(Scalar(0.2)); }).size() == 1);
}

TEST_CASE("A derivative is traced to the line of its op", "[numerics]") {
  ExpectFirst([] { Grad(Root)(Scalar(0.0)); }, Kind::kInfinity, "Sqrt", true,
              kRootLine);
  ExpectFirst([] { Trace(Grad(Root))(Scalar(0.0)); }, Kind::kInfinity, "Sqrt",
              true, kRootLine);
  ExpectFirst([] { Jvp(Root, Scalar(0.0), Scalar(1.0)); }, Kind::kInfinity,
              "Sqrt", true, kRootLine);
}

TEST_CASE("E89: a zero that hides an infinity is reported", "[numerics]") {
  const auto f = [](T x) { return Root(x) * Root(x); };
  ExpectFirst([&] { Grad(f)(Scalar(0.0)); }, Kind::kNan, "Sqrt", true,
              kRootLine);
  ExpectFirst([&] { Grad([](T x) { return 0 * Root(x); })(Scalar(0.0)); },
              Kind::kHiddenByZero, "Sqrt", true, kRootLine);

  const Tensor data = Constant<double>({1, 2, std::nan(""), 4}, {2, 2});
  const auto masked = [&](T w) { return Sum(Slice(MatMul(data, w), 0, 0, 1)); };
  const auto reports = ReportsOf([&] { Grad(masked)(Vec({1, 1})); });
  REQUIRE(reports.size() == 1);
  CHECK(reports[0].op == "MatMul");
  CHECK(reports[0].kind == Kind::kHiddenByZero);
}

TEST_CASE("E90: the Hessian of a squared norm at 0 is reported", "[numerics]") {
  const auto reports = ReportsOf(
      [] { Hessian([](T x) { return Square(Norm(x)); })(Vec({0, 0})); });
  REQUIRE_FALSE(reports.empty());
  CHECK(reports[0].op == "Norm");
  CHECK(std::ranges::count(reports, Kind::kHiddenByZero,
                           &NumericsReport::kind) > 0);
}

TEST_CASE("Given infinities are not blamed on an op", "[numerics]") {
  const auto f = [](T x) {
    return Sum(Square(Softmax(x + Vec({0, -kInf, 0}))));
  };
  CHECK(ReportsOf([&] { Hessian(f)(Vec({1, 2, 3})); }).empty());
  CHECK(ReportsOf([] { Exp(Vec({-kInf, 1000})); }).size() == 1);
}

TEST_CASE("Without a handler the first report is an error", "[numerics]") {
  {
    const SwitchOff at_end;
    CheckNumerics(true);
    CHECK_THROWS_MATCHES(Logarithm(Vec({1, -1})), Error,
                         ErrorSays({"Log made a NaN", "element [1]",
                                    "check_numerics_test.cc:"}));
    const Tensor w = Variable(Vec({1}));
    CHECK_THROWS_AS(optim::Adam(w).Step(Vec({1e200})), Error);
    CHECK_THAT(w, HasValues({1}));
  }
  CHECK_THAT(Logarithm(Vec({0})), HasValues({-kInf}));
}

}  // namespace
}  // namespace tapeflow::testing::check_numerics_test
