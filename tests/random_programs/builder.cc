#include "tests/random_programs/builder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow::testing {
namespace {

using Kind = Program::Step::Kind;
using Value = ProgramBuilder::Value;

int64_t Count(const Tensor& mask) { return Sum(mask).item<int64_t>(); }

double Magnitude(const Tensor& x) {
  return Cast(Max(Abs(x)), DType::kFloat64).item<double>();
}

// A rounded result has bits far below 2⁻¹⁰.
bool HasFewBits(const Tensor& x) {
  const Tensor scaled = x * 1024;
  return Count(Trunc(scaled) != scaled) == 0;
}

}  // namespace

int64_t Dice::Between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(engine_() % (high - low + 1));
}

Tensor Dice::Draw(const TensorType& type, bool coarse) {
  const int64_t steps = coarse ? 16 : 999'999'999'989;
  std::vector<double> values(type.shape.num_elements());
  for (double& value : values) {
    value = static_cast<double>(Between(-steps, steps)) / steps;
  }
  return Cast(Constant(values, type.shape), type.dtype);
}

ProgramBuilder::ProgramBuilder(uint64_t seed, DType precision, Dice& dice)
    : dice_(dice), margin_(precision == DType::kFloat32 ? 1e-3 : 1e-9) {
  program_.seed = seed;
  program_.examples.resize(kNumExamples);
  program_.epsilon = precision == DType::kFloat32
                         ? std::numeric_limits<float>::epsilon()
                         : std::numeric_limits<double>::epsilon();
}

Value ProgramBuilder::AddInput(const TensorType& type, bool shared,
                               bool coarse) {
  Tensors drawn;
  for (Program::Example& example : program_.examples) {
    drawn.push_back(shared && !drawn.empty() ? drawn[0]
                                             : dice_.Draw(type, coarse));
    example.inputs.push_back(drawn.back());
  }
  program_.input_is_shared.push_back(shared);
  return Append({Kind::kInput, shared ? "shared input" : "input"},
                {std::move(drawn), /*exact=*/true});
}

Value ProgramBuilder::AddConstant(const Tensor& constant) {
  return Append(
      {Kind::kOp, "constant", {}, [=](const Tensors&) { return constant; }},
      {Tensors(kNumExamples, constant), /*exact=*/true});
}

Value ProgramBuilder::AddVariable(const TensorType& type) {
  Tensors drawn;
  for (Program::Example& example : program_.examples) {
    drawn.push_back(dice_.Draw(type));
    example.initial_state.push_back(drawn.back());
  }
  return variables_.emplace_back(
      Append({Kind::kVariable, "variable"}, {std::move(drawn), true}));
}

Value ProgramBuilder::AddOp(std::string text, std::vector<Value> operands,
                            Op op) {
  Program::Step step = {Kind::kOp, std::move(text), std::move(operands),
                        std::move(op)};
  Known known = Evaluate(step);
  double magnitude = 0;
  for (const Tensor& x : known.examples) {
    if (!internal::IsFloating(x.dtype())) break;
    magnitude = std::max(magnitude, Magnitude(x));
  }
  const Value result = Append(std::move(step), std::move(known));
  ++num_ops_;
  if (magnitude <= kBound) return result;

  floating_.pop_back();
  // A power of two keeps an exact value exact.
  const int64_t divisor = int64_t{1} << std::ilogb(magnitude);
  return AddOp("$ / " + std::to_string(divisor), {result},
               [=](const Tensors& x) { return x[0] / divisor; });
}

void ProgramBuilder::AddAssign(Value variable, Value value) {
  known_[variable] = known_[value];
  program_.steps.push_back({Kind::kAssign,
                            "Assign($, $)",
                            {variable, value},
                            nullptr,
                            type(variable)});
  known_.emplace_back();
  ++num_ops_;
}

bool ProgramBuilder::ComparesSafely(Value a, Value b) const {
  if (a == b || (known_[a].exact && known_[b].exact)) return true;
  for (int i = 0; i < kNumExamples; ++i) {
    const Tensor gap = Abs(known_[a].examples[i] - known_[b].examples[i]);
    if (Count(gap < margin_) > 0) return false;
  }
  return true;
}

bool ProgramBuilder::ComparesSafely(Value a, double b) const {
  return known_[a].exact ||
         std::ranges::all_of(known_[a].examples, [&](const Tensor& x) {
           return Count(Abs(x - b) < margin_) == 0;
         });
}

bool ProgramBuilder::HasSafeExtremes(Value x,
                                     absl::Span<const int64_t> axes) const {
  const auto has_clear_maximum = [&](const Tensor& t) {
    const Tensor largest = Max(t, axes, {.keep_dims = true});
    return Count(t > largest - margin_) == largest.size();
  };
  return known_[x].exact ||
         std::ranges::all_of(known_[x].examples, [&](const Tensor& t) {
           return has_clear_maximum(t) && has_clear_maximum(-t);
         });
}

std::vector<Value> ProgramBuilder::UnusedResults() const {
  std::vector<bool> used(program_.steps.size());
  for (const Program::Step& step : program_.steps) {
    for (const Value operand : step.operands) used[operand] = true;
  }
  std::vector<Value> unused;
  for (const Value value : floating_) {
    if (!used[value] && !program_.steps[value].operands.empty()) {
      unused.push_back(value);
    }
  }
  return unused;
}

Program ProgramBuilder::Finish(std::vector<Value> outputs) && {
  for (int i = 0; i < kNumExamples; ++i) {
    Program::Example& example = program_.examples[i];
    for (const Value output : outputs) {
      example.outputs.push_back(known_[output].examples[i]);
    }
    for (const Value variable : variables_) {
      example.final_state.push_back(known_[variable].examples[i]);
    }
  }
  program_.outputs = std::move(outputs);
  return std::move(program_);
}

Value ProgramBuilder::Append(Program::Step step, Known known) {
  const auto value = static_cast<Value>(known_.size());
  step.type = known.examples[0].type();
  if (internal::IsFloating(step.type.dtype)) floating_.push_back(value);
  program_.steps.push_back(std::move(step));
  known_.push_back(std::move(known));
  return value;
}

ProgramBuilder::Known ProgramBuilder::Evaluate(
    const Program::Step& step) const {
  Known result;
  for (int i = 0; i < kNumExamples; ++i) {
    Tensors operands;
    for (const Value operand : step.operands) {
      operands.push_back(known_[operand].examples[i]);
    }
    result.examples.push_back(step.op(operands));
  }
  // Masks and indices are only ever made by safe comparisons.
  result.exact =
      !internal::IsFloating(result.examples[0].dtype()) ||
      (std::ranges::all_of(step.operands,
                           [&](Value x) { return known_[x].exact; }) &&
       std::ranges::all_of(result.examples, HasFewBits));
  return result;
}

}  // namespace tapeflow::testing
