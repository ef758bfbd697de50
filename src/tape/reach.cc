#include "src/tape/reach.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/core/read.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/primitives.h"
#include "src/tape/tape_level.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using Flags = absl::InlinedVector<bool, 4>;

// Runs an op's rule on markers in place of derivatives, to see which elements
// they arrive at. A value that varies is replaced by one that cannot make a
// slope zero. A user's rule might reject such a value, so there the value is
// only nudged: a zero that survives the nudge is a mask.
class Probe {
 public:
  explicit Probe(const RecordedCall& call, bool nudges = false)
      : call_(call), is_positive_(HasPositiveSlopes(call)), nudges_(nudges) {
    for (size_t i = 0; i < call.inputs.size(); ++i)
      Save(call.inputs[i], call.varies[i]);
    for (const SavedValue& output : call.outputs) Save(output, true);
  }

  ForwardOperation Operation(absl::Span<const bool> wanted) const {
    const absl::Span<const SavedValue> all = values_;
    return {call_.rules,
            call_.op,
            call_.attributes,
            all.first(call_.inputs.size()),
            all.last(call_.outputs.size()),
            wanted};
  }

  // The marker is 1 where terms cannot cancel. Elsewhere it is NaN, which is
  // slower to compute with. A complex element is marked in both parts.
  Tensor Markers(const Tensor& mask, DType dtype) const {
    if (IsComplex(dtype)) {
      const Tensor part = Markers(mask, RealDTypeOf(dtype));
      return MakeComplex(part, part);
    }
    return is_positive_ ? Cast(mask, dtype)
                        : Where(mask, ScalarOf("Probe", kNan, dtype), 0);
  }

  // For a rule that might drop a NaN.
  void UseOnes() { is_positive_ = true; }

  Tensor Arrived(const Tensor& result) const {
    return is_positive_ ? result != 0 : IsNan(result);
  }

 private:
  static bool IsProduct(const RecordedCall& call) {
    return call.op.linearity == Linearity::kBilinear && !call.rule.by_user;
  }

  static bool HasPositiveSlopes(const RecordedCall& call) {
    return IsProduct(call) || call.rule.masking == Masking::kNone ||
           call.rule.masking == Masking::kSelects;
  }

  void Save(const SavedValue& saved, bool varies) {
    Tensor& value = values_.emplace_back(saved).value;
    if (!value.defined() || !IsDifferentiable(value.dtype())) return;
    if (IsProduct(call_)) {
      value = varies ? FilledLike(value, 1) : Cast(value != 0, value.dtype());
    } else if (varies && call_.rule.masking == Masking::kByConstants) {
      value = BroadcastTo(ScalarOf("Probe", kNan, value.dtype()),
                          call_.op.elementwise ? Shape() : value.shape());
    } else if (varies && nudges_) {
      // Each value moves by a step of its own, so that differences move too.
      const double step = (IsSinglePrecision(value.dtype()) ? 1e-4 : 1e-9) *
                          static_cast<double>(values_.size());
      value = StopGradient(MapParts(value, [&](const Tensor& part) {
        return part + step * (Abs(part) + 1);
      }));
    } else if (IsDifferentiated(value)) {
      value = StopGradient(value);
    }
  }

  const RecordedCall& call_;
  bool is_positive_;
  bool nudges_;
  absl::InlinedVector<SavedValue, 4> values_;
};

// How many of the values that the slope in input i reads are constant, and how
// many vary.
std::pair<int, int> CountReads(const RecordedCall& call, size_t i) {
  const Reads reads = call.rule.reads[std::min<size_t>(i, 2)];
  int constant = 0;
  int varying = (reads & kReadsOutputs) != 0 ? 1 : 0;
  for (size_t j = 0; j < call.inputs.size(); ++j) {
    if ((reads & ReadsInput(j)) != 0) ++(call.varies[j] ? varying : constant);
  }
  return {constant, varying};
}

// In c / x, a constant c is a factor like any other.
bool HasConstantNumerator(const RecordedCall& call) {
  return call.op.elementwise && call.op.linearity == Linearity::kInFirst &&
         !call.varies[0];
}

// The elements at which an elementwise op does not mask input i, broadcastable
// to the output. The result is undefined if it masks none.
Tensor Unmasked(const RecordedCall& call, size_t i) {
  const auto [constant, varying] = CountReads(call, i);
  const bool as_it_is = call.rule.masking == Masking::kSelects ||
                        varying == 0 || HasConstantNumerator(call);
  if (constant + (as_it_is ? varying : 0) == 0) return {};
  Flags wanted(call.inputs.size());
  wanted[i] = true;
  Tensor one = ScalarOf("Probe", 1, call.outputs[0].type->dtype);
  TensorList slopes(call.inputs.size());
  const auto find_slope = [&](const ForwardOperation& op) {
    call.rule.backward(op, {&one, 1}, absl::MakeSpan(slopes));
    return slopes[i] != 0;
  };
  if (!as_it_is) return find_slope(Probe(call).Operation(wanted));
  return find_slope({call.rules, call.op, call.attributes, call.inputs,
                     call.outputs, wanted});
}

