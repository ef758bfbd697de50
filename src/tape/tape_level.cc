#include "src/tape/tape_level.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/placement.h"
#include "src/core/scoped_value.h"
#include "src/ops/array/scatter.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/tape/singular_points.h"

namespace tapeflow::internal {

class TapeLevel::TensorVSpace {
 public:
  // `singular_points` is null if the tape has none.
  TensorVSpace(TapeLevel& level, const SingularPoints* singular_points)
      : level_(level), singular_points_(singular_points) {}

  static bool IsZero(const Tensor& gradient) { return !gradient.defined(); }
  static Tensor Zeros(const TensorType* type) { return Filled(*type, 0); }
  static Tensor Ones(const TensorType* type) { return Filled(*type, 1); }
  // A narrow sum would stop growing after a few hundred terms, so it is kept in
  // float32 until it is complete.
  Tensor Add(Tensor&& a, Tensor&& b) {
    if (IsNarrow(b.dtype())) [[unlikely]] {
      has_wide_sums_ = true;
      return Add(Widen(a), Widen(b));
    }
    if (a.handle().kind() == HandleKind::kView ||
        b.handle().kind() == HandleKind::kView) {
      if (Tensor sum = AddIfSparse(a, b); sum.defined()) return sum;
    }
    // Both are tensors, so the conversions of tapeflow::Add are not needed.
    const Tensor* const terms[] = {&a, &b};
    Tensor sum;
    internal::Apply(
        {DefOf<formula::Add>(), terms, {}, {&sum, 1}, /*donated=*/0b11});
    return sum;
  }

  // Gives a complete sum the dtype of the tensor whose gradient it is.
  void Round(Tensor& sum, const TensorType* type) const {
    if (has_wide_sums_ && sum.defined() && IsNarrow(type->dtype))
      sum = UncheckedCast(sum, type->dtype);
  }

  void CallBackward(const Backward& backward, absl::Span<Tensor> dy,
                    absl::Span<const bool> wanted,
                    absl::Span<Tensor> dx) const {
    if (backward.rule == nullptr) ThrowNoGradient(*backward.op);
    const auto run = [&] {
      for (size_t i = 0; has_wide_sums_ && i < dy.size(); ++i)
        Round(dy[i], level_.ValuesOf(backward)[wanted.size() + i].type);
      if (singular_points_ != nullptr &&
          singular_points_->CallBackward(backward, dy, wanted, dx))
        return;
      internal::CallBackward(
          *backward.rule,
          level_.OperationOf(backward, level_.ValuesOf(backward), wanted,
                             dy.size()),
          dy, dx);
    };
    if (backward.origin == kNoOrigin) [[likely]]
      return run();
    const ScopedOrigin origin(level_.origins_[backward.origin]);
    run();
  }

  // A sweep runs backward, so this op's data is the last that is left.
  void Release(const Backward& backward) {
    while (level_.values_.size() > backward.first_value)
      level_.values_.pop_back();
    while (level_.attributes_.size() > backward.first_attribute)
      level_.attributes_.pop_back();
  }

