// Hand tracking: the distances of measured points from a skinned mesh.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "bench/gradbench/eval.h"
#include "tapeflow/scalar.h"

namespace tapeflow::gradbench::ht {
namespace {

constexpr int kBones = 22;
constexpr int kAngles = 26;

template <class T>
using Point = std::array<T, 3>;
// The first three rows of a 4x4 matrix whose last is (0, 0, 0, 1).
template <class T>
using Affine = std::array<std::array<T, 4>, 3>;

template <class T, class U>
auto Compose(const Affine<T>& a, const Affine<U>& b) {
  Affine<decltype(T() * U())> product;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 4; ++j)
      product[i][j] = a[i][0] * b[0][j] + a[i][1] * b[1][j] + a[i][2] * b[2][j];
    product[i][3] += a[i][3];
  }
  return product;
}

template <class T, class U>
Point<T> Move(const Affine<T>& a, const U* point) {
  const auto row = [&](int i) {
    return a[i][0] * point[0] + a[i][1] * point[1] + a[i][2] * point[2] +
           a[i][3];
  };
  return {row(0), row(1), row(2)};
}

// Rz(z) Rx(x).
template <class T>
Affine<T> Joint(const T& x, const T& z) {
  using std::cos, std::sin;
  const T cx = cos(x);
  const T sx = sin(x);
  const T cz = cos(z);
  const T sz = sin(z);
  return {
      {{cz, -sz * cx, sz * sx, 0}, {sz, cz * cx, -cz * sx, 0}, {0, sx, cx, 0}}};
}

// The rotation by the vector theta[0..2], and then the shift by theta[3..5].
template <class T>
Affine<T> Placement(const T* theta) {
  using std::cos, std::sin, std::sqrt;
  Affine<T> a = {
      {{1, 0, 0, theta[3]}, {0, 1, 0, theta[4]}, {0, 0, 1, theta[5]}}};
  const T angle =
      sqrt(theta[0] * theta[0] + theta[1] * theta[1] + theta[2] * theta[2]);
  if (angle < 1e-4) return a;
  const Point<T> axis = {theta[0] / angle, theta[1] / angle, theta[2] / angle};
  const T cosine = cos(angle);
  const T sine = sin(angle);
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) a[i][j] = axis[i] * axis[j] * (1 - cosine);
    a[i][i] += cosine;
    a[i][(i + 1) % 3] -= axis[(i + 2) % 3] * sine;
    a[i][(i + 2) % 3] += axis[(i + 1) % 3] * sine;
  }
  return a;
}

std::vector<Affine<double>> ReadTransforms(const Input& input) {
  const std::vector<double> values = input.Doubles({kBones, 4, 4});
  std::vector<Affine<double>> transforms(kBones);
  for (int bone = 0; bone < kBones; ++bone) {
    for (int i = 0; i < 3; ++i)
      std::copy_n(&values[16 * bone + 4 * i], 4, transforms[bone][i].begin());
  }
  return transforms;
}

std::vector<int64_t> ReadIndices(const Input& input, int64_t least,
                                 int64_t end) {
  std::vector<int64_t> indices = input.Integers();
  for (const int64_t index : indices) {
    if (index < least || index >= end)
      throw std::invalid_argument("an index is out of range");
  }
  return indices;
}

struct Hand {
  explicit Hand(const Input& model)
      : num_vertices(model["base_positions"].Shape().at(0)),
        parents(ReadIndices(model["parents"], -1, kBones)),
        relatives(ReadTransforms(model["base_relatives"])),
        inverses(ReadTransforms(model["inverse_base_absolutes"])),
        positions(model["base_positions"].Doubles({num_vertices, 4})),
        weights(model["weights"].Doubles({num_vertices, kBones})),
        triangles(ReadIndices(model["triangles"], 0, num_vertices)),
        is_mirrored(model["is_mirrored"].AsBool()) {}

  // Where each bone takes the vertices of the resting hand.
  template <class T>
  std::vector<Affine<T>> Bones(const T* theta) const {
    std::vector<Affine<T>> absolutes(kBones);
    std::vector<Affine<T>> bones(kBones);
    for (int bone = 0; bone < kBones; ++bone) {
      // A finger has four bones from 4f + 1 on, and the first is fixed.
      const int joint = bone == 0 || bone > 20 ? 0 : (bone - 1) % 4;
      const T* angles = theta + 6 + (joint == 0 ? 0 : (bone - 1) / 4 * 4);
      const T x = joint == 0 ? 0 : angles[joint == 1 ? 0 : joint];
      const T z = joint == 1 ? angles[1] : 0;
      const Affine<T> local = Compose(relatives[bone], Joint(x, z));
      absolutes[bone] = parents.at(bone) < 0
                            ? local
                            : Compose(absolutes[parents[bone]], local);
      bones[bone] = Compose(absolutes[bone], inverses[bone]);
    }
    return bones;
  }

