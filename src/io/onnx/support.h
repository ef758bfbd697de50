// Collects what a model needs and we lack, so that one error can list it all.

#ifndef TAPEFLOW_SRC_IO_ONNX_SUPPORT_H_
#define TAPEFLOW_SRC_IO_ONNX_SUPPORT_H_

#include <set>
#include <string>
#include <utility>

#include "src/io/onnx/plan.h"

namespace tapeflow::internal::onnx {

class SupportCheck {
 public:
  explicit SupportCheck(bool may_draw) : may_draw_(may_draw) {}

  // Sets the opset of a step, and its row if there is one.
  void FindRow(Step& step, const Opsets& opsets);
  // For a step with a row, its inputs and its attributes.
  void CheckStep(const Step& step);
  void CheckType(int64_t number);
  // For an input or an output of the model.
  void CheckInterface(const ValueInfoProto& info);
  void Lack(std::string what);

  bool lacks_any() const { return !lacking_.empty(); }
  void ThrowIfAnyIsLacking() const;

 private:
  void CheckAttribute(const Step& step, const StepAttribute& attribute);

  bool may_draw_;
  std::set<std::string> lacking_;
  // The lists of choices that each value has been held against. A function may
  // be inlined a million times, with an attribute that is a long list.
  std::set<std::pair<const AttributeProto*, const char*>> checked_;
};

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_SUPPORT_H_
