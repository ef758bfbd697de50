// The small_mlp workload in libtorch, which is PyTorch eager without Python.
// compare.py builds it, and runs it with the arguments of tapeflow-bench:
//   libtorch_small_mlp small_mlp --mode optim|foreach --threads N --seconds S

#include <torch/torch.h>

#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include "bench/step_timer.h"

int main(int argc, char** argv) {
  if (argc != 8) {
    std::cerr << "this program is run by bench/compare.py\n";
    return 2;
  }
  const std::string mode = argv[3];
  const int threads = std::stoi(argv[5]);
  const double seconds = std::stod(argv[7]);
  torch::set_num_threads(threads);
  torch::manual_seed(0);

  constexpr double kLearningRate = 0.01;
  const std::vector<int64_t> widths = {16, 64, 64, 1};
  std::vector<torch::Tensor> parameters;
  for (size_t i = 1; i < widths.size(); ++i) {
    parameters.push_back(torch::randn({widths[i - 1], widths[i]}) /
                         std::sqrt(widths[i - 1]));
    parameters.push_back(torch::zeros({widths[i]}));
  }
  for (torch::Tensor& parameter : parameters) parameter.requires_grad_();
  const torch::Tensor x = torch::randn({32, 16});
  const torch::Tensor y = torch::randn({32, 1});

  const auto loss = [&] {
    torch::Tensor h = x;
    for (size_t i = 0; i < parameters.size(); i += 2) {
      h = torch::addmm(parameters[i + 1], h, parameters[i]);
      if (i + 2 < parameters.size()) h.tanh_();
    }
    return torch::mse_loss(h, y);
  };
  torch::optim::SGD sgd(parameters, kLearningRate);
  const tapeflow::bench::Step optim_step = [&] {
    sgd.zero_grad();
    loss().backward();
    sgd.step();
  };
  const tapeflow::bench::Step foreach_step = [&] {
    const auto gradients = torch::autograd::grad({loss()}, parameters);
    const torch::NoGradGuard no_grad;
    torch::_foreach_add_(parameters, gradients, -kLearningRate);
  };
  tapeflow::bench::PrintJsonLine(
      argv[1], mode, threads,
      tapeflow::bench::TimeStep(mode == "optim" ? optim_step : foreach_step,
                                seconds));
}
