// Adding an op. It then works like a built-in one on a tape, in a trace and
// under Vmap; RegisterGradient gives it derivatives.

#ifndef TAPEFLOW_OPS_CUSTOM_OP_H_
#define TAPEFLOW_OPS_CUSTOM_OP_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/attribute.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {
namespace internal {

// Finds a call's attributes by name.
class AttributeReader {
 public:
  // T is one of the types of Attribute. Throws if it or the name is wrong.
  template <class T>
  const T& attribute(std::string_view name) const {
    const T* value = std::get_if<T>(&Find(name));
    if (value == nullptr) ThrowWrongType(name);
    return *value;
  }

 protected:
  AttributeReader(const OpDef& op, absl::Span<const Attribute> attributes)
      : op_(op), attributes_(attributes) {}

  const OpDef& op() const { return op_; }
  absl::Span<const Attribute> attributes() const { return attributes_; }
  // Throws unless 0 <= i < count. `what` is "input" or "output".
  size_t Checked(int i, size_t count, const char* what) const {
    if (static_cast<size_t>(i) >= count) ThrowNoSuch(what, i, count);
    return static_cast<size_t>(i);
  }

 private:
  const Attribute& Find(std::string_view name) const;
  [[noreturn]] void ThrowWrongType(std::string_view name) const;
  [[noreturn]] void ThrowNoSuch(const char* what, int i, size_t count) const;

  const OpDef& op_;
  absl::Span<const Attribute> attributes_;
};

}  // namespace internal

// What a shape rule sees: types and attributes.
class ShapeContext : public internal::AttributeReader {
 public:
  // Not for use outside the library.
  explicit ShapeContext(const internal::OpCall& call);

  // A size may be kUnknownDim under InferTypes.
  const TensorType& input_type(int i) const { return input_tensor(i).type(); }

 protected:
  const Tensor& input_tensor(int i) const {
    return *inputs_[Checked(i, inputs_.size(), "input")];
  }

 private:
  absl::Span<const Tensor* const> inputs_;
};

// What a kernel sees: also the elements, dense and row-major. T must match the
// dtype.
class KernelContext : public ShapeContext {
 public:
  // Not for use outside the library.
  explicit KernelContext(const internal::OpCall& call);

  // These spans last until the kernel returns.
  template <internal::Element T>
  absl::Span<const T> input(int i) const {
    return Elements<T>(input_tensor(i));
  }
  // Starts as zeros.
  template <internal::Element T>
  absl::Span<T> output(int i = 0) const {
    return Elements<T>(output_tensor(i));
  }
  // What the shape rule gave.
  const TensorType& output_type(int i = 0) const {
    return output_tensor(i).type();
  }

 private:
  const Tensor& output_tensor(int i) const {
    return outputs_[Checked(i, outputs_.size(), "output")];
  }
  template <class T>
  absl::Span<T> Elements(const Tensor& tensor) const {
    return {static_cast<T*>(Data(tensor, internal::kDTypeOf<T>)),
            static_cast<size_t>(tensor.size())};
  }
  void* Data(const Tensor& tensor, DType dtype) const;

  absl::Span<const Tensor> outputs_;
};

// What RegisterOp takes. Only the name and the kernel are needed.
struct OpDefinition {
  // Shown in errors, and given to RegisterGradient. No other op may have it.
  std::string name;
  int num_inputs = 1;
  int num_outputs = 1;
  // The names of the attributes, which every call must give.
  std::vector<std::string> attributes = {};
  // The inputs have one dtype and are broadcast to one shape before the kernel
  // runs. Vmap then needs no loop.
  bool elementwise = false;
  // The type of each output; throw an Error to refuse a call. By default every
  // output has the first input's type.
  std::function<std::vector<TensorType>(const ShapeContext&)> shape = nullptr;
  // Fills the outputs, which must depend on the inputs and attributes alone.
  std::function<void(const KernelContext&)> kernel = nullptr;
};

// A registered op, to call.
class Op {
 public:
  // A value for each of the definition's attributes, in any order.
  using NamedAttributes =
      absl::Span<const std::pair<std::string_view, Attribute>>;

  // Not for use outside the library.
  explicit Op(const internal::OpDef& definition) : definition_(&definition) {}

  // For an op with one output: op({x, y}, {{"scale", 2.0}}).
  Tensor operator()(absl::Span<const Tensor> inputs,
                    NamedAttributes attributes = {}) const;
  // For any number of outputs.
  std::vector<Tensor> Call(absl::Span<const Tensor> inputs,
                           NamedAttributes attributes = {}) const;

 private:
  const internal::OpDef* definition_;
};

// Adds an op for the rest of the program. Throws if the name is taken.
Op RegisterOp(OpDefinition definition);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_CUSTOM_OP_H_
