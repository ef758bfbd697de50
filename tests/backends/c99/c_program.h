// Runs exported functions, many to one C program, and compares with eager.

#ifndef TAPEFLOW_TESTS_BACKENDS_C99_C_PROGRAM_H_
#define TAPEFLOW_TESTS_BACKENDS_C99_C_PROGRAM_H_

#include <string>
#include <vector>

#include "tapeflow/core/tensor.h"
#include "tests/support/callable.h"

namespace tapeflow::testing {

using Tensors = std::vector<Tensor>;

struct CheckOptions {
  // The error allowed, in units of each output's epsilon.
  double epsilons = 16;
  // Whether it is also allowed as an absolute error.
  bool absolute = true;
  int calls = 1;
  std::string description = {};
};

class CProgram {
 public:
  using Function = Callable<Tensors(const Tensors&)>;

  // Exports `function`, and notes what it gives eagerly on `inputs`, some of
  // which may be variables. An eager error must be matched by a status.
  void Add(const std::string& label, const Function& function,
           const Tensors& inputs, const CheckOptions& options = {});

  // Compiles with $CC, or else cc, and checks every call.
  void Check(const std::string& optimization = "-O0") const;

 private:
  struct Call {
    std::string label;
    CheckOptions options;
    int status = 0;
    // The outputs, and then the inputs that are variables.
    Tensors expected = {};
  };

  std::string functions_;
  std::string main_;
  std::string input_bytes_;
  std::vector<Call> calls_;
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_BACKENDS_C99_C_PROGRAM_H_
