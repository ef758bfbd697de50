#include "tapeflow/ops/indexing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/deferred_tensor.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/indexed_rows.h"
#include "src/core/fail.h"
#include "src/ops/array/mask.h"
#include "src/ops/array/scatter.h"

namespace tapeflow::internal::cpu {
namespace {

// Calls `use` with a pointer to the elements of dense indices.
template <class Use>
auto WithIndices(const Tensor& dense, Use use) {
  return dense.dtype() == DType::kInt32 ? use(Data<const int32_t>(dense))
                                        : use(Data<const int64_t>(dense));
}

// Whether each is from 0 to size - 1. An index that is not makes itself or its
// distance from the last place negative, and this test needs no branch.
bool AreNormalized(const Tensor& dense, int64_t size) {
  return WithIndices(dense, [&](const auto* in) {
    uint64_t signs = 0;
    for (int64_t i = 0, count = dense.size(); i < count; ++i) {
      const auto index = static_cast<uint64_t>(int64_t{in[i]});
      signs |= index | (static_cast<uint64_t>(size - 1) - index);
    }
    return static_cast<int64_t>(signs) >= 0;
  });
}

// Fills the dense int64 `checked` with `indices`, as from 0 to size - 1.
void NormalizeInto(const Tensor& checked, const char* op, const Tensor& indices,
                   int64_t size) {
  const Tensor given = Dense(op, indices);
  const int64_t count = given.size();
  WithIndices(given, [&, out = Data<int64_t>(checked)](const auto* in) {
    if (AreNormalized(given, size)) {
      std::copy_n(in, count, out);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = in[i];
      if (index < -size || index >= size) {
        FailWith(
            ErrorCode::kOutOfRange, op, "index ", index, " (element ", i,
            " of the indices or labels) is out of range for an axis of size ",
            size, "; it must be from ", -size, " to ", size - 1);
      }
      out[i] = index < 0 ? index + size : index;
    }
  });
}

// `given` as dense int64 from 0 to size - 1.
Tensor CheckedIndices(const char* op, const Tensor& given, int64_t size) {
  if (given.dtype() == DType::kInt64 && Host(given).dense() &&
      AreNormalized(given, size))
    return given;
  Tensor checked = Allocate(op, {DType::kInt64, given.shape()});
  NormalizeInto(checked, op, given, size);
  return checked;
}

// Copies place after place, which spares a strided table a dense copy.
void GatherFromView(const Tensor& table, const Tensor& indices, int64_t axis,
                    const Tensor& picked) {
  Dims dims(table.shape().begin(), table.shape().end());
  dims[axis] = indices.size();
  const Dims strides = DenseStrides(Shape(dims));
  dims[axis] = 1;
  const TensorType place = {table.dtype(), Shape(dims)};
  const int64_t* const from = Host(table).strides();
  for (int64_t i = 0; i < indices.size(); ++i) {
    CopyElements(
        View(table, place, Data<int64_t>(indices)[i] * from[axis], from),
        Host(picked).data() + i * strides[axis] * SizeOf(table.dtype()),
        strides.data());
  }
}

void GatherKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor& x = call.input(0);
  const auto axes = AttributesOf<GatherAttributes>(call);
  const Tensor indices =
      CheckedIndices(call.op.name, call.input(1), x.shape()[axes.axis]);
  // Setting up a strided copy takes as long as copying this many elements.
  constexpr int64_t kSetUp = 512;
  if (!Host(x).dense() && axes.batch_axes == 0 &&
      out.size() + kSetUp * indices.size() < x.size())
    return GatherFromView(x, indices, axes.axis, out);
  GatherRows(Dense(call.op.name, x), indices, axes, out);
}

// The rows that `updates` add to a table of zeros, with each repeated row added
// to its first occurrence. The sums are those that a dense table would get.
RowWrites Coalesced(const char* op, const TensorType& table,
                    const Tensor& indices, const Tensor& updates) {
  const int64_t count = indices.size();
  Dims dims(table.shape.begin(), table.shape.end());
  dims[0] = count;
  RowWrites rows = {.indices = Allocate(op, {DType::kInt64, {count}}),
                    .updates = Allocate(op, {table.dtype, Shape(dims)}),
                    .add = AdditionOf(table.dtype)};
  char* const values = Host(rows.updates).data();
  CopyElements(updates, values);
  const int64_t* const given = Data<int64_t>(indices);
  int64_t* const kept = Data<int64_t>(rows.indices);
  FindOccurrences(op, given, count, /*last=*/false, kept);
  const int64_t length = AxisSplit(table.shape, 0).inner;
  const int64_t bytes = length * SizeOf(table.dtype);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = kept[i];
    kept[i] = first == i ? given[i] : -1;
    if (first == i) continue;
    const MapInput terms[] = {{values + first * bytes, 0, 1},
                              {values + i * bytes, 0, 1}};
    rows.add(1, length, terms, values + first * bytes);
    std::memset(values + i * bytes, 0, bytes);
  }
  return rows;
}

