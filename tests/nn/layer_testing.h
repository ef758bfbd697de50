#ifndef TAPEFLOW_TESTS_NN_LAYER_TESTING_H_
#define TAPEFLOW_TESTS_NN_LAYER_TESTING_H_

#include <string>
#include <utility>

#include "tapeflow/tapeflow.h"
#include "tests/pytorch/named_values.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing {

inline nn::WeightOptions InDouble() { return {.dtype = DType::kFloat64}; }

// Makes the layer's tensors waves of phase 1, 2, ...
template <class Layer>
Layer WithWaves(Layer layer) {
  double phase = 0;
  ForEachLeaf([&](const Tensor& x) { Assign(x, Wave(++phase, x.shape())); },
              layer);
  return layer;
}

// Checks call(layer, x), eager and traced, and its derivatives by both.
template <class Layer, class Call>
void CheckLayer(const Layer& layer, const Tensor& x, Call call,
                const FaultMatcher<Tensor>& is_expected) {
  CHECK_THAT(call(layer, x), is_expected);
  CHECK_THAT(Trace(call)(layer, x), is_expected);
  const auto f = [&](const std::vector<Tensor>& leaves) {
    return Sum(Sin(call(internal::Unflatten(layer, leaves), leaves.back())));
  };
  const std::vector<Tensor> leaves = internal::Flatten(std::pair(layer, x));
  const CheckReport report = CheckGradients(f, leaves);
  INFO(report);
  CHECK(report.ok());
  CHECK_THAT(Joined(Trace(Grad(f))(leaves)),
             IsCloseTo(Joined(Grad(f)(leaves)), 1e-10, 1e-12));
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_NN_LAYER_TESTING_H_
