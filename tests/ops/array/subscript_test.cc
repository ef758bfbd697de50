#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/distributed/parallel/two_components.h"
#include "tests/ops/reference.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::subscript_test {
namespace {

// Each element is its own row-major position.
Tensor Numbered(const Sizes& shape) {
  return Reshape(Cast(Arange(Count(shape)), DType::kFloat64), shape);
}

// Random subscripts, and the positions that they pick. The reference keeps, for
// each axis of the result, how far each of its places is from the first
// element.
class RandomSubscripts {
 public:
  explicit RandomSubscripts(unsigned seed) : random_(seed) {
    shape.resize(Draw(0, 4));
    for (int64_t& size : shape) size = Draw(1, 4);
    strides_ = RowMajorStrides(shape);
    bool has_ellipsis = false;
    while (axis_ < shape.size() && Draw(0, 7) > 0) {
      const int64_t kind = Draw(0, 7);
      if (kind == 0 && !has_ellipsis) {
        has_ellipsis = true;
        Add(kEllipsis, false);
        KeepUpTo(Draw(static_cast<int64_t>(axis_), std::ssize(shape)));
      } else if (kind <= 1) {
        Add(kNewAxis, false);
        offsets_.push_back({0});
      } else if (kind <= 4) {
        AddSlice();
      } else {
        AddIndex(kind == 5, kind == 6 && indexed_.empty());
      }
    }
    while (has_ellipsis && axis_ < shape.size()) AddSlice();
    KeepUpTo(std::ssize(shape));
    if (has_tensor_) offsets_.insert(offsets_.begin() + place_, indexed_);
  }

  Sizes PickedShape() const {
    Sizes sizes;
    for (const Sizes& each : offsets_) sizes.push_back(std::ssize(each));
    return sizes;
  }

  Numbers Positions() const {
    Numbers positions = {static_cast<double>(first_)};
    for (const Sizes& each : offsets_) {
      Numbers longer;
      for (const double position : positions) {
        for (const int64_t offset : each)
          longer.push_back(position + static_cast<double>(offset));
      }
      positions = longer;
    }
    return positions;
  }

  Sizes shape;
  std::vector<Subscript> list;

 private:
  int64_t Draw(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  void Add(const Subscript& subscript, bool is_index) {
    list.push_back(subscript);
    if (is_index && !was_index_)
      place_ = runs_++ == 0 ? std::ssize(offsets_) : 0;
    was_index_ = is_index;
  }

  void KeepUpTo(int64_t end) {
    for (; static_cast<int64_t>(axis_) < end; ++axis_) {
      offsets_.emplace_back();
      for (int64_t i = 0; i < shape[axis_]; ++i)
        offsets_.back().push_back(i * strides_[axis_]);
    }
  }

  void AddSlice() {
    const int64_t size = shape[axis_];
    const int64_t step = Draw(0, 1) == 0 ? Draw(1, 3) : Draw(-3, -1);
    internal::AxisPlace bounds[2];
    int64_t ends[2] = {step > 0 ? 0 : size - 1, step > 0 ? size : -1};
    for (int i = 0; i < 2; ++i) {
      if (Draw(0, 1) == 0) continue;
      const int64_t bound = Draw(-6, 6);
      bounds[i] = bound;
      ends[i] =
          std::clamp<int64_t>(bound < 0 ? bound + size : bound,
                              step > 0 ? 0 : -1, step > 0 ? size : size - 1);
    }
    Add(AxisSlice(bounds[0], bounds[1], step), false);
    offsets_.emplace_back();
    for (int64_t i = ends[0]; step > 0 ? i < ends[1] : i > ends[1]; i += step)
      offsets_.back().push_back(i * strides_[axis_]);
    ++axis_;
  }

  void AddIndex(bool is_number, bool is_mask) {
    const int64_t size = shape[axis_];
    const int64_t stride = strides_[axis_++];
    if (is_number) {
      const int64_t index = Draw(-size, size - 1);
      Add(index, true);
      first_ += (index + size) % size * stride;
      return;
    }
    has_tensor_ = true;
    if (is_mask) {
      const int64_t surely = Draw(0, size - 1);
      Sizes flags(size);
      for (int64_t i = 0; i < size; ++i) {
        flags[i] = i == surely ? 1 : Draw(0, 1);
        if (flags[i] != 0) indexed_.push_back(i * stride);
      }
      return Add(Constant(flags) > 0, true);
    }
    if (indexed_.empty()) indexed_.resize(Draw(1, 5));
    Sizes indices;
    for (int64_t& offset : indexed_) {
      indices.push_back(Draw(-size, size - 1));
      offset += (indices.back() + size) % size * stride;
    }
    Add(Constant(indices), true);
  }

  std::mt19937 random_;
  Sizes strides_;
  size_t axis_ = 0;
  int64_t first_ = 0;
  std::vector<Sizes> offsets_;
  Sizes indexed_;
  bool has_tensor_ = false;
  bool was_index_ = false;
  int runs_ = 0;
  int64_t place_ = 0;
};

TEST_CASE("Random subscripts read and write what plain loops do",
          "[subscript]") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    const RandomSubscripts drawn(seed);
    const Tensor x = Numbered(drawn.shape);
    const Numbers positions = drawn.Positions();
    REQUIRE_THAT(GetAt(x, drawn.list),
                 IsCloseTo(Constant(positions, drawn.PickedShape())));

