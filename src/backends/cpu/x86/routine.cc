// Lays the primitives of a nest out in its loops. Each runs in the outermost
// loop that it can. The vector loop takes a group of vectors at a time, whose
// instructions alternate, so that one's latency hides behind the others.

#include "src/backends/cpu/x86/routine.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/x86/register_allocator.h"
#include "src/compiler/node_kinds.h"

namespace tapeflow::internal::x86 {
namespace {

constexpr int kMaxCopies = 4;
// A value for each vector of a group. All are the first if they do not differ.
using Copies = std::array<int32_t, kMaxCopies>;

bool Reduces(const Primitive& primitive) {
  return primitive.code == Code::kReduce || primitive.code == Code::kWatchedSum;
}

class RoutineMaker {
 public:
  RoutineMaker(const Job& job, Isa isa)
      : nest_(*job.nest),
        listing_(ListPrimitives(job, isa)),
        primitives_(listing_.primitives()),
        facts_(primitives_.size()),
        routine_(EmptyRoutine(job, isa)),
        allocator_(routine_) {}

  Routine Make() && {
    FindDependences();
    ChooseLoops();
    PlanReductions();
    PlanPrefetches();
    EmitLevel(0);
    EndBlock();
    return std::move(routine_);
  }

 private:
  // What is known of a primitive.
  struct Facts {
    uint32_t loops = 0;  // A bit for each loop of the nest that it depends on.
    int level = 0;       // How many of the routine's loops it runs inside.
    bool is_live = false;
    bool is_read_deeper = false;
    Copies values = {};
    // For a reduction: the level at which it goes to memory, and whether it
    // sums across the lanes. Until then `values` are its accumulators.
    int scope = 0;
    bool is_horizontal = false;
  };
  // The vectors that run together.
  struct Group {
    int copies = 1;
    int last_lanes = 0;
  };

  bool Has(Code code) const {
    return std::ranges::count(primitives_, code, &Primitive::code) > 0;
  }

  // A narrow register is quicker on some processors. But a table fills two wide
  // ones, and a loop that is called is slow on less than its own vector.
  Routine EmptyRoutine(const Job& job, Isa isa) const {
    Routine routine;
    routine.dtype = listing_.dtype();
    routine.tile_loop = job.tile_loop;
    routine.vector_bytes = listing_.isa() == Isa::kAvx512 ? 64 : 32;
    const int64_t row_bytes = nest_.extents.back() * routine.element_bytes();
    if (row_bytes <= 32 && !Has(Code::kLookUp) && !Has(Code::kCall))
      routine.vector_bytes = row_bytes <= 16 ? 16 : 32;
    if (job.is_scalar()) routine.vector_bytes = sizeof(double);
    routine.uses_avx512 =
        job.is_scalar() ? isa == Isa::kAvx512 : routine.vector_bytes == 64;
    return routine;
  }

  const loops::Instruction& InstructionOf(const Primitive& primitive) const {
    return nest_.body[primitive.immediate];
  }
  const loops::Access& AccessOf(const Primitive& primitive) const {
    return nest_.accesses[InstructionOf(primitive).access];
  }
  int64_t StrideOf(const loops::Access& access, int loop) const {
    return nest_.extents[loop] > 1 ? access.strides[loop] : 0;
  }
  bool Varies(const Facts& facts) const {
    return (facts.loops >> nest_.vector_loop() & 1) != 0;
  }
  int depth() const { return static_cast<int>(loops_.size()); }

