// The log posterior of a Gaussian mixture with a Wishart prior.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <stdexcept>
#include <vector>

#include "bench/gradbench/tensors.h"

namespace tapeflow::gradbench::gmm {
namespace {

// n points, k components and d dimensions; m and gamma describe the prior.
struct Settings {
  int64_t d, k, n, m;
  double gamma;

  int64_t below_diagonal() const { return d * (d - 1) / 2; }
};

// The precision of component c is QᵀQ, where Q has exp(q[c]) on its diagonal
// and l[c] below it, column by column.
template <class Array>
struct Mixture {
  Array alpha, mu, q, l;
  TAPEFLOW_FIELDS(alpha, mu, q, l);
};

using Doubles = std::vector<double>;

// The terms that depend on neither the data nor the mixture.
double LogNormalizer(const Settings& settings) {
  const auto d = static_cast<double>(settings.d);
  const double freedom = d + static_cast<double>(settings.m) + 1;
  double log_gamma = d * (d - 1) / 4 * std::log(std::numbers::pi);
  for (int j = 0; j < settings.d; ++j)
    log_gamma += std::lgamma((freedom - j) / 2);
  const double prior =
      freedom * d * std::log(settings.gamma / std::numbers::sqrt2) - log_gamma;
  return static_cast<double>(settings.k) * prior -
         static_cast<double>(settings.n) * d / 2 *
             std::log(2 * std::numbers::pi);
}

double PlainLse(const Doubles& x) {
  const double largest = *std::ranges::max_element(x);
  double sum = 0;
  for (const double element : x) sum += std::exp(element - largest);
  return largest + std::log(sum);
}

double PlainSquaredNorm(const Doubles& x) {
  double sum = 0;
  for (const double element : x) sum += element * element;
  return sum;
}

double PlainLogPosterior(const Mixture<Doubles>& mixture, const Doubles& x,
                         const Settings& settings) {
  const auto [d, k, n, m, gamma] = settings;
  Doubles diagonals(k * d);
  Doubles log_determinants(k);
  double total = LogNormalizer(settings);
  for (int64_t c = 0; c < k; ++c) {
    for (int64_t j = 0; j < d; ++j) {
      diagonals[c * d + j] = std::exp(mixture.q[c * d + j]);
      log_determinants[c] += mixture.q[c * d + j];
    }
    total += static_cast<double>(m) * log_determinants[c];
  }
  Doubles centered(d);
  Doubles whitened(d);
  Doubles beta(k);
  for (int64_t i = 0; i < n; ++i) {
    const double* l = mixture.l.data();
    for (int64_t c = 0; c < k; ++c) {
      for (int64_t j = 0; j < d; ++j) {
        centered[j] = x[i * d + j] - mixture.mu[c * d + j];
        whitened[j] = diagonals[c * d + j] * centered[j];
      }
      for (int64_t column = 0; column < d; ++column) {
        const double factor = centered[column];
        for (int64_t row = column + 1; row < d; ++row)
          whitened[row] += *l++ * factor;
      }
      beta[c] = mixture.alpha[c] + log_determinants[c] -
                PlainSquaredNorm(whitened) / 2;
    }
    total += PlainLse(beta);
  }
  return total - static_cast<double>(n) * PlainLse(mixture.alpha) -
         gamma * gamma / 2 *
             (PlainSquaredNorm(diagonals) + PlainSquaredNorm(mixture.l));
}

// Where each entry of Q is among a zero, its diagonal, and what is below that.
Tensor PlacesInTriangle(int64_t d) {
  std::vector<int64_t> places(d * d);
  int64_t next = 1 + d;
  for (int64_t column = 0; column < d; ++column) {
    places[column * d + column] = 1 + column;
    for (int64_t row = column + 1; row < d; ++row)
      places[row * d + column] = next++;
  }
  return Constant(places, {d, d});
}

Tensor LogPosterior(const Mixture<Tensor>& mixture, const Tensor& x,
                    const Settings& settings) {
  const auto& [alpha, mu, q, l] = mixture;
  const Tensor entries =
      Concat({Zeros({settings.k, 1}, q.dtype()), Exp(q), l}, 1);
  const Tensor factors = Gather(entries, PlacesInTriangle(settings.d), 1);
  const Tensor centered = Transpose(x) - ExpandDims(mu, 2);  // [k, d, n]
  const Tensor log_determinants = Sum(q, {1});
  const Tensor beta = ExpandDims(alpha + log_determinants, 1) -
                      SquaredNorm(MatMul(factors, centered), {1}) / 2;
  return Sum(LogSumExp(beta, {0})) - settings.n * LogSumExp(alpha) +
         settings.m * Sum(log_determinants) -
         settings.gamma * settings.gamma / 2 * SquaredNorm(entries) +
         LogNormalizer(settings);
}

Settings ReadSettings(const Input& input) {
  const Settings settings = {input["d"].AsInteger(), input["k"].AsInteger(),
                             input["n"].AsInteger(), input["m"].AsInteger(),
                             input["gamma"].AsDouble()};
  if (std::min({settings.d, settings.k, settings.n}) < 1) {
    throw std::invalid_argument("gmm: d, k and n must be at least 1");
  }
  return settings;
}

Job Objective(const Input& input) {
  const Settings settings = ReadSettings(input);
  const auto [d, k, n, m, gamma] = settings;
  const Mixture<Doubles> mixture = {
      input["alpha"].Doubles({k}), input["mu"].Doubles({k, d}),
      input["q"].Doubles({k, d}),
      input["l"].Doubles({k, settings.below_diagonal()})};
  return MakeJob([mixture, settings, x = input["x"].Doubles({n, d})] {
    return PlainLogPosterior(mixture, x, settings);
  });
}

Job Gradient(const Input& input) {
  const Settings settings = ReadSettings(input);
  const auto [d, k, n, m, gamma] = settings;
  const auto read = [&](const char* key, const std::vector<int64_t>& shape) {
    return Constant(input[key].Doubles(shape), shape);
  };
  const Mixture<Tensor> mixture = {read("alpha", {k}), read("mu", {k, d}),
                                   read("q", {k, d}),
                                   read("l", {k, settings.below_diagonal()})};
  return TracedJob(
      Grad([settings](const Mixture<Tensor>& at, const Tensor& x) {
        return LogPosterior(at, x, settings);
      }),
      [](const Mixture<Tensor>& gradient) {
        return Output::Object({{"alpha", TensorOutput(gradient.alpha)},
                               {"mu", TensorOutput(gradient.mu)},
                               {"q", TensorOutput(gradient.q)},
                               {"l", TensorOutput(gradient.l)}});
      },
      mixture, read("x", {n, d}));
}

const Eval kEval("gmm", {{"objective", Objective}, {"jacobian", Gradient}});

}  // namespace
}  // namespace tapeflow::gradbench::gmm