    Numbers set = Values(x);
    Numbers added = set;
    for (size_t i = 0; i < positions.size(); ++i) {
      set[static_cast<size_t>(positions[i])] = -static_cast<double>(i);
      added[static_cast<size_t>(positions[i])] -= static_cast<double>(i);
    }
    const Tensor values = -Numbered(drawn.PickedShape());
    REQUIRE_THAT(SetAt(x, drawn.list, values),
                 IsCloseTo(Constant(set, drawn.shape)));
    REQUIRE_THAT(AddAt(x, drawn.list, values),
                 IsCloseTo(Constant(added, drawn.shape)));
  }
}

TEST_CASE("Subscripts are written as in NumPy", "[subscript]") {
  const Tensor x = Numbered({2, 3, 4});
  CHECK_THAT(x[1][size_t{2}][int8_t{-1}], IsCloseTo(Scalar(23.0)));
  CHECK_THAT((x[{0, 0}]), IsCloseTo(Vec({0, 1, 2, 3})));
  CHECK_THAT((x[{AxisSlice(), 1U, AxisSlice(2, {})}]),
             HasValues({6, 7, 18, 19}));
  CHECK_THAT((x[{1, kEllipsis, AxisSlice({}, {}, -3)}]),
             HasValues({15, 12, 19, 16, 23, 20}));
  CHECK(x[{kNewAxis, kEllipsis, kNewAxis}].shape() == Shape{1, 2, 3, 4, 1});
  CHECK_THAT(x[x > 20], IsCloseTo(Vec({21, 22, 23})));
  CHECK_THAT((x[{x[{kEllipsis, 0}] > 12, 1}]), IsCloseTo(Vec({17, 21})));
  CHECK(x[Scalar(false)].shape() == Shape{0, 2, 3, 4});
  const Tensor column = Constant<int32_t>({0, -1}, {2, 1});
  CHECK_THAT((x[{0, column, Arange(2)}]),
             IsCloseTo(Constant<double>({0, 1, 8, 9}, {2, 2})));
  CHECK(x[{0, AxisSlice(), column}].shape() == Shape{2, 1, 3});
}

// x[i] = y would change only a temporary.
static_assert(!std::is_assignable_v<Tensor, Tensor>);

