#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::rearrange_rows {
namespace {

using enum DTypes;
using X = const Arrays&;

constexpr double kPadValue = 1;

int64_t Modulo(int64_t i, int64_t n) { return (i % n + n) % n; }

// Place i of `axis` gets the element at source(i), or kPadValue if none is.
Array Picked(const Array& x, int64_t axis, int64_t length,
             const Callable<int64_t(int64_t)>& source) {
  return MapLanes(x, axis, length, [&](const Numbers& lane) {
    Numbers picked;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t at = source(i);
      picked.push_back(at >= 0 && at < std::ssize(lane) ? lane[at] : kPadValue);
    }
    return picked;
  });
}

Array Part(const Array& x, int64_t axis, int64_t start, int64_t length,
           int64_t step = 1) {
  return Picked(x, axis, length, [=](int64_t i) { return start + step * i; });
}

Array Flipped(const Array& x, int64_t axis) {
  return Part(x, axis, x.shape[axis] - 1, x.shape[axis], -1);
}

Array Tiled(const Array& x, int64_t axis, int64_t copies) {
  const int64_t n = x.shape[axis];
  return Picked(x, axis, n * copies, [=](int64_t i) { return i % n; });
}

OpCase PadRow(const std::string& name, PadMode mode,
              int64_t (*source)(int64_t i, int64_t n)) {
  const auto padded = [=](const Array& x, int64_t axis, PadWidth width) {
    const int64_t n = x.shape[axis];
    return Picked(x, axis, width.before + n + width.after,
                  [=](int64_t i) { return source(i - width.before, n); });
  };
  return {"Pad, " + name,
          [=](Tensors& x) {
            return Pad(x[0], {{0, 0}, {1, 2}, {7, 3}},
                       {.mode = mode, .value = 1});
          },
          [=](X x) { return padded(padded(x[0], 1, {1, 2}), 2, {7, 3}); },
          {{{2, 4, 3}}, {{1, 1, 2}}, {{0, 2, 9}}},
          kAll};
}

OpCase RollRow(int64_t shift) {
  return {"Roll by " + std::to_string(shift),
          [=](Tensors& x) { return Roll(x[0], shift, -1); },
          [=](X x) {
            const int64_t n = x[0].shape[1];
            return Picked(x[0], 1, n,
                          [=](int64_t i) { return Modulo(i - shift, n); });
          },
          {{{3, 5}}, {{2, 7}}, {{2, 0}}},
          kAll};
}

// Of a stack of matrices: the diagonal, the lower and the upper triangle.
Arrays MatrixParts(const Array& x, int64_t offset) {
  const int64_t rows = x.shape[1];
  const int64_t columns = x.shape[2];
  Arrays y = {{x.dtype, {x.shape[0], 0}, {}}, x, x};
  for (int64_t row = 0; row < rows; ++row) {
    if (row + offset >= 0 && row + offset < columns) ++y[0].shape[1];
  }
  for (int64_t i = 0; i < Count(x.shape); ++i) {
    const int64_t diagonal = i % columns - i / columns % rows;
    if (diagonal == offset) y[0].values.push_back(x.values[i]);
    if (diagonal > offset) y[1].values[i] = 0;
    if (diagonal < offset) y[2].values[i] = 0;
  }
  return y;
}

OpCase MatrixPartsRow(int64_t offset) {
  return {"Diagonal, Tril and Triu at " + std::to_string(offset),
          [=](Tensors& x) {
            return Tensors{Diagonal(x[0], offset), Tril(x[0], offset),
                           Triu(x[0], offset)};
          },
          [=](X x) { return MatrixParts(x[0], offset); },
          {{{2, 3, 5}}, {{1, 5, 2}}, {{2, 0, 3}}},
          kAll};
}

OpCase DiagRow(int64_t offset) {
  return {"Diag at " + std::to_string(offset),
          [=](Tensors& x) { return Diag(x[0], offset); },
          [=](X x) {
            const int64_t n = x[0].shape[1] + std::abs(offset);
            Array y = {x[0].dtype, {x[0].shape[0], n, n}, {}};
            auto next = x[0].values.begin();
            for (int64_t i = 0; i < Count(y.shape); ++i) {
              y.values.push_back(i % n - i / n % n == offset ? *next++ : 0);
            }
            return y;
          },
          {{{2, 3}}, {{2, 0}}},
          kAll};
}

