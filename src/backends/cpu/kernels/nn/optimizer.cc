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
#include <cstring>
#include <exception>
#include <sstream>
#include <string>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/nn/optimizer_rule.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/indexed_rows.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/fail.h"
#include "src/core/narrow_float.h"
#include "src/core/variable_handle.h"

namespace tapeflow::internal::cpu {
namespace {

using UpdatedContents = absl::Span<VariableHandle::Contents* const>;

// Calls `use` with the contents of the call's variables, which it has locked.
void WithVariables(const OpCall& call,
                   absl::FunctionRef<void(UpdatedContents)> use) {
  const auto lock = [&](auto... i) {
    VariableHandle::ModifyAll([&](auto&... each) { use({&each...}); },
                              As<VariableHandle>(call.input(i))...);
  };
  if (call.op.num_variables == 1) return lock(0);
  if (call.op.num_variables == 2) return lock(0, 1);
  if (call.op.num_variables == 3) return lock(0, 1, 2);
  lock(0, 1, 2, 3);
}

// The elements of each variable's value, copied first if anything else sees
// them.
UpdateRule::Arrays WritableArrays(const char* who, UpdatedContents variables) {
  UpdateRule::Arrays arrays = {};
  for (size_t i = 0; i < variables.size(); ++i) {
    Tensor& value = variables[i]->value;
    if (!IsExclusive(value)) value = Clone(who, value);
    arrays[i] = Host(value).data();
  }
  return arrays;
}

// Those that hold the optimizer's state.
absl::Span<char* const> StateArrays(const UpdateRule& rule,
                                    const UpdateRule::Arrays& arrays) {
  return absl::MakeConstSpan(arrays)
      .first(rule.num_variables())
      .subspan(rule.first_state());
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

// Element `i` of a floating array.
double FloatingAt(DType dtype, const char* data, int64_t i) {
  if (dtype == DType::kFloat16)
    return Widened(reinterpret_cast<const Float16Element*>(data)[i]);
  if (dtype == DType::kBFloat16)
    return Widened(reinterpret_cast<const BFloat16Element*>(data)[i]);
  return VisitFloating(dtype, [&]<class T>(T) -> double {
    return reinterpret_cast<const T*>(data)[i];
  });
}

// Whether `count` floating numbers are all 0 or -0.
bool AreZeros(DType dtype, const char* data, int64_t count) {
  if (IsNarrow(dtype)) {
    const auto* const bits = reinterpret_cast<const uint16_t*>(data);
    return std::all_of(bits, bits + count,
                       [](uint16_t x) { return (x & 0x7FFF) == 0; });
  }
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
  // to come are fetched meanwhile from each of `arrays`, which have the
  // gradient's dtype.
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

void RunUpdate(const OpCall& call, const UpdateRule& rule) {
  const Tensor& given = call.input(rule.num_variables());
  const Tensor gradient = DenseIfPossible(call.op.name, given);
  WithVariables(call, [&](UpdatedContents variables) {
    const UpdateRule::Arrays data = WritableArrays(call.op.name, variables);
    const auto run = [&](int64_t first, int64_t n, const char* g) {
      return rule.Run(data, first, n, g);
    };
    for (auto* variable : variables) variable->bound = VariableHandle::kNoBound;
    if (!gradient.defined()) return VisitStrided(given, rule.is_lazy(), run);
    const Stretches stretches(gradient, rule.IgnoresZeros(), rule.is_lazy());
    const absl::Span<char* const> fetched(
        data.data(), IsNarrow(rule.dtype(0)) ? 0 : variables.size());
    const double bound = SumOverRanges(
        stretches.values().size(), [&](int64_t begin, int64_t end) {
          double sum = 0;
          stretches.ForEach(begin, end, fetched,
                            [&](int64_t first, int64_t n, const char* g) {
                              sum += run(first, n, g);
                            });
          return sum;
        });
    if (!stretches.is_whole()) return;
    for (auto* state : variables.subspan(rule.first_state()))
      state->bound = bound;
  });
}

double MagnitudeOf(const Tensor& dense) {
  return SumOverRanges(dense.size(), [&](int64_t begin, int64_t end) {
    return MagnitudeOfElements(
        dense.dtype(), end - begin,
        Host(dense).data() + begin * SizeOf(dense.dtype()));
  });
}

// An element that is not finite, or else 0.
double FirstNotFinite(const Tensor& dense) {
  for (int64_t i = 0; i < dense.size(); ++i) {
    const double x = FloatingAt(dense.dtype(), Host(dense).data(), i);
    if (!std::isfinite(x)) return x;
  }
  return 0;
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
void TryOut(const UpdateRule& rule, const UpdateRule::Arrays& arrays,
            int64_t start, int64_t count, const char* gradient,
            int64_t gradient_size,
            absl::FunctionRef<void(size_t, double)> refuse) {
  constexpr int64_t kBlock = 512;
  alignas(
      double) char copies[UpdateRule::Arrays().size()][kBlock * sizeof(double)];
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t n = std::min(kBlock, count - first);
    UpdateRule::Arrays data = {};
    for (size_t i = 0; i < rule.num_variables(); ++i) {
      const int64_t size = SizeOf(rule.dtype(i));
      data[i] = copies[i];
      std::memcpy(data[i], arrays[i] + (start + first) * size, n * size);
    }
    rule.Run(data, 0, n, gradient + first * gradient_size);
    // The state goes first, since it spoils the parameter. A parameter may hold
    // an infinity on purpose, as a mask does, and then so does its master copy.
    for (size_t i = rule.num_variables(); i-- > 0;) {
      const DType dtype = rule.dtype(i);
      if ((i > 0 && i < rule.first_state()) ||
          std::isfinite(MagnitudeOfElements(dtype, n, data[i])))
        continue;
      for (int64_t j = 0; j < n; ++j) {
        const double value = FloatingAt(dtype, data[i], j);
        if (!std::isfinite(value) &&
            (i > 0 ||
             std::isfinite(FloatingAt(dtype, arrays[i], start + first + j))))
          refuse(i, value);
      }
    }
  }
}

// The magnitude of the state in just the stretches that an update visits.
double MagnitudeWithin(const Stretches& stretches,
                       absl::Span<char* const> state) {
  const DType dtype = ComputedDTypeOf(stretches.values().dtype());
  double sum = 0;
  stretches.ForEach(0, stretches.values().size(), state,
                    [&](int64_t first, int64_t n, const char*) {
                      for (const char* array : state)
                        sum += MagnitudeOfElements(
                            dtype, n, array + first * SizeOf(dtype));
                    });
  return sum;
}

// Throws if the update would not be finite. The names are for the message.
void CheckUpdate(const OpCall& call, const UpdateRule& rule, const char* caller,
                 const char* path) {
  const auto refuse = [&](auto label_of, double value) {
    RefuseStep(caller, label_of(path), value,
               static_cast<int64_t>(*Data<uint64_t>(*call.inputs.back()) - 1));
  };
  const Stretches stretches(
      Dense(call.op.name, call.input(rule.num_variables())),
      rule.IgnoresZeros(), rule.is_lazy());
  const Tensor& gradient = stretches.values();
  const double magnitude = MagnitudeOf(gradient);
  if (!std::isfinite(magnitude)) {
    if (const double bad = FirstNotFinite(gradient); bad != 0)
      refuse(GradientLabel, bad);
  }
  WithVariables(call, [&](UpdatedContents variables) {
    const UpdateRule::Arrays data = WritableArrays(call.op.name, variables);
    double state = 0;
    for (const auto* each : variables.subspan(rule.first_state()))
      state += each->bound;
    if (rule.is_lazy())
      state = MagnitudeWithin(stretches, StateArrays(rule, data));
    if (rule.IsSafe(magnitude, state)) return;
    stretches.ForEach(
        0, gradient.size(), {}, [&](int64_t first, int64_t n, const char* g) {
          TryOut(rule, data, first, n, g, SizeOf(gradient.dtype()),
                 [&](size_t i, double value) {
                   refuse(i == 0 ? NewValueLabel : NewStateLabel, value);
                 });
        });
  });
}

template <class Update>
void UpdateKernel(const OpCall& call) {
  call.op.infer(call, 0);
  RunUpdate(call, UpdateRule(call, AttributesOf<Update>(call)));
}

void MakeVariablesWritable(const OpCall& call) {
  WithVariables(call, [&](UpdatedContents variables) {
    WritableArrays(call.op.name, variables);
  });
}

template <class Update>
void PreparationKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  *Data<uint64_t>(out) = *Data<uint64_t>(*call.inputs.back());
  const auto preparation = AttributesOf<Preparation<Update>>(call);
  if (!preparation.checks) return MakeVariablesWritable(call);
  CheckUpdate(call, UpdateRule(call, preparation.update), preparation.caller,
              preparation.path);
}

template <class Update>
void AddUpdateKernels(KernelRegistry& kernels, const UpdateOps<Update>& ops) {
  kernels.Add(ops.update, UpdateKernel<Update>);
  kernels.Add(ops.update_mixed, UpdateKernel<Update>);
  kernels.Add(ops.prepare, PreparationKernel<Update>);
  kernels.Add(ops.prepare_mixed, PreparationKernel<Update>);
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
  AddUpdateKernels(kernels, kSgdOps);
  AddUpdateKernels(kernels, kMomentumOps);
  AddUpdateKernels(kernels, kAdamOps);
  AddUpdateKernels(kernels, kLazyAdamOps);
  kernels.Add(kCountFiniteStep, CountFiniteStepKernel);
}

}  // namespace tapeflow::internal::cpu
