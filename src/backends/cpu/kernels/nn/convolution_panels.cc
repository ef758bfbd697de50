#include "src/backends/cpu/kernels/nn/convolution_panels.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/kept_weights.h"

namespace tapeflow::internal::cpu {

Panels::Panels(const ConvProblem& problem, int64_t lanes, int64_t max_vectors)
    : problem_(problem),
      backward_(problem.made == kConvInput),
      bytes_(SizeOf(problem.parts[0].dtype())),
      lanes_(lanes),
      group_sources_(backward_ ? problem.group_outputs : problem.group_inputs),
      group_targets_(backward_ ? problem.group_inputs : problem.group_outputs),
      targets_(problem.groups * group_targets_),
      steps_(group_sources_) {
  int64_t run = group_targets_;  // No panel reaches from one to the next.
  int64_t most = max_vectors * lanes;
  if (problem.groups > 1 && group_sources_ == 1 && group_targets_ == 1) {
    form_ = PatchForm::kDepthwise;
    run = targets_;
  } else if (problem.made != kConvKernel &&
             2 * group_targets_ * CeilDivide(group_sources_, lanes) <=
                 group_sources_ &&
             group_targets_ < lanes) {
    // That at least halves the multiplications.
    form_ = PatchForm::kDot;
    most = max_vectors;
    steps_ = CeilDivide(group_sources_, lanes);
  }
  for (int64_t start = 0; start < targets_; start += run) {
    for (int64_t first = start; first < start + run; first += most) {
      const int64_t columns = std::min(most, start + run - first);
      const int64_t vectors =
          form_ == PatchForm::kDot ? columns : CeilDivide(columns, lanes);
      panels_.push_back({first, columns, vectors * lanes,
                         first / group_targets_ * group_sources_,
                         total_width_});
      total_width_ += vectors * lanes;
    }
  }
}

int64_t Panels::slack() const {
  if (form_ == PatchForm::kDot) return steps_ * lanes_ - group_sources_;
  return form_ == PatchForm::kDepthwise ? total_width_ - targets_ : 0;
}

std::vector<int64_t> Panels::StepOffsets(const Bands& bands, bool inner) const {
  return bands.TapOffsets(steps_, form_ == PatchForm::kDot ? lanes_ : 1, inner);
}

Tensor Panels::PackWeights(const AxisWalk& rows,
                           const AxisWalk& columns) const {
  const Tensor& kernel = problem_.parts[kConvKernel];
  const bool is_packed_if_dense =
      !backward_ && panels_.size() == 1 && total_width_ == targets_;
  if (is_packed_if_dense && Host(kernel).dense()) return kernel;
  Dims taps;
  for (const AxisWalk::Tap& row : rows.taps) {
    for (const AxisWalk::Tap& column : columns.taps)
      taps.push_back(row.weight * problem_.columns.kernel + column.weight);
  }
  Dims layout = taps;
  layout.insert(layout.end(),
                {problem_.made, problem_.groups, lanes_, panels_[0].width});
  return PackedWeights(kernel, std::move(layout), [&] {
    const Tensor dense = Dense("Conv", kernel);
    return is_packed_if_dense ? dense : PackTaps(dense, taps);
  });
}

Tensor Panels::PackTaps(const Tensor& kernel, const Dims& taps) const {
  const int64_t depth = std::ssize(taps) * steps_;
  Tensor packed = Allocate("Conv", {kernel.dtype(), {depth, total_width_}});
  const int64_t tap_bytes = kernel.shape()[-2] * kernel.shape()[-1] * bytes_;
  const int64_t grain = kGrain / (depth * panels_[0].width) + 1;
  ParallelForEach(std::ssize(panels_), grain, [&](int64_t i) {
    const Panel& panel = panels_[i];
    char* to = Host(packed).data() + depth * panel.packed_first * bytes_;
    for (const int64_t tap : taps) {
      PackTap(Host(kernel).data() + tap * tap_bytes, panel, to);
      to += steps_ * panel.width * bytes_;
    }
  });
  return packed;
}

void Panels::PackRows(const void* from, int64_t rows, const Panel& panel,
                      void* to) const {
  if (panel.columns < panel.width)
    std::memset(to, 0, rows * panel.width * bytes_);
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * panel.width * bytes_,
                static_cast<const char*>(from) +
                    (row * targets_ + panel.first) * bytes_,
                panel.columns * bytes_);
  }
}

void Panels::PackTap(const char* weights, const Panel& panel, char* to) const {
  if (form_ == PatchForm::kDepthwise ||
      (form_ == PatchForm::kOuter && !backward_))
    return PackRows(weights, steps_, panel, to);
  if (panel.columns < panel.width)
    std::memset(to, 0, steps_ * panel.width * bytes_);
  const DType dtype = problem_.parts[kConvKernel].dtype();
  const auto transpose = Kernels().vector.transpose[IndexOf(dtype)];
  const int64_t outputs = problem_.groups * problem_.group_outputs;
  weights += bytes_ * (backward_ ? panel.first % group_targets_ * outputs +
                                       panel.source_first
                                 : panel.first);
  if (form_ == PatchForm::kOuter)
    return transpose(steps_, panel.columns, weights, outputs, to, panel.width);
  for (int64_t source = 0; source < group_sources_; source += lanes_) {
    const int64_t count = std::min(lanes_, group_sources_ - source);
    if (backward_) {
      for (int64_t j = 0; j < panel.columns; ++j) {
        std::memcpy(to + j * lanes_ * bytes_,
                    weights + (j * outputs + source) * bytes_, count * bytes_);
      }
    } else {
      transpose(panel.columns, count, weights + source * outputs * bytes_,
                outputs, to, lanes_);
    }
    to += panel.width * bytes_;
  }
}

}  // namespace tapeflow::internal::cpu
