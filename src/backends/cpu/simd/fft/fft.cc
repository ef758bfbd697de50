// The loops of Fourier transforms. The arithmetic is that of tapeflow/fft/, on
// vectors, so these mostly move numbers into the lanes and out again.

#include <cstdint>
#include <cstring>

#include "src/backends/cpu/simd/fft/complex_lanes.h"
#include "src/backends/cpu/simd/fft/fft_kernels.h"
#include "src/backends/cpu/simd/transpose.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/fft/kinds.h"
#include "tapeflow/fft/mixed_radix.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace fourier {
namespace {

template <class T>
constexpr int kLanes = Vec<T>::kLanes;

// How many lanes `remaining` things fill.
template <class T>
int LanesFor(int64_t remaining) {
  return remaining < kLanes<T> ? static_cast<int>(remaining) : kLanes<T>;
}

template <class T>
Vec<T>* AsVectors(T* work) {
  return reinterpret_cast<Vec<T>*>(work);
}

// These two are not inlined, so that each is compiled once.
template <class T>
[[gnu::flatten, gnu::noinline]] void DecimateLanes(
    const fft::MixedRadixPlan<T>& plan, T* work) {
  fft::Decimate(plan, AsVectors(work));
}

template <class T>
[[gnu::flatten, gnu::noinline]] void TransposeLanes(int64_t rows,
                                                    int64_t columns,
                                                    const T* in, T* out) {
  TransposeTile(rows, columns, in, rows, out, columns);
}

// Copies `size` elements of each of `count` neighbouring columns to vectors.
template <class T>
[[gnu::flatten, gnu::noinline]] void LoadColumns(int64_t size, int parts,
                                                 int count, const T* in,
                                                 int64_t stride, bool swap,
                                                 Vec<T>* to) {
  for (int64_t j = 0; j < size; ++j, in += parts * stride) {
    if (parts == 1) {
      to[j] = count == kLanes<T> ? Vec<T>::Load(in) : Vec<T>::Load(in, count);
    } else {
      const ComplexLanes<T> z = LoadComplex(in, count);
      to[2 * j + (swap ? 1 : 0)] = z.re;
      to[2 * j + (swap ? 0 : 1)] = z.im;
    }
  }
}

template <class T>
void StoreColumns(int64_t size, int parts, int count, const Vec<T>* from,
                  T* out, int64_t stride) {
  for (int64_t j = 0; j < size; ++j, out += parts * stride) {
    if (parts == 2) {
      StoreComplex(ComplexLanes<T>::Load(from, j), out, count);
    } else {
      count == kLanes<T> ? from[j].Store(out) : from[j].Store(out, count);
    }
  }
}

// The same for `count` rows of `size` real numbers.
template <class T>
void LoadRows(int64_t size, int count, const T* in, T* to) {
  if (count == kLanes<T>) return TransposeLanes(size, count, in, to);
  std::memset(to, 0, size * sizeof(Vec<T>));
  for (int lane = 0; lane < count; ++lane) {
    for (int64_t j = 0; j < size; ++j) to[j * kLanes<T> + lane] = *in++;
  }
}

template <class T>
void StoreRows(int64_t size, int count, const T* from, T* out) {
  if (count == kLanes<T>) return TransposeLanes(count, size, from, out);
  for (int lane = 0; lane < count; ++lane) {
    for (int64_t j = 0; j < size; ++j) *out++ = from[j * kLanes<T> + lane];
  }
}

template <class T>
[[gnu::flatten]] void TransformLines(const FftLines<T>& lines, int count,
                                     const T* in, T* out, T* work) {
  const fft::Transform transform = lines.transform;
  Vec<T>* const data = AsVectors(work);
  T* const result = work + fft::WorkSize(transform) * kLanes<T>;
  if (lines.stride == 1) {
    LoadRows(transform.input_size() * transform.input_parts(), count, in, work);
  } else {
    LoadColumns(transform.input_size(), transform.input_parts(), count, in,
                lines.stride, /*swap=*/false, data);
  }
  fft::BeforeForward(transform, lines.unpacking_twiddles, data);
  DecimateLanes(lines.plan, work);
  fft::AfterForward(
      transform, lines.unpacking_twiddles,
      [data, places = lines.plan.places.data()](int64_t k) {
        return ComplexLanes<T>::Load(data, places[k]);
      },
      AsVectors(result));
  if (lines.stride == 1) {
    StoreRows(transform.output_size() * transform.output_parts(), count, result,
              out);
  } else {
    StoreColumns(transform.output_size(), transform.output_parts(), count,
                 AsVectors(result), out, lines.stride);
  }
}

// Each group of rows is one run of `middle`, with a row in each lane.
template <class T>
T* RowGroup(const FourStepPlan<T>& plan, T* middle, int64_t group) {
  return middle + group * plan.column_groups * 2 * kLanes<T> * kLanes<T>;
}

template <class T>
[[gnu::flatten]] void ColumnStep(const FourStepPlan<T>& plan, bool inverse,
                                 int64_t group, const T* in, T* middle,
                                 T* work) {
  constexpr int kWidth = kLanes<T>;
  const int64_t rows = plan.rows();
  const int64_t column = group * kWidth;
  LoadColumns(rows, 2, LanesFor<T>(plan.columns() - column), in + 2 * column,
              plan.columns(), inverse, AsVectors(work));
  DecimateLanes(plan.of_columns, work);
  const int64_t* const places = plan.of_columns.places.data();
  const fft::ComplexOf<T>* const of_group = &plan.group_twiddles[group * rows];
  const T* const of_lanes = plan.lane_twiddles.data();
  for (int64_t first = 0; first < rows; first += kWidth) {
    Vec<T> square[2 * kWidth];
    for (int i = 0; i < kWidth; ++i) {
      // Lanes past the last row repeat it.
      const int64_t k = first + i < rows ? first + i : rows - 1;
      const ComplexLanes<T> twiddle =
          ComplexLanes<T>{Vec<T>::Load(of_lanes + 2 * k * kWidth),
                          Vec<T>::Load(of_lanes + (2 * k + 1) * kWidth)} *
          ComplexLanes<T>::Splat(of_group[k]);
      (ComplexLanes<T>::Load(AsVectors(work), places[k]) * twiddle)
          .Store(square, i);
    }
    T* const to = RowGroup(plan, middle, first / kWidth) + 2 * column * kWidth;
#pragma GCC unroll 1
    for (int part = 0; part < 2; ++part) {
      TransposeSquare(reinterpret_cast<const T*>(square + part), 2 * kWidth,
                      to + part * kWidth, 2 * kWidth);
    }
  }
}

template <class T>
[[gnu::flatten]] void RowStep(const FourStepPlan<T>& plan, bool inverse,
                              int64_t group, T scale, T* middle, T* out) {
  T* const work = RowGroup(plan, middle, group);
  DecimateLanes(plan.of_rows, work);
  const int64_t rows = plan.rows();
  const int count = LanesFor<T>(rows - group * kLanes<T>);
  out += 2 * group * kLanes<T>;
  for (const int64_t place : plan.of_rows.places) {
    const ComplexLanes<T> z =
        ComplexLanes<T>::Load(AsVectors(work), place) * Vec<T>::Splat(scale);
    StoreComplex(inverse ? z.Swapped() : z, out, count);
    out += 2 * rows;
  }
}

template <class T>
[[gnu::flatten]] void Multiply(int64_t n, T scale, const T* x, const T* y,
                               bool conjugate_y, T* out) {
  const Vec<T> re_scale = Vec<T>::Splat(scale);
  const Vec<T> im_scale = Vec<T>::Splat(conjugate_y ? -scale : scale);
  for (int64_t j = 0; j < n; j += kLanes<T>) {
    const int count = LanesFor<T>(n - j);
    const ComplexLanes<T> z = LoadComplex(y + 2 * j, count);
    StoreComplex(LoadComplex(x + 2 * j, count) *
                     ComplexLanes<T>{z.re * re_scale, z.im * im_scale},
                 out + 2 * j, count);
  }
}

template <class T>
[[gnu::flatten]] void Unpack(const fft::Transform& transform,
                             const fft::ComplexOf<T>* twiddles, const T* in,
                             T* out) {
  const int64_t half = transform.length / 2;
  const Vec<T> half_scale = transform.pair_scale / 2;
  const Vec<T> sign = transform.is_inverse() ? -1 : 1;
  int64_t k = 1;
  for (; 2 * (k + kLanes<T> - 1) <= half; k += kLanes<T>) {
    const int64_t partner = half - (k + kLanes<T> - 1);
    ComplexLanes<T> low = LoadComplex(in + 2 * k);
    ComplexLanes<T> high = ReverseLanes(LoadComplex(in + 2 * partner));
    const ComplexLanes<T> twiddle =
        LoadComplex(reinterpret_cast<const T*>(twiddles + k));
    fft::Unpack({twiddle.re, twiddle.im * sign}, half_scale, low, high);
    StoreComplex(ReverseLanes(high), out + 2 * partner);
    StoreComplex(low, out + 2 * k);
  }
  fft::UnpackFrom(
      k, transform, twiddles,
      [in](int64_t j) { return fft::ComplexOf<T>::Load(in, j); }, out);
}

template <class T>
constexpr FftLoops<T> kLoops = {.lanes = kLanes<T>,
                                .lines = TransformLines<T>,
                                .column_step = ColumnStep<T>,
                                .row_step = RowStep<T>,
                                .multiply = Multiply<T>,
                                .unpack = Unpack<T>};

constexpr FftKernels kKernels = {.float32 = kLoops<float>,
                                 .float64 = kLoops<double>};

}  // namespace
}  // namespace fourier

const FftKernels& GetFftKernels() { return fourier::kKernels; }

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
