#ifndef TAPEFLOW_SRC_SYMBOLIC_SCALAR_PROGRAM_H_
#define TAPEFLOW_SRC_SYMBOLIC_SCALAR_PROGRAM_H_

#include <cstddef>

namespace tapeflow::internal::symbolic {

// A SimplifiedPath that a back end has made ready. Threads may share it.
class ScalarProgram {
 public:
  virtual ~ScalarProgram() = default;

  // Both count doubles. The outputs lie at the start of the scratch memory,
  // each with its lanes side by side.
  virtual size_t scratch_size() const = 0;
  virtual size_t num_outputs() const = 0;

  // If the path has lanes and only the inputs in those have changed since the
  // last run on this `scratch`, the run may `resume`: what all lanes share is
  // then not computed again.
  virtual void Run(const double* inputs, double* scratch,
                   bool resume) const = 0;
};

}  // namespace tapeflow::internal::symbolic

#endif  // TAPEFLOW_SRC_SYMBOLIC_SCALAR_PROGRAM_H_
