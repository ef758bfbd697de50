#include "src/backends/cpu/runtime/indexed_rows.h"

#include <bit>
#include <cstring>
#include <type_traits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal::cpu {
namespace {

// Row i of `picked` goes with row `index[i]` of `table`.
struct RowPairs {
  char* table;
  char* picked;
  const int64_t* index;
  int64_t count;
  int64_t row_bytes;
};

// A table and what indices pick from it, as so many independent lanes. Each is
// a matrix with a row for each place of the indexed axis.
class IndexedLanes {
 public:
  IndexedLanes(const Tensor& table, const Tensor& indices,
               GatherAttributes axes, const Tensor& picked)
      : split_(table.shape(), axes.axis) {
    const AxisSplit batch(table.shape(), axes.batch_axes, axes.axis);
    lanes_per_batch_ = batch.size;
    first_ = {Host(table).data(), Host(picked).data(), Data<int64_t>(indices),
              indices.size() / batch.outer,
              split_.inner * SizeOf(table.dtype())};
  }

  int64_t size() const { return split_.outer; }
  int64_t count() const { return first_.count; }
  int64_t row_length() const { return split_.inner; }

  // The rows from `begin` to `end` of those that one lane picks. Those of a
  // window come as one long row.
  RowPairs Pairs(int64_t lane, int64_t begin, int64_t end) const {
    static constexpr int64_t kFirst = 0;
    RowPairs pairs = first_;
    pairs.table += lane * split_.size * pairs.row_bytes;
    pairs.picked += (lane * count() + begin) * pairs.row_bytes;
    pairs.index +=
        (lanes_per_batch_ == 1 ? lane : lane / lanes_per_batch_) * count() +
        begin;
    pairs.count = end - begin;
    if (pairs.count < kMinWindow || pairs.index[0] < 0) return pairs;
    for (int64_t i = 1; i < pairs.count; ++i) {
      if (pairs.index[i] != pairs.index[0] + i) return pairs;
    }
    return {pairs.table + pairs.index[0] * pairs.row_bytes, pairs.picked,
            &kFirst, 1, pairs.count * pairs.row_bytes};
  }

 private:
  static constexpr int64_t kMinWindow = 8;

  AxisSplit split_;
  int64_t lanes_per_batch_;
  RowPairs first_;
};

// Calls `move(in_table, in_picked, bytes)` for each pair.
template <class Move>
void ForEachLongRow(RowPairs pairs, Move move) {
  const auto [table, picked, index, count, bytes] = pairs;
  for (int64_t i = 0; i < count; ++i) {
    if (i + kRowsAhead < count && index[i + kRowsAhead] >= 0)
      PrefetchRow(table + index[i + kRowsAhead] * bytes, bytes);
    if (index[i] >= 0)
      move(table + index[i] * bytes, picked + i * bytes, bytes);
  }
}

// The same with a constant for `bytes`, so that `move` is a few instructions.
// It gives false unless a row is from 1 to kMaxUnits units long.
template <int64_t kUnitBytes, int64_t kMaxUnits, int64_t kUnits = 1, class Move>
[[gnu::always_inline]] inline bool ForEachShortRow(RowPairs pairs, Move move) {
  if constexpr (kUnits > kMaxUnits) {
    return false;
  } else {
    static constexpr std::integral_constant<int64_t, kUnits * kUnitBytes>
        kBytes;
    if (pairs.row_bytes != kBytes)
      return ForEachShortRow<kUnitBytes, kMaxUnits, kUnits + 1>(pairs, move);
    // A load may have to wait for the address of each store before it, so a
    // group of indices is read before any of its rows is written.
    constexpr int64_t kGroup = 4;
    const auto move_row = [&](int64_t row, int64_t i) {
      if (row >= 0) [[likely]]
        move(pairs.table + row * kBytes, pairs.picked + i * kBytes, kBytes);
    };
    int64_t i = 0;
    for (; i + kGroup <= pairs.count; i += kGroup) {
      const int64_t* const index = pairs.index + i;
      const int64_t rows[kGroup] = {index[0], index[1], index[2], index[3]};
      for (int64_t j = 0; j < kGroup; ++j) move_row(rows[j], i + j);
    }
    for (; i < pairs.count; ++i) move_row(pairs.index[i], i);
    return true;
  }
}

template <bool kIntoTable>
void CopyRows(const RowPairs& pairs) {
  const auto copy = [](char* in_table, char* in_picked, auto bytes) {
    std::memcpy(kIntoTable ? in_table : in_picked,
                kIntoTable ? in_picked : in_table, bytes);
  };
  if (!ForEachShortRow<4, 16>(pairs, copy) &&
      !ForEachShortRow<1, 1>(pairs, copy))
    ForEachLongRow(pairs, copy);
}

template <class T>
void AddToTable(const RowPairs& pairs, MapLoop add) {
  constexpr int64_t kSize = sizeof(T);
  const auto add_each = [](char* in_table, const char* in_picked, auto bytes) {
    T* __restrict sums = reinterpret_cast<T*>(in_table);
    const T* __restrict terms = reinterpret_cast<const T*>(in_picked);
    for (int64_t i = 0; i < bytes / kSize; ++i) sums[i] += terms[i];
  };
  if (ForEachShortRow<kSize, std::is_floating_point_v<T> ? 8 : 1>(pairs,
                                                                  add_each))
    return;
  // The call of a vector loop pays only for this many elements.
  constexpr int64_t kMinVectorized = 32;
  if (pairs.row_bytes < kMinVectorized * kSize)
    return ForEachLongRow(pairs, add_each);
  ForEachLongRow(pairs, [&](char* sums, const char* terms, int64_t bytes) {
    const MapInput inputs[] = {{sums, 0, 1}, {terms, 0, 1}};
    add(1, bytes / kSize, inputs, sums);
  });
}

}  // namespace

