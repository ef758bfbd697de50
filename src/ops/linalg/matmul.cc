#include "tapeflow/ops/matmul.h"

#include <algorithm>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/linalg/product_dtype.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

Shape LeadingAxes(const Shape& shape, size_t dropped) {
  return Shape({shape.data(), shape.size() - std::min(dropped, shape.size())},
               "MatMul");
}

// The shape of NumPy's matmul, in which either operand may be a vector.
TensorType ProductType(const char* op, const Tensor& a, const Tensor& b,
                       MatMulOptions options) {
  if (!CanMultiply(a.dtype(), b.dtype())) CheckSameDType(op, a, b);
  CheckNumeric(op, a);
  if (a.rank() == 0 || b.rank() == 0) {
    Fail(op, "needs operands of rank 1 or more, got shapes ", a.shape(),
         " and ", b.shape(), "; multiply by a scalar with *");
  }
  const int64_t a_inner =
      a.shape()[a.rank() > 1 && options.transpose_a ? -2 : -1];
  const int64_t b_inner =
      b.shape()[b.rank() > 1 && !options.transpose_b ? -2 : -1];
  if (!MayEqual(a_inner, b_inner)) {
    Fail(op, "the inner sizes of ", a.shape(),
         options.transpose_a ? " transposed" : "", " and ", b.shape(),
         options.transpose_b ? " transposed" : "", " must be equal, got ",
         a_inner, " and ", b_inner);
  }
  Dims dims;
  if (a.rank() > 2 || b.rank() > 2) {
    dims = DimsOf(BroadcastShapes(op, LeadingAxes(a.shape(), 2),
                                  LeadingAxes(b.shape(), 2)));
  }
  if (a.rank() > 1) dims.push_back(a.shape()[options.transpose_a ? -1 : -2]);
  if (b.rank() > 1) dims.push_back(b.shape()[options.transpose_b ? -2 : -1]);
  return {ProductDType(a.dtype(), b.dtype()), Shape(dims, op)};
}

TensorType InferProduct(const OpCall& call, int /*output*/) {
  if (call.input(0).rank() < 2 || call.input(1).rank() < 2) {
    Fail(call.op.name, "the op itself needs matrices, got shapes ",
         call.input(0).shape(), " and ", call.input(1).shape());
  }
  return ProductType(call.op.name, call.input(0), call.input(1),
                     AttributesOf<MatMulOptions>(call));
}

Tensor ApplyProduct(const OpDef& op, const Tensor& a, const Tensor& b,
                    MatMulOptions options) {
  return Apply(op, {&a, &b}, ToList(options));
}

// Brings vectors and batches to the primitive. A batch against one matrix
// becomes a single product, and so does its gradient by that matrix.
Tensor Product(const OpDef& op, const Tensor& a, const Tensor& b,
               MatMulOptions options) {
  if (a.rank() == 2 && b.rank() == 2) return ApplyProduct(op, a, b, options);
  return Composite(a, b, [&](const Tensor& a, const Tensor& b) {
    const TensorType type = ProductType(op.name, a, b, options);
    if (a.rank() == 1) {
      return Reshape(Product(op, Reshape(a, {1, a.size()}), b,
                             {.transpose_b = options.transpose_b}),
                     type.shape);
    }
    if (b.rank() == 1) {
      return Reshape(Product(op, a, Reshape(b, {b.size(), 1}),
                             {.transpose_a = options.transpose_a}),
                     type.shape);
    }
    if (a.size() > 0 && b.size() > 0) {
      const int64_t inner = a.shape()[options.transpose_a ? -2 : -1];
      if (b.rank() == 2 && (!options.transpose_a || type.shape[-2] == 1)) {
        return Reshape(ApplyProduct(op, Reshape(a, {-1, inner}), b,
                                    {.transpose_b = options.transpose_b}),
                       type.shape);
      }
      if (a.rank() == 2 && type.shape[-1] == 1) {
        return Reshape(ApplyProduct(op, Reshape(b, {-1, inner}), a,
                                    {.transpose_b = !options.transpose_a}),
                       type.shape);
      }
    }
    return ApplyProduct(op, a, b, options);
  });
}

void BatchProduct(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  const int64_t rank = std::max(call.input(0).rank(), call.input(1).rank());
  call.outputs[0] =
      Product(call.op, batch.Aligned(0, rank), batch.Aligned(1, rank),
              AttributesOf<MatMulOptions>(call));
}

constexpr OpDef ProductOp(const char* name) {
  return {.name = name,
          .num_inputs = 2,
          .infer = InferProduct,
          .batch = BatchProduct,
          .linearity = Linearity::kBilinear,
          .may_fail = false,
          .takes_narrow = true};
}

}  // namespace

constinit const Schema<MatMulOptions> kMatMul(ProductOp("MatMul"));
constinit const Schema<MatMulOptions> kChainMatMul(ProductOp("ChainMatMul"));

void AddMatMulOps(OpRegistry& ops) {
  ops.Add({&kMatMul, &kChainMatMul});
  ops.AddFunction("MatMul", MatMul);
  ops.AddFunction("ChainMatMul", ChainMatMul);
  ops.AddFunction("MatrixTrace", MatrixTrace);
}

}  // namespace internal

Tensor MatMul(const Tensor& a, const Tensor& b, MatMulOptions options) {
  return internal::Product(internal::kMatMul, a, b, options);
}

Tensor ChainMatMul(const Tensor& a, const Tensor& b, MatMulOptions options) {
  return internal::Product(internal::kChainMatMul, a, b, options);
}

Tensor MatrixTrace(const Tensor& x) {
  return internal::Composite(x, [&](const Tensor& x) {
    if (x.rank() < 2)
      internal::Fail("MatrixTrace", "needs rank 2 or more, got shape ",
                     x.shape());
    const int64_t last = x.rank() - 2;
    const int64_t columns = x.shape()[-1];
    const Tensor flat = internal::MergeAxes(x, {last, last + 1});
    return Sum(internal::SliceCount(flat, last, 0, columns + 1,
                                    std::min(x.shape()[-2], columns)),
               {last});
  });
}

}  // namespace tapeflow
