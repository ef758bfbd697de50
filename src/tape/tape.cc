#include "tapeflow/tape/tape.h"

#include <utility>

#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/hash_map.h"
#include "src/core/nesting.h"
#include "src/core/scoped_value.h"
#include "src/core/variable_handle.h"
#include "src/ops/collective/placement.h"
#include "src/ops/primitives.h"
#include "src/tape/tape_level.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kGradient = "Tape::Gradient";

constinit const OpDef kUnrecordedSweep = {.name = kGradient};

const Rule& UnrecordedSweepRule() {
  return Singleton([] {
    return Rule{.backward = [](const ForwardOperation&, absl::Span<Tensor>,
                               absl::Span<Tensor>) {
      FailWith(ErrorCode::kFailedPrecondition, kGradient,
               "the target depends on a gradient whose computation this tape "
               "did not record. For a higher derivative, make an outer tape "
               "before the inner one; to treat the gradient as a constant, "
               "use StopGradient");
    }};
  });
}

}  // namespace

class ExplicitTape final : public TapeLevel {
 public:
  explicit ExplicitTape(const TapeOptions& options)
      : TapeLevel(RulesOf(options.registry)), options_(options) {}

  bool RebindsSources() const override { return true; }

  void Apply(const OpCall& call) override {
    if (call.op.num_variables == 0) return TapeLevel::Apply(call);
    const ScopedValue busy(is_busy_, true);
    TapeLevel::Apply(call);
  }

  bool WatchesVariables() const override { return !variables_.empty(); }

  bool NeedsHandleOn(const Tensor& tensor) const override {
    return !is_busy_ && tensor.handle().assignable() &&
           tensor.handle().level() < serial() &&
           variables_.contains(&StripTransparent(tensor).handle());
  }

  Tensor AsWatched(const Tensor& tensor) const override {
    if (!NeedsHandleOn(tensor)) return tensor;
    const Tensor& watched = variables_.at(&StripTransparent(tensor).handle());
    return Tensor(new TapedHandle(*this, Tensor(tensor), IdOf(watched)));
  }

  void Rebind(Tensor& tensor) {
    constexpr const char* kWatch = "Tape::Watch";
    if (!IsDifferentiable(tensor.dtype())) {
      Fail(kWatch, "only floating and complex dtypes have gradients, got ",
           tensor.type());
    }
    const Tensor& live = StripClosed(tensor, kWatch);
    if (live.handle().level() > serial()) {
      FailWith(ErrorCode::kFailedPrecondition, kWatch,
               "the tensor belongs to a tape or transform that is newer than "
               "this tape. Watch it on the outer tape first, or make this tape "
               "inside the transformed function");
    }
    // A closed level stays on a tensor for as long as an open one lies above
    // it.
    int depth = 0;
    ForEachLevelHandle(Unwrap(live), [&](const LevelHandle&) { ++depth; });
    if (depth >= kMaxLevels) {
      FailWith(ErrorCode::kResourceExhausted, kWatch, kMaxLevels,
               " tapes have watched this tensor, each before the last had "
               "ended, which is the limit. End a tape before the next watches");
    }
    if (NeedsHandleOn(live)) {
      tensor = AsWatched(live);
      return;
    }
    tensor = IdOf(live) != kUntracked ? live : Watch(Unwrap(live));
    if (!tensor.handle().assignable()) return;
    variables_.try_emplace(&StripTransparent(tensor).handle(), tensor);
    thread_state.may_watch_variables = true;
  }

