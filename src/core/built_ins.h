// The one way in which a layer reaches those above it. A static library would
// drop a part that registered itself, so each table asks for its entries here
// when it is first used.

#ifndef TAPEFLOW_SRC_CORE_BUILT_INS_H_
#define TAPEFLOW_SRC_CORE_BUILT_INS_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/core/op.h"

namespace tapeflow {
class Device;
struct OptimizeOptions;
}  // namespace tapeflow

namespace tapeflow::internal {

class AbstractDevice;
class Backend;
class Communicator;
class Executable;
struct Graph;
class OpRegistry;
class RuleTable;
namespace cpu {
class KernelRegistry;
}  // namespace cpu
namespace symbolic {
class ScalarProgram;
struct SimplifiedPath;
}  // namespace symbolic

using ListFunction =
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)>;

struct BuiltIns {
  void (*add_ops)(OpRegistry& ops);
  void (*add_kernels)(cpu::KernelRegistry& kernels);
  void (*add_rules)(RuleTable& rules);
  // MapComponents, which is written in ops, for Apply.
  std::vector<Tensor> (*map_components)(Inputs inputs, ListFunction f);
  // ExpandComplex, likewise.
  void (*expand_complex)(const OpCall& call);
  // ExpandNarrow, likewise.
  void (*expand_narrow)(const OpCall& call);
  // The CPU. Every eager op reads this, so it is a pointer and not a function.
  Backend* host_backend;
  AbstractDevice& (*host_device)();
  // The compiler, for the engine of that name.
  std::unique_ptr<const Executable> (*compile)(const Graph& graph,
                                               const OptimizeOptions& options,
                                               Backend& backend);
  // The same for traced scalar code. Without `as_machine_code` it interprets.
  std::unique_ptr<const symbolic::ScalarProgram> (*compile_scalars)(
      const symbolic::SimplifiedPath& path, bool as_machine_code);
  // The bytes of a vector in machine code, or 0 if there is no such code.
  int64_t (*machine_vector_bytes)();
  // FlatCond, for a tape that looks for singular points inside a trace.
  std::vector<Tensor> (*cond)(const Tensor& predicate, ListFunction if_true,
                              ListFunction if_false);
  // What a Group of one device's components is made of.
  std::shared_ptr<const Communicator> (*make_device_communicator)(
      const Device& device);
};

// Defined in src/built_ins.cc.
extern const BuiltIns kBuiltIns;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_BUILT_INS_H_
