// Random programs for testing transforms and compilers: graphs with shared and
// unused values and several inputs and outputs, made of single ops and of the
// patterns that neural networks have.

#ifndef TAPEFLOW_TESTS_RANDOM_PROGRAMS_GENERATOR_H_
#define TAPEFLOW_TESTS_RANDOM_PROGRAMS_GENERATOR_H_

#include <cstdint>

#include "tests/random_programs/program.h"

namespace tapeflow::testing {

struct ProgramOptions {
  // The program ends with the pattern that reaches this many ops.
  int num_ops = 20;
  // The first input is a matrix with between half this many rows and this many.
  int64_t max_rows = 7;
  // The most that any other size is drawn as.
  int64_t max_size = 5;
  // Whether it also reads and assigns variables.
  bool variables = false;
};

// The same seed and options give the same program. Inputs and outputs are
// float32 or float64 and not empty, and the first input is never shared.
Program GenerateProgram(uint64_t seed, const ProgramOptions& options = {});

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_RANDOM_PROGRAMS_GENERATOR_H_
