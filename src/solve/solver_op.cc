// The op has two forms, and the derivatives of either are made of the two
// again, on lifted equations:
//   (times, start, parameters...)         gives the solution y
//   (times, start, parameters..., y, dy)  gives the gradients of the start and
//                                         of the wanted parameters

#include "src/solve/solver_op.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "src/core/fork.h"
#include "src/graph/graph.h"
#include "src/ops/complex/parts.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/solve/numeric_function.h"
#include "src/solve/tensor_equations.h"
#include "src/tape/rule.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/complex.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/transforms/custom_gradient.h"

namespace tapeflow::internal {
namespace {

using Indices = std::vector<size_t>;

struct Task final : Function {
  int order() const { return static_cast<int>(derivatives.liftings.size()); }
  size_t num_blocks() const { return size_t{1} << order(); }
  size_t num_parameters() const { return blocks.size(); }

  SolverSpec spec;
  std::shared_ptr<const SolverFields> fields;
  SolverDerivatives derivatives;
  // For each parameter, the block of the state that it belongs with.
  Indices blocks;
  // For each parameter, that of the first block which it is or is a tangent of.
  Indices origins;
  // Set if the op is a pullback.
  std::optional<Indices> wanted;
};

struct SolverAttributes {
  const Task* task;
};

const Task& TaskIn(Attributes attributes) {
  return *FromList<SolverAttributes>(attributes).task;
}

TensorType InferSolver(const OpCall& call, int output) {
  const Task& task = TaskIn(call.attributes);
  if (task.wanted)
    return call.input(output == 0 ? 1 : 2 + (*task.wanted)[output - 1]).type();
  return {call.input(1).dtype(),
          Shape({task.spec.solution_size << task.order()})};
}

// The parameters of the first block that any derivative is by, in order.
Indices MovingIn(const Task& task) {
  Indices moving;
  for (size_t i = 0; i < task.num_parameters(); ++i) {
    if (task.blocks[i] != 0 ||
        (task.wanted && std::ranges::count(*task.wanted, i) > 0))
      moving.push_back(task.origins[i]);
  }
  std::ranges::sort(moving);
  moving.erase(std::unique(moving.begin(), moving.end()), moving.end());
  return moving;
}

void AppendNumbers(const Tensor& x, Numbers& numbers) {
  const Numbers more = NumbersOf(x);
  numbers.insert(numbers.end(), more.begin(), more.end());
}

void RunSolver(const OpCall& call) {
  const Task& task = TaskIn(call.attributes);
  const Tensors inputs = Copy(call.inputs);
  const Tensor& start = inputs[1];
  const Leaves parameters = Leaves(inputs).subspan(2, task.num_parameters());
  const Indices wanted = task.wanted.value_or(Indices());
  const int64_t block_size = start.size() >> task.order();
  const Indices moving = MovingIn(task);
  const TensorType block = {start.dtype(), Shape({block_size})};
  const GradOptions& options = task.derivatives.options;
  TensorEquations values(
      task.fields->equations, block,
      parameters.first(std::ranges::count(task.blocks, size_t{0})),
      {.options = options, .compiles = task.spec.compiles});
  TensorEquations lifted(LiftField(task.fields->equations, task.derivatives),
                         start.type(), parameters,
                         {wanted, moving, options, task.spec.compiles});
  const Numbers times = NumbersOf(inputs[0]);
  Problem problem = {values,       lifted, static_cast<size_t>(block_size),
                     task.order(), times,  Numbers(task.num_blocks())};
  std::optional<TensorEvents> events;
  if (task.fields->watch) {
    problem.events = &events.emplace(*task.fields, task.derivatives, block,
                                     parameters, wanted);
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (task.blocks[i] == 0) continue;
    double& size = problem.parameter_sizes[task.blocks[i]];
    size = std::max(size, flat::MaxNorm(NumbersOf(parameters[i])));
  }
  problem.inner_blocks = task.num_blocks() / 2;
  for (const size_t i : moving) AppendNumbers(parameters[i], problem.moving);
  if (!task.wanted) {
    if (task.order() == 1) {
      Numbers& tangents = problem.tangents.emplace_back();
      for (const Tensor& tangent : parameters.last(moving.size()))
        AppendNumbers(tangent, tangents);
    }
    call.outputs[0] =
        FromNumbers(task.spec.solver->Solve(problem, NumbersOf(start)).data(),
                    InferSolver(call, 0));
    return;
  }
  for (const size_t i : wanted) problem.num_wanted += parameters[i].size();
  const SolverGradient gradient = task.spec.solver->Pull(
      problem, NumbersOf(inputs[inputs.size() - 2]), NumbersOf(inputs.back()));
  call.outputs[0] = FromNumbers(gradient.start.data(), start.type());
  const double* next = gradient.parameters.data();
  for (size_t i = 0; i < wanted.size(); ++i) {
    call.outputs[i + 1] = FromNumbers(next, parameters[wanted[i]].type());
    next += parameters[wanted[i]].size();
  }
}

void SplitComplexParameters(const OpCall& call) {
  Tensors inputs = Copy(call.inputs);
  for (Tensor& input : inputs) input = AsReals(input);
  Apply({call.op, Borrow(inputs), call.attributes, call.outputs});
}

constinit const Schema<SolverAttributes> kSolver({
    .name = "ImplicitSolver",
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,

    .infer = InferSolver,
    .run = RunSolver,
    .linearity = Linearity::kUnknown,
    .expand_complex = SplitComplexParameters,
});

// The equations that an op solves, and where. Its lists of derivatives have an
// entry for each of `inputs`, which is undefined for a zero.
class Point {
 public:
  explicit Point(const ForwardOperation& op) : task_(TaskIn(op.attributes())) {
    task_.wanted.reset();
    task_.derivatives.options.registry = &op.rules().registry();
    for (size_t i = 0; i < 2 + task_.num_parameters(); ++i)
      inputs_.push_back(op.input(static_cast<int>(i)));
  }

