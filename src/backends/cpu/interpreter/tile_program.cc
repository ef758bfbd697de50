#include "src/backends/cpu/interpreter/tile_program.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/passes/plain_products.h"
#include "src/graph/graph_index.h"
#include "src/ops/math/elementwise_def.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

using cpu::IndexOf;
using Stream = TileProgram::Stream;

// A thread is not worth waking for less work than this, in elements times ops.
constexpr int64_t kWorkPerThread = int64_t{1} << 17;
// Each instruction jumps to the next. In a build that does not optimise those
// jumps are calls, so this many bounds the depth of the stack.
constexpr int64_t kMaxSegment = 1024;
// The inputs of a smaller region are mostly in the cache already.
constexpr int64_t kMinPrefetched = 16384;
constexpr ValueId kNoValue = -1;

int64_t RoundUp(int64_t x, int64_t multiple) {
  return (x + multiple - 1) / multiple * multiple;
}

cpu::MapLoop LoopOf(const Node& node, const GraphIndex& index) {
  const cpu::VectorKernels& loops = cpu::Kernels().vector;
  const int from = IndexOf(index.type(node.inputs[0]).dtype);
  const int to = IndexOf(index.type(node.outputs[0]).dtype);
  if (node.op == &kWhere) return loops.where[to];
  if (node.op == &kCast) return loops.cast[from][to];
  if (node.op == &kScaleByPartial) {
    const auto partial = AttributesOf<PartialAttributes>(node);
    return loops.scale_by_partial[partial.formula][partial.operand][to];
  }
  return loops.elementwise[FormulaPosition(*node.op)][from];
}

// Puts a value's only reader straight after it, if that is ready, so that the
// value need not leave the registers.
Graph InChains(Graph region) {
  const GraphIndex index(region);
  std::vector<bool> is_placed(region.nodes.size());
  const auto is_ready = [&](ValueId value) {
    return index.producer_id(value) == kNoNode ||
           is_placed[index.producer_id(value)];
  };
  std::vector<Node> nodes;
  for (NodeId first = 0; first < std::ssize(region.nodes); ++first) {
    for (NodeId id = first;
         !is_placed[id] &&
         std::ranges::all_of(region.nodes[id].inputs, is_ready);) {
      is_placed[id] = true;
      nodes.push_back(region.nodes[id]);
      const auto users = index.users(nodes.back().outputs[0]);
      if (users.size() == 1) id = users[0];
    }
  }
  region.nodes = std::move(nodes);
  return region;
}

class CodeGenerator {
 public:
  explicit CodeGenerator(TileProgram& program)
      : program_(program),
        graph_(program.graph()),
        index_(graph_),
        slots_(graph_.values.size(), -1),
        streams_(graph_.values.size(), -1),
        uses_left_(graph_.values.size()),
        outputs_(graph_.values.size(), -1) {}

  void Run() {
    for (size_t i = 0; i < graph_.outputs.size(); ++i)
      outputs_[graph_.outputs[i]] = static_cast<int32_t>(i);
    for (size_t value = 0; value < uses_left_.size(); ++value)
      uses_left_[value] = index_.users(static_cast<ValueId>(value)).size();
    if (IsProduct(graph_.nodes[0])) program_.product = graph_.nodes.data();
    for (const Node& node : graph_.nodes)
      program_.order = std::max(program_.order, OrderOf(node));
    ChooseMachine();
    ChooseChunk();
    AddInputs();
    ChoosePlainProducts();
    std::vector<const Node*> maps;
    for (const Node& node : graph_.nodes) {
      if (IsMap(node)) maps.push_back(&node);
    }
    for (size_t i = 0; i < maps.size(); ++i)
      Emit(*maps[i], i + 1 < maps.size() ? maps[i + 1] : nullptr);
    EndSegment();
    if (!plain_instructions_.empty()) program_.plain_code = program_.code;
    for (const auto& [place, handler] : plain_instructions_)
      program_.plain_code[place].handler = handler;
    for (const ValueId output : graph_.outputs)
      program_.writes.push_back(
          IsMap(*index_.producer(output)) ? index_.producer_id(output) : -1);
    if (program_.product != nullptr) FindProductHome();
  }

