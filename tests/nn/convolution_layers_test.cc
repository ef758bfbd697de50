#include "tests/nn/layer_testing.h"

namespace tapeflow::testing::convolution_layers_test {
namespace {

constexpr auto kCall = [](const auto& layer, const Tensor& x) {
  return layer(x);
};

TEST_CASE("Convolution layers are their ops plus a bias", "[nn]") {
  const ConvOptions options = {.stride = 2, .padding = 1, .groups = 2};
  const Tensor row = Wave(0, {2, 5, 4});
  const Tensor image = Wave(0, {1, 4, 3, 4});
  const auto plus_bias = [](const Tensor& y) {
    return IsCloseTo(y + Wave(2, {2}), 1e-12, 1e-14);
  };
  CheckLayer(WithWaves(nn::Conv1D(4, 2, 3, options, InDouble())), row, kCall,
             plus_bias(Conv1D(row, Wave(1, {3, 2, 2}), options)));
  CheckLayer(WithWaves(nn::ConvTranspose1D(4, 2, 3, options, InDouble())), row,
             kCall,
             plus_bias(ConvTranspose1D(row, Wave(1, {3, 2, 2}), options)));
  CheckLayer(WithWaves(nn::Conv2D(4, 2, {3, 2}, options, InDouble())), image,
             kCall, plus_bias(Conv2D(image, Wave(1, {3, 2, 2, 2}), options)));
  CheckLayer(WithWaves(nn::ConvTranspose2D(4, 2, 2, options, InDouble())),
             image, kCall,
             plus_bias(ConvTranspose2D(image, Wave(1, {2, 2, 2, 2}), options)));
}

TEST_CASE("A trace tells layers apart by their options", "[nn]") {
  const auto call = Trace(kCall);
  const Tensor x = Ones({1, 8, 1});
  CHECK(call(nn::Conv1D(1, 1, 2), x).size() == 7);
  CHECK(call(nn::Conv1D(1, 1, 2, {.stride = 2}), x).size() == 4);
}

TEST_CASE("Convolution layers refuse bad sizes", "[nn]") {
  CHECK_THROWS_MATCHES(nn::Conv1D(2, 2, {3, 3}), Error,
                       ErrorSays({"Conv1D", "one size"}));
  CHECK_THROWS_MATCHES(nn::Conv2D(3, 4, 3, {.groups = 2}), Error,
                       ErrorSays({"Conv2D", "groups must divide"}));
  CHECK_THROWS_MATCHES(nn::Conv2D(3, 4, 0), Error,
                       ErrorSays({"Conv2D", "[0, 0, 3, 4]"}));
  CHECK_THROWS_MATCHES(
      nn::Conv2D(4, 2, 1, {.groups = 2})(Ones({1, 5, 5, 3})), Error,
      ErrorSays({"Conv2D: the layer", "4 channels", "float32[1, 5, 5, 3]"}));
  CHECK_THROWS_MATCHES(
      nn::ConvTranspose1D(4, 2, 1)(Wave(0, {1, 5, 4})), Error,
      ErrorSays({"ConvTranspose1D: the layer", "a float32 input"}));
}

}  // namespace
}  // namespace tapeflow::testing::convolution_layers_test
