// Differentiable ops among the ranks of a group. Every rank must call the same
// ones in the same order, on trees of the same shapes and dtypes, and take the
// same derivatives of them. A gradient is that of the sum of all ranks'
// results.

#ifndef TAPEFLOW_OPS_COLLECTIVE_H_
#define TAPEFLOW_OPS_COLLECTIVE_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/core/device.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {
namespace internal {
class Communicator;
}  // namespace internal

// Ranks that run the same code on their own values: the components of a
// parallel device, or the processes of MpiGroup() in <tapeflow/device/mpi.h>.
// A copy is the same group.
class Group {
 public:
  // A rank for each component of a parallel device. Any other device makes a
  // group of one.
  explicit Group(const Device& device = Device());
  // Not for use outside the library.
  explicit Group(std::shared_ptr<const internal::Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  // The number of ranks, in all processes.
  int size() const;
  // Each rank's number, from 0, as an int64 of rank 0 on device().
  const Tensor& ranks() const;
  // Where this process keeps its ranks' tensors.
  const Device& device() const;
  // Whether rank 0 is in this process, which should then print and save.
  bool is_leader() const;

  // Not for use outside the library.
  const std::shared_ptr<const internal::Communicator>& shared() const {
    return communicator_;
  }

 private:
  std::shared_ptr<const internal::Communicator> communicator_;
};

// How AllReduce and ReduceScatter combine the ranks' values.
enum class ReduceOp { kSum, kMean };

namespace internal {

// One call of a collective.
struct Collective {
  enum class Kind { kAllReduce, kBroadcast, kAllGather, kReduceScatter };

  Kind kind;
  int64_t axis = 0;
  int64_t root = 0;
  bool mean = false;
  // How many gradient rules lie between the user's call and this one.
  int64_t order = 0;
};

std::vector<Tensor> ApplyCollective(const Collective& collective,
                                    const Group& group,
                                    std::vector<Tensor> tensors);

template <class Tree>
auto ApplyCollectiveToTree(const Collective& collective, const Group& group,
                           const Tree& tree) {
  return Unflatten(OwningCopy(tree),
                   ApplyCollective(collective, group, Flatten(tree)));
}

}  // namespace internal

// Each takes a tensor or a tree. A tree costs less than a call for each leaf.

// The sum or mean over the ranks, added in their order, so that all get the
// same bits. A mean needs a floating dtype.
template <internal::TensorTree Tree>
auto AllReduce(const Tree& tree, const Group& group,
               ReduceOp op = ReduceOp::kSum) {
  return internal::ApplyCollectiveToTree(
      {.kind = internal::Collective::Kind::kAllReduce,
       .mean = op == ReduceOp::kMean},
      group, tree);
}

// The value that rank `root` has.
template <internal::TensorTree Tree>
auto Broadcast(const Tree& tree, const Group& group, int root = 0) {
  return internal::ApplyCollectiveToTree(
      {.kind = internal::Collective::Kind::kBroadcast, .root = root}, group,
      tree);
}

// The ranks' values, joined along `axis` in their order.
template <internal::TensorTree Tree>
auto AllGather(const Tree& tree, const Group& group, int64_t axis = 0) {
  return internal::ApplyCollectiveToTree(
      {.kind = internal::Collective::Kind::kAllGather, .axis = axis}, group,
      tree);
}

// Cuts what AllReduce would give into equal parts along `axis`, and gives part
// r to rank r.
template <internal::TensorTree Tree>
auto ReduceScatter(const Tree& tree, const Group& group, int64_t axis = 0,
                   ReduceOp op = ReduceOp::kSum) {
  return internal::ApplyCollectiveToTree(
      {.kind = internal::Collective::Kind::kReduceScatter,
       .axis = axis,
       .mean = op == ReduceOp::kMean},
      group, tree);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_COLLECTIVE_H_
