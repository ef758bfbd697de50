#include "tapeflow/ops/elementwise.h"

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"

namespace tapeflow {
namespace internal {
namespace {

constinit const OpDef kWhere = {
    .name = "Where",
    .num_inputs = 3,
    .infer =
        [](const OpCall& call, int) {
          if (call.input(0).dtype() != DType::kBool) {
            Fail("Where", "the condition must be bool, got ",
                 call.input(0).type());
          }
          CheckSameDType("Where", call.input(1), call.input(2));
          return TensorType{call.input(1).dtype(), BroadcastInputs(call)};
        },
    .batch = BatchElementwise,
    .linearity = Linearity::kLinear,
    .elementwise = true,
};

constexpr const char* kCastAttributes[] = {"dtype"};

constinit const OpDef kCast = {
    .name = "Cast",
    .attribute_names = kCastAttributes,
    .infer =
        [](const OpCall& call, int) {
          const DType dtype = call.attribute<DType>(0);
          if (static_cast<int>(dtype) >= kNumDTypes)
            Fail("Cast", "got an invalid dtype");
          return TensorType{dtype, call.input(0).shape()};
        },
    .batch = BatchElementwise,
    .linearity = Linearity::kLinear,
    .elementwise = true,
};

constinit const OpDef kStopGradient = {
    .name = "StopGradient",
    .infer = LikeFirstInput,
    .batch = BatchElementwise,
    .run = [](const OpCall& call) { call.outputs[0] = call.input(0); },
    .elementwise = true,
};

// Formula(b, a), with errors in the name and the order that the caller used.
template <class Formula>
Tensor MapMirrored(const char* op, const Operand& a, const Operand& b) {
  const Tensor* left = a.tensor();
  const Tensor* right = b.tensor();
  if (left != nullptr && right != nullptr) {
    CheckSameDType(op, *left, *right);
    BroadcastShapes(op, left->shape(), right->shape());
  } else if (left != nullptr) {
    return Map<Formula>(ScalarOf(op, b.number(), left->dtype()), a);
  } else if (right != nullptr) {
    return Map<Formula>(b, ScalarOf(op, a.number(), right->dtype()));
  }
  return Map<Formula>(b, a);
}

}  // namespace

OpDefs ElementwiseOps() {
  OpDefs ops = {&kWhere, &kCast, &kStopGradient};
  for (const OpDef& op : kElementwiseDefs) ops.push_back(&op);
  return ops;
}

Tensor UncheckedCast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? Snapshot(x) : Apply(kCast, {&x}, {dtype});
}

void AddTo(Tensor& sum, Tensor term) {
  sum = sum.defined() ? std::move(sum) + std::move(term) : std::move(term);
}

}  // namespace internal

namespace formula = internal::formula;
using internal::Map;

Tensor Neg(const Tensor& x) { return Map<formula::Neg>(x); }
Tensor Add(const Operand& a, const Operand& b) {
  return Map<formula::Add>(a, b);
}
Tensor Sub(const Operand& a, const Operand& b) {
  return Map<formula::Sub>(a, b);
}
Tensor Mul(const Operand& a, const Operand& b) {
  return Map<formula::Mul>(a, b);
}
Tensor Square(const Tensor& x) { return Map<formula::Square>(x); }
Tensor Div(const Operand& a, const Operand& b) {
  return Map<formula::Div>(a, b);
}
Tensor Sqrt(const Tensor& x) { return Map<formula::Sqrt>(x); }
Tensor Pow(const Operand& x, const Operand& y) {
  // The common case has the same values and derivatives as a cheaper op.
  if (y.tensor() == nullptr && y.number().real == 2 && x.tensor() != nullptr &&
      internal::IsFloating(x.tensor()->dtype())) {
    return Square(*x.tensor());
  }
  return Map<formula::Pow>(x, y);
}
Tensor ChainMul(const Operand& a, const Operand& b) {
  return Map<formula::ChainMul>(a, b);
}

Tensor Exp(const Tensor& x) { return Map<formula::Exp>(x); }
Tensor Log(const Tensor& x) { return Map<formula::Log>(x); }
Tensor Log1p(const Tensor& x) { return Map<formula::Log1p>(x); }
Tensor Sin(const Tensor& x) { return Map<formula::Sin>(x); }
Tensor Cos(const Tensor& x) { return Map<formula::Cos>(x); }
Tensor Tanh(const Tensor& x) { return Map<formula::Tanh>(x); }
Tensor Sigmoid(const Tensor& x) { return Map<formula::Sigmoid>(x); }
Tensor Softplus(const Tensor& x) { return Map<formula::Softplus>(x); }

Tensor Sign(const Tensor& x) { return Map<formula::Sign>(x); }
Tensor Abs(const Tensor& x) { return Map<formula::Abs>(x); }
Tensor Relu(const Tensor& x) { return Map<formula::Relu>(x); }
Tensor Maximum(const Operand& a, const Operand& b) {
  return Map<formula::Maximum>(a, b);
}
Tensor Minimum(const Operand& a, const Operand& b) {
  return Map<formula::Minimum>(a, b);
}
Tensor Clamp(const Operand& x, const Operand& low, const Operand& high) {
  if (low.tensor() == nullptr && high.tensor() == nullptr &&
      low.number().real > high.number().real) {
    internal::Fail("Clamp", "the low bound, ", low.number().real,
                   ", must not be above the high one, ", high.number().real);
  }
  return internal::ApplyToOperands(internal::DefOf<formula::Clamp>(),
                                   {&x, &low, &high});
}

Tensor Equal(const Operand& a, const Operand& b) {
  return Map<formula::Equal>(a, b);
}
Tensor NotEqual(const Operand& a, const Operand& b) {
  return Map<formula::NotEqual>(a, b);
}
Tensor Less(const Operand& a, const Operand& b) {
  return Map<formula::Less>(a, b);
}
Tensor LessEqual(const Operand& a, const Operand& b) {
  return Map<formula::LessEqual>(a, b);
}
Tensor Greater(const Operand& a, const Operand& b) {
  return internal::MapMirrored<formula::Less>("Greater", a, b);
}
Tensor GreaterEqual(const Operand& a, const Operand& b) {
  return internal::MapMirrored<formula::LessEqual>("GreaterEqual", a, b);
}
Tensor IsNan(const Tensor& x) { return Map<formula::IsNan>(x); }
Tensor LogicalAnd(const Operand& a, const Operand& b) {
  return Map<formula::LogicalAnd>(a, b);
}
Tensor LogicalOr(const Operand& a, const Operand& b) {
  return Map<formula::LogicalOr>(a, b);
}
Tensor LogicalXor(const Operand& a, const Operand& b) {
  return Map<formula::LogicalXor>(a, b);
}
Tensor LogicalNot(const Tensor& x) { return Map<formula::LogicalNot>(x); }

Tensor Where(const Tensor& condition, const Operand& if_true,
             const Operand& if_false) {
  const Operand mask = condition;
  return internal::ApplyToOperands(
      internal::kWhere, {&mask, &if_true, &if_false}, /*first_typed=*/1);
}

Tensor StopGradient(const Tensor& x) {
  return internal::Apply(internal::kStopGradient, {&x});
}

}  // namespace tapeflow
