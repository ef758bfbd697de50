#include "src/backends/cpu/x86/primitives.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "src/compiler/node_kinds.h"
#include "src/core/narrow_float.h"

namespace tapeflow::internal::x86 {
namespace {

using loops::Instruction;
using loops::Opcode;

template <class... Formulas>
bool IsOneOf(const OpDef* op) {
  return ((op == &DefOf<Formulas>()) || ...);
}

// Each bit is a lane of the only vector of a nest that has bounds.
uint64_t LanesWithin(const loops::Nest& nest, const loops::Access& access) {
  const loops::Range range = access.bounds[nest.vector_loop()];
  return (uint64_t{1} << std::min(range.end, nest.extents.back())) -
         (uint64_t{1} << range.begin);
}

// For each instruction, whether an output could tell a result of -0 from one of
// +0. The zero rule forgets the sign, and so does a sum that starts at +0.
std::vector<bool> FindVisibleZeroSigns(const loops::Nest& nest) {
  std::vector<bool> is_visible(nest.body.size());
  for (size_t id = nest.body.size(); id-- > 0;) {
    const Instruction& each = nest.body[id];
    const bool forgets =
        IsOneOf<formula::ChainMul, formula::Equal>(each.op) ||
        (!is_visible[id] &&
         IsOneOf<formula::Add, formula::Sub, formula::Mul, formula::Neg>(
             each.op));
    for (int i = 0; !forgets && i < each.arity(); ++i)
      is_visible[each.operands[i]] = true;
  }
  return is_visible;
}

// For each instruction, whether it is a product that its only reader, a sum or
// a difference, computes along with itself.
std::vector<bool> FindFusedProducts(const loops::Nest& nest) {
  std::vector<int32_t> reads(nest.body.size());
  for (const Instruction& each : nest.body) {
    for (int i = 0; i < each.arity(); ++i) ++reads[each.operands[i]];
  }
  std::vector<bool> is_fused(nest.body.size());
  for (const Instruction& each : nest.body) {
    if (!each.may_fuse) continue;
    // Of two products the later is taken, so the earlier can start sooner.
    int32_t product = -1;
    for (const int32_t operand : {each.operands[0], each.operands[1]}) {
      if (reads[operand] == 1 && IsOneOf<formula::Mul>(nest.body[operand].op))
        product = std::max(product, operand);
    }
    if (product >= 0) is_fused[product] = true;
  }
  return is_fused;
}

// For each instruction, whether any NaN that it gives has the last 16 bits
// clear. Arithmetic hands on an operand's NaN, or makes one that has.
std::vector<bool> FindShortNans(const loops::Nest& nest) {
  std::vector<bool> is_short;
  for (const Instruction& each : nest.body) {
    bool holds = each.op == &kCast ||
                 IsOneOf<formula::Add, formula::Sub, formula::Mul, formula::Div,
                         formula::Neg, formula::Square>(each.op);
    for (int i = 0; i < each.arity(); ++i) holds &= is_short[each.operands[i]];
    const bool is_number =
        each.opcode == Opcode::kConstant && each.dtype == DType::kFloat32 &&
        !std::isnan(std::bit_cast<float>(static_cast<uint32_t>(each.bits)));
    is_short.push_back(holds || is_number || each.dtype == DType::kBFloat16);
  }
  return is_short;
}

class PrimitiveLister {
 public:
  // A scalar register has no room for a table.
  PrimitiveLister(const Job& job, Isa isa)
      : nest_(*job.nest),
        speculates_(job.speculates),
        is_scalar_(job.is_scalar()),
        out_(is_scalar_ ? Isa::kAvx2 : isa,
             OnlyFloatingDType(nest_).value_or(DType::kFloat32)),
        is_doubtful_(nest_.body.size()),
        shows_zero_sign_(FindVisibleZeroSigns(nest_)),
        is_fused_(FindFusedProducts(nest_)),
        has_short_nans_(FindShortNans(nest_)) {}

