// All three parts of a convolution are products of the image's patches, read in
// place, with panels: of the weights for an output or an input, and of the
// output for the weights.

#include "src/cpu/convolution.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <type_traits>
#include <vector>

#include "src/cpu/convolution_kernels.h"
#include "src/cpu/host_tensor.h"
#include "src/cpu/isa.h"
#include "src/cpu/kernels.h"
#include "src/cpu/thread_pool.h"
#include "tapeflow/core/threads.h"

namespace tapeflow::internal::cpu {
namespace {

// The least work worth a thread, in multiply-adds.
constexpr double kWorkPerThread = 1 << 19;
// So many rows of a panel stay in the cache while a band goes by.
constexpr int64_t kMaxDepth = 320;

int64_t CeilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Some channels of the target that are made together.
struct Panel {
  int64_t first;
  int64_t columns;
  int64_t padded;        // The columns, in whole vectors.
  int64_t source_first;  // The first channel that they read.
  int64_t packed_first;  // The padded columns of the panels before it.
};

// A thread's work. Panels are shared out only when bands are too few.
struct Share {
  int64_t part;  // Shares of one part have the same bands.
  int64_t first_band;
  int64_t end_band;
  absl::Span<const Panel> panels;
};

template <class T>
class Convolver {
 public:
  explicit Convolver(const ConvProblem& problem)
      : p_(problem),
        backward_(p_.made == kConvInput),
        depthwise_(p_.groups > 1 && p_.group_inputs == 1 &&
                   p_.group_outputs == 1),
        source_(p_.parts[backward_ ? kConvOutput : kConvInput]),
        group_sources_(backward_ ? p_.group_outputs : p_.group_inputs),
        group_targets_(backward_ ? p_.group_inputs : p_.group_outputs),
        targets_(p_.groups * group_targets_) {
    const int64_t run = depthwise_ ? targets_ : group_targets_;
    for (int64_t start = 0; start < targets_; start += run) {
      for (int64_t first = start; first < start + run;
           first += loops_.panel_width) {
        const int64_t columns =
            std::min(loops_.panel_width, start + run - first);
        const int64_t padded = CeilDivide(columns, loops_.lanes) * loops_.lanes;
        panels_.push_back({first, columns, padded,
                           first / group_targets_ * group_sources_,
                           packed_columns_});
        packed_columns_ += padded;
      }
    }
  }

  // False only if the result has no NaN.
  bool Run() const {
    if (backward_) return MakeInput();
    const AxisWalk rows = AxisWalk::Forward(p_.rows);
    const AxisWalk columns = AxisWalk::Forward(p_.columns);
    return p_.made == kConvKernel ? MakeKernel(rows, columns)
                                  : ApplyWeights(rows, columns);
  }

 private:
  static const ConvolutionLoops<T>& ActiveLoops() {
    if constexpr (std::is_same_v<T, float>) {
      return Kernels().convolution->float32;
    } else {
      return Kernels().convolution->float64;
    }
  }

  Tensor Scratch(const Shape& shape) const {
    return Allocate("Conv", {kDTypeOf<T>, shape}, Host(source_).device());
  }

  Bands BandsOf(const AxisWalk& rows, const AxisWalk& columns) const {
    const int64_t slack = depthwise_ ? packed_columns_ - targets_ : 0;
    return {source_, rows, columns, targets_, slack};
  }

  std::vector<Share> ShareOut(const Bands& bands, int64_t patch_size) const {
    const double work = static_cast<double>(bands.size() * bands.max_pixels()) *
                        static_cast<double>(patch_size * packed_columns_);
    const auto threads = static_cast<int64_t>(
        std::clamp<double>(work / kWorkPerThread, 1, NumThreads()));
    const int64_t panels = std::ssize(panels_);
    const bool has_few_bands =
        bands.size() < 4 * threads && bands.size() % threads != 0;
    const int64_t slices = has_few_bands ? std::min(threads, panels) : 1;
    const int64_t parts = std::min(threads / slices, bands.size());
    std::vector<Share> shares;
    for (int64_t part = 0; part < parts; ++part) {
      for (int64_t slice = 0; slice < slices; ++slice) {
        shares.push_back({part, part * bands.size() / parts,
                          (part + 1) * bands.size() / parts,
                          absl::MakeConstSpan(
                              panels_.data() + slice * panels / slices,
                              panels_.data() + (slice + 1) * panels / slices)});
      }
    }
    return shares;
  }

  static void RunShares(const std::vector<Share>& shares,
                        absl::FunctionRef<void(const Share&)> run) {
    ParallelFor(std::ssize(shares), 1, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) run(shares[i]);
    });
  }

