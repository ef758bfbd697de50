// Refuses values for which a function has no right result. The check is an op,
// so it is part of a traced, saved or exported function.

#ifndef TAPEFLOW_SRC_OPS_STATE_REQUIRE_H_
#define TAPEFLOW_SRC_OPS_STATE_REQUIRE_H_

#include <cstdint>
#include <string>

#include "src/core/schema.h"

namespace tapeflow::internal {

// Require(x, holds) gives x. It throws unless the bool tensor `holds`, of the
// same shape, is true throughout. It has no derivative.
struct RequireAttributes {
  const char* caller;
  const char* requirement;
  bool of_indices = false;
};
extern const Schema<RequireAttributes> kRequire;

// The value of `x`, or the error "caller: needs `requirement`, got ...". The
// compiler keeps the check only if the result is used.
Tensor Require(const char* caller, const Tensor& x, const Tensor& holds,
               const std::string& requirement);

// The integer `labels` as int64, if each is from 0 to classes - 1.
Tensor CheckedLabels(const char* caller, const Tensor& labels, int64_t classes,
                     const char* advice = "");

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_STATE_REQUIRE_H_