  Listing List() && {
    for (size_t id = 0; id < nest_.body.size(); ++id) {
      const Instruction& each = nest_.body[id];
      Operands operands = kNoOperands;
      for (int i = 0; i < each.arity(); ++i)
        operands[i] = results_[each.operands[i]];
      is_doubtful_[id] = speculates_ && NeedsZeroRule(nest_, each);
      for (int i = 0; i < each.arity(); ++i) {
        if (!is_doubtful_[each.operands[i]]) continue;
        if (HandsOnNan(each)) {
          is_doubtful_[id] = true;
        } else {
          out_.Add(Code::kWatch, operands[i]);
        }
      }
      results_.push_back(is_fused_[id] ? -1 : Translate(each, id, operands));
    }
    return std::move(out_);
  }

 private:
  // Whether the result is NaN whenever it depends on an operand that is.
  bool HandsOnNan(const Instruction& each) const {
    return each.op == &kWhere ||
           IsOneOf<formula::Add, formula::Sub, formula::Mul, formula::Div,
                   formula::Neg, formula::Square, formula::ChainMul>(each.op);
  }

  // On one number, the C library is about as fast as these are in line, and a
  // call gives the very value that active scalars get.
  static bool IsShorterAsCall(const OpDef* op) {
    return IsOneOf<formula::Exp, formula::Expm1, formula::Log, formula::Log1p,
                   formula::Tanh, formula::Sigmoid, formula::Hypot,
                   formula::Softplus, formula::LogAddExp, formula::Silu,
                   formula::Gelu, formula::GeluTanh>(op);
  }

  int32_t Translate(const Instruction& each, size_t id, Operands operands) {
    switch (each.opcode) {
      case Opcode::kConstant:
        if (IsNarrow(each.dtype))
          return out_.Number(Widened(each.dtype, each.bits));
        return each.dtype == DType::kBool ? out_.Truth(each.bits != 0)
                                          : out_.Splat(each.bits);
      case Opcode::kLoad: {
        const int32_t loaded = out_.Add({Code::kLoad, operands, id});
        // A bool comes as the integer 0 or 1.
        return each.dtype == DType::kBool
                   ? out_.Add(Code::kIntegerSub, out_.Splat(0), loaded)
                   : loaded;
      }
      case Opcode::kInside:
        return out_.Add({Code::kLaneMask, operands,
                         LanesWithin(nest_, nest_.accesses[each.access])});
      case Opcode::kStore:
        return out_.Add({Code::kStore, operands, id});
      case Opcode::kReduce:
        return out_.Add({is_doubtful_[id] ? Code::kWatchedSum : Code::kReduce,
                         operands, id});
      case Opcode::kApply:
        break;
    }
    const int32_t result = Apply(each, id, operands);
    // A load is made where it is used, which must not be after a later store.
    return out_.primitives()[result].code == Code::kLoad
               ? out_.Add(Code::kMove, result)
               : result;
  }

  int32_t Apply(const Instruction& each, size_t id, Operands operands) {
    const auto [a, b, c] = operands;
    const OpDef* op = each.op;
    for (int i = 0; i < 2 && each.may_fuse; ++i) {
      if (!is_fused_[each.operands[i]]) continue;
      const Operands& factors = nest_.body[each.operands[i]].operands;
      return out_.Add(IsOneOf<formula::Add>(op) ? Code::kMulAdd
                      : i == 0                  ? Code::kMulSub
                                                : Code::kNegMulAdd,
                      results_[factors[0]], results_[factors[1]],
                      operands[1 - i]);
    }
    if (op == &kWhere) return out_.Select(a, b, c);
    if (IsOneOf<formula::LogicalNot>(op)) return out_.Not(a);
    if (IsOneOf<formula::LogicalAnd>(op)) return out_.Add(Code::kAnd, a, b);
    if (IsOneOf<formula::LogicalOr>(op)) return out_.Add(Code::kOr, a, b);
    if (IsOneOf<formula::LogicalXor>(op)) return out_.Add(Code::kXor, a, b);
    // Adding 0 turns a product of -0 into +0, which is what the zero rule
    // gives.
    if (IsOneOf<formula::ChainMul>(op) &&
        (speculates_ || !NeedsZeroRule(nest_, each)))
      return shows_zero_sign_[id] ? out_.Add(Code::kMulAdd, a, b, out_.Splat(0))
                                  : out_.Add(Code::kMul, a, b);

    // Any other op takes its bools as the numbers 0 and 1.
    for (int i = 0; i < each.arity(); ++i) {
      if (nest_.body[each.operands[i]].dtype == DType::kBool)
        operands[i] = out_.Add(Code::kAnd, operands[i], out_.Number(1));
    }
    int32_t result = op == &kCast ? operands[0]
                     : is_scalar_ && IsShorterAsCall(op)
                         ? -1
                         : RecordFormula(out_, *op, operands);
    if (result < 0) result = out_.Add({Code::kCall, operands, FirstCall(id)});
    if (each.dtype == DType::kFloat16)
      return out_.Add(Code::kRoundToFloat16, result);
    if (each.dtype == DType::kBFloat16)
      return RoundToBFloat16(result, has_short_nans_[each.operands[0]]);
    const bool is_mask =
        op != &kCast &&
        kElementwiseDefs[FormulaPosition(*op)].signature.is_predicate;
    return each.dtype == DType::kBool && !is_mask
               ? out_.Compare(kNotEqual, result, out_.Splat(0))
               : result;
  }

