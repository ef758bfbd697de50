#include "src/backends/cpu/interpreter/scalar_runner.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "src/backends/cpu/interpreter/nest_interpreter.h"
#include "src/backends/cpu/interpreter/point_interpreter.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/backends/cpu/x86/machine_code.h"
#include "src/compiler/loops/scalar_stages.h"
#include "src/core/pool.h"
#include "src/core/scratch.h"

namespace tapeflow::internal {
namespace {

using loops::ScalarStages;
using ScalarBuffers = std::array<char*, ScalarStages::kNumBuffers>;

// A nest, with whatever runs it.
class ScalarLoop {
 public:
  // The tiles do not depend on the threads, so neither does a sum's rounding.
  explicit ScalarLoop(ScalarStages::Loop loop)
      : extent_(loop.nest->extents[0]),
        sums_(loop.sums),
        num_sums_(loop.num_sums),
        nest_(std::move(loop.nest)) {
    constexpr int64_t kLeastWork = 32768;
    constexpr int64_t kMostTiles = 64;
    constexpr int64_t kWidestStep = 32;
    const int64_t least =
        std::max(kLeastWork / std::ssize(nest_->body), extent_ / kMostTiles);
    tile_ = (least / kWidestStep + 1) * kWidestStep;
  }

  x86::Job job() const {
    return {.nest = nest_.get(),
            .tile_loop = extent_ > tile_ ? 0 : -1,
            .speculates = false,
            .is_from_scalars = true};
  }

  // Takes the job's machine code, or if there is none an interpreter.
  void Finish(x86::NestFunction function) {
    function_ = function;
    if (function.run == nullptr && extent_ > 1) {
      function_.frame_bytes = blocks_.emplace(*nest_, 0).frame_bytes();
      return;
    }
    if (function.run == nullptr)
      function_.frame_bytes = point_.emplace(*nest_).frame_bytes();
    nest_ = nullptr;
  }

  // Tiles that may run on other threads have frames of their own.
  int64_t frame_bytes() const {
    return extent_ > tile_ ? 0 : function_.frame_bytes;
  }

  void Run(ScalarBuffers buffers, char* frame) const {
    double* const sums =
        reinterpret_cast<double*>(buffers[ScalarStages::kScratch]) + sums_;
    if (extent_ <= tile_) return RunTile(buffers, frame, 0, sums);
    const int64_t num_tiles = (extent_ - 1) / tile_ + 1;
    const pool::Scratch<double> totals(num_tiles * num_sums_);
    cpu::ParallelFor(num_tiles, 1, [&](int64_t begin, int64_t end) {
      const pool::Scratch<char> own(function_.frame_bytes);
      for (int64_t i = begin; i < end; ++i)
        RunTile(buffers, own.data(), i * tile_, totals.data() + i * num_sums_);
    });
    if (num_sums_ == 0) return;
    cpu::Kernels().vector.sum[static_cast<int>(DType::kFloat64)](
        1, num_tiles, num_sums_, totals.data(), sums);
  }

 private:
  void RunTile(ScalarBuffers buffers, char* frame, int64_t first,
               double* totals) const {
    std::fill_n(totals, num_sums_, 0.0);
    buffers[ScalarStages::kTotals] = reinterpret_cast<char*>(totals);
    const int64_t count = std::min(tile_, extent_ - first);
    if (function_.run != nullptr) {
      function_.run(buffers.data(), frame, first, count);
    } else if (point_) {
      point_->Run(buffers.data(), frame);
    } else if (blocks_) {
      blocks_->Run(buffers.data(), frame, first, count);
    }
  }

