// The explicit tape for Real.

#ifndef TAPEFLOW_SCALAR_TAPE_H_
#define TAPEFLOW_SCALAR_TAPE_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/reverse.h"
#include "tapeflow/scalar/scalar_tree.h"
#include "tapeflow/scalar/sweep.h"

namespace tapeflow {
namespace internal {

// The members of ScalarTape. They are a template's, so that only a program that
// uses them takes the time to compile them. T is `double`.
template <class T>
class ScalarTapeBase {
  using Real = Reverse<T>;

 public:
  // A point of the recording, to rewind to.
  class Position {
   private:
    friend class ScalarTapeBase;
    explicit Position(const scalar::Mark& mark) : mark_(mark) {}

    scalar::Mark mark_;
  };

  // Makes a source of a Real, or of each in a tree. Earlier copies of them do
  // not count as that source. A value that was computed on this tape keeps its
  // derivatives, and one that is already watched stays as it is.
  template <class Tree>
  void Watch(Tree& tree) {
    static_assert(
        std::is_same_v<scalar::LeafOf<Tree>, Real>,
        "tapeflow: ScalarTape::Watch takes a Real or a tree of them.");
    CheckOpen("ScalarTape::Watch");
    scalar::VisitScalars("", [this](Real& x) { WatchOne(x); }, tree);
  }

  // The gradient of `target` by a watched Real or a tree of them, as doubles.
  // The tape stays as it is. A source that is not watched is an error.
  template <class Tree>
  auto Gradient(const Real& target, const Tree& sources) {
    CheckOpen("ScalarTape::Gradient");
    Adjoints adjoints;
    Seed(adjoints, target, 1);
    CheckSources("ScalarTape::Gradient", sources);
    scalar::Sweep(tape_, tape_.start(), adjoints);
    return AdjointsOf(sources, adjoints);
  }
  std::vector<double> Gradient(const Real& target,
                               std::initializer_list<Real> sources) {
    return Gradient(target, std::vector<Real>(sources));
  }

  // Adds `weight` times `target` to a sum whose gradient survives Rewind.
  void Accumulate(const Real& target, double weight = 1) {
    CheckOpen("ScalarTape::Accumulate");
    Seed(sum_, target, weight);
  }

  // The gradient of that sum, which then starts again from zero. It is an error
  // if an exception, such as a pullback's, has cost the sum some of its terms.
  template <class Tree>
  auto AccumulatedGradient(const Tree& sources) {
    CheckOpen("ScalarTape::AccumulatedGradient");
    CheckSources("ScalarTape::AccumulatedGradient", sources);
    if (std::exchange(sum_is_damaged_, false)) {
      sum_.Clear();
      throw Error(ErrorCode::kFailedPrecondition,
                  "ScalarTape::AccumulatedGradient: an exception interrupted "
                  "the sum, which now starts again from zero");
    }
    SweepSum(tape_.start());
    auto gradient = AdjointsOf(sources, sum_);
    sum_.Clear();
    return gradient;
  }
  std::vector<double> AccumulatedGradient(std::initializer_list<Real> sources) {
    return AccumulatedGradient(std::vector<Real>(sources));
  }

  // Where the recording now stands, for Rewind.
  Position position() const {
    CheckOpen("ScalarTape::position");
    return Position(tape_.mark());
  }

  // Drops what was recorded after `position`. Values computed since then keep
  // their numbers, but recording with one that needs what was dropped is an
  // error.
  void Rewind(const Position& position) {
    CheckOpen("ScalarTape::Rewind");
    const scalar::Mark& mark = position.mark_;
    if (!tape_.Holds(mark.last)) {
      throw Error(ErrorCode::kFailedPrecondition,
                  "ScalarTape::Rewind: the position is another tape's, or the "
                  "tape was rewound past it");
    }
    SweepSum(mark);
    // A whole sweep leaves adjoints only on the sources.
    for (; !sources_.empty() && sources_.back().input >= mark.slot();
         sources_.pop_back())
      sum_.Take(sources_.back().input);
    if (!sum_is_damaged_) sum_.Forget(mark.slot());
    sum_.Clear(mark.slot());
    tape_.Rewind(mark);
  }

