// A whole sparse Jacobian from one reverse sweep.
//
// Colouring takes a pass over the whole tape for each colour, yet most entries
// of the tape matter to a few rows only. So neighbouring rows with like columns
// form a block, such as the six residuals of one measurement, and an entry has
// a vector of adjoints for each block that reaches it, with a lane for each
// row. The vectors are allocated ahead, as a compiler does registers, so the
// few that are in use at once stay in the cache.

#ifndef TAPEFLOW_SCALAR_SPARSE_BLOCK_SWEEP_H_
#define TAPEFLOW_SCALAR_SPARSE_BLOCK_SWEEP_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/lanes.h"
#include "tapeflow/scalar/sparse/pattern.h"
#include "tapeflow/scalar/sparse/row_blocks.h"
#include "tapeflow/scalar/sparse/structure.h"

namespace tapeflow::internal::scalar {

class BlockSweep {
 public:
  // A place in the array of adjoints.
  using Offset = uint32_t;

  // The sweep for tapes of this structure, whose Jacobian it finds to have
  // `pattern`. There is none for a tape with steps, or where many blocks share
  // much of the tape.
  static std::optional<BlockSweep> Plan(const TapeStructure& structure,
                                        const RowBlocks& blocks,
                                        Pattern& pattern) {
    if (structure.has_steps) return std::nullopt;
    BlockSweep sweep(blocks.width);
    Graph graph;
    if (!sweep.Unfold(structure, blocks, graph)) return std::nullopt;
    sweep.Allocate(graph);
    pattern = sweep.FindEntries(structure, blocks, graph);
    return sweep;
  }

  // Where Run leaves each entry of the pattern. All are above 0, which Run
  // leaves zero.
  const std::vector<Offset>& entries() const { return entries_; }

  // Sweeps into `adjoints`, which must be new, and checks on the way that `run`
  // has the structure that was planned for. Returns the array that entries()
  // refers to, or null if it has not.
  // The products here are plain ones, so an entry that is NaN may differ from
  // what the zero rule gives, and the caller must then find them another way.
  const double* Run(const TapeRun& run, const TapeStructure& structure,
                    Adjoints<double>& adjoints) const {
    if (!structure.MatchesApartFromLinks(run)) return nullptr;
    // A SIMD vector that straddles two cache lines is slow to store and reload.
    constexpr size_t kLineBytes = 64;
    adjoints.Cover(size_ + kLineBytes / sizeof(double));
    const size_t gap =
        -reinterpret_cast<uintptr_t>(adjoints.data()) % kLineBytes;
    double* const data = adjoints.data() + gap / sizeof(double);
    for (const Offset seed : seeds_) data[seed] = 1;
    return RunAtWidth<2>(run, structure, data) ? data : nullptr;
  }

 private:
  // Colouring is used if an average slot would have more vectors than this.
  static constexpr size_t kMaxVectorsPerSlot = 4;
  // On Move::from, it says that the same entry has another move.
  static constexpr Offset kMore = Offset{1} << 31;

  // On Move::a and b, it says that the vector is in use already.
  static constexpr Offset kAdds = kMore;

  // One block's chain rule at one entry: the vector at `from`, times the
  // slopes, is added to those at `a` and `b`, or is the first to be put there.
  // The first vector of all stays zero, and the second takes what no row needs.
  struct Move {
    Offset from, a, b;
  };

  template <int kWidth>
  struct Runner {
    // The widest SIMD vector that divides the width.
    static constexpr int kLanes = std::min(kVectorLanes, kWidth & -kWidth);
    static constexpr int kParts = kWidth / kLanes;
    using Part = Pack<double, kLanes>;

    template <class... Q>
    TAPEFLOW_INLINE void operator()(TapeLink link, double p, Q... q) {
      if (!matcher.Accept(link)) return;
      Move move;
      do {
        move = *next++;
        const Part* const from = At(move.from & ~kMore);
        Part vector[kParts];
#pragma GCC unroll 4
        for (int i = 0; i < kParts; ++i) vector[i].lanes = from[i].lanes;
        Add(move.a, p, vector);
        (Add(move.b, q, vector), ...);
      } while (move.from >= kMore);
    }

