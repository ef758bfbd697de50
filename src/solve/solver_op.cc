// The op has two forms, and the derivatives of either are made of the two
// again, on lifted equations:
//   (times, start, parameters...)         gives the solution y
//   (times, start, parameters..., y, dy)  gives the gradients of the start and
//                                         of the wanted parameters

#include "src/solve/solver_op.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "src/core/fork.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/tape/rule.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {
namespace {

using Indices = std::vector<size_t>;

// From a time, a state and the parameters, to a vector like the state.
using VectorField =
    std::function<Tensor(const Tensor& t, const Tensor& x, Leaves parameters)>;

// Gives the end of what it wrote.
double* Store(const Tensor& x, double* to) {
  return VisitFloating(x.dtype(), [&]<class T>(T) {
    return std::ranges::copy(x.ToVector<T>(), to).out;
  });
}

// The elements of a floating tensor, and the reverse.
Numbers NumbersOf(const Tensor& x) {
  Numbers values(x.size());
  Store(x, values.data());
  return values;
}

Tensor FromNumbers(const double* values, const TensorType& type) {
  const auto all = absl::MakeConstSpan(values, type.shape.num_elements());
  if (!IsSinglePrecision(type.dtype)) return Constant(all, type.shape);
  return Constant(std::vector<float>(all.begin(), all.end()), type.shape);
}

// A function on tensors, as the Equations of a solver.
class TensorEquations final : public Equations {
 public:
  // `wanted` lists the parameters that Pull differentiates by, and `moving`
  // those that EvaluateMoved replaces.
  TensorEquations(const VectorField& f, TensorType state, Leaves parameters,
                  absl::Span<const size_t> wanted,
                  absl::Span<const size_t> moving, const GradOptions& options)
      : f_(f),
        state_(std::move(state)),
        parameters_(parameters),
        wanted_(wanted),
        moving_(moving),
        options_(options) {}

  void Evaluate(double t, const double* x, double* f) override {
    Store(f_(Time(t), FromNumbers(x, state_), parameters_), f);
  }

  void EvaluateMoved(double t, const double* x, const Numbers& moving,
                     double* f) override {
    Tensors parameters = Copy(parameters_);
    const double* next = moving.data();
    for (const size_t i : moving_) {
      parameters[i] = FromNumbers(next, parameters_[i].type());
      next += parameters[i].size();
    }
    Store(f_(Time(t), FromNumbers(x, state_), parameters), f);
  }

  void Pull(double t, const double* x, const double* df, double* dx,
            double* dp) override {
    const auto wanted = wanted_.first(dp == nullptr ? 0 : wanted_.size());
    Tensors inputs = {FromNumbers(x, state_)};
    for (const size_t i : wanted) inputs.push_back(parameters_[i]);
    const auto f = [&](const Tensors& watched) {
      Tensors parameters = Copy(parameters_);
      for (size_t i = 0; i < wanted.size(); ++i)
        parameters[wanted[i]] = watched[i + 1];
      return f_(Time(t), watched[0], parameters);
    };
    const Tensors gradients =
        Vjp(f, inputs, options_).second(FromNumbers(df, state_));
    Store(gradients[0], dx);
    for (size_t i = 1; i < gradients.size(); ++i) dp = Store(gradients[i], dp);
  }

  Numbers Jacobian(const double* x, size_t /*size*/) override {
    const auto f = [&](const Tensor& at) {
      return f_(Time(0), at, parameters_);
    };
    return NumbersOf(tapeflow::Jacobian(
        f, {.mode = JacobianMode::kReverse, .registry = options_.registry})(
        FromNumbers(x, state_)));
  }

 private:
  Tensor Time(double t) const {
    return FromNumbers(&t, {state_.dtype, Shape()});
  }

  const VectorField& f_;
  TensorType state_;
  Leaves parameters_;
  absl::Span<const size_t> wanted_;
  absl::Span<const size_t> moving_;
  GradOptions options_;
};

struct Task final : Function {
  size_t num_blocks() const { return size_t{1} << order; }
  size_t num_parameters() const { return blocks.size(); }

