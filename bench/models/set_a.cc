// The first set of models. Their twins are in peers/jax_models_a.py.

#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "bench/models/models.h"

namespace tapeflow::bench {
namespace {

// The forward algorithm of a hidden Markov model, in logarithms. `symbols` is
// [steps, sequences].
Tensor HmmLoss(const Tensors& p, const Tensors& data) {
  const Tensor &transition = p[0], &emission = p[1];
  const Tensor& symbols = data[0];
  const Tensor log_transition = LogSoftmax(transition);
  const Tensor log_emission = Gather(LogSoftmax(emission, 0), symbols);
  const auto forward = [&](const Tensor& alpha, const Tensor& emitted) {
    return std::pair(
        LogSumExp(ExpandDims(alpha, 2) + log_transition, {1}) + emitted,
        std::tuple());
  };
  const Tensor start = Zeros({symbols.shape()[1], transition.shape()[0]});
  return -Mean(LogSumExp(Scan(forward, start, log_emission).first, {1}));
}

Task HmmTask(Mode mode, Scale scale) {
  return MakeModel(mode, HmmLoss, {RandomNormal({7, 7}), RandomNormal({19, 7})},
                   {RandomInteger(0, 19, {scale.Work(301), 13})});
}

// The likelihood of a linear state-space model, by Kalman's filter.
Tensor KalmanLoss(const Tensors& p, const Tensors& data) {
  const Tensor &f = p[0], &h = p[1], &log_q = p[2], &log_r = p[3];
  const Tensor& observations = data[0];
  const Tensor q = Diag(Exp(log_q));
  const Tensor r = Diag(Exp(log_r));
  const auto filter = [&](const Tensors& state, const Tensor& y) {
    const Tensor mean = MatMul(f, state[0]);
    const Tensor covariance = MatMul(MatMul(f, state[1]), Transpose(f)) + q;
    const Tensor innovation = y - MatMul(h, mean);
    const Tensor cross = MatMul(h, covariance);
    const Tensor s = MatMul(cross, Transpose(h)) + r;
    const Tensor gain = Transpose(Solve(s, cross));
    return std::pair(Tensors{mean + MatMul(gain, innovation),
                             covariance - MatMul(gain, cross)},
                     Dot(innovation, Solve(s, innovation)) + LogDet(s).log_abs);
  };
  const Tensors start = {ZerosLike(log_q), Eye(log_q.size(), q.dtype())};
  return 0.5 * Sum(Scan(filter, start, observations).second);
}

Task KalmanTask(Mode mode, Scale scale) {
  return MakeModel(mode, KalmanLoss,
                   {0.7 * Eye(4, DType::kFloat64) + 0.05 * Normal64({4, 4}),
                    Normal64({2, 4}), Normal64({4}), Normal64({2})},
                   {Normal64({scale.Work(251), 2})});
}

// How far the nodes of a mesh of springs are from equilibrium under a load.
Tensor SpringMeshLoss(const Tensors& p, const Tensors& data) {
  const Tensor &positions = p[0], &stiffness = p[1];
  const Tensor &heads = data[0], &tails = data[1], &rest = data[2],
               &load = data[3];
  const Tensor edges = Gather(positions, heads) - Gather(positions, tails);
  const Tensor lengths = Norm(edges, {1});
  const Tensor pull =
      ExpandDims(stiffness * (lengths - rest) / lengths, 1) * edges;
  const Tensor forces = ScatterAdd(ScatterAdd(load, tails, pull), heads, -pull);
  return Sum(Square(forces));
}

Task SpringMeshTask(Mode mode, Scale scale) {
  const int64_t nodes = scale.Work(5003) + 70;
  const int64_t springs = 3 * nodes;
  const Tensor tails = RandomInteger(0, nodes - 70, {springs});
  return MakeModel(mode, SpringMeshLoss,
                   {Normal64({nodes, 3}), 1 + Uniform64({springs})},
                   {tails + RandomInteger(1, 71, {springs}), tails,
                    1 + Uniform64({springs}), Normal64({nodes, 3})});
}

// Linear blend skinning: each vertex moves by a mixture of the 3 x 4 transforms
// of four bones.
Tensor SkinningLoss(const Tensors& p, const Tensors& data) {
  const Tensor &transforms = p[0], &logits = p[1];
  const Tensor &bones = data[0], &vertices = data[1], &scan = data[2];
  const Tensor weights = Reshape(Softmax(logits), {-1, 4, 1, 1});
  const Tensor blended = Sum(weights * Gather(transforms, bones), {1});
  const Tensor homogeneous = Pad(vertices, {{0, 0}, {0, 1}}, {.value = 1});
  const Tensor posed = Einsum("vij,vj->vi", {blended, homogeneous});
  return Mean(Sum(Square(posed - scan), {1}));
}

Task SkinningTask(Mode mode, Scale scale) {
  const int64_t n = scale.Work(6007);
  return MakeModel(mode, SkinningLoss,
                   {RandomNormal({23, 3, 4}), RandomNormal({n, 4})},
                   {RandomInteger(0, 23, {n, 4}), RandomNormal({n, 3}),
                    RandomNormal({n, 3})});
}

// The cost of moving one cloud of points onto another, after 15 of Sinkhorn's
// iterations.
Tensor SinkhornLoss(const Tensors& p, const Tensors& data) {
  const Tensor& x = p[0];
  const Tensor& y = data[0];
  const Tensor cost = Sum(Square(ExpandDims(x, 1) - y), {2});
  const Tensor log_kernel = -cost / 0.1;
  Tensor u = Zeros({x.shape()[0], 1});
  Tensor v;
  for (int i = 0; i < 15; ++i) {
    v = -LogSumExp(log_kernel + u, {0}, {.keep_dims = true});
    u = -LogSumExp(log_kernel + v, {1}, {.keep_dims = true});
  }
  return Sum(Exp(log_kernel + u + v) * cost);
}

Task SinkhornTask(Mode mode, Scale scale) {
  return MakeModel(mode, SinkhornLoss, {RandomUniform({scale.Work(157), 2})},
                   {RandomUniform({211, 2})});
}

// Fits the start and the viscosity of Burgers' equation on a ring, through 150
// steps of the midpoint rule.
Tensor BurgersLoss(const Tensors& p, const Tensors& data) {
  const Tensor &start = p[0], &viscosity = p[1];
  const Tensor& observed = data[0];
  const auto rate = [&](const Tensor& u) {
    const Tensor left = Roll(u, 1, 0);
    const Tensor right = Roll(u, -1, 0);
    return viscosity * (left - 2 * u + right) - 0.5 * u * (right - left);
  };
  const auto advance = [&](const Tensor& u, const Tensor& /*step*/) {
    return std::pair(u + 0.2 * rate(u + 0.1 * rate(u)), std::tuple());
  };
  return Mean(Square(Scan(advance, start, 150).first - observed));
}

Task BurgersTask(Mode mode, Scale scale) {
  const int64_t cells = scale.Work(509);
  return MakeModel(mode, BurgersLoss, {Uniform64({cells}), Scalar(0.4)},
                   {Uniform64({cells})});
}

// Waveform inversion: the misfit of what one row of a periodic grid records, by
// the speed of sound in each cell.
Tensor WaveLoss(const Tensors& p, const Tensors& data) {
  const Tensor& speed = p[0];
  const Tensor &pulse = data[0], &recorded = data[1];
  const Tensor courant = Square(0.4 * speed);
  const auto advance = [&](const Tensors& state, const Tensor& /*step*/) {
    const Tensor& u = state[1];
    const Tensor laplacian =
        Roll(u, 1, 0) + Roll(u, -1, 0) + Roll(u, 1, 1) + Roll(u, -1, 1) - 4 * u;
    const Tensor next = 2 * u - state[0] + courant * laplacian;
    return std::pair(Tensors{u, next}, Squeeze(Slice(next, 0, 5, 6), {0}));
  };
  const Tensor traces =
      Scan(advance, Tensors{pulse, pulse}, recorded.shape()[0]).second;
  return Sum(Square(traces - recorded));
}

Task WaveTask(Mode mode, Scale scale) {
  return MakeModel(
      mode, WaveLoss, {1 + 0.2 * RandomUniform({75, 101})},
      {RandomNormal({75, 101}), RandomNormal({scale.Work(90), 101})});
}

// Tomography from three projections, with the total variation of the volume as
// its prior.
Tensor TotalVariationLoss(const Tensors& p, const Tensors& data) {
  const Tensor& volume = p[0];
  const Tensor &front = data[0], &side = data[1], &top = data[2];
  const Shape& n = volume.shape();
  const Tensor padded = Pad(volume, {{0, 1}}, {.mode = PadMode::kEdge});
  const auto slope = [&](int64_t i, int64_t j, int64_t k) {
    return StridedSlice(padded, {i, j, k}, {i + n[0], j + n[1], k + n[2]}) -
           volume;
  };
  const Tensor variation =
      Sum(Sqrt(Square(slope(1, 0, 0)) + Square(slope(0, 1, 0)) +
               Square(slope(0, 0, 1)) + 1e-3));
  return Sum(Square(Mean(volume, {0}) - front)) +
         Sum(Square(Mean(volume, {1}) - side)) +
         Sum(Square(Mean(volume, {2}) - top)) + 0.05 * variation;
}

Task TotalVariationTask(Mode mode, Scale scale) {
  const int64_t n = scale.Work(45);
  return MakeModel(mode, TotalVariationLoss, {RandomUniform({n, 51, 37})},
                   {RandomUniform({51, 37}), RandomUniform({n, 37}),
                    RandomUniform({n, 51})});
}

// The likelihood of a mixture of Gaussians, each given by a triangular factor
// of its precision.
Tensor GaussianMixtureLoss(const Tensors& p, const Tensors& data) {
  const Tensor &logits = p[0], &means = p[1], &factors = p[2];
  const Tensor& points = data[0];
  const Tensor centred = ExpandDims(points, 1) - means;
  const Tensor whitened = Einsum("kij,nkj->nki", {Tril(factors), centred});
  const Tensor log_density =
      Sum(Log(Diagonal(factors)), {1}) - 0.5 * Sum(Square(whitened), {2});
  return -Mean(LogSumExp(LogSoftmax(logits) + log_density, {1}));
}

Task GaussianMixtureTask(Mode mode, Scale scale) {
  return MakeModel(mode, GaussianMixtureLoss,
                   {Normal64({7}), Normal64({7, 5}),
                    Eye(5, DType::kFloat64) + 0.3 * Uniform64({7, 5, 5})},
                   {Normal64({scale.Work(3001), 5})});
}

// The squared error of Nadaraya-Watson regression with a Matern kernel, from
// two coordinates to three.
Tensor KernelRegressionLoss(const Tensors& p, const Tensors& data) {
  const Tensor &centres = p[0], &values = p[1], &bandwidth = p[2];
  const Tensor &x = data[0], &y = data[1];
  const Tensor offsets = (ExpandDims(x, 1) - centres) / bandwidth;
  const Tensor r = Sqrt(Sum(Square(offsets), {2}));
  const Tensor kernel = (1 + r) * Exp(-r);
  const Tensor fitted =
      MatMul(kernel, values) / Sum(kernel, {1}, {.keep_dims = true});
  return Mean(Square(fitted - y));
}

Task KernelRegressionTask(Mode mode, Scale scale) {
  const int64_t n = scale.Work(601);
  return MakeModel(
      mode, KernelRegressionLoss,
      {Normal64({233, 2}), Normal64({233, 3}), 0.5 + Uniform64({2})},
      {Normal64({n, 2}), Normal64({n, 3})});
}

}  // namespace

std::vector<Workload> ModelsOfSetA() {
  return {{"hmm", HmmTask},
          {"kalman", KalmanTask},
          {"spring_mesh", SpringMeshTask},
          {"skinning", SkinningTask},
          {"sinkhorn", SinkhornTask},
          {"burgers", BurgersTask},
          {"wave", WaveTask},
          {"total_variation", TotalVariationTask},
          {"gaussian_mixture", GaussianMixtureTask},
          {"kernel_regression", KernelRegressionTask}};
}

}  // namespace tapeflow::bench
