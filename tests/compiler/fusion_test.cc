#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <tuple>
#include <utility>

#include "src/backends/cpu/runtime/isa.h"
#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::fusion_test {
namespace {

TEST_CASE("Fused ops give the bits that they give alone", "[compiler]") {
  const auto f = [](In x) {
    const Tensor y = Tanh(x[0] * x[1] - 0.3) / Sqrt(Abs(x[2]) + 1) + Sin(x[0]);
    const Tensor mask = y > x[1];
    const Tensor count =
        Cast(mask, DType::kInt32) * 3 + Cast(x[0], DType::kInt32);
    return Tensors{Where(mask, Maximum(0.5, Exp(y)), 2 / Sigmoid(y)), count,
                   mask, Cast(y, DType::kFloat32) * 2,
                   Minimum(Relu(-y), y * y)};
  };
  const CpuSettingsGuard guard;
  for (const std::string& isa : internal::cpu::SupportedIsas()) {
    internal::cpu::UseIsa(isa);
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      for (const Shape& shape :
           {Shape{1, 1}, Shape{1, 3}, Shape{3, 5}, Shape{5, 7}, Shape{6, 64},
            Shape{3, 257}, Shape{700, 10}}) {
        CAPTURE(isa, dtype, shape);
        const Tensors x = {Transpose(Normal({shape[1], shape[0]}, dtype)),
                           Normal({shape[1]}, dtype),
                           Normal({shape[0], 1}, dtype)};
        ExpectClose(Trace(f)(x), f(x), 0);
      }
    }
  }
}

TEST_CASE("The zero rule holds in a fused region", "[compiler]") {
  const Tensor specials =
      Vec({0, -0.0, -3, 1e-300, -1e-300,
           std::numeric_limits<double>::infinity(), std::nan("")});
  // One pair of specials in each row, among ordinary numbers.
  const auto spread = [](T pairs) {
    return Pad(Reshape(BroadcastTo(pairs, {7, 7}), {49, 1}), {{0, 0}, {0, 63}},
               {.value = 2});
  };
  const auto f = [](In x) {
    return Tensors{1 / ChainMul(x[0], x[1]), 1 / ChainMul(x[0], 0)};
  };
  const Tensors x = {spread(specials), spread(Reshape(specials, {7, 1}))};
  ExpectClose(Trace(f)(x), f(x), 0);
}

// Enough products for a region to try them without the zero rule.
Tensor Products(Tensor g, T partial) {
  for (int i = 0; i < 9; ++i) g = ChainMul(g, partial) - g / 2;
  return g;
}

TEST_CASE("The zero rule holds wherever a region's products lead",
          "[compiler]") {
  const FlatFunction functions[] = {
      [](In x) { return Tensors{Products(x[0], x[1])}; },
      [](In x) { return Tensors{Sum(Products(x[0], x[1]))}; },
      [](In x) { return Tensors{Max(Products(x[0], x[1]), {1})}; },
      [](In x) { return Tensors{Products(x[0], x[1]) == 0}; },
      // The comparison would hide a NaN from the products after it.
      [](In x) {
        const Tensor sign = Where(ChainMul(x[0], x[1]) == 0, x[0] + 1, -1);
        return Tensors{Products(sign, x[2])};
      },
      // A broadcast, and an input that the region could write over.
      [](In x) {
        return Tensors{CumSum(Products(CumSum(x[0], 1) * x[2], x[1]), 1)};
      },
      [](In x) {
        const auto step = [&](T g, T index) {
          const Tensor partial = Where(index == 200, x[1], Tanh(x[1]));
          return std::pair(Products(Tanh(g), partial), std::tuple());
        };
        return Tensors{Scan(step, x[0], 300).first};
      }};
  const CpuSettingsGuard guard;
  internal::cpu::UseIsa(GENERATE(from_range(internal::cpu::SupportedIsas())));
  for (const Shape& shape : {Shape{1, 3}, Shape{5, 7}, Shape{130, 33}}) {
    // Only the last row meets an infinity, and its gradients are zeros.
    const Tensor is_last = Reshape(Arange(shape[0]) == shape[0] - 1, {-1, 1});
    const Tensors finite = {Normal(shape), Normal(shape), Normal({shape[1]})};
    const Tensors infinite = {
        Where(is_last, 0, finite[0]),
        Where(is_last, std::numeric_limits<double>::infinity(), finite[1]),
        finite[2]};
    for (const FlatFunction& f : functions) {
      const bool loops = &f == &functions[6];
      if (loops && shape[0] > 5) continue;
      CAPTURE(shape, &f - functions);
      const auto traced = Trace(f);
      for (const Tensors& x : {finite, infinite, finite}) {
        const Tensors y = traced(x);
        CHECK(!Any(IsNan(Cast(y[0], DType::kFloat64))).item<bool>());
        ExpectClose(y, f(x), &f == &functions[1] ? 256 : 0);
      }
    }
  }
}

