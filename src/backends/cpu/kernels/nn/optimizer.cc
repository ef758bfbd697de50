// The optimizers' updates, and the checks that come before them.
//
// A finite number stays finite when less than half the spacing of the largest
// ones is added to it. So the size of the gradient, and a bound on the state
// that the last update noted, nearly always show that a step is safe. Only
// otherwise is the step tried out on copies.
//
// Plain SGD and lazy Adam leave a row alone if its gradient is zero. So they
// visit only the rows of a sparse gradient, whose zeros are then never made.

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
#include "src/backends/cpu/runtime/indexed_rows.h"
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
// given bounds on the gradient and on the state. `IgnoresZeros` is true if a
// row with no gradient need not be visited, and `kIsLazy` if it must not be.

template <int kNumStates>
class SgdRule {
 public:
  using Update =
      std::conditional_t<kNumStates == 0, SgdAttributes, MomentumAttributes>;
  static constexpr size_t kVariables = 1 + kNumStates;
  static constexpr bool kIsLazy = false;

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

  bool IgnoresZeros() const { return kNumStates == 0 && IsSafe(0, 0); }

 private:
  DType dtype_;
  SgdCoefficients k_;
};

template <class Variant>
class AdamRule {
 public:
  using Update = Variant;
  static constexpr size_t kVariables = 3;
  static constexpr bool kIsLazy = std::is_same_v<Update, LazyAdamAttributes>;

