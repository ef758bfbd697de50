// Runs an ONNX model for check_onnx_models.py.
//
//   onnx-probe MODEL RESULTS INPUTS...
//
// For INPUTS number i, RESULTS gets "i.eager.NAME" and "i.traced.NAME" for each
// output. If those inputs have a "cotangent" for the first output, it also gets
// "i.gradient.NAME" for the first input and for each weight. Then each weight
// is halved, and the last inputs give "halved.eager.NAME" and
// "halved.traced.NAME".

#include <tapeflow/onnx.h>

#include <cstdio>
#include <exception>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace tapeflow::onnx_probe {
namespace {

using Named = std::map<std::string, Tensor>;

Named Gradients(const OnnxModel& model, const Named& inputs,
                const Tensor& cotangent) {
  const auto loss = [&](const OnnxModel& own, const Tensor& x) {
    return Sum(own(x)[0] * cotangent);
  };
  const std::string& name = model.inputs()[0].name;
  const auto [by_weights, by_input] =
      Trace(Grad<0, 1>(loss))(model, inputs.at(name));
  Named gradients = by_weights.weights;
  gradients[name] = by_input;
  return gradients;
}

void Probe(const std::vector<std::string>& words) {
  if (words.size() < 3)
    throw std::runtime_error("expected MODEL RESULTS INPUTS...");
  const OnnxModel model = LoadOnnx(words[0]);
  const auto traced = Trace([&](const Named& inputs) { return model(inputs); });
  Named results;
  const auto record = [&](const std::string& prefix, const Named& tensors) {
    for (const auto& [name, tensor] : tensors) results[prefix + name] = tensor;
  };
  Named inputs;
  for (size_t i = 2; i < words.size(); ++i) {
    const std::string number = std::to_string(i - 2);
    inputs = LoadAll(words[i]);
    if (const auto cotangent = inputs.extract("cotangent"))
      record(number + ".gradient.",
             Gradients(model, inputs, cotangent.mapped()));
    record(number + ".eager.", model(inputs));
    record(number + ".traced.", traced(inputs));
  }
  for (const auto& [name, weight] : model.weights) Assign(weight, weight / 2);
  record("halved.traced.", traced(inputs));
  record("halved.eager.", model(inputs));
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
