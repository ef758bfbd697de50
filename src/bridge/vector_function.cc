#include "tapeflow/bridge/vector_function.h"

#include <memory>
#include <optional>

#include "src/core/fail.h"
#include "src/core/read.h"
#include "src/transforms/effect_journal.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/tensor_engine.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kName = "TensorStep";

std::vector<double> Read(const Tensor& y) {
  return HostValue(y, kName).ToVector<double>();
}

Tensor AsVector(const Tensor& y) {
  if (!IsFloating(y.dtype()))
    Fail(kName, "the function must return a floating tensor, got ", y.dtype());
  return Reshape(Cast(y, DType::kFloat64), {y.size()});
}

std::pair<Tensor, Tensor> SplitAt(const Tensor& both, size_t count) {
  const auto middle = static_cast<int64_t>(count);
  return {Slice(both, 0, 0, middle), Slice(both, 0, middle, both.size())};
}

}  // namespace

VectorFunction VectorFunction::Repeatable(
    std::function<Tensor(const Tensor&)> f) {
  const auto effects = std::make_shared<std::optional<std::vector<Tensor>>>();
  return VectorFunction([f = std::move(f), effects](const Tensor& x) {
    if (const auto& recorded = *effects) {
      EffectReplayer replayer(kName, *recorded);
      return AsVector(f(x));
    }
    EffectRecorder recorder;
    const Tensor y = f(x);
    *effects = recorder.outputs();
    return AsVector(y);
  });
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
