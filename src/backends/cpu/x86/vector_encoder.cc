#include "src/backends/cpu/x86/vector_encoder.h"

#include <algorithm>

namespace tapeflow::internal::x86 {

using Xbyak::Xmm;
using Xbyak::Ymm;
using Xbyak::Zmm;

// How vcvtps2ph rounds.
constexpr uint8_t kToNearest = 0;
// How many narrow numbers 16 bytes hold.
constexpr int kHalvesInPiece = 8;

Xmm VectorEncoder::Vector(int number) const {
  if (is_wide()) return Zmm(number);
  if (vector_bytes_ == 32) return Ymm(number);
  return Xmm(number);
}

Xmm VectorEncoder::Halves() const {
  if (is_wide()) return Ymm(kTemporary);
  return Xmm(kTemporary);
}

void VectorEncoder::EncodeVector(const MachineInstruction& instruction) {
  const auto count = static_cast<uint8_t>(instruction.immediate);
  const auto result = [&] { return Vector(instruction.result); };
  const auto first = [&] { return Vector(instruction.first); };
  const DType stored = instruction.lanes.dtype;
  if (instruction.code == Code::kLoad) {
    stored == DType::kBool ? LoadBools(instruction)
    : IsNarrow(stored)     ? LoadNarrow(instruction)
                           : Load(instruction);
  } else if (instruction.code == Code::kStore) {
    stored == DType::kBool ? StoreBools(instruction)
    : IsNarrow(stored)     ? StoreNarrow(instruction)
                           : Store(instruction);
  } else if (instruction.code == Code::kRoundToFloat16) {
    vcvtps2ph(Halves(), first(), kToNearest);
    vcvtph2ps(result(), Halves());
  } else if (instruction.code == Code::kPrefetch) {
    prefetcht0(AddressOf(instruction.memory));
  } else if (instruction.code == Code::kSwap) {
    Swap(instruction);
  } else if (instruction.code == Code::kShiftLeft) {
    is_single() ? vpslld(result(), first(), count)
                : vpsllq(result(), first(), count);
  } else if (instruction.code == Code::kShiftRight) {
    is_single() ? vpsrld(result(), first(), count)
                : vpsrlq(result(), first(), count);
  } else if (instruction.last >= 0) {
    Arithmetic(instruction, Vector(instruction.last));
  } else {
    Arithmetic(instruction, AddressOf(instruction.memory));
  }
  if (instruction.code != Code::kCompare)
    std::ranges::replace(mask_sources_, int{instruction.result}, -1);
}

bool VectorEncoder::ScalarArithmetic(const MachineInstruction& instruction,
                                     const Xbyak::Operand& last) {
  const Xmm y(instruction.result);
  const Xmm x(std::max<int>(instruction.first, 0));
  switch (instruction.code) {
    case Code::kAdd:
      vaddsd(y, x, last);
      break;
    case Code::kSub:
      vsubsd(y, x, last);
      break;
    case Code::kMul:
      vmulsd(y, x, last);
      break;
    case Code::kDiv:
      vdivsd(y, x, last);
      break;
    case Code::kMax:
      vmaxsd(y, x, last);
      break;
    case Code::kMin:
      vminsd(y, x, last);
      break;
    case Code::kMulAdd:
    case Code::kMulSub:
    case Code::kNegMulAdd:
      MulAdd(instruction, last);
      break;
    case Code::kCompare:
      Compare(instruction, last);
      break;
    case Code::kSqrt:
      if (last.isMEM()) return false;
      vsqrtsd(y, Xmm(last.getIdx()), last);
      break;
    case Code::kMove:
      if (!last.isMEM()) return false;
      vmovsd(y, last.getAddress());
      break;
    default:
      return false;
  }
  return true;
}

void VectorEncoder::Arithmetic(const MachineInstruction& instruction,
                               const Xbyak::Operand& last) {
  const Xmm y = Vector(instruction.result);
  const Xmm x = Vector(std::max<int>(instruction.first, 0));
  const bool single = is_single();
  if (lanes() == 1) {
    if (ScalarArithmetic(instruction, last)) return;
    // An instruction on vectors would read past the number.
    if (last.isMEM()) {
      vmovsd(Xmm(kTemporary), last.getAddress());
      return Arithmetic(instruction, Xmm(kTemporary));
    }
  }
  switch (instruction.code) {
    case Code::kAdd:
      return single ? vaddps(y, x, last) : vaddpd(y, x, last);
    case Code::kSub:
      return single ? vsubps(y, x, last) : vsubpd(y, x, last);
    case Code::kMul:
      return single ? vmulps(y, x, last) : vmulpd(y, x, last);
    case Code::kDiv:
      return single ? vdivps(y, x, last) : vdivpd(y, x, last);
    case Code::kMax:
      return single ? vmaxps(y, x, last) : vmaxpd(y, x, last);
    case Code::kMin:
      return single ? vminps(y, x, last) : vminpd(y, x, last);
    case Code::kAnd:
      return vandps(y, x, last);
    case Code::kAndNot:
      return vandnps(y, x, last);
    case Code::kOr:
      return vorps(y, x, last);
    case Code::kXor:
      return vxorps(y, x, last);
    case Code::kIntegerAdd:
      return single ? vpaddd(y, x, last) : vpaddq(y, x, last);
    case Code::kIntegerSub:
      return single ? vpsubd(y, x, last) : vpsubq(y, x, last);
    case Code::kScale:
      return single ? vscalefps(y, x, last) : vscalefpd(y, x, last);
    case Code::kSqrt:
      return single ? vsqrtps(y, last) : vsqrtpd(y, last);
    case Code::kLookUp:
      return vpermi2pd(y, x, last);
    case Code::kMulAdd:
    case Code::kMulSub:
    case Code::kNegMulAdd:
      return MulAdd(instruction, last);
    case Code::kCompare:
      return Compare(instruction, last);
    case Code::kSelect:
      return Select(instruction, last);
    default:
      if (instruction.last != instruction.result) vmovups(y, last);
  }
}

void VectorEncoder::MulAdd(const MachineInstruction& instruction,
                           const Xbyak::Operand& last) {
  const Xmm y = Vector(instruction.result);
  const Xmm x = Vector(instruction.first);
  using G = Xbyak::CodeGenerator;
  using Form = void (G::*)(const Xmm&, const Xmm&, const Xbyak::Operand&);
  // By the elements, by the code, and by MachineInstruction::Form.
  static constexpr Form kForms[3][3][3] = {
      {{&G::vfmadd231ps, &G::vfmadd213ps, &G::vfmadd132ps},
       {&G::vfmsub231ps, &G::vfmsub213ps, &G::vfmsub132ps},
       {&G::vfnmadd231ps, &G::vfnmadd213ps, &G::vfnmadd132ps}},
      {{&G::vfmadd231pd, &G::vfmadd213pd, &G::vfmadd132pd},
       {&G::vfmsub231pd, &G::vfmsub213pd, &G::vfmsub132pd},
       {&G::vfnmadd231pd, &G::vfnmadd213pd, &G::vfnmadd132pd}},
      {{&G::vfmadd231sd, &G::vfmadd213sd, &G::vfmadd132sd},
       {&G::vfmsub231sd, &G::vfmsub213sd, &G::vfmsub132sd},
       {&G::vfnmadd231sd, &G::vfnmadd213sd, &G::vfnmadd132sd}}};
  const int elements = is_single() ? 0 : lanes() > 1 ? 1 : 2;
  const int code =
      static_cast<int>(instruction.code) - static_cast<int>(Code::kMulAdd);
  (this->*kForms[elements][code][instruction.immediate])(y, x, last);
}

Xbyak::Opmask VectorEncoder::NewMask(int source) {
  std::ranges::replace(mask_sources_, source, -1);
  next_mask_ = (next_mask_ + 1) % mask_sources_.size();
  mask_sources_[next_mask_] = source;
  return Xbyak::Opmask(static_cast<int>(next_mask_) + 1);
}

void VectorEncoder::Compare(const MachineInstruction& instruction,
                            const Xbyak::Operand& last) {
  const Xmm y = Vector(instruction.result);
  const Xmm x = Vector(instruction.first);
  const auto predicate = static_cast<uint8_t>(instruction.immediate);
  const auto compare = [&](const auto& to) {
    is_single()    ? vcmpps(to, x, last, predicate)
    : lanes() == 1 ? vcmpsd(to, x, last, predicate)
                   : vcmppd(to, x, last, predicate);
  };
  if (!has_masks_) return compare(y);
  const Xbyak::Opmask mask = NewMask(instruction.result);
  compare(mask);
  is_single() ? vpmovm2d(y, mask) : vpmovm2q(y, mask);
}

void VectorEncoder::Select(const MachineInstruction& instruction,
                           const Xbyak::Operand& last) {
  const Xmm y = Vector(instruction.result);
  const Xmm holds = Vector(instruction.first);
  const Xmm if_false = Vector(instruction.second);
  if (!has_masks_)
    return is_single() ? vblendvps(y, if_false, last, holds)
                       : vblendvpd(y, if_false, last, holds);
  const auto known =
      static_cast<int>(std::ranges::find(mask_sources_, instruction.first) -
                       mask_sources_.begin());
  const bool is_known = known < std::ssize(mask_sources_);
  const Xbyak::Opmask mask =
      is_known ? Xbyak::Opmask(known + 1) : NewMask(instruction.first);
  if (!is_known) is_single() ? vpmovd2m(mask, holds) : vpmovq2m(mask, holds);
  is_single() ? vblendmps(y | mask, if_false, last)
              : vblendmpd(y | mask, if_false, last);
}

void VectorEncoder::Swap(const MachineInstruction& instruction) {
  // As orders of four parts, two bits to a part.
  constexpr uint8_t kHalves = 0b01'00'11'10;
  constexpr uint8_t kNeighbours = 0b10'11'00'01;
  const int8_t to = instruction.result;
  const int8_t from = instruction.first;
  const uint64_t bytes = instruction.immediate;
  if (bytes < 16)
    return vpermilps(Vector(to), Vector(from),
                     bytes == 8 ? kHalves : kNeighbours);
  if (!is_wide()) return vperm2f128(Ymm(to), Ymm(from), Ymm(from), 1);
  vshuff32x4(Zmm(to), Zmm(from), Zmm(from),
             bytes == 32 ? kHalves : kNeighbours);
}

Xbyak::Address VectorEncoder::LaneAddress(const MachineInstruction& transfer,
                                          int lane) {
  return AddressOf({transfer.memory.base, transfer.memory.displacement +
                                              lane * transfer.lanes.stride});
}

// Part of a vector moves in pieces of 16 bytes or less. A masked store is very
// slow on some processors, and is not forwarded to a load on any.
void VectorEncoder::Load(const MachineInstruction& load) {
  const Xmm y = Vector(load.result);
  if (load.lanes.stride == 0) {
    const Xbyak::Address element = AddressOf(load.memory);
    if (is_single()) return vbroadcastss(y, element);
    if (vector_bytes_ == 16) return vmovddup(y, element);
    return is_wide() ? vbroadcastsd(Zmm(load.result), element)
                     : vbroadcastsd(Ymm(load.result), element);
  }
  const int piece = static_cast<int>(16 / element_bytes_);
  // Writing the first piece clears the rest of the register.
  LoadPiece(load, 0, Xmm(load.result));
  for (int first = piece; first < load.lanes.end; first += piece) {
    if (first + piece <= load.lanes.first) continue;
    const Xmm part(kTemporary);
    LoadPiece(load, first, part);
    const auto place = static_cast<uint8_t>(first / piece);
    is_wide() ? vinsertf32x4(Zmm(load.result), Zmm(load.result), part, place)
              : vinsertf128(Ymm(load.result), Ymm(load.result), part, place);
  }
}

void VectorEncoder::LoadPiece(const MachineInstruction& load, int first,
                              const Xmm& to) {
  const int piece = static_cast<int>(16 / element_bytes_);
  const int end = std::min<int>(first + piece, load.lanes.end);
  const bool is_dense = load.lanes.stride == element_bytes_;
  int lane = std::max<int>(first, load.lanes.first);
  if (lane > first) {
    vxorps(to, to, to);
  } else if (is_dense && end - lane == piece) {
    return vmovups(to, LaneAddress(load, lane));
  } else if (!is_single() || (is_dense && end - lane >= 2)) {
    vmovsd(to, LaneAddress(load, lane));
    lane += piece / 2;
  } else {
    vmovss(to, LaneAddress(load, lane++));
  }
  for (; lane < end; ++lane) {
    const Xbyak::Address element = LaneAddress(load, lane);
    is_single()
        ? vinsertps(to, to, element, static_cast<uint8_t>((lane - first) << 4))
        : vmovhpd(to, to, element);
  }
}

void VectorEncoder::LoadBools(const MachineInstruction& load) {
  const auto widen = [&](const Xbyak::Operand& bytes) {
    const Xmm y = Vector(load.result);
    is_single() ? vpmovzxbd(y, bytes) : vpmovzxbq(y, bytes);
  };
  const Lanes& part = load.lanes;
  if (part.stride == 1 && part.end - part.first == lanes())
    return widen(AddressOf(load.memory));
  const Xmm bytes(kTemporary);
  if (part.stride == 0) {
    vpbroadcastb(bytes, AddressOf(load.memory));
  } else {
    vpxor(bytes, bytes, bytes);
    for (int8_t lane = part.first; lane < part.end; ++lane)
      vpinsrb(bytes, bytes, LaneAddress(load, lane), lane);
  }
  widen(bytes);
}

void VectorEncoder::LoadNarrow(const MachineInstruction& load) {
  const Lanes& part = load.lanes;
  const auto widen = [&](const Xbyak::Operand& halves) {
    const Xmm y = Vector(load.result);
    if (part.dtype == DType::kFloat16) return vcvtph2ps(y, halves);
    vpmovzxwd(y, halves);
    vpslld(y, y, 16);
  };
  if (part.stride == 2 && part.end - part.first == lanes())
    return widen(AddressOf(load.memory));
  if (part.stride == 0) {
    vpbroadcastw(Halves(), AddressOf(load.memory));
    return widen(Halves());
  }
  // The second piece is put together in the register of the result.
  for (int first = 0; first < part.end; first += kHalvesInPiece) {
    const Xmm piece(first == 0 ? kTemporary : load.result);
    const int begin = std::max<int>(first, part.first);
    const int end = std::min<int>(first + kHalvesInPiece, part.end);
    if (part.stride == 2 && end - begin == kHalvesInPiece) {
      vmovups(piece, LaneAddress(load, first));
    } else {
      vxorps(piece, piece, piece);
      for (int lane = begin; lane < end; ++lane)
        vpinsrw(piece, piece, LaneAddress(load, lane),
                static_cast<uint8_t>(lane - first));
    }
    if (first > 0) vinsertf32x4(Ymm(kTemporary), Ymm(kTemporary), piece, 1);
  }
  widen(Halves());
}

void VectorEncoder::Store(const MachineInstruction& store) {
  if (lanes() == 1) return vmovsd(AddressOf(store.memory), Xmm(store.first));
  if (store.lanes.stride == element_bytes_ && store.lanes.end == lanes())
    return vmovups(AddressOf(store.memory), Vector(store.first));
  const int piece = static_cast<int>(16 / element_bytes_);
  StorePiece(store, 0, Xmm(store.first));
  for (int first = piece; first < store.lanes.end; first += piece) {
    const Xmm part(kTemporary);
    const auto place = static_cast<uint8_t>(first / piece);
    is_wide() ? vextractf32x4(part, Zmm(store.first), place)
              : vextractf128(part, Ymm(store.first), place);
    StorePiece(store, first, part);
  }
}

void VectorEncoder::StorePiece(const MachineInstruction& store, int first,
                               const Xmm& from) {
  const int piece = static_cast<int>(16 / element_bytes_);
  const int end = std::min<int>(first + piece, store.lanes.end);
  const bool is_dense = store.lanes.stride == element_bytes_;
  int lane = first;
  if (is_dense && end - lane == piece)
    return vmovups(LaneAddress(store, lane), from);
  if (!is_single() || (is_dense && end - lane >= 2)) {
    vmovsd(LaneAddress(store, lane), from);
    lane += piece / 2;
  } else {
    vmovss(LaneAddress(store, lane++), from);
  }
  for (; lane < end; ++lane) {
    const Xbyak::Address element = LaneAddress(store, lane);
    is_single() ? vextractps(element, from, static_cast<uint8_t>(lane - first))
                : vmovhpd(element, from);
  }
}

// The lanes of a mask, which are 0 or -1, are narrowed to bytes of 0 or 1.
void VectorEncoder::StoreBools(const MachineInstruction& store) {
  const Xmm bytes(kTemporary);
  const Xmm low(store.first);
  if (is_wide()) {
    is_single() ? vpmovdb(bytes, Zmm(store.first))
                : vpmovqb(bytes, Zmm(store.first));
  } else {
    if (vector_bytes_ == 32) vextractf128(bytes, Ymm(store.first), 1);
    vpackssdw(bytes, low, bytes);
    if (!is_single()) vpackssdw(bytes, bytes, bytes);
    vpacksswb(bytes, bytes, bytes);
  }
  vpabsb(bytes, bytes);
  const int8_t end = store.lanes.end;
  int lane = 0;
  if (store.lanes.stride == 1 && end >= 4) {
    const Xbyak::Address start = AddressOf(store.memory);
    lane = end == 16 ? 16 : end >= 8 ? 8 : 4;
    lane == 16  ? vmovups(start, bytes)
    : lane == 8 ? vmovq(start, bytes)
                : vmovd(start, bytes);
  }
  for (; lane < end; ++lane)
    vpextrb(LaneAddress(store, lane), bytes, static_cast<uint8_t>(lane));
}

// The lanes are rounded already.
void VectorEncoder::StoreNarrow(const MachineInstruction& store) {
  const Lanes& part = store.lanes;
  const Xmm all = Vector(kTemporary);
  if (part.dtype == DType::kFloat16) {
    vcvtps2ph(Halves(), Vector(store.first), kToNearest);
  } else {
    vpsrld(all, Vector(store.first), 16);
    is_wide() ? vpmovdw(Halves(), all) : vpackusdw(all, all, all);
    // That packs each 16 bytes by themselves.
    if (vector_bytes_ == 32) vpermq(Ymm(kTemporary), Ymm(kTemporary), 0b10'00);
  }
  if (part.stride == 2 && part.end == 2 * kHalvesInPiece)
    return vmovups(AddressOf(store.memory), Halves());
  const Xmm piece(kTemporary);
  for (int first = 0; first < part.end; first += kHalvesInPiece) {
    if (first > 0) vextractf128(piece, Ymm(kTemporary), 1);
    const int end = std::min<int>(first + kHalvesInPiece, part.end);
    if (part.stride == 2 && end - first == kHalvesInPiece) {
      vmovups(LaneAddress(store, first), piece);
      continue;
    }
    for (int lane = first; lane < end; ++lane)
      vpextrw(LaneAddress(store, lane), piece,
              static_cast<uint8_t>(lane - first));
  }
}

}  // namespace tapeflow::internal::x86
