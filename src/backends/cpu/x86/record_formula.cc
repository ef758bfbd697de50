#include <array>
#include <bit>
#include <cstddef>
#include <utility>

#include "src/backends/cpu/x86/primitives.h"
#include "src/backends/cpu/x86/recorded_vectors.h"
#include "src/compiler/node_kinds.h"

namespace tapeflow::internal::x86 {
namespace {

namespace recorded = cpu::recorded;

// The ops whose code has no branch. Any other is a call of its loop.
using RecordedOps = formula::OpList<
    formula::Neg, formula::Add, formula::Sub, formula::Mul, formula::ChainMul,
    formula::Div, formula::Square, formula::Sqrt, formula::Sign, formula::Abs,
    formula::Relu, formula::Maximum, formula::Minimum, formula::Clamp,
    formula::Equal, formula::NotEqual, formula::Less, formula::LessEqual,
    formula::IsNan, formula::IsInf, formula::IsFinite, formula::SignBit,
    formula::Exp, formula::Log, formula::Log1p, formula::Tanh, formula::Sigmoid,
    formula::Softplus, formula::Rsqrt, formula::LeakyRelu, formula::Silu,
    formula::Gelu, formula::GeluTanh, formula::CopySign, formula::Round,
    formula::Floor, formula::Ceil, formula::Trunc, formula::Fma, formula::Fmax,
    formula::Fmin, formula::Expm1, formula::LogAddExp, formula::Hypot>;

template <class T>
recorded::Vec<T> VecOf(int32_t id) {
  return recorded::native::Batch<T>(recorded::native::Recorded{id});
}

using Recorder = int32_t (*)(Operands);

template <class Op, class T, size_t... kOperand>
constexpr Recorder RecorderOf(std::index_sequence<kOperand...> /*operands*/) {
  return [](Operands operands) {
    return Evaluate(Op{}, VecOf<T>(operands[kOperand])...).batch.id;
  };
}

template <class T>
constexpr auto kRecorders = [] {
  std::array<Recorder, formula::ElementwiseOps::kSize> all = {};
  RecordedOps::ForEach([&]<class Op>(Op /*op*/) {
    all[formula::ElementwiseOps::IndexOf<Op>()] =
        RecorderOf<Op, T>(std::make_index_sequence<Op::kSignature.arity>());
  });
  return all;
}();

template <class T>
int32_t RecordIn(const OpDef& op, Operands operands) {
  if (const Recorder record = kRecorders<T>[FormulaPosition(op)])
    return record(operands);
  if (&op != &DefOf<formula::Pow>()) return -1;
  // The branches of a power test only its exponent, which may be known.
  const Primitive exponent =
      recorded::native::listing->primitives()[operands[1]];
  recorded::Vec<T> y = VecOf<T>(-1);
  if (exponent.code == Code::kSplat) {
    const auto bits =
        static_cast<typename recorded::Vec<T>::Word>(exponent.immediate);
    TrySimplePower(VecOf<T>(operands[0]), std::bit_cast<T>(bits), y);
  }
  return y.batch.id;
}

}  // namespace

int32_t RecordFormula(Listing& listing, const OpDef& op, Operands operands) {
  recorded::native::listing = &listing;
  return IsSinglePrecision(listing.dtype()) ? RecordIn<float>(op, operands)
                                            : RecordIn<double>(op, operands);
}

}  // namespace tapeflow::internal::x86
