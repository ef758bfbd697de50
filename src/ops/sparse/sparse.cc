#include "tapeflow/ops/sparse.h"

#include <initializer_list>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/sparse/pattern.h"
#include "src/ops/sparse/sparse_ops.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

struct PatternSizes {
  int64_t rows;
  int64_t entries;
};

// Checks the types of the pattern that begins at input `first`.
PatternSizes SizesOfPattern(const OpCall& call, size_t first) {
  const Tensor& starts = call.input(first);
  const Tensor& columns = call.input(first + 1);
  for (const Tensor* indices : {&starts, &columns}) {
    CheckIndices(call.op.name, *indices);
    if (indices->rank() != 1 || indices->size() > kMaxSparseSize + 1) {
      Fail(call.op.name, "a pattern is two vectors of under 2^31 indices, got ",
           indices->type());
    }
  }
  if (starts.size() == 0)
    Fail(call.op.name, "needs one more row start than rows, got none");
  return {starts.size() == kUnknownDim ? kUnknownDim : starts.size() - 1,
          columns.size()};
}

// `x` without its last `rank` axes.
Dims LeadingSizes(const char* op, const Tensor& x, int64_t rank) {
  CheckFloating(op, x);
  if (x.rank() < rank)
    Fail(op, "needs ", rank == 1 ? "a vector" : "a matrix", ", got ", x.type());
  return {x.shape().begin(), x.shape().end() - rank};
}

Shape WithTrailing(const char* op, Dims batch,
                   std::initializer_list<int64_t> sizes) {
  batch.insert(batch.end(), sizes);
  return Shape(batch, op);
}

void CheckSparseOperand(const char* op, const char* what, const Tensor& x,
                        const Shape& expected) {
  if (!MayEqual(x.shape(), expected))
    Fail(op, "needs ", what, " of shape ", expected, ", got ", x.shape());
}

// Checks a dense matrix of `rows` rows and the values that follow it, and gives
// their batch.
Dims CheckDenseAndValues(const OpCall& call, int64_t rows, int64_t entries) {
  const char* op = call.op.name;
  const Tensor& x = call.input(0);
  Dims batch = LeadingSizes(op, x, 2);
  CheckSameDType(op, x, call.input(1));
  CheckSparseOperand(op, "a dense matrix", x,
                     WithTrailing(op, batch, {rows, x.shape()[-1]}));
  CheckSparseOperand(op, "values", call.input(1),
                     WithTrailing(op, batch, {entries}));
  return batch;
}

TensorType InferSparseProduct(const OpCall& call, int /*output*/) {
  const auto [rows, entries] = SizesOfPattern(call, kRowStartsInput);
  const auto [columns, transpose, chain] =
      AttributesOf<SparseProductAttributes>(call);
  if (columns < 0 || columns > kMaxSparseSize) {
    Fail(call.op.name, "num_columns must be from 0 to ", kMaxSparseSize,
         ", got ", columns);
  }
  const Tensor& x = call.input(0);
  const Dims batch =
      CheckDenseAndValues(call, transpose ? rows : columns, entries);
  return {x.dtype(), WithTrailing(call.op.name, batch,
                                  {transpose ? columns : rows, x.shape()[-1]})};
}

TensorType InferSampledProduct(const OpCall& call, int /*output*/) {
  const char* op = call.op.name;
  const auto [rows, entries] = SizesOfPattern(call, kRowStartsInput);
  const Tensor& u = call.input(0);
  const Tensor& v = call.input(1);
  const Dims batch = LeadingSizes(op, u, 2);
  LeadingSizes(op, v, 2);
  CheckSameDType(op, u, v);
  CheckSparseOperand(op, "a first matrix", u,
                     WithTrailing(op, batch, {rows, u.shape()[-1]}));
  CheckSparseOperand(op, "a second matrix", v,
                     WithTrailing(op, batch, {v.shape()[-2], u.shape()[-1]}));
  return {u.dtype(), WithTrailing(op, batch, {entries})};
}

TensorType InferSparseFactor(const OpCall& call, int output) {
  const char* op = call.op.name;
  const int64_t entries = SizesOfPattern(call, 1).entries;
  const Dims batch = LeadingSizes(op, call.input(0), 1);
  CheckSparseOperand(op, "values", call.input(0),
                     WithTrailing(op, batch, {entries}));
  return {output == 0 ? DType::kInt64 : DType::kBool, Shape(batch, op)};
}

TensorType InferSparseSolution(const OpCall& call, int /*output*/) {
  const auto [rows, entries] = SizesOfPattern(call, kRowStartsInput);
  const Dims batch = CheckDenseAndValues(call, rows, entries);
  const Tensor& key = *call.inputs.back();
  if (key.dtype() != DType::kInt64 || !MayEqual(key.shape(), batch)) {
    Fail(call.op.name, "needs an int64 key of shape ", Listed{batch}, ", got ",
         key.type());
  }
  return call.input(0).type();
}

// The examples share the pattern that begins at input kFirst, or else take
// turns.
template <size_t kFirst>
void BatchBesidePattern(const BatchedCall& batch) {
  if (batch.batched[kFirst] || batch.batched[kFirst + 1])
    return BatchByLoop(batch);
  TensorList inputs;
  for (size_t i = 0; i < batch.values.size(); ++i) {
    const bool is_pattern = i == kFirst || i == kFirst + 1;
    inputs.push_back(is_pattern ? *batch.values[i] : batch.Leading(i));
  }
  Apply(batch.call.With(Borrow(inputs)));
}