  int64_t extent_;
  int64_t sums_;
  int64_t num_sums_;
  std::unique_ptr<const loops::Nest> nest_;
  int64_t tile_;
  x86::NestFunction function_;
  std::optional<PointInterpreter> point_;
  std::optional<NestInterpreter> blocks_;
};

void RunScalarCall(const ScalarStages::Call& call, double* scratch) {
  double* const first = scratch + call.operands;
  const cpu::MapInput inputs[] = {{first, 0, 1}, {first + call.count, 0, 1}};
  cpu::Kernels().vector.elementwise[call.op][static_cast<int>(DType::kFloat64)](
      1, call.count, inputs, first + call.arity * call.count);
}

class ScalarRunner final : public symbolic::ScalarProgram {
 public:
  ScalarRunner(const symbolic::SimplifiedPath& path, bool as_machine_code)
      : num_outputs_(path.outputs.size()) {
    ScalarStages plan = loops::MakeScalarStages(path);
    stages_.reserve(plan.stages.size());
    std::vector<ScalarLoop*> all;
    for (auto& stage : plan.stages) {
      if (auto* loop = std::get_if<ScalarStages::Loop>(&stage)) {
        all.push_back(&std::get<ScalarLoop>(
            stages_.emplace_back(ScalarLoop(std::move(*loop)))));
      } else {
        stages_.emplace_back(std::get<ScalarStages::Call>(stage));
      }
    }
    for (std::span<ScalarLoop* const> rest = all; !rest.empty();)
      rest = rest.subspan(FinishSome(rest, as_machine_code));
    int64_t frame_bytes = 0;
    for (const ScalarLoop* loop : all)
      frame_bytes = std::max(frame_bytes, loop->frame_bytes());
    table_ = std::move(plan.table);
    constexpr size_t kLine = pool::kAlignment / sizeof(double);
    frame_ = (plan.scratch_size + kLine - 1) / kLine * kLine;
    scratch_size_ = frame_ + frame_bytes / sizeof(double) + 1;
  }

  size_t scratch_size() const override { return scratch_size_; }
  size_t num_outputs() const override { return num_outputs_; }

  void Run(const double* inputs, double* scratch, bool resume) const override {
    const auto bytes = [](const double* numbers) {
      return reinterpret_cast<char*>(const_cast<double*>(numbers));
    };
    const ScalarBuffers buffers = {bytes(inputs), bytes(scratch),
                                   bytes(table_.data())};
    for (const auto& stage :
         std::span(stages_).last(resume ? 1 : stages_.size())) {
      if (const auto* loop = std::get_if<ScalarLoop>(&stage)) {
        loop->Run(buffers, bytes(scratch + frame_));
      } else {
        RunScalarCall(std::get<ScalarStages::Call>(stage), scratch);
      }
    }
  }

 private:
  // Gives how many. Short nests share pages, and long ones take turns.
  size_t FinishSome(std::span<ScalarLoop* const> loops, bool as_machine_code) {
    constexpr size_t kEnoughInstructions = 8192;
    std::vector<x86::Job> jobs;
    for (size_t size = 0;
         size < kEnoughInstructions && jobs.size() < loops.size();)
      size += jobs.emplace_back(loops[jobs.size()]->job()).nest->body.size();
    x86::MachineCode code = {nullptr,
                             std::vector<x86::NestFunction>(jobs.size())};
    if (as_machine_code) code = x86::CompileNests(jobs);
    for (size_t i = 0; i < jobs.size(); ++i)
      loops[i]->Finish(code.functions[i]);
    code_.push_back(std::move(code.memory));
    return jobs.size();
  }

  std::vector<std::shared_ptr<void>> code_;
  std::vector<std::variant<ScalarLoop, ScalarStages::Call>> stages_;
  std::vector<double> table_;
  size_t num_outputs_;
  size_t frame_;  // Where in the scratch the nests' frame starts.
  size_t scratch_size_;
};

}  // namespace

std::unique_ptr<const symbolic::ScalarProgram> CompileScalars(
    const symbolic::SimplifiedPath& path, bool as_machine_code) {
  return std::make_unique<const ScalarRunner>(path, as_machine_code);
}

}  // namespace tapeflow::internal
