// The arithmetic of an optimizer's update, on a stretch of elements.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_OPTIMIZER_RULE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_OPTIMIZER_RULE_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/ops/nn/optimizer.h"

namespace tapeflow::internal::cpu {

// The coefficients of one call of an update, or of its preparation.
class UpdateRule {
 public:
  // The elements of the call's variables: the parameter, any master copy, and
  // then the state.
  using Arrays = std::array<char*, 4>;

  // The call must have passed its shape rule.
  UpdateRule(const OpCall& call, SgdAttributes sgd);
  UpdateRule(const OpCall& call, const MomentumAttributes& sgd);
  UpdateRule(const OpCall& call, const AdamAttributes& adam);
  UpdateRule(const OpCall& call, const LazyAdamAttributes& lazy);

  size_t num_variables() const { return num_variables_; }
  size_t first_state() const { return has_master_ ? 2 : 1; }
  DType dtype(size_t variable) const {
    return variable == 0 ? stored_ : computed_;
  }

  // Updates `n` elements from `first` on, whose gradient starts at `g`. Gives
  // the magnitude of their new state.
  double Run(const Arrays& arrays, int64_t first, int64_t n,
             const char* g) const {
    return has_master_ ? RunOnMaster(arrays, first, n, g)
                       : RunComputed(arrays.data(), first, n, g);
  }

  // True only if no element can overflow, for these bounds on the gradient and
  // on the state.
  bool IsSafe(double gradient, double state) const;

  // Whether a row with no gradient need not be visited, and must not be.
  bool IgnoresZeros() const;
  bool is_lazy() const { return is_lazy_; }

 private:
  UpdateRule(const OpCall& call, size_t num_states);

  // On elements of the computed dtype. `x` is the weights, and then the state.
  double RunComputed(char* const* x, int64_t first, int64_t n,
                     const void* g) const {
    const int64_t at = first * SizeOf(computed_);
    const int slot = IndexOf(computed_);
    if (num_states_ == 2)
      return loops_.adam[slot](n, adam_, g, x[0] + at, x[1] + at, x[2] + at);
    return loops_.sgd[slot](n, sgd_, g, x[0] + at,
                            num_states_ == 1 ? x[1] + at : nullptr);
  }
  double RunOnMaster(const Arrays& arrays, int64_t first, int64_t n,
                     const char* g) const;

  const VectorKernels& loops_;
  size_t num_variables_;
  size_t num_states_;
  bool has_master_;
  bool is_lazy_ = false;
  DType stored_;
  DType computed_;
  DType gradient_;
  SgdCoefficients sgd_;
  AdamCoefficients adam_ = {};
};

// The sum of the absolute values of `n` floating elements, or ∞ if it
// overflows.
double MagnitudeOfElements(DType dtype, int64_t n, const char* data);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_NN_OPTIMIZER_RULE_H_
