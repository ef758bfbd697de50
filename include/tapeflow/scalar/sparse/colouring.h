// Grouping the rows or columns of a sparse matrix, so that the product with the
// sum of a group's axes shows their entries apart. The methods are the greedy
// ones of Gebremedhin, Manne and Pothen, "What color is your Jacobian?" (2005).

#ifndef TAPEFLOW_SCALAR_SPARSE_COLOURING_H_
#define TAPEFLOW_SCALAR_SPARSE_COLOURING_H_

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

#include "tapeflow/scalar/sparse/pattern.h"

namespace tapeflow::internal::scalar {

struct Colouring {
  static constexpr int kNone = -1;

  explicit Colouring(int size)
      : of(size, kNone), barred_for_(size + 1, kNone) {}

  int count() const { return static_cast<int>(members.size()); }

  // Keeps `vertex` from the colour that `other` has.
  void Separate(int vertex, int other) {
    if (of[other] != kNone) barred_for_[of[other]] = vertex;
  }
  // Gives `vertex` the first colour from `lowest` on that it may have.
  void Assign(int vertex, int lowest = 0) {
    while (barred_for_[lowest] == vertex) ++lowest;
    if (lowest == count()) members.emplace_back();
    members[lowest].push_back(vertex);
    of[vertex] = lowest;
  }

  std::vector<int> of;                    // For each vertex.
  std::vector<std::vector<int>> members;  // For each colour.

 private:
  std::vector<int> barred_for_;
};

// Some rows, and all the others.
struct RowSplit {
  std::vector<int> dense;
  std::vector<int> rest;
  int64_t cost = 0;
};

// A row needs as many colours as it has entries, or it can be taken apart from
// the rest at the price of `row_cost` colours. Finds the cheapest split.
inline RowSplit SplitOffDenseRows(const Pattern& pattern, int64_t row_cost) {
  std::vector<int> rows_of_length(pattern.num_columns + 1);
  for (int i = 0; i < pattern.num_rows(); ++i)
    ++rows_of_length[pattern.length(i)];
  int longest = pattern.num_columns;
  RowSplit split = {{}, {}, longest};
  int64_t longer = 0;
  for (int length = longest; length >= 0; longer += rows_of_length[length--]) {
    if (row_cost * longer + length >= split.cost) continue;
    split.cost = row_cost * longer + length;
    longest = length;
  }
  for (int i = 0; i < pattern.num_rows(); ++i)
    (pattern.length(i) > longest ? split.dense : split.rest).push_back(i);
  return split;
}

// Colours the nonempty ones among `rows`, so that no two of a colour share a
// column. `transposed` need hold only those rows.
inline Colouring ColourRows(const Pattern& pattern, const Pattern& transposed,
                            const std::vector<int>& rows) {
  Colouring colours(pattern.num_rows());
  for (const int i : rows) {
    for (const int j : pattern.row(i)) {
      for (const int other : transposed.row(j)) colours.Separate(i, other);
    }
    if (pattern.length(i) > 0) colours.Assign(i);
  }
  return colours;
}

// A sweep costs about as much as this many directions of a forward pass.
inline constexpr int64_t kDirectionsPerSweep = 2;

// The rows that reverse sweeps give, and the columns for the other rows.
struct JacobianPlan {
  int64_t cost() const {
    return kDirectionsPerSweep * rows.count() + columns.count();
  }

  Colouring rows;
  Colouring columns;
};

inline JacobianPlan PlanJacobian(const Pattern& pattern, bool may_reverse,
                                 bool may_forward) {
  RowSplit split = SplitOffDenseRows(pattern, kDirectionsPerSweep);
  std::vector<int> column_lengths(pattern.num_columns);
  int longest_column = 0;
  for (const int j : pattern.columns)
    longest_column = std::max(longest_column, ++column_lengths[j]);
  if (!may_reverse) {
    split = {{}, AllRows(pattern)};
  } else if (!may_forward ||
             kDirectionsPerSweep * longest_column <= split.cost) {
    split = {AllRows(pattern), {}};
  }
  const Pattern by_columns = pattern.Transposed(split.rest);
  const std::vector<int> columns = AllRows(by_columns);
  return {ColourRows(pattern, pattern.Transposed(split.dense), split.dense),
          ColourRows(by_columns, by_columns.Transposed(columns), columns)};
}

// The entries of a square pattern and of its transpose.
inline Pattern WithTranspose(const Pattern& pattern) {
  const Pattern transposed = pattern.Transposed(AllRows(pattern));
  Pattern both = {pattern.num_columns};
  for (int i = 0; i < pattern.num_rows(); ++i) {
    const auto a = pattern.row(i);
    const auto b = transposed.row(i);
    std::set_union(a.begin(), a.end(), b.begin(), b.end(),
                   std::back_inserter(both.columns));
    both.EndRow();
  }
  return both;
}

// A star colouring of a symmetric pattern, in which two neighbours of a vertex
// may share a colour only if it is higher than its own. So entry (i, j) stands
// alone in row i of the product for j's colour, unless that is the higher.
inline Colouring ColourSymmetric(const Pattern& pattern) {
  const RowSplit split = SplitOffDenseRows(pattern, 1);
  Colouring colours(pattern.num_rows());
  for (const int hub : split.dense) colours.Assign(hub, colours.count());
  const int num_hubs = colours.count();
  // Busy vertices go first, since the neighbours of a low colour are freer.
  // Those of like degree keep their order, which suits a band.
  std::vector<int> order = split.rest;
  const auto rank = [&](int i) {
    return std::pair(-(pattern.length(i) / 8), i);
  };
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return rank(a) < rank(b); });
  for (const int i : order) {
    for (const int middle : pattern.row(i)) {
      const int colour = colours.of[middle];
      if (middle == i || (colour != Colouring::kNone && colour < num_hubs))
        continue;
      colours.Separate(i, middle);
      for (const int other : pattern.row(middle)) {
        if (colour == Colouring::kNone || colours.of[other] < colour)
          colours.Separate(i, other);
      }
    }
    if (pattern.length(i) > 0) colours.Assign(i, num_hubs);
  }
  return colours;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SPARSE_COLOURING_H_
