// The heads of queries that share their keys and values form a group. The
// groups are divided among the threads. If there are too few, the queries of
// each are divided too.

#include "src/ops/nn/attention.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/backends/cpu/simd/nn/attention_kernels.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal::cpu {
namespace {

// Which of the last three axes of a tensor holds the heads.
enum class Layout : uint8_t {
  kSequence,  // [..., length, heads, depth]
  kScores,    // [..., heads, query_length, key_length]
};

// A tensor as a matrix for each head of `result`. If it has fewer heads,
// each stands for as many consecutive ones.
class Heads {
 public:
  Heads(const Tensor& tensor, Layout layout, const Shape& result) {
    if (!tensor.defined()) return;
    const Dims own = StridesOf(tensor);
    strides_.assign(result.size(), 0);
    for (int64_t axis = -tensor.rank(); axis < 0; ++axis) {
      if (tensor.shape()[axis] != 1) strides_.end()[axis] = own.end()[axis];
    }
    if (layout == Layout::kSequence) {
      std::swap(strides_.end()[-3], strides_.end()[-2]);
      repeats_ = result[-2] / tensor.shape()[-2];
    }
    first_ = {Host(tensor).data(), strides_.end()[-2], strides_.back(),
              strides_.end()[-3]};
    strides_.resize(result.size() - 2);
    sizes_.assign(result.begin(), result.end() - 2);
    sizes_.back() = result[-2] / repeats_;
    element_size_ = SizeOf(tensor.dtype());
  }

  // Heads are numbered in row-major order. `offset` counts elements.
  HeadMatrix Matrix(int64_t head, int64_t offset = 0) const {
    if (first_.data == nullptr) return {};
    head /= repeats_;
    for (size_t axis = sizes_.size(); axis-- > 0; head /= sizes_[axis])
      offset += head % sizes_[axis] * strides_[axis];
    HeadMatrix matrix = first_;
    matrix.data = static_cast<char*>(first_.data) + offset * element_size_;
    return matrix;
  }

 private:
  HeadMatrix first_;
  Dims sizes_;
  Dims strides_;
  int64_t repeats_ = 1;
  int64_t element_size_ = 0;
};

const AttentionPass& PassFor(DType dtype, bool is_gradient) {
  const AttentionKernels& kernels = *Kernels().attention;
  const int slot = IsSinglePrecision(dtype) ? 0 : 1;
  return is_gradient ? kernels.backward[slot] : kernels.forward[slot];
}

// The work of one call, which is not empty, and how it is divided.
class Plan {
 public:
  // `result` is the result or its gradient.
  Plan(const AttentionOperands& x, const Tensor& result, bool is_gradient)
      : pass_(PassFor(result.dtype(), is_gradient)),
        query_(x.query, Layout::kSequence, result.shape()),
        key_(x.key, Layout::kSequence, result.shape()),
        value_(x.value, Layout::kSequence, result.shape()),
        bias_(x.bias, Layout::kScores, result.shape()),
        mask_(x.mask, Layout::kScores, result.shape()),
        result_(result, Layout::kSequence, result.shape()) {
    common_.queries = result.shape()[-3];
    common_.keys = x.key.shape()[-3];
    common_.depth = x.key.shape()[-1];
    common_.value_depth = result.shape()[-1];
    common_.causal = x.causal;
    common_.scale = x.scale;
    const int64_t heads = result.shape()[-2];
    // A single head of keys has a gradient for each head of queries.
    common_.group =
        is_gradient ? x.group()
                    : heads / std::max(x.key.shape()[-2], x.value.shape()[-2]);
    groups_ =
        result.size() / common_.queries / common_.value_depth / common_.group;
    Divide(heads, is_gradient);
  }

  int64_t workers() const { return workers_; }
  int64_t parts() const { return common_.parts; }

  // `add_outputs` completes each task, given its first head and its worker.
  void Run(const OpCall& call,
           absl::FunctionRef<void(AttentionHead&, int64_t, int64_t)>
               add_outputs) const {
    const int64_t tasks = groups_ / common_.key_heads * parts();
    const Tensor scratch = Allocate(
        call.op.name,
        {call.input(0).dtype(), {workers_, pass_.scratch_size(Task(0, 0))}});
    const int64_t scratch_bytes = scratch.shape()[1] * SizeOf(scratch.dtype());
    ParallelForEach(workers_, 1, [&](int64_t worker) {
      const auto task = [&](int64_t i) {
        const int64_t first = i / parts() * common_.key_heads * common_.group;
        AttentionHead head = Task(first, i % parts());
        add_outputs(head, first, worker);
        return head;
      };
      int64_t i = tasks * worker / workers_;
      const int64_t last = tasks * (worker + 1) / workers_ - 1;
      char* const memory = Host(scratch).data() + worker * scratch_bytes;
      AttentionHead head = task(i);
      while (i < last) {
        const AttentionHead next = task(++i);
        pass_.run(head, &next, memory);
        head = next;
      }
      pass_.run(head, nullptr, memory);
    });
  }

