#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "src/core/pool.h"
#include "tapeflow/io/saved_function.h"
#include "tests/compiler/compiler_testing.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::narrow_product_test {
namespace {

constexpr DType kWide = DType::kFloat32;
constexpr DType kHalf = DType::kFloat16;
constexpr DType kBrain = DType::kBFloat16;
constexpr std::pair<DType, DType> kPairs[] = {{kWide, kHalf}, {kWide, kBrain},
                                              {kHalf, kWide}, {kBrain, kWide},
                                              {kHalf, kHalf}, {kBrain, kBrain}};

// Sums of products of these are exact in float32, but not in 16 bits.
Tensor Integers(absl::Span<const int64_t> shape, DType dtype) {
  return Cast(Round(Normal(shape) * 9), dtype);
}

Tensor Wide(const Tensor& x) { return Cast(x, kWide); }

FaultMatcher<Tensor> Is(const Tensor& expected) {
  return IsCloseTo(expected, 0);
}

// How many bytes of large tensors `run` holds at its peak.
int64_t PeakBytes(const Callable<void()>& run) {
  internal::pool::ResetPeak();
  const int64_t before = internal::pool::CurrentUsage().large;
  run();
  return internal::pool::CurrentUsage().large_peak - before;
}

TEST_CASE(
    "A narrow product and its derivatives are those in float32, rounded once",
    "[matmul][narrow]") {
  for (const auto& [a_dtype, b_dtype] : kPairs) {
    const DType dtype = a_dtype == b_dtype ? a_dtype : kWide;
    for (const int form : {0, 1, 2, 3}) {
      CAPTURE(a_dtype, b_dtype, form);
      const MatMulOptions options = {form == 1, form == 2};
      const Tensors x = {form == 1   ? Integers({2, 19, 5}, a_dtype)
                         : form == 3 ? Integers({19}, a_dtype)
                                     : Integers({2, 5, 19}, a_dtype),
                         form == 2 ? Integers({33, 19}, b_dtype)
                                   : Integers({3, 1, 19, 33}, b_dtype)};
      const Callable<Tensor(In)> direct = [&](In x) {
        return MatMul(x[0], x[1], options);
      };
      const Callable<Tensor(In)> widened = [&](In x) {
        return Cast(direct({Wide(x[0]), Wide(x[1])}), dtype);
      };
      const Tensor g = Integers(direct(x).shape(), kWide);
      const Tensors v = {Integers(x[0].shape(), a_dtype),
                         Integers(x[1].shape(), b_dtype)};
      const auto results = [&](const Callable<Tensor(In)>& f) -> FlatFunction {
        return [&](In x) {
          Tensors all = Grad([&](In x) { return Sum(Wide(f(x)) * g); })(x);
          all.push_back(f(x));
          all.push_back(Jvp(f, x, v).second);
          all.push_back(
              Vmap(f)(Tensors{Stack({x[0], v[0]}), Stack({x[1], v[1]})}));
          return all;
        };
      };
      const Tensors expected = results(widened)(x);
      for (const Tensors& actual :
           {results(direct)(x), Trace(results(direct))(x)}) {
        for (size_t i = 0; i < expected.size(); ++i)
          CHECK_THAT(actual[i], Is(expected[i]));
      }
    }
  }
}

TEST_CASE("Only float32 mixes with a narrow dtype in a product",
          "[matmul][narrow]") {
  const Tensor w = Ones({2, 2}, kBrain);
  for (const DType other :
       {kHalf, DType::kFloat64, DType::kInt32, DType::kComplex64}) {
    CHECK_REFUSED(MatMul(Ones({2, 2}, other), w), "MatMul", "one dtype");
    CHECK_REFUSED(Einsum("ij,jk", {w, Ones({2, 2}, other)}), "Einsum",
                  "one dtype");
  }
  CHECK_THAT(MatMul(Ones({2, 0}, kBrain), Ones({0, 3}, kBrain)),
             Is(Zeros({2, 3}, kBrain)));
}

TEST_CASE("A zero absorbs an infinite narrow factor in the chain rule",
          "[matmul][narrow]") {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  for (const auto& [a_dtype, b_dtype] : kPairs) {
    const Tensor a = Cast(Vec({0, kInfinity, 2}), a_dtype);
    const Tensor b = Cast(Vec({kInfinity, 0, 3}), b_dtype);
    CHECK_THAT(ChainMatMul(a, b), HasValues({6}));
    CHECK_THAT(MatMul(a, b), HasValues({std::nan("")}));
  }
}

TEST_CASE("The chain rule finds one infinity anywhere in a large product",
          "[matmul][edge]") {
  constexpr int64_t kSide = 40;
  const Tensor zeros = Zeros({kSide, kSide});
  const Tensor infinite =
      Where(Reshape(Arange(kSide * kSide), {kSide, kSide}) == 777,
            std::numeric_limits<double>::infinity(), zeros);
  const Tensor first = Reshape(Cast(Arange(kSide) == 0, kWide), {1, kSide});
  // The first row or column is infinite and not NaN, and the others are zero.
  const Tensor rows = ChainMatMul(zeros + Transpose(first), infinite);
  const Tensor columns = ChainMatMul(infinite, zeros + first);
  CHECK_THAT(Sum(IsNan(rows) || IsNan(columns)), HasValues({0}));
  CHECK_THAT(Sum(rows != 0) + Sum(columns != 0), HasValues({2}));
}

TEST_CASE("A graph that widens a constant is saved and loaded",
          "[matmul][narrow]") {
  const Tensor w = Integers({70, 70}, kHalf);
  const Tensor x = Integers({3, 70}, kWide);
  const FlatFunction f = [&](In x) { return Tensors{MatMul(x[0], Wide(w))}; };
  const Scratch scratch;
  SaveFunction(scratch.file(), Trace(f).GraphFor(Tensors{x}));
  CHECK_THAT(LoadFunction(scratch.file())({x})[0], Is(f({x})[0]));
}

TEST_CASE("Einsum and Dense take float32 with narrow weights",
          "[matmul][narrow]") {
  const Tensor x = Integers({4, 9}, kWide);
  nn::Dense layer(9, 7, {.dtype = kBrain});
  layer.weights = Integers({9, 7}, kBrain);
  layer.bias = Integers({7}, kBrain);
  const Tensor& w = layer.weights;
  CHECK_THAT(layer(x), Is(MatMul(x, Wide(w)) + Wide(layer.bias)));
  for (const char* equation : {"jk,ij->ik", "jk,ij->i", "jk,ij->ijk"})
    CHECK_THAT(Einsum(equation, {w, x}), Is(Einsum(equation, {Wide(w), x})));
}

TEST_CASE("Compiled products mix dtypes when they are merged or fused",
          "[matmul][narrow]") {
  const Tensor w = Integers({20, 300}, kBrain);
  const FlatFunction f = [&](In x) {
    return Tensors{MatMul(x[0], w), MatMul(x[1], w),
                   Relu(MatMul(x[2], Wide(w) + 1)) + 1,
                   Relu(MatMul(x[2], w)) + 1, Relu(MatMul(Wide(x[2]), w)) + 1};
  };
  const Tensors x = {Integers({9, 20}, kWide), Integers({9, 20}, kBrain),
                     Integers({500, 20}, kBrain)};
  const Tensors expected = f(x);
  const Tensors actual = Trace(f)(x);
  for (size_t i = 0; i < expected.size(); ++i)
    CHECK_THAT(actual[i], Is(expected[i]));
}

TEST_CASE("A narrow weight is never copied to float32", "[matmul][narrow]") {
  constexpr int64_t kSide = 384;
  const Tensor x = Integers({2, kSide}, kWide);
  const Tensor values = Cast(Sign(Normal({kSide, kSide})), kBrain);
  for (const Tensor& w : {values, Variable(values)}) {
    CHECK(PeakBytes([&] { Grad([&](T x) { return Sum(MatMul(x, w)); })(x); }) ==
          0);
    CHECK(PeakBytes([&] { MatMul(w, Transpose(Cast(x, kBrain))); }) == 0);
    const FlatFunction functions[] = {
        [&](In x) { return Tensors{MatMul(x[0], Wide(w))}; },
        [&](In x) { return Tensors{MatMul(Wide(w), Transpose(x[0]))}; },
        [&](In x) {
          return Tensors{MatMul(
              x[0], Transpose(Reshape(Wide(w), {2, -1, kSide}), {0, 2, 1}))};
        },
        [&](In x) {
          const Tensor table = Wide(w);
          return Tensors{MatMul(x[0] + Gather(table, Constant<int64_t>({3, 1})),
                                Transpose(table))};
        },
        Grad([&](In x) { return Sum(Abs(MatMul(x[0], Wide(w)))); }),
        [&](In x) {
          const auto step = [&](T h, T /*index*/) {
            return std::pair(Sign(MatMul(h, Wide(w))), Tensors());
          };
          return Tensors{Scan(step, x[0], 3).first};
        }};
    for (const FlatFunction& f : functions) {
      CAPTURE(&f - functions);
      Tensor y;
      CHECK(PeakBytes([&] { y = Trace(f)(Tensors{x})[0]; }) < kSide * kSide);
      CHECK_THAT(y, Is(f({x})[0]));
    }
  }
}

}  // namespace
}  // namespace tapeflow::testing::narrow_product_test
