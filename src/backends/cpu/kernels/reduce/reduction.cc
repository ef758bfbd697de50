#include "tapeflow/ops/reduction.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <type_traits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/strided_loop.h"
#include "src/backends/cpu/runtime/thread_pool.h"

namespace tapeflow::internal::cpu {
namespace {

// Reduces the middle axis of the dense `x` into `out`. How a sum is cut depends
// only on the shape, so any thread count gives the same bits.
void ReduceMiddle(const OpCall& call, ReduceLoop loop, AxisSplit split,
                  const Tensor& x, const Tensor& out) {
  constexpr int64_t kMinRowsInPiece = 64;
  const int64_t row_bytes = split.inner * SizeOf(x.dtype());
  const char* in = Host(x).data();
  if (split.outer == 1 && x.size() > 2 * kGrain &&
      split.size >= 2 * kMinRowsInPiece) {
    const int64_t rows = std::max(kMinRowsInPiece, kGrain / split.inner);
    const int64_t pieces = (split.size + rows - 1) / rows;
    const Tensor partial =
        Allocate(call.op.name, {x.dtype(), {pieces, split.inner}});
    ParallelForEach(pieces, 1, [&](int64_t piece) {
      loop(1, std::min(rows, split.size - piece * rows), split.inner,
           in + piece * rows * row_bytes,
           Host(partial).data() + piece * row_bytes);
    });
    return loop(1, pieces, split.inner, Host(partial).data(), Host(out).data());
  }
  ParallelFor(split.outer, kGrain / (split.size * split.inner) + 1,
              [&](int64_t begin, int64_t end) {
                loop(end - begin, split.size, split.inner,
                     in + begin * split.size * row_bytes,
                     Host(out).data() + begin * row_bytes);
              });
}

// Takes each run of adjacent axes in one pass, the last run first.
template <auto kLoops, int kIdentity>
void ReduceKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  if (call.input(0).size() == 0) {
    return VisitDType(out.dtype(), [&]<class T>(T) {
      std::fill_n(Data<T>(out), out.size(), static_cast<T>(kIdentity));
    });
  }
  const ReduceLoop loop = (Kernels().vector.*kLoops)[IndexOf(out.dtype())];
  absl::Span<const int64_t> axes = AttributesOf<ReduceAttributes>(call).axes;
  Tensor x = Dense(call.op.name, call.input(0));
  while (!axes.empty()) {
    const int64_t end_axis = axes.back() + 1;
    int64_t first_axis = end_axis;
    for (; !axes.empty() && axes.back() == first_axis - 1;
         axes.remove_suffix(1))
      --first_axis;
    const AxisSplit split(x.shape(), first_axis, end_axis);
    if (axes.empty()) return ReduceMiddle(call, loop, split, x, out);
    Dims dims(x.shape().begin(), x.shape().end());
    dims.erase(dims.begin() + first_axis, dims.begin() + end_axis);
    Tensor partial = Allocate(call.op.name, {x.dtype(), Shape(dims)});
    ReduceMiddle(call, loop, split, x, partial);
    x = std::move(partial);
  }
}

// Sums or multiplies bool or narrow integers in int64, where they lie, so that
// no wide copy is made. Unsigned arithmetic wraps as the other kernels' does.
template <class Combine, class T>
void AccumulateNarrow(const Tensor& x, absl::Span<const int64_t> axes,
                      const Tensor& out) {
  Dims kept(x.shape().begin(), x.shape().end());
  for (const int64_t axis : axes) kept[axis] = 1;
  StridedLoop loop(x.shape());
  loop.AddOperand(x.shape(), Host(x).strides());
  loop.AddOperand(kept, nullptr);
  loop.Simplify();
  const int64_t from_step = loop.column_stride(0);
  const int64_t to_step = loop.column_stride(1);
  const auto accumulate = [&](const int64_t* offsets, int64_t rows,
                              int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = Data<T>(x) + offsets[0] + row * loop.row_stride(0);
      uint64_t* to =
          Data<uint64_t>(out) + offsets[1] + row * loop.row_stride(1);
      const auto term = [&](int64_t i) {
        return static_cast<uint64_t>(int64_t{from[i * from_step]});
      };
      if (to_step == 0) {
        uint64_t total = *to;
        for (int64_t i = 0; i < columns; ++i) total = Combine()(total, term(i));
        *to = total;
      } else {
        for (int64_t i = 0; i < columns; ++i)
          to[i * to_step] = Combine()(to[i * to_step], term(i));
      }
    }
  };
  // Blocks share results, so the grain keeps them all on one thread.
  loop.ForEachBlock(x.size(), accumulate);
}

