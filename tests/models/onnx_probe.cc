// Runs an ONNX model for check_onnx_models.py.
//
//   onnx-probe MODEL RESULTS INPUTS...
//
// For INPUTS number i, RESULTS gets "i.eager.NAME" and "i.traced.NAME" for each
// output. If those inputs have a "cotangent" for the first output, it also gets
// "i.gradient.NAME" for each input and for each weight, and
// "i.primal.NAME" for each output as the gradient's graph computed it. Then
// each weight is halved, and the last inputs give "halved.eager.NAME" and
// "halved.traced.NAME".

#include <tapeflow/onnx.h>

#include <cstdio>
#include <exception>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace tapeflow::onnx_probe {
namespace {

using Named = std::map<std::string, Tensor>;

void Record(const std::string& prefix, const Named& tensors, Named& results) {
  for (const auto& [name, tensor] : tensors) results[prefix + name] = tensor;
}

Named OutputsAndGradients(const OnnxModel& model, const Named& inputs,
                          const Tensor& cotangent) {
  const auto loss = [&](const OnnxModel& own, const Named& x) {
    const Named outputs = own(x);
    return std::pair(Sum(outputs.at(own.outputs()[0].name) * cotangent),
                     outputs);
  };
  const auto [value, gradients] =
      Trace(ValueAndGrad<0, 1>(loss))(model, inputs);
  const auto& [by_model, by_inputs] = gradients;
  Named results;
  Record("primal.", value.second, results);
  Record("gradient.", by_model.weights, results);
  Record("gradient.", by_inputs, results);
  return results;
}

void Probe(const std::vector<std::string>& words) {
  if (words.size() < 3)
    throw std::runtime_error("expected MODEL RESULTS INPUTS...");
  const OnnxModel model = LoadOnnx(words[0]);
  const auto traced = Trace([&](const Named& inputs) { return model(inputs); });
  Named results;
  Named inputs;
  for (size_t i = 2; i < words.size(); ++i) {
    const std::string number = std::to_string(i - 2);
    inputs = LoadAll(words[i]);
    if (const auto cotangent = inputs.extract("cotangent"))
      Record(number + ".",
             OutputsAndGradients(model, inputs, cotangent.mapped()), results);
    Record(number + ".eager.", model(inputs), results);
    Record(number + ".traced.", traced(inputs), results);
  }
  for (const auto& [name, weight] : model.weights) Assign(weight, weight / 2);
  Record("halved.traced.", traced(inputs), results);
  Record("halved.eager.", model(inputs), results);
  SaveAll(words[1], results);
}

}  // namespace
}  // namespace tapeflow::onnx_probe

int main(int argc, char** argv) try {
  tapeflow::onnx_probe::Probe({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "onnx-probe: %s\n", error.what());
  return 1;
}