  explicit AdamRule(const OpCall& call) : dtype_(call.input(0).dtype()) {
    const double rate = *Data<double>(call.input(4));
    const auto step = static_cast<double>(*Data<int64_t>(call.input(5)));
    const auto [beta1, beta2, epsilon, weight_decay] =
        AttributesOf<AdamAttributes>(call);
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

  bool IgnoresZeros() const { return kIsLazy; }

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

// The rows of a parameter are along its first axis. A scalar is one row.
int64_t RowLength(const Shape& shape) { return AxisSplit(shape, 0).inner; }

// Whether `count` floating numbers are all 0 or -0.
bool AreZeros(DType dtype, const char* data, int64_t count) {
  return VisitFloating(dtype, [&]<class T>(T) {
    const T* const first = reinterpret_cast<const T*>(data);
    return std::all_of(first, first + count, [](T x) { return x == 0; });
  });
}

// The stretches of a parameter that an update visits, with their gradients.
class Stretches {
 public:
  // Called with the first element of one, its length, and its gradient.
  using Visit = absl::FunctionRef<void(int64_t, int64_t, const char*)>;

  // `gradient` must be dense.
  Stretches(const Tensor& gradient, bool ignores_zeros, bool is_lazy)
      : rows_(ignores_zeros ? Host(gradient).sparse_rows() : SparseRows()),
        is_lazy_(is_lazy) {
    if (!rows_.defined()) rows_.values = gradient;
    if (!is_whole())
      length_ = std::max<int64_t>(RowLength(gradient.shape()), 1);
  }

  bool is_whole() const { return !rows_.defined() && !is_lazy_; }
  // The gradient, perhaps without some of its zeros.
  const Tensor& values() const { return rows_.values; }

  // Visits those whose rows start among these elements of `values()`. The rows
  // to come are fetched meanwhile from each of `arrays`.
  void ForEach(int64_t begin, int64_t end, absl::Span<char* const> arrays,
               Visit visit) const {
    const DType dtype = values().dtype();
    const char* const g = Host(values()).data();
    const int64_t bytes = length_ * SizeOf(dtype);
    if (is_whole()) return visit(begin, end - begin, g + begin * bytes);
    const int64_t* const index =
        rows_.defined() ? Data<int64_t>(rows_.indices) : nullptr;
    const auto row_of = [&](int64_t i) -> int64_t {
      if (is_lazy_ && AreZeros(dtype, g + i * bytes, length_)) return -1;
      return index != nullptr ? index[i] : i;
    };
    const int64_t last = (end + length_ - 1) / length_;
    for (int64_t i = (begin + length_ - 1) / length_; i < last;) {
      if (index != nullptr && i + kRowsAhead < last &&
          index[i + kRowsAhead] >= 0) {
        for (const char* array : arrays)
          PrefetchRow(array + index[i + kRowsAhead] * bytes, bytes);
      }
      const int64_t row = row_of(i);
      int64_t count = 1;
      while (index == nullptr && row >= 0 && i + count < last &&
             row_of(i + count) >= 0)
        ++count;
      if (row >= 0) visit(row * length_, count * length_, g + i * bytes);
      i += count;
    }
  }

 private:
  SparseRows rows_;
  bool is_lazy_;
  int64_t length_ = 1;
};

// Visits the elements of a strided gradient one by one, which takes no memory.
[[gnu::cold]] void VisitStrided(const Tensor& gradient, bool is_lazy,
                                Stretches::Visit visit) {
  const int64_t length = RowLength(gradient.shape());
  for (int64_t first = 0; first < gradient.size(); first += length) {
    bool moves = !is_lazy;
    for (int64_t i = first; i < first + length && !moves; ++i)
      moves = !AreZeros(gradient.dtype(), AddressOf(gradient, i), 1);
    for (int64_t i = first; i < first + length && moves; ++i)
      visit(i, 1, AddressOf(gradient, i));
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
    for (auto* variable : variables) variable->bound = VariableHandle::kNoBound;
    if (!gradient.defined()) return VisitStrided(given, Rule::kIsLazy, run);
    const Stretches stretches(gradient, rule.IgnoresZeros(), Rule::kIsLazy);
    const double bound = SumOverRanges(
        stretches.values().size(), [&](int64_t begin, int64_t end) {
          double sum = 0;
          stretches.ForEach(begin, end, data,
                            [&](int64_t first, int64_t n, const char* g) {
                              sum += run(first, n, g);
                            });
          return sum;
        });
    for (size_t i = 1; i < data.size() && stretches.is_whole(); ++i)
      variables[i]->bound = bound;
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

// Runs the update of `count` elements from `start` on copies, a block at a
// time. Calls `refuse(i, value)` if variable i would get an element that is not
// finite.
template <class T, class Rule, class Refuse>
[[gnu::cold]] void TryOut(const Rule& rule,
                          const std::array<char*, Rule::kVariables>& arrays,
                          int64_t start, int64_t count, const char* gradient,
                          const Refuse& refuse) {
  constexpr int64_t kBlock = 512;
  T copies[Rule::kVariables][kBlock];
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t n = std::min(kBlock, count - first);
    const auto old_of = [&](size_t i) {
      return reinterpret_cast<const T*>(arrays[i]) + start + first;
    };
    std::array<char*, Rule::kVariables> data;
    for (size_t i = 0; i < data.size(); ++i) {
      std::copy_n(old_of(i), n, copies[i]);
      data[i] = reinterpret_cast<char*>(copies[i]);
    }
    rule.Run(n, gradient + first * sizeof(T), data);
    // The state goes first, since it spoils the parameter. A parameter may hold
    // an infinity on purpose, as a mask does.
    for (size_t i = data.size(); i-- > 0;) {
      const T* const old = old_of(i);
      for (int64_t j = 0; j < n; ++j) {
        if (!std::isfinite(copies[i][j]) && (i > 0 || std::isfinite(old[j])))
          refuse(i, copies[i][j]);
      }
    }
  }
}

// The magnitude of the state in just the stretches that an update visits.
double MagnitudeWithin(const Stretches& stretches,
                       absl::Span<char* const> state) {
  const DType dtype = stretches.values().dtype();
  const auto loop = Kernels().vector.magnitude[IndexOf(dtype)];
  double sum = 0;
  stretches.ForEach(0, stretches.values().size(), state,
                    [&](int64_t first, int64_t n, const char*) {
                      for (const char* array : state)
                        sum += loop(n, array + first * SizeOf(dtype));
                    });
  return sum;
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
  if (!preparation.checks) {
    return WithVariables<Rule>(call, [&](const auto& variables) {
      for (auto* variable : variables) Writable(call.op.name, variable->value);
    });
  }
  const Rule rule(call);
  const Stretches stretches(Dense(call.op.name, call.input(Rule::kVariables)),
                            rule.IgnoresZeros(), Rule::kIsLazy);
  const Tensor& gradient = stretches.values();
  const double magnitude = MagnitudeOf(gradient);
  if (!std::isfinite(magnitude)) {
    if (const double bad = FirstNotFinite(gradient); bad != 0)
      refuse(GradientLabel, bad);
  }
  WithVariables<Rule>(call, [&](const auto& variables) {
    std::array<char*, Rule::kVariables> data;
    for (size_t i = 0; i < data.size(); ++i)
      data[i] = Writable(call.op.name, variables[i]->value);
    double state = 0;
    for (size_t i = 1; i < variables.size(); ++i) state += variables[i]->bound;
    if (Rule::kIsLazy)
      state = MagnitudeWithin(stretches, absl::MakeConstSpan(data).subspan(1));
    if (rule.IsSafe(magnitude, state)) return;
    const auto try_out = [&](int64_t first, int64_t n, const char* g) {
      VisitFloating(gradient.dtype(), [&]<class T>(T) {
        TryOut<T>(rule, data, first, n, g, [&](size_t i, double value) {
          refuse(i == 0 ? NewValueLabel : NewStateLabel, value);
        });
      });
    };
    stretches.ForEach(0, gradient.size(), data, try_out);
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
  kernels.Add(kAdamUpdate, UpdateKernel<AdamRule<AdamAttributes>>);
  kernels.Add(kLazyAdamUpdate, UpdateKernel<AdamRule<LazyAdamAttributes>>);
  kernels.Add(kPrepareSgdUpdate, PreparationKernel<SgdRule<0>>);
  kernels.Add(kPrepareMomentumUpdate, PreparationKernel<SgdRule<1>>);
  kernels.Add(kPrepareAdamUpdate, PreparationKernel<AdamRule<AdamAttributes>>);
  kernels.Add(kPrepareLazyAdamUpdate,
              PreparationKernel<AdamRule<LazyAdamAttributes>>);
  kernels.Add(kCountFiniteStep, CountFiniteStepKernel);
}

}  // namespace tapeflow::internal::cpu