  std::shared_ptr<const Solver> solver;
  bool start_is_guess = false;
  VectorField values;
  VectorField lifted;
  int order = 0;
  // For each parameter, the block of the state that it belongs with.
  Indices blocks;
  // For each parameter, that of the first block which it is or is a tangent of.
  Indices origins;
  // Set if the op is a pullback.
  std::optional<Indices> wanted;
  GradOptions options;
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
          Shape({call.input(0).size() * call.input(1).size()})};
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
  const int64_t block_size = start.size() >> task.order;
  const Indices moving = MovingIn(task);
  TensorEquations values(
      task.values, {start.dtype(), Shape({block_size})},
      parameters.first(std::ranges::count(task.blocks, size_t{0})), {}, {},
      task.options);
  TensorEquations lifted(task.lifted, start.type(), parameters, wanted, moving,
                         task.options);
  const Numbers times = NumbersOf(inputs[0]);
  Problem problem = {values,     lifted, static_cast<size_t>(block_size),
                     task.order, times,  Numbers(task.num_blocks())};
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (task.blocks[i] == 0) continue;
    double& size = problem.parameter_sizes[task.blocks[i]];
    size = std::max(size, flat::MaxNorm(NumbersOf(parameters[i])));
  }
  problem.inner_blocks = task.num_blocks() / 2;
  for (const size_t i : moving) AppendNumbers(parameters[i], problem.moving);
  if (!task.wanted) {
    if (task.order == 1) {
      Numbers& tangents = problem.tangents.emplace_back();
      for (const Tensor& tangent : parameters.last(moving.size()))
        AppendNumbers(tangent, tangents);
    }
    call.outputs[0] =
        FromNumbers(task.solver->Solve(problem, NumbersOf(start)).data(),
                    InferSolver(call, 0));
    return;
  }
  for (const size_t i : wanted) problem.num_wanted += parameters[i].size();
  const SolverGradient gradient = task.solver->Pull(
      problem, NumbersOf(inputs[inputs.size() - 2]), NumbersOf(inputs.back()));
  call.outputs[0] = FromNumbers(gradient.start.data(), start.type());
  const double* next = gradient.parameters.data();
  for (size_t i = 0; i < wanted.size(); ++i) {
    call.outputs[i + 1] = FromNumbers(next, parameters[wanted[i]].type());
    next += parameters[wanted[i]].size();
  }
}

constinit const Schema<SolverAttributes> kSolver({
    .name = "ImplicitSolver",
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,

    .infer = InferSolver,
    .run = RunSolver,
    .linearity = Linearity::kUnknown,
});

Tensor Half(const Tensor& x, int which) {
  const int64_t size = x.size() / 2;
  return Slice(x, 0, which * size, (which + 1) * size);
}

// The equations that an op solves, and where. Its lists of derivatives have an
// entry for each of `inputs`, which is undefined for a zero.
class Point {
 public:
  explicit Point(const ForwardOperation& op) : task_(TaskIn(op.attributes())) {
    task_.wanted.reset();
    task_.options.registry = &op.rules().registry();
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
    lifted.inputs_[1] = Concat(
        {task_.start_is_guess ? StopGradient(y) : inputs_[1], direction[0]});
    for (size_t i = 0; i < moving.size(); ++i) {
      lifted.inputs_.push_back(direction[i + 1]);
      lifted.task_.blocks.push_back(task_.blocks[moving[i]] +
                                    task_.num_blocks());
      lifted.task_.origins.push_back(task_.origins[moving[i]]);
    }
    ++lifted.task_.order;
    lifted.task_.lifted = [f = task_.lifted, moving, options = task_.options](
                              const Tensor& t, const Tensor& x, Leaves all) {
      const size_t count = all.size() - moving.size();
      Tensors tangents(count + 1);
      for (size_t i = 0; i < moving.size(); ++i)
        tangents[moving[i]] = all[count + i];
      tangents.back() = Half(x, 1);
      const auto [value, tangent] = PushForward(
          [&](Leaves at) { return Tensors{f(t, at.back(), at.first(count))}; },
          Join({all.first(count), {Half(x, 0)}}), tangents, options);
      return Concat({value[0], tangent[0]});
    };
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
    return {Half(point.Lifted(op.output(), moving, direction).Solve(), 1)};
  const int last = op.num_inputs() - 1;
  const Point lifted = point.Lifted(op.input(last - 1), moving, direction);
  Tensors tangents =
      lifted.Pull(*pulled, lifted.Solve(), Concat({dx[last], op.input(last)}));
  tangents[0] = Half(tangents[0], 0);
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
    dx[last] = Half(y, 1);
    if (wanted.empty() && !op.wants(1)) return dx;
    found = lifted.Pull(
        wanted, y, Concat({Filled(op.input_type(last), 0), op.input(last)}));
    found[0] = Half(found[0], 0);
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

Tensor ApplySolver(std::shared_ptr<const Solver> solver, bool start_is_guess,
                   const Closure& equations, const Tensor& times,
                   const Tensor& start) {
  RegisterSolverOp();
  auto task = std::make_shared<Task>();
  task->solver = std::move(solver);
  task->start_is_guess = start_is_guess;
  task->values = [body = equations.body(0)](const Tensor& t, const Tensor& x,
                                            Leaves parameters) {
    return (*body)(Join({parameters, {t, x}}))[0];
  };
  task->lifted = task->values;
  task->blocks.resize(equations.num_captures());
  task->origins.resize(equations.num_captures());
  std::iota(task->origins.begin(), task->origins.end(), size_t{0});
  return equations.Call(
      kSolver,
      {StopGradient(times), start_is_guess ? StopGradient(start) : start}, {},
      ToList(SolverAttributes{task.get()}), 1)[0];
}

}  // namespace tapeflow::internal
