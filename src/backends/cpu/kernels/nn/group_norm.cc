// Group normalisation of float32, in two passes over each example. The first
// sums each column in float64, and the second writes the result. The formulas
// are those of UnitValues.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/ops/nn/normalization.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::cpu {
namespace {

// With kChain it follows the zero rule, which only matters beside ∞ or NaN.
template <bool kChain, class T>
T GroupProduct(T a, T b) {
  return kChain ? static_cast<T>(ChainProduct(a, b)) : a * b;
}

// Works on one example at a time, as a matrix. A row holds several places if
// the features are few, and then the last row may be short.
class GroupNormalizer {
 public:
  GroupNormalizer(const OpCall& call, const Tensor& scale)
      : attributes_(AttributesOf<GroupAttributes>(call)),
        features_(scale.size()),
        run_(features_ / attributes_.groups),
        size_(call.input(0).shape()[1] * features_),
        width_((kMinWidth + features_ - 1) / features_ * features_),
        chunk_(std::max(kGrain / width_, kMinChunkRows) * width_),
        scale_(Data<float>(scale)),
        sums_(((size_ - 1) / chunk_ + 1) * kNumSums * width_),
        shifts_(width_),
        columns_(kNumColumns * width_) {}

  void Forward(const float* x, const float* offset, float* y) {
    SumColumns</*kGradient=*/false, false>(x, x);
    for (int64_t first = 0; first < features_; first += run_) {
      const Moments moments = MomentsOf(first);
      for (int64_t c = first; c < first + run_; ++c) {
        const double slope = moments.factor * scale_[c];
        Set(c, {moments.center, slope, offset[c] - moments.residue * slope});
      }
    }
    ForEachRow([&](int64_t at, int64_t count) {
      const float* const center = columns_.data();
      const float* const slope = center + width_;
      const float* const intercept = slope + width_;
      float* __restrict to = y + at;
      for (int64_t i = 0; i < count; ++i)
        to[i] = (x[at + i] - center[i]) * slope[i] + intercept[i];
    });
  }

  // `shares` gets this example's part of the gradients of the scale, and then
  // of the offset.
  void Backward(const float* x, const float* g, float* dx, double* shares) {
    SumColumns</*kGradient=*/true, false>(x, g);
    if (PrepareBackward(shares)) return WriteGradient<false>(x, g, dx);
    SumColumns</*kGradient=*/true, true>(x, g);
    PrepareBackward(shares);
    WriteGradient<true>(x, g, dx);
  }

 private:
  static constexpr int64_t kMinWidth = 32;
  static constexpr int64_t kMinChunkRows = 64;
  static constexpr int64_t kNumColumns = 6;
  // The sums of d, d², g and g d, where d is x less the first of its group.
  enum Sum : uint8_t { kOfD, kOfSquare, kOfG, kOfProduct, kNumSums };

  struct Moments {
    double mean_of_d;
    double factor;
    // The mean is a float32, the center, plus a small residue.
    double center;
    double residue;
  };

  double& SumOf(Sum sum, int64_t column) {
    return sums_[sum * width_ + column];
  }

  // Each chunk has sums of its own, so the threads do not change the result.
  template <bool kGradient, bool kChain>
  void SumColumns(const float* x, const float* g) {
    for (int64_t i = 0; i < width_; ++i)
      shifts_[i] = x[i % features_ / run_ * run_];
    std::ranges::fill(sums_, 0);
    const int64_t chunks = (size_ - 1) / chunk_ + 1;
    ParallelForEach(chunks, 1, [&](int64_t chunk) {
      double* const sums = sums_.data() + chunk * kNumSums * width_;
      const int64_t end = std::min(size_, (chunk + 1) * chunk_);
      int64_t at = chunk * chunk_;
      for (; !kChain && at + 4 * width_ <= end; at += 4 * width_)
        AddRows<4, kGradient, false>(x + at, g + at, width_, sums);
      for (; at < end; at += width_) {
        AddRows<1, kGradient, kChain>(x + at, g + at,
                                      std::min(width_, end - at), sums);
      }
    });
    const int64_t all = kNumSums * width_;
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      for (int64_t i = 0; i < all; ++i) sums_[i] += sums_[chunk * all + i];
    }
    for (int64_t i = features_; i < width_; ++i) {
      for (const Sum sum : {kOfD, kOfSquare, kOfG, kOfProduct})
        SumOf(sum, i % features_) += SumOf(sum, i);
    }
  }

