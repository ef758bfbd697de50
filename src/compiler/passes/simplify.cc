#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

bool IsConstant(const Tensor& x) {
  return x.handle().level() == 0 && !x.handle().assignable();
}

// A constant without the axes along which it repeats itself. One that is large
// and dense is not read, and a small one is made dense.
Tensor WithoutRepeats(const Tensor& x) {
  constexpr int64_t kMaxReadBytes = 1 << 20;
  if (x.size() <= 1) return x;
  const auto& host = As<HostHandle>(x);
  for (int64_t axis = 0; !host.dense() && axis < x.rank(); ++axis) {
    if (host.strides()[axis] == 0 && x.shape()[axis] > 1)
      return WithoutRepeats(SliceCount(x, axis, 0, 1, 1));
  }
  if (BytesOf(x.type()) > kMaxReadBytes) return x;
  if (!host.dense()) return WithoutRepeats(Compact(x));
  const int64_t bytes = SizeOf(x.dtype());
  return std::memcmp(host.data(), host.data() + bytes,
                     (x.size() - 1) * bytes) == 0
             ? CopyOf(x.dtype(), host.data(), 1, {})
             : x;
}

// Whether `x` is a constant that holds only `number`. It tells 0 from -0.
bool IsNumber(const Tensor& x, double number) {
  if (!IsConstant(x) || x.size() != 1 || !IsFloating(x.dtype())) return false;
  const double value = VisitFloating(x.dtype(), [&]<class T>(T) -> double {
    return *reinterpret_cast<const T*>(As<HostHandle>(x).data());
  });
  return value == number && std::signbit(value) == std::signbit(number);
}

// What is known of a value.
struct Facts {
  Tensor unbroadcast;  // A smaller tensor that broadcasts to it.
  Tensor negative;     // That smaller tensor is minus this.
  Tensor transposed;   // It is this with the last two axes swapped.
  // It is a sum of Unslices along this axis, of so many places in all.
  int64_t padded_axis = -1;
  int64_t padded_places = 0;
};

class Simplifier {
 public:
  explicit Simplifier(const Graph& graph)
      : rewriter_(graph), facts_(graph.values.size()) {}

  Graph Run() {
    return rewriter_.Run([&](const Node& node) {
      if (node.outputs.size() != 1) return rewriter_.Copy(node);
      const Tensor simpler = Visit(node);
      if (!simpler.defined()) return rewriter_.Copy(node);
      rewriter_[node.outputs[0]] =
          BroadcastTo(simpler, rewriter_.shape(node.outputs[0]));
      if (!IsConstant(simpler)) facts_[node.outputs[0]].unbroadcast = simpler;
    });
  }

 private:
  // The node's output, or a tensor that broadcasts to it; undefined to keep the
  // node.
  Tensor Visit(const Node& node) {
    if (IsMap(node)) return VisitMap(node);
    if (IsProduct(node)) return FoldTransposes(node);
    if (node.op == &kSlice) return VisitSlice(node);
    if (node.op == &kBroadcastTo) return Unbroadcast(node.inputs[0]);
    if (node.op == &kConcat && node.inputs.size() == 1)
      return rewriter_[node.inputs[0]];
    Facts& facts = facts_[node.outputs[0]];
    if (node.op == &kUnslice) {
      const StridedPlaces places = AttributesOf<UnsliceAttributes>(node).places;
      if (places.step != 1) return {};
      facts.padded_axis = places.axis;
      facts.padded_places = rewriter_.shape(node.inputs[0])[places.axis];
    }
    if (node.op == &kTranspose &&
        SwapsLastTwo(AttributesOf<TransposeAttributes>(node).permutation)) {
      facts.transposed = rewriter_[node.inputs[0]];
      return facts_[node.inputs[0]].transposed;
    }
    if (node.op == &kReshape) {
      ValueId source = node.inputs[0];
      if (Unbroadcast(source).rank() == 0) return Unbroadcast(source);
      const Node* producer = rewriter_.producer(source);
      if (producer != nullptr && producer->op == &kReshape)
        source = producer->inputs[0];
      return Reshape(rewriter_[source], rewriter_.shape(node.outputs[0]));
    }
    return {};
  }