template <auto kLoops, int kIdentity, class Combine>
void AccumulateKernel(const OpCall& call) {
  const Tensor& x = call.input(0);
  if (AccumulatedDType(x.dtype()) == x.dtype() || x.size() == 0)
    return ReduceKernel<kLoops, kIdentity>(call);
  const Tensor& out = AllocateOutput(call);
  std::fill_n(Data<int64_t>(out), out.size(), kIdentity);
  VisitDType(x.dtype(), [&]<class T>(T) {
    // A bool is read as the byte that it is.
    using Narrow = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    if constexpr (AccumulatedDType(kDTypeOf<T>) != kDTypeOf<T>)
      AccumulateNarrow<Combine, Narrow>(
          x, AttributesOf<ReduceAttributes>(call).axes, out);
  });
}

template <class Better, class T>
int64_t FirstExtreme(const T* values, int64_t size, int64_t stride) {
  int64_t best = 0;
  for (int64_t i = 0; i < size; ++i) {
    if (std::isnan(values[i * stride])) return i;
    if (Better()(values[i * stride], values[best * stride])) best = i;
  }
  return best;
}

// The same for a dense row. A vector loop finds the first block that holds the
// extreme, and only that block is searched an element at a time.
template <class Better, class T>
int64_t FirstExtremeByBlocks(ReduceLoop extreme_of, const T* values,
                             int64_t size) {
  const int64_t block = size < 4096 ? 128 : 1024;
  int64_t best_start = 0;
  T best = values[0];
  for (int64_t start = 0; start < size && !std::isnan(best); start += block) {
    T extreme;
    extreme_of(1, std::min(block, size - start), 1, values + start, &extreme);
    if (std::isnan(extreme) || Better()(extreme, best)) {
      best = extreme;
      best_start = start;
    }
  }
  return std::find_if(values + best_start, values + size,
                      [best](T x) { return x == best || std::isnan(x); }) -
         values;
}

template <class Better, auto kLoops>
void PositionKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor x = Dense(call.op.name, call.input(0));
  const AxisSplit split(x.shape(),
                        AttributesOf<ReduceAttributes>(call).axes[0]);
  const bool long_rows = split.inner == 1 && split.size >= 64;
  const ReduceLoop loop = (Kernels().vector.*kLoops)[IndexOf(x.dtype())];
  VisitDType(x.dtype(), [&]<class T>(T) {
    ParallelForEach(out.size(), kGrain / split.size + 1, [&](int64_t i) {
      const T* first = Data<T>(x) + i / split.inner * split.size * split.inner +
                       i % split.inner;
      Data<int64_t>(out)[i] =
          long_rows ? FirstExtremeByBlocks<Better>(loop, first, split.size)
                    : FirstExtreme<Better>(first, split.size, split.inner);
    });
  });
}

constexpr int64_t kPiece = 1024;

// The gradient of Max and Min along rows, on pieces that stay in the cache.
template <class T>
struct TiedRows {
  static constexpr int kDType = IndexOf(kDTypeOf<T>);

  int64_t length;
  ReduceLoop extreme_of;
  const T* g;
  const T* x;
  const T* y;
  const T* addend;  // Or null.
  T* out;

  // For rows that together fit a piece.
  void FillShortRows(int64_t row, int64_t rows) const {
    T shares[kPiece];
    Count(row, rows, 0, length, shares);
    for (int64_t r = 0; r < rows; ++r) shares[r] = g[row + r] / shares[r];
    Mark(row, rows, 0, length, {shares, 1, 0});
    Add(row * length, rows * length);
  }