  void FindDependences() {
    const uint32_t all = (1U << nest_.depth()) - 1;
    for (size_t id = 0; id < primitives_.size(); ++id) {
      const Primitive& primitive = primitives_[id];
      uint32_t& loops = facts_[id].loops;
      for (const int32_t operand : primitive.operands) {
        if (operand >= 0) loops |= facts_[operand].loops;
      }
      if (primitive.code == Code::kStore || Reduces(primitive)) loops = all;
      if (primitive.code == Code::kLaneMask) loops = 1U << nest_.vector_loop();
      for (int loop = 0; primitive.code == Code::kLoad && loop < nest_.depth();
           ++loop) {
        if (StrideOf(AccessOf(primitive), loop) != 0) loops |= 1U << loop;
      }
    }
    for (size_t id = primitives_.size(); id-- > 0;) {
      facts_[id].is_live |= primitives_[id].code >= Code::kStore;
      for (const int32_t operand : primitives_[id].operands) {
        if (operand >= 0) facts_[operand].is_live |= facts_[id].is_live;
      }
    }
  }

  // More copies hide more latency, but need more registers and more code.
  int ChooseCopies() const {
    constexpr int64_t kShortCode = 32;
    constexpr int64_t kMediumCode = 200;
    constexpr int64_t kLongCode = 1500;
    int64_t code = 0;
    for (size_t id = 0; id < primitives_.size(); ++id) {
      if (!facts_[id].is_live || !Varies(facts_[id])) continue;
      const Code kind = primitives_[id].code;
      const bool jumps =
          (kind == Code::kLoad || kind == Code::kStore) &&
          AccessOf(primitives_[id]).strides[nest_.vector_loop()] != 1;
      code += jumps ? 4 * routine_.lanes() : 1;
    }
    const int64_t most_for_four =
        allocator_.num_registers() > 16 ? kMediumCode : kShortCode;
    return code <= most_for_four ? 4 : code <= kLongCode ? 2 : 1;
  }

  Group GroupOf(int64_t points) const {
    const int lanes = routine_.lanes();
    return {static_cast<int>((points - 1) / lanes + 1),
            static_cast<int>((points - 1) % lanes + 1)};
  }

  // A vector loop of one group is no loop, so what depends on it alone is made
  // once.
  void ChooseLoops() {
    copies_ = ChooseCopies();
    const bool is_one_group =
        nest_.extents.back() <= int64_t{copies_} * routine_.lanes();
    group_ = GroupOf(is_one_group ? nest_.extents.back() : 1);
    for (int loop = 0; loop < nest_.depth() - (is_one_group ? 1 : 0); ++loop) {
      if (nest_.extents[loop] > 1) loops_.push_back(loop);
    }
    by_level_.resize(depth() + 1);
    for (size_t id = 0; id < primitives_.size(); ++id) {
      Facts& facts = facts_[id];
      if (!facts.is_live) continue;
      for (int level = 0; level < depth(); ++level) {
        if ((facts.loops >> loops_[level] & 1) != 0) facts.level = level + 1;
      }
      by_level_[facts.level].push_back(static_cast<int32_t>(id));
      for (const int32_t operand : primitives_[id].operands) {
        if (operand >= 0 && facts_[operand].level < facts.level)
          facts_[operand].is_read_deeper = true;
      }
    }
  }

  int NumAccumulators(const Facts& reduction) const {
    return reduction.is_horizontal ? 1 : group_.copies;
  }

  // A reduction stays in accumulators through the inner loops along which it
  // reduces, as long as they add up few enough terms to stay accurate.
  void PlanReductions() {
    constexpr int64_t kMaxTerms = 512;
    int accumulators = 0;
    for (const int32_t id : by_level_[depth()]) {
      if (!Reduces(primitives_[id])) continue;
      const loops::Access& access = AccessOf(primitives_[id]);
      Facts& facts = facts_[id];
      facts.is_horizontal =
          nest_.extents.back() > 1 && access.strides[nest_.vector_loop()] == 0;
      int64_t terms = 1;
      for (facts.scope = depth(); facts.scope > 0; --facts.scope) {
        const int loop = loops_[facts.scope - 1];
        const bool is_vector = loop == nest_.vector_loop();
        terms *= (nest_.extents[loop] - 1) /
                     (is_vector ? copies_ * routine_.lanes() : 1) +
                 1;
        if (access.strides[loop] != 0 ||
            (facts.scope < depth() && terms > kMaxTerms))
          break;
      }
      if (facts.scope == depth()) continue;
      reductions_.push_back(id);
      accumulators += NumAccumulators(facts);
    }
    int pins = Has(Code::kCall) ? 0
               : accumulators <= allocator_.num_registers() / 2
                   ? accumulators
                   : allocator_.num_registers() / 4;
    for (const int32_t id : reductions_) {
      for (int copy = 0; copy < NumAccumulators(facts_[id]); ++copy)
        facts_[id].values[copy] = pins-- > 0 ? allocator_.NewPinnedValue()
                                             : allocator_.NewValue(NewSlot());
    }
  }

