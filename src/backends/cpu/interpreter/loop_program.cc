#include "src/backends/cpu/interpreter/loop_program.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <utility>

#include "src/backends/cpu/interpreter/control_flow.h"
#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/nn/convolution.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/compiler/node_kinds.h"
#include "src/core/scratch.h"
#include "src/graph/graph_index.h"

namespace tapeflow::internal {
namespace {

int64_t InCacheLines(int64_t bytes) { return (bytes + 63) / 64 * 64; }

void FillWith(uint64_t bits, DType dtype, char* data, int64_t count) {
  if (SizeOf(dtype) == 8) {
    std::fill_n(reinterpret_cast<uint64_t*>(data), count, bits);
  } else if (SizeOf(dtype) == 4) {
    std::fill_n(reinterpret_cast<uint32_t*>(data), count,
                static_cast<uint32_t>(bits));
  } else {
    std::fill_n(data, count, static_cast<char>(bits));
  }
}

// What one thread needs to run nests: a frame, and then the address of each
// buffer.
struct Worker {
  Worker(char* memory, const KernelCode& code)
      : frame(memory),
        buffers(reinterpret_cast<char**>(memory + code.frame_bytes)) {
    std::memset(frame, 0, x86::kWatchBytes);
  }

  bool HasWatchedNan() const {
    constexpr char kClear[x86::kWatchBytes] = {};
    return std::memcmp(frame, kClear, sizeof(kClear)) != 0;
  }

  char* frame;
  char** buffers;
  Tensor product = {};
};

// Whether any run of the pixels in `buffer`, which have `channels` each, can be
// a tile of the kernel.
bool RunsByPixels(const loops::Kernel& kernel, int32_t buffer,
                  int64_t channels) {
  const loops::Stage& stage = kernel.stages[0];
  const loops::Nest& nest = stage.nests[0];
  return kernel.stages.size() == 1 && stage.nests.size() == 1 &&
         stage.totals.empty() && stage.tile_loop == 0 && stage.num_tiles > 1 &&
         nest.extents ==
             Dims{kernel.buffers[buffer].size / channels, channels} &&
         std::ranges::all_of(nest.accesses, [&](const loops::Access& access) {
           return access.buffer != buffer ||
                  access == loops::Access{buffer, 0, {channels, 1}};
         });
}

}  // namespace

// One run of a kernel.
class LoopProgram::Runner {
 public:
  Runner(const LoopProgram& program, const KernelCode& code, const OpCall& call)
      : program_(program),
        kernel_(program.kernel()),
        code_(code),
        call_(call),
        worker_bytes_(
            code.frame_bytes +
            InCacheLines(std::ssize(kernel_.buffers) * sizeof(char*))),
        memory_(worker_bytes_ + program.scratch_bytes_),
        own_(memory_.data(), code) {}

  // Gives false if the code speculated and met a NaN.
  bool Run() {
    for (int32_t id = 0; id < std::ssize(kernel_.buffers); ++id) Bind(id);
    if (program_.convolves_) Convolve();
    if (program_.runs_by_pixels_) return !code_.speculates || !has_met_nan_;
    char** const buffers = own_.buffers;
    for (const loops::Carry& carry : kernel_.carries)
      cpu::CopyElements(
          call_.input(carry.input),
          buffers[carry.history < 0 ? carry.current : carry.history]);
    for (int64_t step = 1;; ++step) {
      const bool is_last = step == kernel_.steps;
      for (const loops::Carry& carry : kernel_.carries) {
        if (carry.history < 0) continue;
        const int64_t bytes = kernel_.buffers[carry.history].bytes();
        char* const entry = buffers[carry.current] = buffers[carry.history];
        buffers[carry.next] = is_last
                                  ? ScratchOf(carry.next)
                                  : entry + (kernel_.reverse ? -bytes : bytes);
      }
      for (size_t i = 0; i < code_.stages.size(); ++i)
        RunStage(kernel_.stages[i], code_.stages[i]);
      for (const loops::Carry& carry : kernel_.carries)
        std::swap(buffers[carry.current], buffers[carry.next]);
      if (is_last) break;
      for (const auto& [id, bytes] : stacks_) buffers[id] += bytes;
    }
    for (const loops::Carry& carry : kernel_.carries)
      std::memcpy(cpu::Host(call_.outputs[carry.output]).data(),
                  buffers[carry.current],
                  kernel_.buffers[carry.current].bytes());
    return !code_.speculates || (!has_met_nan_ && !own_.HasWatchedNan());
  }

