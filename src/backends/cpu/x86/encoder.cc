// The loops, addresses and calls of a routine, in the System V convention. rdi
// holds the buffers, rsi the frame, and rax is a temporary.

#include "src/backends/cpu/x86/encoder.h"

#include <algorithm>
#include <cstddef>
#include <deque>
#include <ranges>
#include <utility>
#include <vector>

#include "src/backends/cpu/x86/vector_encoder.h"

namespace tapeflow::internal::x86 {
namespace {

using Xbyak::Reg64;

// The general registers to hand out. A callee may change the first six.
constexpr int kGeneral[] = {Reg64::R8,  Reg64::R9,  Reg64::R10, Reg64::R11,
                            Reg64::RCX, Reg64::RDX, Reg64::RBX, Reg64::RBP,
                            Reg64::R12, Reg64::R13, Reg64::R14, Reg64::R15};
constexpr int kNumVolatile = 6;

// UndefinedBehaviorSanitizer reads the bytes before a function that is called.
constexpr size_t kLeadingBytes = 64;

bool FitsImmediate(int64_t x) { return std::in_range<int32_t>(x); }

class Encoder final : VectorEncoder {
 public:
  Encoder(const Routine& routine, char* memory)
      : VectorEncoder(routine, memory, MaxEncodedBytes(routine)),
        routine_(routine),
        constants_(memory),
        frame_bytes_(routine.frame_bytes),
        cursors_(routine.cursors.size()) {}

  Encoded Run() && {
    for (const char byte : routine_.constants) db(byte);
    do {
      db(0);
    } while (getSize() % kLeadingBytes != 0);
    const size_t entry = getSize();
    AssignRegisters();
    Enter();
    for (const MachineInstruction& instruction : routine_.instructions) {
      if (instruction.code < Code::kBeginLoop &&
          instruction.code != Code::kCall) {
        EncodeVector(instruction);
        continue;
      }
      instruction.code == Code::kCall
          ? Call(routine_.calls[instruction.immediate])
          : Control(instruction.code, routine_.loops[instruction.immediate]);
      in_rax_ = -1;
      ForgetMasks();
    }
    for (int i = num_taken_ - 1; i >= kNumVolatile; --i)
      pop(Reg64(kGeneral[i]));
    vzeroupper();
    ret();
    return {entry, getSize(), frame_bytes_};
  }

 private:
  // An integer that is in a register, or else in the frame. A cursor that never
  // moves is in neither.
  struct Cell {
    bool exists() const { return where >= 0 || displacement >= 0; }

    int where = -1;
    int64_t displacement = -1;
  };
  struct OpenLoop {
    Cell counter;
    Xbyak::Label top = {};
    Xbyak::Label end = {};
  };

  Cell InFrame(int64_t bytes = 8) {
    return {-1, std::exchange(frame_bytes_, frame_bytes_ + bytes)};
  }
  Cell InRegister() { return {kGeneral[num_taken_++]}; }
  Xbyak::Address Frame(int64_t displacement) {
    return qword[rsi + static_cast<size_t>(displacement)];
  }
  template <class Use>
  void With(Cell cell, const Use& use) {
    cell.where >= 0 ? use(Reg64(cell.where)) : use(Frame(cell.displacement));
  }
  Xbyak::Address BufferEntry(int32_t buffer) {
    return qword[rdi + sizeof(char*) * buffer];
  }

  // The cursors and the buffers that the deepest loops use most get registers.
  void AssignRegisters() {
    std::vector<int64_t> cursor_uses(cursors_.size());
    std::vector<int64_t> buffer_uses;
    for (const Routine::Stream& stream : routine_.streams)
      buffer_uses.resize(
          std::max<size_t>(buffer_uses.size(), stream.buffer + 1));
    int shift = 0;
    for (const MachineInstruction& instruction : routine_.instructions) {
      if (instruction.code == Code::kBeginLoop) shift += 4;
      if (instruction.code == Code::kEndLoop) shift -= 4;
      if (instruction.memory.base < 0) continue;
      const Routine::Stream& stream = routine_.streams[instruction.memory.base];
      cursor_uses[stream.cursor] += int64_t{2} << shift;
      buffer_uses[stream.buffer] += int64_t{1} << shift;
    }
    buffers_.resize(buffer_uses.size());
    std::vector<std::pair<int64_t, Cell*>> candidates;
    for (size_t i = 0; i < cursors_.size(); ++i) {
      if (routine_.cursors[i] == loops::PerLoop<int64_t>{}) continue;
      cursors_[i] = InFrame();
      candidates.emplace_back(cursor_uses[i], &cursors_[i]);
    }
    // Saving a register for the caller costs more than a few loads of a
    // pointer.
    constexpr int64_t kMinUses = 8;
    for (size_t i = 0; i < buffers_.size(); ++i) {
      if (buffer_uses[i] > 0)
        candidates.emplace_back(buffer_uses[i], &buffers_[i]);
    }
    std::ranges::sort(candidates, std::greater(),
                      &std::pair<int64_t, Cell*>::first);
    if (!routine_.loops.empty()) inner_counter_ = InRegister();
    for (const auto& [uses, cell] : candidates) {
      if (num_taken_ < (uses >= kMinUses ? std::ssize(kGeneral) : kNumVolatile))
        *cell = InRegister();
    }
    if (!routine_.calls.empty()) inputs_ = InFrame(3 * sizeof(cpu::MapInput));
  }

