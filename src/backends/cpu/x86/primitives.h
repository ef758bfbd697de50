// The body of a nest as operations on vectors, each about one instruction of
// the processor. A mask is a vector whose lanes are all ones or all zeros.
// A float16 or bfloat16 is held as the float32 of the same value.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_X86_PRIMITIVES_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_X86_PRIMITIVES_H_

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "src/compiler/loops/kernel.h"
#include "src/core/hash_map.h"

namespace tapeflow::internal::x86 {

enum class Isa : uint8_t { kAvx2, kAvx512 };

enum class Code : uint8_t {
  // Constants.
  kSplat,     // The bits of `immediate` in each lane.
  kTable,     // The vector at the address `immediate`.
  kLaneMask,  // Bit i of `immediate` is lane i.
  // Of two operands. The first five commute.
  kAdd,
  kMul,
  kAnd,
  kOr,
  kXor,
  kSub,
  kDiv,
  kMax,  // If either operand is NaN, these two give the second.
  kMin,
  kAndNot,  // The first operand is the one negated.
  kIntegerAdd,
  kIntegerSub,
  kCompare,  // By the Predicate `immediate`.
  kScale,    // a 2ᵇ, with b rounded down. AVX-512 only.
  // Of one operand.
  kMove,
  kSqrt,
  kShiftLeft,
  kShiftRight,
  kRoundToFloat16,
  kSwap,  // Exchanges neighbouring runs of `immediate` bytes.
  // Of three.
  kMulAdd,     // a b + c
  kMulSub,     // a b - c
  kNegMulAdd,  // c - a b
  kSelect,     // The mask, and the values for true and for false.
  kLookUp,     // The indices, and the halves of a table. AVX-512 only.
  // In a listing, `immediate` is the position of these in the nest's body.
  kLoad,
  kCall,  // Of the op's ordinary loop.
  kStore,
  kReduce,
  kWatchedSum,  // A reduction that notes whether its result is NaN.
  kWatch,       // Notes whether its operand is NaN.
  // The rest are only in a routine.
  kPrefetch,
  // `immediate` is a position among its loops.
  kBeginLoop,
  kEndLoop,
  kBeginRemainder,
  kEndRemainder,
  kRewind,
};

// Numbered as the processor does. Bit 2 negates.
enum Predicate : uint8_t { kEqual, kLess, kLessEqual, kUnordered, kNotEqual };

using Operands = std::array<int32_t, 3>;
inline constexpr Operands kNoOperands = {-1, -1, -1};

struct Primitive {
  bool operator==(const Primitive&) const = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Primitive& x) {
    const auto word = [](int64_t high, int32_t low) {
      return static_cast<uint64_t>(high) << 32 | static_cast<uint32_t>(low);
    };
    return Hash::combine(
        std::move(hash), word(x.operands[0], x.operands[1]),
        word(static_cast<int64_t>(x.code), x.operands[2]) ^ x.immediate << 1);
  }

  Code code;
  Operands operands = kNoOperands;
  uint64_t immediate = 0;
};

// Primitives in order, each named by its position, with no two alike.
class Listing {
 public:
  Listing(Isa isa, DType dtype) : isa_(isa), dtype_(dtype) {}

  Isa isa() const { return isa_; }
  DType dtype() const { return dtype_; }
  const std::vector<Primitive>& primitives() const { return primitives_; }

  // The formulas that call these are flattened, and would hold a copy of the
  // hash table's code for each operation.
  [[gnu::noinline]] int32_t Add(const Primitive& primitive);
  int32_t Add(Code code, int32_t a, int32_t b = -1, int32_t c = -1) {
    return Add({code, {a, b, c}});
  }
  int32_t Splat(uint64_t bits) {
    return Add({Code::kSplat, kNoOperands, bits});
  }
  [[gnu::noinline]] int32_t Number(double value);
  int32_t Truth(bool holds) { return Splat(holds ? ~uint64_t{0} : 0); }
  int32_t Compare(Predicate predicate, int32_t a, int32_t b) {
    return Add({Code::kCompare, {a, b, -1}, predicate});
  }
  [[gnu::noinline]] int32_t Not(int32_t mask);
  [[gnu::noinline]] int32_t Select(int32_t mask, int32_t if_true,
                                   int32_t if_false);

 private:
  Isa isa_;
  DType dtype_;
  std::vector<Primitive> primitives_;
  FlatMap<Primitive, int32_t> positions_;
};

// Records an elementwise op on floating operands by running the very code that
// its loop runs. Gives -1 if that code branches on its values.
int32_t RecordFormula(Listing& listing, const OpDef& op, Operands operands);

// Whether machine code can run the nest, if a vector has so many bytes.
bool CanCompile(const loops::Nest& nest, int64_t vector_bytes);

inline bool IsMulAdd(Code code) {
  return code >= Code::kMulAdd && code <= Code::kNegMulAdd;
}

// A nest to compile, for which CanCompile holds.
struct Job {
  // Whether its registers hold one number each, and it calls the C library.
  bool is_scalar() const {
    return is_from_scalars && nest->extents.back() == 1;
  }

  const loops::Nest* nest;
  int tile_loop;  // Or -1 if each call runs the whole nest.
  bool speculates;
  // It is traced scalar code, which need not give the bits that eager ops on
  // tensors do.
  bool is_from_scalars = false;
};

// The zero rule changes only products that are NaN, and arithmetic hands a NaN
// on. So code that `speculates` leaves the rule out, and watches the values
// where its products lead. If none of those is NaN, all its results are right.
Listing ListPrimitives(const Job& job, Isa isa);

}  // namespace tapeflow::internal::x86

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_X86_PRIMITIVES_H_
