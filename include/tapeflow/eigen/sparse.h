// Sparse Jacobians and Hessians of scalar code.

#ifndef TAPEFLOW_EIGEN_SPARSE_H_
#define TAPEFLOW_EIGEN_SPARSE_H_

#include <Eigen/SparseCore>
#include <algorithm>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/sparse_colouring.h"
#include "tapeflow/eigen/sparse_pattern.h"
#include "tapeflow/eigen/sparse_plan.h"
#include "tapeflow/eigen/sparse_structure.h"
#include "tapeflow/eigen/sparse_symbolic.h"
#include "tapeflow/scalar.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow {
namespace internal::scalar {

// The linear map that a tape holds, as a function of Duals. It gives forward
// mode to a function that takes only Real, by reading its tape the other way.
class TapeReplay {
 public:
  // The inputs have the slots from 1 on. The tape must have no Step, since that
  // has only a pullback.
  TapeReplay(const Recording<double>& tape, const std::vector<Slot>& outputs)
      : outputs_(outputs), end_(tape.mark().slot()) {
    tape.ReadBackTo(tape.start(), *this);
    std::reverse(terms_.begin(), terms_.end());
  }

  // Only the tangents of the result have a meaning.
  template <Forward A>
  std::vector<A> operator()(const std::vector<A>& x) const {
    std::vector<A> slots(end_);
    std::copy(x.begin(), x.end(), slots.begin() + 1);
    for (const auto& [slot, a, b, kind, p, q] : terms_) {
      slots[slot] = b == 0 ? Layer<A>::Chain(0, p, slots[a], kind)
                           : Layer<A>::Chain(0, p, slots[a], q, slots[b]);
    }
    std::vector<A> y;
    y.reserve(outputs_.size());
    for (const Slot output : outputs_) y.push_back(slots[output]);
    return y;
  }

  // These are called by ReadBackward.
  void OnBinary(Slot slot, double p, Slot a, double q, Slot b) {
    terms_.push_back({slot, a, b, SlopeKind::kMask, p, q});
  }
  void OnUnary(Slot slot, double p, Slot a, SlopeKind kind) {
    terms_.push_back({slot, a, 0, kind, p, 0});
  }
  void OnSum(Slot slot, Slot a, Slot b) { OnBinary(slot, 1, a, 1, b); }
  void OnDifference(Slot slot, Slot a, Slot b) { OnBinary(slot, 1, a, -1, b); }
  void OnStep(Slot /*slot*/, Slot /*number*/) {}

 private:
  // slot = p a + q b, or p a with a slope of that kind if b is 0.
  struct Term {
    Slot slot, a, b;
    SlopeKind kind;
    double p, q;
  };

  const std::vector<Slot>& outputs_;
  Slot end_;
  std::vector<Term> terms_;
};

// One recorded run of a function.
class SparsePass {
 public:
  template <class F, class Tree>
  SparsePass(F& f, const Tree& x)
      : inputs_(Keep(pass_.Watch(x))),
        num_inputs_(static_cast<int>(CountScalars(x))) {
    static_assert(
        std::is_same_v<LeafOf<Tree>, double>,
        "tapeflow: a sparse derivative takes a point of plain doubles.");
    pass_.tape().AppendAnchor();
    using Inputs = decltype(pass_.Watch(x));
    const auto y =
        CallActive<Real>(f, *static_cast<const Inputs*>(inputs_.get()));
    VisitScalars(
        "",
        [&](const Real& output) {
          outputs_.push_back(pass_.tape().CheckedSlot(IdOf(output)));
        },
        y);
  }

  TapeRun run() { return {pass_.tape(), num_inputs_, outputs_}; }
  TapeReplay Replay() { return {pass_.tape(), outputs_}; }

