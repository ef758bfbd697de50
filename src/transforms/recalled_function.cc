// The function of a CustomGradient is called again for each gradient, on the
// tensors of the transform that asks. By then a value that it captures may have
// changed, which must not pass unseen. So something of the first call is kept.
//
// Under one eager tape that is the pullback itself, and the result is compared.
// Under more transforms the first pullback is of no use, since it holds the
// wrong handles. The rule is then traced at both times, and the graphs
// compared.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "src/core/boundary.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/core/read.h"
#include "src/core/scoped_value.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph_equality.h"
#include "src/graph/replay.h"
#include "src/graph/tracer.h"
#include "src/ops/control/effect_journal.h"
#include "src/transforms/custom_gradient.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kCustom = "CustomGradient";
constexpr const char* kCaptureAdvice =
    "Pass that value as an argument, and draw random numbers with tapeflow's "
    "generators";

// A pullback may call its own function, whose rule must not be traced in turn.
constinit thread_local bool is_tracing_rule = false;

// The open transforms that work on some tensors.
struct OpenLevels {
  explicit OpenLevels(Leaves tensors) {
    for (const Tensor& tensor : tensors)
      ForEachLevelHandle(tensor, [this](const LevelHandle& top) { Add(top); });
  }

  void Add(const LevelHandle& handle) {
    if (handle.LiveLevel(kCustom) == nullptr) return;
    has_tape |= handle.kind() == HandleKind::kTaped;
    has_several |= serial != 0 && serial != handle.level();
    serial = handle.level();
  }

  uint64_t serial = 0;  // That of one of them, or 0 if there is none.
  bool has_tape = false;
  bool has_several = false;
};

Tensors RootsOf(Leaves tensors) { return MapTree(StripTransparent, tensors); }

bool HaveSameRoot(const Tensor& a, const Tensor& b) {
  return &StripTransparent(a).handle() == &StripTransparent(b).handle();
}

void CheckSameResult(Leaves again, Leaves first) {
  // A variable that is returned may have been assigned since.
  const auto has_lasting_value = [](const Tensor& y) {
    return HasValues(y) && !y.handle().assignable();
  };
  if (std::ranges::all_of(again, has_lasting_value) &&
      !std::ranges::equal(again, first, AreSameConstant))
    FailChangedCapture(kCustom, kCaptureAdvice);
}

std::vector<Tensor> CallPullback(const FlatPullback& pullback,
                                 const CustomRule::Values& values) {
  std::vector<Tensor> dx = pullback(values.dy, values.y);
  // An undefined gradient is a zero, unless it matches an undefined argument.
  if (dx.size() > values.x.size())
    std::erase_if(dx, [](const Tensor& leaf) { return !leaf.defined(); });
  if (dx.size() != values.x.size()) {
    Fail(kCustom, "the pullback returned ", dx.size(), " gradients for ",
         values.x.size(),
         " tensors; it needs one for each, with an undefined Tensor for zero");
  }
  for (Tensor& gradient : dx) {
    if (gradient.defined()) gradient = Snapshot(gradient);
  }
  return dx;
}

class RecalledFunction {
 public:
  // `first` is what the function gave for `values`, whose dy has only types.
  RecalledFunction(std::function<Linearization(Leaves)> linearize,
                   Linearization first, const CustomRule::Values& values)
      : linearize_(std::move(linearize)), is_mutable_(first.is_mutable) {
    if (is_tracing_rule || thread_state.open_levels == 0) return;
    if (thread_state.tracer != nullptr) {
      was_traced_ = true;
      KeepGraph(values);
      return;
    }
    const OpenLevels on_x(values.x);
    // Forward mode uses the rule at once, before a capture can change.
    if (!on_x.has_tape) return;
    const bool body_is_plain = OpenLevels(values.y).serial == 0 &&
                               OpenLevels(values.effects).serial == 0 &&
                               std::ranges::all_of(values.x, HasValues);
    if (body_is_plain) first_x_ = RootsOf(values.x);
    if (body_is_plain && !on_x.has_several) {
      first_pullback_ = std::move(first.pullback);
    } else {
      KeepGraph(values);
    }
  }

  // A gradient for each x. Several threads may call it at once.
  Tensors Pull(const CustomRule::Values& values) const {
    if (graph_ && knew_devices_ == DevicesInUse()) {
      if (CompareTraces(*graph_, TraceRule(values)) == Likeness::kDifferent)
        FailChangedCapture(kCustom, kCaptureAdvice);
    } else if (first_x_ &&
               std::ranges::equal(*first_x_, values.x, HaveSameRoot)) {
      if (first_pullback_ && !(is_mutable_ && has_pulled_.exchange(true)))
        return PullWithFirst(values);
      CheckResult(values);
    }
    const auto holds_body = [](const Graph::Node& node) {
      return HoldsBody(*node.op);
    };
    if (was_traced_ && graph_ && !values.effects.empty() &&
        thread_state.tracer == nullptr &&
        std::ranges::any_of(graph_->nodes, holds_body))
      return PullAsTraced(values);
    return CallAndPull(values);
  }

