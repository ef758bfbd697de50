// All three parts of a convolution are products of the image's patches, read in
// place, with panels: of the weights for an output or an input, and of the
// output for the weights.

#include "src/backends/cpu/kernels/nn/convolution.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/nn/convolution_panels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/kept_weights.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/backends/cpu/simd/nn/convolution_kernels.h"

namespace tapeflow::internal::cpu {
namespace {

// The least work worth a thread, in multiply-adds.
constexpr double kConvWorkPerThread = 1 << 19;
// So many rows of a panel stay in the cache while a band goes by.
constexpr int64_t kMaxDepth = 320;
// More weights than this do not stay in a core's cache from band to band.
constexpr int64_t kMaxCachedWeightBytes = 512 << 10;
// A panel that fewer rows read is not worth packing.
constexpr int64_t kMinRowsToPack = 64;

// One thread's work. The panels are divided only when the bands are too few.
struct ConvTask {
  int64_t part;  // Tasks of one part have the same bands.
  int64_t first_band;
  int64_t end_band;
  absl::Span<const Panel> panels;
};

template <class T>
class Convolver {
 public:
  explicit Convolver(const ConvProblem& problem,
                     const ConvEpilogue* epilogue = nullptr)
      : p_(problem),
        epilogue_(epilogue),
        source_(p_.parts[p_.made == kConvInput ? kConvOutput : kConvInput]) {}

  // False only if the result has no NaN that is still to be looked into.
  bool Run() const {
    if (p_.made == kConvInput) return MakeInput();
    if (p_.made == kConvOutput)
      return ApplyWeights(AxisWalk::Forward(p_.rows),
                          AxisWalk::Forward(p_.columns));
    if (IsBetterSwapped()) {
      MakeKernelSwapped();
    } else if (!MakeKernelIfSparse(p_)) {
      MakeKernel();
    }
    const Tensor& kernel = p_.parts[kConvKernel];
    return Kernels().vector.has_nan[kType](kernel.size(), Data<T>(kernel));
  }

 private:
  static constexpr int kType = IndexOf(kDTypeOf<T>);

  Tensor Scratch(const Shape& shape) const {
    return Allocate("Conv", {kDTypeOf<T>, shape});
  }

  int64_t ThreadsFor(const AxisWalk& rows, const AxisWalk& columns) const {
    // A depthwise product loads both factors of each term.
    const double cost = panels_.form() == PatchForm::kDepthwise ? 4 : 1;
    const double work =
        cost *
        static_cast<double>(source_.shape()[0] * rows.count * columns.count) *
        static_cast<double>(std::ssize(rows.taps) * std::ssize(columns.taps) *
                            panels_.steps() * panels_.total_width());
    return static_cast<int64_t>(
        std::clamp<double>(work / kConvWorkPerThread, 1, AvailableThreads()));
  }

  std::vector<ConvTask> Partition(const Bands& bands, int64_t threads) const {
    const int64_t panels = std::ssize(panels_.all());
    const bool has_few_bands =
        bands.size() < 4 * threads && bands.size() % threads != 0;
    const int64_t slices = has_few_bands ? std::min(threads, panels) : 1;
    const int64_t parts = std::min(threads / slices, bands.size());
    std::vector<ConvTask> tasks;
    for (int64_t part = 0; part < parts; ++part) {
      for (int64_t slice = 0; slice < slices; ++slice) {
        tasks.push_back(
            {part, part * bands.size() / parts,
             (part + 1) * bands.size() / parts,
             absl::MakeConstSpan(
                 panels_.all().data() + slice * panels / slices,
                 panels_.all().data() + (slice + 1) * panels / slices)});
      }
    }
    return tasks;
  }

  // The product, in slices of its depth. Each slice fetches the next, if that
  // is before `fetch_end`.
  bool Multiply(PatchProduct<T> product, const T* fetch_end = nullptr) const {
    const auto loop = loops_.multiply[static_cast<int>(panels_.form())];
    int64_t left = product.depth;
    const int64_t most = CeilDivide(left, CeilDivide(left, kMaxDepth));
    bool has_nan = false;
    for (; left > 0; left -= product.depth) {
      product.depth = std::min(most, left);
      const T* next = product.b + product.depth * product.b_stride;
      product.lookahead = fetch_end == nullptr
                              ? 0
                              : std::min(next - product.b, fetch_end - next);
      has_nan = loop(product);
      product.depth_offsets += product.depth;
      product.b = next;
      product.accumulate = true;
    }
    return has_nan;
  }