  template <class T>
  std::vector<Point<T>> Vertices(const T* theta) const {
    const std::vector<Affine<T>> bones = Bones(theta);
    const Affine<T> placement = Placement(theta);
    std::vector<Point<T>> vertices;
    vertices.reserve(num_vertices);
    for (int64_t v = 0; v < num_vertices; ++v) {
      Point<T> sum = {};
      for (int bone = 0; bone < kBones; ++bone) {
        const double weight = weights[v * kBones + bone];
        if (weight == 0) continue;
        const Point<T> moved = Move(bones[bone], &positions[4 * v]);
        for (int i = 0; i < 3; ++i) sum[i] += weight * moved[i];
      }
      if (is_mirrored) sum[0] = -sum[0];
      vertices.push_back(Move(placement, sum.data()));
    }
    return vertices;
  }

  int64_t num_vertices;
  std::vector<int64_t> parents;
  std::vector<Affine<double>> relatives;
  std::vector<Affine<double>> inverses;
  std::vector<double> positions;
  std::vector<double> weights;
  std::vector<int64_t> triangles;
  bool is_mirrored;
};

// Two shifts that are added to every point's (u0, u1), and then theta. An error
// depends only on its own point's pair, so the shifts give those derivatives.
template <class T>
using Parameters = std::array<T, 2 + kAngles>;

struct Problem {
  explicit Problem(const Input& input)
      : hand(input["data"]["model"]),
        us(input["us"].Doubles()),
        matches(ReadIndices(
            input["data"]["correspondences"], 0,
            us.empty() ? hand.num_vertices : std::ssize(hand.triangles) / 3)),
        points(input["data"]["points"].Doubles({std::ssize(matches), 3})) {
    if (!us.empty() && us.size() != 2 * matches.size())
      throw std::invalid_argument("us needs a pair for each point");
    std::copy_n(input["theta"].Doubles({kAngles}).begin(), kAngles,
                start.begin() + 2);
  }

  template <class T>
  std::vector<T> Errors(const Parameters<T>& parameters) const {
    const std::vector<Point<T>> vertices = hand.Vertices(&parameters[2]);
    std::vector<T> errors;
    errors.reserve(points.size());
    for (size_t p = 0; p < matches.size(); ++p) {
      if (us.empty()) {
        for (int i = 0; i < 3; ++i)
          errors.push_back(points[3 * p + i] - vertices[matches[p]][i]);
        continue;
      }
      const int64_t* corners = &hand.triangles[3 * matches[p]];
      const T u0 = us[2 * p] + parameters[0];
      const T u1 = us[2 * p + 1] + parameters[1];
      const T u2 = 1 - u0 - u1;
      for (int i = 0; i < 3; ++i) {
        errors.push_back(points[3 * p + i] - (u0 * vertices[corners[0]][i] +
                                              u1 * vertices[corners[1]][i] +
                                              u2 * vertices[corners[2]][i]));
      }
    }
    return errors;
  }

  Hand hand;
  std::vector<double> us;
  std::vector<int64_t> matches;
  std::vector<double> points;
  Parameters<double> start = {};
};

Job Objective(const Input& input) {
  return MakeJob(
      [problem = Problem(input)] { return problem.Errors(problem.start); });
}

Job JacobianJob(const Input& input) {
  const Problem problem(input);
  return MakeJob(
      [problem] {
        return Jacobian([&](const auto& x) { return problem.Errors(x); })(
            problem.start);
      },
      [first = problem.us.empty() ? 2 : 0](
          const std::vector<Parameters<double>>& rows) {
        std::vector<double> values;
        for (const auto& row : rows)
          values.insert(values.end(), row.begin() + first, row.end());
        return Output::Array(values, {std::ssize(rows), 2 + kAngles - first});
      });
}

const Eval kEval("ht", {{"objective", Objective}, {"jacobian", JacobianJob}});

}  // namespace
}  // namespace tapeflow::gradbench::ht