// Dense matrices that share a sparse one become more columns.
void BatchDenseSides(const BatchedCall& batch) {
  for (size_t i = 1; i < batch.values.size(); ++i) {
    if (batch.batched[i]) return BatchBesidePattern<kRowStartsInput>(batch);
  }
  const Tensor sides = MoveAxis(*batch.values[0], 0, -1);
  const Tensor merged = MergeAxes(sides, {sides.rank() - 2, sides.rank() - 1});
  InputList inputs(batch.values.begin(), batch.values.end());
  inputs[0] = &merged;
  const Tensor y = Apply(batch.call.op, inputs, batch.call.attributes);
  Dims sizes = DimsOf(sides.shape());
  sizes.end()[-3] = y.shape()[-2];
  batch.call.outputs[0] = MoveAxis(Reshape(y, sizes), -1, 0);
}

// Calls `op` on `x` as a matrix, and gives a vector for a vector.
template <class Op>
Tensor OnDenseColumns(const char* who, const Tensor& values, const Tensor& x,
                      int64_t rows, const Op& op) {
  CheckSameDType(who, values, x);
  if (x.rank() < 1 || x.rank() > 2 ||
      !MayEqual(x.shape().size_or_unknown(0), rows)) {
    Fail(who, "needs a vector of size ", rows,
         " or a matrix with that many rows, got shape ", x.shape());
  }
  return x.rank() == 2 ? op(x) : Squeeze(op(ExpandDims(x, 1)), {1});
}

// These two take a pattern as its tensors, as C does.
Tensor MultiplyByRows(const Tensor& values, const Tensor& row_starts,
                      const Tensor& columns, const Tensor& x,
                      int64_t num_columns) {
  return OnDenseColumns(
      "SparseMatMul", values, x, num_columns, [&](const Tensor& matrix) {
        return Apply(kSparseProduct, {&matrix, &values, &row_starts, &columns},
                     {.num_columns = num_columns});
      });
}

Tensor SolveByRows(const Tensor& values, const Tensor& row_starts,
                   const Tensor& columns, const Tensor& b) {
  if (const Widening wide("SparseSolve", values); wide)
    return wide.Round(SolveByRows(wide(values), row_starts, columns, wide(b)));
  const int64_t rows = row_starts.size() - 1;
  return OnDenseColumns(
      "SparseSolve", values, b, rows, [&](const Tensor& matrix) {
        TensorList factors(2);
        Apply({kSparseFactor,
               {&values, &row_starts, &columns},
               {},
               absl::MakeSpan(factors)});
        const Tensor& key = factors[0];
        return Apply(kSparseFactorSolve,
                     {&matrix, &values, &row_starts, &columns, &key},
                     SolveAttributes());
      });
}

}  // namespace

constinit const Schema<SparseProductAttributes> kSparseProduct({
    .name = "SparseProduct",
    .num_inputs = 4,
    .infer = InferSparseProduct,
    .batch = BatchDenseSides,
    .linearity = Linearity::kBilinear,
});
constinit const OpDef kSampledProduct = {
    .name = "SampledProduct",
    .num_inputs = 4,
    .infer = InferSampledProduct,
    .batch = BatchBesidePattern<kRowStartsInput>,
    .linearity = Linearity::kBilinear,
};
// A graph plans the memory of an only output, which could then hold no factors.
// It is the solve that refuses a singular matrix, so this can leave a loop.
constinit const OpDef kSparseFactor = {
    .name = "SparseFactor",
    .num_inputs = 3,
    .num_outputs = 2,
    .infer = InferSparseFactor,
    .batch = BatchBesidePattern<1>,
    .may_fail = false,
};
constinit const Schema<SolveAttributes> kSparseFactorSolve({
    .name = "SparseFactorSolve",
    .num_inputs = 5,
    .infer = InferSparseSolution,
    .batch = BatchDenseSides,
    .linearity = Linearity::kInFirst,
});

void AddSparseOps(OpRegistry& ops) {
  ops.Add(
      {&kSparseProduct, &kSampledProduct, &kSparseFactor, &kSparseFactorSolve});
  ops.AddFunction("SparseMatMul", MultiplyByRows, {{"num_columns"}});
  ops.AddFunction("SparseSolve", SolveByRows);
}

}  // namespace internal

Tensor SparseMatMul(const SparseTensor& a, const Tensor& x) {
  internal::CheckSparse("SparseMatMul", a);
  return internal::MultiplyByRows(a.values, a.pattern.row_starts(),
                                  a.pattern.columns(), x, a.pattern.shape()[1]);
}

Tensor SparseSolve(const SparseTensor& a, const Tensor& b) {
  internal::CheckSparse("SparseSolve", a);
  const Shape& shape = a.pattern.shape();
  if (shape[0] != shape[1])
    internal::Fail("SparseSolve", "needs a square matrix, got shape ", shape);
  return internal::SolveByRows(a.values, a.pattern.row_starts(),
                               a.pattern.columns(), b);
}

}  // namespace tapeflow
