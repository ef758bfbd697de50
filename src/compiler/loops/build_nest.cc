// A backward pass finds which elements of each value the outputs need, as
// functions of the point. A forward pass then computes each of them once.

#include "src/compiler/loops/build_nest.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>
#include <vector>

#include "src/compiler/loops/nest_writer.h"
#include "src/compiler/node_kinds.h"
#include "src/core/hash_map.h"
#include "src/core/host.h"
#include "src/graph/graph_index.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::loops {
namespace {

// A position along an axis: offset + scale × the counter of `loop`, or just the
// offset if `loop` is -1.
struct Coordinate {
  bool operator==(const Coordinate&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Coordinate& x) {
    return Hash::combine(std::move(hash), x.offset, x.scale * 8 + x.loop);
  }

  int64_t offset = 0;
  int64_t scale = 0;
  int loop = -1;
};
using Coordinates = absl::InlinedVector<Coordinate, 4>;

int64_t CeilOfRatio(int64_t a, int64_t b) {
  return a > 0 ? (a - 1) / b + 1 : a / b;
}

// The counters at which `at` is from 0 to size - 1.
Range RangeWithin(Coordinate at, int64_t size) {
  if (at.scale < 0) at = {size - 1 - at.offset, -at.scale, at.loop};
  return {CeilOfRatio(-at.offset, at.scale),
          CeilOfRatio(size - at.offset, at.scale)};
}

// Calls `visit` with `at` set to each position along `axes`.
template <class Visit>
void ForEachAlong(const Shape& shape, absl::Span<const int64_t> axes,
                  Coordinates at, const Visit& visit) {
  for (const int64_t axis : axes) at[axis] = {};
  while (true) {
    visit(at);
    size_t i = axes.size();
    while (i > 0 && ++at[axes[i - 1]].offset == shape[axes[i - 1]])
      at[axes[--i]].offset = 0;
    if (i == 0) return;
  }
}

class NestBuilder {
 public:
  NestBuilder(const Graph& region, absl::Span<const int32_t> buffers,
              Unrolling unrolling)
      : graph_(region),
        buffers_(buffers),
        unrolling_(unrolling),
        extents_(ExtentsOf(region, unrolling)),
        out_(extents_),
        demands_(region.values.size()),
        constants_(region.values.size(), -1),
        is_computed_(region.values.size()) {}

  Nest Build() && {
    for (const auto& [value, tensor] : graph_.captures) {
      uint64_t bits = 0;
      std::memcpy(&bits, As<HostHandle>(tensor).data(), SizeOf(tensor.dtype()));
      constants_[value] = out_.Constant(tensor.dtype(), bits);
    }
    for (const Node& node : graph_.nodes)
      is_computed_[node.outputs[0]] = !MayHeadRegion(node);
    known_.Reserve(graph_.nodes.size());
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (MayHeadRegion(node)) continue;
      if (buffers_[node.outputs[0]] >= 0) DemandAll(node);
      for (int32_t id = demands_[node.outputs[0]].first; id >= 0;
           id = elements_[id].next)
        FindSources(node, id);
    }
    for (const Node& node : graph_.nodes) {
      if (MayHeadRegion(node)) continue;
      for (int32_t id = demands_[node.outputs[0]].first; id >= 0;
           id = elements_[id].next) {
        elements_[id].result = Compute(node, id);
        if (elements_[id].is_written) Write(node, elements_[id]);
      }
    }
    return std::move(out_).Finish();
  }

 private:
  // An element of a value that some output needs.
  struct Element {
    ValueId value;
    int32_t index;  // Among `indices_`.
    int32_t next = -1;
    // Its operands are these entries of `sources_`.
    int32_t first_source = 0;
    int32_t end_source = 0;
    int32_t result = -1;
    bool is_written = false;
  };
  // The ends of the list of a value's elements.
  struct Demands {
    int32_t first = -1;
    int32_t last = -1;
  };

