#include "src/backends/cpu/interpreter/nest_interpreter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/compiler/node_kinds.h"

namespace tapeflow::internal {
namespace {

// A frame starts with slots that hold one instruction's passing values.
constexpr int64_t kSpareSlots = 2;

cpu::MapLoop MapLoopOf(const OpDef& op, DType from, DType to) {
  const cpu::VectorKernels& all = cpu::Kernels().vector;
  if (&op == &kWhere) return all.where[cpu::IndexOf(to)];
  if (&op == &kCast) return all.cast[cpu::IndexOf(from)][cpu::IndexOf(to)];
  return all.elementwise[FormulaPosition(op)][cpu::IndexOf(from)];
}

// Whether the loops of the ops can read a load's elements where they lie.
bool IsReadInPlace(const loops::Nest& nest, const loops::Instruction& each) {
  if (each.opcode != loops::Opcode::kLoad) return false;
  const loops::Access& access = nest.accesses[each.access];
  const int64_t step = access.strides[nest.vector_loop()];
  return !access.is_bounded() && (step == 0 || step == 1);
}

// A matrix of elements, with its strides in elements.
struct Grid {
  char* data;
  int64_t row_stride;
  int64_t step;
};

template <class Word>
void CopyWords(int64_t rows, int64_t columns, Grid from, Grid to) {
  constexpr int64_t kBytes = sizeof(Word);
  for (int64_t row = 0; row < rows; ++row) {
    const char* source = from.data + row * from.row_stride * kBytes;
    char* destination = to.data + row * to.row_stride * kBytes;
    if (from.step == 1 && to.step == 1) {
      std::memmove(destination, source, columns * kBytes);
      continue;
    }
    for (int64_t i = 0; i < columns; ++i)
      std::memmove(destination + i * to.step * kBytes,
                   source + i * from.step * kBytes, kBytes);
  }
}

void CopyGrid(DType dtype, int64_t rows, int64_t columns, Grid from, Grid to) {
  if (from.row_stride == columns * from.step &&
      to.row_stride == columns * to.step)
    columns *= std::exchange(rows, 1);
  (SizeOf(dtype) == 8   ? CopyWords<uint64_t>
   : SizeOf(dtype) == 4 ? CopyWords<uint32_t>
   : SizeOf(dtype) == 2 ? CopyWords<uint16_t>
                        : CopyWords<uint8_t>)(rows, columns, from, to);
}

}  // namespace

cpu::ReduceLoop ReduceLoopOf(const OpDef& op, DType dtype) {
  const cpu::VectorKernels& all = cpu::Kernels().vector;
  const bool is_max =
      &op == &DefOf<formula::Maximum>() || &op == &DefOf<formula::LogicalOr>();
  return (&op == &DefOf<formula::Add>() ? all.sum
          : is_max                      ? all.max
                                        : all.min)[cpu::IndexOf(dtype)];
}

class NestInterpreter::Block {
 public:
  Block(const NestInterpreter& owner, char* const* buffers, char* frame)
      : owner_(owner),
        nest_(owner.nest_),
        last_(nest_.vector_loop()),
        buffers_(buffers),
        frame_(frame),
        results_(reinterpret_cast<char**>(frame + owner.frame_bytes_) -
                 nest_.body.size()) {}

  void Run(const loops::PerLoop<int64_t>& corner, int64_t rows,
           int64_t columns) {
    corner_ = corner;
    rows_ = rows;
    columns_ = columns;
    const Prepared* prepared = owner_.prepared_.data();
    char** result = results_;
    for (const loops::Instruction& each : nest_.body) {
      switch (each.opcode) {
        case loops::Opcode::kApply:
          *result = Apply(each, *prepared);
          break;
        case loops::Opcode::kConstant:
          *result =
              const_cast<char*>(reinterpret_cast<const char*>(&each.bits));
          break;
        case loops::Opcode::kLoad:
        case loops::Opcode::kInside:
          *result = prepared->slot < 0 ? GridOf(each, corner).data
                                       : Copy(each, Dense(prepared->slot));
          break;
        case loops::Opcode::kStore:
          CopyGrid(each.dtype, rows, columns, ResultOf(each.operands[0]),
                   GridOf(each, corner));
          break;
        case loops::Opcode::kReduce:
          Reduce(each, *prepared);
      }
      ++prepared;
      ++result;
    }
  }

