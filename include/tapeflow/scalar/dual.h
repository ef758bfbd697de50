// Forward mode: a number that carries its derivatives along some directions.

#ifndef TAPEFLOW_SCALAR_DUAL_H_
#define TAPEFLOW_SCALAR_DUAL_H_

#include <array>
#include <cstdint>
#include <string>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/lanes.h"

namespace tapeflow {

// A value of type T, which is `double` or another active scalar, and its
// derivatives along kDirections directions. Doubles share SIMD vectors, so a
// multiple of 8 directions costs least. Jvp passes a Dual<double>.
template <class T, int kDirections = 1>
class Dual : public internal::scalar::ActiveBase<Dual<T, kDirections>> {
  static_assert(internal::scalar::ScalarType<T> && kDirections >= 1,
                "tapeflow: Dual holds a double or an active scalar, and at "
                "least one direction.");

 public:
  using Value = T;

  // Zero.
  constexpr Dual() = default;
  // A constant.
  template <internal::scalar::Within<T> U>
  constexpr Dual(const U& value)  // NOLINT(google-explicit-constructor)
      : value_(static_cast<T>(value)) {}
  // A value and its derivatives. Dual<double>(x, 1) is an input to
  // differentiate by, whose results hold their derivatives in tangent().
  constexpr Dual(const T& value, const T& tangent)
    requires(kDirections == 1)
      : value_(value) {
    tangents_.set(0, tangent);
  }
  Dual(const T& value, const std::array<T, kDirections>& tangents)
    requires(kDirections > 1)
      : value_(value) {
    for (int i = 0; i < kDirections; ++i) tangents_.set(i, tangents[i]);
  }

  // The number without this layer of derivatives. ToDouble takes off them all.
  constexpr const T& value() const { return value_; }
  // The derivative along a direction. Both throw unless that is from 0 to
  // kDirections - 1.
  T tangent(int direction = 0) const {
    return tangents_.get(Checked(direction));
  }
  void set_tangent(int direction, const T& tangent) {
    tangents_.set(Checked(direction), tangent);
  }

  // Drops the derivatives.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr explicit operator Number() const {
    return static_cast<Number>(ToDouble(value_));
  }

 private:
  friend struct internal::scalar::Layer<Dual>;

  static int Checked(int direction) {
    if (direction < 0 || direction >= kDirections) ThrowNoSuch(direction);
    return direction;
  }
  [[noreturn, gnu::noinline]] static void ThrowNoSuch(int direction) {
    internal::ThrowError(ErrorCode::kOutOfRange, "Dual",
                         "there is no direction ", direction, " among ",
                         kDirections);
  }

  T value_ = {};
  internal::scalar::Lanes<T, kDirections> tangents_;
};

namespace internal::scalar {

template <class T, int kCount>
struct Layer<Dual<T, kCount>> {
  using A = Dual<T, kCount>;
  static constexpr int kDirections = kCount;

  template <class Slope>
  TAPEFLOW_INLINE static A Chain(const T& y, const Slope& slope, const A& a) {
    A result = y;
    result.tangents_.Assign(slope, a.tangents_);
    return result;
  }

  template <class P, class Q>
  TAPEFLOW_INLINE static A Chain(const T& y, const P& p, const A& a, const Q& q,
                                 const A& b) {
    A result = y;
    result.tangents_.Assign(p, a.tangents_, q, b.tangents_);
    return result;
  }

  // `value` with a unit tangent in one direction, or in none if there is no
  // such.
  TAPEFLOW_INLINE static A AlongAxis(const T& value, int64_t direction) {
    A result = value;
    result.tangents_.AssignAxis(direction);
    return result;
  }

  TAPEFLOW_INLINE static bool IsConstant(const A& a) {
    for (int i = 0; i < kCount; ++i) {
      if (!IsStructuralZero(a.tangents_.get(i))) return false;
    }
    return true;
  }
};

// Sets, for its lifetime, whether a transform is running on the type A. A Dual
// has no mark of its transform, so two of one type would share their tangents.
template <Forward A>
class ForwardScope {
 public:
  explicit ForwardScope(const char* who) {
    if (is_running) {
      throw MixingError(
          ErrorCode::kFailedPrecondition,
          std::string(who) +
              ": an outer transform is running on the same scalar "
              "type, and their derivatives would mix. Lift the point "
              "to the outer type T, as in Jvp(g, T(1), T(1))");
    }
    is_running = true;
  }
  // For code that is handed only the values beneath.
  struct Suspend {};
  explicit ForwardScope(Suspend /*tag*/) { is_running = false; }

  ForwardScope(const ForwardScope&) = delete;
  ForwardScope& operator=(const ForwardScope&) = delete;
  ~ForwardScope() { is_running = was_running_; }

  static bool IsRunning() { return is_running; }

 private:
  static constinit inline thread_local bool is_running = false;
  bool was_running_ = is_running;
};

}  // namespace internal::scalar
}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_DUAL_H_
