// Fits a rotation and a translation to pairs of points, by Gauss-Newton steps
// from the identity.

#include <Eigen/Core>
#include <Eigen/Geometry>
#include <cmath>
#include <cstdio>

#include "tapeflow/eigen.h"

namespace {

// A rotation vector, whose length is the angle, and then a translation.
template <class T>
using Pose = Eigen::Matrix<T, 6, 1>;

template <class T>
Eigen::Quaternion<T> Rotation(const Eigen::Vector3<T>& r) {
  using std::sqrt;
  const T square = r.squaredNorm();
  // The angle has no derivative at zero, but the quaternion does: use its
  // series there.
  if (square < 1e-12) {
    const Eigen::Vector3<T> v = r * (0.5 - square / 48);
    return {1 - square / 8, v.x(), v.y(), v.z()};
  }
  const T angle = sqrt(square);
  return Eigen::Quaternion<T>(Eigen::AngleAxis<T>(angle, r / angle));
}

template <class T>
Eigen::Matrix3X<T> Move(const Pose<T>& pose, const Eigen::Matrix3Xd& points) {
  const Eigen::Matrix3X<T> turned =
      Rotation<T>(pose.template head<3>()).toRotationMatrix() * points;
  return turned.colwise() + pose.template tail<3>();
}

}  // namespace

int main() {
  const Pose<double> truth(0.4, -0.7, 0.5, 1.0, 2.0, -0.5);
  const Eigen::Matrix3Xd points = Eigen::Matrix3Xd::Random(3, 20);
  const Eigen::Matrix3Xd targets = Move(truth, points);

  const auto residuals =
      [&]<class T>(const Pose<T>& pose) -> Eigen::Matrix3X<T> {
    return Move(pose, points) - targets;
  };

  Pose<double> pose = Pose<double>::Zero();
  for (int step = 0; step < 20; ++step) {
    const Eigen::VectorXd error = residuals(pose).reshaped();
    std::printf("step %d: error %.3e\n", step, error.norm());
    if (error.norm() < 1e-12) break;
    pose -= tapeflow::LeastSquares(tapeflow::Jacobian(residuals)(pose), error);
  }

  std::printf("rotation    %6.3f %6.3f %6.3f\n", pose[0], pose[1], pose[2]);
  std::printf("translation %6.3f %6.3f %6.3f\n", pose[3], pose[4], pose[5]);
  return (pose - truth).norm() < 1e-9 ? 0 : 1;
}