 private:
  using Kind = loops::Buffer::Kind;

  bool Multiplies() const {
    return program_.product_ >= 0 && !program_.convolves_;
  }

  char* ScratchOf(int32_t id) const {
    return memory_.data() + worker_bytes_ + program_.offsets_[id];
  }

  void Bind(int32_t id) {
    const loops::Buffer& buffer = kernel_.buffers[id];
    char*& address = own_.buffers[id];
    if (buffer.kind == Kind::kScratch || buffer.kind == Kind::kProduct) {
      address = ScratchOf(id);
      return;
    }
    const Tensor& tensor = buffer.kind == Kind::kInput
                               ? call_.input(buffer.position)
                               : call_.outputs[buffer.position];
    address = cpu::Host(tensor).data();
    int64_t step_bytes = buffer.bytes();
    if (!cpu::Host(tensor).dense() && program_.uses_.IsLoaded(id)) {
      if (buffer.is_stacked &&
          cpu::Host(RowsOf(tensor, 0, 1, /*drop_axis=*/true)).dense()) {
        step_bytes = cpu::Host(tensor).strides()[0] * SizeOf(buffer.dtype);
      } else {
        address =
            cpu::Host(copies_.emplace_back(cpu::Clone(call_.op.name, tensor)))
                .data();
      }
    }
    if (!buffer.is_stacked) return;
    if (kernel_.reverse) address += (kernel_.steps - 1) * step_bytes;
    stacks_.emplace_back(id, kernel_.reverse ? -step_bytes : step_bytes);
  }

  void RunStage(const loops::Stage& stage, const KernelCode::Stage& code) {
    // A thread is not worth waking for fewer scalar operations than this.
    constexpr int64_t kCostPerThread = 1 << 18;
    for (size_t i = 0; i < code.totals.size(); ++i) {
      const loops::Total& total = stage.totals[i];
      const loops::Buffer& buffer = kernel_.buffers[total.buffer];
      if (total.rows_per_tile == 0)
        FillWith(code.totals[i].identity, buffer.dtype,
                 own_.buffers[total.buffer], buffer.size);
    }
    if (stage.num_tiles == 1 && !Multiplies()) {
      for (const KernelCode::Nest& nest : code.nests)
        nest.Run(own_.buffers, own_.frame, 0, nest.extent);
    } else {
      cpu::ParallelFor(stage.num_tiles,
                       Multiplies() ? 1 : kCostPerThread / stage.tile_cost + 1,
                       [&](int64_t first, int64_t end) {
                         RunTiles(stage, code, first, end);
                       });
    }
    for (size_t i = 0; i < code.totals.size(); ++i) {
      const loops::Total& total = stage.totals[i];
      if (total.result < 0) continue;
      const int64_t size = kernel_.buffers[total.result].size;
      code.totals[i].reduce(1, kernel_.buffers[total.buffer].size / size, size,
                            own_.buffers[total.buffer],
                            own_.buffers[total.result]);
    }
  }