  size_t num_inputs() const { return inputs_.size(); }

  Tensor Solve() const {
    return Apply(kSolver, Borrow(inputs_),
                 {std::make_shared<const Task>(task_).get()});
  }

  // The op's outputs: for the start, then for each of `wanted`. How y depends
  // on the inputs is part of the op's own derivative.
  Tensors Pull(const Indices& wanted, const Tensor& y, const Tensor& dy) const {
    auto task = std::make_shared<Task>(task_);
    task->wanted = wanted;
    const Tensors inputs = Join({inputs_, {StopGradient(y), dy}});
    Tensors outputs(1 + wanted.size());
    Apply({kSolver, Borrow(inputs), ToList(SolverAttributes{task.get()}),
           absl::MakeSpan(outputs)});
    return outputs;
  }

  // With the tangents `direction`: for the start, then for each of `moving`.
  // The solution here is `y`.
  Point Lifted(const Tensor& y, const Indices& moving, Leaves direction) const {
    Point lifted = *this;
    lifted.inputs_[1] =
        Concat({task_.spec.start_is_guess ? StopGradient(y) : inputs_[1],
                direction[0]});
    for (size_t i = 0; i < moving.size(); ++i) {
      lifted.inputs_.push_back(direction[i + 1]);
      lifted.task_.blocks.push_back(task_.blocks[moving[i]] +
                                    task_.num_blocks());
      lifted.task_.origins.push_back(task_.origins[moving[i]]);
    }
    lifted.task_.derivatives.liftings.push_back(moving);
    return lifted;
  }

