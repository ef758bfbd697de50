#include <algorithm>
#include <memory>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/variable_handle.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/onnx/frame.h"
#include "src/io/onnx/plan.h"
#include "src/io/onnx/quoted.h"
#include "src/io/onnx/roles.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/state/require.h"
#include "tapeflow/onnx.h"

namespace tapeflow {
namespace internal::onnx {
namespace {

constexpr const char* kModel = "OnnxModel";

OnnxSpec SpecOf(const ValueInfoProto& info) {
  OnnxSpec spec;
  spec.name = info.name;
  if (const auto type = FindElementType(info.element_type))
    spec.dtype = DTypeOf(*type);
  spec.shape = Shape(info.dims, Quoted(info.name).c_str());
  spec.rank_known = info.has_shape;
  spec.axis_names = info.dim_names;
  return spec;
}

std::string ListSpecs(const std::vector<OnnxSpec>& specs) {
  std::string text = "(";
  for (const OnnxSpec& spec : specs)
    text += Text(&spec == specs.data() ? "" : ", ", spec);
  return text + ")";
}

// Drops the model's own hold on its initializers, or each weight would stay in
// memory beside its trained value.
void ReleaseInitializers(GraphProto& graph) {
  graph.initializers.clear();
  for (NodeProto& node : graph.nodes) {
    for (AttributeProto& attribute : node.attributes) {
      if (attribute.graph != nullptr) ReleaseInitializers(*attribute.graph);
    }
  }
}

class LoadedProgram final : public OnnxProgram {
 public:
  // Puts the variables in `model`.
  LoadedProgram(const std::string& path, const OnnxOptions& options,
                OnnxModel& model)
      : proto_(ReadModel(path)),
        plan_(MakePlan(proto_, options.generator.has_value())),
        options_{options.max_iterations, options.generator} {
    ReleaseInitializers(proto_.graph);
    for (const ValueInfoProto* input : plan_.inputs)
      inputs_.push_back(SpecOf(*input));
    for (const ValueInfoProto& output : proto_.graph.outputs)
      outputs_.push_back(SpecOf(output));
    std::vector<Role> roles;
    {
      const WithoutDeviceScope on_host;
      roles = FindRoles(plan_);
    }
    for (size_t i = 0; i < roles.size(); ++i) {
      if (roles[i] == Role::kSetting) continue;
      Initializer& stored = plan_.initializers[i];
      bool trains = roles[i] == Role::kWeight;
      if (options.trains) trains = options.trains(stored.name, trains);
      if (!trains && roles[i] == Role::kNumber) continue;
      const Tensor initial = std::exchange(stored.value, {}).tensor;
      (trains ? model.weights : model.frozen.value)[stored.name] =
          NewVariable(initial);
      parameters_.push_back({&stored, initial.type()});
    }
  }

  const std::vector<OnnxSpec>& inputs() const override { return inputs_; }
  const std::vector<OnnxSpec>& outputs() const override { return outputs_; }

  std::vector<Tensor> Run(const Named& weights, const Named& frozen,
                          absl::Span<const Tensor> inputs) const override {
    if (inputs.size() != inputs_.size()) {
      Fail(kModel, "got ", inputs.size(), " inputs, but takes ", inputs_.size(),
           ": ", ListSpecs(inputs_));
    }
    std::vector<Tensor> operands;
    operands.reserve(inputs.size() + parameters_.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      CheckInput(inputs_[i], inputs[i]);
      operands.push_back(Snapshot(inputs[i]));
    }
    for (const Parameter& parameter : parameters_)
      operands.push_back(ReadParameter(parameter, weights, frozen));
    if (weights.size() + frozen.size() != parameters_.size()) {
      Fail(kModel, "its file has ", parameters_.size(),
           " weights, but its tree has ", weights.size() + frozen.size(),
           "; keep others outside the model");
    }
    if (!AnyRagged(Borrow(operands))) return RunOn(operands);
    return MapComponents(Borrow(operands), [&](absl::Span<const Tensor> parts) {
      return RunOn(parts);
    });
  }

  Named RunByName(const Named& weights, const Named& frozen,
                  const Named& inputs) const override {
    for (const auto& [name, tensor] : inputs) {
      if (std::ranges::count(inputs_, name, &OnnxSpec::name) == 0) {
        Fail(kModel, "has no input ", Quoted(name), "; it takes ",
             ListSpecs(inputs_));
      }
    }
    std::vector<Tensor> ordered;
    for (const OnnxSpec& spec : inputs_) {
      const auto found = inputs.find(spec.name);
      if (found == inputs.end()) Fail(kModel, "needs the input ", spec);
      ordered.push_back(found->second);
    }
    std::vector<Tensor> results = Run(weights, frozen, ordered);
    Named named;
    for (size_t i = 0; i < results.size(); ++i)
      named[outputs_[i].name] = std::move(results[i]);
    return named;
  }