  [[gnu::noinline]] void RunTiles(const loops::Stage& stage,
                                  const KernelCode::Stage& code,
                                  int64_t first_tile, int64_t end_tile) {
    const pool::Scratch<char> memory(worker_bytes_);
    Worker worker(memory.data(), code_);
    std::copy_n(own_.buffers, kernel_.buffers.size(), worker.buffers);
    for (int64_t tile = first_tile; tile < end_tile; ++tile) {
      const int64_t first = tile * stage.tile;
      for (size_t i = 0; i < code.totals.size(); ++i) {
        const loops::Total& total = stage.totals[i];
        if (total.rows_per_tile == 0) continue;
        const loops::Buffer& result = kernel_.buffers[total.result];
        worker.buffers[total.buffer] =
            own_.buffers[total.buffer] +
            tile * total.rows_per_tile * result.bytes();
        FillWith(code.totals[i].identity, result.dtype,
                 worker.buffers[total.buffer],
                 total.rows_per_tile * result.size);
      }
      if (Multiplies()) Multiply(worker, first, stage.tile);
      for (const KernelCode::Nest& nest : code.nests) {
        if (first < nest.extent)
          nest.Run(worker.buffers, worker.frame, first,
                   std::min(stage.tile, nest.extent - first));
      }
    }
    if (worker.HasWatchedNan()) has_met_nan_ = true;
  }

  // The output in which to make the product. It is null if there is none, or if
  // that output is written over an input.
  const Tensor* ProductHome() const {
    if (program_.product_home_ < 0) return nullptr;
    const Tensor& home = call_.outputs[program_.product_home_];
    const bool is_input =
        std::ranges::any_of(call_.inputs, [&](const Tensor* input) {
          return cpu::Host(*input).data() == cpu::Host(home).data();
        });
    return is_input ? nullptr : &home;
  }

  // At most `tile` rows of the product, whose operands are the first inputs.
  void Multiply(Worker& worker, int64_t first, int64_t tile) const {
    const Node& node = program_.graph().nodes[0];
    const Tensor& a = call_.input(0);
    const TensorType& whole = program_.graph().values[node.outputs[0]].type;
    const int64_t columns = whole.shape[1];
    const int64_t axis = TransposesA(node) ? 1 : 0;
    const Dims strides = cpu::StridesOf(a);
    int64_t dims[] = {a.shape()[0], a.shape()[1]};
    const int64_t count = dims[axis] = std::min(tile, dims[axis] - first);
    const Tensor rows = cpu::View(a, {a.dtype(), Shape(dims)},
                                  first * strides[axis], strides.data());
    const TensorType type = {whole.dtype, {count, columns}};
    if (const Tensor* home = ProductHome()) {
      worker.product = cpu::View(*home, type, first * columns, nullptr);
    } else if (!worker.product.defined() || worker.product.type() != type) {
      worker.product = cpu::Allocate(call_.op.name, type);
    }
    const Tensor& b = call_.input(node.inputs[0] == node.inputs[1] ? 0 : 1);
    const cpu::Kernel multiply = cpu::BuiltInKernels().Find(*node.op);
    multiply({*node.op,
              {&rows, &b},
              node.attributes,
              {&worker.product, 1},
              /*donated=*/0,
              /*planned=*/true});
    // The nest counts its rows from the top of the whole product.
    worker.buffers[program_.product_] = cpu::Host(worker.product).data() -
                                        first * columns * SizeOf(whole.dtype);
  }

  // The operands are the first inputs. If the kernel runs by pixels, this runs
  // it too.
  void Convolve() {
    const Node& node = program_.graph().nodes[0];
    const Tensor* home = ProductHome();
    own_.product =
        home != nullptr
            ? *home
            : cpu::Allocate(call_.op.name,
                            program_.graph().values[node.outputs[0]].type);
    own_.buffers[program_.product_] = cpu::Host(own_.product).data();
    const Tensor& kernel =
        call_.input(node.inputs[0] == node.inputs[1] ? 0 : 1);
    cpu::ConvolveThen({*node.op,
                       {&call_.input(0), &kernel},
                       node.attributes,
                       {&own_.product, 1},
                       /*donated=*/0,
                       /*planned=*/true},
                      [&](int64_t first, int64_t count) {
                        if (!program_.runs_by_pixels_) return;
                        const pool::Scratch<char> memory(worker_bytes_);
                        const Worker worker(memory.data(), code_);
                        code_.stages[0].nests[0].Run(own_.buffers, worker.frame,
                                                     first, count);
                        if (worker.HasWatchedNan()) has_met_nan_ = true;
                      });
  }