 private:
  // Chooses the workers and the tasks, given the heads of one example.
  void Divide(int64_t heads, bool is_gradient) {
    constexpr double kProductsForAThread = 1 << 19;
    constexpr int64_t kQueriesForAPart = 64;
    // Reading the keys and values takes about as long as this many queries.
    constexpr int64_t kQueriesForReading = 3;
    int64_t& group = common_.group;
    const double products =
        static_cast<double>(groups_ *
                            (group * common_.queries + kQueriesForReading)) *
        static_cast<double>(common_.keys) *
        static_cast<double>(common_.depth + common_.value_depth);
    workers_ = static_cast<int64_t>(std::clamp<double>(
        products / kProductsForAThread, 1, AvailableThreads()));
    // The order of a sum depends on the blocks that a task skips, and must not
    // depend on the threads. So they decide which heads go together only if all
    // skip the same.
    const bool may_regroup =
        bias_.Matrix(0).head_stride == 0 && mask_.Matrix(0).head_stride == 0;
    const bool is_split = may_regroup && !is_gradient && common_.queries == 1 &&
                          groups_ < workers_;
    for (; is_split && groups_ < workers_ && group % 2 == 0; group /= 2)
      groups_ *= 2;
    // Enough parts to divide evenly, or else two tasks for each worker.
    const int64_t useful = std::min(workers_ / std::gcd(workers_, groups_),
                                    (2 * workers_ + groups_ - 1) / groups_);
    common_.parts = std::clamp<int64_t>(
        group * common_.queries / kQueriesForAPart, 1, useful);
    workers_ = std::min(workers_, groups_ * common_.parts);
    if (may_regroup && !is_split && common_.parts == 1)
      JoinGroups(heads / group);
  }

  // Gives a task as many of an example's `key_heads` as the workers can share
  // evenly.
  void JoinGroups(int64_t key_heads) {
    int64_t& count = common_.key_heads;
    for (count = std::min(key_heads, pass_.max_key_heads(Task(0, 0)));
         count > 1; --count) {
      const int64_t tasks = groups_ / count;
      if (key_heads % count == 0 &&
          (tasks % workers_ == 0 || tasks >= 4 * workers_))
        break;
    }
  }

  AttentionHead Task(int64_t head, int64_t part) const {
    AttentionHead task = common_;
    task.part = part;
    task.query = query_.Matrix(head);
    task.key = key_.Matrix(head);
    task.value = value_.Matrix(head);
    task.bias = bias_.Matrix(head);
    task.mask = mask_.Matrix(head);
    task.result = result_.Matrix(head);
    return task;
  }

  const AttentionPass& pass_;
  Heads query_;
  Heads key_;
  Heads value_;
  Heads bias_;
  Heads mask_;
  Heads result_;
  AttentionHead common_;
  int64_t groups_ = 0;
  int64_t workers_ = 1;
};

// A gradient to which several threads contribute. Each has a copy of its own,
// and the copies are summed in a fixed order.
class Copies {
 public:
  Copies(const OpCall& call, const TensorType& type, int64_t count,
         Layout layout)
      : all_(Allocate(
            call.op.name,
            count == 1
                ? type
                : TensorType{type.dtype, {count, type.shape.num_elements()}})),
        first_(count == 1 ? all_ : View(all_, type, 0, nullptr)),
        heads_(first_, layout, call.input(0).shape()),
        count_(count) {}

  void Clear() const { FillWithZeros(all_); }
  HeadMatrix Matrix(int64_t head, int64_t copy) const {
    return heads_.Matrix(head, copy * first_.size());
  }

  Tensor Total() const {
    if (count_ == 1) return first_;
    return View(Sum(all_, {0}), first_.type(), 0, nullptr);
  }

 private:
  Tensor all_;
  Tensor first_;
  Heads heads_;
  int64_t count_;
};

void AttentionKernel(const OpCall& call) {
  const Tensor& result = AllocateOutput(call);
  const AttentionOperands x(call.inputs, call.attributes);
  if (result.size() == 0 || x.key.shape()[-3] == 0)
    return FillWithZeros(result);
  Plan(x, result, /*is_gradient=*/false)
      .Run(call, [](AttentionHead&, int64_t, int64_t) {});
}

void GradientKernel(const OpCall& call) {
  const auto types = InferTypes(call);
  const Tensor& g = call.input(0);
  const AttentionOperands x(call.inputs.subspan(1), call.attributes);
  if (g.size() == 0 || x.key.shape()[-3] == 0) {
    for (size_t i = 0; i < types.size(); ++i) {
      call.outputs[i] = Allocate(call.op.name, types[i]);
      FillWithZeros(call.outputs[i]);
    }
    return;
  }
  const Plan plan(x, g, /*is_gradient=*/true);
  const Copies query(call, types[0], 1, Layout::kSequence);
  const Copies key(call, types[1], plan.parts(), Layout::kSequence);
  const Copies value(call, types[2], plan.parts(), Layout::kSequence);
  std::optional<Copies> bias;
  // Unless it broadcasts, each row of the bias belongs to one task.
  bool bias_is_shared = false;
  if (types.size() > 3) {
    const int64_t rows =
        x.bias.size() / (x.bias.rank() > 0 ? x.bias.shape()[-1] : 1);
    bias_is_shared = rows < g.size() / g.shape()[-1];
    bias.emplace(call, types[3], bias_is_shared ? plan.workers() : 1,
                 Layout::kScores);
    bias->Clear();
  }
  plan.Run(call, [&](AttentionHead& task, int64_t head, int64_t worker) {
    task.query_gradient = query.Matrix(head, 0);
    task.key_gradient = key.Matrix(head, task.part);
    task.value_gradient = value.Matrix(head, task.part);
    if (bias)
      task.bias_gradient = bias->Matrix(head, bias_is_shared ? worker : 0);
  });
  call.outputs[0] = query.Total();
  call.outputs[1] = key.Total();
  call.outputs[2] = value.Total();
  if (bias) call.outputs[3] = bias->Total();
}

}  // namespace

void AddAttentionKernels(KernelRegistry& kernels) {
  kernels.Add(kAttention, AttentionKernel);
  kernels.Add(kAttentionGradient, GradientKernel);
}

}  // namespace tapeflow::internal::cpu