OpCases Rows() {
  const std::vector<Shapes> cubes = {{{2, 3, 5}}, {{2, 0, 3}}, {{41, 43, 47}}};
  return {
      {"Squeeze and ExpandDims",
       [](Tensors& x) {
         return Tensors{Squeeze(x[0]), Squeeze(x[0], {-2}), ExpandDims(x[0], 1),
                        ExpandDims(x[0], -1)};
       },
       [](X x) {
         const int64_t n = x[0].shape[3];
         return Arrays{WithShape(x[0], {3, n}), WithShape(x[0], {1, 3, n}),
                       WithShape(x[0], {1, 1, 3, 1, n}),
                       WithShape(x[0], {1, 3, 1, n, 1})};
       },
       {{{1, 3, 1, 5}}, {{1, 3, 1, 0}}},
       kAll},
      {"SwapAxes", [](Tensors& x) { return SwapAxes(x[0], -1, 1); },
       [](X x) { return Permuted(x[0], {0, 2, 1}); }, cubes, kAll},
      {"Stack",
       [](Tensors& x) { return Stack(x, -1); },
       [](X x) {
         Array y = {x[0].dtype, x[0].shape, {}};
         y.shape.push_back(2);
         for (int64_t i = 0; i < Count(y.shape); ++i) {
           y.values.push_back(x[i % 2].values[i / 2]);
         }
         return y;
       },
       {{{}, {}}, {{3, 5}, {3, 5}}, {{0}, {0}}},
       kAll},
      {"Unstack",
       [](Tensors& x) { return Unstack(x[0], -1); },
       [](X x) {
         Arrays y;
         for (int64_t i = 0; i < x[0].shape[1]; ++i) {
           y.push_back(WithShape(Part(x[0], 1, i, 1), {x[0].shape[0]}));
         }
         return y;
       },
       {{{3, 5}}, {{3, 1}}, {{0, 2}}},
       kAll},
      {"Split",
       [](Tensors& x) {
         Tensors parts = Split(x[0], {1, 0, 5}, 1);
         for (const Tensor& half : Split(x[0], 2, -1)) parts.push_back(half);
         return parts;
       },
       [](X x) {
         return Arrays{Part(x[0], 1, 0, 1), Part(x[0], 1, 1, 0),
                       Part(x[0], 1, 1, 5), Part(x[0], 1, 0, 3),
                       Part(x[0], 1, 3, 3)};
       },
       {{{3, 6}}, {{0, 6}}},
       kAll},
      {"Tile",
       [](Tensors& x) {
         return Tensors{Tile(x[0], {2}), Tile(x[0], {2, 3, 1}),
                        Tile(x[0], {0, 2})};
       },
       [](X x) {
         const Array cube = WithShape(x[0], {1, x[0].shape[0], x[0].shape[1]});
         return Arrays{Tiled(x[0], 1, 2), Tiled(Tiled(cube, 0, 2), 1, 3),
                       Tiled(Tiled(x[0], 0, 0), 1, 2)};
       },
       {{{3, 5}}, {{2, 0}}, {{257, 131}}},
       kAll},
      PadRow("constant", PadMode::kConstant,
             [](int64_t i, int64_t) { return i; }),
      PadRow("edge", PadMode::kEdge,
             [](int64_t i, int64_t n) {
               return std::clamp<int64_t>(i, 0, n - 1);
             }),
      PadRow("reflect", PadMode::kReflect,
             [](int64_t i, int64_t n) {
               return n == 1 ? 0
                             : n - 1 - std::abs(Modulo(i, 2 * n - 2) - n + 1);
             }),
      PadRow("wrap", PadMode::kWrap, Modulo),
      {"Flip", [](Tensors& x) { return Tensors{Flip(x[0], {-2}), Flip(x[0])}; },
       [](X x) {
         return Arrays{Flipped(x[0], 1),
                       Flipped(Flipped(Flipped(x[0], 0), 1), 2)};
       },
       cubes, kAll},
      RollRow(2),
      RollRow(-14),
      {"StridedSlice",
       [](Tensors& x) { return StridedSlice(x[0], {1, -1}, {99, 1}, {2, -2}); },
       [](X x) { return Part(Part(x[0], 0, 1, 2, 2), 1, 6, 3, -2); },
       {{{5, 7}}, {{4, 7, 2}}, {{5, 7, 0}}},
       kAll},
      MatrixPartsRow(0),
      MatrixPartsRow(1),
      MatrixPartsRow(-4),
      DiagRow(0),
      DiagRow(2),
      DiagRow(-1),
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::rearrange_rows