  // As NarrowedLanes rounds. No carry comes out of a short NaN's last bits.
  int32_t RoundToBFloat16(int32_t x, bool has_short_nans) {
    const int32_t is_odd =
        out_.Add(Code::kAnd, out_.Add({Code::kShiftRight, {x, -1, -1}, 16}),
                 out_.Splat(1));
    int32_t carried =
        out_.Add(Code::kIntegerAdd,
                 out_.Add(Code::kIntegerAdd, x, out_.Splat(0x7FFF)), is_odd);
    if (!has_short_nans) {
      const int32_t quiet = out_.Add(Code::kOr, x, out_.Splat(1 << 22));
      carried = out_.Select(out_.Compare(kUnordered, x, x), quiet, carried);
    }
    return out_.Add(Code::kAnd, carried, out_.Splat(0xFFFF0000));
  }

  // Calls of one op all name its first instruction, so that equal ones merge.
  uint64_t FirstCall(size_t id) {
    return first_calls_.FindOrAdd(nest_.body[id].op, [&] { return id; });
  }

  const loops::Nest& nest_;
  const bool speculates_;
  const bool is_scalar_;
  Listing out_;
  // For each instruction.
  std::vector<int32_t> results_;
  std::vector<bool> is_doubtful_;  // It is either right or NaN.
  const std::vector<bool> shows_zero_sign_;
  const std::vector<bool> is_fused_;
  const std::vector<bool> has_short_nans_;
  FlatMap<const OpDef*, size_t> first_calls_;
};

}  // namespace

int32_t Listing::Add(const Primitive& primitive) {
  return positions_.FindOrAdd(primitive, [&] {
    primitives_.push_back(primitive);
    return static_cast<int32_t>(primitives_.size() - 1);
  });
}

int32_t Listing::Number(double value) {
  return Splat(IsSinglePrecision(dtype_)
                   ? std::bit_cast<uint32_t>(static_cast<float>(value))
                   : std::bit_cast<uint64_t>(value));
}

int32_t Listing::Not(int32_t mask) {
  Primitive inverse = primitives_[mask];
  // A load is made where it is used, and a store may have come since the first
  // comparison.
  const auto is_load = [&](int i) {
    return primitives_[inverse.operands[i]].code == Code::kLoad;
  };
  if (inverse.code != Code::kCompare || is_load(0) || is_load(1))
    return Add(Code::kXor, mask, Truth(true));
  inverse.immediate ^= kNotEqual;
  return Add(inverse);
}

int32_t Listing::Select(int32_t mask, int32_t if_true, int32_t if_false) {
  constexpr Primitive kZero = {Code::kSplat};
  if (primitives_[if_false] == kZero) return Add(Code::kAnd, mask, if_true);
  if (primitives_[if_true] == kZero) return Add(Code::kAndNot, mask, if_false);
  return Add(Code::kSelect, mask, if_true, if_false);
}

bool CanCompile(const loops::Nest& nest, int64_t vector_bytes) {
  const std::optional<DType> dtype = OnlyFloatingDType(nest);
  if (!dtype) return false;
  const bool is_one_vector =
      nest.extents.back() * SizeOf(*dtype) <= vector_bytes;
  return std::ranges::none_of(nest.accesses, [&](loops::Access access) {
    if (is_one_vector) access.bounds[nest.vector_loop()] = {};
    return access.is_bounded();
  });
}

Listing ListPrimitives(const Job& job, Isa isa) {
  return PrimitiveLister(job, isa).List();
}

}  // namespace tapeflow::internal::x86