void ScatterAddKernel(const OpCall& call) {
  const char* const op = call.op.name;
  const TensorType type =
      call.planned ? call.outputs[0].type() : call.op.infer(call, 0);
  const auto [axes, size] = AttributesOf<ScatterAddAttributes>(call);
  const Tensor indices = CheckedIndices(op, call.input(1), size);
  if (!call.planned && axes.axis == 0 && StaysSparse(type, indices.size())) {
    call.outputs[0] =
        Defer(op, type, {}, Coalesced(op, type, indices, call.input(0)));
    return;
  }
  if (!call.planned) call.outputs[0] = Allocate(op, type);
  FillWithZeros(call.outputs[0]);
  RowWrites{indices, Dense(op, call.input(0)), axes, AdditionOf(type.dtype)}
      .WriteTo(call.outputs[0]);
}

// AddAt and SetAt. A bad index is an error in the name that users know.
void WriteAtKernel(const OpCall& call) {
  const bool adds = &call.op == &kAddAt;
  const char* const op = adds ? "ScatterAdd" : "Scatter";
  if (!call.planned) call.op.infer(call, 0);
  const Tensor& x = call.input(0);
  const auto axes = AttributesOf<GatherAttributes>(call);
  RowWrites writes = {CheckedIndices(op, call.input(1), x.shape()[axes.axis]),
                      Dense(op, call.input(2)), axes,
                      adds ? AdditionOf(x.dtype()) : nullptr};
  if (!call.planned && DefersWrites(x.type(), writes.updates.shape()) &&
      FillsBuffer(x)) {
    call.outputs[0] = Defer(op, x.type(), x, std::move(writes));
    return;
  }
  if (!call.planned) call.outputs[0] = Allocate(op, x.type());
  CopyElements(x, Host(call.outputs[0]).data());
  writes.WriteTo(call.outputs[0]);
}

// A NaN on either side stays.
template <class T, bool kIsMax>
void KeepExtremes(char* row, const char* update, int64_t length) {
  T* __restrict to = reinterpret_cast<T*>(row);
  const T* __restrict from = reinterpret_cast<const T*>(update);
  for (int64_t i = 0; i < length; ++i) {
    const T best = kIsMax ? std::max(to[i], from[i]) : std::min(to[i], from[i]);
    to[i] = std::isnan(from[i]) ? from[i] : best;
  }
}

