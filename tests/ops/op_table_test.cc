// The tests that every row of the op table must pass.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "src/backends/cpu/runtime/isa.h"
#include "src/graph/tracer.h"
#include "src/ops/registry.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::op_table_test {
namespace {

// How much more error a second derivative may have than a value.
constexpr double kDerivativeSlack = 16;

bool IsFloating(const Tensor& x) { return internal::IsFloating(x.dtype()); }

double Epsilon(DType dtype) {
  if (dtype == DType::kFloat32) return std::numeric_limits<float>::epsilon();
  return dtype == DType::kFloat64 ? std::numeric_limits<double>::epsilon() : 0;
}

void CheckClose(const Tensors& actual, const Tensors& expected,
                double epsilons) {
  REQUIRE(actual.size() == expected.size());
  for (size_t output = 0; output < actual.size(); ++output) {
    CAPTURE(output);
    const double error = epsilons * Epsilon(expected[output].dtype());
    CHECK_THAT(actual[output], IsCloseTo(expected[output], error, error));
  }
}

Tensors Run(const Sample& sample, Tensors x) { return sample.row.op(x).all; }

Tensors Expected(const Sample& sample) {
  Tensors y;
  for (const Array& array : sample.row.reference(sample.arrays).all) {
    y.push_back(ToTensor(array));
  }
  return y;
}

Tensors FloatingOnly(Tensors x) {
  std::erase_if(x, [](const Tensor& each) { return !IsFloating(each); });
  return x;
}

// The floating outputs, with `floats` in place of the floating inputs.
Tensors RunOnFloats(const Sample& sample, Tensors x, const Tensors& floats) {
  size_t next = 0;
  for (Tensor& each : x) {
    if (IsFloating(each)) each = floats[next++];
  }
  return FloatingOnly(Run(sample, std::move(x)));
}

// Irregular constants in the shapes of `like`.
Tensors Weights(const Tensors& like) {
  Tensors weights;
  double angle = 0;
  for (const Tensor& each : like) {
    Array array = {each.dtype(),
                   Sizes(each.shape().begin(), each.shape().end()),
                   Numbers(each.size())};
    for (double& value : array.values) value = std::cos(++angle);
    weights.push_back(ToTensor(array));
  }
  return weights;
}

// The outputs; then, for the floating ones, a tangent, a gradient, and the
// tangent of that gradient.
Tensors RunWithDerivatives(const Sample& sample, const Tensors& x) {
  Tensors all = Run(sample, x);
  const Tensors floats = FloatingOnly(x);
  if (sample.has_effects() || floats.empty() || FloatingOnly(all).empty()) {
    return all;
  }
  const auto f = [&](const Tensors& at) { return RunOnFloats(sample, x, at); };
  const auto value_and_gradient = [&](const Tensors& at) {
    auto [y, pullback] = Vjp(f, at);
    for (const Tensor& gradient : pullback(Weights(y))) y.push_back(gradient);
    return y;
  };
  const auto [primal, tangent] =
      Jvp(value_and_gradient, floats, Weights(floats));
  all.insert(all.end(), primal.begin(), primal.end());
  all.insert(all.end(), tangent.begin(), tangent.end());
  return all;
}

Tensor DenseCopy(const Tensor& x) {
  return ToTensor(
      {x.dtype(), Sizes(x.shape().begin(), x.shape().end()), Values(x)});
}

// Views with the values of `x`, which has an axis, in other layouts.
Tensor Transposed(const Tensor& x) {
  return Transpose(DenseCopy(Transpose(x)));
}

Tensor Reversed(const Tensor& x) {
  const auto flip = [](const Tensor& y) {
    return Slice(y, -1, -1, -y.shape()[-1] - 1, -1);
  };
  return flip(DenseCopy(flip(x)));
}

Tensor Stepped(const Tensor& x) {
  const Tensor pairs = DenseCopy(MoveAxis(Stack({ZerosLike(x), x}), 0, -1));
  Sizes shape(x.shape().begin(), x.shape().end());
  shape.back() *= 2;
  return Slice(Reshape(pairs, shape), -1, 1, shape.back(), 2);
}

// This one repeats the first slice, and so changes the values.
Tensor Repeated(const Tensor& x) {
  return BroadcastTo(Slice(x, 0, 0, 1), x.shape());
}

TEST_CASE("Ops give their reference values on each instruction set",
          "[ops][kernels]") {
  const CpuSettingsGuard guard;
  ForEachSample(Size::kSmall, [](const Sample& sample) {
    const Tensors expected = Expected(sample);
    const Tensors derivatives = RunWithDerivatives(sample, sample.MakeInputs());
    for (const std::string& isa : internal::cpu::SupportedIsas()) {
      CAPTURE(isa);
      internal::cpu::UseIsa(isa);
      CheckClose(Run(sample, sample.MakeInputs()), expected,
                 sample.row.tolerance);
      CheckClose(RunWithDerivatives(sample, sample.MakeInputs()), derivatives,
                 sample.row.tolerance * kDerivativeSlack);
    }
  });
}

TEST_CASE("Ops give their reference values on two threads", "[ops][threads]") {
  const CpuSettingsGuard guard;
  SetNumThreads(2);
  ForEachSample(Size::kLarge, [](const Sample& sample) {
    CheckClose(Run(sample, sample.MakeInputs()), Expected(sample),
               sample.row.tolerance);
  });
}

TEST_CASE("Ops' derivatives match differences and forward mode", "[ops]") {
  SweepSamples([](const Sample& sample) {
    if (sample.dtype != DType::kFloat64 || sample.has_effects() ||
        !sample.row.matches_differences) {
      return;
    }
    const Tensors x = sample.MakeInputs();
    if (FloatingOnly(x).empty() || FloatingOnly(Run(sample, x)).empty()) return;
    const CheckReport report = CheckGradients(
        [&](const Tensors& at) { return RunOnFloats(sample, x, at); },
        FloatingOnly(x), {.order = 2, .max_elements = 8});
    INFO(report);
    CHECK(report.ok());
  });
}

// Differences in float32 are too coarse to show a small fault.
TEST_CASE("Ops' derivatives in float32 match those in float64", "[ops]") {
  SweepSamples([](const Sample& sample) {
    if (sample.dtype != DType::kFloat32 || sample.has_effects()) return;
    Tensors x = sample.MakeInputs();
    Tensors narrow = RunWithDerivatives(sample, x);
    for (size_t i = 0; i < x.size(); ++i) {
      if (!sample.input(i).dtype) x[i] = Cast(x[i], DType::kFloat64);
    }
    Tensors wide = RunWithDerivatives(sample, x);
    REQUIRE(wide.size() == narrow.size());
    for (size_t i = 0; i < wide.size(); ++i) {
      // A float64 result of float32 inputs is only as good as they are.
      if (!IsFloating(wide[i])) continue;
      narrow[i] = Cast(narrow[i], DType::kFloat32);
      wide[i] = Cast(wide[i], DType::kFloat32);
    }
    CheckClose(narrow, wide, sample.row.tolerance * kDerivativeSlack);
  });
}

TEST_CASE("Ops and their derivatives are the same when traced", "[ops]") {
  SweepSamples([](const Sample& sample) {
    const auto f = [&](const Tensors& x) {
      return RunWithDerivatives(sample, x);
    };
    CheckClose(Trace(f)(sample.MakeInputs()), f(sample.MakeInputs()),
               sample.row.tolerance * kDerivativeSlack);
  });
}

// Maps the inputs in the bit mask `mapped`; the others are the first example's.
void CheckVmap(const Sample& sample, const std::vector<Tensors>& examples,
               unsigned mapped) {
  const auto mixed = [&](const Tensors& example) {
    Tensors x = examples[0];
    for (size_t i = 0; i < x.size(); ++i) {
      if ((mapped >> i & 1) != 0) x[i] = example[i];
    }
    return RunWithDerivatives(sample, x);
  };
  const auto stack_each = [](const std::vector<Tensors>& lists) {
    Tensors stacked;
    for (size_t i = 0; i < lists[0].size(); ++i) {
      Tensors parts;
      for (const Tensors& list : lists) parts.push_back(list[i]);
      stacked.push_back(Stack(parts));
    }
    return stacked;
  };
  std::vector<Tensors> looped;
  looped.reserve(examples.size());
  for (const Tensors& example : examples) looped.push_back(mixed(example));
  CheckClose(Vmap(mixed)(stack_each(examples)), stack_each(looped),
             sample.row.tolerance * kDerivativeSlack);
}

TEST_CASE("Vmap of ops and their derivatives matches a loop", "[ops]") {
  SweepSamples([](const Sample& sample) {
    if (sample.has_effects()) return;
    std::vector<Tensors> examples(3);
    for (uint64_t seed = 0; seed < examples.size(); ++seed) {
      examples[seed] =
          Sample(sample.row, sample.dtype, sample.shapes(), seed).MakeInputs();
    }
    for (unsigned mapped = 1; mapped < 1U << sample.arrays.size(); ++mapped) {
      CAPTURE(mapped);
      CheckVmap(sample, examples, mapped);
    }
  });
}

TEST_CASE("Ops and their derivatives take strided inputs", "[ops]") {
  const std::pair<const char*, Tensor (*)(const Tensor&)> layouts[] = {
      {"transposed", Transposed},
      {"reversed", Reversed},
      {"stepped", Stepped},
      {"repeated", Repeated}};
  SweepSamples([&](const Sample& sample) {
    for (const auto& layout : layouts) {
      INFO(layout.first);
      Tensors views = sample.MakeInputs();
      Tensors dense = sample.MakeInputs();
      for (size_t i = 0; i < views.size(); ++i) {
        const Input& input = sample.input(i);
        if (views[i].rank() == 0 || input.variable) continue;
        if (layout.second == Repeated && input.prepare != nullptr) continue;
        views[i] = layout.second(views[i]);
        dense[i] = DenseCopy(views[i]);
      }
      CheckClose(RunWithDerivatives(sample, views),
                 RunWithDerivatives(sample, dense),
                 sample.row.tolerance * kDerivativeSlack);
    }
  });
}

TEST_CASE("Ops leave shared inputs intact", "[ops]") {
  ForEachSample(Size::kSmall, [](const Sample& sample) {
    if (sample.has_effects()) return;
    const Tensors shared = sample.MakeInputs();
    // Each view is a temporary that nothing else holds, but its memory is not.
    Tensors views;
    for (const Tensor& x : shared) {
      views.push_back(Reshape(Reshape(x, {1, x.size()}), x.shape()));
    }
    CheckClose(Run(sample, std::move(views)), Expected(sample),
               sample.row.tolerance);
    RunWithDerivatives(sample, shared);
    CheckClose(shared, sample.MakeInputs(), 0);
  });
}

TEST_CASE("Every built-in op has a row", "[ops]") {
  std::set<std::string> exercised;
  ForEachSample(Size::kSmall, [&](const Sample& sample) {
    std::vector<internal::Graph::Value> inputs;
    for (const Tensor& x : sample.MakeInputs()) {
      inputs.push_back(internal::ValueLike(x));
    }
    const internal::Graph graph =
        internal::TraceGraph(inputs, [&](absl::Span<const Tensor> x) {
          return Run(sample, {x.begin(), x.end()});
        });
    for (const auto& node : graph.nodes) exercised.insert(node.op->name);
    exercised.insert(sample.row.untraced_ops.begin(),
                     sample.row.untraced_ops.end());
  });
  for (const internal::OpDef* op : internal::BuiltInOps()) {
    if (op->crosses_devices) continue;  // These are in tests/device.
    INFO(op->name << " needs a row in tests/ops");
    CHECK(exercised.contains(op->name));
  }
}

}  // namespace
}  // namespace tapeflow::testing::op_table_test