  // The product, in slices of its depth.
  bool Multiply(PatchProduct<T> product, const Panel& panel) const {
    const auto loop = depthwise_ ? loops_.multiply_depthwise : loops_.multiply;
    int64_t left = product.depth;
    const int64_t most = CeilDivide(left, CeilDivide(left, kMaxDepth));
    bool has_nan = false;
    for (; left > 0; left -= product.depth) {
      product.depth = std::min(most, left);
      has_nan = loop(product);
      product.depth_offsets += product.depth;
      product.b += product.depth * panel.padded;
      product.accumulate = true;
    }
    return has_nan;
  }

  // Copies the panel's columns of `rows` rows that have all the targets.
  void PackRows(const T* from, int64_t rows, const Panel& panel, T* to) const {
    if (panel.columns < panel.padded)
      std::fill_n(to, rows * panel.padded, T{0});
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + row * panel.padded, from + row * targets_ + panel.first,
                  panel.columns * sizeof(T));
    }
  }

  // One tap's weights, with a row for each source channel.
  void PackTap(const T* weights, const Panel& panel, T* to) const {
    if (!backward_ || depthwise_)
      return PackRows(weights, group_sources_, panel, to);
    if (panel.columns < panel.padded)
      std::fill_n(to, group_sources_ * panel.padded, T{0});
    const int64_t outputs = p_.groups * p_.group_outputs;
    Kernels().vector.transpose[IndexOf(kDTypeOf<T>)](
        group_sources_, panel.columns,
        weights + panel.first % group_targets_ * outputs + panel.source_first,
        outputs, to, panel.padded);
  }

  // Whether rows with all the targets are a panel as they lie.
  bool IsOnePanel() const {
    return panels_.size() == 1 && packed_columns_ == targets_;
  }

  Tensor PackWeights(const AxisWalk& rows, const AxisWalk& columns,
                     int64_t depth) const {
    const Tensor& kernel = p_.parts[kConvKernel];
    if (!backward_ && IsOnePanel()) return kernel;
    Tensor packed = Scratch({depth, packed_columns_});
    const int64_t tap_size = kernel.shape()[-2] * kernel.shape()[-1];
    const auto pack = [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const Panel& panel = panels_[i];
        T* to = Data<T>(packed) + depth * panel.packed_first;
        for (const AxisWalk::Tap& row : rows.taps) {
          for (const AxisWalk::Tap& column : columns.taps) {
            const int64_t tap = row.weight * p_.columns.kernel + column.weight;
            PackTap(Data<T>(kernel) + tap * tap_size, panel, to);
            to += group_sources_ * panel.padded;
          }
        }
      }
    };
    ParallelFor(std::ssize(panels_), kGrain / (depth * panels_[0].padded) + 1,
                pack);
    return packed;
  }

  bool ApplyWeights(const AxisWalk& rows, const AxisWalk& columns) const {
    const Bands bands = BandsOf(rows, columns);
    const std::vector<int64_t> taps = bands.TapOffsets(group_sources_);
    const int64_t depth = std::ssize(taps);
    const Tensor weights = PackWeights(rows, columns, depth);
    std::atomic<bool> has_nan = false;
    RunShares(ShareOut(bands, depth), [&](const Share& share) {
      Bands::Reader band(bands);
      for (int64_t i = share.first_band; i < share.end_band; ++i) {
        band.Load(i);
        for (const Panel& panel : share.panels) {
          const PatchProduct<T> product = {
              .rows = band.pixels(),
              .depth = depth,
              .columns = panel.columns,
              .a = band.source<T>() + panel.source_first,
              .row_offsets = band.source_offsets(),
              .depth_offsets = taps.data(),
              .b = Data<T>(weights) + depth * panel.packed_first,
              .c = Data<T>(p_.parts[p_.made]) + band.target_start() +
                   panel.first,
              .c_offsets = band.target_offsets(),
              .accumulate = false};
          if (Multiply(product, panel)) has_nan = true;
        }
      }
    });
    return has_nan;
  }

  // A stride of s is s convolutions of stride 1, each with some of the weights.
  bool MakeInput() const {
    bool has_gaps = false;
    const auto phases_of = [&](const ConvAxis& axis) {
      std::vector<AxisWalk> phases;
      for (int64_t i = 0; i < std::min(axis.stride, axis.input); ++i) {
        phases.push_back(AxisWalk::Backward(axis, i));
        if (!phases.back().taps.empty()) continue;
        phases.pop_back();
        has_gaps = true;
      }
      return phases;
    };
    const std::vector<AxisWalk> row_phases = phases_of(p_.rows);
    const std::vector<AxisWalk> column_phases = phases_of(p_.columns);
    if (has_gaps) FillWithZeros(p_.parts[kConvInput]);
    bool has_nan = false;
    for (const AxisWalk& rows : row_phases) {
      for (const AxisWalk& columns : column_phases)
        has_nan |= ApplyWeights(rows, columns);
    }
    return has_nan;
  }

  // Each part sums its bands into a kernel of its own.
  bool MakeKernel(const AxisWalk& rows, const AxisWalk& columns) const {
    const Tensor& kernel = p_.parts[kConvKernel];
    const Bands bands = BandsOf(rows, columns);
    const std::vector<int64_t> taps = bands.TapOffsets(group_sources_);
    std::vector<int64_t> kernel_rows(taps.size());
    for (int64_t i = 0; i < std::ssize(taps); ++i)
      kernel_rows[i] = i * targets_;
    const std::vector<Share> shares = ShareOut(bands, std::ssize(taps));
    const int64_t parts = shares.back().part + 1;
    const Tensor sums = parts == 1 ? kernel : Scratch({parts, kernel.size()});
    RunShares(shares, [&](const Share& share) {
      Bands::Reader band(bands);
      Tensor packed;
      if (!IsOnePanel())
        packed = Scratch({bands.max_pixels(), panels_[0].padded});
      for (int64_t i = share.first_band; i < share.end_band; ++i) {
        band.Load(i);
        const T* y = Data<T>(p_.parts[kConvOutput]) + band.target_start();
        for (const Panel& panel : share.panels) {
          if (packed.defined())
            PackRows(y, band.pixels(), panel, Data<T>(packed));
          Multiply(
              {.rows = std::ssize(taps),
               .depth = band.pixels(),
               .columns = panel.columns,
               .a = band.source<T>() + panel.source_first,
               .row_offsets = taps.data(),
               .depth_offsets = band.source_offsets(),
               .b = packed.defined() ? Data<T>(packed) : y,
               .c = Data<T>(sums) + share.part * kernel.size() + panel.first,
               .c_offsets = kernel_rows.data(),
               .accumulate = i > share.first_band},
              panel);
        }
      }
    });
    const VectorKernels& vector = Kernels().vector;
    constexpr int kType = IndexOf(kDTypeOf<T>);
    if (parts > 1)
      vector.sum[kType](1, parts, kernel.size(), Data<T>(sums),
                        Data<T>(kernel));
    return vector.has_nan[kType](kernel.size(), Data<T>(kernel));
  }

  const ConvProblem& p_;
  const ConvolutionLoops<T>& loops_ = ActiveLoops();
  bool backward_;
  bool depthwise_;
  // The part whose patches are read. The targets are the other's channels.
  const Tensor& source_;
  int64_t group_sources_;
  int64_t group_targets_;
  int64_t targets_;
  std::vector<Panel> panels_;
  int64_t packed_columns_ = 0;
};

void ConvolutionKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0 || call.input(0).size() == 0 || call.input(1).size() == 0)
    return FillWithZeros(out);
  const ConvPart made = PartMadeBy(call.op);
  std::array<Tensor, 3> parts;
  parts[made] = out;
  for (const int i : {0, 1})
    parts[PartTaken(made, i)] = Dense(call.op.name, call.input(i));
  const ConvSettings settings = ConvSettings::From(call.attributes);
  const auto axis_at = [&](int64_t i) -> ConvAxis {
    if (i < 0) return {};
    return {parts[kConvInput].shape()[i + 1],
            parts[kConvKernel].shape()[i],
            parts[kConvOutput].shape()[i + 1],
            settings.strides[i],
            settings.dilations[i],
            settings.padding[i]};
  };
  const ConvProblem problem = {
      .parts = parts,
      .made = made,
      .rows = axis_at(out.rank() - 4),
      .columns = axis_at(out.rank() - 3),
      .groups = settings.groups,
      .group_inputs = parts[kConvKernel].shape()[-2],
      .group_outputs = parts[kConvKernel].shape()[-1] / settings.groups,
      .chain = settings.chain};
  const bool may_have_nan = VisitFloating(
      out.dtype(), [&]<class T>(T) { return Convolver<T>(problem).Run(); });
  if (may_have_nan) RecomputeNans(problem);
}

}  // namespace

void AddConvolutionKernels(KernelRegistry& kernels) {
  for (const OpDef& op : kConvolutionOps)
    kernels.Add(op.name, ConvolutionKernel);
}

}  // namespace tapeflow::internal::cpu
