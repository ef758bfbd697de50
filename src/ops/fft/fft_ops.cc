#include "src/ops/fft/fft_ops.h"

#include "src/ops/batching.h"
#include "src/ops/checks.h"

namespace tapeflow::internal {
namespace {

TensorType InferFft(const OpCall& call, int /*output*/) {
  const char* const op = call.op.name;
  const Tensor& x = call.input(0);
  const fft::Transform transform = FftOf(call.op, call.attributes);
  if (transform.input_parts() == 1) {
    CheckFloating(op, x);
  } else if (!IsComplex(x.dtype())) {
    Fail(op, "needs complex64 or complex128, got ", x.type());
  }
  Dims dims = DimsOf(x.shape());
  int64_t& size =
      dims[CheckedAxis(call, AttributesOf<FftAttributes>(call).axis)];
  if (size != kUnknownDim || transform.length != kUnknownDim) {
    fft::CheckedLength(op, transform.length);
    if (!MayEqual(size, transform.input_size())) {
      Fail(op, "a length of ", transform.length, " needs an axis of size ",
           transform.input_size(), ", got ", size);
    }
    size = transform.output_size();
  }
  return {transform.output_parts() == 1 ? RealDTypeOf(x.dtype())
                                        : ComplexDTypeOf(x.dtype()),
          Shape(dims, op)};
}

constexpr OpDef FftOpDef(const char* name) {
  return {.name = name,
          .infer = InferFft,
          .batch = BatchAlongAxes,
          .linearity = Linearity::kLinear,
          .may_fail = false,
          .takes_complex = true};
}

}  // namespace

constinit const Schema<FftAttributes> kFft(FftOpDef("Fft"));
constinit const Schema<FftAttributes> kIfft(FftOpDef("Ifft"));
constinit const Schema<RealFftAttributes> kRfft(FftOpDef("Rfft"));
constinit const Schema<RealFftAttributes> kIrfft(FftOpDef("Irfft"));

fft::Transform FftOf(const OpDef& op, Attributes attributes) {
  using enum fft::Kind;
  const auto [axis, length, scale] = FromList<FftAttributes>(attributes);
  if (&op == &kFft || &op == &kIfft)
    return {&op == &kFft ? kForward : kInverse, length, scale};
  return {&op == &kRfft ? kFromReal : kToReal, length, scale,
          FromList<RealFftAttributes>(attributes).pair_scale};
}

Tensor ApplyFft(const fft::Transform& transform, const Tensor& x,
                int64_t axis) {
  const FftAttributes common = {axis, transform.length, transform.scale};
  if (!transform.is_real())
    return Apply(transform.is_inverse() ? kIfft : kFft, {&x}, common);
  return Apply(transform.is_inverse() ? kIrfft : kRfft, {&x},
               {common, transform.pair_scale});
}

}  // namespace tapeflow::internal
