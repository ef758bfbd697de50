#ifndef TAPEFLOW_NN_BATCHES_H_
#define TAPEFLOW_NN_BATCHES_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/ops/collective.h"
#include "tapeflow/ops/random.h"

namespace tapeflow {
namespace nn {

// For Batches.
struct BatchOptions {
  // Takes the rows in a random order.
  bool shuffle = true;
  // Leaves out a last batch that is short, so that all have one shape.
  bool drop_last = false;
  const Generator* generator = nullptr;  // Null for the default one.
  // Gives each rank an equal share of every batch, in the order that rank 0
  // draws. All ranks pass the whole data, and the batch size counts them all.
  // In the last batch the first ranks may have one row more than the others,
  // and rows that are too few for each rank to have one join the batch before
  // them.
  std::optional<Group> group = std::nullopt;
};

}  // namespace nn

namespace internal {

// Which rows each batch has.
class BatchPlan {
 public:
  // Call it on each tensor of the data, and then call Cut.
  void Measure(const TreePath* path, const Tensor& tensor);
  void Cut(int64_t batch_size, const nn::BatchOptions& options);

  int64_t size() const { return size_; }
  Tensor Take(const Tensor& tensor, int64_t batch) const;

 private:
  int64_t rows_ = -1;
  int64_t batch_size_ = 0;
  int64_t size_ = 0;
  Tensor order_;  // Undefined for the data's own.
  std::optional<Group> group_;
};

}  // namespace internal

namespace nn {

// One pass over a tree of tensors that have an example in each row. Each
// Batches draws a new order, so make one for each epoch:
//   for (const auto& [x, y] : nn::Batches(std::pair(images, labels), 64)) ...
template <internal::TensorTree Tree>
class Batches {
 public:
  // The data's type, with a vector in place of a span.
  using Batch = decltype(internal::OwningCopy(std::declval<Tree>()));

  // For a range-based `for`. It refers to its Batches.
  class Iterator {
   public:
    Batch operator*() const { return (*batches_)[at_]; }
    Iterator& operator++() {
      ++at_;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    friend class Batches;
    Iterator(const Batches& batches, int64_t at)
        : batches_(&batches), at_(at) {}

    const Batches* batches_;
    int64_t at_;
  };

  // Throws unless all the tensors have the same number of rows.
  Batches(const Tree& data, int64_t batch_size,
          const BatchOptions& options = {})
      : data_(internal::OwningCopy(data)) {
    internal::VisitTensors(
        "Batches",
        [&](const internal::TreePath* path, const Tensor& tensor) {
          plan_.Measure(path, tensor);
        },
        data_);
    plan_.Cut(batch_size, options);
  }

  // The number of batches.
  int64_t size() const { return plan_.size(); }

  // A tree like the data, with the rows of one batch, from 0 to size() - 1.
  Batch operator[](int64_t batch) const {
    return MapTree(
        [&](const Tensor& tensor) { return plan_.Take(tensor, batch); }, data_);
  }

  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, size()}; }

 private:
  Batch data_;
  internal::BatchPlan plan_;
};

}  // namespace nn
}  // namespace tapeflow

#endif  // TAPEFLOW_NN_BATCHES_H_
