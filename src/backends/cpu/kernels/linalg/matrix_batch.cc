#include "src/backends/cpu/kernels/linalg/matrix_batch.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/fail.h"
#include "src/core/schema.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal::cpu {
namespace {

// Up to about this many multiply-adds, a batch stays on one thread.
constexpr double kBatchGrain = 1 << 17;
// What a matrix costs besides its arithmetic, in the same unit.
constexpr double kMatrixOverhead = 512;
constexpr double kTinyMatrixOverhead = 16;

template <class T>
Block<T> MatrixAt(const Tensor& dense, int64_t batch_rank, int64_t index) {
  const int64_t rank = dense.rank() - batch_rank;
  const int64_t rows = rank > 1 ? dense.shape()[-2] : 1;
  const int64_t columns = rank > 0 ? dense.shape()[-1] : 1;
  return {Data<T>(dense) + index * rows * columns, rows, columns, columns};
}

MatrixOutcome RunInFloat64(const MatrixCall<float>& narrow,
                           MatrixFunction<double> function) {
  int64_t size = 0;
  for (const Block<float>& x : narrow.inputs) size += x.rows * x.columns;
  for (const Block<float>& x : narrow.outputs) size += x.rows * x.columns;
  const Matrix<double> memory(1, size);
  double* next = memory.data;
  const auto take = [&](const Block<float>& x) -> Block<double> {
    return {std::exchange(next, next + x.rows * x.columns), x.rows, x.columns,
            x.columns};
  };
  MatrixCall<double> wide = {narrow.call, narrow.index};
  for (const Block<float>& x : narrow.inputs)
    std::copy_n(x.data, x.rows * x.columns,
                wide.inputs.emplace_back(take(x)).data);
  for (const Block<float>& x : narrow.outputs) wide.outputs.push_back(take(x));
  const MatrixOutcome outcome = function(wide);
  for (size_t i = 0; outcome == MatrixOutcome::kDone && i < wide.outputs.size();
       ++i) {
    const Block<double>& x = wide.outputs[i];
    std::transform(x.data, x.data + x.rows * x.columns, narrow.outputs[i].data,
                   [](double value) { return static_cast<float>(value); });
  }
  return outcome;
}

template <class T>
void RunElement(const OpCall& call, const TensorList& inputs, int64_t index,
                const MatrixMethods& methods) {
  const int64_t batch_rank = inputs[0].rank() - 2;
  MatrixCall<T> element = {call, index};
  for (const Tensor& input : inputs)
    element.inputs.push_back(MatrixAt<T>(input, batch_rank, index));
  for (const Tensor& output : call.outputs)
    element.outputs.push_back(MatrixAt<T>(output, batch_rank, index));
  MatrixOutcome outcome = MatrixOutcome::kNeedsFloat64;
  if constexpr (MatrixCall<T>::kIsFloat32) {
    if (methods.float32 != nullptr) outcome = methods.float32(element);
    if (outcome == MatrixOutcome::kNeedsFloat64)
      outcome = RunInFloat64(element, methods.float64);
  } else {
    outcome = methods.float64(element);
  }
  if (outcome != MatrixOutcome::kNan) return;
  for (const Block<T>& output : element.outputs)
    FillBlock(output, std::numeric_limits<T>::quiet_NaN());
}

template <class T>
void RunAcrossLanes(const OpCall& call, const TensorList& inputs, int64_t first,
                    int64_t end, const MatrixMethods& methods, TinyOp op) {
  TinyBatch<T> batch = {.op = op,
                        .n = inputs[0].shape()[-2],
                        .columns = inputs[0].shape()[-1],
                        .a = Data<T>(inputs.back()),
                        .b = inputs.size() > 1 ? Data<T>(inputs[0]) : nullptr,
                        .out = Data<T>(call.outputs[0])};
  if (op == TinyOp::kSolve)
    batch.transpose = AttributesOf<SolveAttributes>(call).transpose;
  if (op == TinyOp::kTriangularSolve) {
    const auto triangle = AttributesOf<TriangularSolveAttributes>(call);
    batch.transpose = triangle.solve.transpose;
    batch.lower = triangle.lower;
    batch.unit_diagonal = triangle.unit_diagonal;
  }
  while (first < end) {
    const int64_t stop = LinalgLoopsOf<T>().tiny(batch, first, end);
    // The lanes give the determinant, which LogDet splits in two.
    for (int64_t i = first; &call.op == &kLogDet && i < stop; ++i) {
      Data<T>(call.outputs[1])[i] = std::log(std::abs(batch.out[i]));
      batch.out[i] = std::copysign(T{1}, batch.out[i]);
    }
    if (stop < end) RunElement<T>(call, inputs, stop, methods);
    first = stop + 1;
  }
}

}  // namespace

template <class T>
MatrixOutcome MatrixCall<T>::Refuse(const char* op, const char* problem) const {
  if (kIsFloat32) return MatrixOutcome::kNeedsFloat64;
  const Shape& shape = call.inputs.back()->shape();
  if (shape.size() == 2) Fail(op, "the matrix ", problem);
  Dims position(shape.size() - 2);
  int64_t rest = index;
  for (size_t axis = position.size(); axis-- > 0; rest /= shape[axis])
    position[axis] = rest % shape[axis];
  Fail(op, "the matrix at batch element ", Listed{position}, " ", problem);
}

template struct MatrixCall<float>;
template struct MatrixCall<double>;

void ForEachMatrix(const OpCall& call, const MatrixMethods& methods) {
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
  const bool is_tiny = methods.tiny.has_value() && shape[-2] > 0 &&
                       std::max(shape[-2], shape[-1]) <= kMaxTinyOrder;
  const double cost =
      (is_tiny ? kTinyMatrixOverhead : kMatrixOverhead) +
      static_cast<double>(shape[-2]) * shape[-1] * inputs.back().shape()[-1];
  VisitFloating(inputs[0].dtype(), [&]<class T>(T) {
    ParallelFor(count, static_cast<int64_t>(kBatchGrain / cost) + 1,
                [&](int64_t index, int64_t end) {
                  if (is_tiny)
                    return RunAcrossLanes<T>(call, inputs, index, end, methods,
                                             *methods.tiny);
                  for (; index < end; ++index)
                    RunElement<T>(call, inputs, index, methods);
                });
  });
}

bool HasZeroDirection(const MatrixCall<double>& element) {
  return std::any_of(element.inputs.begin(), element.inputs.end() - 1,
                     [](const Block<double>& x) { return LargestOf(x) == 0; });
}

}  // namespace tapeflow::internal::cpu
