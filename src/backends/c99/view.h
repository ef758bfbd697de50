// A tensor in the exported code: a C array and the arithmetic that indexes it.

#ifndef TAPEFLOW_SRC_BACKENDS_C99_VIEW_H_
#define TAPEFLOW_SRC_BACKENDS_C99_VIEW_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/core/shape.h"

namespace tapeflow::internal::c99 {

// A C expression for the position along each axis.
using Index = std::vector<std::string>;

Index Join(absl::Span<const std::string> first,
           absl::Span<const std::string> second);

// What views share. Part of the workspace is free again when its last view is.
struct Storage {
  // The name of an array, or the value of every element.
  std::string text;
  bool is_literal = false;
  // C compilers warn of a constant that is not used.
  bool is_used = false;
};

struct View {
  // The whole of `storage` from `offset` on, in row-major order.
  static View Dense(std::shared_ptr<Storage> storage, const TensorType& type,
                    int64_t offset = 0);
  static View Array(std::string name, const TensorType& type);
  static View Filled(std::string literal, const TensorType& type);

  TensorType type() const { return {dtype, Shape(shape)}; }
  int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  int64_t size() const { return Shape(shape).num_elements(); }

  // One element, as a C expression.
  std::string At(const Index& index) const;
  // A pointer to the first element of a view of an array.
  std::string Address() const;

  // The part at `leading` on the first axes.
  View Within(const Index& leading) const;
  View BroadcastTo(const Dims& wider) const;
  View Transposed(const Dims& permutation) const;
  // With `axes` moved to the end.
  View WithLast(const Dims& axes) const;
  // With the last two axes swapped if `swap`.
  View MatrixTransposed(bool swap) const;
  View Sliced(int64_t axis, int64_t start, int64_t step, int64_t count) const;
  View Reversed(int64_t axis, bool reverse) const;
  // Nothing if no strides walk the elements in that shape.
  std::optional<View> Reshaped(const Dims& other) const;

  friend bool operator==(const View&, const View&) = default;

  std::shared_ptr<Storage> storage;
  DType dtype = DType::kFloat32;
  Dims shape;
  Dims strides;
  int64_t offset = 0;
  // More of the offset, in terms of the counters of enclosing loops.
  std::string moving_offset;
};
using Views = std::vector<View>;

// Gives views of one shape the fewest axes that pair the same elements.
void MergeAxes(Views& views);

}  // namespace tapeflow::internal::c99

#endif  // TAPEFLOW_SRC_BACKENDS_C99_VIEW_H_
