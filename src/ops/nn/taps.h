// Weighted sums of a few rows of a table, the taps, which resizing, sampling
// and adaptive pooling all come down to. As for a convolution, three ops are
// the partial derivatives of one sum of products,
//
//   Σ table[b, p, places[b, k, i], c] weights[b, k, i] result[b, p, i, c].
//
// Each makes one part from the other two, in order, and then takes the places,
// which are int32 from 0 to the size of the table less 1. A weight of zero adds
// nothing, even against ∞ or NaN. Gathers would store each tap's rows instead.

#ifndef TAPEFLOW_SRC_OPS_NN_TAPS_H_
#define TAPEFLOW_SRC_OPS_NN_TAPS_H_

#include <array>
#include <cstdint>

#include "src/core/schema.h"

namespace tapeflow::internal {

enum TapPart : uint8_t { kTapTable, kTapWeights, kTapResult };

// The part that is input `i` of the op that makes `made`.
constexpr TapPart TapPartTaken(TapPart made, int i) {
  return static_cast<TapPart>(i < made ? i : i + 1);
}

struct TapAttributes {
  int64_t size;        // The rows of the table.
  bool chain = false;  // Products are ChainMul.
};

// By the part that they make.
extern const std::array<Schema<TapAttributes>, 3> kTapOps;

bool IsTapOp(const OpDef& op);

inline TapPart TapPartMadeBy(const OpDef& op) {
  return static_cast<TapPart>(static_cast<const Schema<TapAttributes>*>(&op) -
                              kTapOps.data());
}

// Any of the three from gathers and scatters, for where there is no kernel.
Tensor ComposeTapPart(const OpCall& call);

// Both are [batch, taps, points].
struct Taps {
  Tensor weights;
  Tensor places;
};

// The taps on two axes together, numbered in row-major order.
Taps JoinTaps(const Taps& outer, const Taps& inner, int64_t inner_size);

// The result, from a table of [batch, lanes, size, channels].
Tensor SumTaps(const char* op, const Tensor& table, const Taps& taps);

// Replaces `axis` of `x` by the points. The weights and the places are floating
// matrices of [taps, points], and places outside the axis move to its ends.
Tensor SumTapsAlong(const char* op, const Tensor& x, int64_t axis,
                    const Tensor& weights, const Tensor& places);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_TAPS_H_
