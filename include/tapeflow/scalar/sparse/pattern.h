// Where a sparse matrix has entries.

#ifndef TAPEFLOW_SCALAR_SPARSE_PATTERN_H_
#define TAPEFLOW_SCALAR_SPARSE_PATTERN_H_

#include <cstddef>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "tapeflow/base/error.h"

namespace tapeflow::internal::scalar {

// The places of a sparse matrix's entries, row by row.
struct Pattern {
  bool operator==(const Pattern&) const = default;

  int num_rows() const { return static_cast<int>(starts.size()) - 1; }
  int length(int i) const { return starts[i + 1] - starts[i]; }
  std::span<const int> row(int i) const {
    return {columns.data() + starts[i], static_cast<size_t>(length(i))};
  }

  // Ends a row, whose entries were added to `columns`.
  void EndRow() {
    if (columns.size() > size_t{std::numeric_limits<int>::max()}) {
      throw Error(ErrorCode::kResourceExhausted,
                  "a sparse derivative has more entries than an int can "
                  "index");
    }
    starts.push_back(static_cast<int>(columns.size()));
  }

  // The transpose of the matrix that has only `rows`.
  Pattern Transposed(const std::vector<int>& rows) const {
    Pattern result = {num_rows(), std::vector<int>(num_columns + 1)};
    for (const int i : rows) {
      for (const int j : row(i)) ++result.starts[j + 1];
    }
    std::partial_sum(result.starts.begin(), result.starts.end(),
                     result.starts.begin());
    result.columns.resize(result.starts.back());
    std::vector<int> next = result.starts;
    for (const int i : rows) {
      for (const int j : row(i)) result.columns[next[j]++] = i;
    }
    return result;
  }

  int num_columns = 0;
  std::vector<int> starts = {0};
  std::vector<int> columns = {};
};

inline std::vector<int> AllRows(const Pattern& pattern) {
  std::vector<int> rows(pattern.num_rows());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SPARSE_PATTERN_H_
