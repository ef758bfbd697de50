// The gradient that comes back through max pooling is mostly zeros: three in
// four with windows of 2 by 2, and more after Relu. Each output channel of the
// kernel's gradient is then a short sum, of the patches at its other entries.

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/nn/convolution.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/backends/cpu/simd/nn/convolution_kernels.h"

namespace tapeflow::internal::cpu {
namespace {

// Measured, in units of one multiply-add of vectors in the dense loop.
constexpr double kTermCost = 1.4;
constexpr double kScanCost = 1.5;   // For each element of the output.
constexpr double kListingCost = 8;  // For each that is not zero.
constexpr double kSumCost = 150;    // To start and to store a sum.
constexpr double kKernelCost = 1;   // To clear and to transpose a weight.
// The loop sums this many taps at once, and fewer take as long.
constexpr int64_t kTileTaps = 9;

// The fraction of a sample of evenly spaced elements that are not zero.
template <class T>
double SampleDensity(const Tensor& x) {
  // The count is prime, so that the runs do not keep step with the images.
  constexpr int64_t kRuns = 31;
  const int64_t run = std::min<int64_t>(x.size(), 64);
  int64_t nonzeros = 0;
  for (int64_t i = 0; i < kRuns; ++i) {
    const T* first = Data<T>(x) + (x.size() - run) * i / kRuns;
    nonzeros += run - std::count(first, first + run, T{0});
  }
  return static_cast<double>(nonzeros) / static_cast<double>(kRuns * run);
}

template <class T>
class SparseKernelMaker {
 public:
  explicit SparseKernelMaker(const ConvProblem& problem) : p_(problem) {}

  bool Pays() const {
    const Tensor& y = p_.parts[kConvOutput];
    const auto real = [](int64_t n) { return static_cast<double>(n); };
    const double dense = real(y.size() / outputs_) * real(taps_ * inputs_) *
                         real(CeilDivide(outputs_, lanes_));
    const double fixed = kScanCost * real(y.size()) +
                         kSumCost * real(bands_.size() * outputs_ * vectors_) +
                         kKernelCost * real(parts_ * sum_size_);
    const double budget = dense * real(parts_) / AvailableThreads() - fixed;
    const double each =
        kListingCost +
        kTermCost * real(vectors_ * CeilDivide(taps_, kTileTaps) * kTileTaps);
    return budget > 0 && budget > each * SampleDensity<T>(y) * real(y.size());
  }

  void Run() const {
    const Tensor& kernel = p_.parts[kConvKernel];
    const Tensor sums = Scratch(parts_ * sum_size_);
    ParallelForEach(parts_, 1, [&](int64_t part) {
      SumPart(part, Data<T>(sums) + part * sum_size_);
    });
    const VectorKernels& loops = Kernels().vector;
    constexpr int kType = IndexOf(kDTypeOf<T>);
    const Tensor total = parts_ == 1 ? sums : Scratch(sum_size_);
    if (parts_ > 1)
      loops.sum[kType](1, parts_, sum_size_, Data<T>(sums), Data<T>(total));
    for (int64_t tap = 0; tap < taps_; ++tap) {
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        loops.transpose[kType](
            std::min(lanes_, inputs_ - vector * lanes_), outputs_,
            Data<T>(total) + (vector * outputs_ * taps_ + tap) * lanes_,
            taps_ * lanes_,
            Data<T>(kernel) + (tap * inputs_ + vector * lanes_) * outputs_,
            outputs_);
      }
    }
  }

 private:
  Tensor Scratch(int64_t size) const {
    return Allocate("Conv", {kDTypeOf<T>, {size}});
  }

