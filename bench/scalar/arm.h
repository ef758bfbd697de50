// The inverse dynamics of an arm of seven revolute joints, by the recursive
// Newton-Euler algorithm.

#ifndef TAPEFLOW_BENCH_SCALAR_ARM_H_
#define TAPEFLOW_BENCH_SCALAR_ARM_H_

#include <Eigen/Core>
#include <Eigen/Geometry>
#include <array>
#include <cmath>

#include "bench/scalar/draws.h"

namespace tapeflow::bench::arm {

inline constexpr int kJoints = 7;

// The joints' angles, then their velocities, then their accelerations.
template <class T>
using State = Eigen::Matrix<T, 3 * kJoints, 1>;

// A link in its own frame, which turns about its z axis. Units are SI.
struct Link {
  Eigen::Matrix3d mount;   // The frame in its parent's, at an angle of zero.
  Eigen::Vector3d origin;  // In the parent's frame.
  double mass;
  Eigen::Vector3d centre;   // Of mass.
  Eigen::Matrix3d inertia;  // About the centre of mass.
};

struct Arm {
  // The torque at each joint.
  template <class T>
  Eigen::Matrix<T, kJoints, 1> operator()(const State<T>& state) const {
    using std::cos, std::sin;
    using Vector = Eigen::Matrix<T, 3, 1>;
    using Matrix = Eigen::Matrix<T, 3, 3>;
    constexpr double kGravity = 9.81;

    // Outward: each link's motion, and the force and moment that it takes.
    std::array<Matrix, kJoints> rotation;
    std::array<Vector, kJoints> force;
    std::array<Vector, kJoints> moment;
    Vector omega = Vector::Zero();
    Vector alpha = Vector::Zero();
    Vector acceleration(T(0), T(0), T(kGravity));
    for (int i = 0; i < kJoints; ++i) {
      const Link& link = links[i];
      const T c = cos(state[i]);
      const T s = sin(state[i]);
      Matrix turn;
      turn << c, -s, T(0), s, c, T(0), T(0), T(0), T(1);
      rotation[i] = link.mount.cast<T>() * turn;
      const Matrix inward = rotation[i].transpose();
      const Vector origin = link.origin.cast<T>();
      const Vector centre = link.centre.cast<T>();
      const Matrix inertia = link.inertia.cast<T>();
      const Vector spin(T(0), T(0), state[kJoints + i]);
      const Vector spin_rate(T(0), T(0), state[2 * kJoints + i]);

      acceleration = inward * (acceleration + alpha.cross(origin) +
                               omega.cross(omega.cross(origin)));
      const Vector carried = inward * omega;
      alpha = inward * alpha + carried.cross(spin) + spin_rate;
      omega = carried + spin;
      force[i] = T(link.mass) * (acceleration + alpha.cross(centre) +
                                 omega.cross(omega.cross(centre)));
      moment[i] = inertia * alpha + omega.cross(inertia * omega) +
                  centre.cross(force[i]);
    }

    // Inward: each link also bears those beyond it.
    Eigen::Matrix<T, kJoints, 1> torque;
    for (int i = kJoints - 1; i > 0; --i) {
      torque[i] = moment[i].z();
      const Vector origin = links[i].origin.cast<T>();
      const Vector passed = rotation[i] * force[i];
      force[i - 1] += passed;
      moment[i - 1] += rotation[i] * moment[i] + origin.cross(passed);
    }
    torque[0] = moment[0].z();
    return torque;
  }

  std::array<Link, kJoints> links;
};

// The size and weight of a collaborative arm with a reach of 0.85 m. Each axis
// is at a right angle to the one before.
inline Arm MakeArm() {
  struct Row {
    double twist_sine;
    std::array<double, 3> origin;
    double mass;
    std::array<double, 3> centre;
    std::array<double, 3> moments;
  };
  constexpr std::array<Row, kJoints> kRows = {{
      {0, {0, 0, 0.333}, 4.9, {0.004, -0.03, -0.06}, {0.070, 0.071, 0.009}},
      {-1, {0, 0, 0}, 2.6, {-0.003, -0.07, 0.03}, {0.018, 0.008, 0.026}},
      {1, {0, -0.316, 0}, 3.2, {0.03, 0.04, -0.07}, {0.037, 0.036, 0.011}},
      {1, {0.083, 0, 0}, 3.6, {-0.05, 0.10, 0.03}, {0.026, 0.020, 0.028}},
      {-1, {-0.083, 0.384, 0}, 1.2, {-0.01, 0.04, -0.04}, {0.036, 0.03, 0.009}},
      {1, {0, 0, 0}, 1.7, {0.06, -0.01, -0.01}, {0.002, 0.004, 0.005}},
      {1, {0.088, 0, 0}, 0.7, {0.01, -0.004, 0.06}, {0.013, 0.010, 0.005}},
  }};
  Draws draws(1);
  Arm arm;
  for (int i = 0; i < kJoints; ++i) {
    const Row& row = kRows[i];
    Link& link = arm.links[i];
    const double s = row.twist_sine;
    const double c = 1 - s * s;
    link.mount << 1, 0, 0, 0, c, -s, 0, s, c;
    link.origin = Eigen::Vector3d(row.origin.data());
    link.mass = row.mass;
    link.centre = Eigen::Vector3d(row.centre.data());
    link.inertia = Eigen::Vector3d(row.moments.data()).asDiagonal();
    for (int j = 0; j < 3; ++j) {
      const int k = (j + 1) % 3;
      link.inertia(j, k) = link.inertia(k, j) = draws.Uniform(-5e-4, 5e-4);
    }
  }
  return arm;
}

inline State<double> MakeState() {
  Draws draws(2);
  State<double> state;
  for (double& x : state) x = draws.Uniform(-1.5, 1.5);
  return state;
}

}  // namespace tapeflow::bench::arm

#endif  // TAPEFLOW_BENCH_SCALAR_ARM_H_
