// Typed attributes. An op's attributes are the members of a plain struct, which
// gives their names, types and defaults. A call carries them as a list, which
// tapes, graphs and files handle without knowing the op.
//
// A member is an int64_t, a bool, a double, a DType, Dims or a span of them, a
// `const char*`, a pointer to a Function, or a struct of more members. Spans
// and pointers borrow from the list. Saved functions hold the members' names,
// so those of a released op never change.

#ifndef TAPEFLOW_SRC_CORE_SCHEMA_H_
#define TAPEFLOW_SRC_CORE_SCHEMA_H_

#include <array>
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "absl/types/span.h"
#include "src/core/op.h"
#include "src/core/reflection.h"

namespace tapeflow::internal {

// How a member of type T is kept in the list.
template <class T>
struct AttributeType;

template <class T, AttributeKind kItsKind>
struct KeptAsItIs {
  static constexpr AttributeKind kKind = kItsKind;
  static Attribute Make(const T& value) {
    return Attribute(std::in_place_type<T>, value);
  }
  static const T& Read(const Attribute& from) { return std::get<T>(from); }
};

template <>
struct AttributeType<int64_t> : KeptAsItIs<int64_t, AttributeKind::kInteger> {};
template <>
struct AttributeType<bool> : KeptAsItIs<bool, AttributeKind::kFlag> {};
template <>
struct AttributeType<double> : KeptAsItIs<double, AttributeKind::kReal> {};
template <>
struct AttributeType<DType> : KeptAsItIs<DType, AttributeKind::kDType> {};
template <>
struct AttributeType<Dims> : KeptAsItIs<Dims, AttributeKind::kDims> {};

template <>
struct AttributeType<absl::Span<const int64_t>> : AttributeType<Dims> {
  static Attribute Make(absl::Span<const int64_t> values) {
    return Attribute(std::in_place_type<Dims>, values.begin(), values.end());
  }
};

template <>
struct AttributeType<const char*> {
  static constexpr AttributeKind kKind = AttributeKind::kString;
  static Attribute Make(const char* text) { return std::string(text); }
  static const char* Read(const Attribute& from) {
    return std::get<std::string>(from).c_str();
  }
};

// The list shares in owning the function. A class that files can hold names its
// kind in `kAttributeKind`.
template <class F>
struct AttributeType<const F*> {
  static constexpr AttributeKind kKind = [] {
    if constexpr (requires { F::kAttributeKind; }) return F::kAttributeKind;
    return AttributeKind::kOpaque;
  }();
  static Attribute Make(const F* function) {
    return function->Function::shared_from_this();
  }
  static const F* Read(const Attribute& from) {
    return static_cast<const F*>(
        std::get<std::shared_ptr<const Function>>(from).get());
  }
};

// Calls `visit(name, kind)` for each attribute of A, or for A itself.
template <class A, class Visit>
constexpr void DescribeAttributes(const char* name, const Visit& visit) {
  if constexpr (std::is_aggregate_v<A>) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      (DescribeAttributes<MemberType<A, I>>(kMemberName<A, I>, visit), ...);
    }(MemberIndices<A>());
  } else {
    visit(name, AttributeType<A>::kKind);
  }
}

template <class A>
inline constexpr size_t kNumAttributes = [] {
  size_t count = 0;
  DescribeAttributes<A>("", [&](const char*, AttributeKind) { ++count; });
  return count;
}();

template <size_t kCount>
struct AttributeTable {
  std::array<const char*, kCount> names;
  std::array<AttributeKind, kCount> kinds;
};

template <class A>
inline constexpr auto kAttributeTable = [] {
  AttributeTable<kNumAttributes<A>> table = {};
  size_t i = 0;
  DescribeAttributes<A>("", [&](const char* name, AttributeKind kind) {
    table.names[i] = name;
    table.kinds[i++] = kind;
  });
  return table;
}();

template <class A>
struct Schema : OpDef {
  constexpr explicit Schema(const OpDef& op) : OpDef(op) {
    attribute_names = {kAttributeTable<A>.names.data(), kNumAttributes<A>};
    attribute_kinds = {kAttributeTable<A>.kinds.data(), kNumAttributes<A>};
  }
};

// Attribute I of those that the values hold between them.
template <size_t I, class First, class... Rest>
Attribute NthAttribute(const First& first, const Rest&... rest) {
  if constexpr (I >= kNumAttributes<First>) {
    return NthAttribute<I - kNumAttributes<First>>(rest...);
  } else if constexpr (std::is_aggregate_v<First>) {
    return WithMembers(first, [](const auto&... members) {
      return NthAttribute<I>(members...);
    });
  } else {
    return AttributeType<First>::Make(first);
  }
}

template <class A>
A ReadAttributes([[maybe_unused]] const Attribute*& next) {
  if constexpr (std::is_aggregate_v<A>) {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return A{ReadAttributes<MemberType<A, I>>(next)...};
    }(MemberIndices<A>());
  } else {
    return AttributeType<A>::Read(*next++);
  }
}

template <class A>
auto ToList(const A& attributes) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return std::array<Attribute, sizeof...(I)>{NthAttribute<I>(attributes)...};
  }(std::make_index_sequence<kNumAttributes<A>>());
}

// The list is that of A, or of a struct that starts with an A.
template <class A>
A FromList(Attributes list) {
  assert(list.size() >= kNumAttributes<A>);
  const Attribute* next = list.data();
  return ReadAttributes<A>(next);
}

// The attributes of an OpCall, of a graph's node or of a ForwardOperation.
template <class A, class Call>
A AttributesOf(const Call& call) {
  if constexpr (requires { call.attributes(); }) {
    return FromList<A>(call.attributes());
  } else {
    return FromList<A>(call.attributes);
  }
}

// As in Apply(kCumSum, {&x}, {.axis = 0}).
template <class A>
Tensor Apply(const Schema<A>& op, Inputs inputs,
             const std::type_identity_t<A>& attributes) {
  return Apply(static_cast<const OpDef&>(op), inputs, ToList(attributes));
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_SCHEMA_H_
