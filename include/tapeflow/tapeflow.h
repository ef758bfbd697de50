// Everything on tensors.

#ifndef TAPEFLOW_TAPEFLOW_H_
#define TAPEFLOW_TAPEFLOW_H_

// IWYU pragma: begin_exports
#include <map>
#include <ostream>

#include "tapeflow/base/error.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/compiler/export_c.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/core/threads.h"
#include "tapeflow/graph/traced_graph.h"
#include "tapeflow/io/saved_function.h"
#include "tapeflow/ops/activation.h"
#include "tapeflow/ops/attention.h"
#include "tapeflow/ops/convolution.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/custom_op.h"
#include "tapeflow/ops/diagonal.h"
#include "tapeflow/ops/einsum.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/ops/loss.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/normalization.h"
#include "tapeflow/ops/pooling.h"
#include "tapeflow/ops/random.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"
#include "tapeflow/ops/sort.h"
#include "tapeflow/ops/special.h"
#include "tapeflow/ops/statistics.h"
#include "tapeflow/ops/variable.h"
#include "tapeflow/optim/first_order.h"
#include "tapeflow/optim/tensor_solvers.h"
#include "tapeflow/tape/gradient_registry.h"
#include "tapeflow/tape/gradient_tape.h"
#include "tapeflow/tape/tape.h"
#include "tapeflow/transforms/check_gradients.h"
#include "tapeflow/transforms/check_numerics.h"
#include "tapeflow/transforms/checkpoint.h"
#include "tapeflow/transforms/control_flow.h"
#include "tapeflow/transforms/custom_gradient.h"
#include "tapeflow/transforms/custom_jvp.h"
#include "tapeflow/transforms/infer_types.h"
#include "tapeflow/transforms/profiler.h"
#include "tapeflow/transforms/run_model.h"
#include "tapeflow/transforms/tensor_engine.h"
#include "tapeflow/transforms/trace.h"
#include "tapeflow/transforms/vmap.h"
// IWYU pragma: end_exports

#endif  // TAPEFLOW_TAPEFLOW_H_
