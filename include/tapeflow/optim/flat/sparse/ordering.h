// The order in which to factorise the columns of a sparse Jacobian J. Two
// columns are neighbours in JᵀJ if they share a row, so JᵀJ is never formed.

#ifndef TAPEFLOW_OPTIM_FLAT_SPARSE_ORDERING_H_
#define TAPEFLOW_OPTIM_FLAT_SPARSE_ORDERING_H_

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tapeflow/optim/flat/sparse/minimum_degree.h"
#include "tapeflow/scalar/sparse/pattern.h"

namespace tapeflow::internal::flat {

using scalar::Pattern;

// The rows that would each fill much of the factor, if there are only a few.
inline std::vector<int> FewLongRows(const Pattern& pattern) {
  constexpr size_t kMost = 64;
  const size_t longest = MinimumDegree::CrowdSize(pattern.num_columns);
  std::vector<int> rows;
  for (int i = 0; i < pattern.num_rows(); ++i) {
    if (pattern.row(i).size() > longest) rows.push_back(i);
  }
  if (rows.size() > kMost) rows.clear();
  return rows;
}

// Runs of rows that have the same columns, as the residuals of one measurement
// do. Each is a dense block of J. Empty rows are in none, and nor are those of
// `left_out`, which is in increasing order.
struct RowGroups {
  RowGroups(const Pattern& pattern, const std::vector<int>& left_out)
      : columns{pattern.num_columns} {
    constexpr int kMaxHeight = 64;
    for (int i = 0; i < pattern.num_rows(); ++i) {
      const std::span<const int> row = pattern.row(i);
      if (row.empty() || std::ranges::binary_search(left_out, i)) continue;
      if (!heights.empty() && heights.back() < kMaxHeight &&
          first_rows.back() + heights.back() == i &&
          std::ranges::equal(row, pattern.row(i - 1))) {
        ++heights.back();
        continue;
      }
      first_rows.push_back(i);
      heights.push_back(1);
      columns.columns.insert(columns.columns.end(), row.begin(), row.end());
      columns.EndRow();
    }
  }

  Pattern columns;  // A row for each group.
  std::vector<int> first_rows;
  std::vector<int> heights;
};

// `by_columns` is the transpose of `groups`. Consecutive columns that are in
// the same groups, as the coordinates of a point are, are ordered as one.
inline std::vector<int> MinimumDegreeOrder(const Pattern& groups,
                                           const Pattern& by_columns) {
  std::vector<int> firsts;  // The first column of each vertex.
  std::vector<int> weights;
  std::vector<int> vertex_of(groups.num_columns);
  for (int j = 0; j < groups.num_columns; ++j) {
    if (j == 0 ||
        !std::ranges::equal(by_columns.row(j), by_columns.row(j - 1))) {
      firsts.push_back(j);
      weights.push_back(0);
    }
    ++weights.back();
    vertex_of[j] = static_cast<int>(firsts.size()) - 1;
  }
  const size_t longest = MinimumDegree::CrowdSize(vertex_of.size());
  std::vector<std::vector<int>> neighbours(firsts.size());
  std::vector<int> seen_by(firsts.size(), -1);
  std::vector<int> found;
  for (int v = 0; v < std::ssize(firsts); ++v) {
    seen_by[v] = v;
    found.clear();
    for (const int group : by_columns.row(firsts[v])) {
      if (groups.row(group).size() > longest) continue;
      for (const int j : groups.row(group)) {
        if (std::exchange(seen_by[vertex_of[j]], v) != v)
          found.push_back(vertex_of[j]);
      }
    }
    std::ranges::sort(found);
    neighbours[v] = found;
  }
  std::vector<int> order;
  order.reserve(vertex_of.size());
  for (const int v : MinimumDegree(std::move(neighbours), weights).Order()) {
    for (int k = 0; k < weights[v]; ++k) order.push_back(firsts[v] + k);
  }
  return order;
}

// The parent of a column in the *elimination tree* is the first later column
// that it updates. This gives the parent of each place in `order`, or the
// number of columns for a root (Liu, 1990).
inline std::vector<int> EliminationTree(const Pattern& by_columns,
                                        const std::vector<int>& order) {
  const int n = by_columns.num_rows();
  std::vector<int> parents(n, n);
  std::vector<int> shortcuts(n, n);  // Each leads to some ancestor.
  std::vector<int> latest(by_columns.num_columns, n);  // For each group.
  for (int k = 0; k < n; ++k) {
    for (const int group : by_columns.row(order[k])) {
      for (int i = std::exchange(latest[group], k); i < k;) {
        const int next = std::exchange(shortcuts[i], k);
        if (next == n) parents[i] = k;
        i = next;
      }
    }
  }
  return parents;
}

// An order with little fill, in which each subtree of the elimination tree is
// consecutive. So columns that have like patterns in the factor are adjacent.
inline std::vector<int> FillReducingOrder(const Pattern& groups) {
  const Pattern by_columns = groups.Transposed(scalar::AllRows(groups));
  const std::vector<int> order = MinimumDegreeOrder(groups, by_columns);
  const std::vector<int> parents = EliminationTree(by_columns, order);
  const int n = groups.num_columns;
  std::vector<int> sizes(n + 1, 1);
  for (int k = 0; k < n; ++k) sizes[parents[k]] += sizes[k];
  // Each subtree takes the last places that its parent has left.
  std::vector<int> ends(n + 1, n);
  std::vector<int> result(n);
  for (int k = n; k-- > 0;) {
    ends[k] = ends[parents[k]] - 1;
    ends[parents[k]] -= sizes[k];
    result[ends[k]] = order[k];
  }
  return result;
}

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_SPARSE_ORDERING_H_
