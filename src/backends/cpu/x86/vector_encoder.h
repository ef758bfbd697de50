// The bytes of the instructions on vectors. Registers of 16 and 32 bytes take
// the instructions of AVX2, and those of 64 the ones of AVX-512. A vector of 8
// bytes is the low half of a register, and takes scalar instructions.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_X86_VECTOR_ENCODER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_X86_VECTOR_ENCODER_H_

#include <xbyak/xbyak.h>

#include <array>
#include <cstdint>

#include "src/backends/cpu/x86/routine.h"

namespace tapeflow::internal::x86 {

class VectorEncoder : protected Xbyak::CodeGenerator {
 protected:
  VectorEncoder(const Routine& routine, char* memory, size_t bytes)
      : CodeGenerator(bytes, memory),
        vector_bytes_(routine.vector_bytes),
        element_bytes_(routine.element_bytes()),
        has_masks_(routine.uses_avx512) {}

  // It may write instructions that set rax, and that leave the flags unknown.
  virtual Xbyak::Address AddressOf(Memory memory) = 0;

  void EncodeVector(const MachineInstruction& instruction);
  // To be called wherever control may come from elsewhere.
  void ForgetMasks() { mask_sources_.fill(-1); }

 private:
  bool is_single() const { return element_bytes_ == 4; }
  bool is_wide() const { return vector_bytes_ == 64; }
  int lanes() const { return static_cast<int>(vector_bytes_ / element_bytes_); }
  Xbyak::Xmm Vector(int number) const;
  // The temporary register, at the size that holds 16 bits for each lane.
  Xbyak::Xmm Halves() const;
  Xbyak::Address LaneAddress(const MachineInstruction& transfer, int lane);

  // Gives false if the instruction is the one on vectors.
  bool ScalarArithmetic(const MachineInstruction& instruction,
                        const Xbyak::Operand& last);
  void Arithmetic(const MachineInstruction& instruction,
                  const Xbyak::Operand& last);
  void MulAdd(const MachineInstruction& instruction,
              const Xbyak::Operand& last);
  void Compare(const MachineInstruction& instruction,
               const Xbyak::Operand& last);
  void Select(const MachineInstruction& instruction,
              const Xbyak::Operand& last);
  void Swap(const MachineInstruction& instruction);
  void Load(const MachineInstruction& load);
  void LoadPiece(const MachineInstruction& load, int first,
                 const Xbyak::Xmm& to);
  void LoadBools(const MachineInstruction& load);
  void LoadNarrow(const MachineInstruction& load);
  void Store(const MachineInstruction& store);
  void StorePiece(const MachineInstruction& store, int first,
                  const Xbyak::Xmm& from);
  void StoreBools(const MachineInstruction& store);
  void StoreNarrow(const MachineInstruction& store);
  // A mask register that will stand for the vector register `source`.
  Xbyak::Opmask NewMask(int source);

  const int64_t vector_bytes_;
  const int64_t element_bytes_;
  const bool has_masks_;
  // The vector register that each of k1 to k7 is a copy of, or -1.
  std::array<int, 7> mask_sources_ = {-1, -1, -1, -1, -1, -1, -1};
  size_t next_mask_ = 0;
};

}  // namespace tapeflow::internal::x86

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_X86_VECTOR_ENCODER_H_
