// The members of a plain struct and their names, found at compile time, so that
// nothing has to list them a second time.

#ifndef TAPEFLOW_SRC_CORE_REFLECTION_H_
#define TAPEFLOW_SRC_CORE_REFLECTION_H_

#include <array>
#include <cstddef>
#include <string_view>
#include <type_traits>
#include <utility>

namespace tapeflow::internal {
namespace reflection {

struct AnyValue {
  template <class T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

// A struct has as many members as it takes initialisers.
template <class S, class... Values>
constexpr size_t CountMembers() {
  if constexpr (requires { S{Values()..., AnyValue()}; }) {
    return CountMembers<S, Values..., AnyValue>();
  } else {
    return sizeof...(Values);
  }
}

}  // namespace reflection

// Gives f(members of `s`...).
template <class S, class F>
constexpr auto WithMembers([[maybe_unused]] S& s, F f) {
  constexpr size_t kCount = reflection::CountMembers<std::remove_const_t<S>>();
  static_assert(kCount <= 6, "put some members into a struct of their own");
  if constexpr (kCount == 0) {
    return f();
  } else if constexpr (kCount == 1) {
    auto& [m0] = s;
    return f(m0);
  } else if constexpr (kCount == 2) {
    auto& [m0, m1] = s;
    return f(m0, m1);
  } else if constexpr (kCount == 3) {
    auto& [m0, m1, m2] = s;
    return f(m0, m1, m2);
  } else if constexpr (kCount == 4) {
    auto& [m0, m1, m2, m3] = s;
    return f(m0, m1, m2, m3);
  } else if constexpr (kCount == 5) {
    auto& [m0, m1, m2, m3, m4] = s;
    return f(m0, m1, m2, m3, m4);
  } else {
    auto& [m0, m1, m2, m3, m4, m5] = s;
    return f(m0, m1, m2, m3, m4, m5);
  }
}

namespace reflection {

// Room for an S that is never made. Only its members' addresses are taken.
template <class S>
union Unmade {
  constexpr Unmade() : nothing() {}
  constexpr ~Unmade() {}  // NOLINT(modernize-use-equals-default)
  char nothing;
  S value;
};
template <class S>
inline constexpr Unmade<S> kUnmade;

template <class T>
struct Address {
  using Type = T;
  const T* pointer;
};

template <size_t I, class T, class... Rest>
constexpr auto AddressOfNth(const T& first, const Rest&... rest) {
  if constexpr (I == 0) {
    return Address<T>{&first};
  } else {
    return AddressOfNth<I - 1>(rest...);
  }
}

template <class S, size_t I>
inline constexpr auto kAddress =
    WithMembers(kUnmade<S>.value, [](const auto&... members) {
      return AddressOfNth<I>(members...);
    });

// The compiler spells out the address, and the member's name is its last word.
template <class S, auto kMember>
constexpr const char* Spelling() {
  return __PRETTY_FUNCTION__;
}

constexpr std::string_view LastWord(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" )]}") + 1);
  return text.substr(text.find_last_of(".:") + 1);
}

template <class S, size_t I>
inline constexpr auto kName = [] {
  constexpr std::string_view kWord = LastWord(Spelling<S, kAddress<S, I>>());
  std::array<char, kWord.size() + 1> name = {};
  kWord.copy(name.data(), kWord.size());
  return name;
}();

}  // namespace reflection

template <class S>
using MemberIndices = std::make_index_sequence<reflection::CountMembers<S>()>;

template <class S, size_t I>
using MemberType = typename decltype(reflection::kAddress<S, I>)::Type;

template <class S, size_t I>
inline constexpr const char* kMemberName = reflection::kName<S, I>.data();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_REFLECTION_H_