  static Dims ExtentsOf(const Graph& region, Unrolling unrolling) {
    const auto producer =
        std::ranges::find(region.nodes, region.outputs[0],
                          [](const Node& node) { return node.outputs[0]; });
    const Dims extents = unrolling.LongSizes(SpaceOf(region, *producer));
    return extents.empty() ? Dims{1} : extents;
  }

  const TensorType& TypeOf(ValueId value) const {
    return graph_.values[value].type;
  }

  int32_t Intern(const Coordinates& at) {
    return interned_.FindOrAdd(at, [&] {
      indices_.push_back(at);
      return static_cast<int32_t>(indices_.size() - 1);
    });
  }

  int32_t Demand(ValueId value, int32_t index) {
    return known_.FindOrAdd({value, index}, [&] {
      const auto id = static_cast<int32_t>(elements_.size());
      elements_.push_back({value, index});
      Demands& list = demands_[value];
      (list.last < 0 ? list.first : elements_[list.last].next) = id;
      return list.last = id;
    });
  }

  // The position in a reduction's output of the one `at` in its input.
  static Coordinates Reduced(const Node& node, Coordinates at) {
    const auto [axes, keep_dims] = AttributesOf<ReduceAttributes>(node);
    for (const int64_t axis : std::views::reverse(axes)) {
      at[axis] = {};
      if (!keep_dims) at.erase(at.begin() + axis);
    }
    return at;
  }

  void DemandAll(const Node& node) {
    const Shape& space = SpaceOf(graph_, node);
    const int64_t limit = unrolling_.ShortLimit(space);
    Coordinates point(space.size());
    Dims unrolled;
    int loop = 0;
    for (int64_t axis = 0; axis < std::ssize(space); ++axis) {
      if (space[axis] > limit) {
        point[axis] = {0, 1, loop++};
      } else {
        unrolled.push_back(axis);
      }
    }
    ForEachAlong(space, unrolled, point, [&](const Coordinates& at) {
      const int32_t id = Demand(
          node.outputs[0], Intern(node.op->reduction ? Reduced(node, at) : at));
      elements_[id].is_written = true;
    });
  }

  void AddSource(ValueId value, const Coordinates& at) {
    sources_.push_back(Demand(value, Intern(at)));
  }

  // Whether some point has `at` from 0 to size - 1.
  bool MayBeWithin(Coordinate at, int64_t size) const {
    if (at.loop < 0) return at.offset >= 0 && at.offset < size;
    const Range range = RangeWithin(at, size);
    return std::max<int64_t>(range.begin, 0) <
           std::min(range.end, extents_[at.loop]);
  }

  void FindSources(const Node& node, int32_t id) {
    const int32_t index = elements_[id].index;
    const Shape& shape = TypeOf(node.outputs[0]).shape;
    elements_[id].first_source = static_cast<int32_t>(sources_.size());
    if (IsMap(node) || node.op == &kBroadcastTo) {
      for (const ValueId input : node.inputs) {
        const Shape& own = TypeOf(input).shape;
        if (own == shape) {
          sources_.push_back(Demand(input, index));
          continue;
        }
        Coordinates at(indices_[index].end() - own.size(),
                       indices_[index].end());
        for (int64_t axis = 0; axis < std::ssize(at); ++axis) {
          if (own[axis] == 1) at[axis] = {};
        }
        AddSource(input, at);
      }
    } else if (node.op->reduction) {
      FindTerms(node, indices_[index]);
    } else {
      FindMoved(node, shape, indices_[index]);
    }
    elements_[id].end_source = static_cast<int32_t>(sources_.size());
  }

