// The graph of a traced function of scalars: printed, saved and exported.

#include <tapeflow/tapeflow.h>

#include <array>
#include <cmath>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/backends/c99/c_program.h"
#include "tests/support/scratch.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::graphs_test {
namespace {

using std::cos, std::exp, std::sin, std::sqrt;
using tapeflow::Constant, tapeflow::Grad, tapeflow::Tensor, tapeflow::Trace,
    tapeflow::TracedGraph;
using Tensors = std::vector<Tensor>;

Numbers Joined(const Tensors& tensors) {
  Numbers all;
  for (const Tensor& tensor : tensors) {
    for (const double x : tensor.ToVector<double>()) all.push_back(x);
  }
  return all;
}

constexpr auto kModel = [](const auto& x) {
  const auto terms = tapeflow::Vmap([&](auto t) { return exp(x[0] * t); })(
      Numbers{0, 0.1, 0.2, 0.3, 0.4});
  const auto root = tapeflow::Where(x[1] > 0, sqrt(x[1]), 0.0);
  return std::array{terms[1] + terms[4] * root,
                    x[2] > 0 ? sin(x[2]) * x[0] : x[1], 0 * x[0] + 1};
};

TEST_CASE("The graph of scalar code has an array for each part of a tree",
          "[symbolic]") {
  const auto f = [](const auto& pair, int n, const auto& scale) {
    return std::pair(pair.first * n, std::vector{pair.second, pair.second,
                                                 std::array{scale, scale}});
  };
  const TracedGraph graph =
      Trace(f).GraphFor(std::pair(1.0, std::array{2.0, 3.0}), 4, 5.0);
  const Tensors y = graph(
      {tapeflow::Scalar(6.0), Constant<double>({7, 8}), tapeflow::Scalar(9.0)});
  CHECK(y.at(0).rank() == 0);
  CHECK(y.at(1).shape() == tapeflow::Shape({3, 2}));
  CHECK(Joined(y) == Numbers{24, 7, 8, 7, 8, 9, 9});
  CHECK_THAT(graph.ToText(), Catch::Matchers::ContainsSubstring("Mul"));
}

TEST_CASE("Saved and exported scalar code checks its guards", "[symbolic]") {
  const auto jacobian = tapeflow::Jacobian(kModel);
  const TracedGraph graph = Trace(jacobian).GraphFor(Numbers{1, 2, 3});
  const tapeflow::testing::Scratch scratch;
  SaveFunction(scratch.file(), graph);
  const tapeflow::LoadedFunction loaded =
      tapeflow::LoadFunction(scratch.file());
  tapeflow::testing::CProgram program;
  for (const Numbers& x : {Numbers{0.5, 4, 1}, Numbers{-1, -4, 2},
                           Numbers{1, 0, 2}, Numbers{1, 2, -3}}) {
    program.Add("scalars", [&](const Tensors& at) { return graph(at); },
                {Constant(x)});
    if (x[2] > 0) {
      ExpectNear(Joined(loaded({Constant(x)})), Flat(jacobian(x)), kRounding);
    } else {
      CHECK_ERROR("graphs_test.cc:", loaded({Constant(x)}));
    }
  }
  program.Check();
}

// Its Jacobian is full of products with the zeros of a rotation.
constexpr auto kLinkage = [](const auto& x) {
  using T = std::decay_t<decltype(x[0])>;
  std::array<T, 3> tip = {x[0] > 0 ? x[0] * tapeflow::StopGradient(x[0]) : x[0],
                          tapeflow::Where(x[1] > 0, sqrt(x[1]), 0.0), 1};
  for (int link = 0; link < 12; ++link) {
    const T& angle = x[2 + link % 2];
    const std::array<std::array<T, 3>, 3> turn = {
        {{0, 0, 1}, {cos(angle), -sin(angle), 0}, {sin(angle), cos(angle), 0}}};
    std::array<T, 3> turned = {};
    for (int i = 0; i < 9; ++i)
      turned[i / 3] += turn[i / 3][i % 3] * tip[i % 3];
    tip = turned;
  }
  return tip;
};

TEST_CASE("A long graph folds its zeros, and keeps exact code for the rest",
          "[symbolic]") {
  const auto jacobian = tapeflow::Jacobian(kLinkage);
  const TracedGraph graph = Trace(jacobian).GraphFor(Numbers{1, 2, 3, 4});
  CHECK_THAT(graph.ToText(), Catch::Matchers::ContainsSubstring("Cond"));
  const tapeflow::testing::Scratch scratch;
  SaveFunction(scratch.file(), graph);
  const tapeflow::LoadedFunction loaded =
      tapeflow::LoadFunction(scratch.file());
  const auto total = [&](const Numbers& x) {
    return Grad([&](const auto& at) {
      std::decay_t<decltype(at[0])> sum = 0;
      for (const auto& row : jacobian(at))
        sum = std::accumulate(row.begin(), row.end(), sum);
      return sum;
    })(x);
  };
  tapeflow::testing::CProgram program;
  // At the second point a Where hides a NaN, and the third fails the guard.
  for (const Numbers& x :
       {Numbers{0.5, 4, 1, -2}, Numbers{2, -4, 2, 1}, Numbers{-1, 2, 3, 4}}) {
    program.Add("linkage", [&](const Tensors& at) { return graph(at); },
                {Constant(x)});
    if (x[0] < 0) {
      CHECK_ERROR("graphs_test.cc:", loaded({Constant(x)}));
      continue;
    }
    ExpectNear(Joined(loaded({Constant(x)})), Flat(jacobian(x)), kRounding);
    ExpectNear(Joined({Grad([&](const Tensor& at) {
                 return Sum(graph({at})[0]);
               })(Constant(x))}),
               total(x), kRounding);
  }
  program.Check();
}

TEST_CASE("The graph of scalar code has the right derivative, or none",
          "[symbolic]") {
  const auto slope_of = [](const auto& f) {
    const TracedGraph graph = Trace(f).GraphFor(3.0);
    return Grad([&](const Tensor& x) { return graph({x})[0]; })(
               tapeflow::Scalar(3.0))
        .template item<double>();
  };
  CHECK(slope_of([](auto x) {
          return x > 0 ? x * x * tapeflow::StopGradient(x) : x;
        }) == 18);
  const auto steep =
      tapeflow::CustomSlopes([](auto x) { return std::pair(x, 2.0); });
  CHECK_THROWS_AS(slope_of(steep), tapeflow::Error);
}

}  // namespace
}  // namespace scalar_testing::graphs_test
