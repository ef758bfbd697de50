// The vectors of simd/ and their math, on a namespace `native` that computes
// nothing. It appends each operation to a listing, so machine code and the
// loops share one definition of every elementwise op.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_X86_RECORDED_VECTORS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_X86_RECORDED_VECTORS_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "src/backends/cpu/x86/primitives.h"

#define TAPEFLOW_RECORDS_VECTORS
#define TAPEFLOW_ISA_NAMESPACE recorded

namespace tapeflow::internal::cpu::recorded {

template <class T>
inline constexpr bool kIsSingle = std::is_same_v<T, float>;

namespace native {

using x86::Code;

// Where this thread records.
inline constinit thread_local x86::Listing* listing = nullptr;

// The position of a primitive in the listing.
struct Recorded {
  int32_t id;
};

inline Recorded Record(Code code, Recorded a, Recorded b = {-1},
                       Recorded c = {-1}) {
  return {listing->Add(code, a.id, b.id, c.id)};
}

template <class T>
struct BatchMask : Recorded {
  friend BatchMask operator&(BatchMask a, BatchMask b) {
    return {Record(Code::kAnd, a, b)};
  }
  friend BatchMask operator|(BatchMask a, BatchMask b) {
    return {Record(Code::kOr, a, b)};
  }
  friend BatchMask operator~(BatchMask a) { return {{listing->Not(a.id)}}; }
};

template <class T>
struct Batch : Recorded {
  Batch() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Batch(Recorded primitive) : Recorded(primitive) {}
  explicit Batch(T value) : Recorded{listing->Number(value)} {}

  friend Batch operator+(Batch a, Batch b) { return Record(Code::kAdd, a, b); }
  friend Batch operator-(Batch a, Batch b) { return Record(Code::kSub, a, b); }
  friend Batch operator*(Batch a, Batch b) { return Record(Code::kMul, a, b); }
  friend BatchMask<T> operator==(Batch a, Batch b) {
    return {{listing->Compare(x86::kEqual, a.id, b.id)}};
  }
  friend BatchMask<T> operator<(Batch a, Batch b) {
    return {{listing->Compare(x86::kLess, a.id, b.id)}};
  }
  friend BatchMask<T> operator<=(Batch a, Batch b) {
    return {{listing->Compare(x86::kLessEqual, a.id, b.id)}};
  }
};

// The lanes as unsigned integers.
template <class T>
struct Bits : Recorded {
  using Word = std::conditional_t<kIsSingle<T>, uint32_t, uint64_t>;

  // NOLINTBEGIN(google-explicit-constructor)
  Bits(Recorded primitive) : Recorded(primitive) {}
  Bits(Word word) : Recorded{listing->Splat(word)} {}
  // NOLINTEND(google-explicit-constructor)

  friend Bits operator&(Bits a, Bits b) { return Record(Code::kAnd, a, b); }
  friend Bits operator|(Bits a, Bits b) { return Record(Code::kOr, a, b); }
  friend Bits operator^(Bits a, Bits b) { return Record(Code::kXor, a, b); }
  friend Bits operator+(Bits a, Bits b) {
    return Record(Code::kIntegerAdd, a, b);
  }
  friend Bits operator-(Bits a, Bits b) {
    return Record(Code::kIntegerSub, a, b);
  }
  friend Bits operator<<(Bits a, uint64_t count) {
    return Recorded{listing->Add({Code::kShiftLeft, {a.id, -1, -1}, count})};
  }
  friend Bits operator>>(Bits a, uint64_t count) {
    return Recorded{listing->Add({Code::kShiftRight, {a.id, -1, -1}, count})};
  }
};

// A formula that can be recorded does not look at its lanes.
template <class T>
inline constexpr int kLanes = 1;
inline constexpr bool kHasFma = true;

inline bool HasLookUp() { return listing->isa() == x86::Isa::kAvx512; }

template <class T>
Bits<T> ToBits(Batch<T> x) {
  return Recorded(x);
}
template <class T>
Batch<T> FromBits(Bits<T> bits) {
  return Recorded(bits);
}

template <class T>
Batch<T> Select(BatchMask<T> mask, Batch<T> if_true, Batch<T> if_false) {
  return Recorded{listing->Select(mask.id, if_true.id, if_false.id)};
}
template <class T>
BatchMask<T> IsNan(Batch<T> x) {
  return {{listing->Compare(x86::kUnordered, x.id, x.id)}};
}
template <class T>
Batch<T> MulAdd(Batch<T> a, Batch<T> b, Batch<T> c) {
  return Record(Code::kMulAdd, a, b, c);
}
template <class T>
Batch<T> ProductOrZero(Batch<T> a, Batch<T> b) {
  const Batch<T> zero(T{0});
  return Select<T>((a == zero) | (b == zero), zero, a * b);
}
template <class T>
Batch<T> Divide(Batch<T> a, Batch<T> b) {
  return Record(Code::kDiv, a, b);
}
template <class T>
Batch<T> Sqrt(Batch<T> x) {
  return Record(Code::kSqrt, x);
}
template <class T>
Batch<T> AtLeast(Batch<T> x, Batch<T> bound) {
  return Record(Code::kMax, bound, x);
}
template <class T>
Batch<T> AtMost(Batch<T> x, Batch<T> bound) {
  return Record(Code::kMin, bound, x);
}

inline Batch<double> LookUp(const double (&table)[16], Bits<double> indices) {
  const auto half = [](const double* entries) {
    return Recorded{listing->Add({Code::kTable, x86::kNoOperands,
                                  reinterpret_cast<uintptr_t>(entries)})};
  };
  const Recorded low = half(table);
  return Record(Code::kLookUp, indices, low, half(table + 8));
}

// As in simd/native.h.
template <class T>
Batch<T> ScaleByPowerOfTwo(Batch<T> x, Batch<T> n) {
  if (HasLookUp()) return Record(Code::kScale, x, n);
  constexpr int kShift = kIsSingle<T> ? 23 : 52;
  constexpr T kOffset = kIsSingle<T> ? 0x1p23 + 254 : 0x1p52 + 2046;
  const Bits<T> both = ToBits(n + Batch<T>(kOffset));
  const Bits<T> half = both >> 1;
  return x * FromBits<T>(half << kShift) * FromBits<T>((both - half) << kShift);
}

// What needs the values of lanes cannot be recorded.
template <class T>
bool Any(BatchMask<T> mask) = delete;
template <class T>
bool All(BatchMask<T> mask) = delete;
template <class T>
void LoadFirst(const T* from, int count) = delete;
template <class T>
void StoreFirst(Batch<T> x, T* to, int count) = delete;
template <class T>
BatchMask<T> LoadBools(const uint8_t* from, int count) = delete;
template <class T>
void StoreBools(BatchMask<T> mask, uint8_t* to, int count) = delete;
template <auto kSource, class T, class Lanes>
void Shuffle(Batch<T> a, Batch<T> b, Lanes lanes) = delete;

}  // namespace native
}  // namespace tapeflow::internal::cpu::recorded

// IWYU pragma: begin_exports
#include "src/backends/cpu/simd/math/evaluate.h"
#include "src/backends/cpu/simd/math/evaluate_elementary.h"
#include "src/backends/cpu/simd/math/evaluate_rounding.h"
#include "src/backends/cpu/simd/math/evaluate_special.h"
// IWYU pragma: end_exports

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_X86_RECORDED_VECTORS_H_
