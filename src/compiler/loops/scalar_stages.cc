// Each node runs in the earliest phase that it can. An even phase is scalar
// code. An odd one has the loops and calls that work on many numbers at once,
// and they and the scalar code hand values on through memory.

#include "src/compiler/loops/scalar_stages.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "src/compiler/node_kinds.h"
#include "src/core/hash_map.h"

namespace tapeflow::internal::loops {
namespace {

using symbolic::Id;
using symbolic::ScalarNode;

// Whether SIMD code is several times as fast as one call for each number.
bool IsWorthGrouping(const ScalarNode& node) {
  static constexpr auto kIsCostly = [] {
    namespace f = formula;
    std::array<bool, symbolic::kWhereOp> all = {};
    (f::TranscendentalOps{} + f::ElementaryOps{} +
     f::OpList<f::Pow, f::Erf, f::Erfc>{})
        .ForEach([&]<class Op>(Op /*op*/) { all[symbolic::kOpOf<Op>] = true; });
    return all;
  }();
  return !node.varies() && node.is_formula() && kIsCostly[node.op];
}

class StageMaker {
 public:
  explicit StageMaker(const symbolic::SimplifiedPath& path)
      : path_(path), graph_(path.graph), facts_(graph_.size()) {
    out_.scratch_size = std::ssize(path.outputs) * path.lanes;
  }

  ScalarStages Make() && {
    const std::vector<char> is_live = FindLive(graph_, path_.outputs);
    for (Id id = 0; id < graph_.size(); ++id) {
      if (is_live[id] != 0) live_.push_back(id);
    }
    ChooseGroups();
    FillPhases();
    PlaceOutputs();
    for (const Id id : live_) PlaceValue(id);
    for (const Id id : path_.outputs) {
      if (path_.lanes > 1 && !graph_[id].varies()) Expose(id);
    }
    for (Phase& phase : phases_) {
      for (size_t i = 0; i < phase.scalars.size(); i += kMaxScalars) {
        AddScalarNest(
            std::span(phase.scalars)
                .subspan(i, std::min(kMaxScalars, phase.scalars.size() - i)));
      }
      for (const auto& [op, group] : phase.groups)
        out_.stages.emplace_back(group.call);
      for (const auto& [lanes, batch] : phase.batches)
        AddBatchNest(lanes, batch);
    }
    return std::move(out_);
  }

 private:
  // Longer scalar code is cut into several nests, which compile in the cache.
  static constexpr size_t kMaxScalars = 16384;

  // Where a value lies in memory. Its lanes are `stride` apart.
  struct Place {
    bool exists() const { return offset >= 0; }

    int64_t offset = -1;
    int32_t stride = 0;
    ScalarStages::Buffer buffer = ScalarStages::kScratch;
  };
  struct Facts {
    Place home;  // Only if a nest reads it from there.
    int32_t phase = 0;
    int32_t position = 0;  // Among the scalars of its phase.
    int32_t last_copy = -1;
    // The nest that last had it, and its instruction there.
    int32_t nest = -1;
    int32_t instruction = -1;
    bool is_grouped = false;
  };
  // A place in the scratch that a value must be stored in.
  struct Copy {
    int64_t offset;
    int32_t previous;  // Of the same value.
  };
  struct Group {
    ScalarStages::Call call;
    int64_t placed = 0;
  };
  // The nodes that a loop stores or sums.
  struct Batch {
    std::vector<std::pair<Id, int64_t>> columns;
    std::vector<Id> sums;
    int64_t first_sum = -1;
    int64_t num_placed = 0;
  };
  // An even phase and the odd one after it.
  struct Phase {
    std::vector<Id> scalars;
    std::map<int, Group> groups;
    std::map<int32_t, Batch> batches;
  };

  // Whether an odd phase leaves the node's value in memory.
  bool IsWide(Id id) const {
    return facts_[id].is_grouped || graph_[id].op == symbolic::kExtractOp ||
           graph_[id].op == symbolic::kSumOp;
  }
  Phase& PhaseOf(Id id) { return phases_[facts_[id].phase / 2]; }
  // For a wide node, the phase that computes it.
  Phase& PhaseBefore(Id id) { return phases_[facts_[id].phase / 2 - 1]; }

