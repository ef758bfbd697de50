#include "src/tape/singular_points.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "src/core/level.h"
#include "src/core/read.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {
namespace {

// Where the op is singular, an adjoint of zero within the reach becomes NaN. It
// is computed as 0 / 0, so that CheckNumerics names the op.
void TurnReachedZerosIntoNan(const Tensor& singular, const Reach& reach,
                             Tensor& dy) {
  if (!singular.defined() || !dy.defined() || reach.empty()) return;
  Tensor hides = singular && dy == 0;
  if (!reach.whole()) hides = hides && reach.mask();
  const DType dtype = dy.dtype();
  dy = std::move(dy) / Cast(!hides, dtype);
}

bool IsTracedOrDifferentiated(const Tensor& value) {
  return value.defined() && IsDifferentiable(value.dtype()) &&
         (!HasValues(value) || IsDifferentiated(value));
}

}  // namespace

template <class F>
auto TapeLevel::SingularPoints::WithCall(const Entry& entry, F f) const {
  absl::InlinedVector<bool, 4> varies;
  for (const TensorId id : level_.tape_.InputsOf(entry))
    varies.push_back(id != kUntracked && varies_[id]);
  const Backward& backward = entry.backward;
  const SavedValue* values = level_.ValuesOf(backward);
  return f(RecordedCall{
      level_.rules_,
      *backward.rule,
      *backward.op,
      level_.AttributesOf(backward),
      {values, varies.size()},
      {values + varies.size(), static_cast<size_t>(entry.num_outputs)},
      varies});
}

Tensor TapeLevel::SingularPoints::MeetsAt(const Entry& entry) const {
  return WithCall(entry, [](const RecordedCall& call) {
    return internal::MeetsSingularPoint(call.rule, call.Operation());
  });
}

bool TapeLevel::SingularPoints::TakesAnyOf(const Entry& entry,
                                           const std::vector<bool>& ids) const {
  return std::ranges::any_of(level_.tape_.InputsOf(entry), [&](TensorId id) {
    return id != kUntracked && ids[id];
  });
}

TapeLevel::SingularPoints::SingularPoints(const TapeLevel& level,
                                          absl::Span<const TensorId> sources)
    : level_(level), varies_(level.tape_.tensor_tape().size()) {
  for (const TensorId source : sources) varies_[source] = true;
  varies_ = WithDependents(std::move(varies_));
  for (const OpId op : level.may_be_singular_) {
    const Entry& entry = level.tape_.op_tape()[op];
    if (TakesAnyOf(entry, varies_)) candidates_.push_back(&entry);
  }
}

TapeLevel::SingularPoints::SingularPoints(
    const TapeLevel& level, absl::Span<const TensorId> targets,
    absl::Span<const TensorId> sources,
    absl::Span<const Tensor> output_gradients, BodyReach* body)
    : SingularPoints(level, sources) {
  std::vector<bool> is_singular(varies_.size());
  for (const Entry* entry : candidates_)
    std::fill_n(is_singular.begin() + entry->first_output, entry->num_outputs,
                true);
  const std::vector<bool> is_after = WithDependents(is_singular);
  // A body's sweep is traced before any older transform sees it.
  if (body != nullptr && thread_state.tracer != nullptr)
    may_vary_outside_ = IsTracedOrDifferentiated;
  const bool detaches_unreached =
      IsUnderDerivative() && HasOnlyFixedMasks(output_gradients);

  std::vector<Reach> reach;
  if (body != nullptr) {
    reach = Sweep(varies_, targets, body->targets);
    for (const TensorId source : sources)
      body->sources.push_back(reach[source]);
  } else {
    const std::vector<bool>& is_kept =
        detaches_unreached ? is_after : is_singular;
    const auto find = [&] {
      std::vector<Reach> seeds;
      seeds.reserve(targets.size());
      for (size_t i = 0; i < targets.size(); ++i) {
        seeds.push_back(targets[i] == kUntracked
                            ? Reach()
                            : Reach(output_gradients[i] != 0));
      }
      std::vector<Reach> all = Sweep(is_after, targets, seeds);
      for (size_t id = 0; id < all.size(); ++id) {
        if (!is_kept[id]) all[id] = {};
      }
      return all;
    };
    reach = FindIfNeeded([&] { return MeetsAny(); }, find);
    if (reach.empty()) return;
  }

  for (const Entry* entry : candidates_) {
    Override& special = overrides_[&entry->backward];
    const auto first = reach.begin() + entry->first_output;
    special.reach.assign(first, first + entry->num_outputs);
    if (entry->backward.rule->body == nullptr || special.meets.defined())
      continue;
    special.meets = MeetsAt(*entry);
  }
  if (!detaches_unreached) return;
  for (const Entry& entry : level.tape_.op_tape())
    DetachUnreached(entry, reach);
}

// `ids` and all that is computed from them.
std::vector<bool> TapeLevel::SingularPoints::WithDependents(
    std::vector<bool> ids) const {
  for (const Entry& entry : level_.tape_.op_tape()) {
    if (TakesAnyOf(entry, ids))
      std::fill_n(ids.begin() + entry.first_output, entry.num_outputs, true);
  }
  return ids;
}

Tensor TapeLevel::SingularPoints::MeetsAny() {
  Tensor any;
  for (const Entry* entry : candidates_) {
    const Tensor meets = MeetsAt(*entry);
    if (!meets.defined() || (HasValues(meets) && !HoldsAnywhere(meets)))
      continue;
    if (entry->backward.rule->body != nullptr)
      overrides_[&entry->backward].meets = meets;
    // Values on different devices cannot be combined, but one that is known to
    // be true settles the answer.
    if (HasValues(meets)) return meets;
    Unite(any, meets);
  }
  return any;
}

