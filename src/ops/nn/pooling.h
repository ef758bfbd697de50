// The ops behind pooling and its derivatives.

#ifndef TAPEFLOW_SRC_OPS_NN_POOLING_H_
#define TAPEFLOW_SRC_OPS_NN_POOLING_H_

#include <array>
#include <cstdint>

#include "src/core/schema.h"

namespace tapeflow::internal {

// A choice numbers a place of the window in row-major order. It has the dtype
// of the entries, so that both fit the same vectors, and no derivative.
enum PoolOp : uint8_t {
  kPoolMax,         // (x)
  kPoolChoose,      // (x): the choice of the first largest entry.
  kPoolTake,        // (x, choices): the chosen entries.
  kPoolAverage,     // (x)
  kPoolPut,         // (y, choices): the transpose of kPoolTake.
  kPoolDistribute,  // (y): the transpose of kPoolAverage.
};
inline constexpr int kNumPoolOps = 6;

// Each list has a number for each spatial axis.
struct PoolSettings {
  Dims sizes;  // Of the result.
  Dims window;
  Dims strides;
  Dims padding;
};

extern const std::array<Schema<PoolSettings>, kNumPoolOps> kPoolingOps;

inline PoolOp PoolOpOf(const OpDef& op) {
  return static_cast<PoolOp>(static_cast<const Schema<PoolSettings>*>(&op) -
                             kPoolingOps.data());
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_POOLING_H_
