#include <cmath>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/nn/convolution.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::cpu {
namespace {

// The input that weight `k` meets for output `o`, or -1.
int64_t InputPlace(const ConvAxis& axis, int64_t o, int64_t k) {
  const int64_t i = o * axis.stride + k * axis.dilation - axis.padding;
  return i >= 0 && i < axis.input ? i : -1;
}

// The output for which weight `k` meets input `i`, or -1.
int64_t OutputPlace(const ConvAxis& axis, int64_t i, int64_t k) {
  const int64_t distance = i + axis.padding - k * axis.dilation;
  const int64_t o = distance / axis.stride;
  return distance >= 0 && distance % axis.stride == 0 && o < axis.output ? o
                                                                         : -1;
}

// Each function gives one element of a part, and stops once that is NaN.
template <class T>
class Elements {
 public:
  explicit Elements(const ConvProblem& problem) : p_(problem) {}

  double OfOutput(int64_t index) const {
    const auto [n, i, j, o] =
        Split(index, p_.rows.output, p_.columns.output, outputs_);
    double sum = 0;
    for (int64_t tap = 0; tap < taps_ && !std::isnan(sum); ++tap) {
      const int64_t row = InputPlace(p_.rows, i, tap / p_.columns.kernel);
      const int64_t column = InputPlace(p_.columns, j, tap % p_.columns.kernel);
      if (row < 0 || column < 0) continue;
      const T* x =
          Input(n, row, column) + o / p_.group_outputs * p_.group_inputs;
      for (int64_t c = 0; c < p_.group_inputs && !std::isnan(sum); ++c)
        sum += Product(x[c], Weight(tap, c, o));
    }
    return sum;
  }

  double OfInput(int64_t index) const {
    const auto [n, i, j, c] =
        Split(index, p_.rows.input, p_.columns.input, inputs_);
    const int64_t first = c / p_.group_inputs * p_.group_outputs;
    double sum = 0;
    for (int64_t tap = 0; tap < taps_ && !std::isnan(sum); ++tap) {
      const int64_t row = OutputPlace(p_.rows, i, tap / p_.columns.kernel);
      const int64_t column =
          OutputPlace(p_.columns, j, tap % p_.columns.kernel);
      if (row < 0 || column < 0) continue;
      const T* y = Output(n, row, column);
      for (int64_t o = first; o < first + p_.group_outputs && !std::isnan(sum);
           ++o)
        sum += Product(y[o], Weight(tap, c % p_.group_inputs, o));
    }
    return sum;
  }

  double OfKernel(int64_t index) const {
    const auto [k, l, c, o] =
        Split(index, p_.columns.kernel, p_.group_inputs, outputs_);
    const int64_t channel = o / p_.group_outputs * p_.group_inputs + c;
    double sum = 0;
    for (int64_t n = 0; n < p_.parts[kConvInput].shape()[0]; ++n) {
      for (int64_t i = 0; i < p_.rows.output; ++i) {
        const int64_t row = InputPlace(p_.rows, i, k);
        for (int64_t j = 0; row >= 0 && j < p_.columns.output; ++j) {
          const int64_t column = InputPlace(p_.columns, j, l);
          if (column < 0) continue;
          sum += Product(Input(n, row, column)[channel], Output(n, i, j)[o]);
          if (std::isnan(sum)) return sum;
        }
      }
    }
    return sum;
  }

 private:
  // The indices of an element of an array [any, a, b, c].
  static std::array<int64_t, 4> Split(int64_t index, int64_t a, int64_t b,
                                      int64_t c) {
    return {index / c / b / a, index / c / b % a, index / c % b, index % c};
  }

  const T* Input(int64_t n, int64_t i, int64_t j) const {
    return Data<T>(p_.parts[kConvInput]) +
           ((n * p_.rows.input + i) * p_.columns.input + j) * inputs_;
  }
  const T* Output(int64_t n, int64_t i, int64_t j) const {
    return Data<T>(p_.parts[kConvOutput]) +
           ((n * p_.rows.output + i) * p_.columns.output + j) * outputs_;
  }
  T Weight(int64_t tap, int64_t c, int64_t o) const {
    const int64_t* last = &strides_.back();
    return Data<T>(
        p_.parts[kConvKernel])[tap / p_.columns.kernel * strides_[0] +
                               tap % p_.columns.kernel * last[-2] +
                               c * last[-1] + o * last[0]];
  }
  double Product(double a, double b) const {
    return p_.chain ? ChainProduct(a, b) : a * b;
  }

  const ConvProblem& p_;
  int64_t inputs_ = p_.groups * p_.group_inputs;
  int64_t outputs_ = p_.groups * p_.group_outputs;
  int64_t taps_ = p_.rows.kernel * p_.columns.kernel;
  Dims strides_ = StridesOf(p_.parts[kConvKernel]);
};

}  // namespace

void RecomputeNans(const ConvProblem& problem, int64_t first, int64_t count) {
  constexpr int64_t kElementGrain = 256;
  const Tensor& made = problem.parts[problem.made];
  VisitFloating(made.dtype(), [&]<class T>(T) {
    const Elements<T> elements(problem);
    T* data = Data<T>(made);
    ParallelForEach(count, kElementGrain, [&](int64_t offset) {
      const int64_t i = first + offset;
      if (!std::isnan(data[i])) return;
      data[i] =
          static_cast<T>(problem.made == kConvOutput  ? elements.OfOutput(i)
                         : problem.made == kConvInput ? elements.OfInput(i)
                                                      : elements.OfKernel(i));
    });
  });
}

}  // namespace tapeflow::internal::cpu
