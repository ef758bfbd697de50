// What the op table does not reach: gradients across strips and threads,
// special values, memory and errors.

#include "src/ops/nn/attention.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "src/backends/cpu/runtime/isa.h"
#include "src/core/pool.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::attention_test {
namespace {

using Tensors = std::vector<Tensor>;
using Function = Callable<Tensor(const Tensors&)>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Irregular numbers from -1 to 1.
Tensor Wave(const Shape& shape, double seed, DType dtype = DType::kFloat64) {
  const Tensor index = Cast(Arange(shape.num_elements()), DType::kFloat64);
  return Reshape(Cast(Sin(Square(index + seed) * 0.37), dtype), shape);
}

// The result, and then the gradients that `g` gives.
Tensors FirstOrder(const Function& f, const Tensors& x, const Tensor& g) {
  auto [y, pullback] = Vjp(f, x);
  Tensors all = pullback(g);
  all.insert(all.begin(), y);
  return all;
}

// Those, their tangents, and a gradient of the gradients.
Tensors SecondOrder(const Function& f, const Tensors& x, const Tensor& g) {
  const Callable<Tensors(const Tensors&)> first = [&](const Tensors& at) {
    return FirstOrder(f, at, g);
  };
  Tensors direction;
  for (const Tensor& each : x) direction.push_back(Wave(each.shape(), 9));
  auto [all, tangents] = Jvp(first, x, direction);
  all.insert(all.end(), tangents.begin(), tangents.end());
  direction.insert(direction.begin(), g);
  for (const Tensor& each : Vjp(first, x).second(direction))
    all.push_back(each);
  return all;
}

void CheckClose(const Tensors& actual, const Tensors& expected, double error) {
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(actual[i], IsCloseTo(expected[i], error, error));
  }
}

void OnEachInstructionSet(const Callable<void()>& test) {
  const CpuSettingsGuard guard;
  for (const std::string& isa : internal::cpu::SupportedIsas()) {
    CAPTURE(isa);
    internal::cpu::UseIsa(isa);
    test();
  }
}

// `x` has a query, a key, a value and a bias.
void CheckAgainstOrdinaryOps(const Tensors& x, const Tensor& mask,
                             bool causal) {
  const Function fused = [&](const Tensors& at) {
    return Attention(
        at[0], at[1], at[2],
        {.causal = causal,
         .mask = mask,
         .bias = at[3],
         .scale = 0.4,
         .query_offset = causal ? std::optional<int64_t>(0) : std::nullopt});
  };
  const Function unfused = [&](const Tensors& at) {
    return internal::UnfusedAttention(
        {{at.data(), &at[1], &at[2], &at[3], &mask}, {causal, 0.4}});
  };
  const Tensor g = Wave(fused(x).shape(), 5, x[0].dtype());
  const Tensors expected = FirstOrder(unfused, x, g);
  OnEachInstructionSet([&] {
    const Tensors actual = FirstOrder(fused, x, g);
    CheckClose(actual, expected, g.dtype() == DType::kFloat32 ? 3e-5 : 1e-12);
    CheckClose(FirstOrder(fused, x, g), actual, 0);
  });
}

TEST_CASE("Attention's fused gradient matches ordinary ops",
          "[attention][threads]") {
  struct Sizes {
    int64_t heads, queries, keys, depth, value_depth;
  };
  const ScopedThreads threads(3);
  for (const auto [heads, queries, keys, depth, value_depth] :
       {Sizes{1, 201, 203, 33, 17}, Sizes{4, 70, 131, 16, 48},
        Sizes{2, 137, 45, 5, 64}, Sizes{3, 1, 66, 8, 8}}) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      for (const bool causal : {false, true}) {
        for (const Shape& bias :
             {Shape{heads, queries, keys}, Shape{queries, keys}, Shape{keys}}) {
          CAPTURE(heads, queries, keys, dtype, causal, bias);
          CheckAgainstOrdinaryOps({Wave({queries, heads, depth}, 1, dtype),
                                   Wave({keys, heads, depth}, 2, dtype),
                                   Wave({keys, heads, value_depth}, 3, dtype),
                                   Wave(bias, 4, dtype)},
                                  Wave(bias, 6) > -0.5, causal);
        }
      }
    }
  }
}

