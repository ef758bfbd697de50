// The laws of counts. Each probability is a gamma or beta density, read as a
// function of its shape, and each tail one of theirs. support.h says what a law
// is.

#ifndef TAPEFLOW_DISTRIBUTIONS_COUNT_LAWS_H_
#define TAPEFLOW_DISTRIBUTIONS_COUNT_LAWS_H_

#include "tapeflow/base/float_class.h"
#include "tapeflow/distributions/beta_tail.h"
#include "tapeflow/distributions/bounded_laws.h"
#include "tapeflow/distributions/gamma_terms.h"
#include "tapeflow/distributions/operands.h"
#include "tapeflow/distributions/support.h"
#include "tapeflow/special.h"

namespace tapeflow::internal::distribution {

template <class T>
Support<T> AllCounts(const T& like) {
  return CountsUpTo(Like(like, ieee::Infinity()), /*has_high=*/false);
}

// The only count that LogTail is asked about is 0.
template <class T>
struct BernoulliLaw {
  T p;

  auto IsValid() const { return IsProbability(p); }
  Support<T> Bounds() const { return CountsUpTo(Like(p, 1), true); }
  T LogDensity(const T& k) const {
    return Where(IsNan(k), k,
                 Log(Where(k == 1, p, 1)) + Log1p(-Where(k == 0, p, 0)));
  }
  T LogTail(const T& k, Tail tail) const {
    return LogDensity(tail == Tail::kLower ? k : 1 - k);
  }
};

template <class T>
struct BernoulliLogitLaw {
  T logit;

  auto IsValid() const { return !IsNan(logit); }
  Support<T> Bounds() const { return CountsUpTo(Like(logit, 1), true); }
  T LogDensity(const T& k) const { return -Softplus((1 - 2 * k) * logit); }
  T LogTail(const T& k, Tail tail) const {
    return LogDensity(tail == Tail::kLower ? k : 1 - k);
  }
};

template <class T>
struct BinomialLaw {
  T trials;
  T p;

  auto IsValid() const {
    return AllOf(trials >= 0, IsFinite(trials), Floor(trials) == trials,
                 IsProbability(p));
  }
  Support<T> Bounds() const { return CountsUpTo(trials, true); }
  T LogDensity(const T& k) const {
    const T n = Floor(trials);
    // The extreme counts may be nearly certain, and then need these forms to
    // keep the digits of a logarithm near 0.
    return Either<T>(
        AnyOf(k == 0, k == n),
        [&] { return ChainMul(n, Where(k == 0, Log1p(-p), Log(p))); },
        [&] { return LogBetaDensity<T>(k + 1, n - k + 1, p) - Log1p(n); });
  }
  T LogTail(const T& k, Tail tail) const {
    const T failures = Floor(trials) - k;
    return LogBetaTail<T>(k + 1, Where(failures < 1, 1, failures), p, 1 - p,
                          OtherTail(tail));
  }
};

template <class T>
struct PoissonLaw {
  T rate;

  auto IsValid() const { return AllOf(rate >= 0, IsFinite(rate)); }
  Support<T> Bounds() const { return AllCounts(rate); }
  T LogDensity(const T& k) const {
    return LogGammaDensity<T>(k + 1, {rate, Log(rate), k - rate});
  }
  T LogTail(const T& k, Tail tail) const {
    return LogGammaTail<T>(k + 1, rate, OtherTail(tail));
  }
};

template <class T>
struct NegativeBinomialLaw {
  T successes;
  T p;

  auto IsValid() const { return AllOf(IsPositive(successes), p > 0, p <= 1); }
  Support<T> Bounds() const { return AllCounts(p); }
  T LogDensity(const T& k) const {
    const T log_p = Log(p);
    return Either<T>(
        k == 0, [&] { return successes * log_p; },
        [&] {
          return LogBetaDensity<T>(successes, k + 1, p) + log_p -
                 Log(k + successes);
        });
  }
  T LogTail(const T& k, Tail tail) const {
    return LogBetaTail<T>(successes, k + 1, p, 1 - p, tail);
  }
};

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_COUNT_LAWS_H_
