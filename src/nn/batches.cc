#include "tapeflow/nn/batches.h"

#include <algorithm>
#include <string>

#include "src/core/fail.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {

void BatchPlan::Measure(const TreePath* path, const Tensor& tensor) {
  const std::string name =
      path == nullptr ? "the data" : Text("'", ToString(path), "'");
  if (tensor.rank() == 0)
    Fail("Batches", name, " is ", tensor.type(),
         ", but needs a first axis of examples");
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
  batch_size_ = batch_size;
  size_ = rows_ / batch_size;
  if (!options.drop_last && rows_ % batch_size != 0) ++size_;
  if (options.shuffle) order_ = RandomPermutation(rows_, {options.generator});
}

Tensor BatchPlan::Take(const Tensor& tensor, int64_t batch) const {
  if (batch < 0 || batch >= size_)
    FailWith(ErrorCode::kOutOfRange, "Batches", "there are ", size_,
             " batches, so none has the number ", batch);
  const int64_t start = batch * batch_size_;
  const int64_t stop = start + std::min(batch_size_, rows_ - start);
  return order_.defined() ? Gather(tensor, Slice(order_, 0, start, stop))
                          : Slice(tensor, 0, start, stop);
}

}  // namespace tapeflow::internal
