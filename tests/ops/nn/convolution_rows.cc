#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "src/ops/nn/convolution.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::convolution_rows {
namespace {

constexpr double kSumTolerance = 256;

// A 1-D array as a 2-D one of height 1, which goes at `axis`.
Sizes Planar(Sizes shape, int64_t axis) {
  if (shape.size() == 3) shape.insert(shape.begin() + axis, 1);
  return shape;
}

// One axis of windows: how many there are, and where the first starts.
struct Slide {
  int64_t At(int64_t window, int64_t place) const {
    return window * stride + place * dilation - before;
  }

  int64_t image = 1;
  int64_t windows = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
};

// `size` is that of the image, or with `transposed` the number of windows.
Slide SlideOf(int64_t size, int64_t width, const ConvOptions& options,
              int64_t axis, bool transposed) {
  if (axis < 0) return {};
  const int64_t stride = options.stride[axis];
  const int64_t span = (width - 1) * options.dilation[axis] + 1;
  Slide slide = {size, size, stride, options.dilation[axis],
                 options.padding.before()[axis]};
  const int64_t padding = slide.before + options.padding.after()[axis];
  if (options.padding.is_same()) {
    if (transposed) slide.image = size * stride;
    slide.windows = (slide.image + stride - 1) / stride;
    slide.before = std::max<int64_t>(
        0, ((slide.windows - 1) * stride + span - slide.image) / 2);
  } else if (transposed) {
    slide.image =
        (size - 1) * stride + span - padding + options.output_padding[axis];
  } else {
    slide.windows = (size + padding - span) / stride + 1;
  }
  return slide;
}

// Windows of `height` by `width` on the images `x`.
struct Windows {
  Windows(const Array& x, int64_t of_height, int64_t of_width,
          const ConvOptions& options, bool transposed)
      : batch(x.shape[0]), height(of_height), width(of_width) {
    const Sizes shape = Planar(x.shape, 1);
    const int64_t last = std::ssize(x.shape) - 3;
    rows = SlideOf(shape[1], height, options, last - 1, transposed);
    columns = SlideOf(shape[2], width, options, last, transposed);
    result = x.shape;
    result[1] = transposed ? rows.image : rows.windows;
    result[last + 1] = transposed ? columns.image : columns.windows;
  }

  // Calls `f` with each window, each of its places in the image, and the pixel
  // that is there.
  void ForEach(const Callable<void(int64_t, int64_t, int64_t)>& f) const {
    for (int64_t w = 0; w < batch * rows.windows * columns.windows; ++w) {
      for (int64_t place = 0; place < height * width; ++place) {
        const int64_t n = w / columns.windows / rows.windows;
        const int64_t i =
            rows.At(w / columns.windows % rows.windows, place / width);
        const int64_t j = columns.At(w % columns.windows, place % width);
        if (i >= 0 && i < rows.image && j >= 0 && j < columns.image)
          f(w, place, (n * rows.image + i) * columns.image + j);
      }
    }
  }

