// Gathers, scatters, and selections whose size depends on values.

#include "tapeflow/ops/indexing.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "src/io/onnx/operator.h"
#include "src/ops/array/mask.h"
#include "src/ops/checks.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/mask.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/scatter_reduce.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/sort.h"
#include "tapeflow/ops/subscript.h"

namespace tapeflow::internal::onnx {
namespace {

Tensor AsOneAxis(const Tensor& x) { return Reshape(x, {x.size()}); }

Tensor PlacesAmong(const Tensor& indices, int64_t size) {
  return Apply(kNormalizeIndices, {&indices}, {size, "indices"});
}

void RunGather(Node& node) {
  node.Output(Gather(node.Input(0), node.Input(1), node.Int("axis", 0)));
}

// The axis of GatherElements or ScatterElements. On the others, the indices may
// cover less than the data.
int64_t AxisOfElements(const Node& node) {
  const Shape& data = node.Input(0).shape();
  const Shape& indices = node.Input(1).shape();
  const int64_t axis = NormalizeAxis("data", node.Int("axis", 0), data);
  bool fits = data.size() == indices.size();
  for (int64_t i = 0; fits && i < std::ssize(data); ++i)
    fits = i == axis || indices[i] <= data[i];
  if (!fits)
    node.Reject("indices of shape ", indices, " do not fit data of shape ",
                data);
  return axis;
}

void RunGatherElements(Node& node) {
  const int64_t axis = AxisOfElements(node);
  const Tensor& indices = node.Input(1);
  Tensor x = node.Input(0);
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i != axis && indices.shape()[i] < x.shape()[i])
      x = Slice(x, i, 0, indices.shape()[i]);
  }
  node.Output(TakeAlongAxis(x, indices, axis));
}

// The data of GatherND or ScatterND with the indexed axes merged into one, and
// the indices along that.
struct MergedTuples {
  MergedTuples(const Node& node, int64_t batch_axes) {
    const Shape& shape = node.Input(0).shape();
    const Tensor& tuples = node.Input(1);
    if (batch_axes < 0 || batch_axes >= tuples.rank() ||
        tuples.shape()[-1] > std::ssize(shape) - batch_axes) {
      node.Reject("indices of shape ", tuples.shape(), " with ", batch_axes,
                  " batch axes do not fit data of shape ", shape);
    }
    const int64_t length = tuples.shape()[-1];
    const Shape lists({tuples.shape().data(), tuples.shape().size() - 1});
    places = Filled({DType::kInt64, lists}, 0);
    int64_t size = 1;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t along = shape[batch_axes + i];
      places = places * along + PlacesAmong(tuples[{kEllipsis, i}], along);
      size *= along;
    }
    Dims dims = DimsOf(shape);
    auto* const first = dims.begin() + batch_axes;
    dims.insert(dims.erase(first, first + length), size);
    table = Reshape(node.Input(0), dims);
  }

  Tensor table;
  Tensor places;
};

void RunGatherND(Node& node) {
  const int64_t batch_axes = node.Int("batch_dims", 0);
  const MergedTuples merged(node, batch_axes);
  node.Output(BatchGather(merged.table, merged.places, batch_axes, batch_axes));
}

// Sorting brings the factors for a place together. Each round doubles how many
// of those before it a row has been multiplied by, so the last has them all.
// Nothing is divided, so the derivatives are right at zeros.
Tensor ScatterProduct(const Tensor& table, const Tensor& places,
                      const Tensor& updates) {
  const int64_t count = places.size();
  const Tensor order = ArgSort(AsOneAxis(places));
  const Tensor sorted = Gather(AsOneAxis(places), order);
  Dims dims = DimsOf(table.shape());
  dims[0] = count;
  Tensor products = Gather(Reshape(Widen(updates), dims), order);
  Dims column(dims.size(), 1);
  column[0] = count;
  for (int64_t step = 1; step < count; step *= 2) {
    const Tensor joins =
        Roll(sorted, step, 0) == sorted && Arange(count) >= step;
    products *= Where(Reshape(joins, column), Roll(products, step, 0), 1);
  }
  return Scatter(table, sorted,
                 Cast(Widen(Gather(table, sorted)) * products, table.dtype()));
}

// Writes the updates to those rows of the data, seen as `table`.
void OutputScattered(Node& node, Tensor table, const Tensor& places) {
  Tensor updates = node.Input(2);
  Dims picked = DimsOf(places.shape());
  picked.insert(picked.end(), table.shape().begin() + 1, table.shape().end());
  if (picked != DimsOf(updates.shape()))
    node.Reject("needs updates of shape ", Listed{picked}, ", got ",
                updates.shape());
  CheckSameDType("updates", table, updates);
  const std::string_view reduction = node.String("reduction", "none");
  // A sum of bools is their "or", and a product their "and".
  if (table.dtype() == DType::kBool && reduction != "none") {
    table = Cast(table, DType::kInt64);
    updates = Cast(updates, DType::kInt64);
  }
  Tensor y;
  if (reduction == "add") {
    y = ScatterAdd(table, places, updates);
  } else if (reduction == "mul") {
    y = ScatterProduct(table, places, updates);
  } else if (reduction == "max") {
    y = ScatterMax(table, places, updates);
  } else if (reduction == "min") {
    y = ScatterMin(table, places, updates);
  } else {
    y = Scatter(table, places, updates);
  }
  node.Output(Cast(Reshape(y, node.Input(0).shape()), node.Input(0).dtype()));
}

