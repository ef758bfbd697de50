// What the standard library asks of a number: limits, streams and a hash.

#ifndef TAPEFLOW_SCALAR_STANDARD_H_
#define TAPEFLOW_SCALAR_STANDARD_H_

#include <cmath>
#include <cstddef>
#include <iosfwd>
#include <limits>
#include <string>  // The lightest header that declares std::hash.
#include <type_traits>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/active.h"

namespace tapeflow {

// Writes the value.
template <class Char, class Traits, internal::scalar::Active A>
std::basic_ostream<Char, Traits>& operator<<(
    std::basic_ostream<Char, Traits>& out, const A& x) {
  return out << ToDouble(x);
}

// Reads a constant.
template <class Char, class Traits, internal::scalar::Active A>
std::basic_istream<Char, Traits>& operator>>(
    std::basic_istream<Char, Traits>& in, A& x) {
  double value = ToDouble(x);
  in >> value;
  x = value;
  return in;
}

}  // namespace tapeflow

// The limits of `double`, as constants.
template <tapeflow::internal::scalar::Active A>
class std::numeric_limits<A> : public std::numeric_limits<double> {
  using Limits = std::numeric_limits<double>;

 public:
  static constexpr A min() noexcept { return Limits::min(); }
  static constexpr A max() noexcept { return Limits::max(); }
  static constexpr A lowest() noexcept { return Limits::lowest(); }
  static constexpr A epsilon() noexcept { return Limits::epsilon(); }
  static constexpr A round_error() noexcept { return Limits::round_error(); }
  // With -ffast-math the compiler must not see these two.
  static constexpr A infinity() noexcept {
    return std::is_constant_evaluated() ? HUGE_VAL
                                        : tapeflow::internal::ieee::Infinity();
  }
  static constexpr A quiet_NaN() noexcept {
    return std::is_constant_evaluated() ? Limits::quiet_NaN()
                                        : tapeflow::internal::ieee::Nan();
  }
  static constexpr A signaling_NaN() noexcept {
    return Limits::signaling_NaN();
  }
  static constexpr A denorm_min() noexcept { return Limits::denorm_min(); }
};

// It hashes the value alone, since that is all that == compares.
template <tapeflow::internal::scalar::Active A>
struct std::hash<A> {
  size_t operator()(const A& x) const noexcept {
    return std::hash<double>()(tapeflow::ToDouble(x));
  }
};

#endif  // TAPEFLOW_SCALAR_STANDARD_H_
