// The benchmark workloads. Each is one whole step, written in the public
// interface: forward, backward, and the optimizer if it has one.

#ifndef TAPEFLOW_BENCH_WORKLOADS_WORKLOADS_H_
#define TAPEFLOW_BENCH_WORKLOADS_WORKLOADS_H_

#include "bench/task.h"

namespace tapeflow::bench {

Task ChainTask(Mode mode, Scale scale);
Task SmallMlpTask(Mode mode, Scale scale);
Task MlpTask(Mode mode, Scale scale);
Task CnnTask(Mode mode, Scale scale);
Task TransformerTask(Mode mode, Scale scale);
Task LstmTask(Mode mode, Scale scale);
Task MonteCarloTask(Mode mode, Scale scale);
Task PinnTask(Mode mode, Scale scale);
Task PairsTask(Mode mode, Scale scale);
Task GpTask(Mode mode, Scale scale);
Task StencilTask(Mode mode, Scale scale);
Task DecodeTask(Mode mode, Scale scale);
Task EmbeddingTask(Mode mode, Scale scale);

inline constexpr Workload kWorkloads[] = {
    {"chain", ChainTask},
    {"small_mlp", SmallMlpTask},
    {"mlp", MlpTask},
    {"cnn", CnnTask},
    {"transformer", TransformerTask},
    {"lstm", LstmTask},
    {"monte_carlo", MonteCarloTask},
    {"pinn", PinnTask},
    {"pairs", PairsTask},
    {"gp", GpTask},
    {"stencil", StencilTask},
    {"decode", DecodeTask},
    {"embedding", EmbeddingTask},
};

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_WORKLOADS_WORKLOADS_H_