 private:
  using Recording = scalar::Recording<T>;
  using Adjoints = scalar::Adjoints<T>;
  using Id = scalar::Id;
  using Slot = scalar::Slot;

  struct Source {
    Id watched;
    Slot input;  // Where a sweep leaves its adjoint.
  };

  void CheckOpen(const char* who) const {
    if (tape_.is_open()) return;
    ThrowError(ErrorCode::kFailedPrecondition, who,
               "the tape is another thread's, or a newer one is open");
  }

  void Seed(Adjoints& adjoints, const Real& target, double weight) {
    const auto link = scalar::LinkOf(target);
    const Slot slot = tape_.CheckedSlot(link.id);
    if (slot != 0) adjoints.Add(slot, link.Pull(weight));
  }

  void WatchOne(Real& x) {
    const auto link = scalar::LinkOf(x);
    const bool is_recorded = tape_.Holds(link.id);
    if (is_recorded && FindSource(x) != nullptr) return;
    Id id = tape_.AppendInput();
    const Slot input = scalar::SlotOf(id);
    // As x plus an input of zero, it hands its adjoint to both.
    if (is_recorded) {
      id = tape_.Append(scalar::Entry<double, 2>{
          {link.scale, 1}, {scalar::SlotOf(link.id), input}});
    }
    id |= scalar::kWatched;
    x = scalar::WithId(x.value(), id);
    sources_.push_back({id, input});
  }

  // Null if `x` is not watched.
  const Source* FindSource(const Real& x) const {
    using scalar::SlotOf;
    const Id id = scalar::LinkOf(x).id;
    const auto source = std::partition_point(
        sources_.begin(), sources_.end(), [&](const Source& other) {
          return SlotOf(other.watched) < SlotOf(id);
        });
    return source != sources_.end() && source->watched == id ? &*source
                                                             : nullptr;
  }

  template <class Tree>
  void CheckSources(const char* who, const Tree& sources) const {
    int64_t number = 0;
    scalar::VisitScalars(
        "",
        [&](const Real& source) {
          if (FindSource(source) == nullptr) {
            ThrowError(ErrorCode::kInvalidArgument, who, "source ", number,
                       " is not a watched value of this tape");
          }
          ++number;
        },
        sources);
  }

  void SweepSum(const scalar::Mark& mark) {
    if (sum_is_damaged_) return;
    sum_is_damaged_ = true;  // It stays so if the sweep throws.
    scalar::Sweep(tape_, mark, sum_);
    sum_is_damaged_ = false;
  }

  template <class Tree>
  auto AdjointsOf(const Tree& sources, Adjoints& adjoints) const
      -> decltype(scalar::ValuesOf(sources)) {
    return scalar::MapScalars(sources, [&](const Real& source) {
      return adjoints.Get(FindSource(source)->input);
    });
  }

  Recording tape_;
  typename Recording::Scope scope_{tape_};
  Adjoints sum_;
  bool sum_is_damaged_ = false;
  std::vector<Source> sources_;  // In the order of their slots.
};

}  // namespace internal

// Records the operations on Real of this thread, for as long as it lives. To
// differentiate a Monte Carlo mean in the memory of one path:
//
//   ScalarTape tape;
//   tape.Watch(parameters);
//   const Model model = Calibrate(parameters);
//   const ScalarTape::Position start = tape.position();
//   for (int path = 0; path < n; ++path) {
//     tape.Accumulate(Payoff(model, path), 1.0 / n);
//     tape.Rewind(start);
//   }
//   auto greeks = tape.AccumulatedGradient(parameters);
//
// A newer tape, or a transform, suspends it until that has ended.
class ScalarTape : public internal::ScalarTapeBase<double> {
 public:
  // Starts recording. A tape is used, and destroyed, on the thread that made
  // it.
  ScalarTape() = default;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_TAPE_H_
