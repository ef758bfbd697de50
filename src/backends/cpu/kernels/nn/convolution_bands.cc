#include "src/backends/cpu/kernels/nn/convolution_bands.h"

#include <algorithm>
#include <cstring>

#include "src/backends/cpu/runtime/host_tensor.h"

namespace tapeflow::internal::cpu {
namespace {

// A band's pixels should stay near the core, yet be enough to repay
// fetching the weights.
constexpr int64_t kBandBytes = 64 << 10;
constexpr int64_t kMinBandPixels = 256;
constexpr int64_t kMaxBandPixels = 1024;

bool MeetsPadding(const AxisWalk& walk) {
  return walk.first < 0 ||
         walk.first + walk.Extent(walk.count) > walk.source_size;
}

}  // namespace

AxisWalk AxisWalk::Forward(const ConvAxis& axis) {
  AxisWalk walk = {.count = axis.output,
                   .source_size = axis.input,
                   .first = -axis.padding,
                   .stride = axis.stride,
                   .span = (axis.kernel - 1) * axis.dilation + 1,
                   .target_size = axis.output};
  for (int64_t k = 0; k < axis.kernel; ++k)
    walk.taps.push_back({k, k * axis.dilation});
  return walk;
}

AxisWalk AxisWalk::Backward(const ConvAxis& axis, int64_t phase) {
  AxisWalk walk = {.count = CeilDivide(axis.input - phase, axis.stride),
                   .source_size = axis.output,
                   .target_size = axis.input,
                   .target_first = phase,
                   .target_stride = axis.stride};
  for (int64_t k = axis.kernel - 1; k >= 0; --k) {
    const int64_t distance = phase + axis.padding - k * axis.dilation;
    if (distance % axis.stride != 0) continue;
    if (walk.taps.empty()) walk.first = distance / axis.stride;
    walk.taps.push_back({k, distance / axis.stride - walk.first});
    walk.span = walk.taps.back().offset + 1;
  }
  return walk;
}

Bands::Bands(const Tensor& source, const AxisWalk& rows,
             const AxisWalk& columns, int64_t target_channels, int64_t slack)
    : source_(source),
      rows_(rows),
      columns_(columns),
      channels_(source.shape()[-1]),
      target_channels_(target_channels),
      slack_(slack),
      copies_(slack > 0 || MeetsPadding(rows) || MeetsPadding(columns)),
      totals_{source.shape()[0], rows.count, columns.count} {
  int64_t room = std::clamp(kBandBytes / SizeOf(source.dtype()) /
                                std::max(channels_, target_channels),
                            kMinBandPixels, kMaxBandPixels);
  // A band shorter than the window would be mostly its neighbours' inputs.
  const Triple least = {1, rows.span / rows.stride,
                        columns.span / columns.stride};
  for (int axis = 2; axis >= 0; --axis) {
    const bool is_inside_cut = axis < 2 && most_[axis + 1] < totals_[axis + 1];
    const int64_t most =
        is_inside_cut ? 1 : std::max({room, least[axis], int64_t{1}});
    cuts_[axis] = CeilDivide(totals_[axis], most);
    most_[axis] = CeilDivide(totals_[axis], cuts_[axis]);
    room /= totals_[axis];
  }
  height_ = copies_ ? rows.Extent(most_[1]) : rows.source_size;
  width_ = copies_ ? columns.Extent(most_[2]) : columns.source_size;
}

std::vector<int64_t> Bands::TapOffsets(int64_t count, int64_t step) const {
  std::vector<int64_t> offsets(rows_.taps.size() * columns_.taps.size() *
                               count);
  int64_t* next = offsets.data();
  for (const AxisWalk::Tap& row : rows_.taps) {
    for (const AxisWalk::Tap& column : columns_.taps) {
      const int64_t tap = (row.offset * width_ + column.offset) * channels_;
      for (int64_t c = 0; c < count; ++c) *next++ = tap + c * step;
    }
  }
  return offsets;
}

Bands::Reader::Reader(const Bands& bands) : bands_(bands) {
  if (!bands.copies_) return;
  const Shape shape(
      {bands.most_[0], bands.height_, bands.width_, bands.channels_}, "Conv");
  copy_ = Allocate(
      "Conv", {bands.source_.dtype(), {shape.num_elements() + bands.slack_}});
  source_ = Host(copy_).data();
  if (bands.slack_ > 0) FillWithZeros(copy_);
}

void Bands::Reader::Load(int64_t band) {
  const AxisWalk& rows = bands_.rows_;
  const AxisWalk& columns = bands_.columns_;
  Triple start;
  Triple counts;
  for (int axis = 2; axis >= 0; --axis) {
    start[axis] = band % bands_.cuts_[axis] * bands_.most_[axis];
    counts[axis] =
        std::min(bands_.most_[axis], bands_.totals_[axis] - start[axis]);
    band /= bands_.cuts_[axis];
  }
  if (counts != counts_) {
    counts_ = counts;
    ListPixels();
  }
  target_start_ = ((start[0] * rows.target_size + rows.target_first +
                    start[1] * rows.target_stride) *
                       columns.target_size +
                   columns.target_first + start[2] * columns.target_stride) *
                  bands_.target_channels_;
  start[1] = rows.first + start[1] * rows.stride;
  start[2] = columns.first + start[2] * columns.stride;
  if (bands_.copies_) return CopyAmongZeros(start);
  source_ =
      Host(bands_.source_).data() +
      ((start[0] * bands_.height_ + start[1]) * bands_.width_ + start[2]) *
          bands_.channels_ * SizeOf(bands_.source_.dtype());
}

void Bands::Reader::ListPixels() {
  const AxisWalk& rows = bands_.rows_;
  const AxisWalk& columns = bands_.columns_;
  const int64_t width = counts_[2];
  source_offsets_.resize(counts_[0] * counts_[1] * width);
  target_offsets_.resize(source_offsets_.size());
  const auto list = [width](int64_t* to, int64_t offset, int64_t step) {
    for (int64_t j = 0; j < width; ++j, offset += step) to[j] = offset;
  };
  int64_t pixel = 0;
  for (int64_t image = 0; image < counts_[0]; ++image) {
    for (int64_t i = 0; i < counts_[1]; ++i, pixel += width) {
      list(&source_offsets_[pixel],
           (image * bands_.height_ + i * rows.stride) * bands_.width_ *
               bands_.channels_,
           columns.stride * bands_.channels_);
      list(&target_offsets_[pixel],
           (image * rows.target_size + i * rows.target_stride) *
               columns.target_size * bands_.target_channels_,
           columns.target_stride * bands_.target_channels_);
    }
  }
}

void Bands::Reader::CopyAmongZeros(const Triple& start) {
  const int64_t height = bands_.rows_.source_size;
  const int64_t width = bands_.columns_.source_size;
  const int64_t pixel_bytes = bands_.channels_ * SizeOf(copy_.dtype());
  const int64_t extent = bands_.width_;
  const int64_t begin = std::clamp<int64_t>(-start[2], 0, extent);
  const int64_t end = std::clamp(width - start[2], begin, extent);
  char* to = Host(copy_).data();
  char* zeros = to;  // From here to the next entries.
  for (int64_t image = start[0]; image < start[0] + counts_[0]; ++image) {
    for (int64_t row = start[1]; row < start[1] + bands_.height_; ++row) {
      if (row >= 0 && row < height && begin < end) {
        char* entries = to + begin * pixel_bytes;
        std::memset(zeros, 0, entries - zeros);
        std::memcpy(entries,
                    Host(bands_.source_).data() +
                        ((image * height + row) * width + start[2] + begin) *
                            pixel_bytes,
                    (end - begin) * pixel_bytes);
        zeros = to + end * pixel_bytes;
      }
      to += extent * pixel_bytes;
    }
  }
  std::memset(zeros, 0, to - zeros);
}

}  // namespace tapeflow::internal::cpu
