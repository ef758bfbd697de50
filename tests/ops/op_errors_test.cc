#include <cstdint>
#include <limits>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::op_errors_test {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();

TEST_CASE("A wrong shape is named", "[errors]") {
  const Tensor x = Ones({2, 3});
  CHECK_REFUSED(x + Ones({2}), "Add", "[2, 3]", "[2]");
  CHECK_REFUSED(x > Ones({2}), "Greater:", "[2, 3] and [2]");
  CHECK_REFUSED(x >= Ones({2}), "GreaterEqual:", "[2, 3] and [2]");
  CHECK_REFUSED(Where(x > 0, Ones({4}), 0), "Where", "[2, 3]", "[4]");
  CHECK_REFUSED(MatMul(x, x), "MatMul", "[2, 3]", "3 and 2");
  CHECK_REFUSED(MatMul(x, Scalar(1.0F)), "MatMul", "rank 1 or more");
  CHECK_REFUSED(MatMul(Ones({2, 3, 3}), Ones({4, 3, 3})), "MatMul",
                "broadcast");
  CHECK_REFUSED(MatrixTrace(Ones({3})), "MatrixTrace", "[3]");
  CHECK_REFUSED(Reshape(x, {4}), "Reshape", "[2, 3]", "[4]");
  CHECK_REFUSED(Reshape(x, {4, -1}), "Reshape", "[4, -1]");
  CHECK_REFUSED(Reshape(x, {-1, -1}), "Reshape", "only one -1");
  CHECK_REFUSED(Reshape(x, {-2, -3}), "Reshape", "negative");
  CHECK_REFUSED(Reshape(Ones({0}), {0, -1}), "Reshape", "-1");
  CHECK_REFUSED(BroadcastTo(x, {3}), "BroadcastTo", "[2, 3]", "[3]");
  CHECK_REFUSED(Concat({x, Ones({2, 4})}), "Concat", "[2, 3]", "[2, 4]");
  CHECK_REFUSED(Concat({x, Ones({3})}), "Concat", "[2, 3]", "[3]");
  CHECK_REFUSED(Concat({}), "Concat", "at least one");
  CHECK_REFUSED(Constant<double>({1, 2, 3}, {2, 2}), "Constant", "4 values",
                "3");
  CHECK_REFUSED(Zeros({2, -1}), "Zeros", "negative");
  CHECK_REFUSED(Eye(-1), "Eye", "negative");
  CHECK_REFUSED(RandomNormal({-1}), "RandomNormal", "negative");
  CHECK_REFUSED(SoftmaxCrossEntropy(x, Arange(3)), "SoftmaxCrossEntropy", "[2]",
                "int64[3]");
  CHECK_REFUSED(Assign(Variable(x), Ones({3})), "Assign", "[2, 3]", "[3]");
  CHECK_REFUSED(x.item<float>(), "item", "[2, 3]");
  CHECK_THAT(Sum(x), HasValues({6}));
}

TEST_CASE("A wrong dtype is named", "[errors]") {
  const Tensor x = Ones({2, 2});
  const Tensor wide = Ones({2, 2}, DType::kFloat64);
  const Tensor integers = Arange(2);
  CHECK_REFUSED(x * wide, "Mul", "float32", "float64");
  CHECK_REFUSED(MatMul(x, wide), "MatMul", "float32", "float64");
  CHECK_REFUSED(Concat({x, wide}), "Concat", "float32", "float64");
  CHECK_REFUSED(integers > 0.5, "Greater:", "0.5", "int64");
  CHECK_REFUSED(0.5 >= integers, "GreaterEqual:", "0.5", "int64");
  CHECK_REFUSED(Exp(integers), "Exp", "int64", "Cast");
  CHECK_REFUSED(integers / 2, "Div", "int64");
  CHECK_REFUSED(Mean(integers), "Mean", "int64");
  CHECK_REFUSED(Softmax(integers), "Softmax", "int64");
  CHECK_REFUSED(-(x > 0), "Neg", "bool");
  CHECK_REFUSED(!x, "LogicalNot", "float32");
  CHECK_REFUSED(Where(x, x, x), "Where", "bool", "float32");
  CHECK_REFUSED(Gather(x, x), "Gather", "int64", "float32");
  CHECK_REFUSED(SoftmaxCrossEntropy(x, integers > 0), "SoftmaxCrossEntropy",
                "bool");
  CHECK_REFUSED(Cast(x, DType::kUInt8) + 256, "Add", "256", "uint8");
  CHECK_REFUSED(RandomUniform({2}, {.dtype = DType::kInt32}), "RandomUniform",
                "int32");
  CHECK_REFUSED(x.ToVector<double>(), "ToVector", "float32");
  CHECK_REFUSED(Assign(x, x), "Assign", "Variable");
  CHECK_THROWS_AS(Exp(Tensor()), Error);
}