  // The processor's own prefetching stops at the end of each page. Asking
  // across those pays for a few long arrays, but for many it only takes time.
  void PlanPrefetches() {
    constexpr int64_t kMinPoints = 2048;
    constexpr size_t kMaxArrays = 8;
    if (Shape(nest_.extents).num_elements() < kMinPoints) return;
    for (const int32_t id : by_level_[depth()]) {
      const Primitive& transfer = primitives_[id];
      if (transfer.code != Code::kLoad && transfer.code != Code::kStore)
        continue;
      const loops::Access& access = AccessOf(transfer);
      const auto is_near = [&](int32_t other) {
        const loops::Access& known = AccessOf(primitives_[other]);
        return known.buffer == access.buffer &&
               std::abs(known.offset - access.offset) < kMinPoints;
      };
      if (access.strides[nest_.vector_loop()] == 1 &&
          std::ranges::none_of(prefetched_, is_near))
        prefetched_.push_back(id);
      if (prefetched_.size() > kMaxArrays) return prefetched_.clear();
    }
  }

  void Prefetch(const Primitive& transfer) {
    constexpr int64_t kBytesAhead = 2048;
    const int copies_in_line = static_cast<int>(64 / routine_.vector_bytes);
    for (int copy = 0; copy < group_.copies; copy += copies_in_line) {
      block_.push_back(Transfer(Code::kPrefetch, transfer, copy));
      block_.back().memory.displacement += kBytesAhead;
    }
  }

  void EmitLevel(int level) {
    if (level == depth()) {
      for (const int32_t id : prefetched_) Prefetch(primitives_[id]);
    }
    for (const int32_t id : by_level_[level]) Emit(id);
    if (level == depth()) return;
    for (const int32_t id : reductions_) {
      const Facts& facts = facts_[id];
      for (int copy = 0; facts.scope == level && copy < NumAccumulators(facts);
           ++copy)
        block_.push_back({Code::kMove,
                          facts.values[copy],
                          {IdentityFor(primitives_[id]), -1, -1}});
    }
    EmitLoop(level);
    for (const int32_t id : reductions_) {
      if (facts_[id].scope == level) AddToMemory(id, facts_[id].values);
    }
  }

  void EmitLoop(int level) {
    const int loop = loops_[level];
    const bool is_vector = loop == nest_.vector_loop();
    const int64_t step = is_vector ? copies_ * routine_.lanes() : 1;
    const int64_t extent = nest_.extents[loop];
    const bool is_tiled = loop == routine_.tile_loop;
    const uint64_t number = routine_.loops.size();
    routine_.loops.push_back(
        {loop, step, is_tiled ? -1 : extent / step, level + 1 == depth()});
    const auto mark = [&](Code code) {
      EndBlock();
      routine_.instructions.push_back({.code = code, .immediate = number});
    };
    if (is_vector) group_ = GroupOf(step);
    mark(Code::kBeginLoop);
    EmitLevel(level + 1);
    mark(Code::kEndLoop);
    if (extent % step != 0) {
      group_ = GroupOf(extent % step);
      if (is_tiled) mark(Code::kBeginRemainder);
      EmitLevel(level + 1);
      if (is_tiled) mark(Code::kEndRemainder);
    }
    if (level > 0) mark(Code::kRewind);
  }

