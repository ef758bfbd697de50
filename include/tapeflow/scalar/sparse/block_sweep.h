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
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/lanes.h"
#include "tapeflow/scalar/sparse/pattern.h"
#include "tapeflow/scalar/sparse/structure.h"

namespace tapeflow::internal::scalar {

// Runs of nonempty rows. A row joins a block that has most of its columns.
struct RowBlocks {
  static constexpr int kMaxWidth = 8;

  RowBlocks(const Pattern& pattern, int max_size) {
    std::vector<int> block_of(pattern.num_columns, -1);  // For each column.
    for (int i = 0; i < pattern.num_rows(); ++i) {
      if (pattern.length(i) == 0) continue;
      int shared = 0;
      for (const int j : pattern.row(i)) shared += block_of[j] == count() - 1;
      if (rows.empty() || size(count() - 1) == max_size ||
          shared <= pattern.length(i) / 2)
        starts.push_back(starts.back());
      rows.push_back(i);
      ++starts.back();
      for (const int j : pattern.row(i)) block_of[j] = count() - 1;
    }
  }

  // The least even width that holds the blocks of three rows in four. The other
  // blocks are better split than made to widen every vector.
  static int WidthFor(const Pattern& pattern) {
    const RowBlocks blocks(pattern, kMaxWidth);
    std::array<size_t, kMaxWidth + 1> rows_by_size = {};
    for (int block = 0; block < blocks.count(); ++block)
      rows_by_size[blocks.size(block)] += blocks.size(block);
    int width = 0;
    size_t held = 0;
    do {
      width += 2;
      held += rows_by_size[width - 1] + rows_by_size[width];
    } while (4 * held < 3 * blocks.rows.size());
    return width;
  }

  int count() const { return static_cast<int>(starts.size()) - 1; }
  int size(int block) const { return starts[block + 1] - starts[block]; }

  std::vector<int> starts = {0};  // Of each block in `rows`.
  std::vector<int> rows;
};

class BlockSweep {
 public:
  // A place in the array of adjoints.
  using Offset = uint32_t;

  // The sweep for tapes of this structure, whose Jacobian has `pattern`. There
  // is none for a tape with steps, or where many blocks share much of the tape.
  static std::optional<BlockSweep> Plan(const TapeStructure& structure,
                                        const Pattern& pattern) {
    if (structure.has_steps) return std::nullopt;
    BlockSweep sweep(RowBlocks::WidthFor(pattern));
    Graph graph;
    if (!sweep.Unfold(structure, pattern, graph)) return std::nullopt;
    sweep.Allocate(graph);
    return sweep;
  }

  // Where Run leaves each entry of the pattern. All are above 0, which Run
  // leaves zero.
  const std::vector<Offset>& entries() const { return entries_; }

  // Sweeps into `adjoints`, which must be new, and checks on the way that `run`
  // has the structure that was planned for. Returns false if it has not, or if
  // any adjoint is NaN: the products here are plain ones, and only a NaN can
  // differ from what the zero rule gives.
  bool Run(const TapeRun& run, const TapeStructure& structure,
           Adjoints<double>& adjoints) const {
    if (!structure.MatchesApartFromLinks(run)) return false;
    adjoints.Add(size_ - 1, 0);
    double* const data = adjoints.data();
    for (const Offset seed : seeds_) data[seed] = 1;
    if (!RunAtWidth<2>(run, structure, data)) return false;
    std::fill_n(data, width_, 0.0);
    return std::none_of(data, data + size_,
                        [](double adjoint) { return ieee::IsNan(adjoint); });
  }

 private:
  // Colouring is used if an average slot would have more vectors than this.
  static constexpr size_t kMaxVectorsPerSlot = 4;
  // On Move::from, it says that the same entry has another move.
  static constexpr Offset kMore = Offset{1} << 31;

