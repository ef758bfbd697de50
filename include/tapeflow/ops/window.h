// How the window of a convolution or a pooling moves over its input.

#ifndef TAPEFLOW_OPS_WINDOW_H_
#define TAPEFLOW_OPS_WINDOW_H_

#include <cstdint>

namespace tapeflow {

// One number for every spatial axis, as in `2`, or else `{height, width}` or
// `{depth, height, width}`.
class PerAxis {
 public:
  // No number at all.
  constexpr PerAxis() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr PerAxis(int64_t all) : count_(1), values_{all, all, all} {}
  constexpr PerAxis(int64_t height, int64_t width)
      : count_(2), values_{height, width} {}
  constexpr PerAxis(int64_t depth, int64_t height, int64_t width)
      : count_(3), values_{depth, height, width} {}

  // How many numbers were given.
  constexpr int count() const { return count_; }
  // The number for spatial axis 0, 1 or 2.
  constexpr int64_t operator[](int64_t axis) const {
    return values_[axis == 0 || axis == 1 ? axis : 2];
  }

  friend bool operator==(const PerAxis&, const PerAxis&) = default;

 private:
  int count_ = 0;
  int64_t values_[3] = {};
};

// The places that are added at both ends of each spatial axis: `1`, a number
// for each axis, `Padding::kSame` or `Padding::Uneven(before, after)`.
class Padding {
 public:
  // As many as make the output's size the input's over the stride, rounded up.
  // An odd one goes at the end.
  static const Padding kSame;

  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr Padding(int64_t all = 0) : before_(all), after_(all) {}
  constexpr Padding(int64_t height, int64_t width)
      : before_(height, width), after_(height, width) {}
  constexpr Padding(int64_t depth, int64_t height, int64_t width)
      : before_(depth, height, width), after_(depth, height, width) {}

  // Uneven(width - 1, 0) makes a 1-D convolution causal.
  static constexpr Padding Uneven(PerAxis before, PerAxis after) {
    Padding padding;
    padding.before_ = before;
    padding.after_ = after;
    return padding;
  }

  // Whether this is kSame.
  constexpr bool is_same() const { return is_same_; }
  // Both are 0 for kSame.
  constexpr PerAxis before() const { return before_; }
  constexpr PerAxis after() const { return after_; }

  friend bool operator==(const Padding&, const Padding&) = default;

 private:
  struct Same {};
  constexpr explicit Padding(Same /*tag*/)
      : before_(0), after_(0), is_same_(true) {}

  PerAxis before_;
  PerAxis after_;
  bool is_same_ = false;
};

inline constexpr Padding Padding::kSame{Same{}};

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_WINDOW_H_
