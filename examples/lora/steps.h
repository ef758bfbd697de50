// A step of training and a step of generation. Each is eager until it is passed
// to Trace, and the model must outlive it.

#ifndef TAPEFLOW_EXAMPLES_LORA_STEPS_H_
#define TAPEFLOW_EXAMPLES_LORA_STEPS_H_

#include <cstdint>
#include <functional>

#include "examples/lora/model.h"

namespace lora {

using Step = std::function<Tensor(const Tensor& tokens)>;

// Takes [batch, length + 1] tokens, moves the adapter toward predicting each
// from those before it, and gives the mean loss.
Step TrainingStep(const LanguageModel& model, const Adapter& adapter,
                  double learning_rate);

// Takes the next [1, length] tokens of one sequence of up to `capacity`, and
// gives the logits of the token after them.
Step DecodingStep(const LanguageModel& model, const Adapter& adapter,
                  int64_t capacity);

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_STEPS_H_
