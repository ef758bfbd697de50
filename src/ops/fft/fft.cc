#include "tapeflow/ops/fft.h"

#include <cmath>
#include <cstddef>
#include <optional>
#include <string_view>

#include "src/core/variable_handle.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/composite.h"
#include "src/ops/fft/fft_ops.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/fft/transform.h"
#include "tapeflow/ops/complex.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal::fft {
namespace {

void CheckInput(const char* op, Kind kind, const Tensor& x) {
  if (IsComplex(x.dtype()) && kind == Kind::kFromReal) {
    Fail(op, "needs a real signal, got ", x.type(),
         "; take its RealPart, or use the complex transform");
  }
  if (!IsComplex(x.dtype()) && !IsFloating(x.dtype())) {
    Fail(op, "needs a floating or complex dtype, got ", x.type(),
         "; Cast it first");
  }
}

Tensor AsComplex(const Tensor& x) { return Cast(x, ComplexDTypeOf(x.dtype())); }

// `x` cut, or padded with zeros, at the end of `axis`.
Tensor Fitted(const Tensor& x, int64_t axis, int64_t wanted) {
  const int64_t size = x.shape()[axis];
  if (size == wanted) return x;
  return size > wanted || size == kUnknownDim
             ? SliceCount(x, axis, 0, 1, wanted)
             : Unslice(x, axis, 0, 1, wanted);
}

// Fft or Ifft of a real signal. Half of the spectrum is computed and the rest
// mirrors it, which is faster and makes the symmetry exact.
Tensor MirroredSpectrum(Transform transform, const Tensor& x, int64_t axis) {
  const bool inverse = transform.is_inverse();
  transform.kind = Kind::kFromReal;
  Tensor half = ApplyFft(transform, x, axis);
  const int64_t pairs = (transform.length - 1) / 2;
  if (pairs == 0) return half;
  auto [re, im] = PartsOf(half);
  // The inverse is the conjugate. A negation would turn 0 into -0.
  if (inverse) im = 0 - im;
  const auto mirrored = [&](const Tensor& part) {
    return SliceCount(part, axis, pairs, -1, pairs);
  };
  return MakeComplex(Concat({re, mirrored(re)}, axis),
                     Concat({im, -mirrored(im)}, axis));
}

Tensor AlongAxis(const char* op, Kind kind, const Tensor& x,
                 const FftOptions& options) {
  CheckInput(op, kind, x);
  const int64_t axis = NormalizeAxis(op, options.axis, x.shape());
  return Composite(x, [&](const Tensor& x) {
    const int64_t size = x.shape()[axis];
    const bool is_known = size != kUnknownDim || options.length;
    const Transform transform = is_known
                                    ? ChooseTransform(op, kind, size, options)
                                    : Transform{kind, kUnknownDim};
    const Tensor input = is_known ? Fitted(x, axis, transform.input_size()) : x;
    if (IsComplex(x.dtype()) || kind == Kind::kFromReal)
      return ApplyFft(transform, input, axis);
    return is_known && !transform.is_real()
               ? MirroredSpectrum(transform, input, axis)
               : ApplyFft(transform, AsComplex(input), axis);
  });
}

// The last axis that is listed has a transform of `kind`, and the others have
// complex ones. It goes first, unless its result is real.
Tensor AlongAxes(const char* op, Kind kind, const Tensor& x,
                 absl::Span<const int64_t> listed, const FftnOptions& options) {
  CheckInput(op, kind, x);
  const Dims sorted = NormalizeAxes(op, listed, x.shape());
  const absl::Span<const int64_t> axes =
      listed == kAllAxes ? absl::MakeConstSpan(sorted) : listed;
  if (!options.lengths.empty() && options.lengths.size() != axes.size()) {
    Fail(op, "needs a length for each of the axes ", Listed{axes}, ", got ",
         Listed{options.lengths});
  }
  const Transform last = {kind, 0};
  if (axes.empty()) {
    if (last.is_real()) Fail(op, "needs at least one axis");
    return AsComplex(Snapshot(x));
  }
  const Kind of_others = last.is_inverse() ? Kind::kInverse : Kind::kForward;
  Tensor y = x;
  for (size_t step = 0; step < axes.size(); ++step) {
    const size_t i = kind == Kind::kToReal ? step : axes.size() - 1 - step;
    FftOptions of_axis = {.axis = axes[i], .norm = options.norm};
    if (!options.lengths.empty()) of_axis.length = options.lengths[i];
    y = AlongAxis(op, i + 1 == axes.size() ? kind : of_others, y, of_axis);
  }
  return y;
}

// The whole numbers from `first` up to `last`, over n × spacing.
Tensor Frequencies(const char* op, int64_t first, int64_t last, int64_t n,
                   double spacing, DType dtype) {
  if (spacing == 0 || !std::isfinite(spacing))
    Fail(op, "the spacing must be finite and not 0, got ", spacing);
  if (!IsValid(dtype) || !IsFloating(dtype))
    Fail(op, "needs a floating dtype, such as float32 or float64, got ", dtype);
  return Cast(Cast(Arange(first, last + 1), DType::kFloat64) /
                  (static_cast<double>(n) * spacing),
              dtype);
}

Tensor RolledByHalf(const char* op, const Tensor& x,
                    absl::Span<const int64_t> axes, int direction) {
  return Composite(x, [&](const Tensor& x) {
    Tensor y = Snapshot(x);
    for (const int64_t axis : NormalizeAxes(op, axes, x.shape()))
      y = Roll(y, direction * (x.shape()[axis] / 2), axis);
    return y;
  });
}

// C gives the normalisation by its name in NumPy.
FftNorm NormNamed(const char* op, std::string_view name) {
  if (name == "backward") return FftNorm::kBackward;
  if (name == "ortho") return FftNorm::kOrtho;
  if (name == "forward") return FftNorm::kForward;
  Fail(op, R"(attribute 'norm' must be "backward", "ortho" or "forward", )",
       "got \"", name, "\"");
}

struct NamedOptions {
  std::optional<int64_t> length;
  int64_t axis = -1;
  std::string_view norm = "backward";
};

// C's default for a list is kAllAxes.
struct NamedListOptions {
  absl::Span<const int64_t> axes = kAllAxes;
  absl::Span<const int64_t> lengths = kAllAxes;
  std::string_view norm = "backward";
};

// By Kind.
constexpr const char* kNamesForOneAxis[] = {"Fft", "Ifft", "Rfft", "Irfft"};
constexpr const char* kNamesForAxes[] = {"Fftn", "Ifftn", "Rfftn", "Irfftn"};

template <Kind kKind>
void AddFunctionsOfKind(OpRegistry& ops) {
  static constexpr const char* kOne = kNamesForOneAxis[static_cast<int>(kKind)];
  static constexpr const char* kMany = kNamesForAxes[static_cast<int>(kKind)];
  ops.AddFunction(
      kOne, +[](const Tensor& x, NamedOptions named) {
        return AlongAxis(
            kOne, kKind, x,
            {named.length, named.axis, NormNamed(kOne, named.norm)});
      });
  ops.AddFunction(
      kMany, +[](const Tensor& x, NamedListOptions named) {
        return AlongAxes(
            kMany, kKind, x, named.axes,
            {named.lengths == kAllAxes ? Dims() : DimsOf(named.lengths),
             NormNamed(kMany, named.norm)});
      });
}

}  // namespace
}  // namespace internal::fft