    TAPEFLOW_INLINE Part* At(Offset offset) const {
      return reinterpret_cast<Part*>(adjoints + offset);
    }

    TAPEFLOW_INLINE void Add(Offset operand, double slope,
                             const Part* vector) const {
      // A vector that is not in use is read from the zeros, with no branch.
      const Offset place = operand & ~kAdds;
      const Part* const old = At(place & -(operand / kAdds));
      Part* const to = At(place);
#pragma GCC unroll 4
      for (int i = 0; i < kParts; ++i)
        to[i].lanes = old[i].lanes + slope * vector[i].lanes;
    }

    LinkMatcher matcher;
    const Move* next;
    double* adjoints;
  };

  // The tape with a node for each slot and each block that reaches it. Node 0
  // stands for all that depends on no input.
  struct Graph {
    static constexpr uint32_t kInput = ~uint32_t{0};
    struct Node {
      uint32_t link = kInput;  // Its place among the structure's links.
      uint32_t a = 0, b = 0;   // The nodes of its operands.
    };

    std::vector<Node> nodes;
    // For each link, how many nodes it has.
    std::vector<uint32_t> counts;
    // The column and the node of each input that a block reaches, block by
    // block.
    std::vector<std::pair<int, uint32_t>> inputs;
    std::vector<size_t> input_starts = {0};
    // For each node, where its vector is, and a bit for each lane that it uses.
    std::vector<Offset> vectors;
    std::vector<uint16_t> lanes;
  };

  explicit BlockSweep(int width) : width_(width) {}

  // Tries each even width from kWidth on, to find the loop for this one.
  template <int kWidth>
  bool RunAtWidth(const TapeRun& run, const TapeStructure& structure,
                  double* adjoints) const {
    if constexpr (kWidth < RowBlocks::kMaxWidth) {
      if (width_ > kWidth)
        return RunAtWidth<kWidth + 2>(run, structure, adjoints);
    }
    const Runner<kWidth> runner = {LinkMatcher(structure.links), moves_.data(),
                                   adjoints};
    return ForEachEntry(run.tape, runner).matcher.AcceptedAll();
  }

  // Searches back from each block's outputs, unless the graph grows too large.
  // It leaves seeds_ as if node n had the n-th vector.
  bool Unfold(const TapeStructure& structure, const RowBlocks& blocks,
              Graph& graph) {
    auto& nodes = graph.nodes;
    graph.counts = TapeSizedZeros<uint32_t>(structure.links.size());
    const size_t most = kMore / width_ - 2 * RowBlocks::kMaxWidth;
    nodes = TapeSizedVector<Graph::Node>(size_t{2} * structure.end);
    nodes.emplace_back();
    // The newest for each slot.
    auto node_of = TapeSizedZeros<uint32_t>(structure.end);
    const auto anchor = static_cast<Slot>(structure.num_inputs) + 1;

    for (int block = 0; block < blocks.count(); ++block) {
      const size_t first = nodes.size();
      const auto reach = [&](Slot slot) -> uint32_t {
        if (slot == 0 || slot == anchor) return 0;
        if (node_of[slot] < first) {
          node_of[slot] = static_cast<uint32_t>(nodes.size());
          nodes.push_back(
              {slot < anchor ? Graph::kInput : structure.end - 1 - slot});
          if (slot < anchor) graph.inputs.emplace_back(slot - 1, node_of[slot]);
        }
        return node_of[slot];
      };
      const int* const rows = &blocks.rows[blocks.starts[block]];
      for (int lane = 0; lane < blocks.size(block); ++lane)
        seeds_.push_back(reach(structure.outputs[rows[lane]]) * width_ + lane);
      for (size_t n = first; n < nodes.size(); ++n) {
        if (nodes.size() > most) return false;
        const uint32_t place = nodes[n].link;
        if (place == Graph::kInput) continue;
        ++graph.counts[place];
        const TapeLink& link = structure.links[place];
        const Graph::Node node = {place, reach(link.a), reach(link.b)};
        nodes[n] = node;
      }
      if (nodes.size() - graph.inputs.size() >
          kMaxVectorsPerSlot * structure.end)
        return false;
      std::sort(graph.inputs.begin() + graph.input_starts.back(),
                graph.inputs.end());
      graph.input_starts.push_back(graph.inputs.size());
    }
    return true;
  }

