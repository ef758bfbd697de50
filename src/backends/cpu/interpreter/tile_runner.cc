// Runs a TileProgram: points its slots at each tile in turn.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <new>

#include "src/backends/cpu/interpreter/strided_reader.h"
#include "src/backends/cpu/interpreter/tile_program.h"
#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/compiler/node_kinds.h"
#include "src/core/pool.h"

namespace tapeflow::internal {
namespace {

using cpu::Host;
using Kind = TileProgram::Stream::Kind;

// Working memory from the pool.
class Scratch {
 public:
  explicit Scratch(size_t bytes)
      : bytes_(std::max<size_t>(bytes, 1)),
        data_(static_cast<char*>(pool::Allocate(bytes_))) {
    if (data_ == nullptr)
      throw Error(ErrorCode::kResourceExhausted,
                  "Trace: out of memory for a fused region");
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { pool::Free(data_, bytes_); }

  char* data() const { return data_; }

 private:
  size_t bytes_;
  char* data_;
};

// Where a stream is in the current chunk.
struct Cursor {
  char* start;
  StridedReader* reader;  // Null if the elements follow `start` in order.
};

// One thread's part of a call.
class TileRunner {
 public:
  // If `is_padded`, every dense tensor has room for whole tiles.
  TileRunner(const TileProgram& program, const OpCall& call, char* partials,
             bool is_padded = false)
      : program_(program),
        call_(call),
        partials_(partials),
        is_padded_(is_padded),
        scratch_(ScratchBytes()) {
    tiles_ = scratch_.data();
    buffers_ = tiles_ + program.num_slots * program.tile_bytes;
    char* next = buffers_ + program.buffer_bytes;
    next += -reinterpret_cast<uintptr_t>(next) % alignof(StridedReader);
    slots_ = reinterpret_cast<char**>(next);
    cursors_ = reinterpret_cast<Cursor*>(slots_ + program.num_slots);
    auto* readers =
        reinterpret_cast<StridedReader*>(cursors_ + program.streams.size());

    for (int32_t slot = 0; slot < program.num_slots; ++slot)
      slots_[slot] = TileOf(slot);
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      if (program.is_splat[i]) slots_[i] = Host(call.input(i)).data();
    }
    for (size_t i = 0; i < program.streams.size(); ++i) {
      const TileProgram::Stream& stream = program.streams[i];
      cursors_[i].reader = IsStrided(stream)
                               ? new (readers++) StridedReader(
                                     call.input(stream.index), program.shape)
                               : nullptr;
    }
  }

  void RunChunk(int64_t number) {
    const int64_t begin = number * program_.chunk;
    const int64_t count =
        std::min(program_.chunk, program_.shape.num_elements() - begin);
    const int64_t tile = program_.machine->tile;
    if (program_.product != nullptr) Multiply(begin, count);
    StartStreams(begin);
    StartChunk();
    const int64_t whole = count & -tile;
    if (program_.order == TileOrder::kDescending) {
      if (number == program_.num_chunks - 1) StartEdges();
      if (whole < count) RunShortTile(begin, whole, count - whole);
      for (int64_t at = whole - tile; at >= 0; at -= tile)
        RunWholeTile(begin, at);
    } else {
      if (number == 0) StartEdges();
      for (int64_t at = 0; at < whole; at += tile) RunWholeTile(begin, at);
      if (whole < count) RunShortTile(begin, whole, count - whole);
    }
    for (const TileProgram::Reduction& reduction : program_.reductions)
      Reduce(reduction, number, count);
    if (!PlainProductsFailed()) return;
    RewindReaders();
    RunChunk(number);
  }

  // Runs the only chunk once more, after the elements of the inputs have
  // changed.
  void RunAgain() {
    if (!slots_stay_) {
      slots_stay_ = !RewindReaders() && is_padded_ &&
                    program_.chunk <= program_.machine->tile;
      return RunChunk(0);
    }
    StartChunk();
    StartEdges();
    RunSegments(program_.chunk);
    for (const TileProgram::Reduction& reduction : program_.reductions)
      Reduce(reduction, 0, program_.chunk);
    if (PlainProductsFailed()) RunAgain();
  }

 private:
  // Gives whether there are any readers.
  bool RewindReaders() {
    bool any = false;
    for (const Cursor& cursor :
         absl::MakeSpan(cursors_, program_.streams.size())) {
      if (cursor.reader == nullptr) continue;
      cursor.reader->Rewind();
      any = true;
    }
    return any;
  }

  void StartChunk() {
    is_plain_ = !program_.plain_code.empty() &&
                !program_.has_met_nan.load(std::memory_order_relaxed);
    code_ = is_plain_ ? program_.plain_code.data() : program_.code.data();
    if (program_.watch_slot >= 0)
      std::memset(slots_[program_.watch_slot], 0,
                  program_.machine->lanes * SizeOf(program_.dtype));
    for (const TileProgram::Reduction& reduction : program_.reductions) {
      if (reduction.accumulator_slot >= 0)
        std::memset(slots_[reduction.accumulator_slot], 0,
                    program_.machine->lanes * reduction.element_bytes);
    }
  }