  // The arguments `first` and `count` come in rdx and rcx.
  void Enter() {
    for (int i = kNumVolatile; i < num_taken_; ++i) push(Reg64(kGeneral[i]));
    Cell first;
    if (routine_.tile_loop >= 0) {
      first = InFrame();
      count_ = InFrame();
      mov(Frame(first.displacement), rdx);
      mov(Frame(count_.displacement), rcx);
    }
    for (size_t i = 0; i < cursors_.size(); ++i) {
      if (!cursors_[i].exists()) continue;
      mov(rax, first.exists() ? routine_.cursors[i][routine_.tile_loop] : 0);
      if (first.exists()) imul(rax, Frame(first.displacement));
      With(cursors_[i], [&](const auto& cursor) { mov(cursor, rax); });
    }
    for (int32_t i = 0; i < std::ssize(buffers_); ++i) {
      if (buffers_[i].exists()) mov(Reg64(buffers_[i].where), BufferEntry(i));
    }
  }

  Xbyak::Address AddressOf(Memory memory) override {
    if (memory.base == Memory::kConstants)
      return ptr[rip +
                 static_cast<const void*>(constants_ + memory.displacement)];
    const auto displacement = static_cast<size_t>(memory.displacement);
    if (memory.base == Memory::kFrame) return ptr[rsi + displacement];
    const Routine::Stream& stream = routine_.streams[memory.base];
    const Cell buffer = buffers_[stream.buffer];
    const Cell cursor = cursors_[stream.cursor];
    const auto add_to_rax = [&](const auto& term) { add(rax, term); };
    if (!FitsImmediate(memory.displacement)) {
      mov(rax, displacement);
      add(rax, BufferEntry(stream.buffer));
      if (cursor.exists()) With(cursor, add_to_rax);
      in_rax_ = -1;
      return ptr[rax];
    }
    const bool is_cursor_in_frame = cursor.exists() && cursor.where < 0;
    Reg64 base = rax;
    if (buffer.exists() && !is_cursor_in_frame) {
      base = Reg64(buffer.where);
    } else if (std::exchange(in_rax_, memory.base) != memory.base) {
      mov(rax, BufferEntry(stream.buffer));
      if (is_cursor_in_frame) With(cursor, add_to_rax);
    }
    return cursor.where < 0 ? ptr[base + displacement]
                            : ptr[base + Reg64(cursor.where) + displacement];
  }

  // Moves each cursor so many points along the loop.
  void Advance(int loop, int64_t points) {
    for (size_t i = 0; i < cursors_.size(); ++i) {
      const int64_t bytes = routine_.cursors[i][loop] * points;
      if (bytes == 0) continue;
      if (!FitsImmediate(bytes)) mov(rax, bytes);
      With(cursors_[i], [&](const auto& cursor) {
        FitsImmediate(bytes) ? add(cursor, static_cast<uint32_t>(bytes))
                             : add(cursor, rax);
      });
    }
  }

  // Sets rax to the number of whole steps in the call's count, and the flags.
  void CountSteps(const Routine::Loop& loop) {
    mov(rax, Frame(count_.displacement));
    if (loop.step > 1)
      shr(rax, std::countr_zero(static_cast<uint64_t>(loop.step)));
    test(rax, rax);
  }

  void Control(Code code, const Routine::Loop& loop) {
    if (code == Code::kBeginLoop) return BeginLoop(loop);
    if (code == Code::kRewind) return Rewind(loop);
    if (code == Code::kBeginRemainder) {
      test(Frame(count_.displacement), static_cast<uint32_t>(loop.step - 1));
      return jz(open_.emplace_back().end, T_NEAR);
    }
    if (code == Code::kEndLoop) {
      Advance(loop.loop, loop.step);
      With(open_.back().counter, [&](const auto& counter) { sub(counter, 1); });
      jnz(open_.back().top);
    }
    L(open_.back().end);
    open_.pop_back();
  }

