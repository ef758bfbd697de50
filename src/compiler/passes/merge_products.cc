// A loop over a sequence makes many small products with one weight. Each of
// them moves the whole weight, or its gradient, through the cache for a few
// rows of work.

#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/compiler/schedule/region_ops.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// A product with more rows than this is efficient by itself.
constexpr int64_t kFewRows = 48;
// Up to this many rows, a product only streams its weight past them.
constexpr int64_t kStreamedRows = 4;
// How many products repay a transposed copy of their weight.
constexpr size_t kUsesToTranspose = 3;
// The copy of a constant is made while compiling, and is kept with the graph.
// This bounds the bytes of all such copies.
constexpr int64_t kMaxTransposedConstants = int64_t{1} << 20;

class ProductMerger {
 public:
  explicit ProductMerger(const Graph& graph) : rewriter_(graph) {
    for (const Node& node : graph.nodes) {
      if (IsMatrixProduct(node) && !TransposesA(node))
        sharing_[KeyOf(node)].push_back(&node);
    }
  }

  Graph Run() {
    return rewriter_.Run([&](const Node& node) {
      if (node.outputs.size() == 1 && rewriter_[node.outputs[0]].defined())
        return;
      if (IsMatrixProduct(node) && !TransposesA(node))
        return VisitProduct(node);
      if (Is<formula::Add>(node) &&
          rewriter_.shape(node.outputs[0]).size() == 2 &&
          !IsInnerSum(node.outputs[0]) && MergeSum(node))
        return;
      rewriter_.Copy(node);
    });
  }

 private:
  using Key = std::tuple<const OpDef*, ValueId, bool, DType>;

  Key KeyOf(const Node& product) const {
    return {product.op, product.inputs[1], TransposesB(product),
            rewriter_.type(product.inputs[0]).dtype};
  }

  bool IsMatrixProduct(const Node& node) const {
    return IsProduct(node) && rewriter_.shape(node.outputs[0]).size() == 2;
  }

  // With an epilogue, each block of rows is a product of its own.
  bool MayRunInManyBlocks(const Node& product) const {
    constexpr int64_t kManyBlocks = 8;
    const TensorType& type = rewriter_.type(product.outputs[0]);
    const int64_t rows =
        FusedProductRows(type, rewriter_.type(product.inputs[1]));
    return rows > 0 && type.shape[0] >= kManyBlocks * rows;
  }

  // Whether `value` is there already, after making any views that lead to it.
  bool MakeAvailable(ValueId value, int depth = 0) {
    constexpr int kMaxViews = 32;
    if (rewriter_[value].defined()) return true;
    const Node& producer = *rewriter_.producer(value);
    if (!IsView(producer) || depth == kMaxViews ||
        !MakeAvailable(producer.inputs[0], depth + 1))
      return false;
    rewriter_.Copy(producer);
    return true;
  }

  // Undefined for a constant that there is no room for.
  const Tensor& TransposedCopy(ValueId weight) {
    Tensor& copy = transposed_[weight];
    if (copy.defined()) return copy;
    const Tensor& source = rewriter_[weight];
    if (source.handle().level() == 0) {
      if (BytesOf(source.type()) > room_for_constants_) return copy;
      room_for_constants_ -= BytesOf(source.type());
    }
    // A Concat of one tensor is a dense copy of it.
    copy = Concat({Transpose(source)});
    return copy;
  }

