#ifndef TAPEFLOW_TESTS_COMPILER_COMPILER_TESTING_H_
#define TAPEFLOW_TESTS_COMPILER_COMPILER_TESTING_H_

#include <string_view>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/cpu_settings.h"

namespace tapeflow::testing {

using Tensors = std::vector<Tensor>;
using FlatFunction = Callable<Tensors(const Tensors&)>;
using T = const Tensor&;
using In = const Tensors&;

Tensor Normal(absl::Span<const int64_t> shape, DType dtype = DType::kFloat64);

// Each tensor is within `epsilons` of the largest element of them all.
void ExpectClose(const Tensors& actual, const Tensors& expected,
                 double epsilons = 256);

// Checks the compiled function, cold and warm, against the eager one, and gives
// its graph after the passes.
TracedGraph Compiled(const FlatFunction& f, const Tensors& x, bool fuse = true);

int64_t CountOf(const TracedGraph& graph, std::string_view op);

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_COMPILER_COMPILER_TESTING_H_
