// Bad arguments to the ops that rearrange, index, reduce, sort and draw.

#include <cmath>
#include <cstdint>
#include <limits>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::array_errors_test {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

TEST_CASE("A rearrangement that does not fit is named", "[errors]") {
  const Tensor x = Ones({2, 3});
  CHECK_REFUSED(Squeeze(x, {1}), "Squeeze", "[2, 3]", "size 1");
  CHECK_REFUSED(ExpandDims(x, 3), "ExpandDims", "-3 to 2");
  CHECK_REFUSED(SwapAxes(x, 0, 2), "SwapAxes", "axis 2");
  CHECK_REFUSED(Stack({}), "Stack", "at least one");
  CHECK_REFUSED(Stack({x, Ones({2})}), "Stack", "[2, 3]", "[2]");
  CHECK_REFUSED(Unstack(Scalar(1.0)), "Unstack", "no axes");
  CHECK_REFUSED(Split(x, 0), "Split", "positive");
  CHECK_REFUSED(Split(x, 2, 1), "Split", "divide 3");
  CHECK_REFUSED(Split(x, {3, -1}), "Split", "[3, -1]");
  CHECK_REFUSED(Split(x, {kLargest, kLargest, 4}), "Split", "add up to 2");
  CHECK_REFUSED(Tile(x, {-1}), "Tile", "[-1]");
  CHECK_REFUSED(Tile(x, {kLargest}), "Tile", "overflows");
  CHECK_REFUSED(Pad(x, {{1, 1}, {1, 1}, {1, 1}}), "Pad", "[2, 3]", "got 3");
  CHECK_REFUSED(Pad(x, {{-1, 0}}), "Pad", "[-1, 0]");
  CHECK_REFUSED(Pad(x, {{0, kLargest}}), "Pad", "overflows");
  CHECK_REFUSED(Pad(Ones({0}), {{1, 0}}, {.mode = PadMode::kWrap}), "Pad",
                "empty");
  CHECK_REFUSED(Pad(Arange(2), {{1, 0}}, {.value = 0.5}), "Pad", "int64");
  CHECK_REFUSED(Flip(x, {0, -2}), "Flip", "twice");
  CHECK_REFUSED(Roll(x, 1, 2), "Roll", "axis 2");
  CHECK_REFUSED(StridedSlice(x, {0}, {1, 1}), "StridedSlice", "one length");
  CHECK_REFUSED(StridedSlice(x, {0}, {1}, {0}), "StridedSlice", "not be 0");
  CHECK_REFUSED(Diagonal(Ones({3})), "Diagonal", "rank 2");
  CHECK_REFUSED(Tril(Ones({3})), "Tril", "rank 2");
  CHECK_REFUSED(Triu(Ones({3})), "Triu", "rank 2");
  CHECK_REFUSED(Diag(Scalar(1.0)), "Diag", "rank 1");
  CHECK_REFUSED(Diag(x, kLargest), "Diag", "too large");
}

TEST_CASE("Bad indices and updates are named", "[errors]") {
  const Tensor x = Ones({2, 3});
  const Tensor two = Constant<int64_t>({2});
  CHECK_REFUSED(TakeAlongAxis(x, two, 0), "TakeAlongAxis", "same rank");
  CHECK_REFUSED(TakeAlongAxis(x, Zeros({1, 2}, DType::kInt64), 0),
                "TakeAlongAxis", "[2, 3]", "[1, 2]");
  CHECK_REFUSED(TakeAlongAxis(x, Reshape(two, {1, 1}), 0), "TakeAlongAxis",
                "index 2");
  CHECK_REFUSED(Scatter(x, two, 0), "Scatter:", "index 2", "-2 to 1");
  CHECK_REFUSED(Scatter(x, x, 0), "Scatter:", "int32 or int64");
  CHECK_REFUSED(Scatter(x, two, x, 1), "Scatter:", "[2, 3]", "[2, 1]");
  CHECK_REFUSED(ScatterAdd(x, two, Scalar(1.0), 1), "ScatterAdd", "float64");
  CHECK_REFUSED(ScatterAdd(x > 0, two, 1), "ScatterAdd", "bool");
  CHECK_REFUSED(DynamicSlice(x, two, 1), "DynamicSlice", "int64[]");
  CHECK_REFUSED(DynamicSlice(x, Scalar(0), -1), "DynamicSlice", "0 or more");
  CHECK_REFUSED(DynamicSlice(x, Scalar(0), 3), "DynamicSlice", "window of 3");
  CHECK_REFUSED(DynamicUpdateSlice(x, Ones({1, 2}, x.dtype()), Scalar(0)),
                "DynamicUpdateSlice", "[1, 2]", "[2, 3]");
  for (const int start : {2, -1, -4}) {
    const auto window = [&](const Tensor& at) {
      return DynamicSlice(x, at, 2, 1);
    };
    CHECK_REFUSED(window(Scalar(start)), "DynamicSlice", "window of 2",
                  "size 3");
    CHECK_REFUSED(Vmap(window)(Constant<int>({0, start})), "DynamicSlice",
                  "window of 2", "size 3");
  }
  CHECK_REFUSED(OneHot(two, -1), "OneHot", "depth");
  auto one_hot = Trace([](const Tensor& i) { return OneHot(i, 2); });
  CHECK_THAT(one_hot(two - 1), HasValues({0, 1}));
  CHECK_REFUSED(one_hot(two), "OneHot", "from 0 to 1, got 2");
}

