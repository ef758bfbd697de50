#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::discrete_random_test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kDraws = 30000;

// Each of 0, 1, ... comes up as often as it should, to five standard errors.
void CheckFrequencies(const Tensor& draws, const std::vector<double>& chances) {
  const std::vector<double> values = Values(draws);
  const auto n = static_cast<double>(values.size());
  for (size_t i = 0; i < chances.size(); ++i) {
    CAPTURE(i);
    const double p = chances[i];
    const auto count = static_cast<double>(
        std::count(values.begin(), values.end(), static_cast<double>(i)));
    CHECK(std::abs(count - n * p) <= 5 * std::sqrt(n * p * (1 - p)));
  }
}

TEST_CASE("RandomBernoulli is true as often as asked", "[random]") {
  const Generator generator(1);
  for (const float p : {0.0F, 0.03F, 0.5F, 1.0F}) {
    const Tensor draws = RandomBernoulli(Full({kDraws}, p), {&generator});
    CHECK(draws.type() == TensorType{DType::kBool, {kDraws}});
    CheckFrequencies(draws, {1 - double{p}, p});
  }
}

TEST_CASE("RandomCategorical follows the softmax", "[random]") {
  const Generator generator(2);
  const auto draw = [&](const Tensor& logits) {
    Tensor draws = RandomCategorical(Tile(logits, {kDraws, 1}), {&generator});
    CHECK(draws.type() == TensorType{DType::kInt64, {kDraws}});
    return draws;
  };
  CheckFrequencies(draw(Log(Vec({0, 1, 0, 2, 5, 0}))),
                   {0, 0.125, 0, 0.25, 0.625, 0, 0});
  CheckFrequencies(draw(Vec({1e17, 1e17})), {0.5, 0.5, 0});
  CheckFrequencies(draw(Vec({3, kInfinity})), {0, 1});
}

TEST_CASE("RandomInteger is uniform on any range", "[random]") {
  const Generator generator(3);
  CheckFrequencies(RandomInteger(-2, 3, {kDraws}, {&generator}) + 3,
                   {0, 0.2, 0.2, 0.2, 0.2, 0.2, 0});
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  CheckFrequencies(
      kLargest - RandomInteger(kLargest - 2, kLargest, {kDraws}, {&generator}),
      {0, 0.5, 0.5});
  const Tensor wide =
      RandomInteger(-kLargest - 1, kLargest, {kDraws}, {&generator});
  CheckFrequencies(wide < 0, {0.5, 0.5});
  CheckFrequencies(Mod(wide, 256), std::vector(256, 1.0 / 256));
}

TEST_CASE("RandomPermutation gives each order equally", "[random]") {
  const Generator generator(4);
  const Tensor orders = Vmap([&](const Tensor&) {
    return RandomPermutation(3, {&generator});
  })(Zeros({kDraws}));
  CHECK(All(Sort(orders) == Arange(3)).item<bool>());
  const std::vector<Tensor> places = Unstack(orders, 1);
  CheckFrequencies(2 * places[0] + Cast(places[1] < places[2], DType::kInt64),
                   std::vector(6, 1.0 / 6));
  CHECK(RandomPermutation(0, {&generator}).shape() == Shape{0});
}

TEST_CASE("Discrete draws are the same traced and batched", "[random]") {
  using Draw = Callable<Tensor(const Tensor&, DiscreteOptions)>;
  const Draw draws[] = {RandomBernoulli, RandomCategorical,
                        [](const Tensor&, DiscreteOptions options) {
                          return RandomInteger(0, 1000, {300}, options);
                        },
                        [](const Tensor&, DiscreteOptions options) {
                          return RandomPermutation(20, options);
                        }};
  const Tensor x = Full({20, 3}, 0.5);
  for (const Draw& draw : draws) {
    const Generator eager(5);
    const Tensor first = draw(x, {&eager});
    const Tensor second = draw(x, {&eager});
    CHECK(Any(first != second).item<bool>());
    const Tensor both = Stack({first, second});

    const Generator traced(5);
    auto replay = Trace([&](const Tensor& at) { return draw(at, {&traced}); });
    CHECK_THAT(Stack({replay(x), replay(x)}), IsCloseTo(both));

    const Generator batched(5);
    const auto each = [&](const Tensor& at) { return draw(at, {&batched}); };
    CHECK_THAT(Vmap(each)(Stack({x, x})), IsCloseTo(both));
  }
}

}  // namespace
}  // namespace tapeflow::testing::discrete_random_test