Reach PullElementwise(const RecordedCall& call, const Reach& output, size_t i) {
  const TensorType& type = *call.outputs[0].type;
  Reach reach = output;
  if (const Tensor open = Unmasked(call, i); open.defined()) {
    if (const Reach unmasked(open); !unmasked.whole()) {
      reach = Reach(output.whole() ? BroadcastTo(open, type.shape)
                                   : output.mask() && open);
    }
  }
  const Shape& shape = call.inputs[i].type->shape;
  if (reach.whole() || shape == type.shape) return reach;
  return Reach(SumTo(Cast(reach.mask(), type.dtype), shape) != 0);
}

std::vector<Reach> PullByProbe(const RecordedCall& call,
                               absl::Span<const Reach> outputs,
                               absl::Span<const bool> wanted, bool nudges) {
  Probe probe(call, nudges);
  if (nudges) probe.UseOnes();
  TensorList dy(outputs.size());
  for (size_t i = 0; i < dy.size(); ++i) {
    const TensorType& type = *call.outputs[i].type;
    if (!outputs[i].empty())
      dy[i] = probe.Markers(outputs[i].Dense(type), type.dtype);
  }
  TensorList dx(call.inputs.size());
  CallBackward(call.rule, probe.Operation(wanted), absl::MakeSpan(dy),
               absl::MakeSpan(dx));
  std::vector<Reach> inputs(dx.size());
  for (size_t i = 0; i < dx.size(); ++i) {
    if (wanted[i] && dx[i].defined()) inputs[i] = Reach(probe.Arrived(dx[i]));
  }
  return inputs;
}

// Whether the reach of every input is whole when that of every output is.
bool PassesWhole(const RecordedCall& call) {
  if (call.rule.masking == Masking::kNone) return true;
  return call.rule.masking == Masking::kByConstants &&
         call.rule.body == nullptr &&
         std::ranges::all_of(call.varies, std::identity());
}

bool HasUnknownSizes(absl::Span<const SavedValue> values) {
  return std::ranges::any_of(values, [](const SavedValue& value) {
    return HasUnknownSize(value.type->shape);
  });
}

// Whether a slope of the op can be zero without being a mask.
bool CanVanishByChance(const RecordedCall& call, size_t i) {
  return (call.rule.by_user || call.rule.masking == Masking::kByConstants) &&
         CountReads(call, i).second > 0;
}

// A tangent that overflowed along with its value is not singular.
Tensor IsSingularTangent(const Tensor& value, const Tensor& tangent) {
  if (!IsComplex(value.dtype())) return !IsFinite(tangent) && IsFinite(value);
  const Parts z = PartsOf(value);
  const Parts dz = PartsOf(tangent);
  return IsSingularTangent(z.re, dz.re) || IsSingularTangent(z.im, dz.im);
}

// Makes NaN each finite part of `tangent` within `mask`. The NaN is a multiple
// of the value, so that its own derivatives are NaN.
Tensor WithNanIfFinite(const Tensor& mask, const Tensor& value,
                       const Tensor& tangent) {
  if (!IsComplex(value.dtype()))
    return Where(mask && IsFinite(tangent), value * kNan, tangent);
  const Parts z = PartsOf(value);
  const Parts dz = PartsOf(tangent);
  return MakeComplex(WithNanIfFinite(mask, z.re, dz.re),
                     WithNanIfFinite(mask, z.im, dz.im));
}

}  // namespace

Reach::Reach(Tensor mask) : mask_(std::move(mask)) {
  whole_ = mask_.defined() && HasValues(mask_) && !HoldsAnywhere(!mask_);
  if (whole_) mask_ = Tensor();
}

Reach Reach::Whole() {
  Reach reach;
  reach.whole_ = true;
  return reach;
}

Tensor Reach::Dense(const TensorType& like) const {
  return mask_.defined() ? mask_
                         : Filled({DType::kBool, like.shape}, whole_ ? 1 : 0);
}

void Reach::Add(const Reach& other) {
  if (whole_ || other.empty()) return;
  if (empty() || other.whole_) {
    *this = other;
  } else if (&mask_.handle() != &other.mask_.handle()) {
    mask_ = mask_ || other.mask_;
  }
}

bool HoldsAnywhere(const Tensor& mask) {
  const WithoutDeviceScope no_scope;
  return std::ranges::any_of(
      HostValues(mask.rank() == 0 ? mask : Any(mask), "Gradient"),
      &Tensor::item<bool>);
}

Tensor AnyInBatch(const Tensor& mask) {
  const Tensor* root = &mask;
  while (root->handle().level() != 0 &&
         root->handle().kind() != HandleKind::kTraced)
    root = &As<LevelHandle>(*root).beneath();
  return root->rank() == 0 ? *root : Any(*root);
}

