#include "src/optim/probed_jacobian.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <iterator>
#include <utility>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"

namespace tapeflow::internal {
namespace {

scalar::Pattern ByColumns(const scalar::Pattern& pattern) {
  return pattern.Transposed(scalar::AllRows(pattern));
}

scalar::Colouring ColourColumns(const scalar::Pattern& pattern) {
  const scalar::Pattern by_columns = ByColumns(pattern);
  return scalar::ColourRows(by_columns, pattern, scalar::AllRows(by_columns));
}

// At least `count` words of as few bits as can be, of which none has all the
// bits of another: those with half of their bits set (Sperner, 1928).
std::pair<int, std::vector<uint64_t>> UnnestedWords(size_t count) {
  for (int bits = 1;; ++bits) {
    std::vector<uint64_t> words;
    for (uint64_t word = 0; word >> bits == 0; ++word) {
      if (std::popcount(word) == (bits + 1) / 2) words.push_back(word);
    }
    if (words.size() >= count) return {bits, std::move(words)};
  }
}

}  // namespace

void ProbedJacobian::ForEachProduct(
    Products products, int count, Directions is_set, double value,
    absl::FunctionRef<void(int, const double*)> take) const {
  // A batch should not be much larger than the cache.
  const int most = std::clamp((1 << 18) / (num_rows_ + num_columns_), 1, 64);
  flat::Vector directions;
  for (int first = 0; first < count; first += most) {
    const int batch = std::min(most, count - first);
    directions.clear();
    for (int d = first; d < first + batch; ++d) {
      for (int j = 0; j < num_columns_; ++j)
        directions.push_back(is_set(d, j) ? value : 0);
    }
    const flat::Vector results = products(directions, batch);
    // The number of residuals has been checked at this point.
    for (int d = 0; d < batch; ++d)
      take(first + d, &results.at(static_cast<size_t>(d) * num_rows_));
  }
}

// It finds which runs of columns each row meets, and then which quarters of
// those, down to single columns. Runs that share no row are asked about at
// once.
std::optional<scalar::Pattern> ProbedJacobian::FindPattern(
    Products products) const {
  constexpr int kParts = 4;
  const int budget = std::min(num_rows_, num_columns_) / 2;
  int64_t width = 1;
  while (width < num_columns_) width *= kParts;
  scalar::Pattern runs = {1};
  for (int i = 0; i < num_rows_; ++i) {
    runs.columns.push_back(0);
    runs.EndRow();
  }
  for (width /= kParts; width > 0; width /= kParts) {
    if (runs.num_columns >= 64 &&
        2 * runs.columns.size() >
            static_cast<size_t>(num_rows_) * runs.num_columns)
      return std::nullopt;
    for (int i = 0; i < num_rows_; ++i) {
      if (kParts * runs.length(i) > budget) return std::nullopt;
    }
    const scalar::Colouring colours = ColourColumns(runs);
    if (kParts * colours.count() > budget) return std::nullopt;
    const auto direction_of = [&](int64_t part) {
      return kParts * colours.of[part / kParts] +
             static_cast<int>(part % kParts);
    };
    std::vector<int> directions(num_columns_);
    for (int j = 0; j < num_columns_; ++j)
      directions[j] = direction_of(j / width);
    std::vector<std::vector<bool>> arrives;
    ForEachProduct(
        products, kParts * colours.count(),
        [&](int d, int j) { return directions[j] == d; }, ieee::Nan(),
        [&](int /*d*/, const double* rows) {
          arrives.emplace_back(rows, rows + num_rows_);
        });
    scalar::Pattern parts = {static_cast<int>((num_columns_ - 1) / width) + 1};
    for (int i = 0; i < num_rows_; ++i) {
      for (const int run : runs.row(i)) {
        const int end = std::min(kParts * (run + 1), parts.num_columns);
        for (int part = kParts * run; part < end; ++part) {
          if (arrives[direction_of(part)][i]) parts.columns.push_back(part);
        }
      }
      parts.EndRow();
    }
    runs = std::move(parts);
  }
  return runs;
}

// Each column has a word, and each colour a direction for each bit. A row may
// get markers only at the bits of its one column of that colour. Any other
// column of the colour has a bit beside those, and so would show.
bool ProbedJacobian::PatternHolds(Products products) const {
  size_t largest = 0;
  for (const std::vector<int>& members : colours_.members)
    largest = std::max(largest, members.size());
  const auto [num_bits, words] = UnnestedWords(largest);
  const int bits = num_bits;
  std::vector<uint64_t> word_of(num_columns_);
  for (const std::vector<int>& members : colours_.members) {
    for (size_t k = 0; k < members.size(); ++k) word_of[members[k]] = words[k];
  }
  // The last direction has the columns that are empty, and so have no colour.
  const int last = bits * colours_.count();
  const auto is_set = [&](int d, int j) {
    if (d == last) return colours_.of[j] == scalar::Colouring::kNone;
    return colours_.of[j] == d / bits && (word_of[j] >> d % bits & 1) != 0;
  };
  bool holds = true;
  ForEachProduct(products, last + 1, is_set, ieee::Nan(),
                 [&](int d, const double* rows) {
                   flat::Vector strays(rows, rows + num_rows_);
                   for (int j = 0; j < num_columns_; ++j) {
                     if (!is_set(d, j)) continue;
                     for (const int i : by_columns_.row(j)) strays[i] = 0;
                   }
                   holds = holds && flat::MaxNorm(strays) == 0;
                 });
  return holds;
}

bool ProbedJacobian::UpdatePattern(Products products) {
  std::optional<scalar::Pattern> found = FindPattern(products);
  if (!found) return false;
  if (pattern_ != nullptr) {
    scalar::Pattern both = {num_columns_};
    for (int i = 0; i < num_rows_; ++i) {
      std::ranges::set_union(found->row(i), pattern_->row(i),
                             std::back_inserter(both.columns));
      both.EndRow();
    }
    found = std::move(both);
  }
  if (!flat::JacobianRows::IsSparse(*found)) return false;
  by_columns_ = ByColumns(*found);
  colours_ = ColourColumns(*found);
  pattern_ = std::make_shared<const scalar::Pattern>(std::move(*found));
  return true;
}

std::optional<flat::JacobianRows> ProbedJacobian::At(Products products) {
  constexpr int kLeast = flat::JacobianRows::kLeastSparseColumns;
  if (is_dense_ || std::min(num_rows_, num_columns_) < kLeast)
    return std::nullopt;
  if (pattern_ == nullptr) {
    try {
      is_dense_ = !UpdatePattern(products);
    } catch (const Error&) {
      // The function may refuse a NaN, or have no forward mode. If the fault is
      // another, the dense Jacobian reports it.
      is_dense_ = true;
    }
    if (is_dense_) return std::nullopt;
  } else if (!PatternHolds(products) && !UpdatePattern(products)) {
    return std::nullopt;
  }
  flat::Vector values(pattern_->columns.size());
  ForEachProduct(
      products, colours_.count(),
      [&](int colour, int j) { return colours_.of[j] == colour; }, 1,
      [&](int colour, const double* rows) {
        for (const int j : colours_.members[colour]) {
          for (const int i : by_columns_.row(j)) {
            const auto row = pattern_->row(i);
            values[pattern_->starts[i] +
                   (std::ranges::lower_bound(row, j) - row.begin())] = rows[i];
          }
        }
      });
  return flat::JacobianRows{static_cast<size_t>(num_rows_),
                            static_cast<size_t>(num_columns_), pattern_,
                            std::move(values)};
}

}  // namespace tapeflow::internal