TEST_CASE("Reductions along any axes are fused", "[compiler]") {
  const auto f = [](In x) {
    const Tensor y = Exp(x[0]) * x[1];
    return Tensors{Sum(y),
                   Sum(y, {0}),
                   Sum(y * y, {0, 1}),
                   Max(y, {2}),
                   Min(y + 1),
                   Sum(y, {1}),
                   Any(y > 2, {0, 2}, {.keep_dims = true})};
  };
  for (const Shape& shape :
       {Shape{2, 3, 5}, Shape{301, 7, 13}, Shape{40, 4, 128}}) {
    CAPTURE(shape);
    CHECK(Compiled(f, {Normal(shape), Normal({shape[1], 1})}).nodes().size() ==
          1);
  }
}

TEST_CASE("E115: fused float32 sums stay accurate", "[compiler]") {
  const auto f = Trace([](T x, T b) {
    return std::pair(Sum(x * b + 0.1, {0}), Sum(x * b + 0.1));
  });
  const auto [columns, all] = f(Zeros({4'000'000, 2}), Ones({2}));
  CHECK_THAT(columns, HasValues({4e5, 4e5}, 2e-6));
  CHECK_THAT(all, HasValues({8e5}, 2e-6));
}

TEST_CASE("A long sum over several outer loops keeps its terms apart",
          "[compiler]") {
  const auto f = Trace([](T x, T y) { return Sum(x * y + 0.1, {0, 1, 2}); });
  const Tensor x = Zeros({16, 1, 70, 64});
  const Tensor y = Ones({70, 1, 64});
  CHECK_THAT(Mean(f(x, y)), HasValues({7840}, 1e-6));
  CHECK(ListLoops(f.GraphFor(x, y)).find("[64 i1 + i3] Add=") !=
        std::string::npos);
}

TEST_CASE("Forward and backward run in one kernel", "[compiler]") {
  const auto loss = [](T rate, T normals) {
    Tensor price = Scalar(1.0);
    for (const Tensor& z : Unstack(normals)) price = price * Exp(Sin(rate) * z);
    return Cos(rate) * Mean(Maximum(price - 1, 0));
  };
  const TracedGraph graph =
      Compiled([&](In x) { return Tensors{Grad(loss)(x[0], x[1])}; },
               {Scalar(0.1), Normal({5, 9001})});
  for (const TracedGraph::Node& node : graph.nodes()) {
    if (node.op() == "Slice" || node.op() == "Reshape") continue;
    for (const int32_t output : node.outputs())
      CHECK(graph.values()[output].type.shape.empty());
  }
}

TEST_CASE("Short axes are unrolled, so that pairs are never stored",
          "[compiler]") {
  const auto energy = [](In x) {
    const Tensor distances =
        Sqrt(Sum(Square(ExpandDims(x[0], 1) - x[0]), {-1}) + 0.1);
    return Sum(Exp(-distances));
  };
  const TracedGraph graph = Compiled(Grad(energy), {Normal({150, 3})});
  for (const TracedGraph::Node& node : graph.nodes()) {
    for (const int32_t output : node.outputs())
      CHECK(graph.values()[output].type.shape.num_elements() <= 450);
  }
}