TEST_CASE("Grouped heads and few queries match ordinary ops",
          "[attention][threads]") {
  struct Sizes {
    int64_t heads, key_heads, queries, keys, depth;
  };
  const ScopedThreads threads(3);
  for (const auto [heads, key_heads, queries, keys, depth] :
       {Sizes{6, 2, 1, 75, 35}, Sizes{6, 6, 3, 41, 32}, Sizes{4, 2, 70, 90, 24},
        Sizes{140, 2, 2, 70, 32}, Sizes{12, 1, 1, 1100, 32}}) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      for (const Shape& bias : {Shape{heads, queries, keys}, Shape{keys}}) {
        CAPTURE(heads, queries, dtype, bias);
        CheckAgainstOrdinaryOps({Wave({queries, heads, depth}, 1, dtype),
                                 Wave({keys, key_heads, depth}, 2, dtype),
                                 Wave({keys, key_heads, depth - 5}, 3, dtype),
                                 Wave(bias, 4, dtype)},
                                Wave(bias, 6) > -0.5,
                                queries == 3 && bias.size() == 1);
      }
    }
  }
}

TEST_CASE("One query gets the same bits on any number of threads",
          "[attention][threads]") {
  const Tensor query = Wave({1, 8, 64}, 1);
  for (const int64_t key_heads : {1, 4}) {
    const Tensor cache = Wave({2000, key_heads, 64}, 2);
    for (const Tensor& length :
         {Scalar(int64_t{1500}), Reshape(Arange(8) * 250, {8, 1, 1})}) {
      const auto attend = [&](int count) {
        const ScopedThreads threads(count);
        return Attention(query, cache, cache, {.mask = Arange(2000) < length});
      };
      CHECK_THAT(attend(3), IsCloseTo(attend(1), 0, 0));
    }
  }
}

TEST_CASE("Attention skips only blocks that are hidden",
          "[attention][threads]") {
  const ScopedThreads threads(2);
  const int64_t queries = GENERATE(1, 130);
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  const Tensor key = Arange(203);
  const Tensor query = ExpandDims(Arange(queries), 1);
  const Tensors x = {Wave({queries, 2, 16}, 1, dtype),
                     Wave({203, 1, 16}, 2, dtype), Wave({203, 1, 16}, 3, dtype),
                     Zeros({queries, 203}, dtype)};
  const Tensor g = Wave({queries, 2, 16}, 4, dtype);
  const Tensor masks[] = {
      Abs(key - query - 70) < 9, Abs(key + query - 170) < 40,
      (key > 31 && key < 97) || key == 202, key == 64 && query == queries - 1,
      Stack({key<query, key> query + 100})};
  for (const Tensor& mask : masks) {
    CAPTURE(queries, dtype, &mask - masks);
    for (const bool causal : {false, true})
      CheckAgainstOrdinaryOps(x, mask, causal);
    const auto with = [&](const AttentionOptions& options) {
      return FirstOrder(
          [&](const Tensors& at) {
            return Attention(at[0], at[1], at[2], options);
          },
          {x[0], x[1], x[2]}, g);
    };
    OnEachInstructionSet([&] {
      CheckClose(with({.mask = mask}), with({.bias = Where(mask, x[3], -kInf)}),
                 0);
    });
  }
}

TEST_CASE("Attention ignores masked keys and values", "[attention]") {
  const int64_t queries = GENERATE(1, 37);
  const Tensors clean = {Wave({queries, 4, 5}, 1), Wave({70, 2, 5}, 2),
                         Wave({70, 2, 3}, 3)};
  const Tensor g = Wave({queries, 4, 3}, 4);
  const Tensor seen = Arange(70) < 37;
  for (const AttentionOptions& options :
       {AttentionOptions{.causal = true, .query_offset = 0},
        AttentionOptions{.mask = seen},
        AttentionOptions{.bias = Where(seen, Wave({queries, 70}, 5), -kInf)}}) {
    const Function f = [&](const Tensors& x) {
      return Attention(x[0], x[1], x[2], options);
    };
    for (const double poison :
         {kNan, kInf, -kInf, std::numeric_limits<double>::max()}) {
      CAPTURE(options.causal, options.mask.defined(), poison);
      Tensors dirty = clean;
      for (const size_t i : {1, 2})
        dirty[i] = Where(Reshape(seen, {70, 1, 1}), clean[i], poison);
      OnEachInstructionSet([&] {
        CheckClose(FirstOrder(f, dirty, g), FirstOrder(f, clean, g), 0);
        CheckClose(SecondOrder(f, dirty, g), SecondOrder(f, clean, g), 1e-12);
      });
    }
  }
}

