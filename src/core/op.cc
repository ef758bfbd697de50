#include "src/core/op.h"

#include <algorithm>

#include "src/core/built_ins.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/library_copy.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/core/thread_local.h"
#include "src/core/variable_handle.h"
#include "src/core/watched_variables.h"

namespace tapeflow::internal {
namespace {

[[gnu::noinline]] void ApplyToSnapshots(const OpCall& call) {
  absl::InlinedVector<Tensor, 5> snapshots(call.inputs.size());
  InputList inputs(call.inputs.begin(), call.inputs.end());
  for (size_t i = call.op.num_variables; i < inputs.size(); ++i) {
    if (inputs[i]->handle().assignable()) {
      snapshots[i] = Snapshot(*inputs[i]);
      inputs[i] = &snapshots[i];
    }
  }
  Apply(call.With(inputs, call.donated));
}

[[gnu::noinline]] void ApplyWithoutClosedLevels(const OpCall& call) {
  InputList inputs;
  for (const Tensor* input : call.inputs) {
    inputs.push_back(&StripClosed(*input, call.op.name));
  }
  Apply(call.With(inputs));
}

// A scope must not place what a transform makes up for an input, such as the
// zero tangent of one component.
[[gnu::noinline]] void ApplyOutsideScope(Level& level, const OpCall& call) {
  const WithoutDeviceScope no_scope;
  level.Apply(call);
}

[[gnu::noinline]] void ApplyByComponent(const OpCall& call) {
  const auto apply = [&](absl::Span<const Tensor> parts) {
    std::vector<Tensor> outputs(call.outputs.size());
    Apply({call.op, Borrow(parts), call.attributes, absl::MakeSpan(outputs)});
    return outputs;
  };
  std::ranges::move(kBuiltIns.map_components(call.inputs, apply),
                    call.outputs.begin());
}

// Stands for a ragged tensor before a shape rule, which takes unknown sizes but
// would be refused a size on which components differ.
class UnknownSizes final : public AbstractTensorHandle {
 public:
  explicit UnknownSizes(const Tensor& ragged)
      : AbstractTensorHandle(
            HandleKind::kPlaced,
            {ragged.dtype(), Shape(absl::Span<const int64_t>(ragged.shape()))},
            0, ragged.handle().assignable()) {}
};

bool HasRaggedShape(const Tensor* tensor) {
  return tensor->shape().is_ragged();
}

[[gnu::noinline]] absl::InlinedVector<TensorType, 1> InferFromRagged(
    const OpCall& call) {
  TensorList inputs;
  for (const Tensor* input : call.inputs) {
    inputs.push_back(HasRaggedShape(input) ? Tensor(new UnknownSizes(*input))
                                           : *input);
  }
  return InferTypes(call.With(Borrow(inputs)));
}

[[gnu::noinline]] void ApplyToComplex(const OpCall& call) {
  const bool takes_turns = call.op.num_variables == 0 &&
                           !call.op.crosses_devices && AnyRagged(call.inputs);
  takes_turns ? ApplyByComponent(call) : kBuiltIns.expand_complex(call);
}

// Outside a graph, a view of complex elements costs less than their parts.
bool TakesComplex(const OpDef& op, const ThreadState& state) {
  return op.takes_complex || op.control != Control::kNone ||
         (op.view && state.tracer == nullptr);
}

bool TakesNarrow(const OpDef& op) {
  return op.takes_narrow || op.view || op.control != Control::kNone;
}

// A set of dtypes has a bit for each.
constexpr uint32_t BitOf(DType dtype) { return 1U << static_cast<int>(dtype); }

constexpr uint32_t DTypesThat(bool (*holds)(DType)) {
  uint32_t set = 0;
  for (const DTypeInfo& row : kDTypes)
    set |= holds(row.dtype) ? BitOf(row.dtype) : 0;
  return set;
}

constexpr uint32_t kComplexDTypes = DTypesThat(IsComplex);
constexpr uint32_t kNarrowDTypes = DTypesThat(IsNarrow);

void ApplyAfterChecks(const OpCall& call);

// Its loop makes no call that returns, and so keeps everything in registers.
template <bool kInputsAreChecked>
[[gnu::always_inline]] inline void Dispatch(const OpCall& call) {
  const ThreadState& state = FindOnce(thread_state);
  const OpDef& op = call.op;
  const AbstractTensorHandle* top = nullptr;
  uint64_t serial = 0;
  int last_variable = -1;
  uint32_t dtypes = 0;
  for (int i = 0; i < static_cast<int>(call.inputs.size()); ++i) {
    if (!kInputsAreChecked &&
        (!call.input(i).defined() || call.input(i).handle().is_foreign()))
      return ApplyAfterChecks(call);
    const AbstractTensorHandle& handle = call.input(i).handle();
    if (handle.assignable()) last_variable = i;
    dtypes |= BitOf(handle.type().dtype);
    if (handle.level() > serial) {
      serial = handle.level();
      top = &handle;
    }
  }
  if (last_variable >= op.num_variables) return ApplyToSnapshots(call);
  if ((dtypes & (kComplexDTypes | kNarrowDTypes)) != 0) [[unlikely]] {
    if ((dtypes & kComplexDTypes) != 0 && !TakesComplex(op, state))
      return ApplyToComplex(call);
    if ((dtypes & kNarrowDTypes) != 0 && !TakesNarrow(op))
      return kBuiltIns.expand_narrow(call);
  }
  if (op.num_variables > 0 && state.may_watch_variables &&
      ApplyAsWatched(call, serial)) [[unlikely]]
    return;

  Level* level = op.num_variables > 0 ? state.ambient : state.tracer;
  if (level != nullptr && level->serial() >= serial) return level->Apply(call);

  if (top == nullptr) return Execute(call);
  level = static_cast<const LevelHandle*>(top)->LiveLevel(op.name, state);
  if (level == nullptr) return ApplyWithoutClosedLevels(call);
  if (DevicesInUse()) {
    if (op.crosses_devices) return ApplyOutsideScope(*level, call);
    if (op.num_variables == 0 && HasRagged(call.inputs))
      return ApplyByComponent(call);
  }
  if (op.expand != nullptr) return op.expand(call);
  level->Apply(call);
}

[[gnu::cold, gnu::noinline]] void ApplyAfterChecks(const OpCall& call) {
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.input(i).defined()) {
      Fail(call.op.name, "input ", i,
           " is an undefined tensor: it was default-constructed or moved from");
    }
    CheckUsable(call.input(i).handle());
  }
  Dispatch</*kInputsAreChecked=*/true>(call);
}

}  // namespace

void Apply(const OpCall& call) { Dispatch</*kInputsAreChecked=*/false>(call); }

absl::InlinedVector<TensorType, 1> InferTypes(const OpCall& call) {
  if (DevicesInUse() && std::ranges::any_of(call.inputs, HasRaggedShape))
    return InferFromRagged(call);
  absl::InlinedVector<TensorType, 1> types;
  if (call.outputs.empty()) call.op.infer(call, 0);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    types.push_back(call.op.infer(call, static_cast<int>(i)));
  }
  return types;
}

}  // namespace tapeflow::internal
