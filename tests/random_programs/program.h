// A straight-line tensor program that can be run, transformed and printed.

#ifndef TAPEFLOW_TESTS_RANDOM_PROGRAMS_PROGRAM_H_
#define TAPEFLOW_TESTS_RANDOM_PROGRAMS_PROGRAM_H_

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "tapeflow/core/tensor.h"
#include "tests/support/callable.h"

namespace tapeflow::testing {

using Tensors = std::vector<Tensor>;

struct Program {
  struct Step {
    enum class Kind : uint8_t { kInput, kVariable, kOp, kAssign };

    Kind kind = Kind::kOp;
    // As C++, with a '$' for each operand in turn.
    std::string text;
    // Positions of earlier steps.
    std::vector<int> operands = {};
    Callable<Tensor(const Tensors& operands)> op = nullptr;
    TensorType type = {};
  };

  // A point at which values are tame and rounding cannot move one over a kink.
  struct Example {
    // New variables that hold `initial_state`.
    Tensors MakeVariables() const;

    Tensors inputs;
    Tensors initial_state;
    // What the ops gave when they were applied to plain tensors, one by one.
    Tensors outputs;
    Tensors final_state;
  };

  Tensors Run(const Tensors& inputs, const Tensors& variables = {}) const;

  uint64_t seed = 0;
  std::vector<Step> steps;
  std::vector<int> outputs;
  std::vector<Example> examples;
  // For each input, whether it is the same in all examples.
  std::vector<bool> input_is_shared;
  // That of the narrowest floating dtype in the program.
  double epsilon = 0;
};

std::ostream& operator<<(std::ostream& out, const Program& program);

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_RANDOM_PROGRAMS_PROGRAM_H_
