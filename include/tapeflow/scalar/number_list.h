// Arguments that are lists of numbers or active scalars: anything with a size
// and [], such as a std::vector, an array or an Eigen vector.

#ifndef TAPEFLOW_SCALAR_NUMBER_LIST_H_
#define TAPEFLOW_SCALAR_NUMBER_LIST_H_

#include <cstddef>
#include <iterator>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/custom_slopes.h"

namespace tapeflow::internal::scalar {

template <class List>
using EntryOf = std::remove_cvref_t<decltype(std::declval<const List&>()[0])>;

template <class T>
concept NumberList =
    requires(const T& list) { std::size(list); } && PlainOrActive<EntryOf<T>>;

// The type that holds the entries of all of Lists. Clang forms a result's type
// before it checks the function's constraints, so this one has its own.
template <NumberList... Lists>
using CommonEntry = Deepest<EntryOf<Lists>...>;

// The entries of `list`, each as a T.
template <class T, class List>
std::vector<T> EntriesOf(const List& list) {
  // An expression of Eigen's may be a product, which cannot be read in part.
  const auto& stored = [&]() -> decltype(auto) {
    if constexpr (requires { list.eval(); }) {
      return list.eval();
    } else {
      return (list);
    }
  }();
  std::vector<T> entries(std::size(stored));
  for (size_t i = 0; i < entries.size(); ++i)
    entries[i] = static_cast<T>(stored[i]);
  return entries;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_NUMBER_LIST_H_
