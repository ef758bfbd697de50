// Making patterns, and the functions that only move a sparse matrix's values.

#include "src/ops/sparse/pattern.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <istream>
#include <memory>
#include <mutex>
#include <numeric>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "src/core/host.h"
#include "src/core/level.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/sparse/columns_handle.h"
#include "src/ops/sparse/sparse_ops.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

using IndexSpan = absl::Span<const int64_t>;

template <class T>
Tensor IndexTensor(const char* who, const std::vector<T>& indices) {
  return FromMemory(who, {kDTypeOf<T>, {std::ssize(indices)}}, indices.data());
}

absl::Span<const int32_t> IndicesIn(const Tensor& tensor) {
  return {reinterpret_cast<const int32_t*>(As<HostHandle>(tensor).data()),
          static_cast<size_t>(tensor.size())};
}

SparsePattern MakeSparsePattern(const char* who, const Shape& shape,
                                const std::vector<int32_t>& starts,
                                const std::vector<int32_t>& columns) {
  auto data = std::make_shared<SparsePatternData>();
  data->shape = shape;
  data->row_starts = IndexTensor(who, starts);
  data->columns = Tensor(new SparseColumnsHandle(IndexTensor(who, columns)));
  data->hash = HashOfWords(
      HashOfWords(0, starts.data(), starts.size() * sizeof(int32_t)),
      columns.data(), columns.size() * sizeof(int32_t));
  return SparsePattern(std::move(data));
}

// A counting sort by row, and then a sort of each row by column.
SparseAssembly CompressTriplets(const char* who, const Shape& shape,
                                IndexSpan rows, IndexSpan columns) {
  const int64_t num_rows = shape[0];
  const int64_t num_columns = shape[1];
  const size_t count = rows.size();
  std::vector<int32_t> starts(num_rows + 1);
  for (size_t k = 0; k < count; ++k) {
    if (rows[k] < 0 || rows[k] >= num_rows || columns[k] < 0 ||
        columns[k] >= num_columns) {
      FailWith(ErrorCode::kOutOfRange, who, "entry ", k, " is at row ", rows[k],
               " and column ", columns[k], ", outside a matrix of shape ",
               shape);
    }
    ++starts[rows[k] + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  // Each holds a column above the number of its triplet.
  std::vector<uint64_t> sorted(count);
  std::vector<int32_t> ends = starts;
  for (size_t k = 0; k < count; ++k)
    sorted[ends[rows[k]]++] = static_cast<uint64_t>(columns[k]) << 32 | k;

  std::vector<int32_t> kept;
  kept.reserve(count);
  std::vector<int32_t> entries(count);
  bool is_in_order = true;
  for (int64_t row = 0; row < num_rows; ++row) {
    const int32_t first = starts[row];
    std::sort(sorted.begin() + first, sorted.begin() + ends[row]);
    starts[row] = static_cast<int32_t>(kept.size());
    for (int32_t at = first; at < ends[row]; ++at) {
      const auto column = static_cast<int32_t>(sorted[at] >> 32);
      const auto k = static_cast<uint32_t>(sorted[at]);
      if (at == first || column != kept.back()) kept.push_back(column);
      entries[k] = static_cast<int32_t>(kept.size() - 1);
      is_in_order = is_in_order && k + 1 == kept.size();
    }
  }
  starts[num_rows] = static_cast<int32_t>(kept.size());
  return {MakeSparsePattern(who, shape, starts, kept),
          is_in_order ? Tensor() : IndexTensor(who, entries)};
}

SparseTensor AssembleValues(const SparseAssembly& assembly,
                            const Tensor& values) {
  if (!assembly.entries.defined()) return {values, assembly.pattern};
  return {BatchScatterAdd(values, assembly.entries, 0, 0,
                          assembly.pattern.num_entries()),
          assembly.pattern};
}

void CheckEntryValues(const char* who, const Tensor& values, int64_t count) {
  CheckFloating(who, values);
  if (values.rank() != 1 ||
      !MayEqual(values.shape().size_or_unknown(0), count)) {
    Fail(who, "needs a vector of ", count, " values, one for each entry, got ",
         values.type());
  }
}

void CheckSparseParts(const char* who, const Shape& shape, IndexSpan columns,
                      const Tensor& values) {
  if (shape.size() != 2 || shape[0] < 0 || shape[1] < 0)
    Fail(who, "needs the shape of a matrix, got ", shape);
  if (std::max({shape[0], shape[1], int64_t{std::ssize(columns)}}) >
      kMaxSparseSize) {
    FailWith(ErrorCode::kResourceExhausted, who, "the limit is ",
             kMaxSparseSize, " rows, columns and entries, got shape ", shape,
             " and ", columns.size(), " entries");
  }
  CheckEntryValues(who, values, std::ssize(columns));
}

// The row of each entry.
template <class T>
std::vector<int64_t> ExpandRowStarts(absl::Span<const T> starts) {
  std::vector<int64_t> rows(starts.back());
  for (size_t row = 0; row + 1 < starts.size(); ++row)
    std::fill(rows.begin() + starts[row], rows.begin() + starts[row + 1], row);
  return rows;
}

SparseAssembly TransposedPattern(SparsePatternData& data) {
  {
    const std::scoped_lock lock(data.mutex);
    if (data.has_transpose) return data.transpose;
  }
  const absl::Span<const int32_t> columns = IndicesIn(data.columns);
  SparseAssembly transpose =
      CompressTriplets("SparseTranspose", {data.shape[1], data.shape[0]},
                       std::vector<int64_t>(columns.begin(), columns.end()),
                       ExpandRowStarts(IndicesIn(data.row_starts)));
  const std::scoped_lock lock(data.mutex);
  if (!std::exchange(data.has_transpose, true))
    data.transpose = std::move(transpose);
  return data.transpose;
}

std::string DescribePattern(const SparsePattern& pattern) {
  return Text("SparsePattern(", pattern.shape()[0], "x", pattern.shape()[1],
              ",entries=", pattern.num_entries(), ",hash=", pattern.data().hash,
              ")");
}

}  // namespace

uint64_t HashOfWords(uint64_t seed, const void* data, size_t bytes) {
  const auto mix = [](uint64_t hash, uint64_t word) {
    return (std::rotl(hash, 29) ^ word) * 0x9e3779b97f4a7c15;
  };
  const char* const first = static_cast<const char*>(data);
  uint64_t hash = mix(seed, bytes + 1);
  uint64_t word = 0;
  size_t at = 0;
  for (; at + sizeof(word) <= bytes; at += sizeof(word)) {
    std::memcpy(&word, first + at, sizeof(word));
    hash = mix(hash, word);
  }
  if (at < bytes) std::memcpy(&word, first + at, bytes - at);
  return mix(hash, word);
}

void CheckSparse(const char* op, const SparseTensor& a) {
  CheckEntryValues(op, a.values, a.pattern.num_entries());
}

}  // namespace internal