TEST_CASE("A fused sum stays accurate along loops that cannot merge",
          "[compiler]") {
  const auto f = Trace(
      [](T a, T b, T c, T d) { return Sum(a * b * c * d + 0.1, {0, 1, 2}); });
  CHECK_THAT(
      f(Zeros({100, 1, 1, 1}), Ones({90, 1, 1}), Ones({110, 1}), Ones({8})),
      IsCloseTo(Full({8}, 99000.0F), 1e-5));
}

TEST_CASE("The loops of a region can be printed", "[compiler]") {
  const TracedGraph graph = Trace([](T x, T b) {
                              return Sum(x * b, {1});
                            }).GraphFor(Normal({20, 64}), Normal({64}));
  CHECK(ListLoops(graph.Optimized({.fuse = false})).empty());
  CHECK(ListLoops(graph) ==
        "Fused(in0: float64[20, 64], in1: float64[64]) -> out0: float64[20]\n"
        "  out0 = 0\n"
        "  for i0 < 20:\n"
        "    for i1 < 64, in lanes:\n"
        "      v0: float64 = in0[64 i0 + i1]\n"
        "      v1: float64 = in1[i1]\n"
        "      v2: float64 = Mul(v0, v1)\n"
        "      out0[i0] Add= v2\n");
}

TEST_CASE("A very long region is right", "[compiler]") {
  const auto f = [](In x) {
    Tensor y = x[0];
    Tensor total = Scalar(0.0);
    for (int i = 0; i < 1500; ++i) {
      y = Tanh(y * x[1] + 0.1);
      if (i % 3 == 0) total = total + Sum(y);
    }
    return Tensors{y, total};
  };
  CHECK(CountOf(Compiled(f, {Normal({5}), Normal({5})}), "Fused") <= 2);
}

TEST_CASE("A product takes its readers as an epilogue", "[compiler]") {
  for (const int64_t rows : {100, 777}) {
    for (const bool transposed : {false, true}) {
      CAPTURE(rows, transposed);
      const auto f = [&](In x) {
        const Tensor y =
            Relu(MatMul(x[0], x[1], {.transpose_a = transposed}) + x[2]);
        return Tensors{y, Sum(y, {1}), Sum(y)};
      };
      CHECK(Compiled(f, {transposed ? Normal({9, rows}) : Normal({rows, 9}),
                         Normal({9, 131}), Normal({131})})
                .nodes()
                .size() == 1);
    }
  }
}

TEST_CASE("An epilogue may have edges along either axis", "[compiler]") {
  const Tensors x = {Normal({777, 9}), Normal({9, 131}), Normal({777, 131})};
  for (const int64_t axis : {0, 1}) {
    Compiled(
        [&](In in) {
          const Tensor y = MatMul(in[0], in[1]) * Roll(in[2], 1, axis);
          return Tensors{y, Sum(y, {0})};
        },
        x);
  }
}

TEST_CASE("A mask outlasts the value that an output writes over",
          "[compiler]") {
  const Tensor start = Normal({4096});
  const Tensor w = Variable(start + 0);
  const auto step = [&] {
    const Tensor was_positive = w > 0;
    const Tensor negated = -w;
    Assign(w, negated);
    const Tensor sine = Sin(negated);
    return Where(!was_positive, sine, negated);
  };
  const Tensor expected = step();
  Assign(w, start + 0);
  ExpectClose({Trace(step)()}, {expected}, 0);
}

