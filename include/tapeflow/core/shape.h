#ifndef TAPEFLOW_CORE_SHAPE_H_
#define TAPEFLOW_CORE_SHAPE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "tapeflow/core/dtype.h"

namespace tapeflow {

// The most axes that a tensor can have.
inline constexpr int kMaxRank = 16;

// A size that a shape rule does not know yet.
inline constexpr int64_t kUnknownDim = -1;

// A short list of sizes or axes that can be edited.
using Dims = absl::InlinedVector<int64_t, 6>;

// The sizes of a tensor's axes. It converts to absl::Span<const int64_t>.
class Shape {
 public:
  using value_type = int64_t;
  using const_iterator = const int64_t*;

  // Rank 0.
  Shape() = default;
  // Throws an Error in the name of `op` if a size is below kUnknownDim, or the
  // rank or the number of elements is too large.
  explicit Shape(absl::Span<const int64_t> dims, const char* op = "Shape");
  // As in Shape{2, 3}.
  Shape(std::initializer_list<int64_t> dims)
      : Shape(absl::MakeConstSpan(dims.begin(), dims.size())) {}

  // The shape of components that differ wherever `dims` has kUnknownDim.
  static Shape Ragged(absl::Span<const int64_t> dims);

  Shape(const Shape& other) : rep_(other.rep_) {
    if (on_heap()) CopyHeap();
  }
  Shape(Shape&& other) noexcept : rep_(other.rep_) { other.rep_ = {}; }
  Shape& operator=(Shape other) noexcept {
    std::swap(rep_, other.rep_);
    return *this;
  }
  ~Shape() {
    if (on_heap()) delete[] rep_.heap;
  }

  // The number of axes.
  size_t size() const { return static_cast<size_t>(rep_.rank); }
  // Whether the rank is 0. For "has no elements", use num_elements().
  bool empty() const { return rep_.rank == 0; }
  // Whether this is the shape of a tensor whose components differ in shape.
  // Each size on which they differ is unknown.
  bool is_ragged() const { return rep_.is_ragged != 0; }
  // The product of the sizes, or kUnknownDim. Throws if components differ in
  // it.
  int64_t num_elements() const { return CommonSize(rep_.num_elements); }

  // The size of an axis. A negative one counts from the end. Throws if there is
  // no such axis, or if components differ in its size.
  int64_t operator[](int64_t axis) const {
    return CommonSize(size_or_unknown(axis));
  }
  // As operator[], but gives kUnknownDim where components differ.
  int64_t size_or_unknown(int64_t axis) const {
    if (axis < -rep_.rank || axis >= rep_.rank) ThrowNoAxis(axis);
    return data()[axis < 0 ? axis + rep_.rank : axis];
  }
  // The sizes in order, for as long as this shape lasts.
  const int64_t* data() const { return on_heap() ? rep_.heap : rep_.dims; }
  const int64_t* begin() const { return data(); }
  const int64_t* end() const { return data() + rep_.rank; }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.rep_.rank != b.rep_.rank) return false;
    if (a.on_heap()) return std::equal(a.begin(), a.end(), b.begin());
    int64_t difference = 0;
    for (int i = 0; i < kInlineRank; ++i) {
      difference |= a.rep_.dims[i] ^ b.rep_.dims[i];
    }
    return difference == 0;
  }

 private:
  // Every op copies and compares shapes. Unused inline sizes are zero, so both
  // take a fixed handful of instructions.
  static constexpr int kInlineRank = 4;
  struct Rep {
    int32_t rank = 0;
    int32_t is_ragged = 0;
    int64_t num_elements = 1;
    union {
      int64_t dims[kInlineRank] = {};
      int64_t* heap;
    };
  };

  bool on_heap() const { return rep_.rank > kInlineRank; }
  int64_t CommonSize(int64_t size) const {
    if (is_ragged() && size == kUnknownDim) ThrowNoSingleSize();
    return size;
  }
  void CopyHeap();
  [[noreturn]] void ThrowNoSingleSize() const;
  [[noreturn]] void ThrowNoAxis(int64_t axis) const;

  Rep rep_;
};

// All that is known of a tensor without its values.
struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

// Prints "[2, 3]", with "?" for an unknown size.
std::ostream& operator<<(std::ostream& out, const Shape& shape);
// Prints "float32[2, 3]".
std::ostream& operator<<(std::ostream& out, const TensorType& type);

}  // namespace tapeflow

#endif  // TAPEFLOW_CORE_SHAPE_H_
