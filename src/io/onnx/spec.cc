#include <ostream>

#include "src/core/fail.h"
#include "src/graph/text.h"
#include "tapeflow/onnx.h"

namespace tapeflow {

std::ostream& operator<<(std::ostream& out, const OnnxSpec& spec) {
  out << internal::Printable(spec.name) << ": " << spec.dtype;
  if (!spec.rank_known) return out << "[...]";
  out << '[';
  for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (axis > 0) out << ", ";
    if (const int64_t size = spec.shape.data()[axis]; size != kUnknownDim) {
      out << internal::Text(size);
    } else if (axis < spec.axis_names.size() &&
               !spec.axis_names[axis].empty()) {
      out << internal::Printable(spec.axis_names[axis]);
    } else {
      out << '?';
    }
  }
  return out << ']';
}

}  // namespace tapeflow