TEST_CASE("A NaN that only unused queries see spoils no gradient",
          "[attention]") {
  const Function f = [](const Tensors& x) {
    return Attention(x[0], x[1], x[2], {.causal = true});
  };
  const Tensor early = Reshape(Arange(40) < 21, {40, 1, 1});
  const Tensors clean = {Wave({40, 1, 4}, 1), Wave({40, 1, 4}, 2),
                         Wave({40, 1, 4}, 3)};
  const Tensor g = Where(early, Wave({40, 1, 4}, 4), 0);
  for (const size_t poisoned : {0, 1, 2}) {
    CAPTURE(poisoned);
    Tensors dirty = clean;
    dirty[poisoned] = Where(early, clean[poisoned], kNan);
    OnEachInstructionSet([&] {
      Tensors expected = FirstOrder(f, clean, g);
      expected[0] = Where(early, expected[0], kNan);
      CheckClose(FirstOrder(f, dirty, g), expected, 0);
    });
  }
}

TEST_CASE("A query that sees no key gives zeros", "[attention]") {
  const Function f = [](const Tensors& x) {
    return Attention(x[0], x[1], x[2],
                     {.mask = Zeros({}, DType::kBool), .bias = x[3]});
  };
  const Tensors x = {Full({2, 1, 3}, kNan), Wave({4, 1, 3}, 2),
                     Full({4, 1, 2}, kInf), Wave({2, 4}, 3)};
  for (const Tensor& each : SecondOrder(f, x, Full({2, 1, 2}, kInf)))
    CHECK_THAT(each, IsCloseTo(ZerosLike(each)));
}

TEST_CASE("Attention takes extreme scores", "[attention]") {
  const Tensor bias = Constant<double>(
      {kInf, 0, kInf, 1e300, 1e300, 0, -1e30, -1e30, -1e30, 0, kNan, -kInf},
      {4, 3});
  // Four queries, or one for each of four heads.
  const int64_t queries = GENERATE(4, 1);
  const Tensor zeros = Zeros({queries, 4 / queries, 1}, DType::kFloat64);
  const Function f = [&](const Tensors& x) {
    return Attention(zeros, Zeros({3, 1, 1}, DType::kFloat64), x[0],
                     {.bias = Reshape(bias, {-1, queries, 3})});
  };
  OnEachInstructionSet([&] {
    const Tensors all =
        FirstOrder(f, {Constant<double>({1, 2, 6}, {3, 1, 1})}, zeros + 1);
    CHECK_THAT(all[0], HasValues({3.5, 1.5, 3, kNan}));
    CHECK_THAT(all[1], HasValues({kNan, kNan, 0.5 + 1.0 / 3}));
  });
}

// The most bytes in large blocks that `run` adds.
int64_t PeakBytes(const Callable<void()>& run) {
  internal::pool::ResetPeak();
  const int64_t before = internal::pool::CurrentUsage().large;
  run();
  return internal::pool::CurrentUsage().large_peak - before;
}

TEST_CASE("Attention's memory is linear in the length", "[attention][memory]") {
  const ScopedThreads threads(2);
  using Step = Callable<Tensor(const Tensor&)>;
  const Step gradient = Grad([](const Tensor& x) {
    const Tensor bias = Reshape(Sum(x, {1, 2}), {-1});
    return Sum(
        Attention(x, x, x, {.causal = true, .mask = bias < 3, .bias = bias}));
  });
  const Step traced = [&](const Tensor& x) { return Trace(gradient)(x); };
  const Step mapped = [&](const Tensor& x) {
    return Vmap(gradient)(ExpandDims(x, 0));
  };
  for (const Step& step : {gradient, traced, mapped}) {
    const Tensor shorter = Wave({1024, 1, 16}, 1, DType::kFloat32);
    const Tensor longer = Wave({4096, 1, 16}, 1, DType::kFloat32);
    const int64_t bytes = PeakBytes([&] { step(longer); });
    CHECK(bytes < 5 * PeakBytes([&] { step(shorter); }));
    CHECK(bytes < int64_t{4096} * 4096 * 4 / 6);
  }
}

TEST_CASE("Attention reads slices of a packed projection in place",
          "[attention]") {
  const Tensor packed = Wave({64, 32, 192}, 1, DType::kFloat32);
  const auto attend = [&] {
    Tensors parts = Split(packed, 3, -1);
    for (Tensor& part : parts) part = Reshape(part, {64, 32, 4, 16});
    return Attention(parts[0], parts[1], parts[2]);
  };
  const ScopedThreads threads(1);
  CHECK(PeakBytes(attend) < attend().size() * 4 * 3 / 2);
}

