// The second set of models. Their twins are in peers/jax_models_b.py.

#include <cstdint>
#include <tuple>
#include <utility>
#include <vector>

#include "bench/models/models.h"

namespace tapeflow::bench {
namespace {

// The likelihood of a GARCH(1, 1) model of the returns of each asset, in which
// losses raise the variance more than gains. `returns` is [days, assets].
Tensor GarchLoss(const Tensors& p, const Tensors& data) {
  const Tensor &mean = p[0], &omega = p[1], &alpha = p[2], &gamma = p[3],
               &beta = p[4];
  const Tensor& returns = data[0];
  const Tensor shocks = returns - mean;
  const auto advance = [&](const Tensor& variance, const Tensor& shock) {
    const Tensor impact = Where(shock < 0, alpha + gamma, alpha);
    return std::pair(omega + impact * Square(shock) + beta * variance,
                     variance);
  };
  const Tensor variances = Scan(advance, Variance(shocks, {0}), shocks).second;
  return 0.5 * Sum(Log(variances) + Square(shocks) / variances);
}

Task GarchTask(Mode mode, Scale scale) {
  const auto near = [](double x) { return x * (0.9 + 0.2 * Uniform64({5})); };
  return MakeModel(mode, GarchLoss,
                   {near(0.02), near(0.1), near(0.05), near(0.08), near(0.8)},
                   {Normal64({scale.Work(2503), 5})});
}

// The Poisson likelihood of daily cases in an epidemic among age groups, by
// Heun's method. The state holds the susceptible and the infected shares.
Tensor SirLoss(const Tensors& p, const Tensors& data) {
  const Tensor &contacts = p[0], &recovery = p[1], &seed = p[2];
  const Tensor& cases = data[0];
  const auto rate = [&](const Tensor& state) {
    const Tensors shares = Unstack(state);
    const Tensor infections = shares[0] * MatMul(contacts, shares[1]);
    return Stack({-infections, infections - recovery * shares[1]});
  };
  const auto day = [&](const Tensor& state, const Tensor& count) {
    const Tensor slope = rate(state);
    const Tensor next = state + 0.5 * (slope + rate(state + slope));
    const Tensor expected = 1e4 * Unstack(state - next)[0] + 0.1;
    return std::pair(next, Sum(expected - count * Log(expected)));
  };
  return Sum(Scan(day, Stack({1 - seed, seed}), cases).second);
}

Task SirTask(Mode mode, Scale scale) {
  return MakeModel(mode, SirLoss,
                   {0.03 * Uniform64({9, 9}), 0.08 + 0.04 * Uniform64({9}),
                    1e-3 * Uniform64({9})},
                   {Floor(30 * Uniform64({scale.Work(365), 9}))});
}

// A robust error of reprojection. A camera is a rotation vector, a translation,
// a focal length and a radial distortion.
Tensor BundleAdjustmentLoss(const Tensors& p, const Tensors& data) {
  const Tensor &cameras = p[0], &points = p[1];
  const Tensor &camera_ids = data[0], &point_ids = data[1], &pixels = data[2];
  const Tensors camera = Split(Gather(cameras, camera_ids), {3, 3, 1, 1}, 1);
  const Tensor x = Gather(points, point_ids);
  const Tensor angle = Norm(camera[0], {1}, {.keep_dims = true});
  const Tensor axis = camera[0] / angle;
  // Rodrigues' formula.
  const Tensor turned = x * Cos(angle) + Cross(axis, x) * Sin(angle) +
                        axis * ExpandDims(Dot(axis, x), 1) * (1 - Cos(angle));
  const Tensors seen = Split(turned + camera[1], {2, 1}, 1);
  const Tensor ray = seen[0] / seen[1];
  const Tensor radius2 = Sum(Square(ray), {1}, {.keep_dims = true});
  const Tensor error = camera[2] * (1 + camera[3] * radius2) * ray - pixels;
  return Sum(Log1p(Sum(Square(error), {1})));
}

Task BundleAdjustmentTask(Mode mode, Scale scale) {
  const int64_t n = scale.Work(9001);
  const Tensor typical = Constant<double>({0, 0, 0, 0, 0, 5, 3, 0});
  return MakeModel(mode, BundleAdjustmentLoss,
                   {typical + 0.2 * Normal64({49, 8}), Uniform64({1777, 3})},
                   {RandomInteger(0, 49, {n}), RandomInteger(0, 1777, {n}),
                    Normal64({n, 2})});
}

// Two layers of a graph attention network, which classifies the nodes.
Tensor GnnLoss(const Tensors& p, const Tensors& data) {
  const Tensor &first = p[0], &second = p[1], &attention = p[2];
  const Tensor &features = data[0], &sources = data[1], &targets = data[2],
               &labels = data[3];
  const auto layer = [&](const Tensor& h) {
    const Tensor messages = Gather(h, sources);
    const Tensor scores =
        Exp(Sum(Tanh(messages + Gather(h, targets)) * attention, {1},
                {.keep_dims = true}));
    const Tensor totals = ScatterAdd(Ones({h.shape()[0], 1}), targets, scores);
    return ScatterAdd(h, targets, scores * messages) / totals;
  };
  const Tensor hidden = Tanh(layer(MatMul(features, first)));
  return Mean(SoftmaxCrossEntropy(layer(MatMul(hidden, second)), labels));
}

Task GnnTask(Mode mode, Scale scale) {
  const int64_t n = scale.Work(1709);
  return MakeModel(mode, GnnLoss,
                   {0.2 * RandomNormal({33, 11}), 0.3 * RandomNormal({11, 11}),
                    0.3 * RandomNormal({11})},
                   {RandomNormal({n, 33}), RandomInteger(0, n, {5 * n}),
                    RandomInteger(0, n, {5 * n}), RandomInteger(0, 11, {n})});
}

// Renders rays through a radiance field of Gaussian blobs, each with a colour
// and a density.
Tensor NerfLoss(const Tensors& p, const Tensors& data) {
  const Tensor &centres = p[0], &contents = p[1];
  const Tensor &origins = data[0], &directions = data[1], &depths = data[2],
               &pixels = data[3];
  const Tensor samples = ExpandDims(origins, 1) +
                         ExpandDims(depths, 1) * ExpandDims(directions, 1);
  const Tensor blobs = Exp(-Sum(Square(ExpandDims(samples, 2) - centres), {3}));
  const Tensors field = Split(MatMul(blobs, contents), {3, 1}, 2);
  const Tensor thickness = 0.1 * Softplus(field[1]);
  const Tensor transmittance = Exp(thickness - CumSum(thickness, 1));
  const Tensor weights = transmittance * (1 - Exp(-thickness));
  return Mean(Square(Sum(weights * Sigmoid(field[0]), {1}) - pixels));
}

Task NerfTask(Mode mode, Scale scale) {
  const int64_t rays = scale.Work(251);
  return MakeModel(mode, NerfLoss,
                   {2 * RandomUniform({21, 3}), RandomNormal({21, 4})},
                   {RandomUniform({rays, 3}), RandomUniform({rays, 3}),
                    Arange(0.0F, 47.0F) / 23, RandomUniform({rays, 3})});
}

// The energy of a field of displacements between two colour images, in Horn and
// Schunck's linear form with robust penalties. `flow` is [rows, columns, 2].
Tensor OpticalFlowLoss(const Tensors& p, const Tensors& data) {
  const Tensor &flow = p[0], &brightness = p[1];
  const Tensor &before = data[0], &after = data[1];
  const auto slopes = [](const Tensor& image) {
    const int64_t rows = image.shape()[0], columns = image.shape()[1];
    const Tensor padded =
        Pad(image, {{1, 1}, {1, 1}, {0, 0}}, {.mode = PadMode::kReflect});
    const auto at = [&](int64_t i, int64_t j) {
      return StridedSlice(padded, {i, j}, {i + rows, j + columns});
    };
    return 0.5 * Stack({at(2, 1) - at(0, 1), at(1, 2) - at(1, 0)}, 3);
  };
  const Tensor warped = brightness * after;
  const Tensor change =
      warped - before + Sum(slopes(warped) * ExpandDims(flow, 2), {3});
  return Sum(Sqrt(Sum(Square(change), {2}) + 1e-3)) +
         0.3 * Sum(Sqrt(Sum(Square(slopes(flow)), {2, 3}) + 1e-3));
}

Task OpticalFlowTask(Mode mode, Scale scale) {
  const int64_t rows = scale.Work(119) + 2;
  return MakeModel(
      mode, OpticalFlowLoss, {RandomNormal({rows, 163, 2}), Ones({3})},
      {RandomUniform({rows, 163, 3}), RandomUniform({rows, 163, 3})});
}

// Twelve steps of the Cahn-Hilliard equation in a periodic box, to match a
// profile along one axis.
Tensor PhaseFieldLoss(const Tensors& p, const Tensors& data) {
  const Tensor &start = p[0], &kappa = p[1];
  const Tensor& profile = data[0];
  const auto laplacian = [](const Tensor& u) {
    Tensor total = -6 * u;
    for (int64_t axis = 0; axis < 3; ++axis)
      total = total + Roll(u, 1, axis) + Roll(u, -1, axis);
    return total;
  };
  const auto advance = [&](const Tensor& c, const Tensor& /*step*/) {
    const Tensor potential = c * c * c - c - kappa * laplacian(c);
    return std::pair(c + 0.01 * laplacian(potential), std::tuple());
  };
  const Tensor end = Scan(advance, start, 12).first;
  return Sum(Square(Mean(Square(end), {0, 2}) - profile));
}

Task PhaseFieldTask(Mode mode, Scale scale) {
  return MakeModel(
      mode, PhaseFieldLoss,
      {RandomUniform({scale.Work(27), 29, 31}) - 0.5, Scalar(0.5F)},
      {RandomUniform({29})});
}

// Fits the slope and the friction of a channel to the depths that gauges read,
// by the Lax-Friedrichs scheme with open ends.
Tensor ShallowWaterLoss(const Tensors& p, const Tensors& data) {
  const Tensor &slope = p[0], &friction = p[1];
  const Tensor &start = data[0], &gauges = data[1], &readings = data[2];
  const auto update = [](const Tensor& u, const Tensor& flux) {
    const Tensor from_left =
        Pad(u + 0.2 * flux, {{1, 0}}, {.mode = PadMode::kEdge});
    const Tensor from_right =
        Pad(u - 0.2 * flux, {{0, 1}}, {.mode = PadMode::kEdge});
    return 0.5 *
           (Slice(from_left, 0, 0, -1) + Slice(from_right, 0, 1, u.size() + 1));
  };
  const auto advance = [&](const Tensors& state, const Tensor& reading) {
    const Tensor &h = state[0], &q = state[1];
    const Tensor source = h * slope - friction * q * Abs(q) / Square(h);
    return std::pair(Tensors{update(h, q),
                             update(q, q * q / h + 0.5 * h * h) + 0.2 * source},
                     Sum(Square(Gather(h, gauges) - reading)));
  };
  return Sum(Scan(advance, Tensors{start, 0.3 * start}, readings).second);
}

Task ShallowWaterTask(Mode mode, Scale scale) {
  return MakeModel(mode, ShallowWaterLoss,
                   {0.01 * Uniform64({401}), Scalar(0.05)},
                   {1 + 0.2 * Uniform64({401}), RandomInteger(0, 401, {6}),
                    1 + 0.2 * Uniform64({scale.Work(173), 6})});
}

// The neo-Hookean energy of tetrahedra. `rest` holds the three edges from the
// first corner of each, before they are displaced.
Tensor ElasticityLoss(const Tensors& p, const Tensors& data) {
  const Tensor &displacements = p[0], &shear = p[1];
  const Tensor &corners = data[0], &rest = data[1];
  const Tensors moved = Split(Gather(displacements, corners), {1, 3}, 1);
  const Tensor deformation = MatMul(Inverse(rest), rest + moved[1] - moved[0]);
  const Tensor log_j = Log(Det(deformation));
  const Tensor stretch = Sum(Square(deformation), {1, 2});
  const Tensor density =
      shear * (0.5 * (stretch - 3) - log_j) + 2 * Square(log_j);
  return Sum(density * Det(rest)) / 6;
}

Task ElasticityTask(Mode mode, Scale scale) {
  const int64_t n = scale.Work(3011);
  return MakeModel(mode, ElasticityLoss,
                   {0.1 * Uniform64({743, 3}), 1 + Uniform64({n})},
                   {RandomInteger(0, 743, {n, 4}),
                    Eye(3, DType::kFloat64) + 0.2 * Uniform64({n, 3, 3})});
}

// The likelihood of a three-parameter model of test answers. Each person's
// ability is integrated out over `nodes` about an estimate.
Tensor ItemResponseLoss(const Tensors& p, const Tensors& data) {
  const Tensor &discrimination = p[0], &difficulty = p[1], &guessing = p[2];
  const Tensor &answers = data[0], &estimates = data[1], &nodes = data[2];
  const Tensor abilities = ExpandDims(ExpandDims(nodes, 1) + estimates, 2);
  const Tensor floor = Sigmoid(guessing);
  const Tensor right =
      floor + (1 - floor) * Sigmoid(discrimination * (abilities - difficulty));
  const Tensor log_likelihood =
      Sum(Log(Where(answers > 0, right, 1 - right)), {2});
  const Tensor log_prior = -0.5 * Square(Squeeze(abilities, {2}));
  return -Mean(LogSumExp(log_likelihood + log_prior, {0}));
}

Task ItemResponseTask(Mode mode, Scale scale) {
  const int64_t people = scale.Work(769);
  return MakeModel(
      mode, ItemResponseLoss,
      {0.5 + RandomUniform({27}), RandomNormal({27}), RandomNormal({27}) - 2},
      {RandomInteger(0, 2, {people, 27}), RandomUniform({people}),
       Arange(-5.0F, 6.0F) / 3});
}

}  // namespace

std::vector<Workload> ModelsOfSetB() {
  return {{"garch", GarchTask},
          {"sir", SirTask},
          {"bundle_adjustment", BundleAdjustmentTask},
          {"gnn", GnnTask},
          {"nerf", NerfTask},
          {"optical_flow", OpticalFlowTask},
          {"phase_field", PhaseFieldTask},
          {"shallow_water", ShallowWaterTask},
          {"elasticity", ElasticityTask},
          {"item_response", ItemResponseTask}};
}

}  // namespace tapeflow::bench