  bool ApplyWeights(const AxisWalk& rows, const AxisWalk& columns) const {
    const int64_t threads = ThreadsFor(rows, columns);
    // Threads that share a band do not read the same weights, which matters
    // if those are large. But they need equal shares of the panels.
    const int64_t num_panels = std::ssize(panels_.all());
    const bool shares_panels =
        panels_.form() != PatchForm::kDepthwise &&
        (num_panels >= 4 * threads ||
         panels_.total_width() % (threads * panels_.all()[0].width) == 0);
    const Bands bands(source_, rows, columns, panels_.targets(),
                      {.slack = panels_.slack(),
                       .least_bands = shares_panels ? 1 : threads,
                       .splits = panels_.form() == PatchForm::kDepthwise});
    const std::vector<int64_t> taps = panels_.StepOffsets(bands);
    std::vector<int64_t> inner_taps;
    if (bands.splits()) inner_taps = panels_.StepOffsets(bands, /*inner=*/true);
    const int64_t depth = std::ssize(taps);
    const Tensor weights = panels_.PackWeights(rows, columns);
    std::atomic<bool> has_nan = false;
    const std::vector<ConvTask> tasks = Partition(bands, threads);
    const bool finishes_bands =
        epilogue_ != nullptr && tasks[0].panels.size() == panels_.all().size();
    const bool is_large =
        weights.size() * SizeOf(weights.dtype()) > kMaxCachedWeightBytes;
    ParallelForEach(std::ssize(tasks), 1, [&](int64_t number) {
      const ConvTask& task = tasks[number];
      const Panel& last = task.panels.back();
      const T* weights_end =
          Data<T>(weights) + depth * (last.packed_first + last.width);
      Bands::Reader band(bands);
      for (int64_t i = task.first_band; i < task.end_band; ++i) {
        band.Load(i);
        const bool is_cold = is_large || i == task.first_band;
        bool band_has_nan = false;
        for (const bool inner : {true, false}) {
          const int64_t first = inner ? 0 : band.inner_pixels();
          const int64_t end = inner ? band.inner_pixels() : band.pixels();
          if (first == end) continue;
          for (const Panel& panel : task.panels) {
            band_has_nan |=
                Multiply({.rows = end - first,
                          .depth = depth,
                          .columns = panel.columns,
                          .a = band.source<T>(inner) + panel.source_first,
                          .row_offsets = band.source_offsets() + first,
                          .depth_offsets = (inner ? inner_taps : taps).data(),
                          .b = Data<T>(weights) + depth * panel.packed_first,
                          .b_stride = panel.width,
                          .c = Data<T>(p_.parts[p_.made]) +
                               band.target_start() + panel.first,
                          .c_offsets = band.target_offsets() + first,
                          .accumulate = false},
                         is_cold ? weights_end : nullptr);
          }
        }
        if (finishes_bands) {
          Finish(band.target_start() / panels_.targets(), band.pixels(),
                 band_has_nan);
        } else if (band_has_nan) {
          has_nan = true;
        }
      }
    });
    if (epilogue_ == nullptr || finishes_bands) return has_nan;
    ParallelFor(p_.parts[kConvOutput].size() / panels_.targets(),
                kGrain / panels_.targets() + 1,
                [&](int64_t first, int64_t end) {
                  Finish(first, end - first, has_nan);
                });
    return false;
  }