TEST_CASE("Grouped keys and values are not copied", "[attention][memory]") {
  const ScopedThreads threads(1);
  const Tensor cache = Wave({1024, 2, 64}, 1, DType::kFloat32);
  const Tensor query = Wave({1, 16, 64}, 2, DType::kFloat32);
  const auto loss = [&](const Tensor& x) {
    return Sum(Attention(query, x, x));
  };
  CHECK(PeakBytes([&] { loss(cache); }) < cache.size() * 4);
  CHECK(PeakBytes([&] { Grad(loss)(cache); }) < 4 * cache.size() * 4);
}

TEST_CASE("Attention's type follows from unknown sizes", "[attention]") {
  const TensorSpec keys = {DType::kFloat32, {kUnknownDim, kUnknownDim, 4, 8}};
  const auto f = [](const Tensors& x) {
    return Attention(x[0], x[1], x[1], {.causal = true});
  };
  CHECK(InferTypes(f, {{DType::kFloat32, {kUnknownDim, 5, 4, 8}}, keys}) ==
        std::vector<TensorSpec>{{DType::kFloat32, {kUnknownDim, 5, 4, 8}}});
  for (const int64_t heads : {int64_t{12}, kUnknownDim}) {
    const TensorSpec queries = {DType::kFloat32, {2, 5, heads, 8}};
    CHECK(InferTypes(f, {queries, keys}) == std::vector<TensorSpec>{queries});
  }
}

TEST_CASE("Attention says what is wrong with its arguments", "[attention]") {
  const Tensor x = Zeros({5, 2, 3});
  const auto refused = [](const Tensor& query, const Tensor& key,
                          const Tensor& value, const AttentionOptions& options,
                          const char* part) {
    CHECK_THROWS_MATCHES(Attention(query, key, value, options), Error,
                         ErrorSays({"Attention", part}));
  };
  refused(Tensor(), x, x, {}, "undefined");
  refused(Zeros({5, 3}), x, x, {}, "[..., length, heads, depth]");
  refused(Cast(x, DType::kInt32), x, x, {}, "int32");
  refused(x, x, Cast(x, DType::kFloat64), {}, "one dtype");
  refused(x, Zeros({5, 2, 4}), x, {}, "one depth");
  refused(x, x, Zeros({4, 2, 3}), {}, "one length");
  refused(x, Zeros({5, 3, 3}), x, {}, "equal or 1");
  refused(Zeros({5, 3, 3}), x, x, {}, "divides the query's");
  refused(Zeros({5, 6, 3}), x, Zeros({5, 3, 3}), {}, "one number of heads");
  refused(x, x, x, {.mask = Zeros({5, 5})}, "must be bool");
  refused(x, x, x, {.bias = Zeros({5, 5}) > 0}, "must be floating");
  refused(x, x, x, {.bias = Zeros({5, 5}, DType::kFloat64)}, "one dtype");
  refused(x, x, x, {.mask = Zeros({5, 2}) > 0}, "[2, 5, 5]");
  refused(x, x, x, {.bias = Zeros({3, 2, 5, 5})}, "[2, 5, 5]");
  refused(x, x, x, {.scale = kNan}, "finite");
}

TEST_CASE("Causal attention is told where few queries lie", "[attention]") {
  const Tensor q = Wave({6, 2, 4}, 1);
  const Tensor k = Wave({6, 2, 4}, 2);
  const Tensor v = Wave({6, 2, 3}, 3);
  const Tensor whole = Attention(q, k, v, {.causal = true});
  for (const int64_t first : {0, 3, 4}) {
    CHECK_THAT(Attention(Slice(q, 0, first, first + 2), k, v,
                         {.causal = true, .query_offset = first}),
               IsCloseTo(Slice(whole, 0, first, first + 2)));
  }
  CHECK_REFUSED(Attention(Slice(q, 0, 4, 6), k, v, {.causal = true}),
                "query_offset: 4 if the queries come last");
  CHECK_REFUSED(Attention(q, k, v, {.query_offset = 1}),
                "needs the option causal");
  CHECK_REFUSED(Attention(q, k, v, {.causal = true, .query_offset = -1}),
                "0 or more");
}

}  // namespace
}  // namespace tapeflow::testing::attention_test