TEST_CASE("Bad arguments to statistics and losses are named", "[errors]") {
  const Tensor x = Ones({2, 3});
  CHECK_REFUSED(Variance(Arange(3)), "Variance", "int64");
  CHECK_REFUSED(StdDev(x, {2}), "StdDev", "axis 2");
  CHECK_REFUSED(Norm(x, {0}, {.order = std::nan("")}), "Norm", "NaN");
  CHECK_REFUSED(SquaredNorm(Arange(3)), "SquaredNorm", "int64");
  CHECK_REFUSED(Any(x, {2}), "Any", "axis 2");
  CHECK_REFUSED(All(x, {0, 0}), "All", "twice");
  CHECK_REFUSED(Sort(Scalar(1.0)), "Sort", "no axes");
  CHECK_REFUSED(ArgSort(x, 2), "ArgSort", "axis 2");
  CHECK_REFUSED(TopK(x, 4), "TopK", "k = 4", "0 to 3");
  CHECK_REFUSED(TopK(x, -1), "TopK", "k = -1");
  CHECK_REFUSED(SigmoidCrossEntropy(x, x > 0), "SigmoidCrossEntropy", "bool");
  CHECK_REFUSED(Huber(x, Ones({2})), "Huber", "[2, 3]", "[2]");
  CHECK_REFUSED(Huber(x, x, 0), "Huber", "positive");
}

TEST_CASE("A refused discrete draw uses no key", "[errors]") {
  const Generator generator(9);
  const DiscreteOptions options = {.generator = &generator};
  CHECK_REFUSED(RandomInteger(3, 3, {1}, options), "RandomInteger", "3 and 3");
  CHECK_REFUSED(RandomInteger(0, 3, {-1}, options), "RandomInteger",
                "negative");
  CHECK_REFUSED(RandomBernoulli(Arange(2), options), "RandomBernoulli",
                "int64");
  CHECK_REFUSED(RandomCategorical(Ones({2, 0}), options), "RandomCategorical",
                "one class");
  CHECK_REFUSED(RandomPermutation(-1, options), "RandomPermutation",
                "negative");
  CHECK_THAT(generator.state, HasValues({9, 0}));
}

TEST_CASE("SearchSorted orders as Sort does, and refuses other rows",
          "[errors]") {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  constexpr double kInf = std::numeric_limits<double>::infinity();
  const Tensor sorted = Sort(Vec({kNan, 0, 2, kInf, -0.0, kNan, -kInf}));
  const Tensor values = Vec({-kInf, 0, 1, kInf, kNan});
  CHECK_THAT(SearchSorted(sorted, values), HasValues({0, 1, 3, 4, 5}));
  CHECK_THAT(SearchSorted(sorted, values, {.right = true}),
             HasValues({1, 3, 3, 5, 7}));
  CHECK_THAT(SearchSorted(sorted, 2), HasValues({3}));
  CHECK_THAT(
      SearchSorted(Constant<int64_t>({kLargest - 1, kLargest}), kLargest),
      HasValues({1}));

  CHECK_REFUSED(SearchSorted(Vec({1, 3, 2}), 0), "SearchSorted",
                "entry at [2]");
  CHECK_REFUSED(SearchSorted(Vec({kNan, 1}), Vec({})), "ascending");
  CHECK_REFUSED(SearchSorted(Arange(3), values), "SearchSorted", "one dtype");
  CHECK_REFUSED(SearchSorted(Scalar(1.0), values), "a sorted vector");
  CHECK_REFUSED(SearchSorted(Ones({2, 3}), Ones({3, 1})), "SearchSorted",
                "broadcast");
}

TEST_CASE("Cross is right-handed, and needs vectors of size 3", "[errors]") {
  CHECK_THAT(Cross(Vec({1, 0, 0}), Vec({0, 1, 0})), HasValues({0, 0, 1}));
  CHECK_REFUSED(Cross(Ones({2}), Ones({2})), "Cross", "size 3");
  CHECK_REFUSED(Cross(Ones({3}), Ones({3, 1})), "Cross", "[3, 1]");
  CHECK_REFUSED(Cross(Ones({2, 3}), Ones({4, 3})), "Cross", "broadcast");
  CHECK_REFUSED(Cross(Ones({3}), Ones({3}), 1), "Cross", "axis 1");
}

}  // namespace
}  // namespace tapeflow::testing::array_errors_test
