// Fourier transforms, windows and mel filters. A signal has its real part, and
// any imaginary part, along its last axis.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/arithmetic.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/complex.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/fft.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

// The input as real or complex numbers, without its last axis.
Tensor SignalOf(const Node& node) {
  const Tensor& x = node.Input(0);
  if (x.rank() < 2 || x.shape()[-1] < 1 || x.shape()[-1] > 2)
    node.Reject("needs a last axis of size 1 or 2, got shape ", x.shape());
  const std::vector<Tensor> parts = Unstack(InComputedDType(x), -1);
  return parts.size() == 1 ? parts[0] : MakeComplex(parts[0], parts[1]);
}

void OutputSignal(Node& node, const Tensor& z) {
  const Tensor parts = IsComplex(z.dtype())
                           ? Stack({RealPart(z), ImagPart(z)}, -1)
                           : ExpandDims(z, -1);
  node.Output(Cast(parts, node.Input(0).dtype()));
}

Tensor SpectrumOf(const Node& node, const Tensor& signal, bool is_onesided,
                  const FftOptions& options) {
  if (!is_onesided) return Fft(signal, options);
  if (IsComplex(signal.dtype())) node.Reject("onesided=1 needs a real signal");
  return Rfft(signal, options);
}

// Ifft, but by conjugation, which rounds as NumPy does. ONNX's tests expect
// NumPy's rounding error of 1.9e-7 where the exact result is 0.
Tensor InverseDft(const Tensor& spectrum, FftOptions options) {
  options.norm = FftNorm::kForward;
  return Conj(Fft(Conj(spectrum), options));
}

void RunDft(Node& node) {
  const Tensor signal = SignalOf(node);
  const int64_t axis = node.opset() < 20  ? node.Int("axis", 1)
                       : node.HasInput(2) ? node.KnownInt(2)
                                          : -2;
  FftOptions options = {.axis =
                            NormalizeAxis("axis", axis, node.Input(0).shape())};
  if (node.HasInput(1)) options.length = node.KnownInt(1);
  const bool is_onesided = node.Flag("onesided");
  OutputSignal(node, !node.Flag("inverse")
                         ? SpectrumOf(node, signal, is_onesided, options)
                     : is_onesided ? Irfft(signal, options)
                                   : InverseDft(signal, options));
}

void RunStft(Node& node) {
  // PyTorch leaves out the last axis of a real signal.
  const Tensor signal = node.Input(0).rank() == 2
                            ? InComputedDType(node.Input(0))
                            : SignalOf(node);
  const Tensor window = node.OptionalInput(2);
  const int64_t samples = signal.shape()[-1];
  const int64_t hop = node.KnownInt(1);
  const int64_t length = node.HasInput(3)   ? node.KnownInt(3)
                         : window.defined() ? window.size()
                                            : samples;
  if (hop < 1 || length < 1 || length > samples) {
    node.Reject("a signal of ", samples, " samples has no frames of ", length,
                " that are ", hop, " apart");
  }
  const Tensor starts = Arange((samples - length) / hop + 1) * hop;
  // In float32 a quiet bin often cancels to exactly 0, and models that take its
  // phase as atan(im / re) would get NaN.
  const DType wide =
      IsComplex(signal.dtype()) ? DType::kComplex128 : DType::kFloat64;
  Tensor frames =
      Gather(Cast(signal, wide), ExpandDims(starts, 1) + Arange(length), -1);
  if (window.defined())
    frames *= Cast(Reshape(window, {length}), frames.dtype());
  OutputSignal(node, SpectrumOf(node, frames, node.Flag("onesided", true), {}));
}

void OutputAsAsked(Node& node, const Tensor& values) {
  const ElementType type = node.Type("output_datatype", ElementType::kFloat32);
  node.Output({Cast(values, DTypeOf(type)), type});
}

// a₀ - a₁ cos θ + a₂ cos 2θ, as θ goes once around.
void OutputCosineWindow(Node& node, double a0, double a1, double a2) {
  const int64_t size = node.KnownInt(0);
  if (size < 0) node.Reject("the size must not be negative, got ", size);
  const int64_t period = node.Flag("periodic", true) ? size : size - 1;
  const Tensor angle =
      Cast(Arange(size), DType::kFloat64) * (2 * std::numbers::pi) / period;
  OutputAsAsked(node, a0 - a1 * Cos(angle) + a2 * Cos(2 * angle));
}

void RunHannWindow(Node& node) { OutputCosineWindow(node, 0.5, 0.5, 0); }
void RunHammingWindow(Node& node) {
  OutputCosineWindow(node, 25.0 / 46, 21.0 / 46, 0);
}
void RunBlackmanWindow(Node& node) {
  OutputCosineWindow(node, 0.42, 0.5, 0.08);
}

// Column i is a triangle that rises from edge i to edge i + 1, and falls to
// edge i + 2. The edges are evenly spaced in mels, and rounded down to bins.
void RunMelWeightMatrix(Node& node) {
  const int64_t bands = node.KnownInt(0);
  const int64_t length = node.KnownInt(1);
  const int64_t rate = node.KnownInt(2);
  if (std::min({bands, length, rate}) < 1 || std::max(bands, length) > 1 << 30)
    node.Reject("needs positive sizes and a positive sample rate");
  const auto log_mel = [&](size_t i) {
    return std::log1p(node.KnownFloat(i) / 700);
  };
  const double spacing =
      (log_mel(4) - log_mel(3)) / static_cast<double>(bands + 2);
  const Tensor hertz =
      700 *
      (Exp(log_mel(3) + spacing * Cast(Arange(bands + 2), DType::kFloat64)) -
       1);
  const Tensor edges = Floor(hertz * (length + 1) / rate);
  const Tensor left = Slice(edges, 0, 0, bands);
  const Tensor peak = Slice(edges, 0, 1, bands + 1);
  const Tensor right = Slice(edges, 0, 2, bands + 2);
  const Tensor bin =
      ExpandDims(Cast(Arange(length / 2 + 1), DType::kFloat64), 1);
  const Tensor slope = Where(bin < peak, (bin - left) / (peak - left),
                             (right - bin) / (right - peak));
  OutputAsAsked(node, Where(bin == peak, 1, Relu(slope)));
}

constexpr Operator kSignalOperators[] = {
    {"DFT", 17, RunDft, "input !dft_length", "axis inverse onesided"},
    {"DFT", 20, RunDft, "input !dft_length !axis", "inverse onesided"},
    {"STFT", 17, RunStft, "signal !frame_step ~window !frame_length",
     "onesided"},
    {"HannWindow", 17, RunHannWindow, "!size", "periodic output_datatype"},
    {"HammingWindow", 17, RunHammingWindow, "!size",
     "periodic output_datatype"},
    {"BlackmanWindow", 17, RunBlackmanWindow, "!size",
     "periodic output_datatype"},
    {"MelWeightMatrix", 17, RunMelWeightMatrix,
     "!num_mel_bins !dft_length !sample_rate !lower_edge_hertz "
     "!upper_edge_hertz",
     "output_datatype"},
};

}  // namespace

Operators SignalOperators() { return kSignalOperators; }

}  // namespace tapeflow::internal::onnx
