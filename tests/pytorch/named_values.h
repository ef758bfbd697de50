// Reads the fixtures that named_values.py writes.

#ifndef TAPEFLOW_TESTS_PYTORCH_NAMED_VALUES_H_
#define TAPEFLOW_TESTS_PYTORCH_NAMED_VALUES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::testing {

// A float64 tensor whose element i is cos(phase + i²).
Tensor Wave(double phase, absl::Span<const int64_t> shape);

// The elements of all of `tensors`, in one vector.
Tensor Joined(absl::Span<const Tensor> tensors);

// The numbers of the case `name` in tests/pytorch/`file`.
std::vector<double> PyTorchValues(const std::string& file,
                                  const std::string& name);

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_PYTORCH_NAMED_VALUES_H_
