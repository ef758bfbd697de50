// Unknowns on a manifold, for LevenbergMarquardt.
//
// A TAPEFLOW_FIELDS struct S among the unknowns is a point of a manifold if it
// has these members:
//
//   int64_t tangent_size() const;            // The dimension of the manifold.
//   S Plus(std::span<const T> step) const;   // On scalars of the type T.
//   S Plus(const Tensor& step) const;        // Or on tensors, with a vector.
//
// Plus gives the point that a step in the tangent space leads to. It must give
// the same point for a step of zero, and be smooth there.

#ifndef TAPEFLOW_OPTIM_MANIFOLD_H_
#define TAPEFLOW_OPTIM_MANIFOLD_H_

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/base/tree.h"

namespace tapeflow {

namespace optim {

// A rotation w + x i + y j + z k of scalars. A step is a small rotation vector,
// in radians, in the rotated frame.
template <class T>
struct UnitQuaternion {
  T w = T(1), x = T(0), y = T(0), z = T(0);
  TAPEFLOW_FIELDS(w, x, y, z);

  int64_t tangent_size() const { return 3; }

  UnitQuaternion Plus(std::span<const T> step) const {
    using std::sqrt;
    const UnitQuaternion q =
        *this * UnitQuaternion<T>{2, step[0], step[1], step[2]};
    const T scale = 1 / sqrt(q.w * q.w + q.x * q.x + q.y * q.y + q.z * q.z);
    return {q.w * scale, q.x * scale, q.y * scale, q.z * scale};
  }

  UnitQuaternion Inverse() const { return {w, -x, -y, -z}; }

  // The rotation by `b`, and then by this one.
  template <class U>
  auto operator*(const UnitQuaternion<U>& b) const {
    return UnitQuaternion<decltype(w * b.w)>{
        w * b.w - x * b.x - y * b.y - z * b.z,
        w * b.x + x * b.w + y * b.z - z * b.y,
        w * b.y - x * b.z + y * b.w + z * b.x,
        w * b.z + x * b.y - y * b.x + z * b.w};
  }

  // v + w t + u × t, where u is (x, y, z) and t is 2 u × v.
  template <class U>
  auto Rotate(const std::array<U, 3>& v) const {
    const std::array t = {2.0 * (y * v[2] - z * v[1]),
                          2.0 * (z * v[0] - x * v[2]),
                          2.0 * (x * v[1] - y * v[0])};
    return std::array{v[0] + w * t[0] + (y * t[2] - z * t[1]),
                      v[1] + w * t[1] + (z * t[0] - x * t[2]),
                      v[2] + w * t[2] + (x * t[1] - y * t[0])};
  }
};

}  // namespace optim

namespace internal {

// tangent_size alone marks a manifold, so that a mistake in Plus does not
// compile.
template <class T>
concept ManifoldNode =
    FieldsNode<T> && requires(const T& node) { node.tangent_size(); };

// Makes a walk over a tree stop at each manifold, and at each Leaf outside
// those.
template <class Leaf>
struct ManifoldOr {};
template <class Leaf, class T>
inline constexpr bool kIsLeaf<ManifoldOr<Leaf>, T> =
    ManifoldNode<T> || kIsLeaf<Leaf, T>;
template <class Leaf>
inline constexpr bool kWalksKeys<ManifoldOr<Leaf>> = kWalksKeys<Leaf>;

template <class Tree>
concept HoldsManifold = Holds<ManifoldOr<void>, Tree>();

// Where a manifold is among the numbers of the unknowns, and where its tangent
// space is among the solver's coordinates.
struct Chart {
  size_t first, last;
  size_t first_tangent, last_tangent;
};

template <class Charts>
size_t CountCoordinates(const Charts& charts, size_t num_numbers) {
  if (charts.empty()) return num_numbers;
  return num_numbers - charts.back().last + charts.back().last_tangent;
}

// Adds the chart of a manifold that has `size` numbers from `first` on.
template <class Charts>
void AppendChart(Charts& charts, size_t first, size_t size,
                 int64_t tangent_size) {
  if (tangent_size < 0 || static_cast<size_t>(tangent_size) > size) {
    ThrowError(ErrorCode::kInvalidArgument, "a manifold",
               "its tangent_size is ", tangent_size,
               ", and must be from 0 to the ", size, " numbers that it holds");
  }
  const size_t tangent = CountCoordinates(charts, first);
  charts.push_back({first, first + size, tangent,
                    tangent + static_cast<size_t>(tangent_size)});
}

}  // namespace internal

}  // namespace tapeflow

#endif  // TAPEFLOW_OPTIM_MANIFOLD_H_
