#include "tapeflow/io/saved_function.h"

#include <functional>
#include <utility>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/io/functions/function_file.h"
#include "src/io/functions/stand_ins.h"

namespace tapeflow {
namespace internal {
namespace {

using Tensors = std::vector<Tensor>;

constexpr const char* kName = "LoadedFunction";

void CheckType(const char* what, size_t i, const Tensor& given,
               const TensorType& saved) {
  if (given.defined() && given.type() == saved) return;
  Fail(kName, what, " ", i, " is ",
       given.defined() ? Text(given.type()) : "undefined",
       ", but the function was saved for ", saved);
}

// What a loaded function traces. A call with other types traces again, so the
// checks here cover every call and cost a warm one nothing.
struct LoadedBody {
  Tensors operator()(const Tensors& stand_ins, const Tensors& inputs) const {
    const Tensors arguments = CheckedInputs(inputs);
    StandIns replacements;
    for (size_t i = 0; i < stand_ins.size(); ++i) {
      if (!stand_ins[i].defined()) continue;
      CheckType("variable", i, stand_ins[i], variables[i].type());
      replacements[&variables[i].handle()] = stand_ins[i];
    }
    return ReplayWithStandIns(graph.graph(), arguments, replacements);
  }

  Tensors CheckedInputs(Tensors inputs) const {
    const Graph& saved = graph.graph();
    if (inputs.size() != saved.inputs.size())
      Fail(kName, "takes ", saved.inputs.size(), " inputs, got ",
           inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Graph::Value& value = saved.values[saved.inputs[i]];
      CheckType("input", i, inputs[i], value.type);
      if (!value.is_variable) inputs[i] = Snapshot(inputs[i]);
    }
    return inputs;
  }

  TracedGraph graph;
  Tensors variables;
};

}  // namespace
}  // namespace internal

using internal::Tensors;

struct LoadedFunction::State {
  TracedGraph graph;
  Tensors variables;
  std::vector<TensorType> input_types;
  Traced<std::function<Tensors(const Tensors&, const Tensors&)>> traced;
};

std::vector<Tensor> LoadedFunction::operator()(
    absl::Span<const Tensor> inputs) const {
  return state_->traced(Tensors(), Tensors(inputs.begin(), inputs.end()));
}

std::vector<Tensor> LoadedFunction::CallWith(
    absl::Span<const Tensor> variables, absl::Span<const Tensor> inputs) const {
  if (variables.size() != state_->variables.size()) {
    internal::Fail(internal::kName, "has ", state_->variables.size(),
                   " variables, got ", variables.size());
  }
  return state_->traced(Tensors(variables.begin(), variables.end()),
                        Tensors(inputs.begin(), inputs.end()));
}

const std::vector<TensorType>& LoadedFunction::input_types() const {
  return state_->input_types;
}

const std::vector<Tensor>& LoadedFunction::variables() const {
  return state_->variables;
}

const TracedGraph& LoadedFunction::graph() const { return state_->graph; }

void SaveFunction(const std::string& path, const TracedGraph& graph) {
  internal::NamingFile("SaveFunction", path, [&] {
    internal::WriteFunctionFile(
        path, internal::EncodeFunction(graph.graph_as_traced()));
  });
}

LoadedFunction LoadFunction(const std::string& path, TraceOptions options) {
  auto [graph, variables] = internal::NamingFile("LoadFunction", path, [&] {
    if (internal::thread_state.tracer != nullptr) {
      throw Error(ErrorCode::kFailedPrecondition,
                  "a function cannot be loaded while tracing. Load it first, "
                  "and capture it");
    }
    return internal::DecodeFunction(internal::ReadFunctionFile(path));
  });
  // A file holds no C++ value that could change.
  options.recheck = false;
  std::vector<TensorType> input_types;
  input_types.reserve(graph.inputs.size());
  for (const internal::ValueId id : graph.inputs)
    input_types.push_back(graph.values[id].type);
  const TracedGraph shared(
      std::make_shared<const internal::Graph>(std::move(graph)));
  return LoadedFunction(
      std::make_shared<const LoadedFunction::State>(LoadedFunction::State{
          shared,
          variables,
          std::move(input_types),
          {internal::LoadedBody{shared, variables}, std::move(options)}}));
}

}  // namespace tapeflow