 private:
  void FindProductHome() {
    const ValueId product = program_.product->outputs[0];
    for (int32_t i = 0; i < std::ssize(graph_.outputs); ++i) {
      if (index_.type(graph_.outputs[i]) == index_.type(product) &&
          program_.writes[i] >= index_.users(product).back()) {
        program_.product_home = i;
        return;
      }
    }
  }

  // The machine has the dtype of most ops. The others call loops.
  void ChooseMachine() {
    int64_t balance = 0;
    int64_t widest = 4;
    for (const Node& node : graph_.nodes) {
      const TensorType& type = index_.type(node.outputs[0]);
      if (IsMap(node)) program_.shape = type.shape;
      if (IsFloating(type.dtype))
        balance += IsSinglePrecision(type.dtype) ? -1 : 1;
    }
    for (const Graph::Value& value : graph_.values)
      widest = std::max(widest, SizeOf(value.type.dtype));
    program_.dtype = balance > 0 ? DType::kFloat64 : DType::kFloat32;
    const auto& machines = cpu::Kernels().tile->machines[balance > 0];
    const int64_t vectors =
        (program_.shape.num_elements() - 1) / machines[0].lanes + 1;
    program_.machine = &machines[vectors == 1 ? 0 : vectors <= 4 ? 1 : 2];
    program_.tile_bytes = program_.machine->tile * widest;
  }

  // A chunk holds whole rows of every reduction, and if it can whole tiles.
  void ChooseChunk() {
    int64_t row = 1;
    for (const Node& node : graph_.nodes) {
      if (const auto axes = FusedAxesOf(node, program_.shape))
        row = std::max(row, axes->length);
    }
    const int64_t unit = std::lcm(row, program_.machine->tile);
    int64_t chunk = RoundUp(kChunk, unit <= 2 * kChunk ? unit : row);
    if (const Node* product = program_.product) {
      chunk = FusedProductRows(index_.type(product->outputs[0]),
                               index_.type(product->inputs[1])) *
              program_.shape[1];
    }
    const int64_t size = program_.shape.num_elements();
    program_.chunk = std::min(chunk, size);
    program_.num_chunks = (size - 1) / program_.chunk + 1;
    program_.chunks_per_thread =
        program_.product != nullptr
            ? 1
            : kWorkPerThread / (program_.chunk * std::ssize(graph_.nodes)) + 1;
  }

  void AddStream(Stream::Kind kind, ValueId value, int64_t index) {
    if (slots_[value] < 0) slots_[value] = program_.num_slots++;
    streams_[value] = static_cast<int32_t>(program_.streams.size());
    program_.streams.push_back(
        {kind, slots_[value], static_cast<int32_t>(index),
         static_cast<int32_t>(SizeOf(index_.type(value).dtype))});
  }

  void AddInputs() {
    for (const ValueId input : graph_.inputs) {
      slots_[input] = program_.num_slots++;
      const auto users = index_.users(input);
      const bool feeds_product =
          program_.product != nullptr && users.front() == 0;
      program_.is_splat.push_back(index_.shape(input).num_elements() == 1);
      program_.last_reads.push_back(
          feeds_product ? std::numeric_limits<int32_t>::max() : users.back());
      if (!program_.is_splat.back() && IsMap(graph_.nodes[users.back()]))
        AddStream(Stream::Kind::kInput, input, slots_[input]);
    }
    if (program_.product != nullptr)
      AddStream(Stream::Kind::kProduct, program_.product->outputs[0], 0);
  }

  // A chunk with shifts cannot run again, since it has handed on its edges.
  void ChoosePlainProducts() {
    if (program_.order != TileOrder::kAny ||
        program_.machine->plain_product[0] == nullptr)
      return;
    std::vector<ValueId> totals;
    for (const Node& node : graph_.nodes) {
      if (Accumulates(node)) totals.push_back(node.inputs[0]);
    }
    plain_ = FindPlainProducts(index_, program_.dtype, totals);
  }

  bool IsSplat(ValueId value) const {
    return slots_[value] >= 0 &&
           slots_[value] < std::ssize(program_.is_splat) &&
           program_.is_splat[slots_[value]];
  }

