// How to call a function of the C++ API by name, as the C API does. All but the
// names and defaults of its plain parameters follows from its C++ type: tensors
// are inputs, and each member of an options struct is an attribute.

#ifndef TAPEFLOW_SRC_OPS_SIGNATURE_H_
#define TAPEFLOW_SRC_OPS_SIGNATURE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "src/core/schema.h"
#include "tapeflow/ops/operand.h"
#include "tapeflow/ops/window.h"

namespace tapeflow::internal {

// An attribute of a call by name.
struct Parameter {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Parameter(const char* its_name) : name(its_name) {}
  // A number, a flag or a dtype shows its default to the caller. Any other
  // value is left as it is in C++ unless it is set.
  template <class T>
  constexpr Parameter(const char* its_name, [[maybe_unused]] const T& value)
      : name(its_name), required(false) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>)
      fallback = static_cast<double>(value);
  }

  const char* name;
  bool required = true;
  std::optional<double> fallback;
  // Nothing for a user's op, which takes any.
  std::optional<AttributeKind> kind;
};

// One for each parameter of a Signature.
using AttributeValues = std::vector<std::optional<Attribute>>;

class ArgumentReader;

// Signatures are never freed.
struct Signature {
  const char* name;
  int num_inputs = 0;  // Or kVariadic.
  bool has_one_output = true;
  std::vector<Parameter> parameters = {};
  // Either an op, or a function whose type `invoke` knows.
  const OpDef* op = nullptr;
  void (*function)() = nullptr;
  std::vector<Tensor> (*invoke)(void (*function)(), ArgumentReader&) = nullptr;
};

// Hands out the inputs and the settings of a call, in order.
class ArgumentReader {
 public:
  ArgumentReader(const Signature& signature, absl::Span<const Tensor> inputs,
                 const AttributeValues& settings)
      : signature_(signature), inputs_(inputs), settings_(settings) {}

  const Tensor& NextInput() { return inputs_[next_input_++]; }
  absl::Span<const Tensor> inputs() const { return inputs_; }

  // Each leaves `value` as it is if the next attribute is not set.
  void Read(int64_t& value);
  void Read(bool& value);
  void Read(double& value);
  void Read(DType& value);
  void Read(std::optional<int64_t>& value);
  void Read(std::optional<double>& value);
  void Read(std::string_view& value);
  void Read(absl::Span<const int64_t>& value);
  void Read(PerAxis& value);
  void Read(Padding& value);

 private:
  template <class Kept, class T>
  void ReadAs(T& value);

  const Signature& signature_;
  absl::Span<const Tensor> inputs_;
  const AttributeValues& settings_;
  size_t next_input_ = 0;
  size_t next_setting_ = 0;
};

// A member of an options struct that is not one keeps its default.
template <class T>
concept Settable =
    requires(ArgumentReader& arguments, T& value) { arguments.Read(value); };

template <class T>
concept TensorParameter =
    std::is_same_v<T, Tensor> || std::is_same_v<T, Operand>;

template <Settable T>
constexpr Parameter OfKind(Parameter parameter) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    parameter.kind = AttributeKind::kString;
  } else if constexpr (requires(T value) { value.has_value(); }) {
    parameter.kind = AttributeType<typename T::value_type>::kKind;
  } else if constexpr (std::is_class_v<T>) {
    parameter.kind = AttributeKind::kDims;
  } else {
    parameter.kind = AttributeType<T>::kKind;
  }
  return parameter;
}

// Adds what a C++ parameter of type T stands for. A plain one is `*named++`.
template <class T>
[[gnu::cold]] void Describe(Signature& signature,
                            [[maybe_unused]] const Parameter*& named) {
  if constexpr (TensorParameter<T>) {
    ++signature.num_inputs;
  } else if constexpr (std::is_same_v<T, absl::Span<const Tensor>>) {
    signature.num_inputs = kVariadic;
  } else if constexpr (Settable<T>) {
    signature.parameters.push_back(OfKind<T>(*named++));
  } else {
    const auto add = [&]<class Member>(const char* name, const Member& value) {
      if constexpr (Settable<Member>)
        signature.parameters.push_back(OfKind<Member>({name, value}));
    };
    const T defaults = {};
    [&]<size_t... I>(std::index_sequence<I...>) {
      WithMembers(defaults, [&](const auto&... members) {
        (add(kMemberName<T, I>, members), ...);
      });
    }(MemberIndices<T>());
  }
}

template <class T>
[[gnu::cold]] decltype(auto) NextArgument(ArgumentReader& arguments) {
  if constexpr (TensorParameter<T>) {
    return arguments.NextInput();
  } else if constexpr (std::is_same_v<T, absl::Span<const Tensor>>) {
    return arguments.inputs();
  } else {
    const auto read = [&]<class Member>(Member& member) {
      if constexpr (Settable<Member>) arguments.Read(member);
    };
    T value = {};
    if constexpr (Settable<T>) {
      read(value);
    } else {
      WithMembers(value, [&](auto&... members) { (read(members), ...); });
    }
    return value;
  }
}

template <class Result, class... Parameters>
[[gnu::cold]] std::vector<Tensor> Invoke(void (*function)(),
                                         ArgumentReader& arguments) {
  using Pointer = Result (*)(Parameters...);
  // Braces, unlike parentheses, take the arguments from left to right.
  struct Call {
    explicit Call(Pointer f, const Parameters&... values)
        : result(f(values...)) {}
    Result result;
  };
  const Call call{reinterpret_cast<Pointer>(function),
                  NextArgument<std::remove_cvref_t<Parameters>>(arguments)...};
  if constexpr (std::is_aggregate_v<Result>) {
    return WithMembers(call.result, [](const auto&... tensors) {
      return std::vector<Tensor>{tensors...};
    });
  } else {
    return {call.result};
  }
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_SIGNATURE_H_