void GatherRows(const Tensor& table, const Tensor& indices,
                GatherAttributes axes, const Tensor& picked) {
  if (picked.size() == 0) return;
  const IndexedLanes lanes(table, indices, axes, picked);
  const int64_t count = lanes.count();
  ParallelFor(lanes.size() * count, kGrain / lanes.row_length() + 1,
              [&](int64_t begin, int64_t end) {
                for (int64_t lane = begin / count; lane * count < end; ++lane) {
                  CopyRows</*kIntoTable=*/false>(lanes.Pairs(
                      lane, std::max<int64_t>(begin - lane * count, 0),
                      std::min(end - lane * count, count)));
                }
              });
}

MapLoop AdditionOf(DType dtype) {
  return Kernels()
      .vector.elementwise[formula::ElementwiseOps::IndexOf<formula::Add>()]
                         [IndexOf(dtype)];
}

// One thread takes all the writes to a lane, so that they keep their order.
void RowWrites::WriteTo(const Tensor& table) const {
  if (updates.size() == 0) return;
  const IndexedLanes lanes(table, indices, axes, updates);
  void (*write)(const RowPairs&, MapLoop) = [](const RowPairs& pairs, MapLoop) {
    CopyRows</*kIntoTable=*/true>(pairs);
  };
  if (add != nullptr) {
    VisitDType(table.dtype(), [&]<class T>(T) {
      if constexpr (!std::is_same_v<T, bool>) write = AddToTable<Wrapping<T>>;
    });
  }
  const int64_t grain = kGrain / (lanes.count() * lanes.row_length()) + 1;
  ParallelForEach(lanes.size(), grain, [&](int64_t lane) {
    write(lanes.Pairs(lane, 0, lanes.count()), add);
  });
}

// A hash table of positions, with linear probing, at most a quarter full.
void FindOccurrences(const char* who, const int64_t* indices, int64_t count,
                     bool last, int64_t* found) {
  if (count == 0) return;
  const int bits = std::bit_width(static_cast<uint64_t>(4 * count - 1));
  const Tensor memory = Allocate(who, {DType::kInt64, {int64_t{1} << bits}});
  const auto mask = static_cast<uint64_t>(memory.size() - 1);
  int64_t* const slots = Data<int64_t>(memory);
  std::fill_n(slots, memory.size(), -1);
  // This is 2⁶⁴ over the golden ratio, which spreads evenly spaced indices.
  constexpr uint64_t kSpread = 0x9E3779B97F4A7C15;
  for (int64_t turn = 0; turn < count; ++turn) {
    const int64_t i = last ? count - 1 - turn : turn;
    uint64_t slot = static_cast<uint64_t>(indices[i]) * kSpread >> (64 - bits);
    while (slots[slot] >= 0 && indices[slots[slot]] != indices[i])
      slot = (slot + 1) & mask;
    if (slots[slot] < 0) slots[slot] = i;
    found[i] = slots[slot];
  }
}

}  // namespace tapeflow::internal::cpu
