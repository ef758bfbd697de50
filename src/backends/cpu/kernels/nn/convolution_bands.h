// How a convolution walks over its images: in bands of pixels whose inputs fit
// the cache. A band that meets the padding is copied among zeros, so that the
// loops need no bounds.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_BANDS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_BANDS_H_

#include <array>
#include <cstdint>
#include <vector>

#include "tapeflow/core/tensor.h"

namespace tapeflow::internal::cpu {

constexpr int64_t CeilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }

// One spatial axis of a convolution. A 1-D one has a height of 1.
struct ConvAxis {
  int64_t input = 1;
  int64_t kernel = 1;
  int64_t output = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;
};

// Step j of `count` reads the source at first + j stride + a tap's offset, and
// belongs to place target_first + j target_stride.
struct AxisWalk {
  struct Tap {
    int64_t weight;  // Its place in the kernel.
    int64_t offset;  // From 0 to span - 1.
  };

  // From the input to the output.
  static AxisWalk Forward(const ConvAxis& axis);
  // From the output to the inputs phase, phase + stride, ..., all of which meet
  // the same weights. There may be none.
  static AxisWalk Backward(const ConvAxis& axis, int64_t phase);

  // The places of the source that so many steps cover.
  int64_t Extent(int64_t steps) const { return (steps - 1) * stride + span; }

  int64_t count = 0;
  int64_t source_size = 0;
  int64_t first = 0;
  int64_t stride = 1;
  std::vector<Tap> taps = {};
  int64_t span = 1;
  int64_t target_size = 0;
  int64_t target_first = 0;
  int64_t target_stride = 1;
};

// Whole images, or whole rows of one image, or a part of one row.
class Bands {
 public:
  // By image, row and column.
  using Triple = std::array<int64_t, 3>;

  struct Options {
    // So many elements past any pixel's channels can be read.
    int64_t slack = 0;
    // There are this many bands or more, if there are as many pixels.
    int64_t least_bands = 1;
    // A wide band that meets the padding only at its sides copies just those.
    // That pays if a pixel takes little arithmetic.
    bool splits = false;
  };

  // `source` is dense.
  Bands(const Tensor& source, const AxisWalk& rows, const AxisWalk& columns,
        int64_t target_channels, const Options& options);

  int64_t size() const { return cuts_[0] * cuts_[1] * cuts_[2]; }
  int64_t max_pixels() const { return most_[0] * most_[1] * most_[2]; }
  bool splits() const { return inner_begin_ < inner_end_; }

  // From a pixel to `count` channels, `step` apart, of each tap. `inner` is for
  // the inner pixels of a band that is split.
  std::vector<int64_t> TapOffsets(int64_t count, int64_t step,
                                  bool inner = false) const;

  // One thread's view of a band at a time.
  class Reader {
   public:
    explicit Reader(const Bands& bands);

    void Load(int64_t band);

    template <class T>
    const T* source(bool inner = false) const {
      return reinterpret_cast<const T*>(inner ? inner_source_ : source_);
    }
    // If the band is split, its first so many pixels are read in place.
    int64_t inner_pixels() const {
      return is_split_ ? counts_[1] * (bands_.inner_end_ - bands_.inner_begin_)
                       : 0;
    }
    int64_t pixels() const { return std::ssize(source_offsets_); }
    const int64_t* source_offsets() const { return source_offsets_.data(); }
    // These count from target_start().
    const int64_t* target_offsets() const { return target_offsets_.data(); }
    int64_t target_start() const { return target_start_; }

   private:
    void ListPixels();
    void PutInnerPixelsFirst();
    void CopyAmongZeros(const Triple& start);
    void CopySides(const Triple& start);

    const Bands& bands_;
    Tensor copy_;
    Triple counts_ = {};
    bool is_split_ = false;
    const char* source_ = nullptr;
    const char* inner_source_ = nullptr;
    int64_t target_start_ = 0;
    std::vector<int64_t> source_offsets_;
    std::vector<int64_t> target_offsets_;
  };

 private:
  const Tensor& source_;
  const AxisWalk& rows_;
  const AxisWalk& columns_;
  int64_t channels_;
  int64_t target_channels_;
  int64_t slack_;
  bool copies_;
  Triple totals_;
  Triple most_;
  Triple cuts_;
  // The height and width of the images that the loops read.
  int64_t height_;
  int64_t width_;
  // The steps along a row that meet no padding, if bands are split.
  int64_t inner_begin_ = 0;
  int64_t inner_end_ = 0;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_BANDS_H_
