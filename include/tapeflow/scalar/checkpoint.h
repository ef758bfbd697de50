// Checkpoint on scalars. The function records as usual, and one step then takes
// the place of its entries. The sweep records it again at the end of the same
// tape, so what it captures gets its gradient too.

#ifndef TAPEFLOW_SCALAR_CHECKPOINT_H_
#define TAPEFLOW_SCALAR_CHECKPOINT_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/verbs.h"
#include "tapeflow/scalar/differentiator.h"
#include "tapeflow/scalar/digest.h"
#include "tapeflow/scalar/reverse.h"
#include "tapeflow/scalar/scalar_tree.h"
#include "tapeflow/scalar/sweep.h"

namespace tapeflow::internal {
namespace scalar {

// Calls `visit` for the scalars of `tree` that have type A.
template <class A, class Visit, class Tree>
void VisitLayer(Visit visit, Tree& tree) {
  VisitScalars(
      "",
      [&]<class X>(X& x) {
        if constexpr (std::is_same_v<std::remove_const_t<X>, A>) visit(x);
      },
      tree);
}

template <class T, class F, class Arguments>
class CheckpointStep final : public Step<T> {
 public:
  CheckpointStep(F f, Arguments arguments)
      : f_(std::move(f)), arguments_(std::move(arguments)) {}

  // Runs `f` and rewinds the tape. The caller must give the result new ids.
  auto RunFirst(F& f, Recording<T>& tape) {
    const Mark mark = tape.mark();
    const uint64_t num_tainted = tape.num_tainted();
    auto y = Run(f, slope_digest_);
    this->may_be_singular = tape.num_tainted() != num_tainted;
    std::vector<Slot> slots;
    digest_ =
        ValueDigest(y, tape, mark, [&](Slot slot) { slots.push_back(slot); });
    std::sort(slots.begin(), slots.end());
    this->inputs.assign(slots.begin(), std::unique(slots.begin(), slots.end()));
    VisitLayer<Reverse<T>>([&](const auto& /*y*/) { ++this->num_outputs; }, y);
    tape.Rewind(mark);
    return y;
  }

  void Pull(const std::vector<T>& dy, const std::vector<char>& reached,
            Recording<T>& tape, Adjoints<T>& adjoints) override {
    const Mark mark = tape.mark();
    F f = f_;
    uint64_t slope_digest = 0;
    const auto y = Run(f, slope_digest);
    if (slope_digest != slope_digest_ ||
        ValueDigest(y, tape, mark, [](Slot /*slot*/) {}) != digest_) {
      throw Error(ErrorCode::kFailedPrecondition,
                  "Checkpoint: the function gave another result or slope, or "
                  "read other values, when it ran again. It must capture by "
                  "value what changes or ends before the gradient, such as a "
                  "random generator");
    }
    size_t count = 0;
    VisitLayer<Reverse<T>>(
        [&](const Reverse<T>& output) {
          const Slot slot = SlotOf(IdOf(output));
          if (slot != 0 && count < dy.size()) {
            adjoints.Add(slot, dy[count]);
            if (!reached.empty() && reached[count] != 0) adjoints.Reach(slot);
          }
          ++count;
        },
        y);
    Sweep(tape, mark, adjoints);
  }

  uint64_t SlopeDigest() override { return slope_digest_; }

 private:
  // Both runs share this code: two inlined copies could fuse multiplications
  // and additions differently, and so disagree.
  [[gnu::noinline]] auto Run(F& f, uint64_t& slope_digest) const {
    const SlopeWatcher<Reverse<T>> slopes;
    auto y = Evaluated(std::apply(f, arguments_));
    VisitLayer<Reverse<T>>(
        [](Reverse<T>& output) {
          output = WithId(output.value(), IdOf(output));
        },
        y);
    Digest digest;
    slopes.MixInto(digest);
    slope_digest = digest.value();
    return y;
  }

  // A hash of the run that began at `mark`: of its result, and of the earlier
  // slots that it reads, which `on_read` is shown.
  template <class Result, class OnRead>
  static uint64_t ValueDigest(const Result& y, const Recording<T>& tape,
                              const Mark& mark, OnRead on_read) {
    Digest digest;
    const auto read = [&](Slot slot) {
      if (slot == 0 || slot >= mark.slot()) return;
      digest.MixWord(slot);
      on_read(slot);
    };
    VisitLayer<Reverse<T>>(
        [&](const Reverse<T>& output) {
          digest.Mix(output.value());
          read(tape.CheckedSlot(IdOf(output)));
        },
        y);
    ForEachDependence(tape, mark,
                      [&](Slot /*slot*/, Slot operand) { read(operand); });
    return digest.value();
  }

  F f_;  // As it was before the first run.
  const Arguments arguments_;
  uint64_t digest_ = 0;
  uint64_t slope_digest_ = 0;
};

}  // namespace scalar

template <>
struct CheckpointImpl<double> {
  template <class F, class Arguments>
  static auto Call(F& f, const Arguments& arguments) {
    auto evaluated = scalar::Evaluated(arguments);
    const auto run = [&] {
      return scalar::Evaluated(std::apply(f, std::as_const(evaluated)));
    };
    using A = scalar::LeafOf<decltype(run())>;
    if constexpr (scalar::Backward<A>) {
      using T = typename A::Value;
      scalar::Recording<T>* tape = scalar::cursor<T>.tape;
      if (tape == nullptr) return run();
      auto step =
          std::make_unique<scalar::CheckpointStep<T, F, decltype(evaluated)>>(
              f, std::move(evaluated));
      auto y = step->RunFirst(f, *tape);
      scalar::Id id = tape->AppendStep(std::move(step));
      scalar::VisitLayer<A>(
          [&](A& output) { output = scalar::WithId(output.value(), id++); }, y);
      return y;
    } else {
      return run();
    }
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_CHECKPOINT_H_
