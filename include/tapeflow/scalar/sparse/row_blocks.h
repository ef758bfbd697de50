// Groups the rows of a Jacobian for a BlockSweep. Any grouping gives the right
// result, and a good one gives it sooner.

#ifndef TAPEFLOW_SCALAR_SPARSE_ROW_BLOCKS_H_
#define TAPEFLOW_SCALAR_SPARSE_ROW_BLOCKS_H_

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tapeflow/scalar/sparse/pattern.h"
#include "tapeflow/scalar/sparse/structure.h"

namespace tapeflow::internal::scalar {

// Runs of nonempty rows. A row joins a block that has most of its columns.
struct RowBlocks {
  static constexpr int kMaxWidth = 8;

  static RowBlocks Of(const Pattern& pattern) { return Narrowest(pattern, 2); }

  // For a tape with no steps, whose pattern is not known yet. One pass finds it
  // with the columns taken modulo 64. Rows then share some columns by chance,
  // so they must share more.
  static RowBlocks Of(const TapeStructure& structure) {
    auto columns_of = TapeSizedZeros<uint64_t>(structure.end);
    for (int j = 0; j < structure.num_inputs; ++j)
      columns_of[j + 1] = uint64_t{1} << j % 64;
    for (size_t k = structure.links.size(); k-- > 0;) {
      const auto [slot, a, b] = structure.links[k];
      columns_of[slot] = columns_of[a] | columns_of[b];
    }
    Pattern folded = {64};
    for (const Slot output : structure.outputs) {
      for (uint64_t bits = columns_of[output]; bits != 0; bits &= bits - 1)
        folded.columns.push_back(std::countr_zero(bits));
      folded.EndRow();
    }
    return Narrowest(folded, 3);
  }

  int count() const { return static_cast<int>(starts.size()) - 1; }
  int size(int block) const { return starts[block + 1] - starts[block]; }

  int width;                      // No block has more rows.
  std::vector<int> starts = {0};  // Of each block in `rows`.
  std::vector<int> rows;

 private:
  // A row joins a block that lacks less than one in `parts` of its columns.
  RowBlocks(const Pattern& pattern, int max_size, int parts) : width(max_size) {
    std::vector<int> block_of(pattern.num_columns, -1);  // For each column.
    for (int i = 0; i < pattern.num_rows(); ++i) {
      if (pattern.length(i) == 0) continue;
      int64_t lacked = 0;
      for (const int j : pattern.row(i)) lacked += block_of[j] != count() - 1;
      if (rows.empty() || size(count() - 1) == max_size ||
          parts * lacked >= pattern.length(i))
        starts.push_back(starts.back());
      rows.push_back(i);
      ++starts.back();
      for (const int j : pattern.row(i)) block_of[j] = count() - 1;
    }
  }

  // The least even width that holds the blocks of three rows in four. The other
  // blocks are better split than made to widen every vector.
  static RowBlocks Narrowest(const Pattern& pattern, int parts) {
    const RowBlocks blocks(pattern, kMaxWidth, parts);
    std::array<size_t, kMaxWidth + 1> rows_by_size = {};
    for (int block = 0; block < blocks.count(); ++block)
      rows_by_size[blocks.size(block)] += blocks.size(block);
    int width = 0;
    size_t held = 0;
    do {
      width += 2;
      held += rows_by_size[width - 1] + rows_by_size[width];
    } while (4 * held < 3 * blocks.rows.size());
    return {pattern, width, parts};
  }
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SPARSE_ROW_BLOCKS_H_
