// Subscripts act in three steps. Numbers and slices cut their axes. A reshape
// drops the axes of the numbers and adds the new ones. Then the axes that
// tensors index are merged into one, which a Gather reads. An update undoes the
// steps in the opposite order.

#include "tapeflow/ops/subscript.h"

#include <algorithm>
#include <limits>
#include <string>

#include "src/core/variable_handle.h"
#include "src/ops/array/mask.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

using Subscripts = absl::Span<const Subscript>;

bool IsMaskSubscript(const Subscript& subscript) {
  return subscript.selection().kind == SubscriptKind::kTensor &&
         subscript.tensor().dtype() == DType::kBool;
}

// How many axes of `x` the subscripts leave for an ellipsis.
int64_t AxesLeftBy(const char* op, const Tensor& x, Subscripts subscripts) {
  int64_t taken = 0;
  int ellipses = 0;
  for (const Subscript& subscript : subscripts) {
    const SubscriptKind kind = subscript.selection().kind;
    if (kind == SubscriptKind::kEllipsis) {
      ++ellipses;
    } else if (kind != SubscriptKind::kNewAxis) {
      taken += IsMaskSubscript(subscript) ? subscript.tensor().rank() : 1;
    }
  }
  if (ellipses > 1) Fail(op, "takes at most one kEllipsis, got ", ellipses);
  if (taken > x.rank()) {
    Fail(op, "shape ", x.shape(), " has ", x.rank(),
         x.rank() == 1 ? " axis" : " axes", ", but the subscripts are for ",
         taken);
  }
  return x.rank() - taken;
}

Tensor CutAxis(const Tensor& x, int64_t axis, const AxisSelection& slice) {
  using Limits = std::numeric_limits<int64_t>;
  const bool forward = slice.step > 0;
  return Slice(x, axis, slice.start.value_or(forward ? 0 : -1),
               slice.stop.value_or(forward ? Limits::max() : Limits::min()),
               slice.step);
}

// The part of a tensor that subscripts name.
class SubscriptedPart {
 public:
  // `tensors` stand for those in `subscripts`, in order.
  SubscriptedPart(const char* op, const Tensor& x, Subscripts subscripts,
                  Inputs tensors)
      : op_(op), shape_(x.shape()), cut_(x) {
    const int64_t left = AxesLeftBy(op, x, subscripts);
    // NumPy puts the axes of the indices where the numbers and tensors are, or
    // first if another subscript stands between two of those.
    int runs = 0;
    bool was_index = false;
    for (const Subscript& subscript : subscripts) {
      const AxisSelection& selection = subscript.selection();
      const bool is_index = selection.kind == SubscriptKind::kNumber ||
                            selection.kind == SubscriptKind::kTensor;
      if (is_index && !was_index)
        indexed_axis_ = runs++ == 0 ? std::ssize(dims_) : 0;
      was_index = is_index;
      switch (selection.kind) {
        case SubscriptKind::kNumber:
          TakeNumber(selection.start.value_or(0));
          break;
        case SubscriptKind::kSlice:
          TakeSlice(selection);
          break;
        case SubscriptKind::kEllipsis:
          Keep(left);
          break;
        case SubscriptKind::kNewAxis:
          dims_.push_back(1);
          break;
        case SubscriptKind::kTensor:
          TakeTensor(*tensors.front());
          tensors.remove_prefix(1);
          break;
      }
    }
    Keep(x.rank() - axis_);
  }

  Tensor Read() const {
    Tensor view = Reshape(cut_, Shape(dims_, op_));
    if (!indices_.defined()) return view;
    return Gather(Table(view), indices_, indexed_axis_);
  }

  // The whole tensor, with `values` written over the part or added to it.
  Tensor Write(const Tensor& values, bool adds) const {
    CheckSameDType(op_, cut_, values);
    Tensor part = Reshape(cut_, Shape(dims_, op_));
    if (indices_.defined()) {
      const Tensor table = Table(part);
      Dims picked = DimsOf(table.shape());
      picked.insert(picked.erase(picked.begin() + indexed_axis_),
                    indices_.shape().begin(), indices_.shape().end());
      CheckFit(values, Shape(picked, op_));
      part = Untable((adds ? ScatterAdd : Scatter)(table, indices_, values,
                                                   indexed_axis_));
    } else {
      CheckFit(values, part.shape());
      part = adds ? part + values : BroadcastTo(values, part.shape());
    }
    part = Reshape(part, cut_.shape());
    for (size_t i = cuts_.size(); i-- > 0;) {
      const auto& [whole, axis, slice] = cuts_[i];
      part = Scatter(whole, PlacesOf(slice, shape_[axis]), part, axis);
    }
    return part;
  }

 private:
  struct Cut {
    Tensor whole;
    int64_t axis;
    AxisSelection slice;
  };

  static Tensor PlacesOf(const AxisSelection& slice, int64_t size) {
    if (slice.kind == SubscriptKind::kNumber)
      return Constant<int64_t>({slice.start.value_or(0)});
    return CutAxis(Arange(size), 0, slice);
  }

  void Keep(int64_t count) {
    for (; count > 0; --count) dims_.push_back(shape_[axis_++]);
  }

  void TakeNumber(int64_t index) {
    const int64_t size = shape_[axis_];
    if (size != kUnknownDim && (index < -size || index >= size)) {
      FailWith(ErrorCode::kOutOfRange, op_, "index ", index,
               " is out of range for axis ", axis_, " of shape ", shape_,
               size == 0 ? std::string()
                         : Text("; it must be from ", -size, " to ", size - 1));
    }
    cuts_.push_back({cut_, axis_, {SubscriptKind::kNumber, index}});
    cut_ = SliceCount(cut_, axis_++, index < 0 ? index + size : index, 1, 1);
  }