  void Finish(int64_t first_pixel, int64_t pixels, bool may_have_nan) const {
    if (may_have_nan)
      RecomputeNans(p_, first_pixel * panels_.targets(),
                    pixels * panels_.targets());
    (*epilogue_)(first_pixel, pixels);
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
  void MakeKernel() const {
    const AxisWalk rows = AxisWalk::Forward(p_.rows);
    const AxisWalk columns = AxisWalk::Forward(p_.columns);
    const Tensor& kernel = p_.parts[kConvKernel];
    const Bands bands(source_, rows, columns, panels_.targets(),
                      {.slack = panels_.slack()});
    const std::vector<int64_t> taps = panels_.StepOffsets(bands);
    std::vector<int64_t> kernel_rows(taps.size());
    for (int64_t i = 0; i < std::ssize(taps); ++i)
      kernel_rows[i] = i * panels_.targets();
    const std::vector<ConvTask> tasks =
        Partition(bands, ThreadsFor(rows, columns));
    const int64_t parts = tasks.back().part + 1;
    const Tensor sums = parts == 1 ? kernel : Scratch({parts, kernel.size()});
    ParallelForEach(std::ssize(tasks), 1, [&](int64_t number) {
      const ConvTask& task = tasks[number];
      Bands::Reader band(bands);
      Tensor packed;
      for (int64_t i = task.first_band; i < task.end_band; ++i) {
        band.Load(i);
        const T* y = Data<T>(p_.parts[kConvOutput]) + band.target_start();
        for (const Panel& panel : task.panels) {
          const bool packs = panel.columns < panel.width ||
                             (panel.width < panels_.targets() &&
                              std::ssize(taps) >= kMinRowsToPack);
          if (packs) {
            if (!packed.defined())
              packed = Scratch({bands.max_pixels(), panels_.all()[0].width});
            panels_.PackRows(y, band.pixels(), panel, Data<T>(packed));
          }
          Multiply(
              {.rows = std::ssize(taps),
               .depth = band.pixels(),
               .columns = panel.columns,
               .a = band.source<T>() + panel.source_first,
               .row_offsets = taps.data(),
               .depth_offsets = band.source_offsets(),
               .b = packs ? Data<T>(packed) : y + panel.first,
               .b_stride = packs ? panel.width : panels_.targets(),
               .c = Data<T>(sums) + task.part * kernel.size() + panel.first,
               .c_offsets = kernel_rows.data(),
               .accumulate = i > task.first_band});
        }
      }
    });
    if (parts > 1)
      Kernels().vector.sum[kType](1, parts, kernel.size(), Data<T>(sums),
                                  Data<T>(kernel));
  }

  // Whether the inputs would fill the lanes much better than the outputs.
  bool IsBetterSwapped() const {
    return p_.rows.stride == 1 && p_.columns.stride == 1 &&
           2 * p_.group_outputs <= std::min(p_.group_inputs, loops_.lanes);
  }

  // With a stride of 1, the input and the output can trade places. That flips
  // the kernel and swaps its channels.
  void MakeKernelSwapped() const {
    const Tensor& kernel = p_.parts[kConvKernel];
    ConvProblem swapped = p_;
    swapped.parts = {p_.parts[kConvOutput], Scratch({kernel.size()}), source_};
    std::swap(swapped.group_inputs, swapped.group_outputs);
    for (ConvAxis* axis : {&swapped.rows, &swapped.columns}) {
      std::swap(axis->input, axis->output);
      axis->padding = (axis->kernel - 1) * axis->dilation - axis->padding;
    }
    Convolver(swapped).MakeKernel();
    const int64_t inputs = p_.groups * p_.group_inputs;
    const int64_t tap_size = inputs * p_.group_outputs;
    const T* from = Data<T>(swapped.parts[kConvKernel]);
    for (int64_t tap = kernel.size() / tap_size; tap-- > 0; from += tap_size) {
      for (int64_t group = 0; group < p_.groups; ++group) {
        Kernels().vector.transpose[kType](
            p_.group_inputs, p_.group_outputs, from + group * p_.group_inputs,
            inputs, Data<T>(kernel) + tap * tap_size + group * p_.group_outputs,
            panels_.targets());
      }
    }
  }

  const ConvProblem& p_;
  const ConvEpilogue* epilogue_;
  const Tensor& source_;  // The part whose patches are read.
  const ConvolutionLoops<T>& loops_ = *Kernels().convolution;
  Panels panels_{p_, loops_.lanes, loops_.max_vectors};
};

void RunConvolution(const OpCall& call, const ConvEpilogue* epilogue) {
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0 || call.input(0).size() == 0 ||
      call.input(1).size() == 0) {
    FillWithZeros(out);
    if (epilogue != nullptr) (*epilogue)(0, out.size() / out.shape()[-1]);
    return;
  }
  const ConvPart made = PartMadeBy(call.op);
  std::array<Tensor, 3> parts;
  parts[made] = out;
  for (const int i : {0, 1}) {
    const Tensor& part = call.input(i);
    parts[PartTaken(made, i)] =
        IsKept(part) && PartTaken(made, i) == kConvKernel
            ? part
            : Dense(call.op.name, part);
  }
  const auto settings = AttributesOf<ConvSettings>(call);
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
  const bool may_have_nan = VisitFloating(out.dtype(), [&]<class T>(T) {
    return Convolver<T>(problem, epilogue).Run();
  });
  if (may_have_nan) RecomputeNans(problem, 0, out.size());
}

void ConvolutionKernel(const OpCall& call) { RunConvolution(call, nullptr); }

}  // namespace

void ConvolveThen(const OpCall& call, ConvEpilogue epilogue) {
  RunConvolution(call, &epilogue);
}

void AddConvolutionKernels(KernelRegistry& kernels) {
  for (const OpDef& op : kConvolutionOps) kernels.Add(op, ConvolutionKernel);
}

}  // namespace tapeflow::internal::cpu
