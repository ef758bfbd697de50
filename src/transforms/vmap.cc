#include "tapeflow/transforms/vmap.h"

#include <algorithm>
#include <utility>

#include "src/core/boundary.h"
#include "src/core/ragged.h"
#include "src/graph/subgraph.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/control/batch_bodies.h"
#include "src/tape/tape_level.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// Has the type of one example. The tensor beneath has the batch axis first.
class BatchedHandle final : public LevelHandle {
 public:
  BatchedHandle(const Level& level, Tensor&& batch)
      : LevelHandle(HandleKind::kBatched, level,
                    {batch.dtype(),
                     Shape(absl::MakeConstSpan(batch.shape()).subspan(1))},
                    /*assignable=*/false, std::move(batch)) {}
};

}  // namespace

class BatchLevel final : public AmbientLevel {
 public:
  Tensor Wrap(Tensor batch) const {
    return Tensor(new BatchedHandle(*this, std::move(batch)));
  }
  // A function's result, with the batch axis first.
  Tensor Unwrap(const Tensor& output) const {
    const Tensor result = ResultWithin(*this, output, "Vmap");
    return Owns(result) ? As<LevelHandle>(result).beneath()
                        : RepeatAlongBatch(result, *size);
  }
  using Level::AddSource;

  void Apply(const OpCall& call) override {
    InputList values(call.inputs.begin(), call.inputs.end());
    absl::InlinedVector<bool, 5> batched;
    for (const Tensor*& value : values) {
      batched.push_back(Owns(*value));
      if (batched.back()) value = &As<LevelHandle>(*value).beneath();
    }
    if (call.op.num_variables > 0 && !Draws(call.op, call.attributes) &&
        std::count(batched.begin(), batched.end(), true) == 0) {
      return ApplyBeneath(call);
    }
    // On the examples' types, so that errors show the shapes the user wrote.
    const auto types = InferTypes(call);
    {
      const ScopedLevel hidden = Hide();
      (call.op.batch != nullptr ? call.op.batch
                                : BatchByLoop)({call, values, batched, *size});
    }
    for (size_t i = 0; i < call.outputs.size(); ++i) {
      Tensor& output = call.outputs[i];
      if (output.shape().size() > types[i].shape.size())
        output = Wrap(std::move(output));
    }
  }

  std::optional<int64_t> size;
  TensorList transformed_inputs;
};

Tensors MapSome(FlatBody f, int64_t size, Leaves x,
                absl::Span<const bool> batched, absl::Span<const bool> vary) {
  BatchLevel level;
  level.size = size;
  Tensors examples = Copy(x);
  for (size_t i = 0; i < x.size(); ++i) {
    if (batched[i]) examples[i] = level.Wrap(StripClosed(x[i], "Vmap"));
  }
  Tensors outputs = f(examples);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (vary[i]) outputs[i] = level.Unwrap(outputs[i]);
  }
  return outputs;
}

BatchPass::BatchPass(const VmapOptions& options, size_t num_arguments)
    : options_(options) {
  if (!options.in_axes.empty() && options.in_axes.size() != num_arguments) {
    Fail("Vmap", "in_axes has ", options.in_axes.size(), " entries for ",
         num_arguments, " arguments");
  }
  level_ = std::make_unique<BatchLevel>();
}

BatchPass::~BatchPass() = default;

void BatchPass::Map(size_t argument, Tensor& leaf) {
  const std::optional<int64_t> axis =
      options_.in_axes.empty() ? 0 : options_.in_axes[argument];
  if (!axis) return;
  const int64_t size =
      leaf.shape().size_or_unknown(NormalizeAxis("Vmap", *axis, leaf.shape()));
  if (size == kUnknownDim) RefuseRagged("Vmap", {leaf});
  if (level_->size.value_or(size) != size) {
    Fail("Vmap", "argument ", argument, " has size ", size, " on axis ", *axis,
         " of shape ", leaf.shape(), ", but an earlier tensor has ",
         *level_->size,
         "; list an argument that is shared as kUnmapped in in_axes");
  }
  level_->size = size;
  level_->AddSource(leaf);
  if (leaf.handle().level() != 0) level_->transformed_inputs.push_back(leaf);
  leaf = level_->Wrap(MoveAxis(StripClosed(leaf, "Vmap"), *axis, 0));
}

void BatchPass::Start() const {
  if (!level_->size) Fail("Vmap", "needs at least one tensor to map over");
}

void BatchPass::Stack(Tensor& output) const {
  const Tensor batch = level_->Unwrap(output);
  output = MoveAxis(batch, 0,
                    NormalizeAxis("Vmap", options_.out_axis, batch.shape()));
  for (const Tensor& input : level_->transformed_inputs)
    output = ShowToTapesOf(input, std::move(output));
}

}  // namespace tapeflow::internal
