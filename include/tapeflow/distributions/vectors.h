// What lets one formula serve a std::vector of scalars, and the vectors along
// the last axis of a tensor.

#ifndef TAPEFLOW_DISTRIBUTIONS_VECTORS_H_
#define TAPEFLOW_DISTRIBUTIONS_VECTORS_H_

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/distributions/operands.h"
#include "tapeflow/scalar/number_list.h"
#include "tapeflow/special.h"

namespace tapeflow::internal::distribution {

// A value of the type of a list's entries, from which to find the common type.
template <scalar::NumberList List>
scalar::CommonEntry<List> Specimen(const List& /*list*/) {
  return {};
}
template <IsTensor T>
T Specimen(const T& x) {
  return x;
}

template <class Promotion, scalar::NumberList List>
auto PromoteEntries(const Promotion& promote, const List& list) {
  return scalar::EntriesOf<decltype(promote(0.0))>(list);
}
template <IsTensor T>
T PromoteEntries(const TensorPromotion& promote, const T& x) {
  return promote(x);
}

// The same for entries that should add up to 1.
template <class Promotion, scalar::NumberList List>
auto PromoteShares(const Promotion& promote, const List& list) {
  return PromoteEntries(promote, list);
}
template <IsTensor T>
T PromoteShares(const TensorPromotion& promote, const T& x) {
  return promote.Rescale(promote(x));
}

// The number of entries. It throws if there are none.
template <class T>
int64_t LengthOf(const char* who, const std::vector<T>& list) {
  return CheckAtLeast(who, "the number of entries", std::ssize(list), 1);
}

template <class Vector>
int64_t CommonLength(const char* who, const Vector& parameter,
                     const Vector& x) {
  const int64_t length = LengthOf(who, parameter);
  if (LengthOf(who, x) == length) return length;
  ThrowError(ErrorCode::kInvalidArgument, who, "needs a point of ", length,
             " entries, got ", LengthOf(who, x));
}

// `f` of the entries at each place.
template <class F, class T, class... Rest>
std::vector<T> MapEntries(F f, const std::vector<T>& first,
                          const Rest&... rest) {
  std::vector<T> results(first.size());
  for (size_t i = 0; i < first.size(); ++i)
    results[i] = f(first[i], rest[i]...);
  return results;
}
template <class F, IsTensor T, class... Rest>
T MapEntries(F f, const T& first, const Rest&... rest) {
  return f(first, rest...);
}

template <class T>
T SumOfEntries(const std::vector<T>& list) {
  T sum = 0;
  for (const T& entry : list) sum += entry;
  return sum;
}

template <class F, class... Vectors>
auto SumOver(F f, const Vectors&... vectors) {
  return SumOfEntries(MapEntries(f, vectors...));
}

template <class T>
T LargestEntry(const std::vector<T>& list) {
  T largest = list[0];
  for (const T& entry : list) largest = Maximum(largest, entry);
  return largest;
}

// `x`, which has one value for each vector, ready to meet their entries.
template <scalar::ScalarType T>
T ForAllEntries(const T& x) {
  return x;
}

// Entry k, which is a valid index or NaN.
template <class T>
T EntryAt(const std::vector<T>& list, const T& k) {
  T entry = k;
  for (size_t i = 0; i < list.size(); ++i)
    entry = Where(k == i, list[i], entry);
  return entry;
}

// Whether probabilities with this sum are too far from 1 for rounding, in
// float32 or in a file of six digits, to be the cause.
template <class T>
auto MissesOne(const T& sum) {
  if constexpr (IsTensor<T>) {
    return Abs(sum - 1) > (EpsilonOf(sum.dtype()) > 1e-10 ? 1e-4 : 1e-5);
  } else {
    return Abs(sum - 1) > 1e-5;
  }
}

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_VECTORS_H_