 private:
  // Replays the rule as a graph. The journal of effects has one entry for a
  // whole traced branch or loop, which does not fit the steps of eager code.
  Tensors PullAsTraced(const CustomRule::Values& values) const {
    std::vector<bool> has_gradient;
    const Graph rule = TraceRule(values, &has_gradient);
    const Tensors given = ReplayWith(
        rule, Join({values.x, values.effects, values.y, values.dy}), Apply);
    Tensors dx;
    dx.reserve(has_gradient.size());
    auto next = given.begin();
    for (const bool has : has_gradient) dx.push_back(has ? *next++ : Tensor());
    return dx;
  }

  Tensors CallAndPull(const CustomRule::Values& values) const {
    EffectReplayer replayer(kCustom, values.effects);
    const Linearization again = linearize_(values.x);
    replayer.Finish();
    return CallPullback(again.pullback, values);
  }

  // Calls the function again only to compare its result, since the first
  // pullback may refer to a value that has changed. The replayer also shows
  // that pullback the variables as they were.
  Tensors PullWithFirst(const CustomRule::Values& values) const {
    EffectReplayer replayer(kCustom, values.effects);
    CheckSameResult(linearize_(values.x).y, values.y);
    replayer.Finish();
    return CallPullback(first_pullback_, values);
  }

  // Reruns the function on plain tensors, as its first call had, since under a
  // transform it may round differently.
  void CheckResult(const CustomRule::Values& values) const {
    const Tensors effects = RootsOf(values.effects);
    const EffectReplayer replayer(kCustom, effects);
    CheckSameResult(linearize_(*first_x_).y, values.y);
  }

  // Its outputs are the gradients for which it sets `has_gradient`, if given.
  Graph TraceRule(const CustomRule::Values& like,
                  std::vector<bool>* has_gradient = nullptr) const {
    const ScopedValue tracing(is_tracing_rule, true);
    std::vector<Graph::Value> inputs;
    for (const Tensor& input : Join({like.x, like.effects, like.y, like.y}))
      inputs.push_back({input.type()});
    const size_t num_x = like.x.size();
    const size_t num_y = like.y.size();
    const auto rule = [&](Leaves all) {
      Tensors dx =
          CallAndPull({.x = all.first(num_x),
                       .effects = all.subspan(num_x, like.effects.size()),
                       .y = all.last(2 * num_y).first(num_y),
                       .dy = all.last(num_y)});
      for (size_t i = 0; has_gradient != nullptr && i < dx.size(); ++i)
        has_gradient->push_back(dx[i].defined());
      std::erase_if(dx, [](const Tensor& leaf) { return !leaf.defined(); });
      return dx;
    };
    // This mode folds alike inside a branch and outside one, so that the two
    // graphs can be compared.
    return TraceGraph(inputs, rule, Folding::kHarmless);
  }

  void KeepGraph(const CustomRule::Values& values) {
    if (std::ranges::any_of(Join({values.x, values.y}), HasUnknownSize,
                            &Tensor::shape))
      return;
    try {
      graph_ = TraceRule(values);
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception&) {
      // The rule reads values or refuses, which is an error only if it is used.
      return;
    }
    InheritUsedTensors(*graph_);
    // A later trace would fold as a constant what a tape has a handle on now,
    // so the two graphs could not be compared.
    for (const Graph::Capture& capture : graph_->captures) {
      if (&StripTransparent(capture.tensor) != &capture.tensor)
        return graph_.reset();
    }
  }

  std::function<Linearization(Leaves)> linearize_;
  std::optional<Graph> graph_;
  bool knew_devices_ = DevicesInUse();
  // The arguments of the first call, if that ran on plain tensors alone.
  std::optional<std::vector<Tensor>> first_x_;
  FlatPullback first_pullback_;
  bool was_traced_ = false;
  bool is_mutable_ = false;
  mutable std::atomic<bool> has_pulled_ = false;
};

}  // namespace

std::vector<Tensor> ApplyCustomGradient(
    Leaves x, absl::FunctionRef<Linearization(Leaves)> body,
    std::function<Linearization(Leaves x)> linearize) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> detached;
  for (const Tensor& argument : x) {
    inputs.push_back(Snapshot(argument));
    // A pullback that kept a tape's handle could not run in that tape's sweep.
    const Tensor value = Apply(kDetach, {&inputs.back()});
    detached.push_back(HasValues(value) ? StripTransparent(value) : value);
  }
  Linearization first;
  {
    EffectRecorder recorder;
    first = body(detached);
    inputs.insert(inputs.end(), first.y.begin(), first.y.end());
    inputs.insert(inputs.end(), recorder.outputs().begin(),
                  recorder.outputs().end());
  }
  std::vector<Tensor> y = first.y;
  if (y.empty()) return y;
  const Leaves all = inputs;
  const auto function = std::make_shared<const RecalledFunction>(
      std::move(linearize), std::move(first),
      CustomRule::Values{.x = all.first(x.size()),
                         .effects = all.subspan(x.size() + y.size()),
                         .y = y,
                         .dy = y});
  const auto pull = [function](const CustomRule::Values& values) {
    return function->Pull(values);
  };
  const auto rule = std::make_shared<const CustomRule>(x.size(), pull);
  Apply({kCustomGradient, Borrow(inputs),
         ToList(CustomGradientAttributes{rule.get()}), absl::MakeSpan(y)});
  return y;
}

}  // namespace tapeflow::internal
