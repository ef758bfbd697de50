// What ONNX's own tests of the layers leave out: derivatives, the modes that
// they skip, and nodes that break the rules.

#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "tests/io/onnx/model_builder.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::onnx::layers_test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor Normal(const Shape& shape) {
  return RandomNormal(shape, {.dtype = DType::kFloat64});
}

Tensor Row(std::initializer_list<double> values) {
  return Reshape(Vec(values), {1, 1, -1});
}

struct Layer {
  std::string op;
  Tensors inputs;
  Attributes attributes = {};
};

TEST_CASE("ONNX's layers have derivatives", "[onnx]") {
  SetSeed(1);
  const Tensor image = Normal({1, 2, 3, 4});
  const Tensor steps = Normal({3, 2, 2});
  const Tensor lengths = Constant<int32_t>({3, 1});
  const std::vector<Layer> layers = {
      {"Conv",
       {image, Normal({2, 1, 2, 2}), Normal({2})},
       {{"group", 2}, {"auto_pad", "SAME_LOWER"}}},
      {"ConvTranspose",
       {image, Normal({2, 2, 1, 2})},
       {{"group", 2}, {"pads", {1, 0, 0, 1}}}},
      {"MaxPool", {image}, {{"kernel_shape", {2, 2}}, {"dilations", {1, 2}}}},
      {"AveragePool",
       {image},
       {{"kernel_shape", {2, 2}},
        {"pads", {1, 0, 0, 1}},
        {"count_include_pad", 1}}},
      {"LpPool", {image}, {{"kernel_shape", {2, 2}}, {"p", 3}}},
      {"LRN", {image}, {{"size", 2}, {"alpha", 0.5}}},
      {"LayerNormalization",
       {image, Normal({3, 4}), Normal({4})},
       {{"axis", 2}}},
      {"Selu", {image}},
      {"Attention",
       {image, Normal({1, 1, 3, 4}), Normal({1, 1, 3, 2})},
       {{"softcap", 2.0}, {"is_causal", 1}}},
      {"GRU", {steps, Normal({1, 6, 2}), Normal({1, 6, 2})}},
      {"LSTM",
       {steps, Normal({2, 4, 2}), Normal({2, 4, 1}), {}, lengths},
       {{"direction", "bidirectional"}}},
      {"SoftmaxCrossEntropyLoss",
       {steps, Constant<int64_t>({0, 1, 9, 0, 1, 1}, {3, 2})},
       {{"ignore_index", 9}}}};
  for (const Layer& layer : layers) {
    CAPTURE(layer.op);
    const CheckReport report = CheckGradients(
        [&](const Tensors& x) {
          return RunNode(layer.op, x, layer.attributes, 23)[0];
        },
        layer.inputs);
    CAPTURE(report);
    CHECK(report.ok());
  }
}

TEST_CASE("A pooling never chooses its padding", "[onnx]") {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  const Tensors y = RunNode(
      "MaxPool", {Reshape(Vec({-kInf, -kInf, 1, std::nan("")}), {1, 2, 2})},
      {{"kernel_shape", {2}}, {"pads", {1, 0}}}, 21, 2);
  CHECK_THAT(y[0], HasValues({-kInf, -kInf, 1, std::nan("")}));
  CHECK_THAT(y[1], HasValues({0, 0, 2, 3}));
}

TEST_CASE("An average counts the padding but not what ceil_mode adds",
          "[onnx]") {
  CHECK_THAT(RunNode("AveragePool", {Row({3, 6, 9, 12, 15})},
                     {{"kernel_shape", {3}},
                      {"strides", {2}},
                      {"pads", {1, 0}},
                      {"ceil_mode", 1},
                      {"count_include_pad", 1}})[0],
             HasValues({3, 9, 13.5}));
}

TEST_CASE("A short sequence runs backward from its own end", "[onnx]") {
  const Tensor one = Ones({1, 1, 1}, DType::kFloat64);
  const Tensors y = RunNode("RNN",
                            {Reshape(Vec({1, 2, 4}), {3, 1, 1}),
                             one,
                             one,
                             {},
                             Constant<int32_t>({2})},
                            {{"direction", "reverse"},
                             Attribute::Strings("activations", {"Affine"}),
                             Attribute::Floats("activation_alpha", {10})},
                            21, 2);
  CHECK_THAT(y[0], HasValues({210, 20, 0}));
  CHECK_THAT(y[1], HasValues({210}));
  CHECK_REFUSED(RunNode("RNN", {one, one, one, {}, Constant<int32_t>({2})}),
                "lengths from 0 to 1");
}

TEST_CASE("Products of bytes are exact", "[onnx]") {
  // The first is the longest that float32 holds.
  for (const int64_t depth : {258, 259, 3001}) {
    const Tensor bytes = Full({1, depth, 1}, 255, DType::kUInt8);
    const double sum = 255.0 * 255 * static_cast<double>(depth);
    CHECK_THAT(RunNode("MatMulInteger", {SwapAxes(bytes, 1, 2), bytes})[0],
               HasValues({sum}, 0));
    CHECK_THAT(RunNode("ConvInteger", {bytes, bytes})[0], HasValues({sum}, 0));
  }
}

TEST_CASE("A mask of one key is broadcast, or from opset 24 padded", "[onnx]") {
  const Tensor keys = Zeros({1, 1, 2, 1}, DType::kFloat64);
  const Tensors inputs = {keys, keys, Reshape(Vec({1, 3}), keys.shape()),
                          Full({2, 1}, true)};
  CHECK_THAT(RunNode("Attention", inputs, {}, 23)[0], HasValues({2, 2}));
  CHECK_THAT(RunNode("Attention", inputs, {}, 24)[0], HasValues({1, 1}));
}

TEST_CASE("An early Softmax takes the trailing axes as one", "[onnx]") {
  CHECK_THAT(RunNode("Softmax", {Zeros({1, 2, 2})}, {}, 11)[0],
             HasValues({0.25, 0.25, 0.25, 0.25}));
}

TEST_CASE("Layers that break ONNX's rules are errors", "[onnx]") {
  const Tensor x = Normal({1, 2, 4});
  const Tensor filters = Normal({2, 2, 3});
  CHECK_REFUSED(RunNode("Conv", {x, Normal({2, 2})}), "Conv",
                "weights of shape");
  CHECK_REFUSED(RunNode("Conv", {x, filters, Normal({1})}), "input 2", "[2]");
  CHECK_REFUSED(RunNode("Conv", {x, filters}, {{"strides", {0}}}), "strides");
  CHECK_REFUSED(RunNode("ConvTranspose", {x, filters}, {{"group", 0}}),
                "group");
  CHECK_REFUSED(RunNode("ConvTranspose", {x, filters}, {{"pads", {4, 4}}}),
                "crop");
  CHECK_REFUSED(RunNode("MaxPool", {x}, {{"kernel_shape", {5}}}),
                "does not fit");
  CHECK_REFUSED(RunNode("MaxPool", {x}, {{"kernel_shape", {1, 1}}}),
                "kernel_shape");
  CHECK_REFUSED(RunNode("GroupNormalization", {x, x, x}, {{"num_groups", 0}}),
                "num_groups");
  CHECK_REFUSED(RunNode("Attention", {x, x, x}, {{"q_num_heads", 0}}, 23),
                "q_num_heads");
  CHECK_REFUSED(
      RunNode("NegativeLogLikelihoodLoss", {x, Full({1, 4}, int64_t{-1})}),
      "-1");
}

}  // namespace
}  // namespace tapeflow::testing::onnx::layers_test
