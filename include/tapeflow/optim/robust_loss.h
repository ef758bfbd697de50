// Robust losses, which keep outliers from dominating a least-squares fit.

#ifndef TAPEFLOW_OPTIM_ROBUST_LOSS_H_
#define TAPEFLOW_OPTIM_ROBUST_LOSS_H_

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/scalar/differentiator.h"
#include "tapeflow/scalar/scalar_tree.h"

namespace tapeflow {

namespace optim {

// A function ρ(s) that takes the place of s, the squared norm of a block of
// residuals, in the sum of squares. By default it is s itself.
class RobustLoss {
 public:
  struct Value {
    double value, slope;
  };
  using Formula = Value (*)(double s);

  RobustLoss() = default;

  // A loss of your own. `rho` is a template on the scalar type, which tapeflow
  // differentiates. It must be neither negative nor falling for s ≥ 0.
  template <class F>
    requires(!std::is_same_v<F, RobustLoss>)
  explicit RobustLoss(F rho)
      : own_(std::make_shared<const F>(std::move(rho))),
        call_own_([](const void* own, double s) -> Value {
          const auto [value, slope] = Jvp(*static_cast<const F*>(own), s, 1.0);
          return {value, slope};
        }) {}

  // scale² formula(s / scale²).
  RobustLoss(const char* name, Formula formula, double scale)
      : formula_(formula), square_(scale * scale) {
    if (internal::ieee::IsFinite(square_) && scale > 0 && square_ > 0) return;
    internal::ThrowError(ErrorCode::kInvalidArgument, name, "the scale is ",
                         scale, ", and must be positive and finite");
  }

  // Whether it is the default, which changes nothing.
  bool is_plain() const { return formula_ == nullptr && call_own_ == nullptr; }

  // ρ(s) and ρ′(s).
  Value operator()(double s) const {
    if (call_own_ != nullptr) return call_own_(own_.get(), s);
    if (formula_ == nullptr) return {s, 1};
    const Value unit = formula_(s / square_);
    return {square_ * unit.value, unit.slope};
  }

 private:
  Formula formula_ = nullptr;
  double square_ = 1;
  std::shared_ptr<const void> own_;
  Value (*call_own_)(const void* own, double s) = nullptr;
};

// Each of these is about s while the norm √s is well below `scale`. The
// formulas are for a scale of 1.

// s up to 1, and 2 √s - 1 beyond.
inline RobustLoss HuberLoss(double scale) {
  return {"HuberLoss",
          [](double s) -> RobustLoss::Value {
            if (s <= 1) return {s, 1};
            return {2 * std::sqrt(s) - 1, 1 / std::sqrt(s)};
          },
          scale};
}

// 2 (√(1 + s) - 1).
inline RobustLoss SoftL1Loss(double scale) {
  return {"SoftL1Loss",
          [](double s) -> RobustLoss::Value {
            const double root = std::sqrt(1 + s);
            return {2 * s / (root + 1), 1 / root};
          },
          scale};
}

// log(1 + s).
inline RobustLoss CauchyLoss(double scale) {
  return {"CauchyLoss",
          [](double s) -> RobustLoss::Value {
            return {std::log1p(s), 1 / (1 + s)};
          },
          scale};
}

// (1 - (1 - s)³) / 3 up to 1, and constant beyond.
inline RobustLoss TukeyLoss(double scale) {
  return {"TukeyLoss",
          [](double s) -> RobustLoss::Value {
            if (s >= 1) return {1.0 / 3, 0};
            return {s * (1 - s + s * s / 3), (1 - s) * (1 - s)};
          },
          scale};
}

// Residuals with a loss, as in Robust{misfit, HuberLoss(1)}. It may be the
// result of a function for LevenbergMarquardt, or any part of it. Each run of
// `block_size` numbers in the tree `residuals` is one block.
template <class Tree>
struct Robust {
  Tree residuals;
  RobustLoss loss;
  int64_t block_size = 1;
  TAPEFLOW_FIELDS(residuals, loss, block_size);
};

// An Eigen expression is evaluated, since it refers to temporaries.
template <class Tree>
Robust(Tree, RobustLoss, int64_t = 1)
    -> Robust<decltype(internal::scalar::Evaluated(std::declval<Tree>()))>;

}  // namespace optim

namespace internal {

template <class Tree, class New>
struct scalar::Rebound<optim::Robust<Tree>, New> {
  using Type = optim::Robust<scalar::WithScalars<New, Tree>>;
};

// The residuals from `first` up to `last` have this loss.
struct LossRange {
  size_t first, last, block_size;
  optim::RobustLoss loss;
};

// Makes a walk over a tree stop at each Robust, and at each Leaf outside those.
template <class Leaf>
struct RobustOr {};
template <class T>
inline constexpr bool kIsRobust = false;
template <class Tree>
inline constexpr bool kIsRobust<optim::Robust<Tree>> = true;
template <class Leaf, class T>
inline constexpr bool kIsLeaf<RobustOr<Leaf>, T> =
    kIsRobust<T> || kIsLeaf<Leaf, T>;
template <class Leaf>
inline constexpr bool kWalksKeys<RobustOr<Leaf>> = kWalksKeys<Leaf>;

// The losses in a tree of residuals. `count(part)` gives how many numbers a
// part of the tree holds.
template <class Leaf, class Tree, class Count>
auto LossesIn(const Tree& tree, [[maybe_unused]] const Count& count) {
  // The type depends on Tree, so that only callers instantiate it.
  std::vector<std::conditional_t<true, LossRange, Tree>> losses;
  if constexpr (Holds<RobustOr<void>, Tree>()) {
    size_t next = 0;
    const auto visit = [&]<class Part>(const TreePath*, const Part& part) {
      const size_t first = std::exchange(next, next + count(part));
      if constexpr (kIsRobust<Part>) {
        static_assert(!Holds<RobustOr<void>, decltype(part.residuals)>(),
                      "tapeflow: a Robust cannot hold another.");
        if (part.block_size < 1 || (next - first) % part.block_size != 0) {
          ThrowError(ErrorCode::kInvalidArgument, "Robust", next - first,
                     " residuals cannot be divided into blocks of ",
                     part.block_size);
        }
        if (part.loss.is_plain()) return;
        losses.push_back(
            {first, next, static_cast<size_t>(part.block_size), part.loss});
      }
    };
    VisitLeaves<RobustOr<Leaf>>("", visit, tree);
  }
  return losses;
}

}  // namespace internal

}  // namespace tapeflow

#endif  // TAPEFLOW_OPTIM_ROBUST_LOSS_H_
