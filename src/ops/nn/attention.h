// The two ops behind Attention, and the same results from ordinary ops.

#ifndef TAPEFLOW_SRC_OPS_NN_ATTENTION_H_
#define TAPEFLOW_SRC_OPS_NN_ATTENTION_H_

#include <vector>

#include "src/core/schema.h"

namespace tapeflow::internal {

// Takes a query, a key and a value, then perhaps a bias, then perhaps a mask.
struct AttentionAttributes {
  bool causal;
  double scale;
};
extern const Schema<AttentionAttributes> kAttention;

// Takes the gradient of the result, and then the same. It gives the gradients
// of the query, key and value, with the leading axes and heads of the result,
// except that grouped keys and values keep their own heads.
// With `bias_gradient` it also gives that of the bias, in its shape.
struct AttentionGradientAttributes {
  AttentionAttributes attention;
  bool bias_gradient;
};
extern const Schema<AttentionGradientAttributes> kAttentionGradient;

// The arguments of either op, by name.
struct AttentionOperands {
  // `inputs` starts at the query.
  AttentionOperands(Inputs inputs, Attributes attributes);

  // How many heads of queries share each head of keys and values. It is 1
  // unless those have several heads, since a single head simply broadcasts.
  int64_t group() const;

  Tensor query;
  Tensor key;
  Tensor value;
  Tensor bias;  // These two may be undefined.
  Tensor mask;
  bool causal;
  double scale;
};

// The functions below hold the whole matrix of scores in memory.

// The result of kAttention.
Tensor UnfusedAttention(const AttentionOperands& x);

// Its tangent, from those of the query, key, value and bias, of which any but
// not all may be undefined.
Tensor AttentionTangent(const AttentionOperands& x,
                        absl::Span<const Tensor> dx);

// The results of kAttentionGradient.
std::vector<Tensor> UnfusedAttentionGradient(Inputs inputs,
                                             Attributes attributes);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_ATTENTION_H_
