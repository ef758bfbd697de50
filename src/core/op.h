// What an op is, and the one way to run it.

#ifndef TAPEFLOW_SRC_CORE_OP_H_
#define TAPEFLOW_SRC_CORE_OP_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/core/attribute.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

struct BatchedCall;
struct OpCall;

// Inputs are borrowed, so passing them on touches no count.
using Inputs = absl::Span<const Tensor* const>;
using InputList = absl::InlinedVector<const Tensor*, 5>;
using Attributes = absl::Span<const Attribute>;
using TensorList = absl::InlinedVector<Tensor, 3>;

inline constexpr int kVariadic = -1;
inline constexpr int kMaxOps = 4096;

// The type of an attribute. Saved functions hold these numbers.
enum class AttributeKind : uint8_t {
  kInteger = 0,
  kFlag = 1,
  kReal = 2,
  kDType = 3,
  kDims = 4,
  kString = 5,
  kBody = 6,    // A Subgraph.
  kRule = 7,    // A CustomRule.
  kOpaque = 8,  // Any other Function, which no file can hold.
};

using formula::Linearity;

// How an op runs the functions among its attributes. Its `run` then only calls
// other ops, and so takes tensors on any device.
enum class Control : uint8_t {
  kNone,
  kCall,      // One body, once.
  kBranch,    // The body that its first input chooses, once.
  kLoop,      // Its bodies, any number of times.
  kRuleOnly,  // None: it hands back some inputs, which stay where they are.
};

// All that is known of an op, but for its kernels and its derivatives. One with
// attributes is a Schema, which fills in their names and kinds.
struct OpDef {
  const char* name = "";
  int num_inputs = 1;
  int num_outputs = 1;
  absl::Span<const char* const> attribute_names = {};
  // Empty for a user's op, whose attributes may be of any kind.
  absl::Span<const AttributeKind> attribute_kinds = {};

  // Checks a call and gives the type of one output. It makes every check, since
  // a file or C can call any op directly that is not a composite. It reads no
  // values, and accepts kUnknownDim. The tracer and the device run it; Apply
  // does not.
  TensorType (*infer)(const OpCall& call, int output) = nullptr;
  // Runs the op over a leading batch axis. Without it, Vmap loops.
  void (*batch)(const BatchedCall& call) = nullptr;
  // The op on concrete inputs, for a device that has no kernel of its own.
  void (*run)(const OpCall& call) = nullptr;
  // Makes this a composite: the same result from other ops. Transforms see
  // only the expansion, so a fused kernel needs no rules. An effect expands to
  // reads and assignments.
  void (*expand)(const OpCall& call) = nullptr;

  Linearity linearity = Linearity::kNone;
  // Inputs broadcast against each other, and each output element depends on
  // one element of each.
  bool elementwise = false;
  // Its output may share the memory of its input.
  bool view = false;
  // It combines the elements along the axes in its ReduceAttributes.
  bool reduction = false;
  // Whether it could refuse values that pass its shape rule, as a bad index.
  bool may_fail = true;
  // It is an op only for the sake of its derivative. Where none will be taken,
  // `run` can stand for it, and gives its results with other ops or with none.
  bool only_for_gradients = false;
  // How many leading inputs are variables, passed by reference. An op that has
  // any is an effect: it is never folded, merged or reordered.
  int num_variables = 0;
  // An effect that Vmap batches even though no input is batched.
  bool differs_by_example = false;
  // It moves values between devices or processes. Its `run` gets the inputs
  // wherever they are, and no device and no compiler pass ever sees it.
  bool crosses_devices = false;
  Control control = Control::kNone;
  // The form of this op for bodies that have effects.
  const OpDef* with_effects = nullptr;
  // The op whose inputs this one gives back from its outputs. A trace leaves
  // out both.
  const OpDef* inverse = nullptr;
  // The same result from ops on real and imaginary parts, if an input is
  // complex. Without it a linear or bilinear op is applied to the parts, and
  // any other is refused. So kernels, rules and passes meet no complex numbers.
  void (*expand_complex)(const OpCall& call) = nullptr;
  // The exception: it takes complex inputs as they are. So does any op that
  // holds bodies.
  bool takes_complex = false;
  // It takes float16 and bfloat16 inputs as they are. Any other op is given
  // them in float32, and its results are rounded back.
  bool takes_narrow = false;

  // The op's place in the tables of kernels and rules, set on registration.
  mutable int index = -1;
};

struct OpCall {
  const OpDef& op;
  Inputs inputs;
  Attributes attributes;
  absl::Span<Tensor> outputs;
  // Bit i: the caller is done with input i, and the op may move from it.
  uint32_t donated = 0;
  // The outputs are dense tensors of the right types already, for a kernel to
  // fill.
  bool planned = false;

  const Tensor& input(size_t i) const { return *inputs[i]; }

  // The same call on other inputs.
  OpCall With(Inputs others, uint32_t others_donated = 0) const {
    return {op, others, attributes, outputs, others_donated, planned};
  }
};

// Hands the call to the newest level among its inputs, or to their device.
void Apply(const OpCall& call);

// The same for an op with one output.
inline Tensor Apply(const OpDef& op, Inputs inputs,
                    Attributes attributes = {}) {
  Tensor output;
  Apply({op, inputs, attributes, {&output, 1}});
  return output;
}

// Runs the shape rule of every output, or just its checks if there is none.
absl::InlinedVector<TensorType, 1> InferTypes(const OpCall& call);

inline InputList Borrow(absl::Span<const Tensor> tensors) {
  InputList inputs;
  for (const Tensor& tensor : tensors) inputs.push_back(&tensor);
  return inputs;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_OP_H_