  // Whether the user of a node with lanes loads it. Computing it anew takes no
  // memory for each example, but over many phases that would be quadratic.
  bool IsHandedOn(Id id, Id user) const {
    constexpr size_t kMaxRepeats = 4;
    return graph_[id].varies() && facts_[id].phase != facts_[user].phase &&
           path_.lanes == 1 &&
           phases_by_lanes_.at(graph_[id].lanes).size() > kMaxRepeats;
  }

  void AssignPhases() {
    for (const Id id : live_) {
      int32_t phase = 0;
      for (const Id operand : graph_.OperandsOf(id))
        phase = std::max(phase, facts_[operand].phase);
      facts_[id].phase = graph_[id].varies() ? phase | 1
                         : IsWide(id)        ? (phase | 1) + 1
                                             : phase;
    }
  }

  void ChooseGroups() {
    constexpr int kLeastGroup = 3;
    for (const Id id : live_)
      facts_[id].is_grouped = IsWorthGrouping(graph_[id]);
    AssignPhases();
    FlatMap<std::pair<int32_t, int>, int> sizes;
    const auto size = [&](Id id) -> int& {
      return sizes.FindOrAdd({facts_[id].phase, graph_[id].op},
                             [] { return 0; });
    };
    for (const Id id : live_) {
      if (facts_[id].is_grouped) ++size(id);
    }
    for (const Id id : live_)
      facts_[id].is_grouped = facts_[id].is_grouped && size(id) >= kLeastGroup;
    AssignPhases();
  }

  void FillPhases() {
    int32_t last = 0;
    for (const Id id : live_) last = std::max(last, facts_[id].phase);
    phases_.resize(last / 2 + 1);
    for (const Id id : live_) {
      const ScalarNode& node = graph_[id];
      if (node.varies()) {
        phases_by_lanes_[node.lanes].insert(facts_[id].phase);
        continue;
      }
      facts_[id].position = static_cast<int32_t>(PhaseOf(id).scalars.size());
      PhaseOf(id).scalars.push_back(id);
      if (node.op == symbolic::kSumOp)
        PhaseBefore(id).batches[node.operands[1]].sums.push_back(id);
      if (facts_[id].is_grouped) {
        ScalarStages::Call& call = PhaseBefore(id).groups[node.op].call;
        call = {node.op, node.arity, call.count + 1, -1};
      }
    }
  }

  int64_t Reserve(int64_t count) {
    return std::exchange(out_.scratch_size, out_.scratch_size + count);
  }

  void AddCopy(Id id, int64_t offset) {
    copies_.push_back({offset, facts_[id].last_copy});
    facts_[id].last_copy = static_cast<int32_t>(copies_.size() - 1);
  }

  // Sees that a nest other than its own can load a node of one lane.
  void Expose(Id id) {
    Facts& facts = facts_[id];
    if (facts.home.exists() || graph_.IsConstant(id)) return;
    if (facts.last_copy < 0) AddCopy(id, Reserve(1));
    facts.home = {copies_[facts.last_copy].offset};
  }

  void PlaceOutputs() {
    for (int64_t i = 0; i < std::ssize(path_.outputs); ++i) {
      const Id id = path_.outputs[i];
      if (path_.lanes == 1) {
        AddCopy(id, i);
      } else {
        phases_.back().batches[path_.lanes].columns.emplace_back(
            id, i * path_.lanes);
      }
    }
  }

