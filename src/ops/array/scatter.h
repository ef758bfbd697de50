// What kernels, the tape and the compiler share about scatters: above all, when
// one touches so little of its table that it pays to leave the rest alone.

#ifndef TAPEFLOW_SRC_OPS_ARRAY_SCATTER_H_
#define TAPEFLOW_SRC_OPS_ARRAY_SCATTER_H_

#include <cstdint>
#include <string>

#include "src/core/host.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/indexing.h"

namespace tapeflow::internal {

// A scatter's checked arguments, with the axes of the indices merged into one.
struct ScatterArguments {
  ScatterArguments(const char* op, const Tensor& x, const Tensor& given_indices,
                   const Tensor& given_updates, int64_t given_axis);

  int64_t axis;
  Tensor indices;
  Tensor updates;
};

// ExtremumAt(x, indices, updates) is AddAt with a maximum or a minimum in place
// of the sum. Without `include_self`, the updates alone decide a place that has
// any.
struct ExtremumAtAttributes {
  GatherAttributes axes;
  bool is_max;
  bool include_self;
};
extern const Schema<ExtremumAtAttributes> kExtremumAt;

// Whether AddAt and SetAt defer their writes instead of copying the table.
bool DefersWrites(const TensorType& table, const Shape& updates);

// Whether a ScatterAdd of `count` rows is best kept as those rows.
bool StaysSparse(const TensorType& table, int64_t count);

// The sum of two sparse tensors, which has the rows of both.
SparseRows JoinRows(const SparseRows& a, const SparseRows& b);

// The sum of two gradients, if one of them is sparse. Otherwise undefined.
Tensor AddIfSparse(const Tensor& a, const Tensor& b);

// What a window needs of its start, for a message.
std::string WindowRequirement(const WindowIndicesAttributes& window);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_ARRAY_SCATTER_H_
