#include "tapeflow/core/shape.h"

#include <algorithm>
#include <cstdint>
#include <ostream>

#include "src/core/fail.h"
#include "src/core/ragged.h"

namespace tapeflow {
namespace {

// Leaves room to count bytes in an int64_t.
constexpr int64_t kMaxElements = int64_t{1} << 59;

}  // namespace

Shape::Shape(absl::Span<const int64_t> dims, const char* op) {
  using internal::Listed;
  if (dims.size() > kMaxRank) {
    internal::FailWith(ErrorCode::kResourceExhausted, op, "shape ",
                       Listed{dims}, " has ", dims.size(),
                       " axes; the limit is ", kMaxRank);
  }
  // Sizes of zero are left out, so that the strides of an empty tensor fit too.
  int64_t product = 1;
  bool empty = false;
  bool unknown = false;
  for (const int64_t dim : dims) {
    if (dim < kUnknownDim) {
      internal::Fail(op, "shape ", Listed{dims}, " has a negative size");
    }
    empty |= dim == 0;
    unknown |= dim == kUnknownDim;
    if (dim > 0 && (__builtin_mul_overflow(product, dim, &product) ||
                    product > kMaxElements)) {
      internal::FailWith(ErrorCode::kResourceExhausted, op,
                         "the size of shape ", Listed{dims},
                         " overflows; the limit is 2^59 elements");
    }
  }
  if (unknown) product = kUnknownDim;
  rep_.num_elements = empty ? 0 : product;
  if (dims.size() > kInlineRank) {
    rep_.heap = new int64_t[dims.size()];
    std::copy(dims.begin(), dims.end(), rep_.heap);
  } else {
    for (size_t i = 0; i < kInlineRank; ++i)
      rep_.dims[i] = i < dims.size() ? dims[i] : 0;
  }
  rep_.rank = static_cast<int32_t>(dims.size());
}

Shape Shape::Ragged(absl::Span<const int64_t> dims) {
  Shape shape(dims);
  shape.rep_.is_ragged = std::ranges::count(dims, kUnknownDim) > 0 ? 1 : 0;
  return shape;
}

void Shape::CopyHeap() {
  const int64_t* source = rep_.heap;
  rep_.heap = new int64_t[size()];
  std::copy_n(source, size(), rep_.heap);
}

void Shape::ThrowNoSingleSize() const {
  throw internal::RaggedError(
      ErrorCode::kFailedPrecondition,
      internal::Text("Shape: the components of a tensor of shape ", *this,
                     " differ in shape, so it has no single size; count with "
                     "Sum(OnesLike(x)), or take it apart with Unpack"));
}

void Shape::ThrowNoAxis(int64_t axis) const {
  internal::Fail("Shape", "axis ", axis, " is out of range for shape ", *this);
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  const char* separator = "";
  out << '[';
  for (const int64_t dim : shape) {
    out << separator << (dim == kUnknownDim ? "?" : std::to_string(dim));
    separator = ", ";
  }
  return out << ']';
}

std::ostream& operator<<(std::ostream& out, const TensorType& type) {
  return out << type.dtype << type.shape;
}

}  // namespace tapeflow
