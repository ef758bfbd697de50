// A machine that runs a fused region over one tile of elements.
//
// Its accumulator is a few vector registers. Each instruction is a function
// that takes them as arguments, works on them, and jumps to the next
// instruction's function. So a chain of ops touches memory only for its other
// operands.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_TILE_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_TILE_KERNELS_H_

#include <cstdint>

#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu {

// Its true type is known only to the instruction set that made it.
using TileHandler = void (*)();

struct TileInstruction {
  TileHandler handler;
  int32_t slot;  // Which of the pointers is its operand.
  // Where an op also stores its result, or -1.
  int32_t result = -1;
};

// The instructions for one dtype and one size of tile. An index `splat` is 1
// for an operand that is a single element.
struct TileMachine {
  static constexpr int kNumOps = formula::ElementwiseOps::kSize;

  int64_t lanes = 0;
  int64_t tile = 0;  // Elements, in a whole number of vectors.

  // Runs up to `leave`. Only the first `count` elements of the tile are real,
  // but every operand must have room for all.
  void (*run)(const TileInstruction* code, char* const* slots,
              int64_t count) = nullptr;

  TileHandler leave = nullptr;
  TileHandler load[2] = {};  // Indexed by splat.

  // Asks the cache for a tile of the operand that is above this one, or below.
  TileHandler prefetch[2] = {};
  // Adds the real elements into an operand of one vector.
  TileHandler accumulate = nullptr;
  // Gives each element the one before it, or the one after it. The operand is
  // one vector, which hands the edge on from tile to tile.
  TileHandler shift[2] = {};
  // By position in ElementwiseOps; null for an op that has no instruction.
  TileHandler unary[kNumOps] = {};
  // By position, by which of the operands the accumulator is, and by splat.
  TileHandler binary[kNumOps][2][2] = {};
  // A product without the zero rule, by splat. It has the bits of ChainMul
  // unless it is NaN. Null without FMA.
  TileHandler plain_product[2] = {};
};

struct TileKernels {
  // By float32 and float64, and then with tiles of one, two and eight vectors.
  TileMachine machines[2][3];
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_TILE_KERNELS_H_
