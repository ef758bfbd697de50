// The loop language, which lies between the graph and the back ends.
//
// A nest is a box of points and a list of scalar instructions that runs at each
// point, in any order of the points. Broadcasts, transposes, slices, paddings
// and joins have become the addresses and bounds of its loads.

#ifndef TAPEFLOW_SRC_COMPILER_LOOPS_KERNEL_H_
#define TAPEFLOW_SRC_COMPILER_LOOPS_KERNEL_H_

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "src/core/op.h"

namespace tapeflow::internal::loops {

inline constexpr int kMaxLoops = 6;
template <class T>
using PerLoop = std::array<T, kMaxLoops>;

// Values of a loop's counter. By default, all of them.
struct Range {
  bool operator==(const Range&) const = default;

  int64_t begin = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

// At the point i, the element offset + Σ strides[l] i[l] of a buffer.
struct Access {
  bool operator==(const Access&) const = default;
  bool is_bounded() const { return bounds != PerLoop<Range>{}; }

  int32_t buffer = -1;
  int64_t offset = 0;
  PerLoop<int64_t> strides = {};
  // Outside these a load touches no memory, and gives zero.
  PerLoop<Range> bounds = {};
};

enum class Opcode : uint8_t {
  kConstant,  // The element whose bytes start `bits`.
  kLoad,
  kInside,  // Whether the point is within the bounds of the access.
  kApply,   // `op` of the operands: an elementwise formula, Where or Cast.
  kStore,
  kReduce,  // Replaces the element by `op` of it and the operand.
};

// Its result is named by its position in the body.
struct Instruction {
  int arity() const {
    return operands[0] < 0 ? 0 : operands[1] < 0 ? 1 : operands[2] < 0 ? 2 : 3;
  }
  bool writes() const { return opcode >= Opcode::kStore; }

  Opcode opcode;
  DType dtype;
  std::array<int32_t, 3> operands = {-1, -1, -1};
  const OpDef* op = nullptr;
  int32_t access = -1;
  uint64_t bits = 0;
  // The constant is a zero around the gradient of a slice, whose sign is free.
  bool is_padding = false;
  // The sum or difference may round once with a product that only it reads.
  bool may_fuse = false;
};

struct Nest {
  int depth() const { return static_cast<int>(extents.size()); }
  // The last loop is the one that fills the lanes of a vector.
  int vector_loop() const { return depth() - 1; }

  Dims extents;  // One or more, outermost first.
  std::vector<Instruction> body;
  std::vector<Access> accesses;
};

// A buffer that a stage reduces into. It starts as the identity of `op`.
struct Total {
  int32_t buffer;
  const OpDef* op;
  // If it is not -1, the stage writes rows of partial results, and this buffer
  // then gets their reduction. That keeps long sums accurate and threads apart.
  int32_t result = -1;
  // How many of those rows each tile has to itself. With 0 they share them all.
  int64_t rows_per_tile = 0;
};

// Nests that cover one box between them. Tile t of the stage is the points of
// each nest from t × tile on along `tile_loop`. Tiles may run at the same time.
struct Stage {
  std::vector<Nest> nests;
  std::vector<Total> totals;
  int tile_loop = 0;
  int64_t tile = std::numeric_limits<int64_t>::max();
  int64_t num_tiles = 1;
  int64_t tile_cost = 1;  // About the number of scalar operations in one.
};

// A dense array.
struct Buffer {
  enum class Kind : uint8_t {
    kInput,
    kOutput,
    kScratch,
    kProduct,  // The back end multiplies the rows of a tile before it runs.
  };

  int64_t bytes() const { return size * SizeOf(dtype); }

  Kind kind;
  DType dtype;
  int64_t size;
  int32_t position = -1;  // Among the inputs or the outputs.
  // Each step has its own entry of the tensor's first axis, of `size` elements.
  bool is_stacked = false;
};

// Two scratch buffers, or one, that change places after each step.
struct Carry {
  int32_t current;  // It starts as the input, and ends as the output.
  int32_t next;
  int32_t input;
  int32_t output;
  // A stacked buffer that gets `current` at each step, or -1. The carry then
  // lies in its entries, so nothing is copied.
  int32_t history = -1;
};

// Its stages run in order, once for each step.
struct Kernel {
  int32_t AddBuffer(Buffer buffer) {
    buffers.push_back(buffer);
    return static_cast<int32_t>(buffers.size() - 1);
  }

  std::vector<Buffer> buffers;
  std::vector<Stage> stages;
  std::vector<Carry> carries;
  int64_t steps = 1;
  bool reverse = false;  // The steps take the entries of stacks from the last.
};

// The bits of the x with op(x, y) = y for every y.
uint64_t IdentityOf(const OpDef& op, DType dtype);

// The floating dtype that the nest computes in, if its only other one is bool.
std::optional<DType> OnlyFloatingDType(const Nest& nest);

// Whether the instruction is a ChainMul that may have to turn a NaN into 0.
bool NeedsZeroRule(const Nest& nest, const Instruction& product);

// About how many instructions an elementwise op takes.
int CostOf(const OpDef& op);

std::string ToText(const Kernel& kernel);

}  // namespace tapeflow::internal::loops

#endif  // TAPEFLOW_SRC_COMPILER_LOOPS_KERNEL_H_
