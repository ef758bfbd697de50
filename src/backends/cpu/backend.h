#ifndef TAPEFLOW_SRC_BACKENDS_CPU_BACKEND_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_BACKEND_H_

#include <memory>

#include "src/core/backend.h"

namespace tapeflow::internal::cpu {

// The host's processor. Its stream is the calling thread, so each member has
// done its work by the time it returns.
class CpuBackend final : public Backend {
 public:
  constexpr CpuBackend() = default;

  Tensor Allocate(const char* who, const TensorType& type) override;
  void CopyIn(const void* source, const Tensor& buffer) override;
  void CopyOut(const Tensor& buffer, void* destination) override;
  Tensor CopyFrom(const char* who, Backend& source,
                  const Tensor& buffer) override;
  void Synchronize() override {}
  void Execute(const OpCall& call) override;
  const CompilerTarget& target() const override;
  std::unique_ptr<const Executable> Load(Graph optimized,
                                         GraphUse use) override;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_BACKEND_H_
