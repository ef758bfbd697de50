#include <utility>

#include "src/core/boundary.h"
#include "src/ops/collective/placement.h"
#include "src/ops/primitives.h"
#include "src/tape/tape_level.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {

struct ReversePass::State {
  State(const char* name, const GradOptions& options)
      : who(name), strict(options.strict), level(RulesOf(options.registry)) {}

  std::vector<Tensor> Sweep(absl::Span<const Tensor> seeds, bool persistent,
                            BodyReach* body = nullptr) {
    TensorList placed_seeds;
    if (level.sums_components()) {
      for (size_t i = 0; i < seeds.size(); ++i) {
        placed_seeds.push_back(targets[i] == kUntracked
                                   ? seeds[i]
                                   : SeedBeside(seeds[i], target_values[i]));
      }
      seeds = placed_seeds;
    }
    std::vector<Tensor> gradients =
        level.Sweep(absl::MakeConstSpan(targets).first(seeds.size()), sources,
                    seeds, persistent, body);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) {
        if (strict)
          Fail(who, "the output does not depend on tensor ", i,
               " of the argument, and the options are strict");
        gradients[i] = FilledLike(inputs[i], 0);
      } else if (level.sums_components()) {
        gradients[i] = CopyLike(gradients[i], inputs[i]);
      }
      if (inputs[i].handle().level() != 0)
        gradients[i] = ShowToTapesOf(inputs[i], std::move(gradients[i]));
    }
    return gradients;
  }

  const char* who;
  bool strict;
  TapeLevel level;
  absl::InlinedVector<Tensor, 12> inputs;
  absl::InlinedVector<TensorId, 12> sources;
  absl::InlinedVector<TensorId, 2> targets;
  absl::InlinedVector<TensorType, 1> target_types;
  TensorList target_values;  // Kept only if the level sums components.
};

ReversePass::ReversePass(const char* who, const GradOptions& options)
    : state_(std::make_unique<State>(who, options)) {}

ReversePass::~ReversePass() = default;

void ReversePass::Watch(const TreePath* path, Tensor& leaf) {
  CheckDifferentiable(state_->who, path, leaf);
  state_->inputs.push_back(StripClosed(leaf, state_->who));
  leaf = state_->level.Watch(state_->inputs.back());
  state_->sources.push_back(state_->level.IdOf(leaf));
}

void ReversePass::TakeOutput(Tensor& output) {
  const Tensor result = ResultWithin(state_->level, output, state_->who);
  state_->targets.push_back(state_->level.IdOf(result));
  state_->target_types.push_back(result.type());
  output = state_->level.Unwrap(result);
  if (state_->level.sums_components()) state_->target_values.push_back(output);
}

void ReversePass::Close() { state_->level.Close(); }

std::vector<Tensor> ReversePass::Gradient() {
  if (state_->targets.empty())
    Fail(state_->who, "the function returned an undefined tensor");
  const TensorType& type = state_->target_types[0];
  if (!IsFloating(type.dtype) || type.shape.num_elements() != 1) {
    Fail(state_->who, "the function must return one floating number, got ",
         type,
         IsComplex(type.dtype) ? "; take its RealPart or Abs, or use Vjp"
                               : "; reduce it with Sum or Mean, or use Vjp");
  }
  return state_->Sweep({Filled(type, 1)}, /*persistent=*/false);
}

std::vector<Tensor> ReversePass::Pull(absl::Span<const Tensor> cotangents,
                                      BodyReach* body) const {
  TensorList seeds;
  for (size_t i = 0; i < cotangents.size(); ++i) {
    const TensorType& type = state_->target_types[i];
    if (IsDifferentiable(type.dtype) && cotangents[i].type() != type) {
      Fail(state_->who, "output ", i, " is ", type, " but the pullback got ",
           cotangents[i].type(), " for it");
    }
    seeds.push_back(Snapshot(StripClosed(cotangents[i], state_->who)));
  }
  return state_->Sweep(seeds, /*persistent=*/true, body);
}

}  // namespace tapeflow::internal
