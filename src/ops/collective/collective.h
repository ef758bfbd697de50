#ifndef TAPEFLOW_SRC_OPS_COLLECTIVE_COLLECTIVE_H_
#define TAPEFLOW_SRC_OPS_COLLECTIVE_COLLECTIVE_H_

#include <array>

#include "absl/functional/function_ref.h"
#include "src/core/schema.h"
#include "tapeflow/ops/collective.h"

namespace tapeflow::internal {

// What a Group is. Its ranks from first_rank() on are local: in this process.
class Communicator : public Function {
 public:
  int size() const { return size_; }
  int first_rank() const { return first_rank_; }
  const Device& device() const { return device_; }
  const Tensor& ranks() const { return ranks_; }

  // A tensor that holds `make(rank)` for each local rank.
  Tensor ForEachRank(absl::FunctionRef<Tensor(int rank)> make) const;

  // Checks and runs a call on concrete tensors of one dtype.
  virtual void Run(const Collective& collective, Inputs inputs,
                   absl::Span<Tensor> outputs) const = 0;

  // What rank 0 has, where each process holds one value for its local ranks.
  virtual Tensor FromLeader(const Tensor& tensor) const { return tensor; }

 protected:
  Communicator(int size, int first_rank, Device device);

 private:
  int size_;
  int first_rank_;
  Device device_;
  Tensor ranks_;
};

struct CollectiveAttributes {
  int64_t axis;
  int64_t root;
  bool mean;
  int64_t order;
  const Communicator* group;
};
// In the order of Collective::Kind.
extern const std::array<Schema<CollectiveAttributes>, 4> kCollectives;

// The parts of a call of one of the collective ops.
Collective CollectiveOf(const OpDef& op, Attributes attributes);
Group GroupOf(Attributes attributes);

const char* NameOf(const Collective& collective);

// The shape rule, for one input.
TensorType ResultTypeOf(const Collective& collective, const Tensor& x,
                        int ranks);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_COLLECTIVE_COLLECTIVE_H_