void RunScatterElements(Node& node) {
  const int64_t axis = AxisOfElements(node);
  const Tensor& x = node.Input(0);
  const Tensor& indices = node.Input(1);
  Tensor places = Scalar(int64_t{0});
  for (int64_t i = 0; i < x.rank(); ++i) {
    Dims along(x.rank() - i, 1);
    along[0] = indices.shape()[i];
    places =
        places * x.shape()[i] + (i == axis ? PlacesAmong(indices, x.shape()[i])
                                           : Reshape(Arange(along[0]), along));
  }
  OutputScattered(node, AsOneAxis(x), places);
}

void RunScatterND(Node& node) {
  const MergedTuples merged(node, 0);
  OutputScattered(node, merged.table, merged.places);
}

void RunTensorScatter(Node& node) {
  const Tensor& cache = node.Input(0);
  const Tensor& update = node.Input(1);
  const int64_t axis =
      NormalizeAxis("past_cache", node.Int("axis", -2), cache.shape());
  const int64_t size = cache.shape()[axis];
  if (axis == 0) node.Reject("the axis must not be that of the batch");
  if (update.rank() != cache.rank() || update.shape()[axis] > size) {
    node.Reject("an update of shape ", update.shape(),
                " does not fit a cache of shape ", cache.shape());
  }
  const Tensor starts = node.HasInput(2)
                            ? node.Input(2)
                            : Zeros({cache.shape()[0]}, DType::kInt64);
  Tensor places = ExpandDims(starts, -1) + Arange(update.shape()[axis]);
  if (node.String("mode", "linear") == "circular") {
    places = Mod(places, std::max<int64_t>(size, 1));
  } else {
    const Tensor fits = places >= 0 && places < size;
    places = Require("write_indices", places, fits, "places inside the cache");
  }
  node.Output(Apply(kSetAt, {&cache, &places, &update}, {axis, 1}));
}

void RunNonZero(Node& node) { node.Output(Transpose(NonZero(node.Input(0)))); }

// What lies past the end of the condition is dropped.
void RunCompress(Node& node) {
  const Tensor x = node.Has("axis") ? node.Input(0) : AsOneAxis(node.Input(0));
  const Tensor& condition = node.Input(1);
  const int64_t axis = node.Int("axis", 0);
  node.Output(Compress(Slice(x, axis, 0, condition.size()), condition, axis));
}

// For each slice along axis 0, how many come before it in lexicographic order.
// The slices' elements are ranked, and then pairs of neighbouring ranks, until
// one rank is left.
Tensor RanksOfSlices(const Tensor& x) {
  const int64_t count = x.shape()[0];
  if (x.size() == 0) return Zeros({count}, DType::kInt64);
  Tensor keys = Transpose(Reshape(x, {count, -1}));
  if (!IsFloating(keys.dtype())) keys = Cast(keys, DType::kInt64);
  while (true) {
    const Tensor ranks = SearchSorted(Sort(keys), keys);
    const int64_t rows = ranks.shape()[0];
    if (rows == 1) return ranks[0];
    const Tensor even = Pad(ranks, {{0, rows % 2}, {0, 0}});
    keys = even[AxisSlice(0, {}, 2)] * count + even[AxisSlice(1, {}, 2)];
  }
}

void RunUnique(Node& node) {
  const Tensor x = node.Has("axis") ? node.Input(0) : AsOneAxis(node.Input(0));
  const int64_t axis = NormalizeAxis("X", node.Int("axis", 0), x.shape());
  const int64_t count = x.shape()[axis];
  const Tensor ranks = RanksOfSlices(MoveAxis(x, axis, 0));
  const Tensor all = Arange(count);
  const Tensor zeros = ZerosLike(all);
  // These two are by rank.
  const Tensor firsts = ScatterMin(zeros + count, ranks, all);
  const Tensor counts = ScatterAdd(zeros, ranks, 1);
  const Tensor kept = node.Flag("sorted", true)
                          ? firsts[counts > 0]
                          : PlacesOfMask("Unique", firsts[ranks] == all);
  const Tensor kept_ranks = ranks[kept];
  node.Output(Gather(x, kept, axis));
  node.Output(kept);
  node.Output(Scatter(zeros, kept_ranks, Arange(kept.size()))[ranks]);
  node.Output(counts[kept_ranks]);
}

constexpr std::string_view kScatterInputs = "data ?indices updates";

constexpr Operator kIndexingOperators[] = {
    {"Compress", 9, RunCompress, "input ?condition", "axis", kKeepsType},
    {"Gather", 1, RunGather, "data ?indices", "axis", kKeepsType},
    {"GatherElements", 11, RunGatherElements, "data ?indices", "axis",
     kKeepsType},
    {"GatherND", 11, RunGatherND, "data ?indices", "batch_dims", kKeepsType},
    {"NonZero", 9, RunNonZero, "?X", "", kOwnTypes},
    {"Scatter", 9, RunScatterElements, kScatterInputs, "axis", kKeepsType},
    {"ScatterElements", 11, RunScatterElements, kScatterInputs,
     "axis reduction=none|add|mul|max|min", kWrapsType},
    {"ScatterND", 11, RunScatterND, kScatterInputs,
     "reduction=none|add|mul|max|min", kWrapsType},
    {"TensorScatter", 24, RunTensorScatter, "past_cache update ?write_indices",
     "axis mode=linear|circular", kKeepsType},
    {"Unique", 11, RunUnique, "X", "axis sorted", kKeepsType},
};

}  // namespace

Operators IndexingOperators() { return kIndexingOperators; }

}  // namespace tapeflow::internal::onnx
