// The gradient of a sparse matrix is that of a dense one, at its entries alone.

#include <array>
#include <cstdint>
#include <utility>

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "src/ops/sparse/sparse_ops.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {
namespace {

constexpr Reads kReadsPattern =
    ReadsInput(kRowStartsInput) | ReadsInput(kColumnsInput);

// The matrix of `values` and the pattern of `op`, or its transpose, times `x`.
Tensor ChainSparseProduct(const ForwardOperation& op, const Tensor& values,
                          const Tensor& x, int64_t num_columns,
                          bool transpose) {
  return Apply(
      kSparseProduct,
      {&x, &values, &op.input(kRowStartsInput), &op.input(kColumnsInput)},
      {.num_columns = num_columns, .transpose = transpose, .chain = true});
}

// u vᵀ, or its transpose, at the pattern of `op`.
Tensor AtPattern(const ForwardOperation& op, const Tensor& u, const Tensor& v,
                 bool transpose = false) {
  return Apply(kSampledProduct,
               {transpose ? &v : &u, transpose ? &u : &v,
                &op.input(kRowStartsInput), &op.input(kColumnsInput)});
}

// For Y = A X, X̄ = Aᵀ G and Ā = G Xᵀ.
Tensor SparseProductGradient(const ForwardOperation& op, const Tensor& g,
                             int i) {
  const auto [columns, transpose, chain] =
      AttributesOf<SparseProductAttributes>(op);
  return i == 0 ? ChainSparseProduct(op, op.input(1), g, columns, !transpose)
                : AtPattern(op, g, op.input(0), transpose);
}

void SparseProductTangent(const ForwardOperation& op,
                          absl::Span<const Tensor> dx, absl::Span<Tensor> dy) {
  const auto [columns, transpose, chain] =
      AttributesOf<SparseProductAttributes>(op);
  if (dx[0].defined())
    dy[0] = ChainSparseProduct(op, op.input(1), dx[0], columns, transpose);
  if (dx[1].defined()) {
    AddTo(dy[0],
          ChainSparseProduct(op, dx[1], op.input(0), columns, transpose));
  }
}

// G is a sparse matrix, with Ū = G V and V̄ = Gᵀ U.
Tensor SampledProductGradient(const ForwardOperation& op, const Tensor& g,
                              int i) {
  return ChainSparseProduct(op, g, op.input(1 - i), op.input_type(1).shape[-2],
                            /*transpose=*/i == 1);
}

// A solve by the factors of `op`.
Tensor ChainSparseSolve(const ForwardOperation& op, const Tensor& b,
                        bool transpose) {
  InputList inputs = {&b};
  for (int i = 1; i < op.num_inputs(); ++i) inputs.push_back(&op.input(i));
  return Apply(kSparseFactorSolve, inputs,
               {.chain = true, .transpose = transpose});
}

// For X = A⁻¹ B, B̄ = A⁻ᵀ G and Ā = -B̄ Xᵀ.
void SparseSolveGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const bool transpose = AttributesOf<SolveAttributes>(op).transpose;
  dx[0] = ChainSparseSolve(op, dy[0], !transpose);
  if (op.wants(1)) dx[1] = AtPattern(op, -dx[0], op.output(), transpose);
}

// A dX = dB - dA X.
void SparseSolveTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                        absl::Span<Tensor> dy) {
  const bool transpose = AttributesOf<SolveAttributes>(op).transpose;
  Tensor right = dx[0];
  if (dx[1].defined()) {
    const Tensor& x = op.output();
    AddTo(right, -ChainSparseProduct(op, dx[1], x, x.shape()[-2], transpose));
  }
  if (right.defined()) dy[0] = ChainSparseSolve(op, right, transpose);
}

}  // namespace

void AddSparseRules(RuleTable& rules) {
  const std::array<Reads, 3> each_reads_other = {ReadsInput(1) | kReadsPattern,
                                                 ReadsInput(0) | kReadsPattern};
  Rule product = MakeRule(each_reads_other, SparseProductGradient);
  product.forward = SparseProductTangent;
  rules.Add(kSparseProduct, std::move(product));
  rules.Add(kSampledProduct,
            MakeRule(each_reads_other, SampledProductGradient));

  constexpr Reads kReadsMatrix = kReadsInputs & ~ReadsInput(0);
  rules.Add(kSparseFactorSolve,
            {.backward = SparseSolveGradient,
             .reads = {kReadsMatrix, kReadsMatrix | kReadsOutputs},
             .forward = SparseSolveTangent});
}

}  // namespace tapeflow::internal
