// Bundle adjustment: the errors of many observations, and their sparse
// Jacobian.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

#include "bench/gradbench/eval.h"
#include "tapeflow/scalar.h"

namespace tapeflow::gradbench::ba {
namespace {

constexpr int kCameraSize = 11;
constexpr int kBlockSize = kCameraSize + 3 + 1;

// What one observation depends on.
template <class T>
struct Block {
  // Rotation, centre, focal length, principal point and two distortions.
  std::array<T, kCameraSize> camera;
  std::array<T, 3> point;
  T weight;
  TAPEFLOW_FIELDS(camera, point, weight);
};

template <class T>
std::array<T, 3> Cross(const std::array<T, 3>& a, const std::array<T, 3>& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2],
          a[0] * b[1] - a[1] * b[0]};
}

// Rodrigues' formula.
template <class T>
std::array<T, 3> Rotate(const std::array<T, 3>& r, const std::array<T, 3>& z) {
  using std::cos, std::sin, std::sqrt;
  const T square = r[0] * r[0] + r[1] * r[1] + r[2] * r[2];
  if (square == 0) {
    const std::array<T, 3> turn = Cross(r, z);
    return {z[0] + turn[0], z[1] + turn[1], z[2] + turn[2]};
  }
  const T angle = sqrt(square);
  const T cosine = cos(angle);
  const T sine = sin(angle);
  const T inverse = 1 / angle;
  const std::array<T, 3> axis = {r[0] * inverse, r[1] * inverse,
                                 r[2] * inverse};
  const std::array<T, 3> turn = Cross(axis, z);
  const T along =
      (axis[0] * z[0] + axis[1] * z[1] + axis[2] * z[2]) * (1 - cosine);
  const auto component = [&](int i) {
    return z[i] * cosine + turn[i] * sine + axis[i] * along;
  };
  return {component(0), component(1), component(2)};
}

constexpr auto kReprojectionError =
    []<class T>(const Block<T>& block, const std::array<double, 2>& feature) {
      const auto& [camera, point, weight] = block;
      const std::array<T, 3> z = Rotate<T>(
          {camera[0], camera[1], camera[2]},
          {point[0] - camera[3], point[1] - camera[4], point[2] - camera[5]});
      const T x = z[0] / z[2];
      const T y = z[1] / z[2];
      const T radius = x * x + y * y;
      const T scale =
          camera[6] * (1 + camera[9] * radius + camera[10] * radius * radius);
      return std::array<T, 2>{weight * (x * scale + camera[7] - feature[0]),
                              weight * (y * scale + camera[8] - feature[1])};
    };

constexpr auto kWeightError = [](const auto& weight) {
  return 1 - weight * weight;
};

struct Problem {
  explicit Problem(const Input& input)
      : cameras(Copies<kCameraSize>(input["cam"], input["n"])),
        points(Copies<3>(input["x"], input["m"])),
        features(Copies<2>(input["feat"], input["p"])),
        weights(features.size(), input["w"].AsDouble()) {}

  template <int kSize>
  static std::vector<std::array<double, kSize>> Copies(const Input& values,
                                                       const Input& count) {
    if (count.AsInteger() < 1)
      throw std::invalid_argument("n, m and p must be at least 1");
    std::array<double, kSize> one;
    std::copy_n(values.Doubles({kSize}).begin(), kSize, one.begin());
    return std::vector(count.AsInteger(), one);
  }

  Block<double> BlockOf(size_t i) const {
    return {cameras[i % cameras.size()], points[i % points.size()], weights[i]};
  }

  std::vector<std::array<double, kCameraSize>> cameras;
  std::vector<std::array<double, 3>> points;
  std::vector<std::array<double, 2>> features;
  std::vector<double> weights;
};

Job Objective(const Input& input) {
  const auto problem = std::make_shared<const Problem>(input);
  const int64_t p = std::ssize(problem->weights);
  const auto errors = std::make_shared<std::vector<double>>(3 * p);
  return {
      [=] {
        for (int64_t i = 0; i < p; ++i) {
          const auto error =
              kReprojectionError(problem->BlockOf(i), problem->features[i]);
          (*errors)[2 * i] = error[0];
          (*errors)[2 * i + 1] = error[1];
          (*errors)[2 * p + i] = kWeightError(problem->weights[i]);
        }
      },
      [=] {
        const std::vector<double> first(errors->begin(), errors->begin() + 2);
        return Output::Object(
            {{"reproj_error",
              Output::Object({{"elements", first}, {"repeated", p}})},
             {"w_err", Output::Object(
                           {{"element", (*errors)[2 * p]}, {"repeated", p}})}});
      }};
}

struct SparseRows {
  std::vector<int> offsets;
  std::vector<int> columns;
  std::vector<double> values;
};

void FillJacobian(const Problem& problem, SparseRows& jacobian) {
  const int n = static_cast<int>(problem.cameras.size());
  const int m = static_cast<int>(problem.points.size());
  const int p = static_cast<int>(problem.weights.size());
  const int first_weight = kCameraSize * n + 3 * m;
  jacobian.offsets.resize(3 * p + 1);
  jacobian.columns.resize(p * (2 * kBlockSize + 1));
  jacobian.values.resize(jacobian.columns.size());

  int row = 0;
  int count = 0;
  const auto put = [&](int column, double value) {
    jacobian.columns[count] = column;
    jacobian.values[count++] = value;
  };
  for (int i = 0; i < p; ++i) {
    for (const Block<double>& slopes : Jacobian(kReprojectionError)(
             problem.BlockOf(i), problem.features[i])) {
      for (int j = 0; j < kCameraSize; ++j)
        put(kCameraSize * (i % n) + j, slopes.camera[j]);
      for (int j = 0; j < 3; ++j)
        put(kCameraSize * n + 3 * (i % m) + j, slopes.point[j]);
      put(first_weight + i, slopes.weight);
      jacobian.offsets[++row] = count;
    }
  }
  for (int i = 0; i < p; ++i) {
    put(first_weight + i, Jvp(kWeightError, problem.weights[i], 1.0).second);
    jacobian.offsets[++row] = count;
  }
}

// The first 30 items and the last.
template <class Wide, class T>
std::vector<Wide> Abridged(const std::vector<T>& items) {
  std::vector<Wide> some(items.begin(),
                         items.begin() + std::min<size_t>(30, items.size()));
  some.push_back(items.back());
  return some;
}

Job JacobianJob(const Input& input) {
  const auto problem = std::make_shared<const Problem>(input);
  const auto jacobian = std::make_shared<SparseRows>();
  return {
      [=] { FillJacobian(*problem, *jacobian); },
      [=] {
        return Output::Object({{"rows", Abridged<int64_t>(jacobian->offsets)},
                               {"cols", Abridged<int64_t>(jacobian->columns)},
                               {"vals", Abridged<double>(jacobian->values)}});
      }};
}

const Eval kEval("ba", {{"objective", Objective}, {"jacobian", JacobianJob}});

}  // namespace
}  // namespace tapeflow::gradbench::ba