  const LoopProgram& program_;
  const loops::Kernel& kernel_;
  const KernelCode& code_;
  const OpCall& call_;
  const int64_t worker_bytes_;
  const pool::Scratch<char> memory_;
  Worker own_;
  BodyTensors copies_;  // Of the inputs that are not dense.
  // The buffers that move from step to step, and by how many bytes.
  absl::InlinedVector<std::pair<int32_t, int64_t>, 48> stacks_;
  std::atomic<bool> has_met_nan_ = false;
};

LoopProgram::LoopProgram(const FusedRegion& region, KernelCode code)
    : FusedRegion(region.graph(), region.shared_kernel()),
      first_code_(std::move(code)),
      uses_(kernel()) {
  for (const loops::Buffer& buffer : kernel().buffers) {
    if (buffer.kind == loops::Buffer::Kind::kProduct)
      product_ = static_cast<int32_t>(offsets_.size());
    const bool is_scratch = buffer.kind == loops::Buffer::Kind::kScratch;
    offsets_.push_back(is_scratch ? scratch_bytes_ : 0);
    // Arrays that lie a multiple of 4 KiB apart compete for the cache's sets.
    constexpr int64_t kSkew = 64 * 9;
    if (is_scratch)
      scratch_bytes_ +=
          InCacheLines(buffer.bytes()) + (buffer.bytes() >= 4096 ? kSkew : 0);
  }
  const auto num_inputs = static_cast<int32_t>(graph().inputs.size());
  for (int32_t i = 0; product_ >= 0 && i < std::ssize(graph().outputs); ++i) {
    if (output_type(i) == graph().values[graph().nodes[0].outputs[0]].type &&
        uses_.MayOverwrite(product_, num_inputs + i))
      product_home_ = i;
  }
  convolves_ = product_ >= 0 && IsConvolution(graph().nodes[0]);
  runs_by_pixels_ =
      convolves_ &&
      RunsByPixels(kernel(), product_,
                   graph().values[graph().nodes[0].outputs[0]].type.shape[-1]);
}

bool LoopProgram::MayOverwrite(size_t input, size_t output) const {
  const bool feeds_product =
      product_ >= 0 &&
      std::ranges::count(graph().nodes[0].inputs, graph().inputs[input]) > 0;
  // A convolution needs the output for itself before the inputs are read.
  return !first_code_.speculates && !feeds_product && !convolves_ &&
         uses_.MayOverwrite(
             static_cast<int32_t>(input),
             static_cast<int32_t>(graph().inputs.size() + output));
}

void LoopProgram::Run(const OpCall& call) const {
  for (size_t i = 0; &call.op == &kFused && i < call.outputs.size(); ++i) {
    if (!call.planned || !call.outputs[i].defined())
      call.outputs[i] = cpu::Allocate(call.op.name, output_type(i));
  }
  for (const KernelCode* code = code_.load(std::memory_order_acquire);
       !Runner(*this, *code, call).Run();)
    code = &ExactCode();
}

const KernelCode& LoopProgram::ExactCode() const {
  const std::lock_guard lock(mutex_);
  if (!exact_code_) {
    exact_code_ = std::move(MakeCode({&kernel()}, /*may_speculate=*/false)[0]);
    code_.store(&*exact_code_, std::memory_order_release);
  }
  return *exact_code_;
}

void LoadRegions(Graph& graph) {
  std::vector<std::pair<Attribute*, const FusedRegion*>> regions;
  std::vector<const loops::Kernel*> kernels;
  for (Node& node : graph.nodes) {
    for (Attribute& attribute : node.attributes) {
      const auto* region = FunctionAs<FusedRegion>(attribute);
      if (region == nullptr) continue;
      regions.emplace_back(&attribute, region);
      kernels.push_back(&region->kernel());
    }
  }
  std::vector<KernelCode> codes = MakeCode(kernels, /*may_speculate=*/true);
  for (size_t i = 0; i < regions.size(); ++i)
    *regions[i].first =
        std::shared_ptr<const Function>(std::make_shared<const LoopProgram>(
            *regions[i].second, std::move(codes[i])));
}

}  // namespace tapeflow::internal
