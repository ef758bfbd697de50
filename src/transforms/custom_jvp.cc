#include "tapeflow/transforms/custom_jvp.h"

#include "src/core/fail.h"
#include "src/tape/transpose.h"

namespace tapeflow::internal {

std::vector<Tensor> TransposePushforward(
    absl::FunctionRef<std::vector<Tensor>(Leaves)> pushforward, Leaves x,
    Leaves dy) {
  std::vector<const TensorType*> domain;
  for (const Tensor& leaf : x)
    domain.push_back(IsDifferentiable(leaf.dtype()) ? &leaf.type() : nullptr);
  const auto push = [&](absl::Span<Tensor> dx) {
    for (size_t i = 0; i < dx.size(); ++i) dx[i] = OrZeros(dx[i], x[i].type());
    const std::vector<Tensor> tangents = pushforward(dx);
    for (size_t i = 0; i < dy.size(); ++i) {
      if (IsDifferentiable(dy[i].dtype()) &&
          tangents[i].type() != dy[i].type()) {
        Fail("CustomJvp", "the pushforward returned ", tangents[i].type(),
             " for a result that is ", dy[i].type());
      }
    }
    return TensorList(tangents.begin(), tangents.end());
  };
  const TensorList gradients = ApplyTranspose(
      RulesOf(nullptr),
      {"CustomJvp", "needs a pushforward that is linear in the tangents",
       domain, push, /*by_user=*/true, [&](int i) { return x[i]; }},
      dy);
  return {gradients.begin(), gradients.end()};
}

}  // namespace tapeflow::internal
