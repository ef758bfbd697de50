#include "src/solve/numeric_function.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <utility>
#include <variant>

#include "src/backends/cpu/interpreter/program.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/compiler/compiler.h"
#include "src/core/device.h"
#include "src/core/float_mode.h"
#include "src/core/fork.h"
#include "src/core/hooks.h"
#include "src/core/host.h"
#include "src/core/placement.h"
#include "src/graph/graph_equality.h"
#include "src/graph/tracer.h"
#include "tapeflow/ops/creation.h"

namespace tapeflow::internal {
namespace {

// Gives the end of what it wrote.
double* StoreNumbers(const Tensor& x, double* to) {
  return VisitFloating(ComputedDTypeOf(x.dtype()), [&]<class T>(T) {
    return std::ranges::copy(x.ToVector<T>(), to).out;
  });
}

bool IsPlainOnHost(const Tensor& x) {
  return x.handle().level() == 0 && !x.handle().assignable() && !IsPlaced(x);
}

// A number such as the 2 of a square, on which the compiler can act.
bool IsRoundNumber(const Tensor& x) {
  if (x.rank() != 0) return false;
  if (!IsFloating(x.dtype())) return true;
  const double halves = 2 * NumbersOf(x)[0];
  return std::fabs(halves) <= 8 && halves == std::round(halves);
}

// The body's graph, from its arguments, its parameters and then `constants`,
// which are what it captured. So one program serves for all their values.
std::optional<Graph> TraceForSolver(const NumericFunction::Body& body,
                                    absl::Span<const TensorType> arguments,
                                    Leaves parameters, Tensors& constants) {
  if (CheckingNumerics() || thread_state.device != nullptr ||
      !std::ranges::all_of(parameters, IsPlainOnHost))
    return std::nullopt;
  const OutsideTransforms outside;
  std::vector<Graph::Value> inputs;
  for (const TensorType& type : arguments) inputs.push_back({type});
  for (const Tensor& parameter : parameters)
    inputs.push_back(ValueLike(parameter));
  Graph graph;
  try {
    graph = TraceGraph(inputs, [&](Leaves all) {
      return body(all.first(arguments.size()), all.subspan(arguments.size()));
    });
  } catch (const Error&) {
    // A user's rule may read values. Any other error will come again.
    return std::nullopt;
  }
  if (graph.CrossesDevices() ||
      !std::ranges::all_of(graph.captures, IsPlainOnHost,
                           &Graph::Capture::tensor))
    return std::nullopt;
  graph.used_tensors.clear();
  std::vector<Graph::Capture> kept;
  for (const Graph::Capture& capture : graph.captures) {
    if (IsRoundNumber(capture.tensor)) {
      kept.push_back(capture);
    } else {
      graph.inputs.push_back(capture.value);
      constants.push_back(capture.tensor);
    }
  }
  graph.captures = std::move(kept);
  return graph;
}

// A function among the attributes may own anything, which must not outlive the
// call.
bool HoldsAnyFunction(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Graph::Node& node) {
    return std::ranges::any_of(node.attributes, [](const Attribute& attribute) {
      return std::holds_alternative<std::shared_ptr<const Function>>(attribute);
    });
  });
}

// Each call of a solver traces its function anew, and a fit makes thousands of
// them. So the latest programs are kept.
std::shared_ptr<const Executable> RecentOrNewProgram(Graph graph) {
  constexpr size_t kMostKept = 32;
  struct Recent {
    Mutex mutex;
    // The latest first.
    std::vector<std::pair<Graph, std::shared_ptr<const Executable>>> programs;
  };
  Recent& recent = Singleton([] { return Recent(); });
  auto& programs = recent.programs;
  const bool is_kept = !HoldsAnyFunction(graph);
  if (is_kept) {
    const std::lock_guard lock(recent.mutex);
    const auto found = std::ranges::find_if(programs, [&](const auto& entry) {
      return AreSameGraph(entry.first, graph);
    });
    if (found != programs.end()) {
      std::rotate(programs.begin(), found, found + 1);
      return programs.front().second;
    }
  }
  std::shared_ptr<const Executable> program =
      CompileFor(GraphUse::kScanStep, graph, {}, HostBackend());
  if (is_kept) {
    const std::lock_guard lock(recent.mutex);
    if (programs.size() == kMostKept) programs.pop_back();
    programs.emplace(programs.begin(), std::move(graph), program);
  }
  return program;
}

}  // namespace

Numbers NumbersOf(const Tensor& x) {
  Numbers values(x.size());
  StoreNumbers(x, values.data());
  return values;
}

Tensor FromNumbers(const double* values, const TensorType& type) {
  const auto all = absl::MakeConstSpan(values, type.shape.num_elements());
  if (!IsSinglePrecision(type.dtype)) return Constant(all, type.shape);
  return Constant(std::vector<float>(all.begin(), all.end()), type.shape);
}

