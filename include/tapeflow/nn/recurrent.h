// Layers that carry a state along a sequence [..., length, inputs]. A state is
// [..., hidden], and starts at zero if it is left out. The loop is a Scan, so a
// graph does not grow with the length. Recurrent weights start orthogonal.

#ifndef TAPEFLOW_NN_RECURRENT_H_
#define TAPEFLOW_NN_RECURRENT_H_

#include <cstdint>

#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/nn/initializers.h"

namespace tapeflow::nn {

// With [i, f, g, o] = x weights + h recurrent_weights + bias:
//   c = σ(f) c + σ(i) tanh(g);  h = σ(o) tanh(c).
// The bias of f starts at 1.
struct Lstm {
  // h and c.
  struct State {
    Tensor hidden;
    Tensor cell;
    TAPEFLOW_FIELDS(hidden, cell);
  };
  struct Result {
    Tensor outputs;  // Each h: [..., length, hidden].
    State state;     // The last.
    TAPEFLOW_FIELDS(outputs, state);
  };

  Lstm() = default;
  Lstm(int64_t inputs, int64_t hidden, const WeightOptions& options = {});

  // Pass a result's state as `initial` to go on with a longer sequence.
  Result operator()(const Tensor& x, const State& initial = {}) const;

  Tensor weights;            // [inputs, 4 hidden]
  Tensor recurrent_weights;  // [hidden, 4 hidden]
  Tensor bias;
  TAPEFLOW_FIELDS(weights, recurrent_weights, bias);
};

// With [r, z, n] = x weights + bias and
// [R, Z, N] = h recurrent_weights + recurrent_bias:
//   h = σ(z + Z) h + (1 - σ(z + Z)) tanh(n + σ(r + R) N).
struct Gru {
  struct Result {
    Tensor outputs;  // Each h: [..., length, hidden].
    Tensor state;    // The last.
    TAPEFLOW_FIELDS(outputs, state);
  };

  Gru() = default;
  Gru(int64_t inputs, int64_t hidden, const WeightOptions& options = {});

  // Pass a result's state as `initial` to go on with a longer sequence.
  Result operator()(const Tensor& x, const Tensor& initial = {}) const;

  Tensor weights;            // [inputs, 3 hidden]
  Tensor recurrent_weights;  // [hidden, 3 hidden]
  Tensor bias;
  Tensor recurrent_bias;
  TAPEFLOW_FIELDS(weights, recurrent_weights, bias, recurrent_bias);
};

}  // namespace tapeflow::nn

#endif  // TAPEFLOW_NN_RECURRENT_H_