 private:
  // An initializer whose value is in the model's tree.
  struct Parameter {
    const Initializer* stored;
    TensorType type;
  };

  static void CheckInput(const OnnxSpec& spec, const Tensor& x) {
    if (!x.defined())
      Fail(kModel, "needs the input ", spec, ", got an undefined tensor");
    if (x.dtype() != spec.dtype ||
        (spec.rank_known && !MayEqual(x.shape(), spec.shape)))
      Fail(kModel, "needs the input ", spec, ", got ", x.type());
  }

  static Tensor ReadParameter(const Parameter& parameter, const Named& weights,
                              const Named& frozen) {
    const std::string& name = parameter.stored->name;
    const bool is_frozen = !weights.contains(name);
    const Named& holder = is_frozen ? frozen : weights;
    const auto found = holder.find(name);
    if (found == holder.end())
      Fail(kModel, "its tree lacks the weight ", Quoted(name));
    const Tensor& x = found->second;
    if (!x.defined() || x.type() != parameter.type) {
      Fail(kModel, "the weight ", Quoted(name), " must be ", parameter.type,
           ", got ", x.defined() ? Text(x.type()) : "an undefined tensor");
    }
    const Tensor value = Snapshot(x);
    return is_frozen && x.handle().level() != 0 ? StopGradient(value) : value;
  }

  // `operands` are the inputs and then the parameters.
  std::vector<Tensor> RunOn(absl::Span<const Tensor> operands) const {
    Frame frame(plan_.num_slots, options_);
    for (const Initializer& stored : plan_.initializers)
      frame[stored.slot] = stored.value;
    for (size_t i = 0; i < parameters_.size(); ++i)
      frame[parameters_[i].stored->slot] = operands[inputs_.size() + i];
    std::vector<Value> inputs;
    inputs.reserve(inputs_.size());
    for (size_t i = 0; i < inputs_.size(); ++i)
      inputs.push_back(InputValue(i, operands[i]));
    std::vector<Value> values;
    try {
      values = frame.Run(plan_.main, inputs);
    } catch (const Error& error) {
      if (typeid(error) != typeid(Error)) throw;
      FailWith(error.code(), kModel, error.what());
    }
    std::vector<Tensor> results;
    results.reserve(values.size());
    for (size_t i = 0; i < values.size(); ++i)
      results.push_back(OutputTensor(proto_.graph.outputs[i], values[i]));
    return results;
  }

  Value InputValue(size_t i, const Tensor& x) const {
    const auto type = static_cast<ElementType>(plan_.inputs[i]->element_type);
    if (!IsWidened(type)) return x;
    const auto [lowest, highest] = RangeOf(type);
    return {Require(kModel, x, x >= lowest && x <= highest,
                    Text("values that fit ", NameOf(type), " in input ", i)),
            type};
  }

  static Tensor OutputTensor(const ValueInfoProto& info, const Value& value) {
    if (!value.tensor.defined())
      Fail(kModel, "the output ", Quoted(info.name), " is no tensor");
    if (info.element_type != 0 &&
        info.element_type != static_cast<int64_t>(value.type)) {
      Fail(kModel, "the output ", Quoted(info.name), " is declared as ",
           ElementTypeName(info.element_type), ", but is ", NameOf(value.type));
    }
    return value.tensor;
  }

  ModelProto proto_;
  Plan plan_;
  RunOptions options_;
  std::vector<OnnxSpec> inputs_;
  std::vector<OnnxSpec> outputs_;
  std::vector<Parameter> parameters_;
};

}  // namespace
}  // namespace internal::onnx

OnnxModel LoadOnnx(const std::string& path_or_url, const OnnxOptions& options) {
  if (options.max_iterations.value_or(0) < 0) {
    internal::Fail("LoadOnnx", "max_iterations must not be negative, got ",
                   *options.max_iterations);
  }
  if (internal::thread_state.tracer != nullptr) {
    internal::FailWith(ErrorCode::kFailedPrecondition, "LoadOnnx",
                       "it makes variables, so call it outside the traced "
                       "function, and capture the model or pass it in");
  }
  return internal::NamingFile("LoadOnnx", path_or_url, [&] {
    OnnxModel model;
    model.program = std::make_shared<internal::onnx::LoadedProgram>(
        path_or_url, options, model);
    return model;
  });
}

}  // namespace tapeflow