 private:
  Grid Dense(int64_t slot) const { return {frame_ + slot, columns_, 1}; }

  Grid ResultOf(int32_t id) const {
    const Layout& layout = owner_.prepared_[id].layout;
    return {results_[id], layout.RowStride(columns_), layout.step};
  }

  Grid GridOf(const loops::Instruction& each,
              const loops::PerLoop<int64_t>& corner) const {
    const loops::Access& access = nest_.accesses[each.access];
    int64_t offset = access.offset;
    for (int loop = 0; loop <= last_; ++loop)
      offset += access.strides[loop] * corner[loop];
    return {buffers_[access.buffer] + offset * SizeOf(each.dtype),
            last_ > 0 ? access.strides[last_ - 1] : 0, access.strides[last_]};
  }

  char* Copy(const loops::Instruction& load, Grid slot) const {
    const loops::Access& access = nest_.accesses[load.access];
    if (!access.is_bounded()) {
      CopyGrid(load.dtype, rows_, columns_, GridOf(load, corner_), slot);
      return slot.data;
    }
    std::memset(slot.data, 0, rows_ * columns_ * SizeOf(load.dtype));
    // The part of the block that is within the bounds.
    loops::PerLoop<int64_t> corner = corner_;
    int64_t sizes[2] = {1, 1};
    Grid inside = slot;
    for (int loop = 0; loop <= last_; ++loop) {
      const int64_t size = loop == last_       ? columns_
                           : loop + 1 == last_ ? rows_
                                               : 1;
      corner[loop] = std::max(corner_[loop], access.bounds[loop].begin);
      const int64_t end =
          std::min(corner_[loop] + size, access.bounds[loop].end);
      if (end <= corner[loop]) return slot.data;
      sizes[0] = std::exchange(sizes[1], end - corner[loop]);
      inside.data += (corner[loop] - corner_[loop]) * SizeOf(load.dtype) *
                     (loop == last_ ? 1 : columns_);
    }
    char truth = 1;
    CopyGrid(load.dtype, sizes[0], sizes[1],
             access.buffer < 0 ? Grid{&truth, 0, 0} : GridOf(load, corner),
             inside);
    return slot.data;
  }

  // What is the same along the rows or the columns is computed once.
  char* Apply(const loops::Instruction& each, const Prepared& prepared) const {
    cpu::MapInput inputs[3];
    bool is_one_row = true;
    for (int i = 0; i < 3 && each.operands[i] >= 0; ++i) {
      const auto [data, row_stride, step] = ResultOf(each.operands[i]);
      inputs[i] = {data, row_stride, step};
      is_one_row &= row_stride == columns_ * step;
    }
    const int64_t rows = prepared.layout.RowStride(1) != 0 ? rows_ : 1;
    const int64_t columns = prepared.layout.step != 0 ? columns_ : 1;
    char* const out = frame_ + prepared.slot;
    is_one_row ? prepared.map(1, rows * columns, inputs, out)
               : prepared.map(rows, columns, inputs, out);
    return out;
  }

  void Reduce(const loops::Instruction& each, const Prepared& prepared) const {
    const Grid total = GridOf(each, corner_);
    Grid terms = ResultOf(each.operands[0]);
    if (terms.step != 1 || (rows_ > 1 && terms.row_stride != columns_)) {
      CopyGrid(each.dtype, rows_, columns_, terms, Dense(0));
      terms = Dense(0);
    }
    const int64_t rows = total.row_stride == 0 ? 1 : rows_;
    const int64_t columns = total.step == 0 ? 1 : columns_;
    char* const reduced = frame_ + owner_.slot_bytes_;
    prepared.reduce(rows == 1 ? 1 : rows_ * (columns == 1 ? 1 : columns_),
                    rows_ * columns_ / (rows * columns),
                    rows == 1 ? columns : 1, terms.data, reduced);
    const Grid old = {frame_, columns, 1};
    CopyGrid(each.dtype, rows, columns, total, old);
    const cpu::MapInput inputs[] = {{old.data, 0, 1}, {reduced, 0, 1}};
    prepared.map(1, rows * columns, inputs, old.data);
    CopyGrid(each.dtype, rows, columns, old, total);
  }

