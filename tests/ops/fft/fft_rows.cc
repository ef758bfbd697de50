#include <cmath>
#include <complex>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/fft/naive_transform.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::fft_rows {
namespace {

using fft_testing::Signal;

// The table's tensors are real, so a complex one is a list of its two parts.
Tensor Whole(const Tensors& parts) {
  return parts.size() == 1 ? parts[0] : MakeComplex(parts[0], parts[1]);
}

Tensors Parts(const Tensor& z) {
  return internal::IsComplex(z.dtype()) ? Tensors{RealPart(z), ImagPart(z)}
                                        : Tensors{z};
}

// What one of the four functions does along an axis.
struct Definition {
  bool inverse = false;
  bool real = false;
  FftOptions options = {};
};

Arrays Transformed(const Definition& how, const Arrays& x) {
  const FftOptions& options = how.options;
  const int64_t rank = std::ssize(x[0].shape);
  const int64_t axis = (options.axis + rank) % rank;
  const int64_t size = x[0].shape[axis];
  const bool from_half = how.real && how.inverse;
  const int64_t n = options.length.value_or(from_half ? 2 * size - 2 : size);
  const int64_t count = how.real && !how.inverse ? n / 2 + 1 : n;
  const FftNorm divides = how.inverse ? FftNorm::kBackward : FftNorm::kForward;
  const double divisor = options.norm == FftNorm::kOrtho ? std::sqrt(n)
                         : options.norm == divides       ? n
                                                         : 1;
  const fft_testing::NaiveTransform naive(n, how.inverse ? 1 : -1);
  // By linearity, each part of the output is a sum over those of the input.
  const auto term = [&](size_t from, size_t to) {
    return MapLanes(x[from], axis, count, [&](const Numbers& lane) {
      Signal z;
      for (const double part : lane)
        z.emplace_back(from == 0 ? part : 0, from == 1 ? part : 0);
      if (from_half) z = fft_testing::Mirrored(z, n);
      Numbers y(count);
      for (int64_t k = 0; k < count; ++k) {
        const std::complex<double> sum = naive(z, k) / divisor;
        y[k] = to == 0 ? sum.real() : sum.imag();
      }
      return y;
    });
  };
  Arrays y;
  for (size_t to = 0; to < (from_half ? 1U : 2U); ++to) {
    y.push_back(term(0, to));
    if (x.size() == 1) continue;
    y.back() = MapElements({y.back(), term(1, to)}, [](const double* terms) {
      return terms[0] + terms[1];
    });
  }
  return y;
}

// The input has `parts` parts, and `steps` are done in turn.
OpCase Row(std::string name, Tensor (*op)(const Tensor&), int parts,
           const std::vector<Definition>& steps,
           const std::vector<Sizes>& sizes) {
  std::vector<Shapes> shapes;
  shapes.reserve(sizes.size());
  for (const Sizes& shape : sizes) shapes.emplace_back(parts, shape);
  return {.name = std::move(name),
          .op = [op](Tensors& x) { return Parts(op(Whole(x))); },
          .reference =
              [steps](Arrays x) {
                for (const Definition& step : steps) x = Transformed(step, x);
                return x;
              },
          .shapes = shapes,
          .inputs = {{-1, 1}},
          .tolerance = 64};
}

OpCase ShiftRow(std::string name, decltype(FftShift)* op, int direction) {
  return {.name = std::move(name),
          .op = [op](Tensors& x) { return op(x[0], {-1}); },
          .reference =
              [direction](const Arrays& x) {
                const int64_t n = x[0].shape[1];
                return MapLanes(x[0], 1, n, [&](const Numbers& lane) {
                  Numbers y(n);
                  for (int64_t j = 0; j < n; ++j)
                    y[(j + n + direction * (n / 2)) % n] = lane[j];
                  return y;
                });
              },
          .shapes = {{{2, 5}}, {{1, 4}}, {{2, 0}}}};
}

constexpr FftOptions kCut = {.length = 5, .axis = 0, .norm = FftNorm::kOrtho};
constexpr FftOptions kPadded = {.length = 6, .norm = FftNorm::kForward};

OpCases Rows() {
  using X = const Tensor&;
  return {
      Row("Fft", [](X z) { return Fft(z); }, 2, {{}},
          {{1}, {2, 6}, {0, 3}, {4200, 4}}),
      Row("Fft of reals", [](X x) { return Fft(x, kCut); }, 1,
          {{.options = kCut}}, {{7, 2}}),
      Row("Ifft", [](X z) { return Ifft(z, kCut); }, 2,
          {{.inverse = true, .options = kCut}}, {{6, 3}}),
      Row("Ifft of reals", [](X x) { return Ifft(x, kPadded); }, 1,
          {{.inverse = true, .options = kPadded}}, {{2, 4}, {0}}),
      Row("Rfft", [](X x) { return Rfft(x); }, 1, {{.real = true}},
          {{1}, {2}, {2, 7}, {3, 8}, {0, 4}}),
      Row("Irfft", [](X z) { return Irfft(z); }, 2,
          {{.inverse = true, .real = true}}, {{2}, {2, 5}}),
      Row("Irfft of odd length", [](X z) { return Irfft(z, 5, kCut); }, 2,
          {{.inverse = true, .real = true, .options = kCut}}, {{4, 2}, {2}}),
      Row("Rfftn", [](X x) { return Rfftn(x, {2, 0}); }, 1,
          {{.real = true, .options = {.axis = 0}}, {}}, {{4, 2, 3}}),
      Row("Irfftn", [](X z) { return Irfftn(z); }, 2,
          {{.inverse = true, .options = {.axis = 0}},
           {.inverse = true, .real = true}},
          {{3, 3}}),
      ShiftRow("FftShift", FftShift, 1),
      ShiftRow("IfftShift", IfftShift, -1)};
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::fft_rows
