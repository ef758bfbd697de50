// A fused region as code for the tile machine.
//
// The region's elementwise ops all have one shape. It is cut into chunks, which
// threads share out, and each chunk into tiles. Every value is reached through
// a slot: a pointer to its elements in the current tile.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_TILE_PROGRAM_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_TILE_PROGRAM_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

#include "src/backends/cpu/simd/tile_kernels.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/schedule/region_ops.h"

namespace tapeflow::internal {

struct TileProgram final : FusedRegion {
  explicit TileProgram(Graph region);

  void Run(const OpCall& call) const override;
  bool MayOverwrite(size_t input, size_t output) const override {
    return plain_code.empty() && last_reads[input] <= writes[output];
  }

  // Instructions, and then perhaps a call of a loop for an op that has none.
  struct Segment {
    int32_t first_instruction = -1;
    cpu::MapLoop loop = nullptr;
    std::vector<int32_t> operands = {};
    int32_t result = 0;
  };

  // A slot that moves through memory outside the tiles.
  struct Stream {
    enum class Kind : uint8_t { kInput, kOutput, kProduct, kChunkBuffer };
    Kind kind;
    int32_t slot;
    int32_t index;  // Of the input or the output; or the buffer's offset.
    int32_t element_bytes;
  };

  struct Reduction {
    FusedAxes axes;
    cpu::ReduceLoop loop;
    int32_t output;
    int32_t element_bytes;
    int32_t accumulator_slot = -1;  // A sum of everything stays in one vector.
    int32_t stream = -1;            // Any other reduces a chunk of this.
    int64_t partials_offset = 0;    // If leading: of a result for each chunk.
  };

  // The vector that a shift hands from tile to tile starts as copies of an
  // input, or as zeros if that is -1.
  struct Edge {
    int32_t slot;
    int32_t input;
  };

  const cpu::TileMachine* machine = nullptr;
  DType dtype = DType::kFloat32;  // The machine's.
  Shape shape;
  int64_t chunk = 0;
  int64_t num_chunks = 0;
  int64_t chunks_per_thread = 0;  // Fewer are not worth a thread.
  const Graph::Node* product = nullptr;
  // An output in whose place the product can be made, or -1. The product's
  // arithmetic then hides the time that the output's memory takes to arrive.
  int32_t product_home = -1;
  TileOrder order = TileOrder::kAny;

  std::vector<cpu::TileInstruction> code;
  // The same with plain products, if any (see plain_products.h). It runs until
  // a sum of everything, or the sum of the watched values, is first a NaN.
  std::vector<cpu::TileInstruction> plain_code;
  int32_t watch_slot = -1;
  mutable std::atomic<bool> has_met_nan = false;

  std::vector<Segment> segments;
  std::vector<Stream> streams;
  std::vector<Reduction> reductions;
  std::vector<Edge> edges;
  // Slot i < inputs is input i. Each slot has a tile of scratch for its own
  // use.
  int32_t num_slots = 0;
  std::vector<bool> is_splat;  // For each input.
  int64_t tile_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t partials_bytes = 0;

  // Positions among the region's nodes, for each input and each output.
  std::vector<int32_t> last_reads;
  std::vector<int32_t> writes;
};

// The program among the attributes of a call of kFused in a loaded graph.
inline const TileProgram& TileProgramOf(Attributes attributes) {
  return static_cast<const TileProgram&>(FusedRegionOf(attributes));
}

// Whether `machine` has an instruction for `op`.
bool HasTileInstruction(const cpu::TileMachine& machine, const OpDef& op);

// An upper bound on the elements in the tiles that cover `count` elements.
int64_t PaddedToTiles(int64_t count);

// A call of kFused that is set up once and run many times, on one thread at a
// time. Its tensors must stay where they are, and have room for whole tiles.
// Empty if the region is too large to gain.
std::function<void()> BindRegion(const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_TILE_PROGRAM_H_