  template <int kRows, bool kGradient, bool kChain>
  void AddRows(const float* x, const float* g, int64_t count,
               double* sums) const {
    const int64_t width = width_;
    AddRowsTo<kRows, kGradient, kChain>(x, g, shifts_.data(), count, width,
                                        sums, sums + width, sums + 2 * width,
                                        sums + 3 * width);
  }

  template <int kRows, bool kGradient, bool kChain>
  [[gnu::noinline]] static void AddRowsTo(
      const float* x, const float* g, const double* shifts, int64_t count,
      int64_t width, double* __restrict of_d, double* __restrict of_square,
      double* __restrict of_g, double* __restrict of_product) {
    for (int64_t i = 0; i < count; ++i) {
      for (int row = 0; row < kRows; ++row) {
        const double d = x[row * width + i] - shifts[i];
        of_d[i] += d;
        of_square[i] += d * d;
        if constexpr (kGradient) {
          const double incoming = g[row * width + i];
          of_g[i] += incoming;
          of_product[i] += GroupProduct<kChain>(incoming, d);
        }
      }
    }
  }

  double GroupSize() const {
    const int64_t size = size_ / attributes_.groups;
    return static_cast<double>(size);
  }

  Moments MomentsOf(int64_t first) {
    double sum = 0;
    double squares = 0;
    for (int64_t c = first; c < first + run_; ++c) {
      sum += SumOf(kOfD, c);
      squares += SumOf(kOfSquare, c);
    }
    const double mean = sum / GroupSize();
    const double variance = std::max(squares / GroupSize() - mean * mean, 0.0);
    const double center = static_cast<float>(shifts_[first] + mean);
    return {mean, 1 / std::sqrt(variance + attributes_.epsilon), center,
            shifts_[first] - center + mean};
  }

  // Gives whether all that it found is finite.
  [[gnu::noinline]] bool PrepareBackward(double* shares) {
    bool is_finite = true;
    for (int64_t first = 0; first < features_; first += run_) {
      const Moments moments = MomentsOf(first);
      double mean = 0;
      double projection = 0;
      for (int64_t c = first; c < first + run_; ++c) {
        const double total = shares[features_ + c] = SumOf(kOfG, c);
        shares[c] = ChainProduct(
            moments.factor,
            SumOf(kOfProduct, c) - ChainProduct(total, moments.mean_of_d));
        mean += ChainProduct(total, scale_[c]) / GroupSize();
        projection += ChainProduct(shares[c], scale_[c]) / GroupSize();
        is_finite &= std::isfinite(shares[c] + total + scale_[c] +
                                   static_cast<float>(moments.factor));
      }
      for (int64_t c = first; c < first + run_; ++c) {
        Set(c, {moments.center, moments.residue, moments.factor, scale_[c],
                mean, projection});
      }
    }
    return is_finite;
  }

  template <bool kChain>
  void WriteGradient(const float* x, const float* g, float* dx) const {
    ForEachRow([&](int64_t at, int64_t count) {
      const float* const center = columns_.data();
      const float* const residue = center + width_;
      const float* const factor = residue + width_;
      const float* const scale = factor + width_;
      const float* const mean = scale + width_;
      const float* const projection = mean + width_;
      float* __restrict to = dx + at;
      for (int64_t i = 0; i < count; ++i) {
        const float unit = (x[at + i] - center[i] - residue[i]) * factor[i];
        to[i] = GroupProduct<kChain>(
            factor[i], GroupProduct<kChain>(g[at + i], scale[i]) - mean[i] -
                           GroupProduct<kChain>(unit, projection[i]));
      }
    });
  }