  const Tensor& Unbroadcast(ValueId value) {
    Tensor& unbroadcast = facts_[value].unbroadcast;
    if (!unbroadcast.defined())
      unbroadcast = IsConstant(rewriter_[value])
                        ? WithoutRepeats(rewriter_[value])
                        : rewriter_[value];
    return unbroadcast;
  }

  // Works on the operands before they are broadcast.
  Tensor VisitMap(const Node& node) {
    if (Is<formula::Neg>(node)) {
      facts_[node.outputs[0]].negative = Unbroadcast(node.inputs[0]);
      if (const Tensor& twice = facts_[node.inputs[0]].negative;
          twice.defined())
        return twice;
    }
    if (node.inputs.size() == 2) {
      if (Tensor simpler = VisitBinary(node); simpler.defined()) return simpler;
    }
    InputList operands;
    for (const ValueId input : node.inputs)
      operands.push_back(&Unbroadcast(input));
    return Apply(*node.op, operands, node.attributes);
  }

  Tensor VisitBinary(const Node& node) {
    const Tensor& a = Unbroadcast(node.inputs[0]);
    const Tensor& b = Unbroadcast(node.inputs[1]);
    const Tensor& minus_a = facts_[node.inputs[0]].negative;
    const Tensor& minus_b = facts_[node.inputs[1]].negative;
    const auto same_as = [&](size_t input) {
      facts_[node.outputs[0]].negative = facts_[node.inputs[input]].negative;
      return Unbroadcast(node.inputs[input]);
    };
    if (Is<formula::ChainMul>(node) && (IsNumber(a, 0) || IsNumber(b, 0)))
      return Zeros({}, a.dtype());
    if (Is<formula::Mul>(node) || Is<formula::ChainMul>(node)) {
      if (IsNumber(a, 1)) return same_as(1);
      if (IsNumber(b, 1)) return same_as(0);
    }
    if (Is<formula::Mul>(node) && node.inputs[0] == node.inputs[1])
      return Square(a);
    if (Is<formula::Div>(node) && IsNumber(b, 1)) return same_as(0);
    // x + 0 is not x, for an x of -0.
    if (Is<formula::Sub>(node) && IsNumber(b, 0)) return same_as(0);
    if (Is<formula::Sub>(node) && minus_b.defined()) return a + minus_b;
    if (!Is<formula::Add>(node)) return {};
    // The sums of a scatter start from +0, so none is -0.
    const Node* second = rewriter_.producer(node.inputs[1]);
    if (IsNumber(a, 0) && second != nullptr && second->op == &kScatterAdd)
      return same_as(1);
    if (minus_b.defined()) return a - minus_b;
    if (minus_a.defined()) return b - minus_a;
    if (Tensor sum = AddToExtremumGradient(node); sum.defined()) return sum;
    return JoinPadded(node);
  }

  // The gradient of an extremum is mostly zeros, which need not be stored.
  Tensor AddToExtremumGradient(const Node& add) {
    for (const int side : {0, 1}) {
      const Node* shares = rewriter_.producer(add.inputs[side]);
      const Tensor& other = rewriter_[add.inputs[1 - side]];
      if (shares == nullptr || shares->op != &kShareAmongTies ||
          shares->inputs.size() != 3 ||
          !rewriter_.has_one_use(add.inputs[side]) ||
          other.shape() != rewriter_.shape(add.inputs[side]))
        continue;
      InputList inputs;
      for (const ValueId input : shares->inputs)
        inputs.push_back(&rewriter_[input]);
      inputs.push_back(&other);
      return Apply(kShareAmongTies, inputs, shares->attributes);
    }
    return {};
  }

