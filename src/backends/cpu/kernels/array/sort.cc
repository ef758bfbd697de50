// Every dtype and direction is sorted as pairs of an unsigned key and an index.
// No two pairs are equal, so any algorithm gives the stable order.

#include "tapeflow/ops/sort.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/fail.h"
#include "src/ops/checks.h"

namespace tapeflow::internal::cpu {
namespace {

struct Entry {
  uint64_t key;
  int64_t index;

  friend bool operator<(const Entry& a, const Entry& b) {
    return a.key != b.key ? a.key < b.key : a.index < b.index;
  }
};

// Increases with `value`, and is the same for both zeros.
template <class T>
uint64_t KeyOf(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    const auto magnitude = std::bit_cast<uint64_t>(std::abs(double{value}));
    return value < 0 ? kSign - magnitude : kSign + magnitude;
  } else {
    return static_cast<uint64_t>(int64_t{value}) ^ kSign;
  }
}

void SortFirst(Entry* entries, int64_t count, int64_t size) {
  // A small heap turns most entries away after one comparison.
  constexpr int64_t kMinEntriesPerHeapPlace = 64;
  if (count <= size / kMinEntriesPerHeapPlace) {
    return std::partial_sort(entries, entries + count, entries + size);
  }
  std::nth_element(entries, entries + count, entries + size);
  std::sort(entries, entries + count);
}

void ArgSortKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0) return;
  const Tensor x = Dense(call.op.name, call.input(0));
  const int64_t size = x.shape()[-1];
  const int64_t count = out.shape()[-1];
  constexpr uint64_t kAllBits = std::numeric_limits<uint64_t>::max();
  const auto order = AttributesOf<ArgSortAttributes>(call);
  const uint64_t flip = order.descending ? kAllBits : 0;
  const uint64_t nan_key = order.nan_first ? 0 : kAllBits;
  const auto sort_rows = [&](int64_t row, int64_t end) {
    const Tensor scratch = Allocate(call.op.name, {DType::kInt64, {size, 2}});
    auto* const entries = Data<Entry>(scratch);
    for (; row < end; ++row) {
      VisitDType(x.dtype(), [&]<class T>(T) {
        const T* values = Data<T>(x) + row * size;
        for (int64_t i = 0; i < size; ++i) {
          entries[i] = {
              std::isnan(values[i]) ? nan_key : KeyOf(values[i]) ^ flip, i};
        }
      });
      SortFirst(entries, count, size);
      int64_t* indices = Data<int64_t>(out) + row * count;
      for (int64_t i = 0; i < count; ++i) indices[i] = entries[i].index;
    }
  };
  ParallelFor(x.size() / size, kGrain / 8 / size + 1, sort_rows);
}

// The ascending order of Sort, in which NaN is last.
template <class T>
bool Precedes(T a, T b) {
  return a < b || (std::isnan(b) && !std::isnan(a));
}

// A search of any other row would give a place that means nothing.
template <class T>
void CheckAscending(const char* op, const Tensor& rows) {
  const int64_t size = rows.shape()[-1];
  for (const T* row = Data<T>(rows); row != Data<T>(rows) + rows.size();
       row += size) {
    const T* fall = std::is_sorted_until(row, row + size, Precedes<T>);
    if (fall == row + size) continue;
    const int64_t position = fall - Data<T>(rows);
    Fail(op, "needs ascending rows, but the entry at ",
         Listed{IndexAt(rows.shape(), position)},
         " belongs before the one on its left; Sort them first");
  }
}

// Where row `row` of `wide` starts in the dense `x`, whose leading axes
// broadcast to those of `wide`.
int64_t StartOfRow(const Shape& x, const Shape& wide, int64_t row) {
  int64_t start = 0;
  int64_t stride = x[-1];
  for (int64_t axis = -2; axis >= -std::ssize(x); --axis) {
    if (x[axis] > 1) start += row % wide[axis] * stride;
    row /= wide[axis];
    stride *= x[axis];
  }
  return start;
}

void SearchSortedKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor sorted = Dense(call.op.name, call.input(0));
  const Tensor values = Dense(call.op.name, call.input(1));
  const bool right = AttributesOf<SearchOptions>(call).right;
  const int64_t size = sorted.shape()[-1];
  const int64_t width = out.rank() > 0 ? out.shape()[-1] : 1;
  VisitDType(sorted.dtype(), [&]<class T>(T) {
    CheckAscending<T>(call.op.name, sorted);
    if (out.size() == 0) return;
    ParallelFor(out.size(), kGrain / 16, [&](int64_t i, int64_t end) {
      for (int64_t row = i / width; i < end; ++row) {
        const T* first =
            Data<T>(sorted) + StartOfRow(sorted.shape(), out.shape(), row);
        const T* sought =
            Data<T>(values) +
            (row > 0 ? StartOfRow(values.shape(), out.shape(), row) : 0);
        for (; i < std::min(end, (row + 1) * width); ++i) {
          const T value = sought[i - row * width];
          const auto goes_before = [&](T entry) {
            return right ? !Precedes(value, entry) : Precedes(entry, value);
          };
          Data<int64_t>(out)[i] =
              std::partition_point(first, first + size, goes_before) - first;
        }
      }
    });
  });
}

}  // namespace

void AddSortKernels(KernelRegistry& kernels) {
  kernels.Add(kArgSort, ArgSortKernel);
  kernels.Add(kSearchSorted, SearchSortedKernel);
}

}  // namespace tapeflow::internal::cpu
