// What the evals that are written on tensors share.

#ifndef TAPEFLOW_BENCH_GRADBENCH_TENSORS_H_
#define TAPEFLOW_BENCH_GRADBENCH_TENSORS_H_

#include <utility>

#include "bench/gradbench/eval.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow::gradbench {

inline Tensor ReadTensor(const Input& input) {
  return Constant(input.Doubles(), input.Shape());
}

inline Output TensorOutput(const Tensor& tensor) {
  return Output::Array(tensor.ToVector<double>(),
                       {tensor.shape().begin(), tensor.shape().end()});
}

// Compiles `f` now, and times its calls on `arguments`.
template <class F, class Format, class... Arguments>
Job TracedJob(F f, Format format, const Arguments&... arguments) {
  const auto traced = Trace(std::move(f));
  traced.Compile(arguments...);
  return MakeJob([=] { return traced(arguments...); }, std::move(format));
}

}  // namespace tapeflow::gradbench

#endif  // TAPEFLOW_BENCH_GRADBENCH_TENSORS_H_
