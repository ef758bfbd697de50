#include "src/io/onnx/roles.h"

#include <string_view>

#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

struct Usage {
  // It depends on the elements of an input, and not just on their shapes.
  bool is_data = false;
  bool has_gradient = false;
  bool is_setting = false;
  bool is_statistic = false;
  // Some operator reads it that a mask is not given to.
  bool is_no_mask = false;
};

void MarkData(const Body& body, std::vector<Usage>& usage) {
  for (const Slot input : body.inputs) usage[input].is_data = true;
  for (const Step& step : body.steps) {
    bool is_data = false;
    for (const Slot input : step.inputs) is_data |= usage[input].is_data;
    for (const StepAttribute& attribute : step.attributes) {
      MarkData(attribute.body, usage);
      is_data |= attribute.body.proto != nullptr;
    }
    for (const Slot output : step.outputs) {
      usage[output].is_data = is_data && output != kOmitted &&
                              (step.row->traits & kReadsShapes) == 0;
    }
  }
}

bool MayTakeMask(std::string_view name) {
  return name == "Add" || name == "Sub" || name == "Mul" || name == "Where" ||
         name == "Slice" || name == "Expand" || name == "Cast";
}

// Goes backward, so that all the uses of a value come before its definition.
void MarkUses(const Body& body, bool has_gradient, std::vector<Usage>& usage) {
  for (const Slot output : body.outputs)
    usage[output].has_gradient |= has_gradient;
  for (auto step = body.steps.rbegin(); step != body.steps.rend(); ++step) {
    Usage result;
    for (const Slot output : step->outputs) {
      if (output == kOmitted) continue;
      const Usage& use = usage[output];
      result.has_gradient |= use.has_gradient;
      // A network may compute a setting, such as a box, and still be trained.
      result.is_setting |= use.is_setting && !use.is_data;
      result.is_statistic |= use.is_statistic && !use.is_data;
    }
    if ((step->row->traits & kReadsShapes) != 0) continue;
    for (const StepAttribute& attribute : step->attributes)
      MarkUses(attribute.body, result.has_gradient, usage);
    for (size_t i = 0; i < step->inputs.size(); ++i) {
      const char mark = ListedInput(*step->row, i).front();
      Usage& use = usage[step->inputs[i]];
      if (mark == '?') continue;
      use.has_gradient |= result.has_gradient;
      use.is_setting |= mark == '!' || result.is_setting;
      use.is_statistic |= mark == '~' || result.is_statistic;
      use.is_no_mask |= !MayTakeMask(step->row->name);
    }
  }
}

// A mask multiplies by 0 and 1, or adds 0 and something like -∞. A tensor that
// is the same throughout is rather a parameter that has not been trained yet.
bool HoldsMask(const Tensor& x) {
  if (x.rank() < 2 || x.size() == 0 || !IsFloating(x.dtype())) return false;
  const auto has_only_mask_values = [](const Tensor& part) {
    return All(part == 0 || part == 1 || part <= -1e4).item<bool>();
  };
  // The first few elements rule out nearly every weight.
  return has_only_mask_values(Slice(Reshape(x, {-1}), 0, 0, 16)) &&
         has_only_mask_values(x) && (Min(x) != Max(x)).item<bool>();
}

Role RoleOf(const Tensor& x, const Usage& use) {
  if (!IsDifferentiable(x.dtype()) || use.is_setting) return Role::kSetting;
  if (x.rank() == 0) return Role::kNumber;
  if (use.is_statistic || !use.has_gradient ||
      (!use.is_no_mask && HoldsMask(x)))
    return Role::kBuffer;
  return Role::kWeight;
}

}  // namespace

std::vector<Role> FindRoles(const Plan& plan) {
  std::vector<Usage> usage(plan.num_slots);
  MarkData(plan.main, usage);
  MarkUses(plan.main, /*has_gradient=*/true, usage);
  std::vector<Role> roles;
  roles.reserve(plan.initializers.size());
  for (const Initializer& initializer : plan.initializers)
    roles.push_back(RoleOf(initializer.value.tensor, usage[initializer.slot]));
  return roles;
}

}  // namespace tapeflow::internal::onnx
