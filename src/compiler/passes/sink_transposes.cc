// A network that is written with its channels first has a transpose on each
// side of every convolution and pooling. The ops between two of those can as
// well work with the channels last, and the transposes then meet and cancel.

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// The value Transpose(base, order).
struct Permuted {
  Tensor Value() const {
    return std::ranges::is_sorted(order) ? base : Transpose(base, order);
  }

  Tensor base;
  Dims order;
  // Whether `base` has the layout that windows read and write.
  bool is_image = false;
};

class TransposeSinker {
 public:
  explicit TransposeSinker(const Graph& graph)
      : rewriter_(graph), forms_(graph.values.size()) {}

  Graph Run() {
    return rewriter_.Run([&](const Node& node) {
      Permuted form = node.outputs.size() == 1 ? Visit(node) : Permuted();
      if (!form.base.defined()) return rewriter_.Copy(node);
      rewriter_[node.outputs[0]] = form.Value();
      forms_[node.outputs[0]] = std::move(form);
    });
  }

 private:
  // The base is undefined if the node is to stay as it is.
  Permuted Visit(const Node& node) {
    if (node.op == &kTranspose) {
      Permuted form = FormOf(node.inputs[0]);
      const Dims inner = form.order;
      form.order.clear();
      for (const int64_t axis :
           AttributesOf<TransposeAttributes>(node).permutation)
        form.order.push_back(inner[axis]);
      return form;
    }
    const Shape& shape = rewriter_.shape(node.outputs[0]);
    if (SlidesWindow(node) && node.op != &kConvolutionOps[kConvKernel]) {
      rewriter_.Copy(node);
      return {rewriter_[node.outputs[0]], AllAxes(std::ssize(shape)), true};
    }
    const Dims order = OrderOfLargestImage(node);
    if (order.empty()) return {};
    if (node.op == &kSum || node.op == &kMax || node.op == &kMin)
      return Reduce(node);
    const bool is_along_axis =
        node.op == &kConcat || node.op == &kSlice || node.op == &kUnslice;
    const bool takes_indices =
        (node.op == &kGather || node.op == &kScatterAdd) &&
        rewriter_.shape(node.inputs[1]).size() == 1 &&
        AttributesOf<GatherAttributes>(node).batch_axes == 0;
    if (order.size() != shape.size() ||
        (!IsMap(node) && !is_along_axis && !takes_indices))
      return {};
    std::vector<Tensor> operands = rewriter_.InputsOf(node);
    for (size_t i = 0; i < (takes_indices ? 1 : operands.size()); ++i)
      operands[i] = BaseFor(node.inputs[i], order);
    // The axis is the first attribute of each op that has one.
    std::vector<Attribute> attributes = node.attributes;
    if (!IsMap(node)) attributes[0] = order[std::get<int64_t>(attributes[0])];
    return {Apply(*node.op, Borrow(operands), attributes), order, true};
  }

  Permuted FormOf(ValueId value) {
    if (forms_[value].base.defined()) return forms_[value];
    return {rewriter_[value], AllAxes(std::ssize(rewriter_.shape(value)))};
  }

  // Empty if no input is an image, or if a map has a larger input that is not.
  Dims OrderOfLargestImage(const Node& node) const {
    Dims order;
    int64_t most =
        IsMap(node) ? rewriter_.shape(node.outputs[0]).num_elements() - 1 : -1;
    for (const ValueId input : node.inputs) {
      const int64_t size = rewriter_.shape(input).num_elements();
      if (!forms_[input].is_image || size <= most) continue;
      most = size;
      order = forms_[input].order;
    }
    return order;
  }

  // The tensor whose transpose by `order` broadcasts as `value` does.
  Tensor BaseFor(ValueId value, const Dims& order) {
    Permuted form = FormOf(value);
    if (form.order.empty() || std::ranges::is_sorted(order))
      return rewriter_[value];
    if (form.order.size() < order.size()) {
      Dims dims = DimsOf(rewriter_.shape(value));
      dims.insert(dims.begin(), order.size() - dims.size(), 1);
      form = {Reshape(rewriter_[value], dims), AllAxes(std::ssize(order))};
    }
    const Dims own = form.order;
    for (size_t axis = 0; axis < order.size(); ++axis)
      form.order[order[axis]] = own[axis];
    return form.Value();
  }

  Permuted Reduce(const Node& node) {
    Permuted form = FormOf(node.inputs[0]);
    const auto [given, keep_dims] = AttributesOf<ReduceAttributes>(node);
    Dims axes;
    for (const int64_t axis : given) axes.push_back(form.order[axis]);
    std::ranges::sort(axes);
    form.base = Apply(*node.op, {&form.base},
                      ToList(ReduceAttributes{axes, keep_dims}));
    if (keep_dims) return form;
    Dims order;
    for (const int64_t axis : form.order) {
      if (!std::ranges::binary_search(axes, axis))
        order.push_back(axis -
                        (std::ranges::lower_bound(axes, axis) - axes.begin()));
    }
    return {form.base, order};
  }

  Rewriter rewriter_;
  std::vector<Permuted> forms_;
};

}  // namespace

Graph SinkTransposes(const Graph& graph) {
  return TransposeSinker(graph).Run();
}

}  // namespace tapeflow::internal
