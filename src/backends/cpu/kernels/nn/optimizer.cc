// The optimizers' updates, and the checks that come before them.
//
// A finite number stays finite when less than half the spacing of the largest
// ones is added to it. So the size of the gradient, and a bound on the state
// that the last update noted, nearly always show that a step is safe. Only
// otherwise is the step tried out on copies.

#include "src/ops/nn/optimizer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <sstream>
#include <string>
#include <type_traits>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/fail.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal::cpu {
namespace {

// Adding less than this to a finite number cannot overflow.
double HarmlessTerm(DType dtype) {
  return VisitFloating(dtype, []<class T>(T) -> double {
    return std::numeric_limits<T>::max() * std::numeric_limits<T>::epsilon() /
           16;
  });
}

// A rule has the coefficients of one call. `Run` updates n elements of the
// parameter and of its state, which are x[0] and the rest, and gives the
// magnitude of the new state. `IsSafe` is true only if none can overflow, for
// given bounds on the gradient and on the state.

template <int kNumStates>
class SgdRule {
 public:
  using Update =
      std::conditional_t<kNumStates == 0, SgdAttributes, MomentumAttributes>;
  static constexpr size_t kVariables = 1 + kNumStates;

  explicit SgdRule(const OpCall& call)
      : dtype_(call.input(0).dtype()),
        k_{.rate = *Data<double>(call.input(kVariables + 1)),
           .momentum = 0,
           .nesterov = false} {
    if constexpr (kNumStates > 0) {
      const auto sgd = AttributesOf<Update>(call);
      k_.momentum = sgd.momentum;
      k_.nesterov = sgd.nesterov;
    }
  }

  double Run(int64_t n, const void* g,
             const std::array<char*, kVariables>& x) const {
    return Kernels().vector.sgd[IndexOf(dtype_)](
        n, k_, g, x[0], kNumStates > 0 ? x.back() : nullptr);
  }

  bool IsSafe(double gradient, double state) const {
    return std::abs(k_.momentum) <= 1 &&
           (1 + std::abs(k_.rate)) * (1 + 2 * gradient + state) <
               HarmlessTerm(dtype_);
  }

 private:
  DType dtype_;
  SgdCoefficients k_;
};

class AdamRule {
 public:
  using Update = AdamAttributes;
  static constexpr size_t kVariables = 3;

  explicit AdamRule(const OpCall& call) : dtype_(call.input(0).dtype()) {
    const double rate = *Data<double>(call.input(4));
    const auto step = static_cast<double>(*Data<int64_t>(call.input(5)));
    const auto [beta1, beta2, epsilon, weight_decay] =
        AttributesOf<Update>(call);
    // The moments start at 0, which biases them by 1 - βᵗ.
    k_ = {.beta1 = beta1,
          .beta2 = beta2,
          .decay = 1 - rate * weight_decay,
          .step_size = rate / (1 - std::pow(beta1, step)),
          .v_scale = 1 / std::sqrt(1 - std::pow(beta2, step)),
          .epsilon = epsilon};
  }

  double Run(int64_t n, const void* g,
             const std::array<char*, kVariables>& x) const {
    return Kernels().vector.adam[IndexOf(dtype_)](n, k_, g, x[0], x[1], x[2]);
  }

  // The moments are weighted means, and the divisor is at least epsilon.
  bool IsSafe(double gradient, double state) const {
    const double limit = HarmlessTerm(dtype_);
    return std::abs(k_.decay) <= 1 && std::isfinite(k_.v_scale) &&
           gradient * gradient + state < limit &&
           (1 + std::abs(k_.step_size)) * (1 + gradient + state) <
               limit * std::min(k_.epsilon, 1.0);
  }