bool IsDifferentiated(const Tensor& tensor) {
  bool is_differentiated = false;
  ForEachLevelHandle(tensor, [&](const LevelHandle& handle) {
    is_differentiated =
        is_differentiated || (handle.transparent() && !IsUntracked(handle) &&
                              handle.LiveLevel("Gradient") != nullptr);
  });
  return is_differentiated;
}

std::vector<Reach> PullReach(const RecordedCall& call,
                             absl::Span<const Reach> outputs,
                             absl::Span<const bool> wanted) {
  std::vector<Reach> whole(call.inputs.size(), Reach::Whole());
  if (call.rule.masking == Masking::kUnknown || HasUnknownSizes(call.inputs) ||
      HasUnknownSizes(call.outputs) ||
      (PassesWhole(call) && std::ranges::all_of(outputs, &Reach::whole)))
    return whole;
  std::vector<Reach> inputs(call.inputs.size());
  if (call.op.elementwise && !call.rule.by_user) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (wanted[i]) inputs[i] = PullElementwise(call, outputs[0], i);
    }
    return inputs;
  }
  if (call.rule.body != nullptr)
    return call.rule.body->PullReach(call.Operation(), outputs);
  if (!call.rule.by_user)
    return PullByProbe(call, outputs, wanted, /*nudges=*/false);
  const auto pull = [&] {
    inputs = PullByProbe(call, outputs, wanted, /*nudges=*/false);
    const std::vector<Reach> nearby =
        PullByProbe(call, outputs, wanted, /*nudges=*/true);
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].Add(nearby[i]);
  };
  if (!IsRepeatable(pull)) return whole;
  pull();
  return inputs;
}

void RestoreAbsorbedTangents(
    const RecordedCall& call, absl::Span<const Tensor> dx,
    absl::Span<Tensor> dy,
    absl::FunctionRef<void(const ForwardOperation&, absl::Span<Tensor> dx,
                           absl::Span<Tensor> dy)>
        push) {
  TensorList singular(dx.size());
  for (size_t i = 0; i < dx.size(); ++i) {
    if (dx[i].defined() && CanVanishByChance(call, i))
      singular[i] = IsSingularTangent(call.inputs[i].value, dx[i]);
  }
  if (std::ranges::none_of(singular, &Tensor::defined)) return;

  TensorList arrived(dy.size());
  if (call.op.elementwise && !call.rule.by_user) {
    for (size_t i = 0; i < dx.size(); ++i) {
      if (!singular[i].defined()) continue;
      const Tensor open = Unmasked(call, i);
      Unite(arrived[0], open.defined() ? singular[i] && open : singular[i]);
    }
  } else {
    Tensor any;
    for (const Tensor& mask : singular) {
      if (mask.defined()) Unite(any, AnyInBatch(mask));
    }
    const auto push_markers = [&] {
      const Probe probe(call, /*nudges=*/call.rule.by_user);
      TensorList markers(dx.size());
      Flags wanted(dx.size());
      for (size_t i = 0; i < dx.size(); ++i) {
        wanted[i] = singular[i].defined();
        if (wanted[i]) markers[i] = probe.Markers(singular[i], dx[i].dtype());
      }
      TensorList results(dy.size());
      push(probe.Operation(wanted), absl::MakeSpan(markers),
           absl::MakeSpan(results));
      std::vector<Reach> sets;
      for (const Tensor& result : results)
        sets.emplace_back(result.defined() ? probe.Arrived(result) : Tensor());
      return sets;
    };
    const auto find = [&] {
      return !call.rule.by_user || IsRepeatable(push_markers)
                 ? push_markers()
                 : std::vector<Reach>(dy.size(), Reach::Whole());
    };
    const std::vector<Reach> sets = FindIfNeeded([&] { return any; }, find);
    for (size_t i = 0; i < sets.size(); ++i) {
      if (!sets[i].empty())
        arrived[i] = sets[i].whole() ? any : sets[i].mask() && any;
    }
  }
  for (size_t i = 0; i < dy.size(); ++i) {
    if (!arrived[i].defined() || !dy[i].defined()) continue;
    dy[i] = WithNanIfFinite(arrived[i], call.outputs[i].value, dy[i]);
  }
}

void Unite(Tensor& any, const Tensor& mask) {
  if (mask.defined()) any = any.defined() ? any || mask : mask;
}

Tensor MeetsSingularPoint(const Rule& rule, const ForwardOperation& op) {
  if (rule.body != nullptr) return rule.body->MeetsSingularPoint(op);
  Tensor any;
  for (int i = 0; rule.singular != nullptr && i < op.num_outputs(); ++i) {
    if (const Tensor mask = rule.singular(op, i); mask.defined())
      Unite(any, AnyInBatch(mask));
  }
  return any;
}

}  // namespace tapeflow::internal
