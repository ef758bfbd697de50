// The ops that move elements: views, joins and indexing.

#include "absl/strings/str_cat.h"
#include "src/backends/c99/emit.h"
#include "src/ops/checks.h"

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
  return {site.inputs[0].Transposed(site.attribute<Dims>(0))};
}

// The part of `whole` that the op's axis, start and step pick.
View PartOf(const Site& site, const View& whole, const Shape& part) {
  const int64_t axis = site.attribute<int64_t>(0);
  return whole.Sliced(axis, site.attribute<int64_t>(1),
                      site.attribute<int64_t>(2), part[axis]);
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
  const int64_t axis = site.attribute<int64_t>(0);
  const View y = site.AllocateOutput();
  int64_t start = 0;
  for (const View& part : site.inputs) {
    site.out.Copy(y.Sliced(axis, start, 1, part.shape[axis]), part);
    start += part.shape[axis];
  }
  return {y};
}

// The op's last input as int64 from 0 to size - 1.
View CheckedIndices(const Site& site, int64_t size) {
  const View& given = site.inputs.back();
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
  const int64_t axis = site.attribute<int64_t>(0);
  const int64_t batch_axes = site.attribute<int64_t>(1);
  const View indices = CheckedIndices(site, table.shape[axis]);
  const int64_t own_axes = indices.rank() - batch_axes;
  site.out.ForEach(picked.shape, [&](const Index& index) {
    const absl::Span<const std::string> at = index;
    const std::string place =
        indices.At(Join(at.first(batch_axes), at.subspan(axis, own_axes)));
    visit(table.At(Join(Join(at.first(axis), {"(long)" + place}),
                        at.subspan(axis + own_axes))),
          picked.At(index));
  });
}

Views EmitRequire(const Site& site) {
  const View& holds = site.inputs[1];
  site.out.ForEach(holds.shape, [&](const Index& at) {
    site.out.ReturnIf(absl::StrCat("!", holds.At(at)),
                      site.attribute<bool>(2) ? "bad_index" : "bad_value");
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

Views EmitScatterAdd(const Site& site) {
  const View y = site.ZeroedOutput();
  ForEachPair(site, y, site.inputs[0],
              [&](const std::string& to, const std::string& from) {
                site.out.Line(to, " = ",
                              site.out.Call("Add", y.dtype, {to, from}), ";");
              });
  return {y};
}

Views EmitNormalizeIndices(const Site& site) {
  return {CheckedIndices(site, site.attribute<int64_t>(0))};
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
  emitters.insert({{"Reshape", EmitReshape},
                   {"BroadcastTo", EmitBroadcast},
                   {"Full", EmitBroadcast},
                   {"Transpose", EmitTranspose},
                   {"Slice", EmitSlice},
                   {"Unslice", EmitUnslice},
                   {"Concat", EmitConcat},
                   {"Gather", EmitGather},
                   {"ScatterAdd", EmitScatterAdd},
                   {"NormalizeIndices", EmitNormalizeIndices},
                   {"Require", EmitRequire},
                   {"ComponentNumber", EmitComponentNumber},
                   {"ScatterSources", EmitScatterSources}});
}

}  // namespace tapeflow::internal::c99
