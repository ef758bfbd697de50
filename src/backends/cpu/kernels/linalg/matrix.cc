#include "src/backends/cpu/kernels/linalg/matrix.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "src/backends/cpu/kernels/linalg/gemm.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/fail.h"
#include "src/core/fork.h"

namespace tapeflow::internal::cpu {
namespace {

// Up to about this many multiply-adds, a batch stays on one thread.
constexpr double kBatchGrain = 1 << 17;
// What allocating a matrix's temporaries costs, in the same unit.
constexpr double kMatrixOverhead = 512;

std::span<const double> ElementsOf(const Matrix& a) {
  return {a.data(), static_cast<size_t>(a.size())};
}

template <class T>
Matrix Read(const Tensor& dense, int64_t index) {
  Matrix a(dense.shape()[-2], dense.shape()[-1]);
  const T* from = Data<T>(dense) + index * a.size();
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index j = 0; j < a.cols(); ++j) a(i, j) = *from++;
  }
  return a;
}

template <class T>
void Write(const Matrix& a, T* to) {
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index j = 0; j < a.cols(); ++j) *to++ = static_cast<T>(a(i, j));
  }
}

template <class T>
void RunElement(const OpCall& call, const TensorList& inputs, int64_t index,
                int64_t count, MatrixFunction function) {
  MatrixCall element = {call, index, {}};
  for (const Tensor& input : inputs)
    element.inputs.push_back(Read<T>(input, index));
  const Matrices results = function(element);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const int64_t size = call.outputs[i].size() / count;
    T* const to = Data<T>(call.outputs[i]) + index * size;
    if (results.empty()) {
      std::fill_n(to, size, std::numeric_limits<T>::quiet_NaN());
    } else {
      Write(results[i], to);
    }
  }
}

}  // namespace

void MatrixCall::Refuse(const char* op, const char* problem) const {
  const Shape& shape = call.inputs.back()->shape();
  if (shape.size() == 2) Fail(op, "the matrix ", problem);
  Dims position(shape.size() - 2);
  int64_t rest = index;
  for (size_t axis = position.size(); axis-- > 0; rest /= shape[axis])
    position[axis] = rest % shape[axis];
  Fail(op, "the matrix at batch element ", Listed{position}, " ", problem);
}

void ForEachMatrix(const OpCall& call, MatrixFunction function) {
  // Eigen keeps the caches' sizes in a static, which no fork may interrupt.
  Singleton([] { return Eigen::l1CacheSize(); });
  if (call.outputs.size() == 1) {
    AllocateOutput(call);
  } else {
    const auto types = InferTypes(call);
    for (size_t i = 0; i < types.size(); ++i)
      call.outputs[i] = Allocate(call.op.name, types[i]);
  }
  if (std::all_of(call.outputs.begin(), call.outputs.end(),
                  [](const Tensor& output) { return output.size() == 0; }))
    return;

  TensorList inputs;
  for (const Tensor* input : call.inputs)
    inputs.push_back(Dense(call.op.name, *input));
  const Shape& shape = inputs[0].shape();
  const int64_t count = AxisSplit(shape, inputs[0].rank() - 2).outer;
  const double cost = kMatrixOverhead + static_cast<double>(shape[-2]) *
                                            shape[-1] *
                                            inputs.back().shape()[-1];
  const auto run = VisitFloating(inputs[0].dtype(),
                                 []<class T>(T) { return RunElement<T>; });
  ParallelFor(count, static_cast<int64_t>(kBatchGrain / cost) + 1,
              [&](int64_t index, int64_t end) {
                for (; index < end; ++index)
                  run(call, inputs, index, count, function);
              });
}

bool IsFinite(const Matrix& a) {
  return std::ranges::all_of(ElementsOf(a),
                             [](double x) { return std::isfinite(x); });
}

bool IsZero(const Matrix& a) {
  return std::ranges::all_of(ElementsOf(a), [](double x) { return x == 0; });
}

bool HasZeroDirection(const MatrixCall& element) {
  return std::any_of(element.inputs.begin(), element.inputs.end() - 1, IsZero);
}

// Gemm writes rows, and the rows of bᵀ aᵀ are the columns of a b.
Matrix Product(const Matrix& a, const Matrix& b) {
  Matrix c(a.rows(), b.cols());
  Gemm(b.cols(), a.rows(), a.cols(), MatrixView<double>{b.data(), b.rows(), 1},
       MatrixView<double>{a.data(), a.rows(), 1}, c.data(), c.rows());
  return c;
}

Matrix Scaled(Matrix a, int exponent) {
  for (Index i = 0; i < a.size(); ++i) a(i) = std::ldexp(a(i), exponent);
  return a;
}

int ExponentOf(const Matrix& a) {
  double largest = 0;
  for (const double x : ElementsOf(a)) largest = std::max(largest, std::abs(x));
  int exponent = 0;
  std::frexp(largest, &exponent);
  return exponent;
}

}  // namespace tapeflow::internal::cpu
