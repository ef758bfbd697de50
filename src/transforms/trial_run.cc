#include "src/transforms/trial_run.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph_equality.h"
#include "src/graph/replay.h"
#include "src/graph/text.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// A variable, and the copy that the eager run works on.
struct SandboxedVariable {
  Tensor variable, copy;
  std::string name;
};

Tensor CopyOf(std::vector<SandboxedVariable>& sandboxed, const Tensor& tensor,
              const std::string& name) {
  const Tensor& variable = StripTransparent(tensor);
  for (const SandboxedVariable& each : sandboxed) {
    if (&each.variable.handle() == &variable.handle()) return each.copy;
  }
  Tensor value;
  Execute({kReadVariable, {&variable}, {}, {&value, 1}});
  const WithoutDeviceScope no_scope;
  sandboxed.push_back({variable, DeviceOf(variable).NewVariable(value), name});
  return sandboxed.back().copy;
}

// While it lives, redirects every effect to the copy of its variable. A
// generator's state is a variable, so the two runs draw the same numbers.
class Sandbox final : public AmbientLevel {
 public:
  explicit Sandbox(std::vector<SandboxedVariable>& sandboxed)
      : sandboxed_(sandboxed) {}

  void Apply(const OpCall& call) override {
    InputList inputs(call.inputs.begin(), call.inputs.end());
    std::vector<Tensor> copies(
        std::min<size_t>(call.op.num_variables, inputs.size()));
    for (size_t i = 0; i < copies.size(); ++i) {
      if (!IsConcreteVariable(call.input(i))) continue;  // The op refuses it.
      copies[i] =
          CopyOf(sandboxed_, call.input(i), "a variable that the graph lacks");
      inputs[i] = &copies[i];
    }
    ApplyBeneath(call.With(inputs));
  }

 private:
  std::vector<SandboxedVariable>& sandboxed_;
};

template <class... Parts>
[[noreturn]] void FailToMatch(const Parts&... parts) {
  FailWith(ErrorCode::kFailedPrecondition, "Trace",
           "compare_with_eager: ", parts...,
           ". If the function captures a value that has changed since it was "
           "traced, pass that as an argument or make it a variable");
}

template <class T, class Agree>
void CompareElements(const std::string& name, const TensorType& type,
                     const std::vector<T>& traced, const std::vector<T>& eager,
                     Agree agree) {
  const auto [a, b] =
      std::mismatch(traced.begin(), traced.end(), eager.begin(), agree);
  if (a == traced.end()) return;
  const Dims index = IndexAt(type.shape, a - traced.begin());
  FailToMatch(name, " (", type, ") differs at element ", Listed{index},
              ": traced ", NumberText(*a), ", eager ", NumberText(*b));
}

// A sum in another order errs in proportion to its terms, which may cancel. So
// `absolute` is scaled by the largest element, or by 1 if that is more.
template <class T>
void CompareFloats(const std::string& name, const Tensor& traced,
                   const Tensor& eager, T relative, T absolute) {
  const std::vector<T> expected = eager.ToVector<T>();
  T scale = 1;
  for (const T value : expected) {
    if (std::isfinite(value)) scale = std::max(scale, std::abs(value));
  }
  CompareElements(
      name, traced.type(), traced.ToVector<T>(), expected, [&](T a, T b) {
        if (!std::isfinite(b))
          return a == b || (std::isnan(a) && std::isnan(b));
        return std::abs(a - b) <= relative * std::abs(b) + absolute * scale;
      });
}

void CompareOnHost(const std::string& name, const Tensor& traced,
                   const Tensor& eager) {
  if (traced.type() != eager.type())
    FailToMatch(name, " is ", traced.type(), " traced, ", eager.type(),
                " eager");
  switch (traced.dtype()) {
    case DType::kFloat32:
      return CompareFloats(name, traced, eager, 1e-4F, 1e-5F);
    case DType::kFloat64:
      return CompareFloats(name, traced, eager, 1e-10, 1e-12);
    case DType::kFloat16:
    case DType::kBFloat16: {
      const auto step = static_cast<float>(EpsilonOf(traced.dtype()));
      return CompareFloats(name, traced, eager, 4 * step, step);
    }
    case DType::kComplex64:
    case DType::kComplex128:
      return CompareOnHost(name, StackedParts(traced), StackedParts(eager));
    case DType::kBool:
    case DType::kUInt8:
    case DType::kInt32:
    case DType::kInt64:
      return CompareElements(
          name, traced.type(), Cast(traced, DType::kInt64).ToVector<int64_t>(),
          Cast(eager, DType::kInt64).ToVector<int64_t>(), std::equal_to<>());
  }
}