  // Puts the nodes in the order of the sweep. Each has a vector from when it is
  // first added to until its own move, and an input keeps its vector.
  void Allocate(Graph& graph) {
    // A link that no block reaches has one move, of node 0. Each link fills its
    // moves from the last, and a flag on its place says that it has begun.
    std::vector<uint32_t> next = std::move(graph.counts);
    uint32_t count = 0;
    for (uint32_t& end : next) end = count += std::max(end, uint32_t{1});
    moves_ = TapeSizedZeros<Move>(count);
    for (uint32_t n = 0; n < graph.nodes.size(); ++n) {
      const auto [link, a, b] = graph.nodes[n];
      if (link == Graph::kInput) continue;
      const uint32_t place = (next[link] & ~kMore) - 1;
      moves_[place] = {n | (next[link] & kMore), a, b};
      next[link] = place | kMore;
    }

    graph.vectors = TapeSizedZeros<Offset>(graph.nodes.size());
    graph.lanes.resize(graph.nodes.size());
    Offset* const vectors = graph.vectors.data();
    uint16_t* const lanes = graph.lanes.data();
    std::vector<Offset> spare;
    vectors[0] = width_;
    size_ = 2 * width_;
    const auto vector_for = [&](uint32_t n, uint16_t more_lanes) {
      lanes[n] |= more_lanes;
      if (vectors[n] != 0) return n == 0 ? width_ : vectors[n] | kAdds;
      if (spare.empty()) return vectors[n] = (size_ += width_) - width_;
      vectors[n] = spare.back();
      spare.pop_back();
      return vectors[n];
    };
    for (Offset& seed : seeds_)
      seed = (vector_for(seed / width_, 1 << seed % width_) & ~kAdds) +
             seed % width_;
    for (Move& move : moves_) {
      const uint32_t n = move.from & ~kMore;
      if (n != 0) spare.push_back(vectors[n]);
      move = {vectors[n] | (move.from & kMore), vector_for(move.a, lanes[n]),
              vector_for(move.b, lanes[n])};
    }
  }

  // A row has an entry for each input whose vector uses the row's lane.
  Pattern FindEntries(const TapeStructure& structure, const RowBlocks& blocks,
                      const Graph& graph) {
    Pattern pattern = {structure.num_inputs};
    size_t count = 0;
    for (const auto& [column, n] : graph.inputs)
      count += std::popcount(graph.lanes[n]);
    pattern.columns.reserve(count);
    entries_.reserve(count);
    const auto end_rows = [&](size_t end) {
      while (pattern.starts.size() <= end) pattern.EndRow();
    };
    for (int block = 0; block < blocks.count(); ++block) {
      for (int lane = 0; lane < blocks.size(block); ++lane) {
        end_rows(blocks.rows[blocks.starts[block] + lane]);
        for (size_t k = graph.input_starts[block];
             k < graph.input_starts[block + 1]; ++k) {
          const auto [column, n] = graph.inputs[k];
          if ((graph.lanes[n] >> lane & 1) == 0) continue;
          pattern.columns.push_back(column);
          entries_.push_back(graph.vectors[n] + lane);
        }
      }
    }
    end_rows(structure.outputs.size());
    return pattern;
  }

  Offset width_;
  Offset size_ = 0;
  std::vector<Offset> seeds_;
  std::vector<Move> moves_;
  std::vector<Offset> entries_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SPARSE_BLOCK_SWEEP_H_
