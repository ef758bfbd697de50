// Reparameterised draws of scalars, from a generator of <random>'s. Each has
// derivatives of every order by its concentrations, which must be finite and at
// least 1e-300. A function that draws is not compiled by Trace.

#ifndef TAPEFLOW_DISTRIBUTIONS_DRAWS_H_
#define TAPEFLOW_DISTRIBUTIONS_DRAWS_H_

#include <cstdint>
#include <random>
#include <vector>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/distributions/vectors.h"
#include "tapeflow/scalar/custom_slopes.h"
#include "tapeflow/scalar/gamma_variate.h"
#include "tapeflow/scalar/number_list.h"
#include "tapeflow/scalar/running_trace.h"
#include "tapeflow/special.h"

namespace tapeflow {
namespace internal::distribution {

template <class T, class Engine>
T DrawLogGamma(const char* who, const T& a, Engine& engine) {
  // Compiled code would keep this draw for every call.
  scalar::AbandonRunningTrace("it draws a random number");
  if (!IsFinite(a) || a < gamma_variate::kLeastConcentration) {
    ThrowError(ErrorCode::kInvalidArgument, who, "needs ",
               gamma_variate::kRequirement, ", got ", ToDouble(a));
  }
  std::uniform_int_distribution<int64_t> steps(0, (int64_t{1} << 52) - 1);
  const double u =
      static_cast<double>(2 * steps(engine) + 1) * gamma_variate::kHalfStep;
  return gamma_variate::LogVariate(a, u);
}

}  // namespace internal::distribution

// A gamma draw of rate 1. Divide it by any other rate.
template <internal::scalar::PlainOrActive A,
          std::uniform_random_bit_generator Engine>
auto RandomGamma(const A& concentration, Engine& engine) {
  return Exp(internal::distribution::DrawLogGamma<internal::scalar::Deepest<A>>(
      "RandomGamma", concentration, engine));
}

// Its logarithm, which stays finite where a small concentration gives 0.
template <internal::scalar::PlainOrActive A,
          std::uniform_random_bit_generator Engine>
auto RandomLogGamma(const A& concentration, Engine& engine) {
  return internal::distribution::DrawLogGamma<internal::scalar::Deepest<A>>(
      "RandomLogGamma", concentration, engine);
}

// A draw on [0, 1] with mean a / (a + b).
template <internal::scalar::PlainOrActive A, internal::scalar::PlainOrActive B,
          std::uniform_random_bit_generator Engine>
auto RandomBeta(const A& a, const B& b, Engine& engine) {
  using internal::distribution::DrawLogGamma, internal::scalar::Deepest;
  const auto first = DrawLogGamma<Deepest<A>>("RandomBeta", a, engine);
  return Sigmoid(first - DrawLogGamma<Deepest<B>>("RandomBeta", b, engine));
}

// A std::vector that adds up to 1.
template <internal::scalar::NumberList List = std::vector<double>,
          std::uniform_random_bit_generator Engine>
auto RandomDirichlet(const List& concentrations, Engine& engine) {
  namespace parts = internal::distribution;
  using T = internal::scalar::CommonEntry<List>;
  std::vector<T> x = internal::scalar::EntriesOf<T>(concentrations);
  parts::LengthOf("RandomDirichlet", x);
  for (T& each : x) each = parts::DrawLogGamma("RandomDirichlet", each, engine);
  const T top = StopGradient(parts::LargestEntry(x));
  for (T& each : x) each = Exp(each - top);
  const T sum = parts::SumOfEntries(x);
  for (T& each : x) each /= sum;
  return x;
}

}  // namespace tapeflow

#endif  // TAPEFLOW_DISTRIBUTIONS_DRAWS_H_
