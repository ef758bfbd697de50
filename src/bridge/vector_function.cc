#include "tapeflow/bridge/vector_function.h"

#include <memory>
#include <optional>

#include "src/core/boundary.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/read.h"
#include "src/graph/graph_equality.h"
#include "src/graph/replay.h"
#include "src/graph/tracer.h"
#include "src/ops/control/effect_journal.h"
#include "src/tape/reach.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kTensorStep = "TensorStep";

std::vector<double> Read(const Tensor& y) {
  // Doubles carry no derivative, so one that `y` has would be lost.
  if (HasValues(y) && IsDifferentiated(y)) {
    FailWith(ErrorCode::kFailedPrecondition, kTensorStep,
             "the function captured a tensor that is being differentiated, and "
             "scalars cannot carry its derivative. Capture StopGradient of it, "
             "or write the scalar code as a VectorOp");
  }
  return HostValue(y, kTensorStep).ToVector<double>();
}

Tensor AsVector(const Tensor& y) {
  if (!IsFloating(y.dtype()))
    Fail(kTensorStep, "the function must return a floating tensor, got ",
         y.dtype());
  return Reshape(Cast(y, DType::kFloat64), {y.size()});
}

std::pair<Tensor, Tensor> SplitAt(const Tensor& both, size_t count) {
  const auto middle = static_cast<int64_t>(count);
  return {Slice(both, 0, 0, middle), Slice(both, 0, middle, both.size())};
}

// A function whose later calls, all at the same point, are like its first.
class RepeatedFunction {
 public:
  RepeatedFunction(std::function<Tensor(const Tensor&)> f, bool is_kept)
      : f_(std::move(f)), is_kept_(is_kept) {}

  Tensor operator()(const Tensor& x) {
    if (graph_) return ReplayWith(*graph_, {x}, Apply)[0];
    if (!effects_) return CallFirst(x);
    if (result_.defined() && !AreSameConstant(Repeat(point_), result_))
      FailChangedCapture(kTensorStep);
    return Repeat(x);
  }

 private:
  Tensor CallFirst(const Tensor& x) {
    Tensor y;
    {
      EffectRecorder recorder;
      y = AsVector(f_(x));
      effects_ = recorder.outputs();
    }
    if (is_kept_) Keep(x);
    return y;
  }

  Tensor Repeat(const Tensor& x) const {
    const EffectReplayer replayer(kTensorStep, *effects_);
    return AsVector(f_(x));
  }

  // Traces the function, since a graph holds the captures as they are now. A
  // function that reads values cannot be traced, so its result is kept instead,
  // which at least shows when a capture has changed.
  void Keep(const Tensor& x) {
    try {
      graph_ = TraceGraph({{x.type()}}, [&](absl::Span<const Tensor> traced) {
        // A graph reads a variable once for a whole loop, and eager code at
        // each step, so the journal may not fit.
        EffectReplayer replayer(kTensorStep, *effects_);
        std::vector<Tensor> y = {AsVector(f_(traced[0]))};
        replayer.Finish();
        return y;
      });
    } catch (const Error&) {
      point_ = StripTransparent(x);
      result_ = Repeat(point_);
    }
  }

  std::function<Tensor(const Tensor&)> f_;
  bool is_kept_;
  std::optional<std::vector<Tensor>> effects_;
  std::optional<Graph> graph_;
  Tensor point_, result_;
};

}  // namespace

VectorFunction VectorFunction::Repeatable(
    std::function<Tensor(const Tensor&)> f, bool is_kept) {
  return VectorFunction(
      [shared = std::make_shared<RepeatedFunction>(std::move(f), is_kept)](
          const Tensor& x) { return (*shared)(x); });
}

VectorFunction::Doubles VectorFunction::operator()(const Doubles& x) const {
  return Read(f_(Constant(x)));
}

VectorFunction::Linearized VectorFunction::Linearize(const Doubles& x) const {
  auto call = Vjp(f_, Constant(x));
  return {Read(call.first),
          [pullback = std::move(call.second)](const Doubles& dy) {
            return Read(pullback(Constant(dy)));
          }};
}

VectorFunction VectorFunction::Pushforward(size_t count) const {
  return VectorFunction([f = f_, count](const Tensor& both) {
    const auto [x, dx] = SplitAt(both, count);
    return Jvp(f, x, dx).second;
  });
}

VectorFunction VectorFunction::Pullback(size_t count) const {
  return VectorFunction([f = f_, count](const Tensor& both) {
    const auto [x, dy] = SplitAt(both, count);
    return Vjp(f, x).second(dy);
  });
}

}  // namespace tapeflow::internal