std::vector<Reach> TapeLevel::SingularPoints::Sweep(
    const std::vector<bool>& sought, absl::Span<const TensorId> targets,
    absl::Span<const Reach> reach) const {
  std::vector<Reach> all(sought.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i] != kUntracked) all[targets[i]].Add(reach[i]);
  }
  for (const Entry& entry : std::views::reverse(level_.tape_.op_tape())) {
    const absl::Span<const Reach> outputs(&all[entry.first_output],
                                          entry.num_outputs);
    const absl::Span<const TensorId> ids = level_.tape_.InputsOf(entry);
    absl::InlinedVector<bool, 4> wanted;
    for (const TensorId id : ids)
      wanted.push_back(id != kUntracked && sought[id]);
    // The sweep of gradients reports an op that has no rule.
    if (entry.backward.rule == nullptr ||
        std::ranges::all_of(outputs, &Reach::empty) ||
        std::ranges::count(wanted, true) == 0)
      continue;
    const std::vector<Reach> inputs =
        WithCall(entry, [&](const RecordedCall& call) {
          return PullReach(call, outputs, wanted);
        });
    for (size_t i = 0; i < ids.size(); ++i) {
      if (wanted[i]) all[ids[i]].Add(inputs[i]);
    }
  }
  return all;
}

// Whether an older transform differentiates an op that may be singular.
bool TapeLevel::SingularPoints::IsUnderDerivative() const {
  return std::ranges::any_of(candidates_, [&](const Entry* entry) {
    const absl::Span<const SavedValue> values(
        level_.ValuesOf(entry->backward),
        entry->num_inputs + entry->num_outputs);
    return std::ranges::any_of(values, may_vary_outside_, &SavedValue::value);
  });
}

// A factor that is constant here may vary for an older transform, to which its
// zeros are then no masks.
bool TapeLevel::SingularPoints::HasOnlyFixedMasks(
    absl::Span<const Tensor> output_gradients) const {
  for (const Entry& entry : level_.tape_.op_tape()) {
    const SavedValue* saved = level_.ValuesOf(entry.backward);
    for (const TensorId id : level_.tape_.InputsOf(entry)) {
      if ((id == kUntracked || !varies_[id]) && may_vary_outside_(saved->value))
        return false;
      ++saved;
    }
  }
  return std::ranges::none_of(output_gradients, IsDifferentiated);
}

// An older transform cannot tell that an adjoint is zero because of a mask. So
// outside the reach, the saved values that the adjoint multiplies are detached
// from that transform.
void TapeLevel::SingularPoints::DetachUnreached(const Entry& entry,
                                                absl::Span<const Reach> reach) {
  const absl::Span<const TensorId> inputs = level_.tape_.InputsOf(entry);
  const SavedValue* saved = level_.ValuesOf(entry.backward);
  const auto detach = [&](size_t i, TensorId id) {
    const Tensor& value = saved[i].value;
    if (id == kUntracked || !reach[id].mask().defined() ||
        !may_vary_outside_(value))
      return;
    std::vector<SavedValue>& values = overrides_[&entry.backward].values;
    if (values.empty())
      values.assign(saved, saved + entry.num_inputs + entry.num_outputs);
    values[i].value = Where(reach[id].mask(), value, StopGradient(value));
  };
  for (size_t i = 0; i < inputs.size(); ++i) detach(i, inputs[i]);
  // Only an elementwise op's output is detached. Any other op may need an
  // unread element of it for the slope of one that is read.
  if (entry.backward.op->elementwise) detach(inputs.size(), entry.first_output);
}

bool TapeLevel::SingularPoints::CallBackward(const Backward& backward,
                                             absl::Span<Tensor> dy,
                                             absl::Span<const bool> wanted,
                                             absl::Span<Tensor> dx) const {
  const auto found = overrides_.find(&backward);
  if (found == overrides_.end()) return false;
  const Override& special = found->second;
  const ForwardOperation op =
      level_.OperationOf(backward,
                         special.values.empty() ? level_.ValuesOf(backward)
                                                : special.values.data(),
                         wanted, dy.size());
  const Rule& rule = *backward.rule;
  if (special.meets.defined() && !special.reach.empty()) {
    std::ranges::move(
        rule.body->SingularBackward(op, dy, special.reach, special.meets),
        dx.begin());
    return true;
  }
  for (size_t i = 0; rule.singular != nullptr && i < special.reach.size(); ++i)
    TurnReachedZerosIntoNan(rule.singular(op, static_cast<int>(i)),
                            special.reach[i], dy[i]);
  internal::CallBackward(rule, op, dy, dx);
  return true;
}

std::vector<Reach> TapeLevel::ReachOf(absl::Span<const TensorId> sources,
                                      absl::Span<const TensorId> targets,
                                      absl::Span<const Reach> reach) const {
  const SingularPoints points(*this, sources);
  const std::vector<Reach> all = points.Sweep(points.varies(), targets, reach);
  std::vector<Reach> found;
  found.reserve(sources.size());
  for (const TensorId source : sources) found.push_back(all[source]);
  return found;
}

Tensor TapeLevel::MeetsSingularPoint(absl::Span<const TensorId> sources) const {
  return SingularPoints(*this, sources).MeetsAny();
}

}  // namespace tapeflow::internal