  // One block's chain rule at one entry: the vector at `from` is added to those
  // at `a` and `b`, times the slopes, and is left zero for its next use. The
  // vector at 0 takes what no row needs.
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
        Part* const from = At(move.from & ~kMore);
        Part vector[kParts];
#pragma GCC unroll 4
        for (int i = 0; i < kParts; ++i) {
          vector[i].lanes = from[i].lanes;
          from[i].lanes = Part{}.lanes;
        }
        Add(At(move.a), p, vector);
        (Add(At(move.b), q, vector), ...);
      } while (move.from >= kMore);
    }

    TAPEFLOW_INLINE Part* At(Offset offset) const {
      return reinterpret_cast<Part*>(adjoints + offset);
    }

    TAPEFLOW_INLINE static void Add(Part* to, double slope,
                                    const Part* vector) {
#pragma GCC unroll 4
      for (int i = 0; i < kParts; ++i) to[i].lanes += slope * vector[i].lanes;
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

    std::vector<Node> nodes = {Node()};
    size_t num_links = 0;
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
  // It leaves seeds_ and entries_ as if node n had the n-th vector.
  bool Unfold(const TapeStructure& structure, const Pattern& pattern,
              Graph& graph) {
    auto& nodes = graph.nodes;
    graph.num_links = structure.links.size();
    const size_t limit = std::min<size_t>(
        kMaxVectorsPerSlot * structure.end + pattern.columns.size(),
        kMore / width_ - 2 * RowBlocks::kMaxWidth);
    nodes.reserve(std::min(limit, structure.end + pattern.columns.size()));
    std::vector<uint32_t> link_of(structure.end, Graph::kInput);
    for (uint32_t i = 0; i < graph.num_links; ++i)
      link_of[structure.links[i].slot] = i;
    std::vector<uint32_t> node_of(structure.end);  // The newest for each slot.
    entries_.reserve(pattern.columns.size());

    const RowBlocks blocks(pattern, width_);
    for (int block = 0; block < blocks.count(); ++block) {
      const size_t first = nodes.size();
      const auto reach = [&](Slot slot) -> uint32_t {
        if (slot == 0 || slot == static_cast<Slot>(structure.num_inputs) + 1)
          return 0;
        if (node_of[slot] < first) {
          node_of[slot] = static_cast<uint32_t>(nodes.size());
          nodes.push_back({link_of[slot]});
        }
        return node_of[slot];
      };
      const int* const rows = &blocks.rows[blocks.starts[block]];
      for (int lane = 0; lane < blocks.size(block); ++lane)
        seeds_.push_back(reach(structure.outputs[rows[lane]]) * width_ + lane);
      for (size_t n = first; n < nodes.size(); ++n) {
        if (nodes.size() > limit) return false;
        if (nodes[n].link == Graph::kInput) continue;
        const TapeLink& link = structure.links[nodes[n].link];
        const Graph::Node node = {nodes[n].link, reach(link.a), reach(link.b)};
        nodes[n] = node;
      }
      for (int lane = 0; lane < blocks.size(block); ++lane) {
        for (const int j : pattern.row(rows[lane]))
          entries_.push_back(node_of[j + 1] * width_ + lane);
      }
    }
    return true;
  }

  // Puts the nodes in the order of the sweep. Each has a vector from when it is
  // first added to until its own move, and an input keeps its vector.
  void Allocate(const Graph& graph) {
    // A link that no block reaches has one move, of node 0.
    std::vector<uint32_t> ends(graph.num_links);
    for (const Graph::Node& node : graph.nodes) {
      if (node.link != Graph::kInput) ++ends[node.link];
    }
    uint32_t count = 0;
    for (uint32_t& end : ends) end = count += std::max(end, uint32_t{1});
    moves_.resize(count);
    std::vector<uint32_t> next = ends;
    for (uint32_t n = 0; n < graph.nodes.size(); ++n) {
      const auto [link, a, b] = graph.nodes[n];
      if (link == Graph::kInput) continue;
      const Offset more = next[link] == ends[link] ? 0 : kMore;
      moves_[--next[link]] = {n | more, a, b};
    }

    std::vector<Offset> vector_of(graph.nodes.size());
    std::vector<Offset> spare;
    size_ = width_;
    const auto vector_for = [&](uint32_t n) {
      if (n == 0 || vector_of[n] != 0) return vector_of[n];
      if (spare.empty()) return vector_of[n] = (size_ += width_) - width_;
      vector_of[n] = spare.back();
      spare.pop_back();
      return vector_of[n];
    };
    const auto relocate = [&](Offset& offset) {
      offset = vector_for(offset / width_) + offset % width_;
    };
    for (Offset& seed : seeds_) relocate(seed);
    for (Move& move : moves_) {
      const Offset from = vector_of[move.from & ~kMore];
      if (from != 0) spare.push_back(from);
      move = {from | (move.from & kMore), vector_for(move.a),
              vector_for(move.b)};
    }
    for (Offset& entry : entries_) relocate(entry);
  }

  Offset width_;
  Offset size_ = 0;
  std::vector<Offset> seeds_;
  std::vector<Move> moves_;
  std::vector<Offset> entries_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SPARSE_BLOCK_SWEEP_H_