// A constant that the trace folded on the host is compared with every component
// of a parallel tensor.
void Compare(const std::string& name, const Tensor& traced,
             const Tensor& eager) {
  const WithoutDeviceScope no_scope;
  const std::vector<Tensor> a = HostValues(traced, "Trace");
  const std::vector<Tensor> b = HostValues(eager, "Trace");
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i)
    CompareOnHost(name, a[i % a.size()], b[i % b.size()]);
}

using VariableCopies = std::map<const AbstractTensorHandle*, Tensor>;

const Tensor& CopyIn(VariableCopies& copies, const Tensor& variable) {
  Tensor& copy = copies[&StripTransparent(variable).handle()];
  if (!copy.defined()) copy = NewVariable(variable);
  return copy;
}

// Gives the outputs and then the variables, or nothing if the run fails. It
// works on copies of the variables in `start`, so both runs begin alike even if
// another thread assigns the originals.
std::optional<std::vector<Tensor>> RunOnCopies(const Graph& graph,
                                               Inputs inputs,
                                               VariableCopies& start) {
  VariableCopies copies;
  const auto stand_in = [&](const Tensor& tensor) {
    return tensor.handle().assignable() ? CopyIn(copies, CopyIn(start, tensor))
                                        : StripTransparent(tensor);
  };
  std::vector<Tensor> arguments;
  for (const Tensor* input : inputs) arguments.push_back(stand_in(*input));
  try {
    std::vector<Tensor> results = ReplayWith(graph, arguments, Apply, stand_in);
    for (const auto& [variable, copy] : copies)
      results.push_back(Snapshot(copy));
    return results;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

void RunBesideEager(
    const Graph& graph, Inputs inputs, absl::Span<const Tensor> outputs,
    absl::FunctionRef<void()> run,
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> eager) {
  // A graph with hidden inputs was traced for this very call.
  if (thread_state.ambient != nullptr || graph.HasHiddenInputs()) return run();
  std::vector<Tensor> arguments;
  std::vector<SandboxedVariable> sandboxed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments.push_back(StripTransparent(*inputs[i]));
    if (arguments[i].handle().level() != 0) return run();
    if (arguments[i].handle().assignable())
      CopyOf(sandboxed, arguments[i], Text("the variable that is input ", i));
  }
  for (const Graph::Capture& capture : graph.captures) {
    if (capture.tensor.handle().assignable())
      CopyOf(sandboxed, capture.tensor,
             Text("captured variable %", capture.value));
  }

  std::vector<Tensor> expected;
  {
    const Sandbox sandbox(sandboxed);
    for (const Tensor& output : eager(arguments))
      expected.push_back(Snapshot(output));
  }
  run();

  if (expected.size() != outputs.size()) {
    FailToMatch("the result has ", outputs.size(), " tensors traced, ",
                expected.size(), " eager");
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    Compare(Text("output ", i), outputs[i], expected[i]);
  }
  for (const SandboxedVariable& each : sandboxed)
    Compare(each.name, Snapshot(each.variable), Snapshot(each.copy));
}

bool GiveDifferentResults(const Graph& a, const Graph& b, Inputs inputs) {
  const auto is_concrete = [](const Tensor* input) {
    return StripTransparent(*input).handle().level() == 0;
  };
  // Other processes would not join in a collective that only this one runs.
  if (a.CrossesDevices() || !std::ranges::all_of(inputs, is_concrete))
    return false;
  const OutsideTransforms outside;
  VariableCopies start;
  // The call itself will meet any error of `a`, and report it.
  const auto first = RunOnCopies(a, inputs, start);
  if (!first) return false;
  const auto second = RunOnCopies(b, inputs, start);
  return !second || !std::ranges::equal(*first, *second, AreSameConstant);
}

}  // namespace tapeflow::internal
