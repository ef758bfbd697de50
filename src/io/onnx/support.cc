#include "src/io/onnx/support.h"

#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "src/io/bytes.h"
#include "src/io/onnx/quoted.h"

namespace tapeflow::internal::onnx {
namespace {

// The newest version of a domain whose operators are known to us.
int64_t LatestOpsetOf(std::string_view domain) {
  if (domain.empty()) return kLatestOpset;
  return domain == "ai.onnx.ml" ? 5 : 1;
}

// Whether `value` is one of "a|b|c".
bool IsAmong(const std::string& value, std::string_view choices) {
  return value.find('|') == std::string::npos &&
         ("|" + std::string(choices) + "|").find("|" + value + "|") !=
             std::string::npos;
}

bool NamesType(std::string_view attribute) {
  return attribute == "to" || attribute == "dtype" ||
         attribute == "output_dtype" || attribute == "output_datatype";
}

}  // namespace

void SupportCheck::FindRow(Step& step, const Opsets& opsets) {
  const NodeProto& node = *step.proto;
  const std::string name =
      node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
  if (FindOperator(name, std::numeric_limits<int64_t>::max()) == nullptr)
    return Lack(Abridged(name));
  const auto imported = opsets.find(node.domain);
  if (imported == opsets.end())
    FailMalformed("it uses ", name, " but imports no opset for it");
  step.opset = imported->second;
  if (step.opset > LatestOpsetOf(node.domain)) {
    return Lack(Text("opset ", step.opset, node.domain.empty() ? "" : " of ",
                     node.domain, " (the latest is ",
                     LatestOpsetOf(node.domain), ")"));
  }
  step.row = FindOperator(name, step.opset);
  if (step.row == nullptr) Lack(Text(name, " in opset ", step.opset));
}

void SupportCheck::CheckStep(const Step& step) {
  const Operator& row = *step.row;
  if ((row.traits & kDraws) != 0 && !may_draw_)
    Lack(Text(row.name,
              " without OnnxOptions::generator (load with {.generator = "
              "DefaultGenerator()})"));
  if (!step.inputs.empty() && ListedInput(row, step.inputs.size() - 1).empty())
    Lack(Text(row.name, " with ", step.inputs.size(), " inputs"));
  for (const StepAttribute& attribute : step.attributes)
    CheckAttribute(step, attribute);
}

void SupportCheck::CheckAttribute(const Step& step,
                                  const StepAttribute& attribute) {
  const std::string_view name = step.row->name;
  const std::optional<std::string_view> choices =
      ListedAttribute(*step.row, attribute.name);
  if (!choices)
    return Lack(Text(name, " with the attribute ", Abridged(attribute.name)));
  const AttributeProto& value = *attribute.value;
  if (value.tensor != nullptr) CheckType(value.tensor->data_type);
  if (NamesType(attribute.name) && !value.ints.empty() && value.ints[0] != 0)
    CheckType(value.ints[0]);
  if (choices->empty() || !checked_.emplace(&value, choices->data()).second)
    return;
  const auto check = [&](const std::string& text) {
    if (!IsAmong(text, *choices))
      Lack(Text(name, " with ", attribute.name, "=", Abridged(text)));
  };
  for (const std::string& text : value.strings) check(text);
  for (const int64_t number : value.ints) check(std::to_string(number));
}

void SupportCheck::CheckType(int64_t number) {
  if (!FindElementType(number)) Lack("the type " + ElementTypeName(number));
}

void SupportCheck::CheckInterface(const ValueInfoProto& info) {
  if (info.container == nullptr) return CheckType(info.element_type);
  Lack(Text("an input or output of ", info.container, " type"));
}

void SupportCheck::Lack(std::string what) {
  // ONNX has about 200 operators, so only a damaged file needs more.
  constexpr size_t kMaxListed = 1000;
  if (lacking_.size() < kMaxListed) lacking_.insert(std::move(what));
}

void SupportCheck::ThrowIfAnyIsLacking() const {
  if (lacking_.empty()) return;
  std::string message = "it needs what tapeflow does not support: ";
  for (const std::string& what : lacking_)
    message.append(&what == &*lacking_.begin() ? "" : ", ").append(what);
  throw Error(ErrorCode::kUnimplemented, message);
}

}  // namespace tapeflow::internal::onnx
