// The code for one nest, with its vector registers chosen, ready to be encoded.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_X86_ROUTINE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_X86_ROUTINE_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "src/backends/cpu/runtime/scalar_functions.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/backends/cpu/x86/primitives.h"

namespace tapeflow::internal::x86 {

// The bytes at the start of a frame. Code that speculates sets some if it meets
// a NaN, and never clears any.
inline constexpr int64_t kWatchBytes = 64;

// The encoder keeps this vector register for itself.
inline constexpr int kTemporary = 0;

// A place in the routine's constants, in its frame, or in one of its streams.
struct Memory {
  static constexpr int32_t kNowhere = -3;
  static constexpr int32_t kConstants = -2;
  static constexpr int32_t kFrame = -1;

  bool exists() const { return base != kNowhere; }

  int32_t base = kNowhere;
  int64_t displacement = 0;
};

// How the lanes of a vector lie in memory. A load gives 0 in the others, except
// that with a stride of 0 every lane gets the one element.
struct Lanes {
  int64_t stride = 0;  // In bytes.
  int8_t first = 0;
  int8_t end = 0;
  // Bools and narrow numbers are widened by a load, and narrowed by a store.
  DType dtype = DType::kFloat32;
};

// result = code(first, second, last). Only the last operand may be in memory,
// which it is if its register is -1. A store writes `first` to that memory.
struct MachineInstruction {
  // What kMulAdd and its kin do, since each writes over one of its operands.
  enum Form : uint8_t {
    kOntoSum,     // result += first × last
    kTimesFirst,  // result = result × first + last
    kTimesLast,   // result = result × last + first
  };

  Code code;
  int8_t result = -1;
  int8_t first = -1;
  int8_t second = -1;
  int8_t last = -1;
  Memory memory = {};
  Lanes lanes = {};
  uint64_t immediate = 0;
};

struct Routine {
  // A buffer, walked by one of the cursors.
  struct Stream {
    int32_t buffer;
    int32_t cursor;
  };
  struct Loop {
    int loop;      // Of the nest.
    int64_t step;  // A power of two.
    // Or -1 for as many whole steps as the call's count has.
    int64_t trips;
    bool is_innermost;
  };
  // The arguments and the result are runs of `count` elements in the frame.
  struct Call {
    cpu::MapLoop function;
    cpu::ScalarFunction on_scalars;  // In its place, for one element.
    int arity;
    int64_t count;
    int64_t arguments;
    int64_t result;
  };

  int64_t element_bytes() const { return SizeOf(dtype); }
  int lanes() const { return static_cast<int>(vector_bytes / element_bytes()); }
  // Gives the displacement of new memory in the frame, aligned to a vector.
  int64_t Reserve(int64_t vectors) {
    return std::exchange(frame_bytes, frame_bytes + vectors * vector_bytes);
  }

  DType dtype = DType::kFloat32;
  int64_t vector_bytes = 0;  // With 8, the instructions are scalar ones.
  bool uses_avx512 = false;  // Its 32 registers, and its masks.
  int tile_loop = -1;        // A call covers only a part of this loop.
  std::string constants;
  // A cursor is an offset that moves by so many bytes along each loop.
  std::vector<loops::PerLoop<int64_t>> cursors;
  std::vector<Stream> streams;
  std::vector<Loop> loops;
  std::vector<Call> calls;
  std::vector<MachineInstruction> instructions;
  int64_t frame_bytes = kWatchBytes;
};

Routine MakeRoutine(const Job& job, Isa isa);

}  // namespace tapeflow::internal::x86

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_X86_ROUTINE_H_
