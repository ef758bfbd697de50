#include "src/ops/nn/pooling.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/backends/cpu/simd/nn/pooling_kernels.h"

namespace tapeflow::internal::cpu {
namespace {

// One spatial axis. A 1-D pooling has a height of 1.
struct PoolAxis {
  // The places of a window that are inside the image.
  struct Inside {
    int64_t first;    // In the image.
    int64_t skipped;  // Of the window, before that.
    int64_t count;    // Not positive if there are none.
  };

  Inside InsideOf(int64_t i) const {
    const int64_t start = i * stride - padding;
    const int64_t first = std::max<int64_t>(start, 0);
    return {first, first - start, std::min(start + window, image) - first};
  }

  // Whether each place of the image is in exactly one window.
  bool Tiles() const {
    return stride == window && pooled * stride - padding >= image;
  }

  int64_t image = 1;
  int64_t pooled = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t padding = 0;
};

// Neighbouring windows that the edges cut alike.
struct Stretch {
  int64_t first;
  int64_t count;
  PoolAxis::Inside inside;  // Of the first.
};

std::vector<Stretch> StretchesOf(const PoolAxis& axis) {
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < axis.pooled; i += stretches.back().count) {
    const PoolAxis::Inside inside = axis.InsideOf(i);
    const int64_t whole =
        inside.count < axis.window
            ? 1
            : (axis.image - inside.first - axis.window) / axis.stride + 1;
    stretches.push_back({i, std::min(whole, axis.pooled - i), inside});
  }
  return stretches;
}

void PoolKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0 || call.input(0).size() == 0) return FillWithZeros(out);
  const PoolOp op = PoolOpOf(call.op);
  const bool writes_image = op == kPoolPut || op == kPoolDistribute;
  const Tensor in = Dense(call.op.name, call.input(0));
  const Tensor& image = writes_image ? out : in;
  const Tensor& pooled = writes_image ? in : out;
  const Tensor choices =
      call.inputs.size() == 2 ? Dense(call.op.name, call.input(1)) : pooled;

  const auto settings = AttributesOf<PoolSettings>(call);
  const auto axis_at = [&](int64_t i) -> PoolAxis {
    if (i < 0) return {};
    return {image.shape()[i + 1], pooled.shape()[i + 1], settings.window[i],
            settings.strides[i], settings.padding[i]};
  };
  const PoolAxis rows = axis_at(out.rank() - 4);
  const PoolAxis columns = axis_at(out.rank() - 3);
  const std::vector<Stretch> stretches = StretchesOf(columns);
  static_assert(sizeof(PoolingKernels::loops[0]) ==
                kNumPoolOps * sizeof(PoolLoop));
  const PoolLoop loop =
      Kernels().pooling->loops[IsSinglePrecision(out.dtype()) ? 0 : 1][op];
  const int64_t channels = out.shape()[-1];
  const int64_t pixel_bytes = channels * SizeOf(out.dtype());
  const int64_t row_bytes = columns.image * pixel_bytes;
  const bool accumulate = writes_image && !(rows.Tiles() && columns.Tiles());

  const int64_t all_rows = out.shape()[0] * rows.pooled;

  // `row` counts the pooled rows of all the images.
  const auto run_row = [&](int64_t row) {
    const int64_t i = row % rows.pooled;
    char* picture =
        Host(image).data() + row / rows.pooled * rows.image * row_bytes;
    if (accumulate && i == 0) std::memset(picture, 0, rows.image * row_bytes);
    const PoolAxis::Inside inside = rows.InsideOf(i);
    const bool is_near_end = row / rows.pooled * rows.image + inside.first +
                                 inside.count + rows.stride >
                             out.shape()[0] * rows.image;
    for (const Stretch& stretch : stretches) {
      const int64_t offset =
          (row * columns.pooled + stretch.first) * pixel_bytes;
      char* results = Host(pooled).data() + offset;
      // Only a call that the public functions refuse has an empty window.
      if (inside.count <= 0 || stretch.inside.count <= 0) {
        if (!writes_image) std::memset(results, 0, stretch.count * pixel_bytes);
        continue;
      }
      loop({.count = stretch.count,
            .channels = channels,
            .rows = inside.count,
            .columns = stretch.inside.count,
            .first_choice =
                inside.skipped * columns.window + stretch.inside.skipped,
            .window_width = columns.window,
            .image = picture + inside.first * row_bytes +
                     stretch.inside.first * pixel_bytes,
            .row_stride = columns.image * channels,
            .window_stride = columns.stride * channels,
            .lookahead =
                is_near_end ? 0 : rows.stride * columns.image * channels,
            .pooled = results,
            .choices = Host(choices).data() + offset,
            .choices_lookahead =
                row + 2 < all_rows ? 2 * columns.pooled * channels : 0,
            .accumulate = accumulate});
    }
  };
  // One thread adds all that goes into an image.
  const int64_t unit = accumulate ? rows.pooled : 1;
  const int64_t units = all_rows / unit;
  const int64_t grain = kGrain / (image.size() / units + 1) + 1;
  ParallelFor(units, grain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * unit; row < end * unit; ++row) run_row(row);
  });
}

}  // namespace

void AddPoolingKernels(KernelRegistry& kernels) {
  for (const OpDef& op : kPoolingOps) kernels.Add(op, PoolKernel);
}

}  // namespace tapeflow::internal::cpu
