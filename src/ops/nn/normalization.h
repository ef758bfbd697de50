// What the normalisations share, and the ops behind GroupNorm.

#ifndef TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_
#define TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_

#include <cstdint>

#include "src/core/schema.h"
#include "tapeflow/ops/normalization.h"

namespace tapeflow::internal {

// Checks a user's call. The scale and the offset may be undefined.
void CheckNormalization(const char* op, const Tensor& x, const Tensor& scale,
                        const Tensor& offset, NormalizationOptions options);
void CheckFeatureGroups(const char* op, int64_t groups, int64_t features);

// `x` as u = (x - mean) f, with f = 1 / √(variance + epsilon), from ordinary
// ops. The moments are over some axes.
struct UnitValues {
  UnitValues(const Tensor& x, const Dims& over,
             const NormalizeAttributes& attributes);

  // The gradient of x, if that of u is h.
  Tensor Gradient(Tensor h) const;

  Tensor unit;
  Tensor factor;
  Dims axes;
  bool centers;
};

// NormalizeGroups(x, scale, offset) is GroupNorm of a float32 tensor of
// [batch, places, features]. NormalizeGroupsGradient(x, scale, g) is a
// composite that gives the three gradients. Their kernels owe their range and
// accuracy to sums in float64, so other dtypes use ordinary ops.
struct GroupAttributes {
  int64_t groups;
  double epsilon;
};
extern const Schema<GroupAttributes> kNormalizeGroups, kNormalizeGroupsGradient;

// NormalizeGroups from other ops, for where there is no kernel.
Tensor ComposeNormalizeGroups(const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_NORMALIZATION_H_