TEST_CASE("Bad subscripts are refused", "[subscript]") {
  const Tensor x = Numbered({2, 3});
  CHECK_REFUSED(x[2], "operator[]", "index 2", "from -2 to 1");
  CHECK_REFUSED(x[std::numeric_limits<size_t>::max()], "out of range");
  CHECK_REFUSED((x[{0, 0, 0}]), "has 2 axes", "for 3");
  CHECK_REFUSED((x[{kEllipsis, kEllipsis}]), "at most one");
  CHECK_REFUSED(x[AxisSlice(0, 1, 0)], "must not be 0");
  CHECK_REFUSED(x[Vec({0})], "int32 or int64");
  CHECK_REFUSED((x[{Arange(2), Arange(3)}]), "operator[]", "do not broadcast");
  CHECK_REFUSED((x[{Arange(2), Arange(2) + 2}]), "index 3", "size 3");
  CHECK_REFUSED(x[Arange(3) > 0], "must have shape [2]");
  CHECK_REFUSED(SetAt(x, {0}, x), "SetAt", "must broadcast to [3]");
  // A part of a variable is a value, even if it is the whole.
  CHECK_THROWS_AS(Assign(Variable(x)[AxisSlice()], 1), Error);
}

TEST_CASE("A mask's count may differ between calls and components",
          "[subscript]") {
  using Function = Tensor (*)(const Tensor&);
  const Function positive = [](const Tensor& x) { return x[x > 0]; };
  const Function padded = [](const Tensor& x) {
    return MaskedSelect(x, x > 0, {.size = 2, .fill = -1});
  };
  const Function zeroed = [](const Tensor& x) { return SetAt(x, {x > 0}, 0); };
  const Tensor rows = Constant<double>({1, -2, 3, -4, 5, -6}, {2, 3});

  const auto traced = Trace(positive);
  CHECK_THAT(traced(rows[0]), HasValues({1, 3}));
  CHECK_THAT(traced(rows[1]), HasValues({5}));
  CHECK_THAT(traced(-rows[1]), HasValues({4, 6}));
  CHECK_THAT(Vmap(padded)(rows), HasValues({1, 3, 5, -1}));
  CHECK_THAT(Vmap(zeroed)(rows), HasValues({0, -2, 0, -4, 0, -6}));
  CHECK_REFUSED(Vmap(positive)(rows), "inside Vmap", ".size");
  CHECK_REFUSED(Trace(padded)(Vec({1, 2, 3})), "at most 2", "got 3");
  CHECK_THAT(padded(Zeros({0}, DType::kFloat64)), HasValues({-1, -1}));

  const TwoComponents two;
  const Tensor ragged = positive(two.Of(rows[0], rows[1]));
  CHECK_THAT(two.Part(ragged[-1], 0), HasValues({3}));
  CHECK_THAT(two.Part(ragged, 1), HasValues({5}));
}

TEST_CASE("Selections by a mask follow NumPy", "[subscript]") {
  const Tensor x = Numbered({2, 3});
  const Tensor ends = Constant<bool>({true, false, true});
  CHECK_THAT(MaskedSelect(x, ends), IsCloseTo(Vec({0, 2, 3, 5})));
  CHECK_THAT(Compress(x, ends, -1),
             IsCloseTo(Constant<double>({0, 2, 3, 5}, {2, 2})));
  CHECK_THAT(NonZero(x * (x - 2) * (x - 3)),
             IsCloseTo(Constant<int64_t>({0, 1, 1, 1, 1, 2}, {3, 2})));
  CHECK(NonZero(Scalar(1.0)).shape() == Shape{1, 0});
  CHECK(NonZero(Zeros({2, 0})).shape() == Shape{0, 2});
  CHECK_REFUSED(Compress(x, ends), "needs a mask of shape [2]");
  CHECK_REFUSED(MaskedSelect(x, x), "must be bool");
}

TEST_CASE("The op Slice can still be passed by its name", "[subscript]") {
  const auto slice = Slice;
  CHECK_THAT(slice(Arange(5), 0, 1, 5, 2), HasValues({1, 3}));
}

}  // namespace
}  // namespace tapeflow::testing::subscript_test