  bool HasInstruction(const Node& node) const {
    return node.op == &kShiftByOne ||
           (index_.type(node.inputs[0]).dtype == program_.dtype &&
            HasTileInstruction(*program_.machine, *node.op));
  }

  bool Accumulates(const Node& node) const {
    return node.op == &kSum &&
           index_.shape(node.outputs[0]).num_elements() == 1 &&
           index_.type(node.outputs[0]).dtype == program_.dtype;
  }

  void Add(cpu::TileHandler handler, int32_t slot = 0) {
    if (segment_.first_instruction < 0)
      segment_.first_instruction = static_cast<int32_t>(program_.code.size());
    program_.code.push_back({handler, slot});
  }

  void Load(ValueId value) {
    if (accumulator_ != value)
      Add(program_.machine->load[IsSplat(value)], slots_[value]);
    accumulator_ = value;
  }

  void EndSegment() {
    if (segment_.first_instruction >= 0) Add(program_.machine->leave);
    if (segment_.first_instruction >= 0 || segment_.loop != nullptr)
      program_.segments.push_back(std::exchange(segment_, {}));
    accumulator_ = kNoValue;
  }

  // Gives `value` a place in memory.
  int32_t Place(ValueId value) {
    const bool is_reduced =
        std::ranges::any_of(index_.users(value), [&](NodeId user) {
          return !IsMap(graph_.nodes[user]) && !Accumulates(graph_.nodes[user]);
        });
    if (outputs_[value] >= 0) {
      AddStream(Stream::Kind::kOutput, value, outputs_[value]);
    } else if (is_reduced) {
      AddStream(Stream::Kind::kChunkBuffer, value, program_.buffer_bytes);
      program_.buffer_bytes += RoundUp(program_.chunk, program_.machine->tile) *
                               SizeOf(index_.type(value).dtype);
    } else if (free_slots_.empty()) {
      slots_[value] = program_.num_slots++;
    } else {
      slots_[value] = free_slots_.back();
      free_slots_.pop_back();
    }
    return slots_[value];
  }

  void Use(ValueId value) {
    if (--uses_left_[value] == 0 &&
        slots_[value] >= std::ssize(graph_.inputs) && streams_[value] < 0)
      free_slots_.push_back(slots_[value]);
  }

  void Emit(const Node& node, const Node* next) {
    const ValueId result = node.outputs[0];
    HasInstruction(node) ? EmitInstruction(node, next) : EmitLoop(node);
    if (plain_ && plain_->is_watched[result]) {
      if (program_.watch_slot < 0) program_.watch_slot = program_.num_slots++;
      Add(program_.machine->accumulate, program_.watch_slot);
    }
    for (const NodeId user : index_.users(result)) {
      if (!IsMap(graph_.nodes[user])) EmitReduction(graph_.nodes[user]);
    }
    if (IsSegmentFull()) EndSegment();
  }

  bool IsSegmentFull() const {
    return segment_.first_instruction >= 0 &&
           std::ssize(program_.code) - segment_.first_instruction >=
               kMaxSegment;
  }

  // The hardware follows only a few streams that each move a tile at a time,
  // and none whose tiles descend.
  void PrefetchFirstReads(const Node& node) {
    const bool descends = program_.order == TileOrder::kDescending;
    if (program_.shape.num_elements() <
        (program_.order == TileOrder::kAny ? kMinPrefetched : kChunk))
      return;
    for (const ValueId input : node.inputs) {
      if (index_.producer(input) == nullptr &&
          index_.shape(input) == program_.shape &&
          uses_left_[input] == index_.users(input).size())
        Add(program_.machine->prefetch[descends], slots_[input]);
    }
  }