  void EndBlock() {
    if (nans_ >= 0) {
      const int32_t watch = allocator_.NewValue({Memory::kFrame, 0});
      block_.push_back(
          {Code::kOr, watch, {std::exchange(nans_, -1), watch, -1}});
    }
    allocator_.Allocate(block_);
    block_.clear();
  }

  void Emit(int32_t id) {
    const Primitive& primitive = primitives_[id];
    Facts& facts = facts_[id];
    const int copies = Varies(facts) ? group_.copies : 1;
    const Copies operand = primitive.operands[0] < 0
                               ? Copies()
                               : facts_[primitive.operands[0]].values;
    if (Reduces(primitive)) return Reduce(id, operand);
    if (primitive.code == Code::kWatch)
      return Watch(operand, copies, Varies(facts));
    if (primitive.code == Code::kCall) Call(primitive, copies, facts.values);
    for (int copy = 0; primitive.code != Code::kCall && copy < copies; ++copy) {
      int32_t& value = facts.values[copy];
      if (primitive.code <= Code::kLaneMask) {
        value = Constant(primitive.code, primitive.immediate);
      } else if (primitive.code == Code::kLoad) {
        value = Load(primitive, copy, facts.is_read_deeper);
      } else if (primitive.code == Code::kStore) {
        Store(primitive, copy, operand[copy]);
      } else {
        value =
            allocator_.NewValue(facts.is_read_deeper ? NewSlot() : Memory());
        Step& step = block_.emplace_back(
            Step{primitive.code, value, kNoOperands, primitive.immediate});
        for (int i = 0; i < 3 && primitive.operands[i] >= 0; ++i)
          step.operands[i] = facts_[primitive.operands[i]].values[copy];
      }
    }
    if (!Varies(facts)) facts.values.fill(facts.values[0]);
  }

  Memory NewSlot() { return {Memory::kFrame, routine_.Reserve(1)}; }

  int32_t Compute(Code code, Operands operands, uint64_t immediate = 0,
                  int32_t result = -1) {
    if (result < 0) result = allocator_.NewValue();
    block_.push_back({code, result, operands, immediate});
    return result;
  }

  int32_t Constant(Code code, uint64_t immediate) {
    return constants_.FindOrAdd({code, immediate}, [&] {
      std::string& pool = routine_.constants;
      const int64_t place = std::ssize(pool);
      const int64_t bytes = routine_.element_bytes();
      pool.resize(place + routine_.vector_bytes);
      for (int lane = 0; lane < routine_.lanes(); ++lane) {
        const uint64_t bits =
            code == Code::kLaneMask ? 0 - (immediate >> lane & 1) : immediate;
        std::memcpy(&pool[place + lane * bytes], &bits, bytes);
      }
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto* table = reinterpret_cast<const char*>(immediate);
      if (code == Code::kTable)
        std::memcpy(&pool[place], table, routine_.vector_bytes);
      return allocator_.NewValue({Memory::kConstants, place});
    });
  }

  int LanesOf(int copy) const {
    return copy + 1 == group_.copies ? group_.last_lanes : routine_.lanes();
  }