 private:
  Task task_;
  Tensors inputs_;
};

// The parameters that are being differentiated.
Indices WantedBy(const ForwardOperation& op) {
  Indices wanted;
  for (size_t i = 0; i < TaskIn(op.attributes()).num_parameters(); ++i) {
    if (op.wants(static_cast<int>(i) + 2)) wanted.push_back(i);
  }
  return wanted;
}

Tensors SolverTangents(const ForwardOperation& op, Leaves dx) {
  const Point point(op);
  const Indices moving = WantedBy(op);
  Tensors direction = {dx[1]};
  for (const size_t i : moving) direction.push_back(dx[i + 2]);
  const std::optional<Indices>& pulled = TaskIn(op.attributes()).wanted;
  if (!pulled)
    return {HalfOf(point.Lifted(op.output(), moving, direction).Solve(), 1)};
  const int last = op.num_inputs() - 1;
  const Point lifted = point.Lifted(op.input(last - 1), moving, direction);
  Tensors tangents =
      lifted.Pull(*pulled, lifted.Solve(), Concat({dx[last], op.input(last)}));
  tangents[0] = HalfOf(tangents[0], 0);
  return tangents;
}

Tensors SolverGradients(const ForwardOperation& op, Leaves dy) {
  const Point point(op);
  const Indices wanted = WantedBy(op);
  Tensors dx(op.num_inputs());
  Tensors found;
  if (const auto& pulled = TaskIn(op.attributes()).wanted) {
    // The Hessian is symmetric, so a pullback's pullback is its tangent again.
    const int last = op.num_inputs() - 1;
    const Point lifted = point.Lifted(op.input(last - 1), *pulled, dy);
    const Tensor y = lifted.Solve();
    dx[last] = HalfOf(y, 1);
    if (wanted.empty() && !op.wants(1)) return dx;
    found = lifted.Pull(
        wanted, y, Concat({Filled(op.input_type(last), 0), op.input(last)}));
    found[0] = HalfOf(found[0], 0);
  } else {
    found = point.Pull(wanted, op.output(), dy[0]);
  }
  dx[1] = found[0];
  for (size_t i = 0; i < wanted.size(); ++i) dx[wanted[i] + 2] = found[i + 1];
  return dx;
}

// On first use, so that only a program that solves something has the op.
void RegisterSolverOp() {
  Singleton([] {
    AddUserOp(kSolver);
    RegisterGradient(kSolver.name, SolverGradients);
    RegisterTangent(kSolver.name, SolverTangents);
    return true;
  });
}

}  // namespace

Tensor AsReals(const Tensor& x) {
  return IsComplex(x.dtype()) ? StackedParts(x) : x;
}

Tensor FromReals(const Tensor& x, DType dtype) {
  if (IsNarrow(dtype)) return Cast(x, dtype);
  if (!IsComplex(dtype)) return x;
  const Tensors parts = Unstack(x, -1);
  return MakeComplex(parts[0], parts[1]);
}

Tensor ApplySolver(const SolverSpec& spec, const Closure& functions,
                   const Tensor& times, const Tensor& start) {
  RegisterSolverOp();
  size_t next = 0;
  const auto next_field = [&]() -> VectorField {
    return [body = functions.body(next++)](const Tensor& t, const Tensor& x,
                                           Leaves parameters) {
      const Graph& graph = body->graph();
      Tensors inputs = Join({parameters, {t, x}});
      for (size_t i = 0; i < parameters.size(); ++i)
        inputs[i] =
            FromReals(inputs[i], graph.values[graph.inputs[i]].type.dtype);
      return (*body)(inputs)[0];
    };
  };
  SolverFields fields = {next_field()};
  if (spec.events) {
    fields.watch = next_field();
    for (const EventKind& kind : *spec.events)
      fields.resets.push_back(kind.stops ? nullptr : next_field());
  }
  auto task = std::make_shared<Task>();
  task->spec = spec;
  task->fields = std::make_shared<const SolverFields>(std::move(fields));
  task->blocks.resize(functions.num_captures());
  task->origins.resize(functions.num_captures());
  std::iota(task->origins.begin(), task->origins.end(), size_t{0});
  return functions.Call(
      kSolver,
      {StopGradient(times), spec.start_is_guess ? StopGradient(start) : start},
      {}, ToList(SolverAttributes{task.get()}), 1)[0];
}

}  // namespace tapeflow::internal
