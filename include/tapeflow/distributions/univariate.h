// The distributions of one variable. Each is a struct of its parameters, whose
// types are deduced, as in Normal{0, scale} or Gamma{.shape = 2, .rate = r}.
// Each has these functions:
//
//   LogDensity(x)    the log of the density, or of a count's probability
//   LogCdf(x)        log P(X ≤ x)
//   LogSurvival(x)   log P(X > x)
//
// The parameters and x are any mix of numbers and active scalars, or of numbers
// and tensors, which broadcast. A result is NaN if a parameter is not valid.

#ifndef TAPEFLOW_DISTRIBUTIONS_UNIVARIATE_H_
#define TAPEFLOW_DISTRIBUTIONS_UNIVARIATE_H_

#include "tapeflow/distributions/bounded_laws.h"
#include "tapeflow/distributions/count_laws.h"
#include "tapeflow/distributions/real_laws.h"
#include "tapeflow/distributions/support.h"

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_UNIVARIATE(Name, ...)                                    \
  template <class X>                                                      \
  auto LogDensity(const X& x) const {                                     \
    namespace laws = internal::distribution;                              \
    return laws::LogDensityAt<laws::Name##Law>(#Name, x, __VA_ARGS__);    \
  }                                                                       \
  template <class X>                                                      \
  auto LogCdf(const X& x) const {                                         \
    namespace laws = internal::distribution;                              \
    return laws::LogTailAt<laws::Name##Law>(#Name, laws::Tail::kLower, x, \
                                            __VA_ARGS__);                 \
  }                                                                       \
  template <class X>                                                      \
  auto LogSurvival(const X& x) const {                                    \
    namespace laws = internal::distribution;                              \
    return laws::LogTailAt<laws::Name##Law>(#Name, laws::Tail::kUpper, x, \
                                            __VA_ARGS__);                 \
  }                                                                       \
  static_assert(true)
// NOLINTEND(bugprone-macro-parentheses)

namespace tapeflow {

// On the whole line. A scale and the degrees of freedom are positive.

template <class A, class B>
struct Normal {
  A mean;
  B scale;  // The standard deviation.
  TAPEFLOW_UNIVARIATE(Normal, mean, scale);
};

template <class A, class B = double, class C = double>
struct StudentT {
  A degrees;
  B location = 0;
  C scale = 1;
  TAPEFLOW_UNIVARIATE(StudentT, degrees, location, scale);
};

template <class A, class B>
struct Cauchy {
  A location;
  B scale;
  TAPEFLOW_UNIVARIATE(Cauchy, location, scale);
};

template <class A, class B>
struct Laplace {
  A location;
  B scale;
  TAPEFLOW_UNIVARIATE(Laplace, location, scale);
};

template <class A, class B>
struct Logistic {
  A location;
  B scale;
  TAPEFLOW_UNIVARIATE(Logistic, location, scale);
};

// From 0 up. All parameters but `location` are positive.

// log X is Normal{location, scale}.
template <class A, class B>
struct LogNormal {
  A location;
  B scale;
  TAPEFLOW_UNIVARIATE(LogNormal, location, scale);
};

// Its mean is 1 / rate.
template <class A>
struct Exponential {
  A rate;
  TAPEFLOW_UNIVARIATE(Exponential, rate);
};

// Its mean is shape / rate.
template <class A, class B>
struct Gamma {
  A shape;
  B rate;
  TAPEFLOW_UNIVARIATE(Gamma, shape, rate);
};

// 1 / X is Gamma{shape, scale}.
template <class A, class B>
struct InverseGamma {
  A shape;
  B scale;
  TAPEFLOW_UNIVARIATE(InverseGamma, shape, scale);
};

template <class A>
struct ChiSquared {
  A degrees;
  TAPEFLOW_UNIVARIATE(ChiSquared, degrees);
};

// P(X > x) is exp(-(x / scale)^shape).
template <class A, class B>
struct Weibull {
  A shape;
  B scale;
  TAPEFLOW_UNIVARIATE(Weibull, shape, scale);
};

// On an interval, with its ends.

// On [0, 1], with mean a / (a + b). Both are positive.
template <class A, class B>
struct Beta {
  A a;
  B b;
  TAPEFLOW_UNIVARIATE(Beta, a, b);
};

template <class A, class B>
struct Uniform {
  A low;
  B high;
  TAPEFLOW_UNIVARIATE(Uniform, low, high);
};

// On whole numbers, which may have any type or dtype.

// 1 with this probability, and otherwise 0.
template <class A>
struct Bernoulli {
  A probability;
  TAPEFLOW_UNIVARIATE(Bernoulli, probability);
};

// Bernoulli{Sigmoid(logit)}, with no loss where that rounds to 0 or 1.
template <class A>
struct BernoulliLogit {
  A logit;
  TAPEFLOW_UNIVARIATE(BernoulliLogit, logit);
};

// The successes in a whole number of trials.
template <class A, class B>
struct Binomial {
  A trials;
  B probability;
  TAPEFLOW_UNIVARIATE(Binomial, trials, probability);
};

// The rate is its mean, and may be 0.
template <class A>
struct Poisson {
  A rate;
  TAPEFLOW_UNIVARIATE(Poisson, rate);
};

// The failures before so many successes, each of this probability, as in SciPy.
// Both are positive, and `successes` need not be whole.
template <class A, class B>
struct NegativeBinomial {
  A successes;
  B probability;
  TAPEFLOW_UNIVARIATE(NegativeBinomial, successes, probability);
};

}  // namespace tapeflow

#undef TAPEFLOW_UNIVARIATE

#endif  // TAPEFLOW_DISTRIBUTIONS_UNIVARIATE_H_