TEST_CASE("A wrong axis or step is named", "[errors]") {
  const Tensor x = Ones({2, 3});
  CHECK_REFUSED(Sum(x, {2}), "Sum", "axis 2", "-2 to 1");
  CHECK_REFUSED(Mean(x, {-3}), "Mean", "axis -3");
  CHECK_REFUSED(Max(x, {1, -1}), "Max", "twice");
  CHECK_REFUSED(ArgMax(Scalar(1.0)), "ArgMax", "no axes");
  CHECK_REFUSED(ArgMin(Ones({2, 0})), "ArgMin", "empty");
  CHECK_REFUSED(LogSumExp(x, {2}), "LogSumExp", "axis 2");
  CHECK_REFUSED(Softmax(x, 2), "Softmax", "axis 2");
  CHECK_REFUSED(CumSum(x, kSmallest), "CumSum", "out of range");
  CHECK_REFUSED(Transpose(x, {0, 0}), "Transpose", "[0, 0]");
  CHECK_REFUSED(Transpose(x, {0}), "Transpose", "[2, 3]");
  CHECK_REFUSED(MoveAxis(x, 0, 2), "MoveAxis", "axis 2");
  CHECK_REFUSED(Concat({x, x}, 2), "Concat", "axis 2");
  CHECK_REFUSED(Gather(x, Arange(1), 2), "Gather", "axis 2");
  CHECK_REFUSED(Slice(x, 2, 0, 1), "Slice", "axis 2");
  CHECK_REFUSED(Slice(x, 0, 0, 1, 0), "Slice", "step");
  CHECK_REFUSED(Arange(0, 5, 0), "Arange", "step");
}

TEST_CASE("A bad index is an error, and a far bound is clipped", "[errors]") {
  const Tensor x = Vec({1, 2, 3});
  for (const int64_t index : {int64_t{3}, int64_t{-4}, kLargest, kSmallest}) {
    CHECK_REFUSED(Gather(x, Scalar(index)), "Gather", "out of range", "size 3");
  }
  CHECK_REFUSED(Gather(Ones({0}), Arange(1)), "Gather", "size 0");
  CHECK_REFUSED(Gather(Ones({3, 0}), Arange(4)), "Gather", "index 3");
  CHECK_THAT(Slice(x, 0, kSmallest, kLargest, kLargest), HasValues({1}));
  CHECK_THAT(Slice(x, 0, kLargest, kSmallest, kSmallest), HasValues({3}));
}

TEST_CASE("A size that overflows is an error", "[errors]") {
  constexpr int64_t kHuge = int64_t{1} << 40;
  const Tensor row = BroadcastTo(Scalar(1.0), {1, kHuge});
  CHECK_REFUSED(Zeros({kHuge, kHuge}), "Zeros", "overflows");
  CHECK_REFUSED(Eye(kHuge), "Eye", "overflows");
  CHECK_REFUSED(Arange(kSmallest, kLargest), "Arange", "overflows");
  CHECK_REFUSED(Arange(0, 1, std::numeric_limits<double>::infinity()), "Arange",
                "finite");
  CHECK_REFUSED(Arange(std::numeric_limits<double>::infinity()), "Arange",
                "finite");
  CHECK_REFUSED(row + Transpose(row), "Add", "overflows");
  CHECK_REFUSED(MatMul(Transpose(row), row), "MatMul", "overflows");
  CHECK_REFUSED(Reshape(row, {kHuge, kHuge, -1}), "Reshape", "overflows");
  CHECK_REFUSED(Ones(Dims(kMaxRank + 1, 1)), "Ones", "axes", "limit");
}

TEST_CASE("A failed allocation is an error, and the program goes on",
          "[errors]") {
  // More bytes than any address space has.
  constexpr int64_t kHuge = int64_t{1} << 57;
  const Tensor view = BroadcastTo(Scalar(1.0), {kHuge});
  CHECK_REFUSED(Zeros({kHuge}), "memory");
  CHECK_REFUSED(Arange(kHuge), "memory");
  CHECK_REFUSED(Exp(view), "Exp", "memory");
  CHECK_REFUSED(CumSum(view), "CumSum", "memory");
  CHECK_REFUSED(Concat({view, view}), "Concat", "memory");
  CHECK_REFUSED(RandomNormal({kHuge}), "RandomNormal", "memory");
  CHECK_THAT(Sum(Ones({1000})), HasValues({1000}));
}

}  // namespace
}  // namespace tapeflow::testing::op_errors_test
