// Chooses vector registers for one block of straight code at a time. When none
// is free, it gives up the value that is next read furthest ahead, as Belady's
// rule has it. So its time is linear in the code.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_X86_REGISTER_ALLOCATOR_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_X86_REGISTER_ALLOCATOR_H_

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "src/backends/cpu/x86/routine.h"

namespace tapeflow::internal::x86 {

// A machine instruction on values, which are numbered by NewValue.
struct Step {
  Code code;
  int32_t result = -1;
  Operands operands = kNoOperands;
  uint64_t immediate = 0;
  Memory memory = {};  // For a load or a store.
  Lanes lanes = {};
};

class RegisterAllocator {
 public:
  explicit RegisterAllocator(Routine& routine);

  int num_registers() const { return num_registers_; }

  // A value with no home lasts for one block. One with a home is there between
  // blocks: a step that sets it writes it there, and it needs no step at all if
  // it is there already.
  int32_t NewValue(Memory home = {});
  // A value with a register to itself for the whole routine, which must make no
  // call. Only steps of one or two operands may set it.
  int32_t NewPinnedValue();

  // Appends the block's instructions to the routine.
  void Allocate(const std::vector<Step>& block);

 private:
  static constexpr int32_t kNever = std::numeric_limits<int32_t>::max();
  using Registers = uint32_t;  // A bit for each.

  struct Value {
    Memory home;
    int32_t next_read = kNever;  // The position of that step.
    int8_t where = -1;
    bool is_pinned = false;
    bool is_spilled = false;  // Its home goes back to the frame when it dies.
  };
  // The next reads of a step's operands, and the first of its result.
  struct Future {
    Operands operands;
    int32_t result;
  };

  void LookAhead(const std::vector<Step>& block);
  void Translate(const Step& step, const Future& future);
  // Each sets the operands of `out`, and its result if that must be one of
  // them.
  void PlaceBinary(const Step& step, const Future& future,
                   MachineInstruction& out);
  void PlaceMulAdd(const Step& step, const Future& future,
                   MachineInstruction& out);

  int8_t InRegister(int32_t value);
  void PlaceLast(int32_t value, int32_t next_read, MachineInstruction& out);
  // A register that holds the value, and that the step may write over.
  int8_t Consume(int32_t value, bool dies);
  int8_t TakeRegister();
  void Evict(int8_t where);
  void Free(Value& value);
  void Move(int8_t to, const Value& from);
  void Save(int8_t from, Memory to);

  Routine& routine_;
  const int num_registers_;
  std::vector<Value> values_;
  std::vector<Future> futures_;
  std::array<int32_t, 32> occupants_ = {};
  Registers usable_;  // Neither pinned nor the encoder's.
  Registers free_;
  Registers in_use_ = 0;  // By the step at hand.
  int32_t now_ = 0;
  std::vector<int64_t> free_slots_;
};

}  // namespace tapeflow::internal::x86

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_X86_REGISTER_ALLOCATOR_H_
