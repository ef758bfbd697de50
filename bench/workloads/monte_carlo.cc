// The sensitivities of an Asian option's price: elementwise ops on long
// vectors, which measures fusion.

#include <cstdint>

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

struct Option {
  Tensor spot;
  Tensor rate;
  Tensor volatility;
  Tensor strike;
  Tensor maturity;
  TAPEFLOW_FIELDS(spot, rate, volatility, strike, maturity);
};

// `normals` is [steps, paths].
Tensor AsianCallPrice(const Option& option, const Tensor& normals) {
  const int64_t steps = normals.shape()[0];
  const Tensor dt = option.maturity / steps;
  const Tensor drift = (option.rate - 0.5 * Square(option.volatility)) * dt;
  const Tensor diffusion = option.volatility * Sqrt(dt);
  Tensor price = option.spot;
  Tensor total = Scalar(0.0);
  for (const Tensor& z : Unstack(normals)) {
    price = price * Exp(drift + diffusion * z);
    total = total + price;
  }
  return Exp(-option.rate * option.maturity) *
         Mean(Maximum(total / steps - option.strike, 0));
}

}  // namespace

Task MonteCarloTask(Mode mode, Scale scale) {
  const Option option = {.spot = Scalar(100.0),
                         .rate = Scalar(0.05),
                         .volatility = Scalar(0.2),
                         .strike = Scalar(100.0),
                         .maturity = Scalar(1.0)};
  return MakeTask(mode, Grad(AsianCallPrice), option,
                  Normal64({16, scale.Work(100'000)}));
}

}  // namespace tapeflow::bench