  bool HasNan(const char* values, int64_t count) const {
    return VisitFloating(program_.dtype, [&]<class T>(T) {
      const auto* first = reinterpret_cast<const T*>(values);
      return std::any_of(first, first + count,
                         [](T x) { return std::isnan(x); });
    });
  }

  // Whether the plain code met a NaN. The chunk must then run again, and from
  // now on the program uses the code that has the zero rule.
  bool PlainProductsFailed() {
    if (!is_plain_) return false;
    if (!total_is_nan_ &&
        (program_.watch_slot < 0 ||
         !HasNan(slots_[program_.watch_slot], program_.machine->lanes)))
      return false;
    program_.has_met_nan.store(true, std::memory_order_relaxed);
    return true;
  }

  void StartEdges() {
    for (const auto [slot, input] : program_.edges) {
      VisitFloating(program_.dtype, [&]<class T>(T) {
        std::fill_n(reinterpret_cast<T*>(slots_[slot]), program_.machine->lanes,
                    input < 0 ? 0 : *cpu::Data<T>(call_.input(input)));
      });
    }
  }

  bool IsStrided(const TileProgram::Stream& stream) const {
    if (stream.kind != Kind::kInput) return false;
    const Tensor& input = call_.input(stream.index);
    return !Host(input).dense() ||
           input.size() != program_.shape.num_elements();
  }

  size_t ScratchBytes() const {
    size_t bytes = program_.num_slots * (program_.tile_bytes + sizeof(char*)) +
                   program_.buffer_bytes + alignof(StridedReader);
    for (const TileProgram::Stream& stream : program_.streams)
      bytes += sizeof(Cursor) + (IsStrided(stream) ? sizeof(StridedReader) : 0);
    return bytes;
  }

  char* TileOf(int32_t slot) const {
    return tiles_ + slot * program_.tile_bytes;
  }

  // The output in which to make the product. It is null if there is none, or if
  // that output is written over an input.
  const Tensor* ProductHome() const {
    if (program_.product_home < 0) return nullptr;
    const Tensor& home = call_.outputs[program_.product_home];
    const bool is_input =
        std::ranges::any_of(call_.inputs, [&](const Tensor* input) {
          return Host(*input).data() == Host(home).data();
        });
    return is_input ? nullptr : &home;
  }

  // The rows of the product that the chunk covers. Its operands are the first
  // inputs.
  void Multiply(int64_t begin, int64_t count) {
    const Node& node = *program_.product;
    const Tensor& a = call_.input(0);
    const int64_t columns = program_.shape[1];
    const int64_t axis = TransposesA(node) ? 1 : 0;
    const Dims strides = cpu::StridesOf(a);
    int64_t dims[] = {a.shape()[0], a.shape()[1]};
    dims[axis] = count / columns;
    const Tensor rows =
        cpu::View(a, {a.dtype(), Shape(dims)}, begin / columns * strides[axis],
                  strides.data());
    const TensorType type = {a.dtype(), {dims[axis], columns}};
    if (const Tensor* home = ProductHome()) {
      product_ = cpu::View(*home, type, begin, nullptr);
    } else if (!product_.defined() || product_.size() != count) {
      product_ = cpu::Allocate(call_.op.name, type);
    }
    const Tensor& b = call_.input(node.inputs[0] == node.inputs[1] ? 0 : 1);
    const cpu::Kernel multiply = cpu::BuiltInKernels().Find(*node.op);
    multiply({*node.op,
              {&rows, &b},
              node.attributes,
              {&product_, 1},
              /*donated=*/0,
              /*planned=*/true});
  }

  void StartStreams(int64_t begin) {
    for (size_t i = 0; i < program_.streams.size(); ++i) {
      const TileProgram::Stream& stream = program_.streams[i];
      char*& start = cursors_[i].start;
      if (stream.kind == Kind::kChunkBuffer) {
        start = buffers_ + stream.index;
      } else if (stream.kind == Kind::kProduct) {
        start = Host(product_).data();
      } else if (cursors_[i].reader == nullptr) {
        start = Host(stream.kind == Kind::kInput ? call_.input(stream.index)
                                                 : call_.outputs[stream.index])
                    .data() +
                begin * stream.element_bytes;
      }
    }
  }

  void RunWholeTile(int64_t begin, int64_t at) {
    const int64_t tile = program_.machine->tile;
    const Cursor* cursor = cursors_;
    for (const TileProgram::Stream& stream : program_.streams) {
      slots_[stream.slot] =
          cursor->reader == nullptr
              ? cursor->start + at * stream.element_bytes
              : const_cast<char*>(cursor->reader->Read(begin + at, tile, true,
                                                       TileOf(stream.slot)));
      ++cursor;
    }
    RunSegments(tile);
  }

