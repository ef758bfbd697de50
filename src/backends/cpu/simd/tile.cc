// The instructions of the tile machine. They use the same Evaluate as the
// loops, so a fused op gives the bits that it gives alone.

#include <cstddef>
#include <cstdint>
#include <utility>

#include "src/backends/cpu/simd/math/evaluate.h"
#include "src/backends/cpu/simd/tile_kernels.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace {

using Code = const TileInstruction*;
using Slots = char* const*;

// Both x86-64 and AArch64 pass this many vectors in registers.
constexpr size_t kWideVectors = 8;

template <class T, class Indices>
struct Machine;

template <class T, size_t... I>
struct Machine<T, std::index_sequence<I...>> {
  using V = Vec<T>;
  template <size_t>
  using Register = typename V::Bits;
  using Handler = void (*)(Code, Slots, int64_t, Register<I>...);
  static constexpr int64_t kTile = sizeof...(I) * V::kLanes;

  [[gnu::always_inline]] static void Next(Code code, Slots slots, int64_t count,
                                          Register<I>... r) {
    reinterpret_cast<Handler>(code[1].handler)(code + 1, slots, count, r...);
  }

  template <bool kSplat>
  [[gnu::always_inline]] static V Operand(Code code, Slots slots, size_t i) {
    const auto* data = reinterpret_cast<const T*>(slots[code->slot]);
    return kSplat ? V::Splat(*data) : V::Load(data + i * V::kLanes);
  }

  static void Run(Code code, Slots slots, int64_t count) {
    reinterpret_cast<Handler>(code->handler)(code, slots, count,
                                             Register<I>{}...);
  }

  static void Leave(Code /*code*/, Slots /*slots*/, int64_t /*count*/,
                    Register<I>... /*r*/) {}

  template <bool kSplat>
  static void Load(Code code, Slots slots, int64_t count,
                   Register<I>... /*r*/) {
    Next(code, slots, count, Operand<kSplat>(code, slots, I).bits()...);
  }

  [[gnu::always_inline]] static void StoreAndGoOn(Code code, Slots slots,
                                                  int64_t count,
                                                  Register<I>... r) {
    if (code->result >= 0) {
      auto* data = reinterpret_cast<T*>(slots[code->result]);
      (V::FromBits(r).Store(data + I * V::kLanes), ...);
    }
    Next(code, slots, count, r...);
  }

  template <std::ptrdiff_t kAhead>
  static void Prefetch(Code code, Slots slots, int64_t count,
                       Register<I>... r) {
    constexpr size_t kBytes = kTile * sizeof(T);
    for (size_t line = 0; line < kBytes; line += 64)
      __builtin_prefetch(slots[code->slot] + kAhead + line);
    Next(code, slots, count, r...);
  }

  [[gnu::flatten]] static void Accumulate(Code code, Slots slots, int64_t count,
                                          Register<I>... r) {
    const auto real = [count](V x, int64_t i) {
      return Select(V::FirstLanes(static_cast<int>(count - i * V::kLanes)), x,
                    V(0));
    };
    const V sum = count == kTile ? Total(V::FromBits(r)...)
                                 : Total(real(V::FromBits(r), I)...);
    (Operand<false>(code, slots, 0) + sum)
        .Store(reinterpret_cast<T*>(slots[code->slot]));
    Next(code, slots, count, r...);
  }

  template <int kFirst>
  static constexpr int From(size_t lane) {
    return kFirst + static_cast<int>(lane);
  }

  [[gnu::flatten]] static void TakePrevious(Code code, Slots slots,
                                            int64_t count, Register<I>... r) {
    const V x[] = {Operand<false>(code, slots, 0), V::FromBits(r)...};
    x[sizeof...(I)].Store(reinterpret_cast<T*>(slots[code->slot]));
    StoreAndGoOn(
        code, slots, count,
        V::template Shuffle<From<V::kLanes - 1>>(x[I], x[I + 1]).bits()...);
  }

  // Tiles run backward here, so a partial tile runs first. At that time every
  // lane of the operand holds the value that lies beyond the edge.
  [[gnu::flatten]] static void TakeNext(Code code, Slots slots, int64_t count,
                                        Register<I>... r) {
    const V edge = Operand<false>(code, slots, 0);
    V x[] = {V::FromBits(r)..., edge};
    if (count < kTile)
      ((x[I] = Select(V::FirstLanes(static_cast<int>(count) -
                                    static_cast<int>(I) * V::kLanes),
                      x[I], edge)),
       ...);
    x[0].Store(reinterpret_cast<T*>(slots[code->slot]));
    StoreAndGoOn(code, slots, count,
                 V::template Shuffle<From<1>>(x[I], x[I + 1]).bits()...);
  }

  static V Total(V a) { return a; }
  static V Total(V a, V b) { return a + b; }
  static V Total(V a, V b, V c, V d, V e, V f, V g, V h) {
    return ((a + b) + (c + d)) + ((e + f) + (g + h));
  }

