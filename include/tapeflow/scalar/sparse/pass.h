// One recorded run of a function, and its sparse Jacobian by colours.

#ifndef TAPEFLOW_SCALAR_SPARSE_PASS_H_
#define TAPEFLOW_SCALAR_SPARSE_PASS_H_

#include <algorithm>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/passes.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/slope_kind.h"
#include "tapeflow/scalar/sparse/colouring.h"
#include "tapeflow/scalar/sparse/pattern.h"
#include "tapeflow/scalar/sparse/structure.h"

namespace tapeflow::internal::scalar {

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

// The entries of `pattern`, from the sweeps and the forward passes of `plan`.
// `pass` has recorded f(x), and Named is the scalar type that `f` names.
template <class Named, class F, class Tree>
std::vector<double> ValuesByColours(SparsePass& pass, F& f, const Tree& x,
                                    const Pattern& pattern,
                                    const JacobianPlan& plan) {
  std::vector<double> values = pass.SweepRows(pattern, plan.rows);
  using A = Dual<double, 8>;
  if constexpr (std::is_void_v<Named>) {
    PushColumns<A>(f, x, pattern, plan, values);
  } else if (plan.columns.count() > 0) {
    const TapeReplay replay = pass.Replay();
    PushColumns<A>(replay, FlattenScalars<double>(x), pattern, plan, values);
  }
  return values;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SPARSE_PASS_H_
