// Finds a member that TAPEFLOW_FIELDS omits from a struct of tensors. No
// transform, cache or file could see it, so each would go on without it.

#ifndef TAPEFLOW_CORE_LISTED_FIELDS_H_
#define TAPEFLOW_CORE_LISTED_FIELDS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tapeflow/base/error.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

// Initialises an empty base of an aggregate.
struct AnyEmptyBase {
  template <class T>
    requires std::is_empty_v<T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

template <class Struct, size_t... I>
constexpr bool HasMoreMembers(std::index_sequence<I...> listed) {
  return TakesMoreInitializers<Struct>(listed) &&
         !requires { Struct{AnyEmptyBase(), (void(I), AnyMember())...}; };
}

// Initialises only a member that would take anything, as std::any does.
struct UnrelatedType {};

template <class Struct, size_t... I>
constexpr bool HasTensorAfter(std::index_sequence<I...> /*members*/) {
  return requires(const Tensor& tensor) {
    Struct{(void(I), AnyMember())..., tensor};
  } && !requires { Struct{(void(I), AnyMember())..., UnrelatedType()}; };
}

// Whether an array or a struct has a Tensor among its first members.
template <class T>
constexpr bool IsAggregateOfTensors() {
  if constexpr (std::is_aggregate_v<T>) {
    constexpr size_t kMostMembers = 12;
    return []<size_t... I>(std::index_sequence<I...>) {
      return (HasTensorAfter<T>(std::make_index_sequence<I>()) || ...);
    }(std::make_index_sequence<kMostMembers>());
  } else {
    return false;
  }
}

// An aggregate of tensors, or a container of them, that lacks TAPEFLOW_FIELDS.
template <class T>
concept ConcealsTensors =
    !Holds<Tensor, T>() && (IsAggregateOfTensors<T>() ||
                            IsAggregateOfTensors<typename T::value_type>());

template <class Struct,
          class = decltype(std::declval<Struct&>().tapeflow_fields())>
struct FieldList;

template <class Struct, class... Fields>
struct FieldList<Struct, std::tuple<Fields&...>> {
  static constexpr size_t kWord = sizeof(void*);
  static constexpr size_t kAlignment = alignof(Struct);
  static constexpr size_t kTableBytes =
      std::is_polymorphic_v<Struct> ? kWord : 0;
  static constexpr size_t kListedBytes = (kTableBytes + ... + sizeof(Fields));

  // Whether the struct is larger than any padding of its listed members would
  // make it, or else is an aggregate that has more members than those.
  static constexpr bool OmitsMember() {
    constexpr size_t kMostBytes =
        kAlignment * (size_t{kTableBytes != 0} + ... +
                      ((sizeof(Fields) + kAlignment - 1) / kAlignment));
    constexpr bool kHasRoom =
        !std::is_empty_v<Struct> && sizeof(Struct) > kListedBytes;
    if constexpr (kHasRoom && sizeof(Struct) <= kMostBytes &&
                  std::is_aggregate_v<Struct> &&
                  !(std::is_array_v<Fields> || ...)) {
      return HasMoreMembers<Struct>(std::index_sequence_for<Fields...>());
    } else {
      return kHasRoom && sizeof(Struct) > kMostBytes;
    }
  }

  static void Check([[maybe_unused]] const Struct& node) {
    static_assert(!OmitsMember(),
                  "tapeflow: TAPEFLOW_FIELDS must list every member of its "
                  "struct, or transforms and files would pass over the others. "
                  "List them all, or keep the others outside the struct.");
    static_assert(!(ConcealsTensors<std::remove_const_t<Fields>> || ...),
                  "tapeflow: a member in TAPEFLOW_FIELDS holds tensors but is "
                  "no tree. Give its struct TAPEFLOW_FIELDS too, and use "
                  "std::array for an array.");
    if constexpr (kAlignment <= kWord && sizeof(Struct) >= kListedBytes + kWord)
      CheckNoWordIsOmitted(node);
  }

  // Sizes alone cannot tell padding from a member here. Addresses can, since
  // padding is always shorter than a word.
  static void CheckNoWordIsOmitted(const Struct& node) {
    constexpr size_t kWords = sizeof(Struct) / kWord;
    std::array<bool, kWords + 1> is_listed = {kTableBytes != 0};
    const auto mark = [&](const auto& field) {
      const uintptr_t offset =
          reinterpret_cast<uintptr_t>(std::addressof(field)) -
          reinterpret_cast<uintptr_t>(std::addressof(node));
      // A reference member gives the address of its referent and not its own,
      // so nothing can be checked.
      if (offset >= sizeof(Struct)) return is_listed.fill(true);
      for (size_t i = offset / kWord; i * kWord < offset + sizeof(field); ++i)
        is_listed[i] = true;
    };
    std::apply([&](const auto&... fields) { (mark(fields), ...); },
               node.tapeflow_fields());
    for (size_t i = 0; i < kWords; ++i) {
      if (is_listed[i]) continue;
      throw Error(ErrorCode::kInvalidArgument,
                  "TAPEFLOW_FIELDS(" +
                      std::string(Struct::tapeflow_field_names()) +
                      ") omits a member of its struct; list them all");
    }
  }
};

template <>
struct FieldChecker<Tensor> {
  template <class Struct>
  static void Check(const Struct& node) {
    FieldList<Struct>::Check(node);
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_CORE_LISTED_FIELDS_H_