  template <class Op>
  [[gnu::flatten]] static void Unary(Code code, Slots slots, int64_t count,
                                     Register<I>... r) {
    StoreAndGoOn(code, slots, count, Evaluate(Op{}, V::FromBits(r)).bits()...);
  }

  template <class Op, int kAccumulator, bool kSplat>
  [[gnu::flatten, gnu::noinline]] static void Binary(Code code, Slots slots,
                                                     int64_t count,
                                                     Register<I>... r) {
    const auto apply = [](V mine, V other) {
      return kAccumulator == 0 ? Evaluate(Op{}, mine, other)
                               : Evaluate(Op{}, other, mine);
    };
    StoreAndGoOn(
        code, slots, count,
        apply(V::FromBits(r), Operand<kSplat>(code, slots, I)).bits()...);
  }

  // Adding 0 turns a product of -0 into +0, which is what the zero rule gives.
  template <bool kSplat>
  [[gnu::flatten]] static void PlainProduct(Code code, Slots slots,
                                            int64_t count, Register<I>... r) {
    StoreAndGoOn(
        code, slots, count,
        MulAdd(V::FromBits(r), Operand<kSplat>(code, slots, I), 0).bits()...);
  }

  // The zero rule changes only products that are NaN. Those are rare, and one
  // test of the products' sum finds them.
  template <bool kSplat>
  [[gnu::flatten]] static void ChainMul(Code code, Slots slots, int64_t count,
                                        Register<I>... r) {
    const V products[] = {
        MulAdd(V::FromBits(r), Operand<kSplat>(code, slots, I), 0)...};
    if (Any(isnan(Total(products[I]...)))) [[unlikely]] {
      return Binary<formula::ChainMul, 0, kSplat>(code, slots, count, r...);
    }
    StoreAndGoOn(code, slots, count, products[I].bits()...);
  }

  static TileHandler Erase(Handler handler) {
    return reinterpret_cast<TileHandler>(handler);
  }

  template <class Op, int kSecondAccumulator>
  static void AddBinary(TileMachine& machine) {
    auto& handlers = machine.binary[formula::ElementwiseOps::IndexOf<Op>()];
    handlers[0][0] = Erase(Binary<Op, 0, false>);
    handlers[0][1] = Erase(Binary<Op, 0, true>);
    handlers[1][0] = Erase(Binary<Op, kSecondAccumulator, false>);
    handlers[1][1] = Erase(Binary<Op, kSecondAccumulator, true>);
  }

  // Only the commonest ops have instructions. Any other runs its ordinary loop,
  // at the cost of a trip through memory, which is small beside its own work.
  [[gnu::cold]] static TileMachine Make() {
    TileMachine machine = {
        .lanes = V::kLanes,
        .tile = kTile,
        .run = Run,
        .leave = Erase(Leave),
        .load = {Erase(Load<false>), Erase(Load<true>)},
        .prefetch = {Erase(Prefetch<1024>), Erase(Prefetch<-1024>)},
        .accumulate = Erase(Accumulate),
        .shift = {Erase(TakePrevious), Erase(TakeNext)}};
    formula::OpList<formula::Neg, formula::Square, formula::Sqrt, formula::Abs,
                    formula::Relu, formula::Exp, formula::Tanh,
                    formula::Sigmoid>::ForEach([&]<class Op>(Op) {
      machine.unary[formula::ElementwiseOps::IndexOf<Op>()] = Erase(Unary<Op>);
    });
    formula::OpList<formula::Add, formula::Mul, formula::ChainMul>::ForEach(
        [&]<class Op>(Op) { AddBinary<Op, 0>(machine); });
    formula::OpList<formula::Sub, formula::Div, formula::Maximum,
                    formula::Minimum>::ForEach([&]<class Op>(Op) {
      AddBinary<Op, 1>(machine);
    });
    if constexpr (native::kHasFma) {
      machine.plain_product[0] = Erase(PlainProduct<false>);
      machine.plain_product[1] = Erase(PlainProduct<true>);
    }
    if constexpr (native::kHasFma && sizeof...(I) == kWideVectors) {
      for (auto& by_splat :
           machine
               .binary[formula::ElementwiseOps::IndexOf<formula::ChainMul>()]) {
        by_splat[0] = Erase(ChainMul<false>);
        by_splat[1] = Erase(ChainMul<true>);
      }
    }
    return machine;
  }
};

template <class T, size_t kVectors>
TileMachine MakeMachine() {
  return Machine<T, std::make_index_sequence<kVectors>>::Make();
}

}  // namespace

const TileKernels& GetTileKernels() {
  static const TileKernels kernels = {
      {{MakeMachine<float, 1>(), MakeMachine<float, 2>(),
        MakeMachine<float, kWideVectors>()},
       {MakeMachine<double, 1>(), MakeMachine<double, 2>(),
        MakeMachine<double, kWideVectors>()}}};
  return kernels;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
