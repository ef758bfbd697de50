// Random tensors. They depend only on the seed and on how many draws came
// before, and not on the thread count or on tracing. Under Vmap each example
// gets its own draw.

#ifndef TAPEFLOW_OPS_RANDOM_H_
#define TAPEFLOW_OPS_RANDOM_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// A counter-based generator (Philox). Its state is a variable, so a traced
// function draws afresh at each call, and copies share the stream.
struct Generator {
  // Equal seeds give equal draws. Make it outside traced functions.
  explicit Generator(uint64_t seed);

  Tensor state;  // int64: the seed, and the number of draws so far.
  TAPEFLOW_FIELDS(state);
};

// The generator that draws use when they are given none. The result shares its
// stream, so a checkpoint can save and restore it. Call this outside traced
// functions.
Generator DefaultGenerator();

// Restarts the default generator, whose seed is 0 at first.
void SetSeed(uint64_t seed);

// For floating draws, as in RandomNormal({3}, {.generator = &generator}).
struct RandomOptions {
  DType dtype = DType::kFloat32;
  const Generator* generator = nullptr;  // Null for the default one.
};

// Uniform on [0, 1).
Tensor RandomUniform(absl::Span<const int64_t> shape,
                     RandomOptions options = {});
// Normal with mean 0 and variance 1.
Tensor RandomNormal(absl::Span<const int64_t> shape,
                    RandomOptions options = {});

// For draws whose dtype is not a choice.
struct DiscreteOptions {
  const Generator* generator = nullptr;  // Null for the default one.
};

// int64, uniform from `low` up to but not including `high`.
Tensor RandomInteger(int64_t low, int64_t high, absl::Span<const int64_t> shape,
                     DiscreteOptions options = {});
// A bool for each element of the floating `p`, true with that probability.
// A NaN is an error.
Tensor RandomBernoulli(const Tensor& p, DiscreteOptions options = {});
// An int64 class for each row of `logits`, drawn from its softmax, so never one
// at -∞. A row with no other class, or with a NaN, is an error.
Tensor RandomCategorical(const Tensor& logits, DiscreteOptions options = {});
// 0, ..., n - 1 as int64, with every order equally likely.
Tensor RandomPermutation(int64_t n, DiscreteOptions options = {});

// Reparameterised draws, with derivatives of every order by their floating
// concentrations. Those must be finite, and at least 1e-300.

// A gamma draw of rate 1 for each element. Divide it by any other rate.
Tensor RandomGamma(const Tensor& concentration, DiscreteOptions options = {});
// Its logarithm, which stays finite where a small concentration gives 0.
Tensor RandomLogGamma(const Tensor& concentration,
                      DiscreteOptions options = {});
// A draw on [0, 1] with mean a / (a + b), for each element after broadcasting.
Tensor RandomBeta(const Operand& a, const Operand& b,
                  DiscreteOptions options = {});
// A vector that adds up to 1 for each row of the last axis.
Tensor RandomDirichlet(const Tensor& concentrations,
                       DiscreteOptions options = {});

// Sets each element of the floating `x` to 0 with probability `rate`, from 0 to
// 1, and divides the others by 1 - rate, which keeps the expected value. A rate
// of 0 gives `x` and draws nothing. Each component of a parallel device, and
// each rank of a group, draws a mask of its own.
Tensor Dropout(const Tensor& x, double rate, DiscreteOptions options = {});

namespace internal {

// Keys of shape [S..., 2] give draws of shape [S..., shape...].
struct DrawAttributes {
  absl::Span<const int64_t> shape;
  DType dtype = DType::kFloat32;
};
extern const Schema<DrawAttributes> kRandomUniform, kRandomNormal;

struct RandomIntegerAttributes {
  absl::Span<const int64_t> shape;
  int64_t low;
  int64_t high;
};
extern const Schema<RandomIntegerAttributes> kRandomInteger;

// GammaQuantile(a, u) is the x for which GammaP(a, x) = u. Both are float64,
// and of one shape.
extern const OpDef kGammaQuantile;

// The one effect behind every draw: it takes keys from a generator's state and
// moves the counter past them. Its output is int64[shape..., 2]. Vmap
// prepends the batch to the shape.
struct KeyAttributes {
  absl::Span<const int64_t> shape = {};
};
extern const Schema<KeyAttributes> kNextKey;

// Takes a generator's state for a loop or a branch to draw from, and puts it
// back.
Tensor BeginDraws(const Tensor& state);
void EndDraws(const Tensor& state, const Tensor& value);

// One key, from the default generator if `generator` is null.
Tensor NextKey(const Generator* generator);

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_RANDOM_H_