  // A load or a store of one vector of the group.
  Step Transfer(Code code, const Primitive& primitive, int copy) {
    const loops::Access& access = AccessOf(primitive);
    const DType dtype = InstructionOf(primitive).dtype;
    loops::PerLoop<int64_t> strides = {};
    for (const int loop : loops_)
      strides[loop] = access.strides[loop] * SizeOf(dtype);
    const int32_t cursor = cursors_.FindOrAdd(strides, [&] {
      routine_.cursors.push_back(strides);
      return static_cast<int32_t>(routine_.cursors.size() - 1);
    });
    const int32_t stream = streams_.FindOrAdd({access.buffer, cursor}, [&] {
      routine_.streams.push_back({access.buffer, cursor});
      return static_cast<int32_t>(routine_.streams.size() - 1);
    });
    const int64_t stride =
        StrideOf(access, nest_.vector_loop()) * SizeOf(dtype);
    const loops::Range range = access.bounds[nest_.vector_loop()];
    const int64_t end =
        stride == 0 ? 1 : std::min<int64_t>(range.end, LanesOf(copy));
    return {.code = code,
            .memory = {stream, access.offset * SizeOf(dtype) +
                                   stride * copy * routine_.lanes()},
            .lanes = {stride, static_cast<int8_t>(range.begin),
                      static_cast<int8_t>(end), dtype}};
  }

  int32_t Load(const Primitive& primitive, int copy, bool lasts) {
    Step step = Transfer(Code::kLoad, primitive, copy);
    const Lanes& lanes = step.lanes;
    // A whole vector is an operand where it lies.
    if (routine_.lanes() == 1 || (lanes.dtype == routine_.dtype &&
                                  lanes.stride == routine_.element_bytes() &&
                                  lanes.end - lanes.first == routine_.lanes()))
      return allocator_.NewValue(step.memory);
    step.result = allocator_.NewValue(lasts ? NewSlot() : Memory());
    block_.push_back(step);
    return step.result;
  }

  void Store(const Primitive& primitive, int copy, int32_t value) {
    block_.push_back(Transfer(Code::kStore, primitive, copy));
    block_.back().operands[0] = value;
  }

  void Call(const Primitive& primitive, int copies, Copies& results) {
    const loops::Instruction& call = InstructionOf(primitive);
    const int64_t bytes = routine_.vector_bytes;
    if (arguments_ < 0) arguments_ = routine_.Reserve(3 * kMaxCopies);
    for (int i = 0; i < call.arity(); ++i) {
      for (int copy = 0; copy < copies; ++copy) {
        const Memory place = {Memory::kFrame,
                              arguments_ + (i * copies + copy) * bytes};
        Compute(Code::kMove,
                {facts_[primitive.operands[i]].values[copy], -1, -1}, 0,
                allocator_.NewValue(place));
      }
    }
    const int64_t result = routine_.Reserve(copies);
    block_.push_back({.code = Code::kCall, .immediate = routine_.calls.size()});
    routine_.calls.push_back(
        {cpu::Kernels().vector.elementwise[FormulaPosition(*call.op)]
                                          [static_cast<int>(routine_.dtype)],
         cpu::ScalarFunctionOf(FormulaPosition(*call.op)), call.arity(),
         int64_t{copies} * routine_.lanes(), arguments_, result});
    for (int copy = 0; copy < copies; ++copy)
      results[copy] =
          allocator_.NewValue({Memory::kFrame, result + copy * bytes});
  }

  // The lanes past the end of a row hold nothing that matters.
  int32_t RealLanes(int copy) {
    return Constant(Code::kLaneMask, (uint64_t{1} << LanesOf(copy)) - 1);
  }

  void Watch(Copies values, int copies, bool follows_row) {
    const int last = copies - 1;
    if (follows_row && LanesOf(last) < routine_.lanes())
      values[last] = Compute(Code::kAnd, {values[last], RealLanes(last), -1});
    for (int copy = 0; copy < copies; copy += 2) {
      const int32_t found = Compute(
          Code::kCompare, {values[copy], values[std::min(copy + 1, last)], -1},
          kUnordered);
      nans_ = nans_ < 0 ? found : Compute(Code::kOr, {nans_, found, -1});
    }
  }

  int32_t IdentityFor(const Primitive& reduction) {
    const loops::Instruction& each = InstructionOf(reduction);
    const uint64_t bits = loops::IdentityOf(*each.op, each.dtype);
    return Constant(Code::kSplat, each.dtype == DType::kBool ? 0 - bits : bits);
  }

