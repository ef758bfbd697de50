#ifndef TAPEFLOW_SRC_OPS_MATH_SPECIAL_H_
#define TAPEFLOW_SRC_OPS_MATH_SPECIAL_H_

#include <cstdint>

#include "src/core/schema.h"
#include "tapeflow/base/special_families.h"

namespace tapeflow::internal {

// A mixed derivative of BetaInc or LogBetaInc. Its inputs are x, a and b.
struct BetaIncAttributes {
  bool log;
  int64_t by_x;
  int64_t by_a;
  int64_t by_b;
};
extern const Schema<BetaIncAttributes> kBetaIncDerivative;

// The attributes must have passed the shape rule.
inline formula::BetaIncMember MemberOf(const BetaIncAttributes& attributes) {
  return {attributes.log, static_cast<int>(attributes.by_x),
          static_cast<int>(attributes.by_a), static_cast<int>(attributes.by_b)};
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_MATH_SPECIAL_H_