  std::vector<Tensor> Gradient(absl::Span<const Tensor> targets,
                               absl::Span<const Tensor> sources,
                               absl::Span<const Tensor> output_gradients) {
    if (!output_gradients.empty() &&
        output_gradients.size() != targets.size()) {
      Fail(kGradient, "got ", output_gradients.size(), " output gradients for ",
           targets.size(), " targets");
    }
    // All checks come before the sweep, so a refused call leaves the tape
    // whole.
    std::vector<TensorId> source_ids;
    std::vector<Tensor> watched;
    for (size_t i = 0; i < sources.size(); ++i) {
      const Tensor source = AsWatched(StripNewerTapes(sources[i]));
      source_ids.push_back(IdOf(source));
      watched.push_back(Unwrap(source));
      if (source_ids.back() == kUntracked) {
        Fail(kGradient, "source ", i, " (", source.type(),
             ") was never watched by this tape, nor computed differentiably "
             "from a tensor that was. Call Watch before using it, and pass the "
             "tensor that Watch rebound");
      }
    }
    std::vector<TensorId> target_ids;
    std::vector<Tensor> seeds;
    for (size_t i = 0; i < targets.size(); ++i) {
      target_ids.push_back(TargetId(i, StripNewerTapes(targets[i])));
      seeds.push_back(
          Seed(i, StripNewerTapes(targets[i]),
               output_gradients.empty() ? Tensor() : output_gradients[i]));
      if (sums_components())
        seeds.back() =
            SeedBeside(seeds.back(), Unwrap(StripNewerTapes(targets[i])));
    }

    const ScopedValue busy(is_busy_, true);
    std::vector<Tensor> gradients =
        Sweep(target_ids, source_ids, seeds, options_.persistent);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) {
        if (options_.strict)
          Fail(kGradient, "the targets do not depend on source ", i,
               ", and the tape is strict");
        gradients[i] = FilledLike(watched[i], 0);
      } else if (sums_components()) {
        gradients[i] = CopyLike(gradients[i], watched[i]);
      }
      gradients[i] = ShowToTapesOf(watched[i], std::move(gradients[i]));
      MarkUnrecorded(targets, gradients[i]);
      for (const Tensor& seed : output_gradients) {
        if (seed.defined()) MarkUnrecorded({&seed, 1}, gradients[i]);
      }
    }
    return gradients;
  }

 private:
  const Tensor& StripNewerTapes(const Tensor& tensor) const {
    const Tensor* top = &tensor;
    while (top->handle().level() > serial()) {
      const auto& handle = As<LevelHandle>(*top);
      const Level* level = handle.LiveLevel(kGradient);
      if (level != nullptr && !level->RebindsSources()) {
        FailWith(ErrorCode::kFailedPrecondition, kGradient,
                 "got a tensor of a transform that began after this tape; make "
                 "the tape inside the transformed function");
      }
      top = &handle.beneath();
    }
    return *top;
  }

  TensorId TargetId(size_t i, const Tensor& target) const {
    if (!IsDifferentiable(target.dtype())) {
      Fail(kGradient, "target ", i,
           " must have a floating dtype, such as float32 or float64, got ",
           target.type());
    }
    if (!Owns(target)) {
      Fail(kGradient, "this tape never saw target ", i, " (", target.type(),
           "). Compute it after Watch, from the tensors that Watch rebound");
    }
    return IdOf(target);
  }

  Tensor Seed(size_t i, const Tensor& target, const Tensor& given) const {
    if (!given.defined()) return FilledLike(Unwrap(target), 1);
    if (given.type() != target.type()) {
      Fail(kGradient, "target ", i, " is ", target.type(),
           " but its output gradient is ", given.type());
    }
    const Tensor& live = StripClosed(given, kGradient);
    return Snapshot(Unwrap(live));
  }

  // The sweep runs beneath this tape and any newer one. Those that are still
  // open are told that `gradient` depends on `causes` in a way they cannot
  // differentiate, which would otherwise come out as a silent zero.
  void MarkUnrecorded(absl::Span<const Tensor> causes, Tensor& gradient) const {
    for (const Tensor& cause : causes) {
      if (cause.handle().level() < serial()) continue;
      const auto& handle = As<LevelHandle>(cause);
      if (!handle.transparent()) continue;
      MarkUnrecorded({&handle.beneath(), 1}, gradient);
      Level* level = handle.LiveLevel(kGradient);
      if (level == nullptr || !level->RebindsSources() ||
          gradient.handle().level() > level->serial())
        continue;
      auto& tape = static_cast<ExplicitTape&>(*level);
      const TensorId ids[] = {tape.IdOf(cause), tape.IdOf(gradient)};
      Tensor value = tape.Unwrap(gradient);
      const Tensor* const inputs[] = {&cause, &gradient};
      const TensorId id =
          tape.Record({kUnrecordedSweep, inputs, {}, {&value, 1}}, inputs, ids,
                      &UnrecordedSweepRule(), kReadsNothing);
      gradient = Tensor(new TapedHandle(tape, std::move(value), id));
    }
  }

  TapeOptions options_;
  HashMap<const AbstractTensorHandle*, Tensor> variables_;
  // Set while the tape passes an op down or sweeps. The reads of variables that
  // happen then must not come back to it.
  bool is_busy_ = false;
};

}  // namespace internal

Tape::Tape(TapeOptions options)
    : level_(std::make_unique<internal::ExplicitTape>(options)) {}
Tape::Tape(Tape&&) noexcept = default;
Tape& Tape::operator=(Tape&&) noexcept = default;
Tape::~Tape() = default;

internal::ExplicitTape& Tape::level(const char* who) const {
  if (level_ == nullptr || !level_->open()) {
    internal::FailWith(
        ErrorCode::kFailedPrecondition, who,
        level_ == nullptr
            ? "this tape was moved from"
            : "this one-shot tape has already given its gradient; use "
              "Tape({.persistent = true}) to ask more than once");
  }
  level_->CheckThread(who);
  return *level_;
}

void Tape::Watch(Tensor& tensor) { level("Tape::Watch").Rebind(tensor); }

Tensor Tape::Gradient(const Tensor& target, const Tensor& source,
                      const Tensor& output_gradient) {
  return Gradient(absl::MakeConstSpan(&target, 1), source,
                  {&output_gradient, 1});
}

std::vector<Tensor> Tape::Gradient(const Tensor& target,
                                   std::initializer_list<Tensor> sources,
                                   const Tensor& output_gradient) {
  return Gradient(absl::MakeConstSpan(&target, 1),
                  absl::Span<const Tensor>(sources), {&output_gradient, 1});
}

std::vector<Tensor> Tape::Gradient(absl::Span<const Tensor> targets,
                                   absl::Span<const Tensor> sources,
                                   absl::Span<const Tensor> output_gradients) {
  return level(internal::kGradient)
      .Gradient(targets, sources, output_gradients);
}

Tensor Tape::Gradient(absl::Span<const Tensor> targets, const Tensor& source,
                      absl::Span<const Tensor> output_gradients) {
  return Gradient(targets, absl::MakeConstSpan(&source, 1),
                  output_gradients)[0];
}

}  // namespace tapeflow
