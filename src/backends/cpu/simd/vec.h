// A register of floats or doubles, on which the formulas of base/ run.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VEC_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VEC_H_

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "src/backends/cpu/simd/native.h"
#include "tapeflow/base/formula.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T kNan = std::numeric_limits<T>::quiet_NaN();

// The result of comparing two Vec<T>. In memory it is a byte for each lane.
template <class T>
struct Mask {
  using Element = uint8_t;
  static constexpr int kLanes = native::kLanes<T>;

  static Mask Splat(uint8_t value) {
    return {native::BatchMask<T>(value != 0)};
  }
  static Mask Load(const uint8_t* from, int count = kLanes) {
    return {native::LoadBools<T>(from, count)};
  }
  void Store(uint8_t* to, int count = kLanes) const {
    native::StoreBools<T>(batch, to, count);
  }

  friend Mask operator&&(Mask a, Mask b) { return {a.batch & b.batch}; }
  friend Mask operator||(Mask a, Mask b) { return {a.batch | b.batch}; }
  friend Mask operator!(Mask a) { return {~a.batch}; }
  friend bool Any(Mask a) { return native::Any<T>(a.batch); }
  friend bool All(Mask a) { return native::All<T>(a.batch); }

  native::BatchMask<T> batch;
};

template <class T>
struct Vec {
  using Element = T;
  using Bits = native::Bits<T>;
  using Word = std::conditional_t<kIsSingle<T>, uint32_t, uint64_t>;

  static constexpr int kLanes = native::kLanes<T>;
  static constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  static constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr Word kSignBit = Word{1} << (8 * sizeof(T) - 1);

  Vec() = default;
  // Both are implicit, so that a number may stand for a vector in a formula.
  // NOLINTBEGIN(google-explicit-constructor)
  Vec(native::Batch<T> lanes) : batch(lanes) {}
  Vec(double value) : batch(static_cast<T>(value)) {}
  // NOLINTEND(google-explicit-constructor)

  static Vec Splat(T value) { return native::Batch<T>(value); }
  static Vec FromBits(Bits bits) { return native::FromBits<T>(bits); }
  static Vec Load(const T* from) {
    return native::Batch<T>::load_unaligned(from);
  }
  void Store(T* to) const { batch.store_unaligned(to); }

  // These touch the first `count` lanes, 1 to kLanes. The rest load as zero.
  static Vec Load(const T* from, int count) {
    return native::LoadFirst(from, count);
  }
  void Store(T* to, int count) const { native::StoreFirst(batch, to, count); }

  static Mask<T> FirstLanes(int count) {
    static constexpr T kIndex[] = {0, 1, 2,  3,  4,  5,  6,  7,
                                   8, 9, 10, 11, 12, 13, 14, 15};
    return Load(kIndex) < Splat(static_cast<T>(count));
  }

  // Lane i of the result is lane kSource(i) of a followed by b.
  template <auto kSource>
  static Vec Shuffle(Vec a, Vec b) {
    return native::Shuffle<kSource>(a.batch, b.batch,
                                    std::make_index_sequence<kLanes>());
  }

  Bits bits() const { return native::ToBits(batch); }
  T front() const { return batch.data[0]; }

  friend Vec operator+(Vec a, Vec b) { return a.batch + b.batch; }
  friend Vec operator-(Vec a, Vec b) { return a.batch - b.batch; }
  friend Vec operator*(Vec a, Vec b) { return a.batch * b.batch; }
  friend Vec operator/(Vec a, Vec b) {
    return native::Divide(a.batch, b.batch);
  }
  friend Vec operator-(Vec a) { return FromBits(a.bits() ^ kSignBit); }

  friend Mask<T> operator==(Vec a, Vec b) { return {a.batch == b.batch}; }
  // The != of xsimd 8 is false for NaN.
  friend Mask<T> operator!=(Vec a, Vec b) { return !(a == b); }
  friend Mask<T> operator<(Vec a, Vec b) { return {a.batch < b.batch}; }
  friend Mask<T> operator<=(Vec a, Vec b) { return {a.batch <= b.batch}; }
  friend Mask<T> operator>(Vec a, Vec b) { return b < a; }
  friend Mask<T> operator>=(Vec a, Vec b) { return b <= a; }

  friend Vec Select(Mask<T> mask, Vec if_true, Vec if_false) {
    return native::Select<T>(mask.batch, if_true.batch, if_false.batch);
  }
  // a b + c, rounded once if native::kHasFma.
  friend Vec MulAdd(Vec a, Vec b, Vec c) {
    return native::MulAdd(a.batch, b.batch, c.batch);
  }
  // A NaN in x is passed on; one in the bound may not be.
  friend Vec AtLeast(Vec x, Vec bound) {
    return native::AtLeast(x.batch, bound.batch);
  }
  friend Vec AtMost(Vec x, Vec bound) {
    return native::AtMost(x.batch, bound.batch);
  }
  // x, negated where `source` has its sign bit set.
  friend Vec FlipSign(Vec x, Vec source) {
    return FromBits(x.bits() ^ (source.bits() & kSignBit));
  }

  friend Mask<T> isnan(Vec x) { return {native::IsNan<T>(x.batch)}; }
  friend Vec abs(Vec x) { return FromBits(x.bits() & ~kSignBit); }
  friend Vec sqrt(Vec x) { return native::Sqrt(x.batch); }
  friend Vec sign(Vec x) { return Select(abs(x) > 0, FlipSign(1, x), x); }
  friend Vec maximum(Vec a, Vec b) {
    return Select(isnan(b), b, AtLeast(a, b));
  }
  friend Vec minimum(Vec a, Vec b) { return Select(isnan(b), b, AtMost(a, b)); }

  native::Batch<T> batch;
};

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

template <class T>
struct tapeflow::internal::formula::Algebra<
    tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::Vec<T>> {
  using Vec = cpu::TAPEFLOW_ISA_NAMESPACE::Vec<T>;
  using Mask = cpu::TAPEFLOW_ISA_NAMESPACE::Mask<T>;

  static Vec Like(Vec /*x*/, double value) { return value; }
  static Vec Select(Mask mask, Vec if_true, Vec if_false) {
    return cpu::TAPEFLOW_ISA_NAMESPACE::native::Select<T>(
        mask.batch, if_true.batch, if_false.batch);
  }
  static Vec ChainMul(Vec a, Vec b) {
    return cpu::TAPEFLOW_ISA_NAMESPACE::native::ProductOrZero(a.batch, b.batch);
  }
  template <class Op, class... Operands>
  static Vec ValueOf(Operands... operands) {
    return Evaluate(Op{}, operands...);
  }
};

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_VEC_H_