  // The pieces before the first tie and after the last need no arithmetic.
  void FillLongRow(int64_t row) const {
    const int64_t start = row * length;
    double ties = 0;
    int64_t begin = 0;
    int64_t end = 0;
    for (int64_t column = 0; column < length; column += kPiece) {
      const int64_t columns = std::min(kPiece, length - column);
      T extreme = 0;
      extreme_of(1, columns, 1, x + start + column, &extreme);
      if (extreme != y[row] && !std::isnan(extreme)) continue;
      T count = 0;
      Count(row, 1, column, columns, &count);
      ties += count;
      if (end == 0) begin = column;
      end = column + columns;
    }
    const T share = g[row] / static_cast<T>(ties);
    PassOver(start, begin);
    Mark(row, 1, begin, end - begin, {&share, 0, 0});
    Add(start + begin, end - begin);
    PassOver(start + end, length - end);
  }

  // Writes `value` where x attains y, and 0 elsewhere. That is also how Clamp
  // passes a gradient to its first operand, whose loop this borrows.
  void Mark(int64_t row, int64_t rows, int64_t column, int64_t columns,
            MapInput value) const {
    constexpr int kClamp = formula::ElementwiseOps::IndexOf<formula::Clamp>();
    const int64_t at = row * length + column;
    const MapInput inputs[] = {value, {x + at, length, 1}, {y + row, 1, 0}};
    Kernels().vector.scale_by_partial[kClamp][0][kDType](rows, columns, inputs,
                                                         out + at);
  }

  void Count(int64_t row, int64_t rows, int64_t column, int64_t columns,
             T* counts) const {
    const T one = 1;
    Mark(row, rows, column, columns, {&one, 0, 0});
    Kernels().vector.sum[kDType](rows, columns, 1, out + row * length + column,
                                 counts);
  }

  void Add(int64_t at, int64_t count) const {
    if (addend == nullptr) return;
    constexpr int kAdd = formula::ElementwiseOps::IndexOf<formula::Add>();
    const MapInput inputs[] = {{addend + at, 0, 1}, {out + at, 0, 1}};
    Kernels().vector.elementwise[kAdd][kDType](1, count, inputs, out + at);
  }

  void PassOver(int64_t at, int64_t count) const {
    if (addend == nullptr) {
      std::fill_n(out + at, count, T{0});
    } else {
      std::copy_n(addend + at, count, out + at);
    }
  }
};

void ShareAmongTiesKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0) return;
  const auto dense = [&](size_t i) {
    return i < call.inputs.size() ? Dense(call.op.name, call.input(i))
                                  : Tensor();
  };
  const Tensor g = dense(0);
  const Tensor x = dense(1);
  const Tensor y = dense(2);
  const Tensor addend = dense(3);
  const int64_t length = x.size() / y.size();
  const auto& extreme_of = AttributesOf<TieAttributes>(call).is_max
                               ? Kernels().vector.max
                               : Kernels().vector.min;
  VisitFloating(x.dtype(), [&]<class T>(T) {
    const TiedRows<T> rows = {
        length,      extreme_of[IndexOf(x.dtype())],
        Data<T>(g),  Data<T>(x),
        Data<T>(y),  addend.defined() ? Data<T>(addend) : nullptr,
        Data<T>(out)};
    ParallelFor(y.size(), kGrain / length + 1, [&](int64_t row, int64_t end) {
      if (length > kPiece) {
        for (; row < end; ++row) rows.FillLongRow(row);
        return;
      }
      for (const int64_t step = kPiece / length; row < end; row += step)
        rows.FillShortRows(row, std::min(step, end - row));
    });
  });
}

}  // namespace

void AddReductionKernels(KernelRegistry& kernels) {
  kernels.Add(kSum, AccumulateKernel<&VectorKernels::sum, 0, std::plus<>>);
  kernels.Add(kProd,
              AccumulateKernel<&VectorKernels::product, 1, std::multiplies<>>);
  // The shape rule refuses an empty axis, so these need no identity.
  kernels.Add(kMax, ReduceKernel<&VectorKernels::max, 0>);
  kernels.Add(kMin, ReduceKernel<&VectorKernels::min, 0>);
  kernels.Add(kArgMax, PositionKernel<std::greater<>, &VectorKernels::max>);
  kernels.Add(kArgMin, PositionKernel<std::less<>, &VectorKernels::min>);
  kernels.Add(kShareAmongTies, ShareAmongTiesKernel);
}

}  // namespace tapeflow::internal::cpu