  void EmitInstruction(const Node& node, const Node* next) {
    PrefetchFirstReads(node);
    const int position = FormulaPosition(*node.op);
    const int mine =
        node.inputs.size() == 2 && node.inputs[1] == accumulator_ ? 1 : 0;
    Load(node.inputs[mine]);
    if (node.op == &kShiftByOne) {
      program_.edges.push_back(
          {program_.num_slots++,
           node.inputs.size() == 2 ? slots_[node.inputs[1]] : -1});
      Add(program_.machine->shift[program_.order == TileOrder::kDescending],
          program_.edges.back().slot);
    } else if (node.inputs.size() == 1) {
      Add(program_.machine->unary[position]);
    } else {
      const ValueId other = node.inputs[1 - mine];
      if (plain_ && plain_->is_covered[node.outputs[0]] &&
          Is<formula::ChainMul>(node)) {
        plain_instructions_.emplace_back(
            program_.code.size(),
            program_.machine->plain_product[IsSplat(other)]);
      }
      Add(program_.machine->binary[position][mine][IsSplat(other)],
          slots_[other]);
    }
    for (const ValueId input : node.inputs) Use(input);

    // The result stays in registers if its one reader is next.
    const ValueId result = accumulator_ = node.outputs[0];
    int64_t reads = 0;
    int64_t sums = 0;
    bool must_store = outputs_[result] >= 0;
    for (const NodeId id : index_.users(result)) {
      const Node& user = graph_.nodes[id];
      if (Accumulates(user)) {
        ++sums;
      } else {
        must_store |= &user != next || !HasInstruction(user) || ++reads > 1;
      }
    }
    must_store |=
        std::ssize(program_.code) - segment_.first_instruction + sums >=
        kMaxSegment;
    if (must_store) program_.code.back().result = Place(result);
  }

  void EmitLoop(const Node& node) {
    PrefetchFirstReads(node);
    segment_.loop = LoopOf(node, index_);
    for (const ValueId input : node.inputs)
      segment_.operands.push_back(slots_[input]);
    // The result is placed before the operands are freed, since it may be wider
    // than they are.
    segment_.result = Place(node.outputs[0]);
    for (const ValueId input : node.inputs) Use(input);
    EndSegment();
  }

  void EmitReduction(const Node& node) {
    const ValueId input = node.inputs[0];
    const DType dtype = index_.type(input).dtype;
    const cpu::VectorKernels& loops = cpu::Kernels().vector;
    const auto& by_dtype = node.op == &kSum   ? loops.sum
                           : node.op == &kMax ? loops.max
                                              : loops.min;
    TileProgram::Reduction reduction = {
        *FusedAxesOf(node, program_.shape), by_dtype[IndexOf(dtype)],
        outputs_[node.outputs[0]], static_cast<int32_t>(SizeOf(dtype))};
    if (Accumulates(node)) {
      Load(input);
      reduction.accumulator_slot = program_.num_slots++;
      Add(program_.machine->accumulate, reduction.accumulator_slot);
    } else {
      reduction.stream = streams_[input];
    }
    Use(input);
    if (reduction.axes.leading && program_.num_chunks > 1) {
      reduction.partials_offset = program_.partials_bytes;
      program_.partials_bytes +=
          RoundUp(program_.num_chunks * reduction.axes.length * SizeOf(dtype),
                  sizeof(double));
    }
    program_.reductions.push_back(reduction);
  }

  TileProgram& program_;
  const Graph& graph_;
  const GraphIndex index_;
  // For each value; -1 if it has none.
  std::vector<int32_t> slots_;
  std::vector<int32_t> streams_;
  std::vector<size_t> uses_left_;
  std::vector<int32_t> outputs_;
  std::vector<int32_t> free_slots_;
  std::optional<PlainProducts> plain_;
  std::vector<std::pair<size_t, cpu::TileHandler>> plain_instructions_;
  TileProgram::Segment segment_;
  ValueId accumulator_ = kNoValue;
};

}  // namespace

bool HasTileInstruction(const cpu::TileMachine& machine, const OpDef& op) {
  const int position = FormulaPosition(op);
  return position >= 0 && (machine.unary[position] != nullptr ||
                           machine.binary[position][0][0] != nullptr);
}

// A tile is a power of two, and ChooseMachine picks none larger than this
// bound.
int64_t PaddedToTiles(int64_t count) {
  constexpr int64_t kMaxLanes = 16;
  return std::max(kMaxLanes, static_cast<int64_t>(
                                 std::bit_ceil(static_cast<uint64_t>(count))));
}

TileProgram::TileProgram(Graph region)
    : FusedRegion(InChains(std::move(region))) {
  CodeGenerator(*this).Run();
}

}  // namespace tapeflow::internal
