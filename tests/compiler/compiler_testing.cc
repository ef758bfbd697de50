#include "tests/compiler/compiler_testing.h"

#include <algorithm>
#include <limits>

#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing {

Tensor Normal(absl::Span<const int64_t> shape, DType dtype) {
  static const Generator generator(11);
  return RandomNormal(shape, {dtype, &generator});
}

void ExpectClose(const Tensors& actual, const Tensors& expected,
                 double epsilons) {
  REQUIRE(actual.size() == expected.size());
  double scale = 1;
  double epsilon = std::numeric_limits<double>::epsilon();
  for (const Tensor& x : expected) {
    if (x.dtype() == DType::kFloat32)
      epsilon = std::numeric_limits<float>::epsilon();
    const Tensor wide = Abs(Cast(x, DType::kFloat64));
    if (x.size() > 0)
      scale =
          std::max(scale, Max(Where(IsFinite(wide), wide, 0)).item<double>());
  }
  for (size_t output = 0; output < actual.size(); ++output) {
    CAPTURE(output);
    CHECK_THAT(actual[output],
               IsCloseTo(expected[output], 0, epsilons * epsilon * scale));
  }
}

TracedGraph Compiled(const FlatFunction& f, const Tensors& x, bool fuse) {
  const auto traced = Trace(f, {.fuse = fuse});
  const Tensors expected = f(x);
  const Tensors cold = traced(x);
  ExpectClose(traced(x), expected);
  ExpectClose(cold, expected);
  return traced.GraphFor(x).Optimized({.fuse = fuse});
}

int64_t CountOf(const TracedGraph& graph, std::string_view op) {
  return std::ranges::count(graph.nodes(), op, &TracedGraph::Node::op);
}

}  // namespace tapeflow::testing
