// Gradient functions, by the name of their op. They are written in ordinary
// ops, so forward mode, higher orders, tracing and Vmap all follow from them.

#ifndef TAPEFLOW_TAPE_GRADIENT_REGISTRY_H_
#define TAPEFLOW_TAPE_GRADIENT_REGISTRY_H_

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/custom_op.h"

namespace tapeflow {
namespace internal {

class RuleTable;

// An input or output of a recorded op.
struct SavedValue {
  Tensor value;  // Undefined unless the rule reads it.
  const TensorType* type = nullptr;
};

}  // namespace internal

// The call that a gradient function differentiates. Read its attributes with
// `attribute<T>(name)`.
class ForwardOperation : public internal::AttributeReader {
 public:
  // Not for use outside the library.
  ForwardOperation(const internal::RuleTable& rules, const internal::OpDef& op,
                   absl::Span<const Attribute> attributes,
                   absl::Span<const internal::SavedValue> inputs,
                   absl::Span<const internal::SavedValue> outputs,
                   absl::Span<const bool> wanted)
      : AttributeReader(op, attributes),
        rules_(rules),
        inputs_(inputs),
        outputs_(outputs),
        wanted_(wanted) {}

  // The name of the op, and how many tensors this call took and gave.
  std::string_view name() const;
  int num_inputs() const { return static_cast<int>(inputs_.size()); }
  int num_outputs() const { return static_cast<int>(outputs_.size()); }

  // These throw if the rule was registered as not reading them.
  const Tensor& input(int i) const {
    return Kept(inputs_[Checked(i, inputs_.size(), "input")]);
  }
  const Tensor& output(int i = 0) const {
    return Kept(outputs_[Checked(i, outputs_.size(), "output")]);
  }

  // These are always known, whatever the rule reads.
  const TensorType& input_type(int i) const {
    return *inputs_[Checked(i, inputs_.size(), "input")].type;
  }
  const TensorType& output_type(int i = 0) const {
    return *outputs_[Checked(i, outputs_.size(), "output")].type;
  }

  // Whether the gradient of input i will be used.
  bool wants(int i) const {
    return wanted_[Checked(i, wanted_.size(), "input")];
  }

  // Not for use outside the library.
  using AttributeReader::attributes;
  using AttributeReader::op;
  const internal::RuleTable& rules() const { return rules_; }

 private:
  const Tensor& Kept(const internal::SavedValue& saved) const {
    if (!saved.value.defined()) ThrowNotKept();
    return saved.value;
  }
  [[noreturn]] void ThrowNotKept() const;

  const internal::RuleTable& rules_;
  absl::Span<const internal::SavedValue> inputs_;
  absl::Span<const internal::SavedValue> outputs_;
  absl::Span<const bool> wanted_;
};

// Given a gradient for each output, gives one for each input, with that input's
// shape and dtype. An undefined Tensor stands for zero. An elementwise op's may
// have the output's shape, and is then summed over the broadcast axes.
using GradientFunction = std::function<std::vector<Tensor>(
    const ForwardOperation& op, absl::Span<const Tensor> dy)>;

// Given a tangent for each input, gives one for each output, with that output's
// shape and dtype. It must be linear in the tangents.
using TangentFunction = std::function<std::vector<Tensor>(
    const ForwardOperation& op, absl::Span<const Tensor> dx)>;

// What a gradient function reads. A tape keeps nothing else alive.
struct GradientReads {
  bool inputs = true;
  bool outputs = true;
};

// A set of gradient functions. A new one follows the default registry until an
// entry is replaced; give it to a Tape or a transform in their options. It must
// outlive them.
class GradientRegistry {
 public:
  GradientRegistry();
  ~GradientRegistry();

  // Holds the built-in gradients and those added by RegisterGradient. Its
  // entries cannot be replaced, since the whole program relies on them.
  static GradientRegistry& Default();

  // Sets the gradient function of the op named `op`. Throws if there is no such
  // op, or if this is the default registry and the op has one already.
  void Register(std::string_view op, GradientFunction function,
                GradientReads reads = {});
  // Sets its forward rule. Either mode follows from the other's function, so
  // give both only if that is faster.
  void RegisterTangent(std::string_view op, TangentFunction function);
  // Makes the op's outputs constants. An op with no entry at all is an error to
  // differentiate.
  void MarkNotDifferentiable(std::string_view op);

  // Not for use outside the library.
  const internal::RuleTable& rules() const { return *rules_; }

 private:
  explicit GradientRegistry(const internal::RuleTable* fallback);

  std::unique_ptr<internal::RuleTable> rules_;
};

// These call the members of the same purpose on the default registry.
void RegisterGradient(std::string_view op, GradientFunction function,
                      GradientReads reads = {});
void RegisterTangent(std::string_view op, TangentFunction function);
void MarkNotDifferentiable(std::string_view op);

}  // namespace tapeflow

#endif  // TAPEFLOW_TAPE_GRADIENT_REGISTRY_H_