  // The terms along the short axes. The long ones stay loops.
  void FindTerms(const Node& node, Coordinates at) {
    const auto [axes, keep_dims] = AttributesOf<ReduceAttributes>(node);
    const Shape& space = SpaceOf(graph_, node);
    const int64_t limit = unrolling_.ShortLimit(space);
    Dims unrolled;
    for (const int64_t axis : axes) {
      if (!keep_dims) at.insert(at.begin() + axis, Coordinate());
      if (space[axis] <= limit) {
        unrolled.push_back(axis);
        continue;
      }
      at[axis] = {0, 1,
                  static_cast<int>(std::count_if(
                      space.begin(), space.begin() + axis,
                      [&](int64_t size) { return size > limit; }))};
    }
    ForEachAlong(space, unrolled, at, [&](const Coordinates& term) {
      AddSource(node.inputs[0], term);
    });
  }

  void FindMoved(const Node& node, const Shape& shape, Coordinates at) {
    const ValueId input = node.inputs[0];
    const Shape& own = TypeOf(input).shape;
    if (node.op == &kTranspose) {
      Coordinates moved(at.size());
      const auto order = AttributesOf<TransposeAttributes>(node).permutation;
      for (size_t axis = 0; axis < at.size(); ++axis)
        moved[order[axis]] = at[axis];
      AddSource(input, moved);
    } else if (node.op == &kReshape) {
      if (!KeepsAxes(own, shape)) return;
      Coordinates moved(own.size());
      for (int64_t axis = 0, from = 0; axis < std::ssize(own); ++axis) {
        if (own[axis] == 1) continue;
        while (shape[from] == 1) ++from;
        moved[axis] = at[from++];
      }
      AddSource(input, moved);
    } else if (node.op == &kSlice) {
      const auto [axis, start, step] = AttributesOf<StridedPlaces>(node);
      // The step of a slice of one element may be any number at all.
      at[axis] = shape[axis] == 1
                     ? Coordinate{start}
                     : Coordinate{start + step * at[axis].offset,
                                  step * at[axis].scale, at[axis].loop};
      AddSource(input, at);
    } else {
      const int64_t axis = JoinedAxis(node);
      if (node.op == &kUnslice)
        at[axis].offset -= AttributesOf<StridedPlaces>(node).start;
      for (const ValueId part : node.inputs) {
        const int64_t size = TypeOf(part).shape[axis];
        if (MayBeWithin(at[axis], size)) AddSource(part, at);
        at[axis].offset -= size;
      }
    }
  }

  Access AccessOf(ValueId value, const Shape& shape,
                  const Coordinates& at) const {
    Access access = {.buffer = buffers_[value]};
    int64_t stride = 1;
    for (int64_t axis = std::ssize(at) - 1; axis >= 0; --axis) {
      // Such a position is reached only in a part of a join that is not taken.
      if (shape[axis] == 1) continue;
      access.offset += stride * at[axis].offset;
      if (at[axis].loop >= 0) {
        access.strides[at[axis].loop] = stride * at[axis].scale;
        access.bounds[at[axis].loop] = RangeWithin(at[axis], shape[axis]);
      }
      stride *= shape[axis];
    }
    return access;
  }

  int32_t Read(ValueId value, const Shape& shape, int32_t index) {
    if (constants_[value] >= 0) return constants_[value];
    return out_.Load(TypeOf(value).dtype,
                     AccessOf(value, shape, indices_[index]));
  }

  int32_t ResultOf(int32_t source) {
    Element& element = elements_[sources_[source]];
    if (element.result < 0 && !is_computed_[element.value])
      element.result =
          Read(element.value, TypeOf(element.value).shape, element.index);
    return element.result;
  }

  int32_t Compute(const Node& node, int32_t id) {
    const Element element = elements_[id];
    const TensorType& type = TypeOf(element.value);
    if (IsMap(node)) {
      std::array<int32_t, 3> operands = {-1, -1, -1};
      for (int i = 0; i < std::ssize(node.inputs); ++i)
        operands[i] = ResultOf(element.first_source + i);
      return out_.Apply(*node.op, type.dtype, operands);
    }
    if (node.op->reduction) {
      const int32_t result = Combine(CombinerOf(node, type.dtype), type.dtype,
                                     element.first_source, element.end_source);
      // A sum starts from +0, so it is never -0. A total starts so in memory.
      return node.op == &kSum && !IsTotal(node)
                 ? out_.Apply(DefOf<formula::Add>(), type.dtype,
                              {result, out_.Constant(type.dtype, 0), -1})
                 : result;
    }
    if (node.op == &kConcat || node.op == &kUnslice)
      return Choose(node, element);
    return element.first_source < element.end_source
               ? ResultOf(element.first_source)
               : Read(node.inputs[0], type.shape, element.index);
  }