 private:
  DType dtype_;
  AdamCoefficients k_;
};

// Calls `use(contents)` with an array of pointers to those of the variables.
template <class Rule, class Use>
void WithVariables(const OpCall& call, const Use& use) {
  [&]<size_t... kI>(std::index_sequence<kI...>) {
    VariableHandle::ModifyAll([&](auto&... each) { use(std::array{&each...}); },
                              As<VariableHandle>(call.input(kI))...);
  }(std::make_index_sequence<Rule::kVariables>());
}

// The elements of a variable's value, copied first if anything else sees them.
char* Writable(const char* who, Tensor& value) {
  if (!IsExclusive(value)) value = Clone(who, value);
  return Host(value).data();
}

// Adds up `part(begin, end)` over ranges that cover [0, count).
template <class Part>
double SumOverRanges(int64_t count, const Part& part) {
  constexpr int64_t kRange = kGrain / 2;
  if (count <= kRange) return part(0, count);
  std::atomic<double> sum = 0;
  ParallelFor(count, kRange, [&](int64_t begin, int64_t end) {
    sum.fetch_add(part(begin, end), std::memory_order_relaxed);
  });
  return sum.load(std::memory_order_relaxed);
}

// Where element `i`, in row-major order, of a strided tensor lies.
const char* AddressOf(const Tensor& x, int64_t i) {
  int64_t offset = 0;
  for (int64_t axis = x.rank(); axis-- > 0; i /= x.shape()[axis])
    offset += i % x.shape()[axis] * Host(x).strides()[axis];
  return Host(x).data() + offset * SizeOf(x.dtype());
}

// Undefined if there is no memory for the copy.
Tensor DenseIfPossible(const char* who, const Tensor& x) {
  try {
    return Dense(who, x);
  } catch (const std::exception&) {
    return {};
  }
}

template <class Rule>
void UpdateKernel(const OpCall& call) {
  call.op.infer(call, 0);
  const Rule rule(call);
  const Tensor& given = call.input(Rule::kVariables);
  const Tensor gradient = DenseIfPossible(call.op.name, given);
  const int64_t bytes = SizeOf(given.dtype());
  WithVariables<Rule>(call, [&](const auto& variables) {
    std::array<char*, Rule::kVariables> data;
    for (size_t i = 0; i < data.size(); ++i)
      data[i] = Writable(call.op.name, variables[i]->value);
    const auto run = [&](int64_t first, int64_t n, const char* g) {
      auto from = data;
      for (char*& each : from) each += first * bytes;
      return rule.Run(n, g, from);
    };
    const double bound = SumOverRanges(given.size(), [&](int64_t begin,
                                                         int64_t end) {
      if (gradient.defined())
        return run(begin, end - begin, Host(gradient).data() + begin * bytes);
      double sum = 0;
      for (int64_t i = begin; i < end; ++i)
        sum += run(i, 1, AddressOf(given, i));
      return sum;
    });
    for (auto* variable : variables) variable->bound = bound;
    variables[0]->bound = VariableHandle::kNoBound;
  });
}

double MagnitudeOf(const Tensor& dense) {
  const auto loop = Kernels().vector.magnitude[IndexOf(dense.dtype())];
  return SumOverRanges(dense.size(), [&](int64_t begin, int64_t end) {
    return loop(end - begin,
                Host(dense).data() + begin * SizeOf(dense.dtype()));
  });
}

// An element that is not finite, or else 0.
double FirstNotFinite(const Tensor& dense) {
  return VisitFloating(dense.dtype(), [&]<class T>(T) -> double {
    const T* const end = Data<T>(dense) + dense.size();
    const T* found =
        std::find_if_not(static_cast<const T*>(Data<T>(dense)), end,
                         [](T x) { return std::isfinite(x); });
    return found == end ? 0 : *found;
  });
}

[[noreturn]] void RefuseStep(const std::string& optimizer,
                             const std::string& label, double value,
                             int64_t steps) {
  FailWith(ErrorCode::kOutOfRange, optimizer, label, " is ",
           std::isnan(value) ? "NaN" : "infinite", " after ", steps,
           " steps, so nothing was updated. Try a lower learning rate or "
           "clipping, or CheckNumerics(true) to find the op that made it");
}

// Runs the update on copies, a block at a time. Calls `refuse(i, value)` if
// variable i would get an element that is not finite.
template <class T, class Rule, class Variables, class Refuse>
[[gnu::cold]] void TryOut(const Rule& rule, const Tensor& gradient,
                          const Variables& variables, const Refuse& refuse) {
  constexpr int64_t kBlock = 512;
  T copies[Rule::kVariables][kBlock];
  for (int64_t first = 0; first < gradient.size(); first += kBlock) {
    const int64_t n = std::min(kBlock, gradient.size() - first);
    std::array<char*, Rule::kVariables> data;
    for (size_t i = 0; i < data.size(); ++i) {
      std::copy_n(Data<T>(variables[i]->value) + first, n, copies[i]);
      data[i] = reinterpret_cast<char*>(copies[i]);
    }
    rule.Run(n, Data<T>(gradient) + first, data);
    // The state goes first, since it spoils the parameter. A parameter may hold
    // an infinity on purpose, as a mask does.
    for (size_t i = data.size(); i-- > 0;) {
      const T* const old = Data<T>(variables[i]->value) + first;
      for (int64_t j = 0; j < n; ++j) {
        if (!std::isfinite(copies[i][j]) && (i > 0 || std::isfinite(old[j])))
          refuse(i, copies[i][j]);
      }
    }
  }
}

template <class Rule>
void PreparationKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const auto step = *Data<uint64_t>(*call.inputs.back());
  *Data<uint64_t>(out) = step;
  const auto preparation =
      AttributesOf<Preparation<typename Rule::Update>>(call);
  const auto refuse = [&](auto label_of, double value) {
    RefuseStep(preparation.caller, label_of(preparation.path), value,
               static_cast<int64_t>(step - 1));
  };
  const bool checks = preparation.checks;
  const Tensor gradient =
      checks ? Dense(call.op.name, call.input(Rule::kVariables)) : Tensor();
  const double magnitude = checks ? MagnitudeOf(gradient) : 0;
  if (!std::isfinite(magnitude)) {
    if (const double bad = FirstNotFinite(gradient); bad != 0)
      refuse(GradientLabel, bad);
  }
  const Rule rule(call);
  WithVariables<Rule>(call, [&](const auto& variables) {
    for (auto* variable : variables) Writable(call.op.name, variable->value);
    double state = 0;
    for (size_t i = 1; i < variables.size(); ++i) state += variables[i]->bound;
    if (!checks || rule.IsSafe(magnitude, state)) return;
    VisitFloating(gradient.dtype(), [&]<class T>(T) {
      TryOut<T>(rule, gradient, variables, [&](size_t i, double value) {
        refuse(i == 0 ? NewValueLabel : NewStateLabel, value);
      });
    });
  });
}

