// Fits a state-space model by maximum likelihood. A Kalman filter written in
// Eigen gives the likelihood, L-BFGS maximises it, and its Hessian gives the
// standard errors.

#include <tapeflow/eigen.h>
#include <tapeflow/optim/solvers.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <exception>
#include <random>
#include <vector>

namespace {

constexpr int kReadings = 4000;
constexpr double kTimeStep = 0.1;

// A mass on a spring is shaken at random, and its position is read with an
// error. The parameters are the logarithms of these, which keeps them positive.
constexpr std::array kNames = {"stiffness", "damping", "shaking",
                               "reading error"};

// The matrix that takes position and velocity one step on.
template <class T>
Eigen::Matrix2<T> Transition(const T& stiffness, const T& damping) {
  const T pull = -stiffness * kTimeStep, kept = 1 - damping * kTimeStep;
  Eigen::Matrix2<T> transition;
  transition << 1 + pull * kTimeStep, kept * kTimeStep, pull, kept;
  return transition;
}

std::vector<double> Simulate(const Eigen::Vector4d& truth) {
  std::mt19937 engine(1);
  std::normal_distribution<double> normal;
  const Eigen::Matrix2d transition = Transition(truth[0], truth[1]);
  Eigen::Vector2d state = Eigen::Vector2d::Zero();
  std::vector<double> readings(kReadings);
  for (double& reading : readings) {
    state = transition * state;
    state[1] += truth[2] * normal(engine);
    reading = state[0] + truth[3] * normal(engine);
  }
  return readings;
}

// Up to a constant. Given the earlier readings, each is normal about the
// filter's prediction.
template <class T>
T NegativeLogLikelihood(const Eigen::Vector4<T>& logs,
                        const std::vector<double>& readings) {
  const Eigen::Vector4<T> parameters = logs.array().exp();
  const Eigen::Matrix2<T> transition = Transition(parameters[0], parameters[1]);
  Eigen::Vector2<T> mean = Eigen::Vector2<T>::Zero();
  Eigen::Matrix2<T> covariance = Eigen::Matrix2<T>::Zero();
  T total = 0;
  for (const double reading : readings) {
    mean = transition * mean;
    covariance = transition * covariance * transition.transpose();
    covariance(1, 1) += parameters[2] * parameters[2];

    const T surprise = reading - mean[0];
    const T variance = covariance(0, 0) + parameters[3] * parameters[3];
    total += (log(variance) + surprise * surprise / variance) / 2;

    const Eigen::Vector2<T> gain = covariance.col(0) / variance;
    mean += gain * surprise;
    covariance -= gain * variance * gain.transpose();
  }
  return total;
}

}  // namespace

int main() try {
  const Eigen::Vector4d truth(4, 0.5, 0.3, 0.2);
  const std::vector<double> readings = Simulate(truth);
  const auto loss = [&](const auto& logs) {
    return NegativeLogLikelihood(logs, readings);
  };

  const auto fit = tapeflow::optim::Lbfgs(loss, Eigen::Vector4d::Zero());
  const Eigen::Vector4d errors =
      tapeflow::Hessian(loss)(fit.x).inverse().diagonal().cwiseSqrt();

  bool right = fit.converged();
  for (int i = 0; i < 4; ++i) {
    std::printf("%-14s %.3f ± %4.1f%%, truly %g\n", kNames[i],
                std::exp(fit.x[i]), 100 * errors[i], truth[i]);
    right = right && errors[i] < 0.15 &&
            std::abs(fit.x[i] - std::log(truth[i])) < 4 * errors[i];
  }
  if (!right) std::fputs("The fit missed the true parameters.\n", stderr);
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