  // Whether the node reduces along a loop.
  bool IsTotal(const Node& node) const {
    const Shape& space = SpaceOf(graph_, node);
    return node.op->reduction &&
           std::ranges::any_of(
               AttributesOf<ReduceAttributes>(node).axes, [&](int64_t axis) {
                 return space[axis] > unrolling_.ShortLimit(space);
               });
  }

  // In pairs, so that the chain of dependent instructions is short.
  int32_t Combine(const OpDef& op, DType dtype, int32_t first, int32_t end) {
    if (end - first == 1) return ResultOf(first);
    const int32_t middle = first + (end - first + 1) / 2;
    const int32_t left = Combine(op, dtype, first, middle);
    return out_.Apply(op, dtype, {left, Combine(op, dtype, middle, end), -1});
  }

  // The part of a join that the point is in.
  int32_t Choose(const Node& node, const Element& element) {
    const DType dtype = TypeOf(element.value).dtype;
    const int64_t axis = JoinedAxis(node);
    int32_t source = element.first_source;
    int32_t result = node.op == &kUnslice || source == element.end_source
                         ? out_.Padding(dtype)
                         : ResultOf(source++);
    for (; source < element.end_source; ++source) {
      const Element& part = elements_[sources_[source]];
      const Coordinate at = indices_[part.index][axis];
      PerLoop<Range> bounds = {};
      if (at.loop >= 0)
        bounds[at.loop] = RangeWithin(at, TypeOf(part.value).shape[axis]);
      const int32_t is_inside = out_.Inside(bounds);
      result = out_.Apply(kWhere, dtype, {is_inside, ResultOf(source), result});
    }
    return result;
  }

  void Write(const Node& node, const Element& element) {
    const TensorType& type = TypeOf(element.value);
    Access access =
        AccessOf(element.value, type.shape, indices_[element.index]);
    access.bounds = {};
    out_.Write(access, element.result,
               IsTotal(node) ? &CombinerOf(node, type.dtype) : nullptr);
  }

  static const OpDef& CombinerOf(const Node& node, DType dtype) {
    if (node.op == &kSum) return DefOf<formula::Add>();
    if (dtype == DType::kBool)
      return node.op == &kMax ? DefOf<formula::LogicalOr>()
                              : DefOf<formula::LogicalAnd>();
    return node.op == &kMax ? DefOf<formula::Maximum>()
                            : DefOf<formula::Minimum>();
  }

  const Graph& graph_;
  const absl::Span<const int32_t> buffers_;
  const Unrolling unrolling_;
  const Dims extents_;
  NestWriter out_;
  std::vector<Coordinates> indices_;
  FlatMap<Coordinates, int32_t> interned_;
  std::vector<Element> elements_;
  FlatMap<std::pair<ValueId, int32_t>, int32_t> known_;
  std::vector<int32_t> sources_;
  // For each value.
  std::vector<Demands> demands_;
  std::vector<int32_t> constants_;
  std::vector<bool> is_computed_;
};

}  // namespace

const Shape& SpaceOf(const Graph& graph, const Graph::Node& node) {
  return graph.values[node.op->reduction ? node.inputs[0] : node.outputs[0]]
      .type.shape;
}

bool KeepsAxes(const Shape& from, const Shape& to) {
  return Unrolling().LongSizes(from) == Unrolling().LongSizes(to);
}

Nest BuildNest(const Graph& region, absl::Span<const int32_t> buffers,
               Unrolling unrolling) {
  return NestBuilder(region, buffers, unrolling).Build();
}

}  // namespace tapeflow::internal::loops
