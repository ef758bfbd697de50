#include "tapeflow/nn/batches.h"

#include <algorithm>
#include <string>

#include "src/core/fail.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/ops/collective/collective.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {

void BatchPlan::Measure(const TreePath* path, const Tensor& tensor) {
  const std::string name =
      path == nullptr ? "the data" : Text("'", ToString(path), "'");
  if (tensor.rank() == 0)
    Fail("Batches", name, " is ", tensor.type(),
         ", but needs a first axis of examples");
  if (tensor.shape().size_or_unknown(0) == kUnknownDim)
    RefuseRagged("Batches", {tensor});
  if (rows_ >= 0 && tensor.shape()[0] != rows_) {
    Fail("Batches", name, " has ", tensor.shape()[0],
         " examples, but the tensors before it have ", rows_);
  }
  rows_ = tensor.shape()[0];
}

void BatchPlan::Cut(int64_t batch_size, const nn::BatchOptions& options) {
  if (rows_ < 0) Fail("Batches", "the data holds no tensor");
  if (batch_size < 1)
    Fail("Batches", "the batch size must be at least 1, got ", batch_size);
  if (options.drop_last && rows_ < batch_size) {
    Fail("Batches", "drop_last would drop all ", rows_,
         " examples; it needs at least the batch size, ", batch_size);
  }
  group_ = options.group;
  const int ranks = group_ ? group_->size() : 1;
  if (batch_size % ranks != 0) {
    Fail("Batches",
         "the batch size must be a multiple of the number of ranks, ", ranks,
         ", got ", batch_size);
  }
  if (rows_ > 0 && rows_ < ranks)
    Fail("Batches", ranks, " ranks need an example each, got ", rows_);
  if (options.shuffle) {
    std::optional<WithoutDeviceScope> no_scope;
    if (group_) no_scope.emplace();
    order_ = RandomPermutation(rows_, {options.generator});
    if (group_) order_ = group_->shared()->FromLeader(order_);
  }
  batch_size_ = batch_size;
  size_ = rows_ / batch_size;
  if (options.drop_last) rows_ -= rows_ % batch_size;
  // Rows that are too few for each rank to have one join the batch before them.
  if (rows_ % batch_size >= ranks) ++size_;
}

Tensor BatchPlan::Take(const Tensor& tensor, int64_t batch) const {
  if (batch < 0 || batch >= size_)
    FailWith(ErrorCode::kOutOfRange, "Batches", "there are ", size_,
             " batches, so none has the number ", batch);
  const int64_t start = batch * batch_size_;
  const int64_t count = batch + 1 < size_ ? batch_size_ : rows_ - start;
  const auto take = [&](int64_t from, int64_t to) {
    return order_.defined() ? Gather(tensor, Slice(order_, 0, from, to))
                            : Slice(tensor, 0, from, to);
  };
  if (!group_) return take(start, start + count);
  // The rows are picked where the data is, and only they are moved.
  const WithoutDeviceScope no_scope;
  const int64_t share = count / group_->size();
  const int64_t spare = count % group_->size();
  const auto start_of = [&](int64_t rank) {
    return start + rank * share + std::min(rank, spare);
  };
  return group_->shared()->ForEachRank(
      [&](int rank) { return take(start_of(rank), start_of(rank + 1)); });
}

}  // namespace tapeflow::internal
