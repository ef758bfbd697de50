// The gradient of a Gather is a ScatterAdd into zeros. Two of them add up to
// one. And x ± c g, for such a g and a finite constant c, differs from x only
// in the rows of g. Those rows are computed just as the whole would have been,
// from the sums of their repeated updates.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/ops/array/scatter.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

bool IsFiniteConstant(const Tensor& x) {
  if (x.handle().level() != 0 || x.handle().assignable() || x.size() != 1 ||
      !IsFloating(x.dtype()))
    return false;
  return VisitFloating(x.dtype(), [&]<class T>(T) {
    return std::isfinite(*reinterpret_cast<const T*>(As<HostHandle>(x).data()));
  });
}

class SparseGradients {
 public:
  explicit SparseGradients(const Graph& graph)
      : rewriter_(graph), sparse_(graph.values.size()) {}

  // Each node is copied, and a copy that goes unused is removed as dead.
  Graph Run() {
    return rewriter_.Run([&](const Node& node) {
      rewriter_.Copy(node);
      if (node.op == &kScatterAdd) VisitScatter(node);
      if (Is<formula::Add>(node) || Is<formula::Sub>(node)) VisitSum(node);
      if (Is<formula::Mul>(node) || Is<formula::Neg>(node)) VisitScaling(node);
    });
  }

 private:
  struct Sparse {
    SparseRows rows;
    // Each entry of a repeated index has the row's whole value, and not a term.
    bool is_summed = false;
  };

  // Null unless the value is sparse, and nothing but `node` needs it.
  const Sparse* SparseInput(const Node& node, size_t i) const {
    const ValueId input = node.inputs[i];
    return sparse_[input].rows.defined() && rewriter_.has_one_use(input) &&
                   rewriter_.shape(input) == rewriter_.shape(node.outputs[0])
               ? &sparse_[input]
               : nullptr;
  }

  // The whole value of each entry's row.
  static Tensor Summed(const Sparse& sparse, int64_t size) {
    const auto& [indices, values] = sparse.rows;
    if (sparse.is_summed || indices.size() <= 1) return values;
    const Tensor last = Apply(kLastOccurrence, {&indices}, {size});
    return Gather(BatchScatterAdd(values, last, 0, 0, indices.size()), last);
  }

  // The indices are checked here, so that a bad one fails in its turn.
  void VisitScatter(const Node& node) {
    const auto [axes, size] = AttributesOf<ScatterAddAttributes>(node);
    const TensorType& type = rewriter_.type(node.outputs[0]);
    const Tensor& indices = rewriter_[node.inputs[1]];
    if (axes.axis != 0 || !StaysSparse(type, indices.size())) return;
    Dims dims = DimsOf(type.shape);
    dims[0] = indices.size();
    sparse_[node.outputs[0]].rows = {
        Reshape(Apply(kNormalizeIndices, {&indices}, {size, node.op->name}),
                {indices.size()}),
        Reshape(rewriter_[node.inputs[0]], dims)};
  }

  void VisitScaling(const Node& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Sparse* sparse = SparseInput(node, i);
      std::vector<Tensor> inputs = rewriter_.InputsOf(node);
      if (sparse == nullptr ||
          (inputs.size() == 2 && !IsFiniteConstant(inputs[1 - i])))
        continue;
      inputs[i] = Summed(*sparse, rewriter_.shape(node.outputs[0])[0]);
      sparse_[node.outputs[0]] = {
          {sparse->rows.indices, Apply(*node.op, Borrow(inputs))}, true};
    }
  }

  void VisitSum(const Node& node) {
    const ValueId sum = node.outputs[0];
    const bool adds = Is<formula::Add>(node);
    const Sparse* a = adds ? SparseInput(node, 0) : nullptr;
    const Sparse* b = SparseInput(node, 1);
    if (a == nullptr && b == nullptr) return;
    const int64_t size = rewriter_.shape(sum)[0];
    if (a != nullptr && b != nullptr && !a->is_summed && !b->is_summed) {
      const SparseRows both = JoinRows(a->rows, b->rows);
      rewriter_[sum] = BatchScatterAdd(both.values, both.indices, 0, 0, size);
      if (StaysSparse(rewriter_.type(sum), both.indices.size()))
        sparse_[sum].rows = both;
      return;
    }
    const Sparse& sparse = b != nullptr ? *b : *a;
    const Tensor& dense = rewriter_[node.inputs[b != nullptr ? 0 : 1]];
    if (dense.shape() != rewriter_.shape(sum)) return;
    const Tensor& indices = sparse.rows.indices;
    const Tensor old_rows = Gather(dense, indices);
    const Tensor terms = Summed(sparse, size);
    const Tensor new_rows = Apply(*node.op, {&old_rows, &terms});
    rewriter_[sum] = Apply(kSetAt, {&dense, &indices, &new_rows}, {.axis = 0});
  }

  Rewriter rewriter_;
  std::vector<Sparse> sparse_;
};

}  // namespace

Graph KeepGradientsSparse(Graph graph) {
  const auto is_sparse = [&](const Node& node) {
    return node.op == &kScatterAdd &&
           StaysSparse(graph.values[node.outputs[0]].type,
                       graph.values[node.inputs[1]].type.shape.num_elements());
  };
  if (std::ranges::none_of(graph.nodes, is_sparse)) return graph;
  return SparseGradients(graph).Run();
}

}  // namespace tapeflow::internal