  // The gradients of slices that tile an axis add up to their concatenation.
  Tensor JoinPadded(const Node& add) {
    const Facts& a = facts_[add.inputs[0]];
    const Facts& b = facts_[add.inputs[1]];
    const int64_t axis = a.padded_axis;
    if (axis < 0 || b.padded_axis != axis ||
        rewriter_.shape(add.inputs[0]) != rewriter_.shape(add.inputs[1]))
      return {};
    const int64_t size = rewriter_.shape(add.outputs[0])[axis];
    const int64_t places = a.padded_places + b.padded_places;
    if (a.padded_places == 0 || b.padded_places == 0 || places > size)
      return {};
    if (places < size) {
      facts_[add.outputs[0]].padded_axis = axis;
      facts_[add.outputs[0]].padded_places = places;
      return {};
    }
    std::vector<std::pair<int64_t, ValueId>> pieces;
    for (std::vector<const Node*> pending = {&add}; !pending.empty();) {
      const Node& node = *pending.back();
      pending.pop_back();
      if (node.op == &kUnslice) {
        pieces.emplace_back(AttributesOf<UnsliceAttributes>(node).places.start,
                            node.inputs[0]);
      } else {
        for (const ValueId input : node.inputs)
          pending.push_back(rewriter_.producer(input));
      }
    }
    std::ranges::sort(pieces);
    std::vector<Tensor> parts;
    int64_t next = 0;
    for (const auto& [start, part] : pieces) {
      if (start != next) return {};
      parts.push_back(rewriter_[part]);
      next += parts.back().shape()[axis];
    }
    return Concat(parts, axis);
  }

  static bool SwapsLastTwo(absl::Span<const int64_t> permutation) {
    const int64_t rank = std::ssize(permutation);
    return rank >= 2 && permutation[rank - 2] == rank - 1 &&
           permutation[rank - 1] == rank - 2 &&
           std::is_sorted(permutation.begin(), permutation.end() - 2);
  }

  Tensor FoldTransposes(const Node& product) {
    const Tensor& a = facts_[product.inputs[0]].transposed;
    const Tensor& b = facts_[product.inputs[1]].transposed;
    return Apply(*product.op,
                 {a.defined() ? &a : &rewriter_[product.inputs[0]],
                  b.defined() ? &b : &rewriter_[product.inputs[1]]},
                 ToList(MatMulOptions{TransposesA(product) != a.defined(),
                                      TransposesB(product) != b.defined()}));
  }

  Tensor VisitSlice(const Node& slice) {
    const ValueId whole = slice.inputs[0];
    const auto attributes = AttributesOf<SliceAttributes>(slice);
    const auto [axis, start, step] = attributes.places;
    const int64_t count = attributes.count;
    if (step == 1 && count == rewriter_.shape(whole)[axis])
      return rewriter_[whole];
    if (Unbroadcast(whole).rank() == 0) return Unbroadcast(whole);
    const Node* producer = rewriter_.producer(whole);
    if (producer == nullptr) return {};
    // The columns of a product that nothing reads need not be computed.
    if (IsProduct(*producer) && rewriter_.has_one_use(whole) &&
        rewriter_.shape(whole).size() == 2 && axis == 1) {
      const Tensor columns =
          SliceCount(rewriter_[producer->inputs[1]],
                     TransposesB(*producer) ? 0 : 1, start, step, count);
      return Apply(*producer->op, {&rewriter_[producer->inputs[0]], &columns},
                   producer->attributes);
    }
    // Equal parts, as in a stack, are found without a search.
    if (producer->op == &kConcat &&
        AttributesOf<ConcatAttributes>(*producer).axis == axis && step == 1 &&
        count > 0 && start % count == 0 && PartSize(*producer) == count) {
      return rewriter_[producer->inputs[start / count]];
    }
    return {};
  }

  // The size of each part of a Concat along its axis, or 0 if they differ.
  int64_t PartSize(const Node& concat) {
    const auto [entry, is_new] = part_sizes_.try_emplace(&concat);
    if (!is_new) return entry->second;
    const auto size_of = [&](ValueId part) {
      return rewriter_.shape(part)[AttributesOf<ConcatAttributes>(concat).axis];
    };
    const int64_t size = size_of(concat.inputs[0]);
    const bool are_equal = std::ranges::count(concat.inputs, size, size_of) ==
                           std::ssize(concat.inputs);
    return entry->second = are_equal ? size : 0;
  }

  Rewriter rewriter_;
  std::vector<Facts> facts_;
  std::map<const Node*, int64_t> part_sizes_;
};

}  // namespace

Graph Simplify(const Graph& graph) { return Simplifier(graph).Run(); }

}  // namespace tapeflow::internal