  void PlaceValue(Id id) {
    const ScalarNode& node = graph_[id];
    Facts& facts = facts_[id];
    if (node.op == symbolic::kInputOp) {
      facts.home = {node.operands[0], node.varies() ? 1 : 0,
                    ScalarStages::kInputs};
    } else if (node.op == symbolic::kStackOp) {
      facts.home = PlaceStack(graph_.OperandsOf(id));
    } else if (node.op == symbolic::kExtractOp) {
      facts.home = {ColumnOf(node.operands[0]) + node.operands[1]};
    } else if (node.op == symbolic::kSumOp) {
      Batch& batch = PhaseBefore(id).batches[node.operands[1]];
      if (batch.first_sum < 0)
        batch.first_sum = Reserve(std::ssize(batch.sums));
      facts.home = {batch.first_sum + batch.num_placed++};
    } else if (facts.is_grouped) {
      auto& [call, placed] = PhaseBefore(id).groups[node.op];
      if (call.operands < 0)
        call.operands = Reserve((call.arity + 1) * call.count);
      for (int i = 0; i < call.arity; ++i)
        AddCopy(node.operands[i], call.operands + i * call.count + placed);
      facts.home = {call.operands + call.arity * call.count + placed++};
    } else {
      for (const Id operand : graph_.OperandsOf(id)) {
        const Facts& theirs = facts_[operand];
        if (IsHandedOn(operand, id) && !theirs.home.exists())
          facts_[operand].home = {ColumnOf(operand), 1};
        if (!graph_[operand].varies() &&
            (theirs.phase != facts.phase ||
             theirs.position / kMaxScalars != facts.position / kMaxScalars))
          Expose(operand);
      }
    }
  }

  int64_t ColumnOf(Id id) {
    return columns_.FindOrAdd(id, [&] {
      const int32_t lanes = graph_[id].lanes;
      return PhaseOf(id)
          .batches[lanes]
          .columns.emplace_back(id, Reserve(lanes))
          .second;
    });
  }

  // Elements that lie evenly in memory already are read where they are.
  Place PlaceStack(std::span<const Id> elements) {
    if (std::ranges::all_of(elements,
                            [&](Id id) { return graph_.IsConstant(id); })) {
      const int64_t offset = std::ssize(out_.table);
      for (const Id id : elements) out_.table.push_back(graph_[id].constant());
      return {offset, 1, ScalarStages::kTable};
    }
    const Place first = facts_[elements[0]].home;
    const int64_t stride = facts_[elements[1]].home.offset - first.offset;
    bool is_even = first.exists() && stride > 0;
    for (int64_t i = 0; is_even && i < std::ssize(elements); ++i) {
      const Place& home = facts_[elements[i]].home;
      is_even = home.buffer == first.buffer &&
                home.offset == first.offset + i * stride;
    }
    if (is_even)
      return {first.offset, static_cast<int32_t>(stride), first.buffer};
    const int64_t offset = Reserve(std::ssize(elements));
    for (int64_t i = 0; i < std::ssize(elements); ++i)
      AddCopy(elements[i], offset + i);
    return {offset, 1};
  }

  int32_t Append(const Instruction& instruction) {
    body_.push_back(instruction);
    return static_cast<int32_t>(body_.size() - 1);
  }

  int32_t Transfer(Opcode opcode, const Place& place, int32_t value = -1) {
    accesses_.push_back({.buffer = place.buffer,
                         .offset = place.offset,
                         .strides = {place.stride}});
    return Append(
        {.opcode = opcode,
         .dtype = DType::kFloat64,
         .operands = {value, -1, -1},
         .op = opcode == Opcode::kReduce ? &DefOf<formula::Add>() : nullptr,
         .access = static_cast<int32_t>(accesses_.size() - 1)});
  }

  int32_t Cast(int32_t value, DType dtype) {
    if (body_[value].dtype == dtype) return value;
    return Append({Opcode::kApply, dtype, {value, -1, -1}, &kCast});
  }

  // The node's instruction. If the nest does not compute it, that is a load.
  int32_t Read(Id id) {
    Facts& facts = facts_[id];
    if (std::exchange(facts.nest, num_nests_) == num_nests_)
      return facts.instruction;
    const ScalarNode& node = graph_[id];
    return facts.instruction =
               node.op == symbolic::kConstantOp
                   ? Append({.opcode = Opcode::kConstant,
                             .dtype = DType::kFloat64,
                             .bits = std::bit_cast<uint64_t>(node.constant())})
                   : Cast(Transfer(Opcode::kLoad, facts.home),
                          node.is_bool ? DType::kBool : DType::kFloat64);
  }

