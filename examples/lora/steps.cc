#include "examples/lora/steps.h"

namespace lora {

Step TrainingStep(const LanguageModel& model, const Adapter& adapter,
                  double learning_rate) {
  const tapeflow::optim::AdamW adam(adapter, {.learning_rate = learning_rate});
  return [&model, adapter, adam](const Tensor& tokens) {
    const auto loss_of = [&](const Adapter& trained) {
      const Tensor logits = model.Logits(trained, Slice(tokens, 1, 0, -1));
      return Mean(
          SoftmaxCrossEntropy(logits, Slice(tokens, 1, 1, tokens.shape()[1])));
    };
    const auto [loss, gradients] = tapeflow::ValueAndGrad(loss_of)(adapter);
    adam.Step(gradients, loss);
    return loss;
  };
}

Step DecodingStep(const LanguageModel& model, const Adapter& adapter,
                  int64_t capacity) {
  const Cache cache(model.config(), capacity);
  return [&model, adapter, cache](const Tensor& tokens) {
    return model.NextLogits(adapter, tokens, cache);
  };
}

}  // namespace lora
