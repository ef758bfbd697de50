// The loops of attention, which work on one or a few heads at a time.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_KERNELS_H_

#include <cstdint>

namespace tapeflow::internal::cpu {

// Strides count elements. `data` is null for a matrix that is left out.
struct HeadMatrix {
  void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t head_stride = 0;
};

// All sizes but `depth` are positive.
struct AttentionHead {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;
  bool causal = false;
  double scale = 1;
  // A call takes this many heads of keys and values, and for each a `group` of
  // heads of queries that share it.
  int64_t key_heads = 1;
  int64_t group = 1;

  // The queries are cut into strips, of which a call does every `parts`-th,
  // from `part` on. Taking turns shares a causal head evenly.
  int64_t part = 0;
  int64_t parts = 1;

  HeadMatrix query;
  HeadMatrix key;
  HeadMatrix value;
  HeadMatrix bias;
  HeadMatrix mask;  // Of bytes.
  // `forward` writes the result here, and `backward` reads its gradient.
  HeadMatrix result;

  // The rows of an output are contiguous. The last three get only the terms of
  // this call's queries. That of the bias is added to, and may have strides of
  // 0.
  HeadMatrix query_gradient;
  HeadMatrix key_gradient;
  HeadMatrix value_gradient;
  HeadMatrix bias_gradient;
};

struct AttentionPass {
  // The most that `key_heads` may be.
  int64_t (*max_key_heads)(const AttentionHead& head) = nullptr;
  // In elements. It is linear in the number of keys.
  int64_t (*scratch_size)(const AttentionHead& head) = nullptr;
  // `next` is the head that will follow on this thread, or null.
  void (*run)(const AttentionHead& head, const AttentionHead* next,
              void* scratch) = nullptr;
};

// By float32 and float64.
struct AttentionKernels {
  AttentionPass forward[2];
  AttentionPass backward[2];
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_KERNELS_H_