TEST_CASE("A short sum of zeros has the sign that it has alone", "[compiler]") {
  const auto f = [](In x) {
    return Tensors{1 / Sum(-x[0], {1}), 1 / MatMul(-x[0], Abs(x[1]))};
  };
  for (const int64_t terms : {1, 3}) {
    CAPTURE(terms);
    const Tensors x = {Zeros({16, terms}), Ones({terms, 2})};
    ExpectClose(Trace(f)(x), f(x), 0);
  }
}

TEST_CASE("A region is given only the part of an argument that it reads",
          "[compiler]") {
  const auto f = [](In x) { return Tensors{Tanh(Slice(x[0], 0, 5, 6)) + 1}; };
  CHECK(CountOf(
            Compiled(f, {BroadcastTo(Normal({100}), {int64_t{1} << 40, 100})}),
            "Slice") == 1);
}

TEST_CASE("An epilogue does not overwrite what it has yet to read",
          "[compiler]") {
  const Tensors x = {Normal({777, 9}), Normal({9, 131}), Normal({777, 131})};
  for (const bool fuse : {false, true}) {
    Compiled(
        [](In in) {
          const Tensor kept = CumSum(in[2]);
          const Tensor dying = CumSum(kept, 0);
          const Tensor y = MatMul(in[0], in[1]);
          const Tensor first = Sin(y) + dying;
          return Tensors{CumSum(first), CumSum(Erf(first) * y + kept),
                         CumSum(kept - Flip(kept, {0}))};
        },
        x, fuse);
    Compiled(
        [](In in) {
          return Tensors{CumSum(MatMul(in[0], in[1]) * CumSum(in[2]))};
        },
        x, fuse);
  }
}

TEST_CASE("The gradient of a split is one join", "[compiler]") {
  const auto gradient = Grad([](T x) {
    const Tensors parts = Split(x, {2, 1, 0, 3}, 1);
    return Sum(Sin(parts[0])) + Sum(Exp(parts[3]));
  });
  const Tensor x = Normal({4, 6});
  const TracedGraph traced = Trace(gradient).GraphFor(x);
  CHECK(CountOf(traced, "Concat") == 1);
  CHECK(CountOf(traced, "Unslice") == 0);
  CHECK(CountOf(Compiled([&](In in) { return Tensors{gradient(in[0])}; }, {x}),
                "Split") == 0);
}

TEST_CASE("The smallest cluster worth fusing can be set", "[compiler]") {
  const TracedGraph graph =
      Trace([](T x) { return Exp(Sin(x) + 1); }).GraphFor(Normal({9}));
  CHECK(CountOf(graph.Optimized({.min_cluster_size = 3}), "Fused") == 1);
  CHECK(CountOf(graph.Optimized({.min_cluster_size = 4}), "Fused") == 0);
  CHECK(CountOf(graph.Optimized({.fuse = false}), "Fused") == 0);
}

TEST_CASE("A large batch runs in blocks of rows, on any threads",
          "[compiler][threads]") {
  const auto step = [](In x) {
    const auto loss = [&](In w) {
      const Tensor hidden = Tanh(MatMul(CumSum(x[2]), w[0]));
      const Tensor logits =
          MatMul(hidden - Mean(hidden, {1}, {.keep_dims = true}), w[1]);
      return std::pair(Mean(SoftmaxCrossEntropy(logits, x[3])),
                       Softmax(logits));
    };
    const auto [result, gradients] = ValueAndGrad(loss)(Tensors{x[0], x[1]});
    return Tensors{result.first, result.second - Mean(result.second, {0}),
                   gradients[0], gradients[1]};
  };
  for (const int threads : {1, 2, 3}) {
    const ScopedThreads scope(threads);
    const Tensors x = {Normal({7, 40}) / 4, Normal({40, 5}), Normal({3001, 7}),
                       RandomInteger(0, 5, {3001})};
    CHECK(CountOf(Compiled(step, x), "RowBlocks") == 1);
    ExpectClose(Trace(step)(x), Trace(step)(x), 0);
  }
}

}  // namespace
}  // namespace tapeflow::testing::fusion_test