  // `sums` is [input vector, output, tap, lane]. One vector of channels at a
  // time is copied out of the band, and so stays in the first-level cache.
  void SumPart(int64_t part, T* sums) const {
    std::fill_n(sums, sum_size_, T{0});
    std::vector<int64_t> taps = bands_.TapOffsets(1, 1);
    std::vector<int64_t> sum_offsets(taps_);
    for (int64_t tap = 0; tap < taps_; ++tap) {
      taps[tap] = taps[tap] / inputs_ * lanes_;
      sum_offsets[tap] = tap * lanes_;
    }
    Bands::Reader band(bands_);
    Tensor slice;
    std::vector<int64_t> pixels;
    std::vector<int64_t> starts(outputs_ + 1);
    const int64_t most = bands_.max_pixels() * outputs_;
    const Tensor values = Scratch(most);
    const Tensor offsets = Allocate("Conv", {DType::kInt64, {most}});
    for (int64_t i = part * bands_.size() / parts_;
         i < (part + 1) * bands_.size() / parts_; ++i) {
      band.Load(i);
      if (std::ssize(pixels) != band.pixels()) {
        pixels.assign(band.source_offsets(),
                      band.source_offsets() + band.pixels());
        for (int64_t& pixel : pixels) pixel = pixel / inputs_ * lanes_;
      }
      ListNonzeros(Data<T>(p_.parts[kConvOutput]) + band.target_start(), pixels,
                   starts.data(), Data<int64_t>(offsets), Data<T>(values));
      const int64_t extent = pixels.back() + taps.back() + lanes_;
      if (!slice.defined() || slice.size() < extent) slice = Scratch(extent);
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        CopyLanes(band.source<T>(), vector * lanes_, extent, Data<T>(slice));
        for (int64_t o = 0; o < outputs_; ++o) {
          if (starts[o] == starts[o + 1]) continue;
          loops_.multiply[static_cast<int>(PatchForm::kScaled)](
              {.rows = taps_,
               .depth = starts[o + 1] - starts[o],
               .columns = lanes_,
               .a = Data<T>(slice),
               .row_offsets = taps.data(),
               .depth_offsets = Data<int64_t>(offsets) + starts[o],
               .b = Data<T>(values) + starts[o],
               .b_stride = 1,
               .c = sums + (vector * outputs_ + o) * taps_ * lanes_,
               .c_offsets = sum_offsets.data(),
               .accumulate = true});
        }
      }
    }
  }

  // Output o's entries that are not zero go from starts[o] to starts[o + 1].
  void ListNonzeros(const T* y, const std::vector<int64_t>& pixels,
                    int64_t* starts, int64_t* offsets, T* values) const {
    const int64_t outputs = outputs_;
    // A bit for each pixel, in loops along the channels that vectorise.
    const int64_t size = std::ssize(pixels);
    const int64_t words = CeilDivide(size, 64);
    std::vector<uint32_t> halves(2 * words * outputs);
    for (int64_t pixel = 0; pixel < size; ++pixel) {
      uint32_t* half = halves.data() + pixel / 32 * outputs;
      const T* entries = y + pixel * outputs;
      const uint32_t bit = uint32_t{1} << pixel % 32;
      for (int64_t o = 0; o < outputs; ++o)
        half[o] |= entries[o] != 0 ? bit : 0;
    }
    int64_t count = 0;
    for (int64_t o = 0; o < outputs; ++o) {
      for (int64_t word = 0; word < words; ++word) {
        const uint32_t* half = halves.data() + 2 * word * outputs + o;
        for (uint64_t bits = half[0] | uint64_t{half[outputs]} << 32; bits != 0;
             bits &= bits - 1, ++count) {
          const int64_t pixel = 64 * word + std::countr_zero(bits);
          offsets[count] = pixels[pixel];
          values[count] = y[pixel * outputs + o];
        }
      }
      starts[o + 1] = count;
    }
  }

  // A vector of each pixel's channels, from `first` on.
  void CopyLanes(const T* from, int64_t first, int64_t size, T* to) const {
    const int64_t count = std::min(lanes_, inputs_ - first);
    if (count < lanes_) std::fill_n(to, size, T{0});
    for (int64_t pixel = 0; pixel * lanes_ < size; ++pixel) {
      std::memcpy(to + pixel * lanes_, from + pixel * inputs_ + first,
                  count * sizeof(T));
    }
  }

  const ConvProblem& p_;
  const ConvolutionLoops<T>& loops_ = *Kernels().convolution;
  int64_t lanes_ = loops_.lanes;
  int64_t inputs_ = p_.group_inputs;
  int64_t outputs_ = p_.group_outputs;
  int64_t vectors_ = CeilDivide(inputs_, lanes_);
  int64_t taps_ = p_.rows.kernel * p_.columns.kernel;
  int64_t sum_size_ = vectors_ * outputs_ * taps_ * lanes_;
  AxisWalk rows_ = AxisWalk::Forward(p_.rows);
  AxisWalk columns_ = AxisWalk::Forward(p_.columns);
  Bands bands_{p_.parts[kConvInput], rows_, columns_, outputs_, {}};
  int64_t parts_ = std::min<int64_t>(AvailableThreads(), bands_.size());
};

}  // namespace

bool MakeKernelIfSparse(const ConvProblem& problem) {
  if (!problem.chain || problem.groups != 1) return false;
  return VisitFloating(problem.parts[kConvInput].dtype(), [&]<class T>(T) {
    const SparseKernelMaker<T> maker(problem);
    if (!maker.Pays()) return false;
    maker.Run();
    return true;
  });
}

}  // namespace tapeflow::internal::cpu
