// The ops that move elements: views, joins and indexing.

#include "absl/strings/str_cat.h"
#include "src/backends/c99/emit.h"
#include "src/ops/array/scatter.h"
#include "src/ops/checks.h"
#include "src/ops/collective/component_number.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::c99 {
namespace {

Views EmitReshape(const Site& site) {
  const Dims shape = DimsOf(site.types[0].shape);
  if (const auto view = site.inputs[0].Reshaped(shape)) return {*view};
  return {*site.out.Clone(site.inputs[0]).Reshaped(shape)};
}

Views EmitBroadcast(const Site& site) {
  return {site.inputs[0].BroadcastTo(DimsOf(site.types[0].shape))};
}

Views EmitTranspose(const Site& site) {
  return {site.inputs[0].Transposed(
      DimsOf(AttributesOf<TransposeAttributes>(site.node).permutation))};
}

// The part of `whole` that the op's axis, start and step pick.
View PartOf(const Site& site, const View& whole, const Shape& part) {
  const auto [axis, start, step] = AttributesOf<StridedPlaces>(site.node);
  return whole.Sliced(axis, start, step, part[axis]);
}

Views EmitSlice(const Site& site) {
  return {PartOf(site, site.inputs[0], site.types[0].shape)};
}

Views EmitUnslice(const Site& site) {
  const View& x = site.inputs[0];
  const View y = site.ZeroedOutput();
  site.out.Copy(PartOf(site, y, Shape(x.shape)), x);
  return {y};
}

Views EmitConcat(const Site& site) {
  const int64_t axis = AttributesOf<ConcatAttributes>(site.node).axis;
  const View y = site.AllocateOutput();
  int64_t start = 0;
  for (const View& part : site.inputs) {
    site.out.Copy(y.Sliced(axis, start, 1, part.shape[axis]), part);
    start += part.shape[axis];
  }
  return {y};
}

// The op's indices, which follow any other input, as int64 from 0 to size - 1.
View CheckedIndices(const Site& site, int64_t size) {
  const View& given = site.inputs[site.inputs.size() == 1 ? 0 : 1];
  View checked = site.out.Allocate({DType::kInt64, Shape(given.shape)});
  site.out.ForEachInScope(given.shape, [&](const Index& at) {
    site.out.Line("const int64_t place = ", given.At(at), ";");
    site.out.ReturnIf(absl::StrCat("place < ", -size, " || place >= ", size),
                      "bad_index");
    site.out.Line(checked.At(at), " = place < 0 ? place + ", size, " : place;");
  });
  return checked;
}

// Visits each element of `picked` with the element of `table` that the indices
// pair it with.
void ForEachPair(
    const Site& site, const View& table, const View& picked,
    absl::FunctionRef<void(const std::string&, const std::string&)> visit) {
  const auto axes = AttributesOf<GatherAttributes>(site.node);
  const int64_t axis = axes.axis;
  const View indices = CheckedIndices(site, table.shape[axis]);
  const int64_t own_axes = indices.rank() - axes.batch_axes;
  site.out.ForEach(picked.shape, [&](const Index& index) {
    const absl::Span<const std::string> at = index;
    const std::string place =
        indices.At(Join(at.first(axes.batch_axes), at.subspan(axis, own_axes)));
    visit(table.At(Join(Join(at.first(axis), {"(long)" + place}),
                        at.subspan(axis + own_axes))),
          picked.At(index));
  });
}

Views EmitRequire(const Site& site) {
  const View& holds = site.inputs[1];
  site.out.ForEach(holds.shape, [&](const Index& at) {
    site.out.ReturnIf(absl::StrCat("!", holds.At(at)),
                      AttributesOf<RequireAttributes>(site.node).of_indices
                          ? "bad_index"
                          : "bad_value");
  });
  return {site.inputs[0]};
}

// Exported code runs on no parallel device.
Views EmitComponentNumber(const Site& site) {
  return {View::Filled("0", site.types[0])};
}

Views EmitGather(const Site& site) {
  const View y = site.AllocateOutput();
  ForEachPair(site, site.inputs[0], y,
              [&](const std::string& from, const std::string& to) {
                site.out.Line(to, " = ", from, ";");
              });
  return {y};
}

void AddPairs(const Site& site, const View& table, const View& updates) {
  ForEachPair(site, table, updates,
              [&](const std::string& to, const std::string& from) {
                site.out.Line(to, " = ",
                              site.out.Call("Add", table.dtype, {to, from}),
                              ";");
              });
}

Views EmitScatterAdd(const Site& site) {
  const View y = site.ZeroedOutput();
  AddPairs(site, y, site.inputs[0]);
  return {y};
}

Views EmitAddAt(const Site& site) {
  const View y = site.out.Clone(site.inputs[0]);
  AddPairs(site, y, site.inputs[2]);
  return {y};
}

Views EmitSetAt(const Site& site) {
  const View y = site.out.Clone(site.inputs[0]);
  ForEachPair(site, y, site.inputs[2],
              [&](const std::string& to, const std::string& from) {
                site.out.Line(to, " = ", from, ";");
              });
  return {y};
}

Views EmitExtremumAt(const Site& site) {
  const auto attributes = AttributesOf<ExtremumAtAttributes>(site.node);
  const View y = attributes.include_self ? site.out.Clone(site.inputs[0])
                                         : EmitSetAt(site)[0];
  const char* const keep = attributes.is_max ? "Maximum" : "Minimum";
  ForEachPair(site, y, site.inputs[2],
              [&](const std::string& to, const std::string& from) {
                site.out.Line(to, " = ",
                              site.out.Call(keep, y.dtype, {to, from}), ";");
              });
  return {y};
}

Views EmitNormalizeIndices(const Site& site) {
  return {CheckedIndices(
      site, AttributesOf<NormalizeIndicesAttributes>(site.node).size)};
}

Views EmitScatterSources(const Site& site) {
  const View y = site.AllocateOutput();
  const int64_t size = y.shape.back();
  const View indices = CheckedIndices(site, size);
  site.out.ForEach(y.shape, [&](const Index& at) {
    site.out.Line(y.At(at), " = ", at.back(), ";");
  });
  site.out.ForEach(indices.shape, [&](const Index& at) {
    Index target = at;
    target.back() = "(long)" + indices.At(at);
    site.out.Line(y.At(target), " = ", size, " + ", at.back(), ";");
  });
  return {y};
}

}  // namespace

void AddArrayEmitters(Emitters& emitters) {
  emitters.insert({{&kReshape, EmitReshape},
                   {&kBroadcastTo, EmitBroadcast},
                   {&kFull, EmitBroadcast},
                   {&kTranspose, EmitTranspose},
                   {&kSlice, EmitSlice},
                   {&kUnslice, EmitUnslice},
                   {&kConcat, EmitConcat},
                   {&kGather, EmitGather},
                   {&kScatterAdd, EmitScatterAdd},
                   {&kAddAt, EmitAddAt},
                   {&kSetAt, EmitSetAt},
                   {&kExtremumAt, EmitExtremumAt},
                   {&kNormalizeIndices, EmitNormalizeIndices},
                   {&kRequire, EmitRequire},
                   {&kComponentNumber, EmitComponentNumber},
                   {&kScatterSources, EmitScatterSources}});
}

}  // namespace tapeflow::internal::c99
