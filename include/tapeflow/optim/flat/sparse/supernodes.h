// The layout of the factor L of JᵀJ = L Lᵀ, worked out once for a pattern of J.
//
// A *supernode* is a run of columns of L that share their rows, and so is a
// dense matrix. So is the transpose of a group of rows of J. Both are *panels*:
// a supernode is the sum of P Pᵀ over the groups P, less that over the earlier
// supernodes, divided by its own triangle. One dense kernel does all of it.

#ifndef TAPEFLOW_OPTIM_FLAT_SPARSE_SUPERNODES_H_
#define TAPEFLOW_OPTIM_FLAT_SPARSE_SUPERNODES_H_

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/sparse/ordering.h"
#include "tapeflow/scalar/sparse/pattern.h"

namespace tapeflow::internal::flat {

// Dense matrices by columns, whose rows are some of the rows of L.
struct Panels {
  // Rows `first` up to `last` of a panel are columns of some supernode.
  struct Overlap {
    int panel, first, last;
  };

  int count() const { return rows.num_rows(); }

  // Ends a panel, whose rows were added to `rows`.
  void EndPanel(int width) {
    rows.EndRow();
    widths.push_back(width);
    offsets.push_back(offsets.back() +
                      static_cast<size_t>(rows.length(count() - 1)) * width);
  }

  std::span<const Overlap> OverlapsWith(int supernode) const {
    return {overlaps.data() + overlap_starts[supernode],
            overlaps.data() + overlap_starts[supernode + 1]};
  }

  Pattern rows;  // For each panel, in increasing order.
  std::vector<int> widths;
  std::vector<size_t> offsets = {0};  // In an array of all their values.
  // For each supernode, its overlaps with these panels, itself left out.
  std::vector<int> overlap_starts;
  std::vector<Overlap> overlaps;
};

class Supernodes {
 public:
  explicit Supernodes(const Pattern& pattern,
                      const std::vector<int>& left_out = {}) {
    RowGroups groups(pattern, left_out);
    order = FillReducingOrder(groups.columns);
    first_rows = std::move(groups.first_rows);
    Renumber(groups);
    FindSupernodes();
    FindOverlaps(jacobian, /*are_supernodes=*/false);
    FindOverlaps(factor, /*are_supernodes=*/true);
  }

  int size() const { return static_cast<int>(order.size()); }

  std::vector<int> order;  // The column of J for each column of L.
  Panels jacobian;
  Panels factor;  // The first rows of a supernode are its own columns.
  std::vector<int> first_rows;  // Of each group in J.
  // For each row of each panel of `jacobian`, its place in that row of J.
  std::vector<int> sources;

 private:
  // Wider supernodes would gain nothing, and fall out of the cache.
  static constexpr int kMaxWidth = 48;
  static constexpr size_t kMaxEntries = size_t{1} << 29;

  void Renumber(const RowGroups& groups) {
    std::vector<int> place_of(order.size());
    for (int k = 0; k < size(); ++k) place_of[order[k]] = k;
    std::vector<std::pair<int, int>> sorted;
    sources.reserve(groups.columns.columns.size());
    jacobian.rows.columns.reserve(groups.columns.columns.size());
    for (int g = 0; g < groups.columns.num_rows(); ++g) {
      sorted.clear();
      for (const int j : groups.columns.row(g))
        sorted.emplace_back(place_of[j], static_cast<int>(sorted.size()));
      std::ranges::sort(sorted);
      for (const auto& [place, source] : sorted) {
        jacobian.rows.columns.push_back(place);
        sources.push_back(source);
      }
      jacobian.EndPanel(groups.heights[g]);
    }
  }

  // Column j has the rows of the groups that begin at j, and those of its
  // children in the elimination tree. It joins the supernode of the column
  // before it if that is a child and few zeros are stored as a result.
  void FindSupernodes() {
    // Linked lists of the groups and then the supernodes that wait for a
    // column.
    std::vector<int> heads(order.size(), -1);
    std::vector<int> next;
    const auto wait_for = [&](int j) {
      next.push_back(j < size() ? std::exchange(heads[j], next.size()) : -1);
    };
    for (int g = 0; g < jacobian.count(); ++g)
      wait_for(jacobian.rows.row(g)[0]);

    std::vector<int> rows;  // Of the open supernode, which begins at `first`.
    std::vector<int> held_by(order.size(), -1);
    int first = 0;
    size_t zeros = 0;
    const auto add = [&](std::span<const int> more, int least) {
      for (const int i : more) {
        if (i >= least && std::exchange(held_by[i], first) != first)
          rows.push_back(i);
      }
    };
    const auto add_column = [&](int j) {
      add({&j, 1}, j);
      for (int k = heads[j]; k >= 0; k = next[k]) {
        add(k < jacobian.count() ? jacobian.rows.row(k)
                                 : factor.rows.row(k - jacobian.count()),
            j);
      }
    };
    for (int j = 0; j <= size(); ++j) {
      const size_t width = j - first;
      const size_t height = rows.size();
      if (j < size() && width < kMaxWidth && held_by[j] == first) {
        add_column(j);
        zeros += width * (rows.size() - height);
        if (zeros <= 32 + width * rows.size() / 8) continue;
        rows.resize(height);
      }
      if (j > 0) {
        std::ranges::sort(rows);
        wait_for(width < height ? rows[width] : size());
        Close(rows, static_cast<int>(width));
      }
      first = j;
      zeros = 0;
      rows.clear();
      if (j < size()) add_column(j);
    }
  }

  void Close(const std::vector<int>& rows, int width) {
    std::vector<int>& all = factor.rows.columns;
    all.insert(all.end(), rows.begin(), rows.end());
    factor.EndPanel(width);
    // The rows below the supernode are a full triangle later on.
    const size_t below = rows.size() - width;
    if (factor.offsets.back() + below * below / 2 <= kMaxEntries) return;
    ThrowError(
        ErrorCode::kResourceExhausted, "sparse least squares",
        "the factor of the Jacobian has more than ", kMaxEntries,
        " entries, which is the limit. A residual that depends on "
        "most unknowns can make it dense: split such a sum into a chain of "
        "partial sums, or use Lbfgs");
  }

  void FindOverlaps(Panels& panels, bool are_supernodes) const {
    std::vector<int> supernode_of;
    for (int s = 0; s < factor.count(); ++s)
      supernode_of.insert(supernode_of.end(), factor.widths[s], s);
    const auto for_each = [&](auto visit) {
      for (int p = 0; p < panels.count(); ++p) {
        const std::span<const int> rows = panels.rows.row(p);
        for (int last = are_supernodes ? panels.widths[p] : 0;
             last < std::ssize(rows);) {
          const int first = last;
          const int s = supernode_of[rows[first]];
          while (last < std::ssize(rows) && supernode_of[rows[last]] == s)
            ++last;
          visit(s, Panels::Overlap{p, first, last});
        }
      }
    };
    std::vector<int>& starts = panels.overlap_starts;
    starts.resize(factor.count() + 1);
    for_each([&](int s, Panels::Overlap /*overlap*/) { ++starts[s + 1]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    panels.overlaps.resize(starts.back());
    std::vector<int> next = starts;
    for_each([&](int s, Panels::Overlap overlap) {
      panels.overlaps[next[s]++] = overlap;
    });
  }
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_SPARSE_SUPERNODES_H_
