#ifndef TAPEFLOW_SRC_CORE_AXIS_SPLIT_H_
#define TAPEFLOW_SRC_CORE_AXIS_SPLIT_H_

#include <cstdint>
#include <iterator>

#include "tapeflow/core/shape.h"

namespace tapeflow::internal {

// A dense array seen as [outer, size, inner] around some adjacent axes.
struct AxisSplit {
  AxisSplit(const Shape& shape, int64_t first_axis, int64_t end_axis) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      (axis < first_axis ? outer
       : axis < end_axis ? size
                         : inner) *= shape[axis];
    }
  }
  AxisSplit(const Shape& shape, int64_t axis)
      : AxisSplit(shape, axis, axis + 1) {}

  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_AXIS_SPLIT_H_