  void TakeSlice(const AxisSelection& slice) {
    if (slice.step == 0) Fail(op_, "the step of a slice must not be 0");
    if (slice.start || slice.stop || slice.step != 1) {
      cuts_.push_back({cut_, axis_, slice});
      cut_ = CutAxis(cut_, axis_, slice);
    }
    dims_.push_back(cut_.shape()[axis_++]);
  }

  void TakeTensor(const Tensor& tensor) {
    const bool is_mask = tensor.dtype() == DType::kBool;
    const auto covered =
        absl::MakeConstSpan(shape_).subspan(axis_, is_mask ? tensor.rank() : 1);
    if (is_mask && !MayEqual(tensor.shape(), covered)) {
      Fail(op_, "a mask at axis ", axis_, " of shape ", shape_,
           " must have shape ", Listed{covered}, ", got ", tensor.shape());
    }
    const int64_t size = Shape(covered).num_elements();
    const Tensor places =
        is_mask ? PlacesOfMask(op_, tensor)
                : Apply(kNormalizeIndices, {&tensor}, {size, op_});
    if (indices_.defined()) {
      BroadcastShapes(op_, indices_.shape(), places.shape());
      indices_ = indices_ * size + places;
    } else {
      indices_ = places;
    }
    indexed_.push_back(std::ssize(dims_));
    dims_.push_back(size);
    axis_ += std::ssize(covered);
  }

  // The axes of the view, with the indexed ones side by side.
  Dims TableOrder() const {
    Dims order;
    for (int64_t axis = 0; axis < std::ssize(dims_); ++axis) {
      if (!std::ranges::binary_search(indexed_, axis)) order.push_back(axis);
    }
    order.insert(order.begin() + indexed_axis_, indexed_.begin(),
                 indexed_.end());
    return order;
  }

  // The view with its indexed axes merged into one, and the inverse.
  Tensor Table(const Tensor& view) const {
    const Tensor moved = Transpose(view, TableOrder());
    Dims dims = DimsOf(moved.shape());
    auto* const first = dims.begin() + indexed_axis_;
    *first = Shape({first, indexed_.size()}).num_elements();
    dims.erase(first + 1, first + indexed_.size());
    return Reshape(moved, dims);
  }

  Tensor Untable(const Tensor& table) const {
    Dims moved;
    Dims inverse(dims_.size());
    for (const int64_t axis : TableOrder()) {
      inverse[axis] = std::ssize(moved);
      moved.push_back(dims_[axis]);
    }
    return Transpose(Reshape(table, moved), inverse);
  }

  void CheckFit(const Tensor& values, const Shape& part) const {
    if (BroadcastShapes(op_, values.shape(), part) != part) {
      Fail(op_, "values of shape ", values.shape(), " must broadcast to ", part,
           ", the shape that the subscripts pick");
    }
  }

  const char* op_;
  Shape shape_;
  // The next axis that a subscript will take.
  int64_t axis_ = 0;
  absl::InlinedVector<Cut, 2> cuts_;
  // The tensor after those cuts, and the shape of its view.
  Tensor cut_;
  Dims dims_;
  // The axes of the view that tensors index, the place of the axis that they
  // are merged into, and the indices along it.
  Dims indexed_;
  int64_t indexed_axis_ = 0;
  Tensor indices_;
};

// Reads the part if `values` is null.
Tensor AccessPart(const char* op, const Tensor& x, Subscripts subscripts,
                  const Tensor* values = nullptr, bool adds = false) {
  InputList inputs = {&x};
  for (const Subscript& subscript : subscripts) {
    if (subscript.selection().kind == SubscriptKind::kTensor)
      inputs.push_back(&subscript.tensor());
  }
  if (values != nullptr) inputs.push_back(values);
  return CompositeOfValues(
      inputs, std::ranges::any_of(subscripts, IsMaskSubscript),
      [&](Inputs own) {
        const SubscriptedPart part(op, Snapshot(*own[0]), subscripts,
                                   own.subspan(1));
        return values == nullptr ? part.Read() : part.Write(*own.back(), adds);
      });
}

Tensor UpdatePart(const char* op, const Tensor& x, Subscripts subscripts,
                  const Operand& operand, bool adds) {
  const Tensor values = TensorOf(op, operand, x.dtype());
  // One value for a whole mask needs no count, and so suits Trace and Vmap.
  if (subscripts.size() == 1 && IsMaskSubscript(subscripts[0]) &&
      values.type() == TensorType{x.dtype(), {}}) {
    const Tensor& mask = subscripts[0].tensor();
    if (mask.shape() == x.shape())
      return Where(mask, adds ? x + values : values, x);
  }
  return AccessPart(op, x, subscripts, &values, adds);
}

}  // namespace
}  // namespace internal

Tensor Tensor::operator[](const Subscript& subscript) const {
  return internal::AccessPart("operator[]", *this, {&subscript, 1});
}

Tensor Tensor::operator[](std::initializer_list<Subscript> subscripts) const {
  return internal::AccessPart("operator[]", *this,
                              {subscripts.begin(), subscripts.size()});
}

Tensor GetAt(const Tensor& x, absl::Span<const Subscript> subscripts) {
  return internal::AccessPart("GetAt", x, subscripts);
}

Tensor SetAt(const Tensor& x, absl::Span<const Subscript> subscripts,
             const Operand& values) {
  return internal::UpdatePart("SetAt", x, subscripts, values, /*adds=*/false);
}

Tensor AddAt(const Tensor& x, absl::Span<const Subscript> subscripts,
             const Operand& values) {
  internal::CheckNumeric("AddAt", x);
  return internal::UpdatePart("AddAt", x, subscripts, values, /*adds=*/true);
}

}  // namespace tapeflow
