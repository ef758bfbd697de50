// The log posterior of a hierarchical regression with Student-t errors.

#ifndef TAPEFLOW_BENCH_SCALAR_DENSITY_H_
#define TAPEFLOW_BENCH_SCALAR_DENSITY_H_

#include <array>
#include <cmath>
#include <numbers>
#include <vector>

#include "bench/scalar/draws.h"

namespace tapeflow::bench::density {

inline constexpr int kObservations = 200;
inline constexpr int kGroups = 20;
inline constexpr int kPredictors = 5;
// An intercept for each group, a slope for each predictor, the intercepts'
// mean, and the logarithms of their scale, of the errors' scale and of the
// degrees of freedom.
inline constexpr int kParameters = kGroups + kPredictors + 4;

struct Observation {
  int group;
  std::array<double, kPredictors> predictors;
  double response;
};

struct Regression {
  // Up to a constant.
  template <class T>
  T LogDensity(const std::vector<T>& theta) const {
    using std::exp, std::lgamma, std::log, std::log1p;
    const T* intercepts = theta.data();
    const T* slopes = intercepts + kGroups;
    const T& mean = theta[kParameters - 4];
    const T& log_tau = theta[kParameters - 3];
    const T& log_sigma = theta[kParameters - 2];
    const T& log_nu = theta[kParameters - 1];
    const T tau = exp(log_tau);
    const T sigma = exp(log_sigma);
    const T nu = exp(log_nu);

    // The scales are half-normal and nu is Gamma(2, 0.1). A parameter that is
    // given by its logarithm adds that, for the change of variables.
    T sum = -0.02 * mean * mean;
    sum += log_tau - 0.5 * tau * tau;
    sum += log_sigma - 0.5 * sigma * sigma;
    sum += 2.0 * log_nu - 0.1 * nu;
    for (int k = 0; k < kPredictors; ++k) sum -= 0.08 * slopes[k] * slopes[k];
    for (int j = 0; j < kGroups; ++j) {
      const T z = (intercepts[j] - mean) / tau;
      sum -= 0.5 * z * z + log_tau;
    }

    const T power = 0.5 * (nu + 1.0);
    const T normaliser = lgamma(power) - lgamma(0.5 * nu) -
                         0.5 * log(std::numbers::pi * nu) - log_sigma;
    for (const Observation& observation : observations) {
      T fit = intercepts[observation.group];
      for (int k = 0; k < kPredictors; ++k)
        fit += slopes[k] * observation.predictors[k];
      const T z = (observation.response - fit) / sigma;
      sum += normaliser - power * log1p(z * z / nu);
    }
    return sum;
  }

  std::vector<Observation> observations;
};

inline Regression MakeRegression() {
  Draws draws(5);
  Regression regression;
  for (int i = 0; i < kObservations; ++i) {
    Observation observation = {};
    observation.group = i % kGroups;
    observation.response = 0.1 * observation.group + 0.5 * draws.Normal();
    for (double& predictor : observation.predictors) {
      predictor = draws.Normal();
      observation.response += 0.3 * predictor;
    }
    regression.observations.push_back(observation);
  }
  return regression;
}

inline std::vector<double> MakeParameters() {
  Draws draws(6);
  std::vector<double> theta(kParameters);
  for (double& parameter : theta) parameter = draws.Uniform(-0.5, 1);
  return theta;
}

}  // namespace tapeflow::bench::density

#endif  // TAPEFLOW_BENCH_SCALAR_DENSITY_H_