// One thread takes all the rows of a lane.
void ExtremumAtKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const auto attributes = AttributesOf<ExtremumAtAttributes>(call);
  const char* const op = attributes.is_max ? "ScatterMax" : "ScatterMin";
  const AxisSplit split(out.shape(), attributes.axes.axis);
  const RowWrites writes = {CheckedIndices(op, call.input(1), split.size),
                            Dense(op, call.input(2)), attributes.axes};
  CopyElements(call.input(0), Host(out).data());
  if (writes.updates.size() == 0) return;
  if (!attributes.include_self) writes.WriteTo(out);
  const auto keep = VisitDType(out.dtype(), [&]<class T>(T) {
    return attributes.is_max ? KeepExtremes<T, true> : KeepExtremes<T, false>;
  });
  const AxisSplit batch(out.shape(), writes.axes.batch_axes, writes.axes.axis);
  const int64_t count = writes.indices.shape()[-1];
  const int64_t bytes = split.inner * SizeOf(out.dtype());
  ParallelForEach(
      split.outer, kGrain / (count * split.inner) + 1, [&](int64_t lane) {
        const int64_t* const index =
            Data<int64_t>(writes.indices) + lane / batch.size * count;
        char* const rows = Host(out).data() + lane * split.size * bytes;
        const char* const updates =
            Host(writes.updates).data() + lane * count * bytes;
        for (int64_t i = 0; i < count; ++i) {
          if (i + kRowsAhead < count)
            PrefetchRow(rows + index[i + kRowsAhead] * bytes, bytes);
          keep(rows + index[i] * bytes, updates + i * bytes, split.inner);
        }
      });
}

void TruePlacesKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor mask = Dense(call.op.name, call.input(0));
  const int64_t size = mask.shape()[-1];
  const int64_t count = out.shape()[-1];
  const uint8_t* flags = Data<uint8_t>(mask);
  for (int64_t first = 0; first < out.size(); first += count, flags += size) {
    int64_t* const places = Data<int64_t>(out) + first;
    int64_t found = 0;
    // A place that is not selected is written over, so no branch reads a flag.
    for (int64_t i = 0; i < size && found < count; ++i) {
      places[found] = i;
      found += flags[i] != 0 ? 1 : 0;
    }
    std::fill(places + found, places + count, 0);
  }
}

void NormalizeIndicesKernel(const OpCall& call) {
  const auto [size, caller] = AttributesOf<NormalizeIndicesAttributes>(call);
  NormalizeInto(AllocateOutput(call), caller, call.input(0), size);
}

void WindowIndicesKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const auto window = AttributesOf<WindowIndicesAttributes>(call);
  const int64_t start =
      WithIndices(call.input(0), [](const auto* in) -> int64_t { return *in; });
  const int64_t first = start < 0 ? start + window.size : start;
  if (first < 0 || first > window.size - window.count) {
    FailWith(ErrorCode::kOutOfRange, window.caller, "needs ",
             WindowRequirement(window), ", got ", start);
  }
  std::iota(Data<int64_t>(out), Data<int64_t>(out) + window.count, first);
}

void ScatterSourcesKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const int64_t size = out.shape()[-1];
  const Tensor indices = CheckedIndices(call.op.name, call.input(0), size);
  const int64_t count = indices.shape()[-1];
  const int64_t* index = Data<int64_t>(indices);
  for (int64_t first = 0; first < out.size(); first += size) {
    int64_t* sources = Data<int64_t>(out) + first;
    std::iota(sources, sources + size, int64_t{0});
    for (int64_t i = 0; i < count; ++i) sources[*index++] = size + i;
  }
}

void LastOccurrenceKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor indices =
      CheckedIndices(call.op.name, call.input(0),
                     AttributesOf<ScatterSourcesAttributes>(call).size);
  const int64_t count = indices.shape()[-1];
  for (int64_t first = 0; first < out.size(); first += count) {
    FindOccurrences(call.op.name, Data<int64_t>(indices) + first, count,
                    /*last=*/true, Data<int64_t>(out) + first);
  }
}

}  // namespace

void AddIndexingKernels(KernelRegistry& kernels) {
  kernels.Add(kGather, GatherKernel);
  kernels.Add(kScatterAdd, ScatterAddKernel);
  kernels.Add(kAddAt, WriteAtKernel);
  kernels.Add(kSetAt, WriteAtKernel);
  kernels.Add(kExtremumAt, ExtremumAtKernel);
  kernels.Add(kTruePlaces, TruePlacesKernel);
  kernels.Add(kNormalizeIndices, NormalizeIndicesKernel);
  kernels.Add(kWindowIndices, WindowIndicesKernel);
  kernels.Add(kScatterSources, ScatterSourcesKernel);
  kernels.Add(kLastOccurrence, LastOccurrenceKernel);
}

}  // namespace tapeflow::internal::cpu
