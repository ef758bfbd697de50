#include <algorithm>
#include <cstring>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/strided_loop.h"

namespace tapeflow::internal::cpu {
namespace {

constexpr int kOut = 0;
constexpr int kIn = 1;
// A transposing copy works on squares, so its blocks need this many rows.
constexpr int64_t kMinTransposedRows = 15;

template <class T>
void CopyRow(int64_t n, const T* in, int64_t in_step, T* out,
             int64_t out_step) {
  if (out_step == 1 && in_step == 1) {
    std::memcpy(out, in, n * sizeof(T));
  } else if (out_step == 1 && in_step == 0) {
    std::fill_n(out, n, *in);
  } else {
    for (int64_t i = 0; i < n; ++i) out[i * out_step] = in[i * in_step];
  }
}

// Bools are copied as bytes: a compiled function tries its views on buffers
// that hold no values yet, and not every byte is a bool.
void CopyRow(int64_t n, const bool* in, int64_t in_step, bool* out,
             int64_t out_step) {
  CopyRow(n, reinterpret_cast<const unsigned char*>(in), in_step,
          reinterpret_cast<unsigned char*>(out), out_step);
}

template <class T>
void CopyBlocks(StridedLoop& loop, const T* in, T* out) {
  const int64_t in_step = loop.column_stride(kIn);
  const int64_t out_step = loop.column_stride(kOut);
  if (in_step > 1 && out_step == 1 && !ComplexNumber<T>) {
    loop.PreferUnitRowStride(kIn);
    if (loop.row_stride(kIn) == 1) {
      const auto transpose = Kernels().vector.transpose[IndexOf(kDTypeOf<T>)];
      return loop.ForEachBlock(
          std::max(kGrain, kMinTransposedRows * loop.columns()),
          [&](const int64_t* at, int64_t rows, int64_t columns) {
            transpose(rows, columns, in + at[kIn], in_step, out + at[kOut],
                      loop.row_stride(kOut));
          });
    }
  }
  loop.ForEachBlock(
      kGrain, [&](const int64_t* at, int64_t rows, int64_t columns) {
        for (int64_t row = 0; row < rows; ++row) {
          CopyRow(columns, in + at[kIn] + row * loop.row_stride(kIn), in_step,
                  out + at[kOut] + row * loop.row_stride(kOut), out_step);
        }
      });
}

}  // namespace

void CopyElements(const Tensor& source, void* destination,
                  const int64_t* strides) {
  if (source.size() == 0) return;
  StridedLoop loop(source.shape());
  loop.AddOperand(source.shape(), strides);
  loop.AddOperand(source.shape(), Host(source).strides());
  loop.Simplify();
  VisitAnyDType(source.dtype(), [&]<class T>(T) {
    CopyBlocks(loop, Data<const T>(source), static_cast<T*>(destination));
  });
}

}  // namespace tapeflow::internal::cpu
