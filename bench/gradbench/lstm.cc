// A recurrent net with diagonal weights that predicts the next character.

#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "bench/gradbench/tensors.h"

namespace tapeflow::gradbench::lstm {
namespace {

using Vector = std::vector<double>;

struct Problem {
  explicit Problem(const Input& input) {
    const std::vector<int64_t> shape = input["sequence"].Shape();
    if (shape.size() != 2 || shape[0] < 2)
      throw std::invalid_argument("lstm: the sequence needs two rows or more");
    length = shape[0];
    width = shape[1];
    layers = input["state"].Shape().at(0) / 2;
    main = input["main_params"].Doubles({2 * layers, 4 * width});
    extra = input["extra_params"].Doubles({3, width});
    state = input["state"].Doubles({2 * layers, width});
    sequence = input["sequence"].Doubles();
  }

  int64_t length;
  int64_t width;
  int64_t layers;
  Vector main;
  Vector extra;
  Vector state;
  Vector sequence;
};

double PlainSigmoid(double z) { return 1 / (1 + std::exp(-z)); }

double PlainLoss(const Problem& problem) {
  const int64_t b = problem.width;
  const double* extra = problem.extra.data();
  Vector state = problem.state;
  Vector u(b);
  double total = 0;
  for (int64_t t = 0; t + 1 < problem.length; ++t) {
    const double* character = problem.sequence.data() + t * b;
    for (int64_t i = 0; i < b; ++i) u[i] = character[i] * extra[i];
    for (int64_t layer = 0; layer < problem.layers; ++layer) {
      const double* w = problem.main.data() + 8 * b * layer;
      const double* bias = w + 4 * b;
      double* h = state.data() + 2 * b * layer;
      double* cell = h + b;
      for (int64_t i = 0; i < b; ++i) {
        const auto gate = [&](int64_t k, double x) {
          return x * w[k * b + i] + bias[k * b + i];
        };
        cell[i] = cell[i] * PlainSigmoid(gate(0, u[i])) +
                  PlainSigmoid(gate(1, h[i])) * std::tanh(gate(3, h[i]));
        u[i] = h[i] = PlainSigmoid(gate(2, u[i])) * std::tanh(cell[i]);
      }
    }
    double sum = 2;
    for (int64_t i = 0; i < b; ++i) {
      u[i] = u[i] * extra[b + i] + extra[2 * b + i];
      sum += std::exp(u[i]);
    }
    const double normalizer = std::log(sum);
    for (int64_t i = 0; i < b; ++i)
      total += character[b + i] * (u[i] - normalizer);
  }
  return -total / static_cast<double>((problem.length - 1) * b);
}

// `parameters` has eight rows for each layer, and then the three extra ones.
Tensor Loss(const Tensor& parameters, const Tensor& state,
            const Tensor& sequence) {
  const std::vector<Tensor> rows = Unstack(parameters);
  const Tensor* extra = &rows[rows.size() - 3];
  const auto step = [&](std::vector<Tensor> memory,
                        const std::pair<Tensor, Tensor>& characters) {
    Tensor u = characters.first * extra[0];
    for (size_t layer = 0; 2 * layer < memory.size(); ++layer) {
      const auto gate = [&](size_t k, const Tensor& x) {
        return x * rows[8 * layer + k] + rows[8 * layer + 4 + k];
      };
      Tensor& h = memory[2 * layer];
      Tensor& cell = memory[2 * layer + 1];
      cell =
          cell * Sigmoid(gate(0, u)) + Sigmoid(gate(1, h)) * Tanh(gate(3, h));
      u = h = Sigmoid(gate(2, u)) * Tanh(cell);
    }
    const Tensor p = u * extra[1] + extra[2];
    return std::pair(std::move(memory),
                     Sum(characters.second * (p - Log(2 + Sum(Exp(p))))));
  };
  const int64_t length = sequence.shape()[0];
  const std::pair characters(Slice(sequence, 0, 0, length - 1),
                             Slice(sequence, 0, 1, length));
  return -Sum(Scan(step, Unstack(state), characters).second) /
         characters.first.size();
}

Job Objective(const Input& input) {
  return MakeJob([problem = Problem(input)] { return PlainLoss(problem); });
}

Job Jacobian(const Input& input) {
  const Problem problem(input);
  const int64_t b = problem.width;
  return TracedJob(
      Grad(Loss),
      [](const Tensor& gradient) {
        return Output(gradient.ToVector<double>());
      },
      Concat({Constant(problem.main, {8 * problem.layers, b}),
              Constant(problem.extra, {3, b})}),
      Constant(problem.state, {2 * problem.layers, b}),
      Constant(problem.sequence, {problem.length, b}));
}

const Eval kEval("lstm", {{"objective", Objective}, {"jacobian", Jacobian}});

}  // namespace
}  // namespace tapeflow::gradbench::lstm
