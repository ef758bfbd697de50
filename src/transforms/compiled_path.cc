#include "src/transforms/compiled_path.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <utility>

#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/built_ins.h"
#include "src/core/float_mode.h"
#include "src/core/scratch.h"
#include "src/symbolic/simplify.h"
#include "src/transforms/profiled_phase.h"

namespace tapeflow::internal {
namespace {

constinit const OpDef kScalarCode = {.name = "ScalarCode"};

// Short code takes several vectors at a time, to hide its latency.
int32_t LanesFor(const symbolic::ScalarGraph& graph) {
  constexpr int kShortCode = 2000;
  return graph.size() < kShortCode ? 32 : 8;
}

// A load of a whole vector would wait for the stores of a few numbers.
bool AreFinite(const double* x, size_t count) {
  constexpr size_t kFew = 16;
  if (count <= kFew)
    return std::all_of(x, x + count,
                       [](double each) { return std::isfinite(each); });
  return std::isfinite(
      cpu::Kernels().vector.magnitude[static_cast<int>(DType::kFloat64)](
          static_cast<int64_t>(count), x));
}

}  // namespace

TracedPath::TracedPath(const ScalarCall& call, size_t example,
                       const symbolic::RecordOptions& options) {
  std::vector<double> inputs(call.num_shared + call.num_mapped);
  call.GatherShared(inputs.data());
  call.Gather(example, inputs.data() + call.num_shared, 1);
  recorded = RunPhase(kTracingPhase, [&] {
    return symbolic::RecordPath(inputs, options, [&](symbolic::SymbolSpan x) {
      result = call.Record(example, x);
      return std::move(result.leaves);
    });
  });
}

bool TracedPath::HasResultOf(const TracedPath& other) const {
  return recorded.abandoned == other.recorded.abandoned &&
         recorded.fingerprint == other.recorded.fingerprint &&
         result.values == other.result.values;
}

bool TracedPath::ComputesSameAs(const TracedPath& other) const {
  return HasResultOf(other) &&
         recorded.guards_fingerprint == other.recorded.guards_fingerprint;
}

// One thread's runs of a path, all on the same shared inputs.
class CompiledPath::Runner {
 public:
  explicit Runner(const CompiledPath& path) : path_(path) {}

  // Gives the outputs, which last until the next run. The two programs round
  // differently, so the inputs alone choose between them.
  const double* Run(const double* inputs) {
    const DefaultFloatMode mode;
    if (const symbolic::ScalarProgram* program = path_.speculative_.get()) {
      const double* outputs = Run(*program, inputs, speculative_);
      if (AreFinite(outputs, program->num_outputs() * path_.lanes_))
        return outputs;
    }
    return Run(path_.Exact(), inputs, exact_);
  }

 private:
  using Memory = std::optional<pool::Scratch<double>>;

  static const double* Run(const symbolic::ScalarProgram& program,
                           const double* inputs, Memory& memory) {
    const bool resume = memory.has_value();
    double* const scratch =
        (resume ? *memory : memory.emplace(program.scratch_size())).data();
    program.Run(inputs, scratch, resume);
    return scratch;
  }

  const CompiledPath& path_;
  Memory speculative_;
  Memory exact_;
};

CompiledPath::CompiledPath(TracedPath traced, const ScalarCall& call,
                           bool is_batch, bool optimizes)
    : traced_(std::move(traced)),
      num_shared_(static_cast<int32_t>(call.num_shared)),
      lanes_(is_batch ? LanesFor(traced_.recorded.graph) : 1),
      optimizes_(optimizes),
      speculative_(optimizes ? Compile(true) : nullptr) {}

std::unique_ptr<const symbolic::ScalarProgram> CompiledPath::Compile(
    bool speculates) const {
  const DefaultFloatMode mode;
  return RunPhase(kCompilingPhase, [&] {
    return kBuiltIns.compile_scalars(
        symbolic::Simplify(traced_.recorded, {speculates, num_shared_, lanes_}),
        optimizes_);
  });
}

const symbolic::ScalarProgram& CompiledPath::Exact() const {
  if (!has_exact_.load(std::memory_order_acquire)) {
    const std::lock_guard lock(compiling_);
    if (exact_ == nullptr) {
      auto made = Compile(false);
      const ForkGuard guard;
      exact_ = std::move(made);
      has_exact_.store(true, std::memory_order_release);
    }
  }
  return *exact_;
}

size_t CompiledPath::Run(
    const double* inputs,
    absl::FunctionRef<void(std::span<const double>)> use) const {
  Runner runner(*this);
  const double* outputs =
      RunPhase(kScalarCode, [&] { return runner.Run(inputs); });
  const size_t count = traced_.recorded.outputs.size();
  const auto num_held = static_cast<size_t>(outputs[count]);
  if (num_held == guards().size()) use({outputs, count});
  return num_held;
}

std::vector<CompiledPath::Failure> CompiledPath::RunBatch(
    const ScalarCall& call, Examples examples) const {
  const auto lanes = static_cast<size_t>(lanes_);
  const size_t status = traced_.recorded.outputs.size() * lanes;
  std::vector<Failure> failures;
  Mutex failing;
  const auto run_blocks = [&](int64_t begin, int64_t end) {
    const pool::Scratch<double> inputs(call.num_shared +
                                       call.num_mapped * lanes);
    call.GatherShared(inputs.data());
    Runner runner(*this);
    std::vector<Failure> own;
    for (size_t first = begin * lanes; first < end * lanes; first += lanes) {
      // The last example fills the lanes that are left.
      const size_t count = std::min(lanes, examples.count - first);
      for (size_t lane = 0; lane < lanes; ++lane) {
        call.Gather(examples[first + std::min(lane, count - 1)],
                    inputs.data() + call.num_shared + lane, lanes);
      }
      const double* outputs = runner.Run(inputs.data());
      for (size_t lane = 0; lane < count; ++lane) {
        const size_t example = examples[first + lane];
        const auto num_held = static_cast<size_t>(outputs[status + lane]);
        if (num_held < guards().size()) {
          own.push_back({example, num_held});
        } else {
          call.Scatter(example, traced_.result.skeleton.get(), outputs + lane,
                       lanes);
        }
      }
    }
    if (own.empty()) return;
    const std::lock_guard lock(failing);
    failures.insert(failures.end(), own.begin(), own.end());
  };
  RunPhase(kScalarCode, [&] {
    constexpr int64_t kLeastWork = 32768;
    cpu::ParallelFor(
        static_cast<int64_t>((examples.count - 1) / lanes + 1),
        kLeastWork / (lanes_ * (traced_.recorded.graph.size() + int64_t{1})) +
            1,
        run_blocks);
    return true;
  });
  std::ranges::sort(failures, {}, &Failure::example);
  return failures;
}

}  // namespace tapeflow::internal