  // Stores what the second pass needs of a feature, in each column that has it.
  void Set(int64_t feature, const std::array<double, kNumColumns>& numbers) {
    for (int64_t column = feature; column < width_; column += features_) {
      for (int64_t i = 0; i < kNumColumns; ++i)
        columns_[i * width_ + column] = static_cast<float>(numbers[i]);
    }
  }

  template <class Visit>
  void ForEachRow(const Visit& visit) const {
    ParallelFor(size_, chunk_, [&](int64_t at, int64_t end) {
      for (; at < end; at += width_) visit(at, std::min(width_, end - at));
    });
  }

  GroupAttributes attributes_;
  int64_t features_;
  int64_t run_;  // The features in a group.
  // The elements in an example, in a row, and in a thread's share of rows.
  int64_t size_;
  int64_t width_;
  int64_t chunk_;
  const float* scale_;
  std::vector<double> sums_;
  std::vector<double> shifts_;
  std::vector<float> columns_;
};

// A large example is divided among the threads, and small ones are dealt out.
void ForEachGroupedExample(
    const OpCall& call, const Tensor& scale,
    absl::FunctionRef<void(GroupNormalizer&, int64_t, int64_t)> visit) {
  const int64_t batch = call.input(0).shape()[0];
  const int64_t size = call.input(0).size() / batch;
  const int64_t grain = size >= 4 * kGrain ? batch : kGrain / size + 1;
  ParallelFor(batch, grain, [&](int64_t example, int64_t end) {
    GroupNormalizer normalizer(call, scale);
    for (; example < end; ++example) visit(normalizer, example, example * size);
  });
}

void NormalizeGroupsKernel(const OpCall& call) {
  const Tensor& y = AllocateOutput(call);
  if (y.size() == 0) return;
  const Tensor x = Dense(call.op.name, call.input(0));
  const Tensor offset = Dense(call.op.name, call.input(2));
  ForEachGroupedExample(
      call, Dense(call.op.name, call.input(1)),
      [&](GroupNormalizer& normalizer, int64_t /*example*/, int64_t at) {
        normalizer.Forward(Data<float>(x) + at, Data<float>(offset),
                           Data<float>(y) + at);
      });
}

void NormalizeGroupsGradientKernel(const OpCall& call) {
  const char* const op = call.op.name;
  for (int i = 0; i < 3; ++i)
    call.outputs[i] = Allocate(op, call.op.infer(call, i));
  if (call.input(0).size() == 0) {
    std::ranges::for_each(call.outputs, FillWithZeros);
    return;
  }
  const Tensor x = Dense(op, call.input(0));
  const Tensor g = Dense(op, call.input(2));
  const int64_t length = 2 * x.shape()[2];
  const Tensor shares = Allocate(op, {DType::kFloat64, {x.shape()[0], length}});
  double* const sums = Data<double>(shares);
  ForEachGroupedExample(
      call, Dense(op, call.input(1)),
      [&](GroupNormalizer& normalizer, int64_t example, int64_t at) {
        normalizer.Backward(Data<float>(x) + at, Data<float>(g) + at,
                            Data<float>(call.outputs[0]) + at,
                            sums + example * length);
      });
  for (int64_t at = length; at < shares.size(); at += length) {
    for (int64_t i = 0; i < length; ++i) sums[i] += sums[at + i];
  }
  std::copy_n(sums, length / 2, Data<float>(call.outputs[1]));
  std::copy_n(sums + length / 2, length / 2, Data<float>(call.outputs[2]));
}

}  // namespace

void AddGroupNormKernels(KernelRegistry& kernels) {
  kernels.Add(kNormalizeGroups, NormalizeGroupsKernel);
  kernels.Add(kNormalizeGroupsGradient, NormalizeGroupsGradientKernel);
}

}  // namespace tapeflow::internal::cpu
