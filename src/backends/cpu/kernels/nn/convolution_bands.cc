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
constexpr int64_t kMinInnerColumns = 24;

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
             const AxisWalk& columns, int64_t target_channels,
             const Options& options)
    : source_(source),
      rows_(rows),
      columns_(columns),
      channels_(source.shape()[-1]),
      target_channels_(target_channels),
      slack_(options.slack),
      copies_(slack_ > 0 || MeetsPadding(rows) || MeetsPadding(columns)),
      totals_{source.shape()[0], rows.count, columns.count} {
  int64_t room = std::clamp(kBandBytes / SizeOf(source.dtype()) /
                                std::max(channels_, target_channels),
                            kMinBandPixels, kMaxBandPixels);
  if (options.least_bands > 1) {
    const int64_t all_rows = totals_[0] * totals_[1];
    room = std::min(
        room, all_rows < options.least_bands
                  ? CeilDivide(all_rows * totals_[2], options.least_bands)
                  : CeilDivide(all_rows, options.least_bands) * totals_[2]);
  }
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
  if (!options.splits || !copies_ || slack_ > 0 || most_[0] > 1 || cuts_[2] > 1)
    return;
  const int64_t begin =
      CeilDivide(std::max<int64_t>(-columns.first, 0), columns.stride);
  const int64_t last_start = columns.source_size - columns.span - columns.first;
  const int64_t end = std::min(last_start / columns.stride + 1, columns.count);
  if (end - begin < kMinInnerColumns) return;
  inner_begin_ = begin;
  inner_end_ = end;
}

std::vector<int64_t> Bands::TapOffsets(int64_t count, int64_t step,
                                       bool inner) const {
  const int64_t width = inner ? columns_.source_size : width_;
  std::vector<int64_t> offsets(rows_.taps.size() * columns_.taps.size() *
                               count);
  int64_t* next = offsets.data();
  for (const AxisWalk::Tap& row : rows_.taps) {
    for (const AxisWalk::Tap& column : columns_.taps) {
      const int64_t tap = (row.offset * width + column.offset) * channels_;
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
  const int64_t first_row = rows.first + start[1] * rows.stride;
  const bool is_split = bands_.splits() && first_row >= 0 &&
                        first_row + rows.Extent(counts[1]) <= rows.source_size;
  if (counts != counts_ || is_split != is_split_) {
    counts_ = counts;
    is_split_ = is_split;
    ListPixels();
    if (is_split) PutInnerPixelsFirst();
  }
  target_start_ = ((start[0] * rows.target_size + rows.target_first +
                    start[1] * rows.target_stride) *
                       columns.target_size +
                   columns.target_first + start[2] * columns.target_stride) *
                  bands_.target_channels_;
  start[1] = first_row;
  start[2] = columns.first + start[2] * columns.stride;
  if (is_split) return CopySides(start);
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

void Bands::Reader::PutInnerPixelsFirst() {
  const AxisWalk& columns = bands_.columns_;
  const std::vector<int64_t> sources = source_offsets_;
  const std::vector<int64_t> targets = target_offsets_;
  int64_t inner = 0;
  int64_t outer = inner_pixels();
  for (int64_t pixel = 0; pixel < pixels(); ++pixel) {
    const int64_t row = pixel / counts_[2] * bands_.rows_.stride;
    const int64_t j = pixel % counts_[2];
    const bool is_inner = j >= bands_.inner_begin_ && j < bands_.inner_end_;
    const int64_t place = is_inner ? inner++ : outer++;
    target_offsets_[place] = targets[pixel];
    source_offsets_[place] =
        is_inner
            ? (row * columns.source_size + columns.first + j * columns.stride) *
                  bands_.channels_
            : sources[pixel];
  }
}

// Fills the places of the copy that the outer pixels read.
void Bands::Reader::CopySides(const Triple& start) {
  const AxisWalk& rows = bands_.rows_;
  const AxisWalk& columns = bands_.columns_;
  const int64_t pixel_bytes = bands_.channels_ * SizeOf(copy_.dtype());
  const int64_t row_bytes = columns.source_size * pixel_bytes;
  inner_source_ = Host(bands_.source_).data() +
                  (start[0] * rows.source_size + start[1]) * row_bytes;
  const auto copy = [&](int64_t row, int64_t begin, int64_t end) {
    for (int64_t place = begin; place < end; ++place) {
      char* to =
          Host(copy_).data() + (row * bands_.width_ + place) * pixel_bytes;
      const int64_t column = columns.first + place;
      if (column < 0 || column >= columns.source_size) {
        std::memset(to, 0, pixel_bytes);
      } else {
        std::memcpy(to, inner_source_ + row * row_bytes + column * pixel_bytes,
                    pixel_bytes);
      }
    }
  };
  for (int64_t row = 0; row < rows.Extent(counts_[1]); ++row) {
    copy(row, 0, columns.Extent(bands_.inner_begin_));
    copy(row, bands_.inner_end_ * columns.stride, bands_.width_);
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
