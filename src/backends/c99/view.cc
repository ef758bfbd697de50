#include "src/backends/c99/view.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tapeflow::internal::c99 {

Index Join(absl::Span<const std::string> first,
           absl::Span<const std::string> second) {
  Index joined(first.begin(), first.end());
  joined.insert(joined.end(), second.begin(), second.end());
  return joined;
}

View View::Dense(std::shared_ptr<Storage> storage, const TensorType& type,
                 int64_t offset) {
  View view;
  view.storage = std::move(storage);
  view.dtype = type.dtype;
  view.shape.assign(type.shape.begin(), type.shape.end());
  view.strides.resize(view.shape.size());
  view.offset = offset;
  int64_t stride = view.storage->is_literal ? 0 : 1;
  for (int64_t axis = view.rank() - 1; axis >= 0; --axis) {
    view.strides[axis] = stride;
    stride *= view.shape[axis];
  }
  return view;
}

View View::Array(std::string name, const TensorType& type) {
  if (type.shape.num_elements() == 0) return Filled("0", type);
  return Dense(std::make_shared<Storage>(Storage{.text = std::move(name)}),
               type);
}

View View::Filled(std::string literal, const TensorType& type) {
  return Dense(std::make_shared<Storage>(
                   Storage{.text = std::move(literal), .is_literal = true}),
               type);
}

std::string View::At(const Index& index) const {
  if (storage->is_literal) return storage->text;
  storage->is_used = true;
  const std::string moving = Within(index).moving_offset;
  const std::string position = offset == 0 && moving.starts_with(" + ")
                                   ? moving.substr(3)
                                   : absl::StrCat(offset, moving);
  return absl::StrCat(storage->text, "[", position, "]");
}

std::string View::Address() const { return absl::StrCat("&", At({})); }

View View::Within(const Index& leading) const {
  View part = *this;
  for (size_t axis = 0; axis < leading.size(); ++axis) {
    const int64_t stride = strides[axis];
    if (stride == 0 || leading[axis] == "0") continue;
    absl::StrAppend(&part.moving_offset, stride < 0 ? " - " : " + ",
                    leading[axis]);
    if (std::abs(stride) != 1)
      absl::StrAppend(&part.moving_offset, " * ", std::abs(stride));
  }
  part.shape.assign(shape.begin() + leading.size(), shape.end());
  part.strides.assign(strides.begin() + leading.size(), strides.end());
  return part;
}

View View::BroadcastTo(const Dims& wider) const {
  View result = *this;
  result.shape = wider;
  result.strides.assign(wider.size() - shape.size(), 0);
  for (int64_t axis = 0; axis < rank(); ++axis)
    result.strides.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  return result;
}

View View::Transposed(const Dims& permutation) const {
  View result = *this;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    result.shape[axis] = shape[permutation[axis]];
    result.strides[axis] = strides[permutation[axis]];
  }
  return result;
}

View View::WithLast(const Dims& axes) const {
  Dims order;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  return Transposed(order);
}

View View::MatrixTransposed(bool swap) const {
  return swap ? WithLast({rank() - 2}) : *this;
}

View View::Sliced(int64_t axis, int64_t start, int64_t step,
                  int64_t count) const {
  View result = *this;
  result.shape[axis] = count;
  if (count > 0) result.offset += start * strides[axis];
  if (count > 1) result.strides[axis] *= step;
  return result;
}

View View::Reversed(int64_t axis, bool reverse) const {
  return reverse ? Sliced(axis, shape[axis] - 1, -1, shape[axis]) : *this;
}

std::optional<View> View::Reshaped(const Dims& other) const {
  if (size() == 0) return Filled("0", {dtype, Shape(other)});
  Views merged = {*this};
  MergeAxes(merged);
  // Each new axis must lie within one run of evenly spaced elements.
  View& runs = merged[0];
  View result = *this;
  result.shape = other;
  result.strides.assign(other.size(), 0);
  for (int64_t axis = result.rank() - 1; axis >= 0; --axis) {
    if (other[axis] == 1) continue;
    if (runs.shape.back() % other[axis] != 0) return std::nullopt;
    result.strides[axis] = runs.strides.back();
    runs.strides.back() *= other[axis];
    runs.shape.back() /= other[axis];
    if (runs.shape.back() == 1) {
      runs.shape.pop_back();
      runs.strides.pop_back();
    }
  }
  return result;
}

void MergeAxes(Views& views) {
  for (int64_t axis = views[0].rank() - 1; axis >= 0; --axis) {
    const int64_t size = views[0].shape[axis];
    const auto continues_next = [axis](const View& view) {
      return axis + 1 < view.rank() &&
             view.strides[axis] ==
                 view.strides[axis + 1] * view.shape[axis + 1];
    };
    if (size != 1 && !std::ranges::all_of(views, continues_next)) continue;
    for (View& view : views) {
      if (size != 1) view.shape[axis + 1] *= size;
      view.shape.erase(view.shape.begin() + axis);
      view.strides.erase(view.strides.begin() + axis);
    }
  }
}

}  // namespace tapeflow::internal::c99
