// Puts the library together.

#include "src/core/built_ins.h"

#include "src/backends/cpu/backend.h"
#include "src/backends/cpu/interpreter/scalar_runner.h"
#include "src/backends/cpu/x86/machine_code.h"
#include "src/compiler/compiler.h"
#include "src/device/backend_device.h"
#include "src/distributed/parallel/group.h"
#include "src/ops/complex/parts.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/transforms/check_numerics.h"
#include "tapeflow/transforms/control_flow.h"

// The one list of the files that register something. OPS(Sort) stands for the
// function AddSortOps, and likewise for kernels on the CPU and gradient rules.
// clang-format off
#define TAPEFLOW_FAMILIES(OPS, KERNELS, RULES)                       \
  /* math */                                                         \
  OPS(Elementwise)   KERNELS(Elementwise)   RULES(Elementwise)       \
  OPS(Math)                                                          \
  OPS(Special)       KERNELS(Special)       RULES(Special)           \
  OPS(Interpolation)                                                 \
  /* complex */                                                      \
  OPS(Complex)       KERNELS(Complex)       RULES(Complex)           \
  OPS(ComplexLinalg) KERNELS(ComplexLinalg)                          \
  /* array */                                                        \
  OPS(Creation)                                                      \
  OPS(Indexing)      KERNELS(Indexing)      RULES(Indexing)          \
  OPS(Mask)                                                          \
  OPS(Rearrange)                                                     \
  OPS(ScatterReduce)                                                 \
  OPS(Shape)         KERNELS(Shape)         RULES(Shape)             \
  OPS(Sort)          KERNELS(Sort)                                   \
  /* reduce */                                                       \
  OPS(Cumulative)    KERNELS(Cumulative)    RULES(Cumulative)        \
  OPS(Reduction)     KERNELS(Reduction)     RULES(Reduction)         \
  OPS(Softmax)       KERNELS(Softmax)       RULES(Softmax)           \
  OPS(Statistics)    KERNELS(Statistics)                             \
  /* linalg */                                                       \
  OPS(Einsum)                                                        \
  OPS(Linalg)        KERNELS(Solve)         RULES(Linalg)            \
                     KERNELS(Cofactor)                               \
                     KERNELS(MatrixExp)                              \
                     KERNELS(Orthogonal)                             \
  OPS(MatMul)        KERNELS(MatMul)        RULES(MatMul)            \
  /* fft */                                                          \
  OPS(Fft)           KERNELS(Fft)           RULES(Fft)               \
  /* sparse */                                                       \
  OPS(Sparse)        KERNELS(SparseProduct) RULES(Sparse)            \
                     KERNELS(SparseSolve)                            \
  /* nn */                                                           \
  OPS(AdaptivePooling)                                               \
  OPS(Attention)     KERNELS(Attention)     RULES(Attention)         \
  OPS(Convolution)   KERNELS(Convolution)   RULES(Convolution)       \
  OPS(GridSample)                                                    \
  OPS(GroupNorm)     KERNELS(GroupNorm)                              \
  OPS(Loss)                                                          \
  OPS(Normalization) KERNELS(Normalization) RULES(Normalization)     \
  OPS(Optimizer)     KERNELS(Optimizer)                              \
  OPS(Pooling)       KERNELS(Pooling)       RULES(Pooling)           \
  OPS(Rotary)                                                        \
  OPS(Resize)                                                        \
  OPS(Tap)           KERNELS(Tap)           RULES(Tap)               \
  /* random */                                                       \
  OPS(Random)        KERNELS(Random)        RULES(Random)            \
  /* state */                                                        \
  OPS(Require)       KERNELS(Require)                                \
  OPS(Variable)                             RULES(Variable)          \
  /* control */                                                      \
  OPS(ControlFlow)                          RULES(ControlFlow)       \
  OPS(CustomRule)                           RULES(Custom)            \
  /* collective */                                                   \
  OPS(Collective)                           RULES(Collective)        \
  OPS(Placement)                            RULES(Placement)
// clang-format on

namespace tapeflow::internal {
namespace {

constinit cpu::CpuBackend cpu_backend;

// Every program links this file, even one that never names CheckNumerics.
[[gnu::constructor]] void ReadEnvironment() {
  CheckNumericsIfEnvironmentAsks();
}

}  // namespace

#define TAPEFLOW_OPS(name) void Add##name##Ops(OpRegistry& ops);
#define TAPEFLOW_KERNELS(name)                      \
  namespace cpu {                                   \
  void Add##name##Kernels(KernelRegistry& kernels); \
  }
#define TAPEFLOW_RULES(name) void Add##name##Rules(RuleTable& rules);
TAPEFLOW_FAMILIES(TAPEFLOW_OPS, TAPEFLOW_KERNELS, TAPEFLOW_RULES)

#define TAPEFLOW_SKIP(name)
#define TAPEFLOW_ADD_OPS(name) Add##name##Ops(ops);
#define TAPEFLOW_ADD_KERNELS(name) cpu::Add##name##Kernels(kernels);
#define TAPEFLOW_ADD_RULES(name) Add##name##Rules(rules);

constinit const BuiltIns kBuiltIns = {
    .add_ops =
        [](OpRegistry& ops) {
          TAPEFLOW_FAMILIES(TAPEFLOW_ADD_OPS, TAPEFLOW_SKIP, TAPEFLOW_SKIP)
        },
    .add_kernels =
        [](cpu::KernelRegistry& kernels) {
          TAPEFLOW_FAMILIES(TAPEFLOW_SKIP, TAPEFLOW_ADD_KERNELS, TAPEFLOW_SKIP)
        },
    .add_rules =
        [](RuleTable& rules) {
          TAPEFLOW_FAMILIES(TAPEFLOW_SKIP, TAPEFLOW_SKIP, TAPEFLOW_ADD_RULES)
        },
    .map_components = MapComponents,
    .expand_complex = ExpandComplex,
    .expand_narrow = ExpandNarrow,
    .host_backend = &cpu_backend,
    .host_device = DeviceOfHost,
    .compile = Compile,
    .compile_scalars = CompileScalars,
    .machine_vector_bytes = x86::VectorBytes,
    .cond = FlatCond,
    .make_device_communicator = MakeDeviceCommunicator,
};

}  // namespace tapeflow::internal
