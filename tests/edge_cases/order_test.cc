#include <cstdint>
#include <limits>

#include "tapeflow/tapeflow.h"
#include "tests/edge_cases/edge_case.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases::order_test {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();

TEST_CASE("Sorting is stable and has a place for NaN", "[edge]") {
  ExpectGradient("E33", [](X x) { return Vec({1, 2, 3}) * Sort(x); },
                 Vec({5, 5, 1}), {2, 3, 1});
  const Tensor odd = Vec({kNan, 0.0, kInf, -0.0, -kNan, -kInf});
  ExpectValue("ascending", [](X x) { return ArgSort(x); }, odd,
              {5, 1, 3, 2, 0, 4});
  ExpectValue("descending",
              [](X x) { return ArgSort(x, 0, {.descending = true}); }, odd,
              {2, 1, 3, 5, 0, 4});
  ExpectValue("TopK", [](X x) { return TopK(x, 4).indices; }, odd,
              {0, 4, 2, 1});
  ExpectValue("TopK of none", [](X x) { return TopK(x, 0).values; }, odd, {});
  ExpectValue(
      "integers that no double tells apart", [](X x) { return ArgSort(x); },
      Constant<int64_t>({kLargest, kLargest - 1, kSmallest}), {2, 1, 0});
}

TEST_CASE("A long row's position is its first extreme or NaN", "[edge]") {
  const auto positions = [](X x) { return Stack({ArgMax(x), ArgMin(-x)}); };
  const Tensor flat = Full({5000}, -kInf);
  const Tensor tied = Scatter(flat, Constant<int64_t>({1100, 1101, 4999}), 1);
  ExpectValue("flat", positions, flat, {0, 0});
  ExpectValue("ties", positions, tied, {1100, 1100});
  ExpectValue("NaN", positions,
              Scatter(tied, Constant<int64_t>({1200, 4000}), kNan),
              {1200, 1200});
}

TEST_CASE("The last overwrite wins", "[edge]") {
  const Tensor twice = Constant<int64_t>({0, 0});
  ExpectGradient("E70", [&](X u) { return Scatter(Vec({0, 0}), twice, u); },
                 Vec({5, 7}), {0, 1});
  ExpectGradient("what is overwritten",
                 [&](X x) { return Sqrt(Scatter(x, twice, 1)); },
                 Vec({kNan, 4}), {0, 0.25});
}

TEST_CASE("Extreme offsets, shifts and values in rearrangements", "[edge]") {
  const Tensor matrix = Constant<double>({1, kNan, 3, 4}, {2, 2});
  ExpectValue("Tril", [](X x) { return Tril(x); }, matrix, {1, 0, 3, 4});
  ExpectValue("Tril", [](X x) { return Tril(x, kSmallest); }, matrix,
              {0, 0, 0, 0});
  ExpectValue("Triu", [](X x) { return Triu(x, kLargest); }, matrix,
              {0, 0, 0, 0});
  ExpectValue("Diagonal", [](X x) { return Diagonal(x, kSmallest); }, matrix,
              {});
  const Tensor row = Vec({1, 2, 3});
  ExpectValue("Roll", [](X x) { return Roll(x, kSmallest, 0); }, row,
              {3, 1, 2});
  ExpectValue("one size", [](X x) { return Split(x, {3})[0]; }, row, {1, 2, 3});
  ExpectValue("one width",
              [](X x) { return Pad(x, {{1, 0}}, {.value = -kInf}); },
              Ones({1, 1}), {-kInf, -kInf, -kInf, 1});
}

TEST_CASE("The few largest of a long row may be at its ends", "[edge]") {
  const Tensor valley = Square(Arange(200.0) - 99.25);
  ExpectValue("TopK", [](X x) { return TopK(x, 3).indices; }, valley,
              {199, 0, 198});
}

}  // namespace
}  // namespace tapeflow::testing::edge_cases::order_test