  // Computes [A₁; A₂; ...] W for this product and the later ones with the same
  // W whose A does not depend on it.
  void VisitProduct(const Node& product) {
    const std::vector<const Node*>& peers = sharing_[KeyOf(product)];
    const auto has_few_rows = [&](const Node* node) {
      return rewriter_.shape(node->outputs[0])[0] <= kFewRows;
    };
    std::vector<const Node*> merged = {&product};
    for (auto next = std::ranges::upper_bound(peers, &product);
         next != peers.end() && has_few_rows(&product) && has_few_rows(*next) &&
         MakeAvailable((*next)->inputs[0]);
         ++next) {
      merged.push_back(*next);
    }
    std::vector<Tensor> rows;
    rows.reserve(merged.size());
    for (const Node* node : merged) rows.push_back(rewriter_[node->inputs[0]]);
    const Tensor a = rows.size() == 1 ? rows[0] : Concat(rows, 0);

    Tensor b = rewriter_[product.inputs[1]];
    bool transpose_b = TransposesB(product);
    // A few rows read either layout as fast, and a narrow weight is stored so
    // to save memory.
    const bool may_copy =
        transpose_b && a.shape()[0] > kStreamedRows && !IsNarrow(b.dtype());
    if (may_copy && (peers.size() - merged.size() + 1 >= kUsesToTranspose ||
                     MayRunInManyBlocks(product))) {
      if (const Tensor& copy = TransposedCopy(product.inputs[1]);
          copy.defined()) {
        b = copy;
        transpose_b = false;
      }
    }
    const Tensor all = Apply(*product.op, {&a, &b},
                             ToList(MatMulOptions{.transpose_b = transpose_b}));
    int64_t start = 0;
    for (size_t i = 0; i < merged.size(); start += rows[i++].shape()[0]) {
      rewriter_[merged[i]->outputs[0]] =
          merged.size() == 1 ? all
                             : Slice(all, 0, start, start + rows[i].shape()[0]);
    }
  }

  // Whether `value` is a sum whose only use is as a term of a longer one.
  bool IsInnerSum(ValueId value) const {
    if (!rewriter_.has_one_use(value)) return false;
    const Node& user = rewriter_.graph().nodes[rewriter_.users(value)[0]];
    return IsSumOfWeightGradients(user);
  }

  // Whether `value` is Aᵀ G with few rows. Only a gradient's accumulation,
  // never a user's sum, may be reordered, and so the product must be one of the
  // chain rule.
  bool IsWeightGradient(ValueId value) const {
    const Node* node = rewriter_.producer(value);
    return node != nullptr && node->op == &kChainMatMul &&
           IsMatrixProduct(*node) && TransposesA(*node) &&
           !TransposesB(*node) && rewriter_.has_one_use(value) &&
           rewriter_.shape(node->inputs[0])[0] <= kFewRows &&
           rewriter_.type(node->inputs[0]).dtype ==
               rewriter_.type(node->inputs[1]).dtype;
  }

  bool IsSumOfWeightGradients(const Node& node) const {
    return Is<formula::Add>(node) &&
           rewriter_.type(node.inputs[0]) == rewriter_.type(node.inputs[1]) &&
           IsWeightGradient(node.inputs[1]);
  }

  // A₁ᵀ G₁ + A₂ᵀ G₂ + ... = [A₁; A₂; ...]ᵀ [G₁; G₂; ...]. A sum with any other
  // term may be the user's.
  bool MergeSum(const Node& last) {
    std::vector<Tensor> as;
    std::vector<Tensor> gs;
    const auto take = [&](ValueId product) {
      as.push_back(rewriter_[rewriter_.producer(product)->inputs[0]]);
      gs.push_back(rewriter_[rewriter_.producer(product)->inputs[1]]);
    };
    ValueId rest = last.outputs[0];
    for (const Node* add = &last;
         add != nullptr && IsSumOfWeightGradients(*add);) {
      take(add->inputs[1]);
      rest = add->inputs[0];
      add = rewriter_.has_one_use(rest) ? rewriter_.producer(rest) : nullptr;
    }
    if (as.empty() || !IsWeightGradient(rest)) return false;
    take(rest);
    rewriter_[last.outputs[0]] =
        ChainMatMul(Concat(as, 0), Concat(gs, 0), {.transpose_a = true});
    return true;
  }

  Rewriter rewriter_;
  std::map<Key, std::vector<const Node*>> sharing_;
  std::map<ValueId, Tensor> transposed_;
  int64_t room_for_constants_ = kMaxTransposedConstants;
};

}  // namespace

Graph MergeProducts(const Graph& graph) { return ProductMerger(graph).Run(); }

}  // namespace tapeflow::internal
