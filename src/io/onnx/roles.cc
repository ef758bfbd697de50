#include "src/io/onnx/roles.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <string>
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
  // A setting is computed from it, if only through Floor or a comparison.
  bool feeds_setting = false;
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

// Where two lists name the same values, inside a subgraph and outside it, what
// is a setting in `from` is one in `to`.
void PassSettings(const std::vector<Slot>& from, const std::vector<Slot>& to,
                  std::vector<Usage>& usage) {
  if (from.size() != to.size()) return;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == kOmitted) continue;
    usage[to[i]].is_setting |= usage[from[i]].is_setting;
    usage[to[i]].feeds_setting |= usage[from[i]].feeds_setting;
  }
}

// Goes backward, so that all the uses of a value come before its definition.
void MarkUses(const Body& body, bool has_gradient, std::vector<Usage>& usage) {
  for (const Slot output : body.outputs)
    usage[output].has_gradient |= has_gradient;
  for (const Step& step : std::views::reverse(body.steps)) {
    Usage result;
    for (const Slot output : step.outputs) {
      if (output == kOmitted) continue;
      const Usage& use = usage[output];
      result.has_gradient |= use.has_gradient;
      // A network may compute a setting, such as a box, and still be trained.
      result.is_setting |= use.is_setting && !use.is_data;
      result.feeds_setting |= use.feeds_setting && !use.is_data;
      result.is_statistic |= use.is_statistic && !use.is_data;
    }
    if ((step.row->traits & kReadsShapes) != 0) continue;
    for (const StepAttribute& attribute : step.attributes) {
      PassSettings(step.outputs, attribute.body.outputs, usage);
      MarkUses(attribute.body, result.has_gradient, usage);
      PassSettings(attribute.body.inputs, step.inputs, usage);
    }
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const char mark = ListedInput(*step.row, i).front();
      Usage& use = usage[step.inputs[i]];
      use.feeds_setting |= mark == '!' || result.feeds_setting;
      if (mark == '?') continue;
      use.has_gradient |= result.has_gradient;
      use.is_setting |= mark == '!' || result.is_setting;
      use.is_statistic |= mark == '~' || result.is_statistic;
      use.is_no_mask |= !MayTakeMask(step.row->name);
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

// What PyTorch's exporter notes of where each tensor came from.
class PyTorchOrigins {
 public:
  // The signature has entries such as "p_w: PARAMETER target='fc.weight'".
  explicit PyTorchOrigins(const GraphProto& graph) : graph_(graph) {
    const std::vector<std::string_view> pieces = SplitAtQuotes(
        graph.metadata, "pkg.torch.export.ExportedProgram.graph_signature");
    for (size_t i = 1; i < pieces.size(); i += 2) {
      if (pieces[i - 1].ends_with("PARAMETER target=")) {
        is_parameter_[pieces[i]] = true;
        lists_parameters_ = true;
      } else if (pieces[i - 1].ends_with(" target=")) {
        is_parameter_[pieces[i]] = false;
      }
    }
  }

  // Whether it was a parameter, or was computed from one as constants were
  // folded. Nothing if the file does not say.
  std::optional<bool> IsParameter(const std::string& name) const {
    if (!lists_parameters_) return std::nullopt;
    if (const auto listed = is_parameter_.find(name);
        listed != is_parameter_.end())
      return listed->second;
    const auto noted = graph_.value_metadata.find(name);
    if (noted == graph_.value_metadata.end()) return std::nullopt;
    const std::vector<std::string_view> sources =
        SplitAtQuotes(noted->second, "pkg.onnxscript.optimizer.folded_from");
    if (sources.empty()) return std::nullopt;
    return std::ranges::any_of(sources, [&](std::string_view source) {
      const auto listed = is_parameter_.find(source);
      return listed != is_parameter_.end() && listed->second;
    });
  }

 private:
  // The pieces of an entry, of which every second one was in single quotes.
  static std::vector<std::string_view> SplitAtQuotes(
      const ProtoMetadata& metadata, const std::string& key) {
    std::vector<std::string_view> pieces;
    const auto entry = metadata.find(key);
    if (entry == metadata.end()) return pieces;
    const std::string_view text = entry->second;
    for (size_t start = 0;
         start < text.size() && std::ssize(pieces) < kMaxProtoEntries;
         start += pieces.back().size() + 1)
      pieces.push_back(text.substr(start, text.find('\'', start) - start));
    return pieces;
  }

  const GraphProto& graph_;
  std::map<std::string_view, bool> is_parameter_;
  bool lists_parameters_ = false;
};

// What HoldsMask gave for each tensor, which any number of initializers may
// share.
using MaskFindings = std::map<const AbstractTensorHandle*, bool>;

Role RoleOf(const Tensor& x, const Usage& use, std::optional<bool> is_parameter,
            MaskFindings& masks) {
  if (!IsDifferentiable(x.dtype()) || use.is_setting ||
      (use.feeds_setting && !use.has_gradient))
    return Role::kSetting;
  if (x.rank() == 0 && is_parameter != true) return Role::kNumber;
  if (use.is_statistic || !use.has_gradient) return Role::kBuffer;
  if (is_parameter) return *is_parameter ? Role::kWeight : Role::kBuffer;
  if (use.is_no_mask) return Role::kWeight;
  const auto [found, is_new] = masks.emplace(&x.handle(), false);
  if (is_new) found->second = HoldsMask(x);
  return found->second ? Role::kBuffer : Role::kWeight;
}

}  // namespace

std::vector<Role> FindRoles(const Plan& plan) {
  std::vector<Usage> usage(plan.num_slots);
  MarkData(plan.main, usage);
  MarkUses(plan.main, /*has_gradient=*/true, usage);
  std::vector<Role> roles;
  roles.reserve(plan.initializers.size());
  const PyTorchOrigins origins(*plan.main.proto);
  MaskFindings masks;
  for (const Initializer& stored : plan.initializers) {
    roles.push_back(RoleOf(stored.value.tensor, usage[stored.slot],
                           origins.IsParameter(stored.name), masks));
  }
  return roles;
}

}  // namespace tapeflow::internal::onnx
