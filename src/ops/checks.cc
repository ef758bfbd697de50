#include "src/ops/checks.h"

#include <algorithm>
#include <numeric>

#include "src/core/placement.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {

bool MayEqual(absl::Span<const int64_t> a, absl::Span<const int64_t> b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](int64_t x, int64_t y) { return MayEqual(x, y); });
}

Shape RequestedShape(const char* op, absl::Span<const int64_t> dims) {
  for (const int64_t dim : dims) {
    if (dim >= 0) continue;
    Fail(op, "shape ", Listed{dims}, " has a negative size",
         dim == kUnknownDim && DevicesInUse()
             ? "; a size is -1 where the components of a parallel tensor "
               "differ in shape"
             : "");
  }
  return Shape(dims, op);
}

Dims IndexAt(const Shape& shape, int64_t position) {
  Dims index(shape.size());
  for (int64_t axis = std::ssize(index) - 1; axis >= 0; --axis) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

Dims AllAxes(int64_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

int64_t NormalizeAxis(const char* op, int64_t axis, const Shape& shape) {
  const auto rank = static_cast<int64_t>(shape.size());
  if (rank == 0) Fail(op, "got axis ", axis, ", but shape [] has no axes");
  if (axis < -rank || axis >= rank) {
    Fail(op, "axis ", axis, " is out of range for shape ", shape,
         "; it must be from ", -rank, " to ", rank - 1);
  }
  return axis < 0 ? axis + rank : axis;
}

Dims NormalizeAxes(const char* op, absl::Span<const int64_t> axes,
                   const Shape& shape) {
  if (axes == kAllAxes) return AllAxes(std::ssize(shape));
  Dims result;
  for (const int64_t axis : axes)
    result.push_back(NormalizeAxis(op, axis, shape));
  std::ranges::sort(result);
  if (std::ranges::adjacent_find(result) != result.end()) {
    Fail(op, "axes ", Listed{axes}, " name an axis of shape ", shape, " twice");
  }
  return result;
}

int64_t CheckedAxis(const OpCall& call, int64_t axis) {
  if (NormalizeAxis(call.op.name, axis, call.input(0).shape()) != axis) {
    Fail(call.op.name, "attribute 'axis' must count from the front, got ",
         axis);
  }
  return axis;
}

void CheckFloating(const char* op, const Tensor& x) {
  if (!IsFloating(x.dtype())) {
    Fail(op, "needs a floating dtype, such as float32 or float64, got ",
         x.type(),
         IsComplex(x.dtype()) ? "; take its RealPart, ImagPart or Abs first"
                              : "; Cast it first");
  }
}

void CheckFloatingOrComplex(const char* op, const Tensor& x) {
  if (!IsComplex(x.dtype())) CheckFloating(op, x);
}

void CheckSameDType(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    Fail(op, "needs operands of one dtype, got ", a.type(), " and ", b.type(),
         "; Cast one of them");
  }
}

void CheckIndices(const char* op, const Tensor& indices) {
  if (indices.dtype() != DType::kInt32 && indices.dtype() != DType::kInt64) {
    Fail(op, "indices must be int32 or int64, got ", indices.type());
  }
}

Shape BroadcastShapes(const char* op, const Shape& a, const Shape& b) {
  if (b.empty() || a == b) return a;
  if (a.empty()) return b;
  const Shape& longer = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  int64_t dims[kMaxRank];
  std::copy(longer.begin(), longer.end(), dims);
  int64_t* dim = dims + (longer.size() - shorter.size());
  bool widened = false;
  for (const int64_t other : shorter) {
    if (other != 1 && other != *dim) {
      if (*dim == 1 || *dim == kUnknownDim) {
        *dim = other;
        widened = true;
      } else if (other != kUnknownDim) {
        Fail(op, "shapes ", a, " and ", b,
             " do not broadcast; from the last axis on, sizes must be equal or "
             "1");
      }
    }
    ++dim;
  }
  return widened ? Shape({dims, longer.size()}, op) : longer;
}

Shape BroadcastInputs(const OpCall& call) {
  Shape shape = call.input(0).shape();
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    shape = BroadcastShapes(call.op.name, shape, call.input(i).shape());
  }
  return shape;
}

TensorType LikeFirstInput(const OpCall& call, int /*output*/) {
  return call.input(0).type();
}

TensorType InferRowReduction(const OpCall& call, int /*output*/) {
  const Tensor& x = call.input(0);
  CheckFloating(call.op.name, x);
  const size_t last = NormalizeAxis(call.op.name, -1, x.shape());
  return {x.dtype(), Shape({x.shape().data(), last}, call.op.name)};
}

}  // namespace tapeflow::internal