  int64_t batch, height, width;
  Slide rows, columns;
  Sizes result;
};

Array Convolved(const Array& x, const Array& kernel, const ConvOptions& options,
                bool transposed) {
  const Sizes k = Planar(kernel.shape, 0);
  const Windows windows(x, k[0], k[1], options, transposed);
  Array y = {x.dtype, windows.result, {}};
  y.shape.back() = k[3];
  y.values.resize(Count(y.shape));
  // The tests are unoptimised, so each vector's [] would be a call.
  const int64_t inputs = k[2];
  const int64_t outputs = k[3];
  const int64_t channels = x.shape.back();
  const double* pixels = x.values.data();
  const double* weights = kernel.values.data();
  double* sums = y.values.data();
  windows.ForEach([&](int64_t to, int64_t place, int64_t from) {
    if (transposed) std::swap(from, to);
    for (int64_t o = 0; o < outputs; ++o) {
      const int64_t first = o / (outputs / options.groups) * inputs;
      for (int64_t c = 0; c < inputs; ++c) {
        sums[to * outputs + o] += pixels[from * channels + first + c] *
                                  weights[(place * inputs + c) * outputs + o];
      }
    }
  });
  return y;
}

void AddConvolutions(OpCases& rows, const std::string& name,
                     const ConvOptions& options,
                     const std::vector<Shapes>& shapes) {
  for (const bool transposed : {false, true}) {
    ConvOptions own = options;
    if (!transposed) own.output_padding = 0;
    rows.push_back({(transposed ? "ConvTranspose " : "Conv ") + name,
                    [=](Tensors& x) {
                      const auto planar = transposed ? ConvTranspose2D : Conv2D;
                      const auto linear = transposed ? ConvTranspose1D : Conv1D;
                      return (x[0].rank() == 4 ? planar : linear)(x[0], x[1],
                                                                  own);
                    },
                    [=](const Arrays& x) {
                      return Convolved(x[0], x[1], own, transposed);
                    },
                    shapes,
                    DTypes::kFloating,
                    {{-1, 1}},
                    kSumTolerance});
  }
}

Array Pooled(const Array& x, PerAxis window, const PoolOptions& options,
             double (*reduce)(const Numbers&)) {
  const Windows windows(
      x, x.shape.size() == 4 ? window[0] : 1, window[1],
      {options.stride.count() > 0 ? options.stride : window, options.padding},
      false);
  const int64_t channels = x.shape.back();
  std::vector<Numbers> entries(Count(windows.result));
  windows.ForEach([&](int64_t to, int64_t /*place*/, int64_t from) {
    for (int64_t c = 0; c < channels; ++c)
      entries[to * channels + c].push_back(x.values[from * channels + c]);
  });
  Array y = {x.dtype, windows.result, {}};
  for (const Numbers& each : entries) y.values.push_back(reduce(each));
  return y;
}

double MaxOf(const Numbers& x) { return *std::ranges::max_element(x); }
double MeanOf(const Numbers& x) {
  return SumOf(x) / static_cast<double>(x.size());
}

void AddPoolings(OpCases& rows, const std::string& name, PerAxis window,
                 const PoolOptions& options,
                 const std::vector<Shapes>& shapes) {
  for (const bool is_max : {false, true}) {
    rows.push_back(
        {(is_max ? "MaxPool " : "AveragePool ") + name,
         [=](Tensors& x) {
           const auto planar = is_max ? MaxPool2D : AveragePool2D;
           const auto linear = is_max ? MaxPool1D : AveragePool1D;
           return (x[0].rank() == 4 ? planar : linear)(x[0], window, options);
         },
         [=](const Arrays& x) {
           return Pooled(x[0], window, options, is_max ? MaxOf : MeanOf);
         },
         shapes});
  }
}

// The ops that only derivatives use, on the gradient of an inner product.
void AddDerivatives(OpCases& rows) {
  rows.push_back(
      {"ConvKernelGradient",
       [](Tensors& x) {
         return internal::MakeConvPart(internal::kConvKernel, x[0], x[1],
                                       {{3}, {1}, {1}, {0}});
       },
       // With one channel it is a convolution of the first by the second.
       [](const Arrays& x) {
         const Array kernel =
             WithShape(x[1], {x[1].shape[1], 1, x[1].shape[2]});
         return WithShape(Convolved(x[0], kernel, {}, false),
                          {3, 1, x[1].shape[2]});
       },
       {{{1, 7, 1}, {1, 5, 3}}}});
  rows.push_back({"The tangent of MaxPool",
                  [](Tensors& x) {
                    const auto pool = [](const Tensor& at) {
                      return MaxPool1D(at, 2);
                    };
                    const auto [y, tangent] = Jvp(pool, x[0], x[0]);
                    return tangent;
                  },
                  [](const Arrays& x) { return Pooled(x[0], 2, {}, MaxOf); },
                  {{{2, 6, 3}}}});
  // Pooling what the transpose has spread out gives it back, scaled.
  rows.push_back({"The gradients of pooling",
                  [](Tensors& x) {
                    const auto f = [](const Tensor& at) {
                      return Sum(Square(MaxPool1D(at, 2))) +
                             Sum(Square(AveragePool1D(at, 2)));
                    };
                    return AveragePool1D(Grad(f)(x[0]), 2);
                  },
                  [](const Arrays& x) {
                    return Pooled(x[0], 2, {}, [](const Numbers& entries) {
                      return MaxOf(entries) + MeanOf(entries);
                    });
                  },
                  {{{2, 6, 3}}}});
}

OpCases Rows() {
  OpCases rows;
  AddConvolutions(rows, "plain", {},
                  {{{2, 5, 4, 3}, {3, 2, 3, 5}},
                   {{2, 7, 2}, {3, 2, 19}},
                   {{0, 4, 2}, {3, 2, 3}},
                   {{2, 4, 0}, {3, 0, 3}},
                   {{2, 4, 2}, {3, 2, 0}},
                   {{3, 2100, 5}, {4, 5, 70}}});
  AddConvolutions(rows, "same", {.padding = Padding::kSame},
                  {{{2, 4, 5, 1}, {3, 4, 1, 16}},
                   {{1, 0, 2}, {3, 2, 3}},
                   {{5, 14, 14, 40}, {3, 3, 40, 64}},
                   {{1, 41, 37, 3}, {3, 3, 3, 32}}});
  AddConvolutions(rows, "same with a stride",
                  {.stride = 2, .padding = Padding::kSame},
                  {{{1, 5, 4, 2}, {3, 3, 2, 3}}, {{2, 5, 2}, {1, 2, 3}}});
  AddConvolutions(
      rows, "with everything",
      {.stride = {2, 3},
       .padding = Padding::Uneven({1, 2}, {3, 0}),
       .dilation = {2, 1},
       .groups = 2,
       .output_padding = {1, 2}},
      {{{2, 5, 6, 4}, {3, 2, 2, 6}}, {{2, 45, 50, 6}, {3, 4, 3, 36}}});
  AddConvolutions(rows, "depthwise", {.padding = 1, .groups = 19},
                  {{{1, 4, 3, 19}, {3, 3, 1, 19}},
                   {{1, 4, 19}, {3, 1, 38}},
                   {{3, 40, 40, 19}, {3, 3, 1, 19}}});
  AddPoolings(rows, "plain", 2, {},
              {{{2, 4, 6, 19}},
               {{1, 5, 3, 2}},
               {{2, 7, 3}},
               {{0, 4, 2}},
               {{5, 28, 28, 32}}});
  AddPoolings(rows, "overlapping", {3, 2}, {.stride = {2, 1}, .padding = 1},
              {{{2, 5, 4, 3}}, {{3, 41, 37, 17}}});
  AddPoolings(rows, "same", 3, {.padding = Padding::kSame},
              {{{1, 4, 7, 2}}, {{2, 5, 3}}});
  AddDerivatives(rows);
  return rows;
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::convolution_rows
