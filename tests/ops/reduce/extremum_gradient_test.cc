// The gradient of Max and Min on rows of every length that its kernel tells
// apart.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::extremum_gradient_test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Row r has 1, 2 or 4 entries of `peak`, spread over it, and a gradient of r +
// 1 for them to share.
struct TiedRows {
  TiedRows(int64_t rows, int64_t length, double peak, DType dtype) {
    std::vector<double> entries(rows * length);
    std::vector<double> shares(rows * length);
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t i = 0; i < length; ++i)
        entries[r * length + i] = static_cast<double>(i % 7);
      const int64_t ties = int64_t{1} << r % 3;
      for (int64_t tie = 0; tie < ties; ++tie) {
        const int64_t at =
            (r + 1) * length - 1 - (r % 2 * length / 5 + tie * (length / 4));
        entries[at] = peak;
        shares[at] = static_cast<double>(r + 1) / static_cast<double>(ties);
      }
    }
    x = Cast(Constant(entries, {rows, length}), dtype);
    weights = Cast(Arange(1, rows + 1), dtype);
    gradient = Cast(Constant(shares, {rows, length}), dtype);
  }

  Tensor x, weights, gradient;
};

bool Same(T a, T b) { return a.type() == b.type() && All(a == b).item<bool>(); }

TEST_CASE("Tied extremes share the gradient on rows of any length") {
  const int64_t length = GENERATE(4, 19, 1024, 1025, 6000);
  const double peak = GENERATE(9.0, kInfinity, kNan);
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  CAPTURE(length, peak);
  const TiedRows rows(length < 100 ? 300 : 7, length, peak, dtype);
  const auto of_max = Grad([](T x, T w) { return Sum(Max(x, {1}) * w); });
  const auto of_min = Grad([](T x, T w) { return Sum(Min(x, {1}) * w); });
  CHECK(Same(of_max(rows.x, rows.weights), rows.gradient));
  CHECK(Same(Trace(of_max)(rows.x, rows.weights), rows.gradient));
  CHECK(Same(of_min(-rows.x, rows.weights), rows.gradient));

  const auto with_more = Grad([](T x, T w, T slopes) {
    return Sum(Max(x, {1}) * w) + Sum(x * slopes);
  });
  const Tensor slopes =
      Cast(Reshape(Arange(rows.x.size()), {-1, length}), dtype);
  CHECK(Same(Trace(with_more)(rows.x, rows.weights, slopes),
             rows.gradient + slopes));
}

TEST_CASE("Only the extreme entries get a gradient that is not finite") {
  const int64_t length = GENERATE(5, 3000);
  const TiedRows rows(3, length, 9, DType::kFloat64);
  const auto gradient = Grad([](T x) { return Sum(Max(x, {1}) * kInfinity); });
  CHECK(Same(gradient(rows.x), Where(rows.gradient > 0, Scalar(kInfinity), 0)));
}

TEST_CASE("The gradient of a maximum takes in what is added to it") {
  const auto lse = [](T x) {
    const Tensor largest = Max(x);
    return largest + Log(Sum(Exp(x - largest)));
  };
  const TracedGraph graph = Compiled(
      [&](In in) -> Tensors { return {Grad(lse)(in[0])}; }, {Normal({5000})});
  CHECK(graph.nodes().back().op() == "ShareAmongTies");
}

TEST_CASE("The gradient of a minimum runs in row blocks, under a Jvp too") {
  const auto newton = [](In in) -> Tensors {
    const auto cost = [&](T c) { return Sum(Min(Square(in[1] - c), {1})); };
    const auto [gradient, curvature] = Jvp(Grad(cost), in[0], OnesLike(in[0]));
    return {gradient, curvature};
  };
  const TracedGraph graph = Compiled(newton, {Normal({50}), Normal({6000, 1})});
  CHECK(CountOf(graph, "RowBlocks") == 1);
  CHECK(CountOf(graph, "ShareAmongTies") == 0);
  CHECK(graph.ToText().find("ShareAmongTies") != std::string::npos);
}

}  // namespace
}  // namespace tapeflow::testing::extremum_gradient_test