  const NestInterpreter& owner_;
  const loops::Nest& nest_;
  const int last_;
  char* const* const buffers_;
  char* const frame_;
  char** const results_;  // The first element of each instruction's.
  loops::PerLoop<int64_t> corner_ = {};
  int64_t rows_ = 0;
  int64_t columns_ = 0;
};

NestInterpreter::NestInterpreter(const loops::Nest& nest, int tile_loop)
    : nest_(nest), tile_loop_(tile_loop), prepared_(nest.body.size()) {
  int64_t widest = 1;
  std::vector<size_t> last_use(nest.body.size());
  for (size_t id = 0; id < nest.body.size(); ++id) {
    const loops::Instruction& each = nest.body[id];
    widest = std::max(widest, SizeOf(each.dtype));
    for (int i = 0; i < each.arity(); ++i) last_use[each.operands[i]] = id;
  }
  constexpr int64_t kBlockBytes = 2048;
  const int64_t points = kBlockBytes / widest;
  columns_ = std::min(nest.extents.back(), points);
  rows_ = nest.depth() == 1
              ? 1
              : std::min(nest.extents[nest.depth() - 2], points / columns_);
  slot_bytes_ = (rows_ * columns_ * widest + 63) / 64 * 64;
  frame_bytes_ = kSpareSlots * slot_bytes_;
  std::vector<int64_t> free_slots;
  for (size_t id = 0; id < nest.body.size(); ++id) {
    const loops::Instruction& each = nest.body[id];
    Prepared& prepared = prepared_[id];
    if (each.op != nullptr)
      prepared.map =
          MapLoopOf(*each.op, nest.body[each.operands[0]].dtype, each.dtype);
    if (each.opcode == loops::Opcode::kReduce)
      prepared.reduce = ReduceLoopOf(*each.op, each.dtype);
    prepared.layout = LayoutOf(each);
    // The result gets its slot before the operands give up theirs, since it may
    // be laid out otherwise than they are.
    if (!each.writes() && each.opcode != loops::Opcode::kConstant &&
        !IsReadInPlace(nest, each)) {
      if (free_slots.empty())
        free_slots.push_back(
            std::exchange(frame_bytes_, frame_bytes_ + slot_bytes_));
      prepared.slot = free_slots.back();
      free_slots.pop_back();
    }
    for (int i = 0; i < each.arity(); ++i) {
      const int32_t operand = each.operands[i];
      if (last_use[operand] != id || prepared_[operand].slot < 0) continue;
      last_use[operand] = 0;
      free_slots.push_back(prepared_[operand].slot);
    }
  }
  frame_bytes_ += std::ssize(nest.body) * int64_t{sizeof(char*)};
}

NestInterpreter::Layout NestInterpreter::LayoutOf(
    const loops::Instruction& each) const {
  const int last = nest_.vector_loop();
  if (IsReadInPlace(nest_, each)) {
    const loops::Access& access = nest_.accesses[each.access];
    return {last > 0 ? access.strides[last - 1] : 0, 0, access.strides[last]};
  }
  // A load that is copied fills its block.
  bool has_rows = each.access >= 0;
  bool has_columns = has_rows;
  for (int i = 0; i < each.arity(); ++i) {
    const Layout& operand = prepared_[each.operands[i]].layout;
    has_rows |= operand.RowStride(1) != 0;
    has_columns |= operand.step != 0;
  }
  if (!has_columns) return {has_rows ? 1 : 0, 0, 0};
  return {0, has_rows ? -1 : 0, 1};
}

void NestInterpreter::Run(char* const* buffers, char* frame, int64_t first,
                          int64_t count) const {
  const int last = nest_.vector_loop();
  loops::PerLoop<int64_t> begin = {};
  loops::PerLoop<int64_t> end = {};
  std::ranges::copy(nest_.extents, end.begin());
  begin[tile_loop_] = first;
  end[tile_loop_] = first + count;
  Block block(*this, buffers, frame);
  for (loops::PerLoop<int64_t> at = begin;;) {
    block.Run(at, last == 0 ? 1 : std::min(rows_, end[last - 1] - at[last - 1]),
              std::min(columns_, end[last] - at[last]));
    int loop = last;
    for (; loop >= 0; --loop) {
      at[loop] += loop == last ? columns_ : loop + 1 == last ? rows_ : 1;
      if (at[loop] < end[loop]) break;
      at[loop] = begin[loop];
    }
    if (loop < 0) return;
  }
}

}  // namespace tapeflow::internal