SparsePattern::SparsePattern(std::shared_ptr<internal::SparsePatternData> data)
    : data_(std::move(data)) {}

internal::SparsePatternData& SparsePattern::data() const {
  if (data_ != nullptr) return *data_;
  return *internal::Singleton([] {
            return internal::MakeSparsePattern("SparsePattern", {0, 0}, {0},
                                               {});
          }).data_;
}

const Shape& SparsePattern::shape() const { return data().shape; }
int64_t SparsePattern::num_entries() const { return columns().size(); }
const Tensor& SparsePattern::row_starts() const { return data().row_starts; }
const Tensor& SparsePattern::columns() const { return data().columns; }

bool SparsePattern::operator==(const SparsePattern& other) const {
  using internal::IndicesIn;
  return data_ == other.data_ ||
         (data().hash == other.data().hash && shape() == other.shape() &&
          IndicesIn(row_starts()) == IndicesIn(other.row_starts()) &&
          IndicesIn(columns()) == IndicesIn(other.columns()));
}

std::ostream& operator<<(std::ostream& out, const SparsePattern& p) {
  return out << internal::DescribePattern(p);
}

std::istream& operator>>(std::istream& in, const SparsePattern& p) {
  std::string text;
  if (in >> text && text != internal::DescribePattern(p))
    in.setstate(std::ios::failbit);
  return in;
}

SparseTensor SparseFromTriplets(const Shape& shape,
                                absl::Span<const int64_t> rows,
                                absl::Span<const int64_t> columns,
                                const Tensor& values) {
  constexpr const char* kWho = "SparseFromTriplets";
  if (rows.size() != columns.size()) {
    internal::Fail(kWho, "needs a row and a column for each entry, got ",
                   rows.size(), " rows and ", columns.size(), " columns");
  }
  internal::CheckSparseParts(kWho, shape, columns, values);
  return internal::AssembleValues(
      internal::CompressTriplets(kWho, shape, rows, columns), values);
}

SparseTensor SparseFromRows(const Shape& shape,
                            absl::Span<const int64_t> row_starts,
                            absl::Span<const int64_t> columns,
                            const Tensor& values) {
  constexpr const char* kWho = "SparseFromRows";
  internal::CheckSparseParts(kWho, shape, columns, values);
  if (std::ssize(row_starts) != shape[0] + 1 || row_starts.front() != 0 ||
      row_starts.back() != std::ssize(columns) ||
      !std::is_sorted(row_starts.begin(), row_starts.end())) {
    internal::Fail(kWho, "needs ", shape[0] + 1,
                   " row starts that rise from 0 to ", columns.size());
  }
  return internal::AssembleValues(
      internal::CompressTriplets(
          kWho, shape, internal::ExpandRowStarts(row_starts), columns),
      values);
}

Tensor ToDense(const SparseTensor& a) {
  internal::CheckSparse("ToDense", a);
  const Shape& shape = a.pattern.shape();
  const auto columns = internal::IndicesIn(a.pattern.columns());
  std::vector<int64_t> places =
      internal::ExpandRowStarts(internal::IndicesIn(a.pattern.row_starts()));
  for (size_t k = 0; k < places.size(); ++k)
    places[k] = places[k] * shape[1] + columns[k];
  return Reshape(internal::BatchScatterAdd(
                     a.values, internal::IndexTensor("ToDense", places), 0, 0,
                     shape.num_elements()),
                 shape);
}

SparseTensor SparseTranspose(const SparseTensor& a) {
  internal::CheckSparse("SparseTranspose", a);
  return internal::AssembleValues(internal::TransposedPattern(a.pattern.data()),
                                  a.values);
}

}  // namespace tapeflow
