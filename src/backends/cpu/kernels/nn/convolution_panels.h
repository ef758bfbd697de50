// How a convolution cuts its channels into panels that fit the registers, and
// lays out the weights for them. The sources are the channels of the part whose
// patches are read: the output if the input is made, and otherwise the input.
// The targets are the channels of the other of the two.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_PANELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_PANELS_H_

#include <cstdint>
#include <vector>

#include "src/backends/cpu/kernels/nn/convolution.h"
#include "src/backends/cpu/simd/nn/convolution_kernels.h"

namespace tapeflow::internal::cpu {

// Some targets that are made together.
struct Panel {
  int64_t first;
  int64_t columns;
  int64_t width;         // Of a packed row, in whole vectors.
  int64_t source_first;  // The first source that they read.
  int64_t packed_first;  // The widths of the panels before it.
};

class Panels {
 public:
  Panels(const ConvProblem& problem, int64_t lanes, int64_t max_vectors);

  PatchForm form() const { return form_; }
  const std::vector<Panel>& all() const { return panels_; }
  int64_t targets() const { return targets_; }
  int64_t steps() const { return steps_; }
  int64_t total_width() const { return total_width_; }
  // How far past a pixel's sources a vector may reach.
  int64_t slack() const;
  // The offset of each step along the depth from a pixel of `bands`.
  std::vector<int64_t> StepOffsets(const Bands& bands,
                                   bool inner = false) const;

  // The weights of these taps, a panel after another, with a row for each step.
  Tensor PackWeights(const AxisWalk& rows, const AxisWalk& columns) const;
  // Copies the panel's columns of `rows` rows that have all the targets.
  void PackRows(const void* from, int64_t rows, const Panel& panel,
                void* to) const;

 private:
  Tensor PackTaps(const Tensor& kernel, const Dims& taps) const;
  void PackTap(const char* weights, const Panel& panel, char* to) const;

  const ConvProblem& problem_;
  bool backward_;
  int64_t bytes_;  // Of an element.
  int64_t lanes_;
  int64_t group_sources_;
  int64_t group_targets_;
  int64_t targets_;
  PatchForm form_ = PatchForm::kOuter;
  int64_t steps_;  // For each tap.
  std::vector<Panel> panels_;
  int64_t total_width_ = 0;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_CONVOLUTION_PANELS_H_