  void BeginLoop(const Routine::Loop& loop) {
    OpenLoop& open = open_.emplace_back();
    open.counter = loop.is_innermost ? inner_counter_ : InFrame();
    if (loop.trips < 0) {
      CountSteps(loop);
      jz(open.end, T_NEAR);
    } else {
      mov(rax, loop.trips);
    }
    With(open.counter, [&](const auto& counter) { mov(counter, rax); });
    L(open.top);
  }

  void Rewind(const Routine::Loop& loop) {
    if (loop.trips >= 0) return Advance(loop.loop, -loop.trips * loop.step);
    const Cell steps = InFrame();
    CountSteps(loop);
    mov(Frame(steps.displacement), rax);
    for (size_t i = 0; i < cursors_.size(); ++i) {
      if (routine_.cursors[i][loop.loop] == 0) continue;
      mov(rax, routine_.cursors[i][loop.loop] * loop.step);
      imul(rax, Frame(steps.displacement));
      With(cursors_[i], [&](const auto& cursor) { sub(cursor, rax); });
    }
  }

  void Call(const Routine::Call& callee) {
    const auto in_frame = [&](int64_t displacement) {
      return ptr[rsi + static_cast<size_t>(displacement)];
    };
    const bool is_scalar = routine_.lanes() == 1;
    for (int i = 0; is_scalar && i < callee.arity; ++i)
      vmovsd(Xbyak::Xmm(i),
             in_frame(callee.arguments + i * routine_.element_bytes()));
    for (int i = 0; !is_scalar && i < callee.arity; ++i) {
      const int64_t input =
          inputs_.displacement + i * int64_t{sizeof(cpu::MapInput)};
      lea(rax, in_frame(callee.arguments +
                        i * callee.count * routine_.element_bytes()));
      mov(Frame(input + offsetof(cpu::MapInput, data)), rax);
      mov(Frame(input + offsetof(cpu::MapInput, row_stride)), 0);
      mov(Frame(input + offsetof(cpu::MapInput, step)), 1);
    }
    std::vector<Reg64> saved = {rdi, rsi};
    for (int i = 0; i < std::min(num_taken_, kNumVolatile); ++i)
      saved.emplace_back(kGeneral[i]);
    // With the return address, an odd number of pushes aligns the stack.
    if (num_taken_ % 2 == 0) saved.push_back(rax);
    for (const Reg64& each : saved) push(each);
    if (!is_scalar) {
      lea(rdx, in_frame(inputs_.displacement));
      lea(rcx, in_frame(callee.result));
      mov(edi, 1);
      mov(esi, static_cast<uint32_t>(callee.count));
    }
    mov(rax, is_scalar ? reinterpret_cast<uintptr_t>(callee.on_scalars)
                       : reinterpret_cast<uintptr_t>(callee.function));
    call(rax);
    for (const Reg64& each : std::views::reverse(saved)) pop(each);
    if (is_scalar) vmovsd(in_frame(callee.result), xmm0);
  }

  const Routine& routine_;
  const char* const constants_;
  int64_t frame_bytes_;
  int num_taken_ = 0;  // Of kGeneral.
  std::vector<Cell> cursors_;
  std::vector<Cell> buffers_;
  Cell inner_counter_;
  Cell count_;
  Cell inputs_;          // The MapInputs of a call.
  int32_t in_rax_ = -1;  // The stream whose address rax holds.
  std::deque<OpenLoop> open_;
};

}  // namespace

size_t MaxEncodedBytes(const Routine& routine) {
  // An instruction, with those that make its address.
  constexpr size_t kLongest = 48;
  constexpr size_t kFixedInstructions = 32;
  const size_t control = kFixedInstructions + routine.cursors.size();
  size_t count = 2 * control;
  for (const MachineInstruction& instruction : routine.instructions) {
    count += instruction.code >= Code::kBeginLoop ? control
             : instruction.code == Code::kCall    ? kFixedInstructions
                                                  : 1 + instruction.lanes.end;
  }
  return routine.constants.size() + kLeadingBytes + count * kLongest;
}

Encoded Encode(const Routine& routine, char* memory) {
  return Encoder(routine, memory).Run();
}

}  // namespace tapeflow::internal::x86