namespace internal {

void AddFftOps(OpRegistry& ops) {
  ops.Add({&kFft, &kIfft, &kRfft, &kIrfft});
  fft::AddFunctionsOfKind<fft::Kind::kForward>(ops);
  fft::AddFunctionsOfKind<fft::Kind::kInverse>(ops);
  fft::AddFunctionsOfKind<fft::Kind::kFromReal>(ops);
  fft::AddFunctionsOfKind<fft::Kind::kToReal>(ops);
  ops.AddFunction("FftFrequencies", FftFrequencies,
                  {"n", {"spacing", 1.0}, {"dtype", DType::kFloat32}});
  ops.AddFunction("RfftFrequencies", RfftFrequencies,
                  {"n", {"spacing", 1.0}, {"dtype", DType::kFloat32}});
  ops.AddFunction("FftShift", FftShift, {{"axes", kAllAxes}});
  ops.AddFunction("IfftShift", IfftShift, {{"axes", kAllAxes}});
}

}  // namespace internal

Tensor Fft(const Tensor& x, const FftOptions& options) {
  return internal::fft::AlongAxis("Fft", internal::fft::Kind::kForward, x,
                                  options);
}

Tensor Ifft(const Tensor& z, const FftOptions& options) {
  return internal::fft::AlongAxis("Ifft", internal::fft::Kind::kInverse, z,
                                  options);
}

Tensor Rfft(const Tensor& x, const FftOptions& options) {
  return internal::fft::AlongAxis("Rfft", internal::fft::Kind::kFromReal, x,
                                  options);
}

Tensor Irfft(const Tensor& z, const FftOptions& options) {
  return internal::fft::AlongAxis("Irfft", internal::fft::Kind::kToReal, z,
                                  options);
}

Tensor Irfft(const Tensor& z, int64_t n, const FftOptions& options) {
  return Irfft(z, internal::fft::WithLength("Irfft", options, n));
}

Tensor Fftn(const Tensor& x, absl::Span<const int64_t> axes,
            const FftnOptions& options) {
  return internal::fft::AlongAxes("Fftn", internal::fft::Kind::kForward, x,
                                  axes, options);
}

Tensor Ifftn(const Tensor& z, absl::Span<const int64_t> axes,
             const FftnOptions& options) {
  return internal::fft::AlongAxes("Ifftn", internal::fft::Kind::kInverse, z,
                                  axes, options);
}

Tensor Rfftn(const Tensor& x, absl::Span<const int64_t> axes,
             const FftnOptions& options) {
  return internal::fft::AlongAxes("Rfftn", internal::fft::Kind::kFromReal, x,
                                  axes, options);
}

Tensor Irfftn(const Tensor& z, absl::Span<const int64_t> axes,
              const FftnOptions& options) {
  return internal::fft::AlongAxes("Irfftn", internal::fft::Kind::kToReal, z,
                                  axes, options);
}

Tensor FftFrequencies(int64_t n, double spacing, DType dtype) {
  internal::fft::CheckedLength("FftFrequencies", n);
  return IfftShift(internal::fft::Frequencies("FftFrequencies", -(n / 2),
                                              (n - 1) / 2, n, spacing, dtype));
}

Tensor RfftFrequencies(int64_t n, double spacing, DType dtype) {
  internal::fft::CheckedLength("RfftFrequencies", n);
  return internal::fft::Frequencies("RfftFrequencies", 0, n / 2, n, spacing,
                                    dtype);
}

Tensor FftShift(const Tensor& x, absl::Span<const int64_t> axes) {
  return internal::fft::RolledByHalf("FftShift", x, axes, 1);
}

Tensor IfftShift(const Tensor& x, absl::Span<const int64_t> axes) {
  return internal::fft::RolledByHalf("IfftShift", x, axes, -1);
}

}  // namespace tapeflow