  // The machine reads and writes whole tiles, so a short one goes through
  // scratch.
  void RunShortTile(int64_t begin, int64_t at, int64_t count) {
    const auto is_source = [](const TileProgram::Stream& stream) {
      return stream.kind == Kind::kInput || stream.kind == Kind::kProduct;
    };
    const Cursor* cursor = cursors_;
    for (const TileProgram::Stream& stream : program_.streams) {
      if (is_padded_ && cursor->reader == nullptr) {
        slots_[stream.slot] = cursor++->start + at * stream.element_bytes;
        continue;
      }
      char* tile = slots_[stream.slot] = TileOf(stream.slot);
      const int64_t bytes = count * stream.element_bytes;
      if (cursor->reader != nullptr) {
        cursor->reader->Read(begin + at, count, false, tile);
      } else if (is_source(stream)) {
        std::memcpy(tile, cursor->start + at * stream.element_bytes, bytes);
      }
      // Stale bits could be subnormal numbers, which are slow.
      if (is_source(stream))
        std::memset(tile + bytes, 0,
                    program_.machine->tile * stream.element_bytes - bytes);
      ++cursor;
    }
    RunSegments(count);
    if (is_padded_) return;
    cursor = cursors_;
    for (const TileProgram::Stream& stream : program_.streams) {
      if (!is_source(stream))
        std::memcpy(cursor->start + at * stream.element_bytes,
                    slots_[stream.slot], count * stream.element_bytes);
      ++cursor;
    }
  }

  void RunSegments(int64_t count) const {
    for (const TileProgram::Segment& segment : program_.segments) {
      if (segment.first_instruction >= 0)
        program_.machine->run(&code_[segment.first_instruction], slots_, count);
      if (segment.loop == nullptr) continue;
      cpu::MapInput inputs[5];
      for (size_t i = 0; i < segment.operands.size(); ++i) {
        const auto slot = static_cast<size_t>(segment.operands[i]);
        inputs[i] = {
            slots_[slot], 0,
            slot < call_.inputs.size() && program_.is_splat[slot] ? 0 : 1};
      }
      segment.loop(1, count, inputs, slots_[segment.result]);
    }
  }

  void Reduce(const TileProgram::Reduction& reduction, int64_t number,
              int64_t count) {
    const int64_t length = reduction.axes.length;
    char* out = Host(call_.outputs[reduction.output]).data();
    if (!reduction.axes.leading) {
      return reduction.loop(
          count / length, length, 1, cursors_[reduction.stream].start,
          out + number * (program_.chunk / length) * reduction.element_bytes);
    }
    if (program_.num_chunks > 1)
      out = partials_ + reduction.partials_offset +
            number * length * reduction.element_bytes;
    if (reduction.accumulator_slot >= 0) {
      reduction.loop(1, program_.machine->lanes, 1,
                     slots_[reduction.accumulator_slot], out);
      if (is_plain_) total_is_nan_ |= HasNan(out, 1);
    } else {
      reduction.loop(1, count / length, length,
                     cursors_[reduction.stream].start, out);
    }
  }

  const TileProgram& program_;
  const OpCall& call_;
  char* partials_;
  bool is_padded_;
  bool slots_stay_ = false;  // They point at the only tile already.
  bool is_plain_ = false;    // `code_` is the program's plain code.
  bool total_is_nan_ = false;
  const cpu::TileInstruction* code_ = nullptr;
  Scratch scratch_;
  char* tiles_;
  char* buffers_;
  char** slots_;
  Cursor* cursors_;
  Tensor product_;
};

}  // namespace

void TileProgram::Run(const OpCall& call) const {
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (!call.planned || !call.outputs[i].defined())
      call.outputs[i] = cpu::Allocate(call.op.name, output_type(i));
  }
  if (num_chunks == 1) return TileRunner(*this, call, nullptr).RunChunk(0);
  const Scratch partials(partials_bytes);
  const auto run_chunks = [&](int64_t first, int64_t end) {
    TileRunner runner(*this, call, partials.data());
    for (int64_t i = first; i < end; ++i)
      runner.RunChunk(order == TileOrder::kDescending ? end - 1 - i : i);
  };
  if (order == TileOrder::kAny) {
    cpu::ParallelFor(num_chunks, chunks_per_thread, run_chunks);
  } else {
    run_chunks(0, num_chunks);
  }
  for (const TileProgram::Reduction& reduction : reductions) {
    if (!reduction.axes.leading) continue;
    reduction.loop(1, num_chunks, reduction.axes.length,
                   partials.data() + reduction.partials_offset,
                   Host(call.outputs[reduction.output]).data());
  }
}

std::function<void()> BindRegion(const OpCall& call) {
  struct Bound {
    Bound(const TileProgram& program, const OpCall& call)
        : call(call),
          runner(program, this->call, nullptr, /*is_padded=*/true) {}
    OpCall call;
    TileRunner runner;
  };
  const TileProgram& program = TileProgramOf(call.attributes);
  if (program.num_chunks > 1 || program.product != nullptr) return {};
  return [bound = std::make_shared<Bound>(program, call)] {
    bound->runner.RunAgain();
  };
}

}  // namespace tapeflow::internal