  // A sweep for each colour of rows. Gives, for each entry of the pattern, the
  // sum in its column of the rows that have its row's colour.
  std::vector<double> SweepRows(const Pattern& pattern,
                                const Colouring& colours) {
    std::vector<double> sums(pattern.columns.size());
    Adjoints<double> adjoints;
    for (const std::vector<int>& rows : colours.members) {
      for (const int i : rows) {
        if (outputs_[i] != 0) adjoints.Add(outputs_[i], 1);
      }
      Sweep(pass_.tape(), pass_.tape().start(), adjoints);
      for (const int i : rows) {
        for (int k = pattern.starts[i]; k < pattern.starts[i + 1]; ++k)
          sums[k] = adjoints.Get(pattern.columns[k] + 1);
      }
      // Only the inputs and the anchor after them still have adjoints.
      adjoints.Forget(pattern.num_columns + 2);
      adjoints.Clear();
    }
    return sums;
  }

 private:
  template <class Inputs>
  static std::shared_ptr<const void> Keep(Inputs inputs) {
    return std::make_shared<const Inputs>(std::move(inputs));
  }

  ReversePass<double> pass_;
  ReversePass<double>::Scope scope_{pass_.tape()};
  // A Checkpoint may refer to them until the last sweep.
  std::shared_ptr<const void> inputs_;
  int num_inputs_;
  std::vector<Slot> outputs_;
};

// Fills the rows that no sweep gives, several colours of columns to a call.
template <Forward A, class F, class Tree>
void PushColumns(F& f, const Tree& x, const Pattern& pattern,
                 const JacobianPlan& plan, std::vector<double>& values) {
  constexpr int kDirections = Layer<A>::kDirections;
  for (int first = 0; first < plan.columns.count(); first += kDirections) {
    const auto with_lane = [&](int column, auto use) {
      const int lane = plan.columns.of[column] - first;
      if (lane >= 0 && lane < kDirections) use(lane);
    };
    const ForwardPass<A> pass;
    int column = 0;
    const auto y = CallInPass(
        pass, f, MapScalars(x, [&](double value) {
          A input = value;
          with_lane(column++, [&](int lane) { input.set_tangent(lane, 1); });
          return input;
        }));
    if (CountScalars(y) != pattern.num_rows()) {
      throw Error(ErrorCode::kFailedPrecondition,
                  "SparseJacobian: called again at the same point, the "
                  "function gave another number of outputs");
    }
    int i = 0;
    const auto read_row = [&](const A& output) {
      if (plan.rows.of[i] == Colouring::kNone) {
        for (int k = pattern.starts[i]; k < pattern.starts[i + 1]; ++k)
          with_lane(pattern.columns[k],
                    [&](int lane) { values[k] = output.tangent(lane); });
      }
      ++i;
    };
    VisitScalars("", read_row, y);
  }
}

template <class Named, class F, class Tree, class Value>
void SparseJacobianInto(Eigen::SparseMatrix<Value>& matrix, const F& f,
                        const Tree& x, JacobianMode mode,
                        const KeptPlan& kept) {
  constexpr bool kIsTemplate = std::is_void_v<Named>;
  static_assert(kIsTemplate || std::is_same_v<Named, Real>,
                "tapeflow: SparseJacobian needs a function that is a template, "
                "or takes Real in place of double.");
  SparsePass pass(f, x);
  const bool has_forward = kIsTemplate || !HasSteps(pass.run().tape);
  if (!has_forward && mode == JacobianMode::kForward) {
    throw Error(ErrorCode::kInvalidArgument,
                "SparseJacobian: a function of Real has no forward mode if it "
                "has a step such as a CustomGradient or a Checkpoint; make it "
                "a template, or leave the mode to be chosen");
  }
  const SparseRequest request = {
      .may_reverse = mode != JacobianMode::kForward,
      .may_forward = has_forward && mode != JacobianMode::kReverse};
  kept.Fill(matrix, pass.run(), request, [&](const SparseLayout& layout) {
    const Pattern& pattern = layout.pattern();
    const JacobianPlan& colours = layout.colours();
    std::vector<double> values = pass.SweepRows(pattern, colours.rows);
    using A = Dual<double, 8>;
    if constexpr (kIsTemplate) {
      PushColumns<A>(f, x, pattern, colours, values);
    } else if (colours.columns.count() > 0) {
      const TapeReplay replay = pass.Replay();
      PushColumns<A>(replay, FlattenScalars<double>(x), pattern, colours,
                     values);
    }
    Value* const result = layout.Reset(matrix);
    layout.ForEachPlace(pattern, [&](int k, int /*i*/, int /*j*/, int place) {
      result[place] = values[k];
    });
  });
}

// The tape holds the gradient's own sweep, so its Jacobian is the Hessian.
template <class F, class Tree, class Value>
void SparseHessianInto(Eigen::SparseMatrix<Value>& matrix, const F& gradient,
                       const Tree& x, const KeptPlan& kept) {
  SparsePass pass(gradient, x);
  const SparseRequest request = {.is_symmetric = true};
  kept.Fill(matrix, pass.run(), request, [&](const SparseLayout& layout) {
    const Pattern& pattern = layout.pattern();
    const Colouring& colours = layout.colours().rows;
    const std::vector<double> sums = pass.SweepRows(pattern, colours);
    // An entry stands alone in the sum for the lower of its two colours. Its
    // place by columns is its mirror image's place by rows.
    Value* const result = layout.Reset(matrix);
    layout.ForEachPlace(pattern, [&](int k, int i, int j, int place) {
      result[place] = sums[colours.of[i] <= colours.of[j] ? k : place];
    });
  });
}

// The matrix for a point of the type Tree. It is double, in a form that makes
// only the callers instantiate Eigen's class.
template <class Tree>
using SparseResult =
    Eigen::SparseMatrix<std::conditional_t<true, double, Tree>>;

// With kIsHessian, `f` is a gradient, whose Jacobian is symmetric.
template <class F, bool kIsHessian = false>
struct SparseJacobianFunction {
  using Differentiated = F;