// All calls run in one frame, as the steps of a scan do. Small values are
// pinned there, and go in and out with no handle made or counted.
class NumericFunction::Compiled {
 public:
  Compiled(Graph graph, absl::Span<const TensorType> arguments,
           Leaves parameters, Tensors constants)
      : program_(RecentOrNewProgram(std::move(graph))),
        frame_(static_cast<const Program&>(*program_).Borrow()),
        constants_(std::move(constants)),
        outputs_(program_->graph().outputs.size()) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      inputs_.push_back(frame_->is_pinned_input(i)
                            ? frame_->input(i)
                            : cpu::Allocate("Integrate", arguments[i]));
      arguments_.emplace_back(inputs_.back());
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (frame_->is_pinned_output(i))
        outputs_[i] = Elements(frame_->output(i));
    }
    SetParameters(parameters);
  }
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;
  // After an error the frame is dropped.
  ~Compiled() {
    inputs_.clear();
    if (!is_running_)
      static_cast<const Program&>(*program_).GiveBack(std::move(frame_));
  }

  void SetParameters(Leaves parameters) {
    inputs_ = Join(
        {Leaves(inputs_).first(arguments_.size()), parameters, constants_});
    unpinned_.clear();
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!frame_->is_pinned_input(i)) {
        unpinned_.push_back(i);
      } else if (i >= arguments_.size()) {
        frame_->SetInput(i, inputs_[i]);
      }
    }
  }

  void Call(absl::Span<const double* const> arguments, double* first,
            double* others) {
    const OutsideTransforms outside;
    const DefaultFloatMode mode;
    is_running_ = true;
    for (size_t i = 0; i < arguments.size(); ++i)
      arguments_[i].Load(arguments[i]);
    for (const size_t i : unpinned_) frame_->SetInput(i, inputs_[i]);
    frame_->Run();
    for (size_t i = 0; i < outputs_.size(); ++i) {
      double* const to = i == 0 ? first : others;
      double* const end =
          outputs_[i]
              ? outputs_[i]->Store(to)
              : Elements(cpu::Dense("Integrate", frame_->output(i))).Store(to);
      if (i > 0) others = end;
    }
    frame_->Release();
    is_running_ = false;
  }

 private:
  // Those of a dense floating tensor on the host, which must outlive this.
  class Elements {
   public:
    explicit Elements(const Tensor& x)
        : data_(cpu::Host(x).data()),
          size_(x.size()),
          is_float_(VisitFloating(x.dtype(), [](auto zero) {
            return sizeof(zero) == sizeof(float);
          })) {}

    void Load(const double* from) const {
      if (is_float_) {
        std::transform(from, from + size_, reinterpret_cast<float*>(data_),
                       [](double x) { return static_cast<float>(x); });
      } else {
        std::copy_n(from, size_, reinterpret_cast<double*>(data_));
      }
    }
    double* Store(double* to) const {
      return is_float_
                 ? std::copy_n(reinterpret_cast<float*>(data_), size_, to)
                 : std::copy_n(reinterpret_cast<double*>(data_), size_, to);
    }

   private:
    char* data_;
    int64_t size_;
    bool is_float_;
  };

  std::shared_ptr<const Executable> program_;
  std::unique_ptr<Frame> frame_;
  Tensors constants_;
  Tensors inputs_;
  std::vector<size_t> unpinned_;  // The inputs that each run must set.
  std::vector<Elements> arguments_;
  std::vector<std::optional<Elements>> outputs_;  // Those that are pinned.
  bool is_running_ = false;
};

NumericFunction::NumericFunction(Body body, std::vector<TensorType> arguments,
                                 Leaves parameters, bool compiles)
    : body_(std::move(body)),
      types_(std::move(arguments)),
      parameters_(Copy(parameters)),
      may_compile_(compiles) {}

NumericFunction::~NumericFunction() = default;

void NumericFunction::Call(absl::Span<const double* const> arguments,
                           double* first, double* others) {
  if (std::exchange(may_compile_, false)) {
    Tensors constants;
    if (auto graph = TraceForSolver(body_, types_, parameters_, constants)) {
      compiled_ = std::make_unique<Compiled>(std::move(*graph), types_,
                                             parameters_, std::move(constants));
    }
  }
  if (compiled_ != nullptr) return compiled_->Call(arguments, first, others);
  Tensors tensors;
  for (size_t i = 0; i < arguments.size(); ++i)
    tensors.push_back(FromNumbers(arguments[i], types_[i]));
  const Tensors results = body_(tensors, parameters_);
  StoreNumbers(results[0], first);
  for (size_t i = 1; i < results.size(); ++i)
    others = StoreNumbers(results[i], others);
}

void NumericFunction::SetParameters(Leaves parameters) {
  parameters_ = Copy(parameters);
  if (compiled_ != nullptr) compiled_->SetParameters(parameters);
}

}  // namespace tapeflow::internal