void CountFiniteStepKernel(const OpCall& call) {
  const Tensor& next = AllocateOutput(call);
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    const Tensor x = Dense(call.op.name, call.input(i));
    const double bad = std::isfinite(MagnitudeOf(x)) ? 0 : FirstNotFinite(x);
    if (bad == 0) continue;
    const auto attributes = AttributesOf<CountStepAttributes>(call);
    std::istringstream labels(attributes.labels);
    std::string label;
    for (size_t line = 0; line < i; ++line) std::getline(labels, label);
    RefuseStep(attributes.caller, label, bad, *Data<int64_t>(call.input(0)));
  }
  *Data<uint64_t>(next) = *Data<uint64_t>(call.input(0)) + 1;
}

}  // namespace

void AddOptimizerKernels(KernelRegistry& kernels) {
  kernels.Add(kSgdUpdate, UpdateKernel<SgdRule<0>>);
  kernels.Add(kMomentumUpdate, UpdateKernel<SgdRule<1>>);
  kernels.Add(kAdamUpdate, UpdateKernel<AdamRule>);
  kernels.Add(kPrepareSgdUpdate, PreparationKernel<SgdRule<0>>);
  kernels.Add(kPrepareMomentumUpdate, PreparationKernel<SgdRule<1>>);
  kernels.Add(kPrepareAdamUpdate, PreparationKernel<AdamRule>);
  kernels.Add(kCountFiniteStep, CountFiniteStepKernel);
}

}  // namespace tapeflow::internal::cpu
