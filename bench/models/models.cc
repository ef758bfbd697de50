#include "bench/models/models.h"

#include <vector>

namespace tapeflow::bench {

Task MakeModel(Mode mode, ModelLoss loss, const Tensors& parameters,
               const Tensors& data) {
  return MakeTask(mode, Grad(loss), parameters, data);
}

std::vector<Workload> Models() {
  std::vector<Workload> models = ModelsOfSetA();
  for (const Workload& model : ModelsOfSetB()) models.push_back(model);
  return models;
}

}  // namespace tapeflow::bench