  void Compute(Id id) {
    const ScalarNode& node = graph_[id];
    if (node.op > symbolic::kWhereOp || facts_[id].is_grouped) return;
    Instruction apply = {
        .opcode = Opcode::kApply,
        .dtype = node.is_bool ? DType::kBool : DType::kFloat64,
        .op = node.is_formula() ? &kElementwiseDefs[node.op] : &kWhere,
        .may_fuse = node.may_fuse};
    for (int i = 0; i < node.arity; ++i)
      apply.operands[i] = Read(node.operands[i]);
    facts_[id].nest = num_nests_;
    facts_[id].instruction = Append(apply);
  }

  void EndNest(int64_t extent, int64_t sums = 0, int64_t num_sums = 0) {
    if (!body_.empty()) {
      // The copies have no spare room, and the next nest reuses the originals'.
      auto nest = std::make_unique<Nest>();
      nest->extents = {extent};
      nest->body = body_;
      nest->accesses = accesses_;
      out_.stages.emplace_back(
          ScalarStages::Loop{std::move(nest), sums, num_sums});
    }
    body_.clear();
    accesses_.clear();
    ++num_nests_;
  }

  void AddScalarNest(std::span<const Id> nodes) {
    for (const Id id : nodes) {
      Compute(id);
      for (int32_t i = facts_[id].last_copy; i >= 0; i = copies_[i].previous)
        Transfer(Opcode::kStore, {copies_[i].offset},
                 Cast(Read(id), DType::kFloat64));
    }
    EndNest(1);
  }

  // A result is written as soon as it is there, which frees its register.
  void AddBatchNest(int32_t lanes, const Batch& batch) {
    struct Result {
      Id id;
      Opcode opcode;
      Place place;
    };
    std::vector<Result> results;
    results.reserve(batch.columns.size() + batch.sums.size());
    for (const auto& [id, offset] : batch.columns)
      results.push_back({id, Opcode::kStore, {offset, 1}});
    for (int64_t i = 0; i < std::ssize(batch.sums); ++i) {
      results.push_back({graph_[batch.sums[i]].operands[0],
                         Opcode::kReduce,
                         {i, 0, ScalarStages::kTotals}});
    }
    std::ranges::sort(results, {}, &Result::id);
    auto next = results.begin();
    for (const Id id : NeededFor(results)) {
      if (graph_[id].varies()) Compute(id);
      for (; next != results.end() && next->id == id; ++next)
        Transfer(next->opcode, next->place, Cast(Read(id), DType::kFloat64));
    }
    EndNest(lanes, batch.first_sum, std::ssize(batch.sums));
  }

  // The results, and the nodes with lanes that they are computed from, in
  // order.
  template <class Results>
  std::vector<Id> NeededFor(const Results& results) {
    std::vector<Id> needed;
    const auto visit = [&](Id id) {
      if (std::exchange(facts_[id].nest, num_nests_) != num_nests_)
        needed.push_back(id);
    };
    for (const auto& result : results) visit(result.id);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
    for (size_t i = 0; i < needed.size(); ++i) {
      const ScalarNode& node = graph_[needed[i]];
      for (int j = 0; node.varies() && j < node.arity; ++j) {
        if (graph_[node.operands[j]].varies() &&
            !IsHandedOn(node.operands[j], needed[i]))
          visit(node.operands[j]);
      }
    }
    ++num_nests_;
    std::ranges::sort(needed);
    return needed;
  }

  const symbolic::SimplifiedPath& path_;
  const symbolic::ScalarGraph& graph_;
  std::vector<Facts> facts_;
  std::vector<Id> live_;
  std::vector<Phase> phases_;
  std::map<int32_t, std::set<int32_t>> phases_by_lanes_;
  std::vector<Copy> copies_;
  FlatMap<Id, int64_t> columns_;  // Where a node that is extracted is stored.
  ScalarStages out_;
  // Of the nest at hand.
  std::vector<Instruction> body_;
  std::vector<Access> accesses_;
  int32_t num_nests_ = 0;
};

}  // namespace

ScalarStages MakeScalarStages(const symbolic::SimplifiedPath& path) {
  return StageMaker(path).Make();
}

}  // namespace tapeflow::internal::loops
