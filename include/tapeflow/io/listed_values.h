// The values of a tree that a file keeps beside its tensors, such as an epoch.
// Each is kept as text that gives it back exactly, whatever the locale.

#ifndef TAPEFLOW_IO_LISTED_VALUES_H_
#define TAPEFLOW_IO_LISTED_VALUES_H_

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <limits>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/tree.h"

namespace tapeflow::internal {

template <class T>
concept ListedNumber = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// A resizable list of numbers, whose length is a part of its value.
template <class T>
concept NumberList = ListedNumber<typename T::value_type> &&
                     requires(T& list) { list.push_back({}); };

template <class T>
concept OptionalNumber =
    OptionalNode<T> && ListedNumber<typename T::value_type>;

// A class with << and >>, such as std::mt19937.
template <class T>
concept Streamable =
    std::is_class_v<T> && !FieldsNode<T> && std::is_copy_assignable_v<T> &&
    requires(T& value, std::ostream& out, std::istream& in) {
      out << value;
      in >> value;
    };

// The Leaf for base/tree.h that stands for all of these. A walk also stops at a
// hash table, which is not kept.
struct ListedValue {};
template <class T>
  requires ListedNumber<T> || NumberList<T> || OptionalNumber<T> ||
               Streamable<T> || HashTable<T>
inline constexpr bool kIsLeaf<ListedValue, T> = true;
template <>
inline constexpr bool kWalksKeys<ListedValue> = false;

// `number` in a type that <charconv> takes.
template <ListedNumber T>
auto Widened(T number) {
  if constexpr (std::is_enum_v<T>) {
    return Widened(static_cast<std::underlying_type_t<T>>(number));
  } else {
    return +number;
  }
}

template <class T>
std::string ValueToText(const T& value) {
  if constexpr (ListedNumber<T>) {
    std::array<char, 64> text = {};
    return {text.data(), std::to_chars(text.data(), text.data() + text.size(),
                                       Widened(value))
                             .ptr};
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (OptionalNumber<T>) {
    return value.has_value() ? ValueToText(*value) : "";
  } else if constexpr (NumberList<T>) {
    std::string text;
    for (const typename T::value_type number : value)
      text.append(text.empty() ? "" : " ").append(ValueToText(number));
    return text;
  } else {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    out.precision(std::numeric_limits<long double>::max_digits10);
    out << value;
    return std::move(out).str();
  }
}

// Gives false if `text` is no value of that type.
template <class T>
bool ValueFromText(std::string_view text, T& value) {
  if constexpr (ListedNumber<T>) {
    auto wide = Widened(T());
    const auto [last, error] =
        std::from_chars(text.data(), text.data() + text.size(), wide);
    value = static_cast<T>(wide);
    return error == std::errc() && last == text.data() + text.size() &&
           (std::is_floating_point_v<T> || Widened(value) == wide);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = text;
    return true;
  } else if constexpr (OptionalNumber<T>) {
    value.reset();
    return text.empty() || ValueFromText(text, value.emplace());
  } else if constexpr (NumberList<T>) {
    value.clear();
    while (!text.empty()) {
      const std::string_view first = text.substr(0, text.find(' '));
      typename T::value_type number = {};
      if (!ValueFromText(first, number)) return false;
      value.push_back(number);
      text.remove_prefix(std::min(first.size() + 1, text.size()));
    }
    return true;
  } else {
    std::istringstream in{std::string(text)};
    in.imbue(std::locale::classic());
    in >> value;
    return !in.fail();
  }
}

struct NamedValue {
  // Puts a value in its place, and cannot fail.
  using Store = std::function<void()>;

  std::string name;
  std::string text;
  // Gives null for a text of another type. It is null if the tree is const.
  std::function<Store(std::string_view text)> parse = nullptr;
};

template <class T>
NamedValue::Store ParseFor(T& place, std::string_view text) {
  T value = place;
  if (!ValueFromText(text, value)) return nullptr;
  return [&place, value = std::move(value)]() mutable {
    place = std::move(value);
  };
}

template <class Tree>
std::vector<NamedValue> NameValues(Tree& tree) {
  std::vector<NamedValue> named;
  VisitLeaves<ListedValue>(
      "",
      [&]<class T>(const TreePath* path, T& value) {
        if constexpr (!HashTable<T>) {
          named.push_back({ToString(path), ValueToText(value)});
          if constexpr (!std::is_const_v<T>) {
            named.back().parse = [&value](std::string_view text) {
              return ParseFor(value, text);
            };
          }
        }
      },
      tree);
  return named;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_IO_LISTED_VALUES_H_