  template <class Tree, class... Rest>
  auto operator()(const Tree& x, Rest&&... rest) const {
    if constexpr (Symbolic<LeafOf<Tree>>) {
      const auto g = [&](const auto& at) { return f(at, rest...); };
      return SymbolicSparseJacobian(g, x, /*is_symmetric=*/kIsHessian);
    } else {
      SparseResult<Tree> matrix;
      Into(matrix, x, rest...);
      return matrix;
    }
  }

  // Sets `matrix`, whatever it held, and reuses its storage.
  template <class Tree, class... Rest>
  void Into(Eigen::SparseMatrix<double>& matrix, const Tree& x,
            Rest&&... rest) const {
    const auto g = [&](const auto& at) { return f(at, rest...); };
    if constexpr (kIsHessian) {
      SparseHessianInto(matrix, g, x, kept);
    } else {
      SparseJacobianInto<typename NamedScalar<F>::Type>(matrix, g, x, mode,
                                                        kept);
    }
  }

  mutable F f;
  JacobianMode mode = JacobianMode::kAuto;
  KeptPlan kept = {};
};

}  // namespace internal::scalar

// The function that gives the Jacobian of `f` by its first argument, as an
// Eigen::SparseMatrix<double>. It has a row for each scalar of the result and a
// column for each of the argument, in the order of their trees; a matrix is
// taken column by column. An entry that only happens to be zero is stored. `f`
// is a template or takes Real.
//
// The function keeps its pattern for as long as `f` runs the same operations,
// and its Into(matrix, x, rest...) fills a matrix of the caller's. Several
// threads may call it at once, if they may call `f`.
template <class F>
auto SparseJacobian(F f, JacobianOptions options = {}) {
  return internal::scalar::SparseJacobianFunction<F>{std::move(f),
                                                     options.mode};
}

// The same for the Hessian of a template that returns a number. Both triangles
// are stored, and are exactly equal.
template <class F>
auto SparseHessian(F f) {
  static_assert(std::is_void_v<typename internal::scalar::NamedScalar<F>::Type>,
                "tapeflow: SparseHessian needs a function that is a template "
                "on the scalar type.");
  auto gradient = Grad(std::move(f));
  return internal::scalar::SparseJacobianFunction<decltype(gradient),
                                                  /*kIsHessian=*/true>{
      std::move(gradient)};
}

}  // namespace tapeflow

#endif  // TAPEFLOW_EIGEN_SPARSE_H_
