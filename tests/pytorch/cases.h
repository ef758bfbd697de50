// Our side of each comparison with PyTorch. To add one, add a line to cases.cc
// and to torch_cases.py, which also chooses the inputs, and run
// make_fixture.py.

#ifndef TAPEFLOW_TESTS_PYTORCH_CASES_H_
#define TAPEFLOW_TESTS_PYTORCH_CASES_H_

#include <vector>

#include "tapeflow/core/tensor.h"

namespace tapeflow::testing {

struct PyTorchCase {
  const char* name;
  std::vector<Tensor> (*run)(const std::vector<Tensor>& inputs);
};

std::vector<PyTorchCase> PyTorchCases();

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_PYTORCH_CASES_H_