 private:
  TapeLevel& level_;
  const SingularPoints* singular_points_;
  bool has_wide_sums_ = false;
};

TapeLevel::TapeLevel(const RuleTable& rules) : rules_(rules) {
  constexpr size_t kRoomAtFirst = 60;
  values_.reserve(kRoomAtFirst);
}

const TensorType* TapeLevel::Intern(const TensorType& type,
                                    const TensorType* likely) {
  if (likely != nullptr && *likely == type) return likely;
  if (types_.empty() || types_.back() != type) types_.push_back(type);
  return &types_.back();
}

Tensor TapeLevel::Watch(const Tensor& value) {
  AddSource(value);
  const TensorId id = tape_.Watch(Intern(value.type(), nullptr));
  return Tensor(new TapedHandle(*this, Tensor(value), id));
}

void TapeLevel::Apply(const OpCall& call) {
  ApplyWithRule(call, rules_.Find(call.op));
}

// A small op spends much of its time here, so the calls within are inlined.
[[gnu::flatten]] void TapeLevel::ApplyWithRule(const OpCall& call,
                                               const Rule* rule) {
  if (sweeping_) {
    FailWith(ErrorCode::kFailedPrecondition, call.op.name,
             "a gradient function captured a tensor of the tape that is "
             "calling it; pass that tensor as an input");
  }
  const size_t count = call.inputs.size();
  InputList inputs(count);
  absl::InlinedVector<TensorId, 5> ids(count);
  bool tracked = false;
  Reads reads = kReadsNothing;
  uint32_t donated = 0;
  // Whether no other level has to see the op.
  bool concrete = call.op.num_variables == 0 && thread_state.tracer == nullptr;
  for (size_t i = 0; i < count; ++i) {
    const Tensor& input = call.input(i);
    inputs[i] = &Unwrap(input);
    ids[i] = IdOf(input);
    const AbstractTensorHandle& beneath = inputs[i]->handle();
    concrete &=
        beneath.level() == 0 && !beneath.assignable() && !beneath.is_foreign();
    // Only this level's own handles are donated further: Record reads the type
    // of any other input after the op has run.
    if (i < 32 && (call.donated >> i & 1) != 0 && Owns(input) &&
        input.handle().unique())
      donated |= 1U << i;
    if (ids[i] == kUntracked) continue;
    tracked = true;
    if (rule != nullptr) reads |= rule->reads[std::min<size_t>(i, 2)];
  }
  const OpCall unwrapped =
      call.With(inputs, (reads & kReadsInputs) == 0 ? donated : 0);
  concrete ? Execute(unwrapped) : internal::Apply(unwrapped);

  const auto is_floating = [](const Tensor& output) {
    return IsDifferentiable(output.dtype());
  };
  const bool records =
      tracked && (rule == nullptr || rule->backward) &&
      std::any_of(call.outputs.begin(), call.outputs.end(), is_floating);
  TensorId id = records ? Record(call, inputs, ids, rule, reads) : 0;
  for (Tensor& output : call.outputs) {
    const TensorId output_id = records && is_floating(output) ? id : kUntracked;
    output = Tensor(new TapedHandle(*this, std::move(output), output_id));
    ++id;
  }
}

TensorId TapeLevel::Record(const OpCall& call, Inputs inputs,
                           absl::Span<const TensorId> ids, const Rule* rule,
                           Reads reads) {
  Backward backward = {&call.op, rule, values_.size(), attributes_.size(),
                       static_cast<uint32_t>(call.attributes.size())};
  if (CheckingNumerics()) {
    backward.origin = static_cast<int32_t>(origins_.size());
    origins_.push_back(DerivativeOrigin(call.op.name));
  }
  const TensorType* type = nullptr;
  const TensorType* first_type = nullptr;
  for (size_t i = 0; i < inputs.size(); ++i) {
    type = ids[i] != kUntracked ? tape_.tensor(ids[i])
                                : Intern(call.input(i).type(), type);
    if (i == 0) first_type = type;
    values_.push_back(
        {(reads & ReadsInput(i)) != 0 ? *inputs[i] : Tensor(), type});
  }
  absl::InlinedVector<const TensorType*, 2> output_types;
  for (const Tensor& output : call.outputs) {
    output_types.push_back(Intern(output.type(), first_type));
    values_.push_back({(reads & kReadsOutputs) != 0 ? output : Tensor(),
                       output_types.back()});
  }
  for (const Attribute& attribute : call.attributes) {
    attributes_.push_back(attribute);
    sums_components_ |= SumsComponents(attribute);
  }
  if (rule != nullptr && MayBeSingular(rules_, *rule, call.attributes))
    may_be_singular_.push_back(std::ssize(tape_.op_tape()));
  return tape_.RecordOperation(ids, output_types, backward);
}

std::vector<Tensor> TapeLevel::Sweep(absl::Span<const TensorId> targets,
                                     absl::Span<const TensorId> sources,
                                     absl::Span<const Tensor> output_gradients,
                                     bool persistent, BodyReach* body) {
  if (!persistent) Close();
  // A closed tape records nothing, and so may be swept by many threads at once.
  std::optional<ScopedValue<bool>> sweeping;
  if (open()) sweeping.emplace(sweeping_, true);
  // The rules of ops on single components must not make parallel tensors.
  std::optional<WithoutDeviceScope> no_scope;
  if (thread_state.device != nullptr &&
      thread_state.device->num_components() > 0)
    no_scope.emplace();
  std::optional<SingularPoints> singular_points;
  if (body != nullptr ? !body->targets.empty() : !may_be_singular_.empty())
    singular_points.emplace(*this, targets, sources, output_gradients, body);
  TensorVSpace space(*this, singular_points ? &*singular_points : nullptr);
  std::vector<Tensor> gradients =
      tape_.ComputeGradient(space, targets, sources, output_gradients,
                            {.persistent = persistent, .symbolic_zeros = true});
  for (size_t i = 0; i < sources.size(); ++i)
    space.Round(gradients[i], tape_.tensor(sources[i]));
  return gradients;
}

Tensor ShowToTapesOf(const Tensor& source, Tensor gradient) {
  if (source.handle().level() <= gradient.handle().level()) return gradient;
  const auto& handle = As<LevelHandle>(source);
  if (!handle.transparent()) return gradient;
  gradient = ShowToTapesOf(handle.beneath(), std::move(gradient));
  const Level* level = handle.LiveLevel("Gradient");
  if (level == nullptr || !level->RebindsSources()) return gradient;
  return Tensor(new TapedHandle(*level, std::move(gradient), kUntracked));
}

}  // namespace tapeflow::internal