  int32_t Combine(const Primitive& reduction, int32_t a, int32_t b,
                  int32_t result = -1) {
    const OpDef* op = InstructionOf(reduction).op;
    const bool is_max = op == &DefOf<formula::Maximum>();
    if (is_max || op == &DefOf<formula::Minimum>()) {
      // The instruction passes on a NaN in a. A lane of all ones is a NaN too.
      const int32_t extreme =
          Compute(is_max ? Code::kMax : Code::kMin, {b, a, -1});
      const int32_t is_nan = Compute(Code::kCompare, {b, b, -1}, kUnordered);
      return Compute(Code::kOr, {extreme, is_nan, -1}, 0, result);
    }
    return Compute(op == &DefOf<formula::Add>()         ? Code::kAdd
                   : op == &DefOf<formula::LogicalOr>() ? Code::kOr
                                                        : Code::kAnd,
                   {a, b, -1}, 0, result);
  }

  void Reduce(int32_t id, Copies terms) {
    const Primitive& reduction = primitives_[id];
    const Facts& facts = facts_[id];
    if (facts.is_horizontal) {
      const int last = group_.copies - 1;
      if (LanesOf(last) < routine_.lanes())
        terms[last] = Compute(Code::kSelect, {RealLanes(last), terms[last],
                                              IdentityFor(reduction)});
      for (int gap = 1; gap <= last; gap *= 2) {
        for (int copy = 0; copy + gap <= last; copy += 2 * gap)
          terms[copy] = Combine(reduction, terms[copy], terms[copy + gap]);
      }
    }
    if (facts.scope == depth()) return AddToMemory(id, terms);
    for (int copy = 0; copy < NumAccumulators(facts); ++copy)
      Combine(reduction, facts.values[copy], terms[copy], facts.values[copy]);
  }

  void AddToMemory(int32_t id, Copies terms) {
    const Primitive& reduction = primitives_[id];
    for (int64_t bytes = routine_.vector_bytes / 2;
         facts_[id].is_horizontal && bytes >= routine_.element_bytes();
         bytes /= 2)
      terms[0] = Combine(reduction, terms[0],
                         Compute(Code::kSwap, {terms[0], -1, -1}, bytes));
    if (reduction.code == Code::kWatchedSum)
      Watch(terms, NumAccumulators(facts_[id]), !facts_[id].is_horizontal);
    for (int copy = 0; copy < NumAccumulators(facts_[id]); ++copy) {
      int32_t old = Load(reduction, copy, /*lasts=*/false);
      if (InstructionOf(reduction).dtype == DType::kBool)
        old = Compute(Code::kIntegerSub, {Constant(Code::kSplat, 0), old, -1});
      Store(reduction, copy, Combine(reduction, old, terms[copy]));
    }
  }

  const loops::Nest& nest_;
  const Listing listing_;
  const std::vector<Primitive>& primitives_;
  std::vector<Facts> facts_;
  Routine routine_;
  RegisterAllocator allocator_;

  int copies_ = 1;          // In a whole group.
  std::vector<int> loops_;  // Those of the nest that are loops here too.
  std::vector<std::vector<int32_t>> by_level_;
  std::vector<int32_t> prefetched_;  // A load or a store of each such array.
  std::vector<int32_t> reductions_;  // Those that have accumulators.
  FlatMap<std::pair<Code, uint64_t>, int32_t> constants_;
  FlatMap<loops::PerLoop<int64_t>, int32_t> cursors_;
  FlatMap<std::pair<int32_t, int32_t>, int32_t> streams_;
  int64_t arguments_ = -1;  // Where in the frame every call has them.

  Group group_;
  std::vector<Step> block_;
  int32_t nans_ = -1;  // The lanes in which the block has watched a NaN.
};

}  // namespace

Routine MakeRoutine(const Job& job, Isa isa) {
  return RoutineMaker(job, isa).Make();
}

}  // namespace tapeflow::internal::x86
