// Turns a function of a tree of scalars into a least-squares problem on
// vectors.

#ifndef TAPEFLOW_OPTIM_SCALAR_LEAST_SQUARES_H_
#define TAPEFLOW_OPTIM_SCALAR_LEAST_SQUARES_H_

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/least_squares_problem.h"
#include "tapeflow/optim/manifold.h"
#include "tapeflow/optim/robust_loss.h"
#include "tapeflow/optim/scalar_jacobian.h"
#include "tapeflow/scalar/passes.h"

namespace tapeflow::internal::scalar {

// It refers to `f` and `like`, and the problem that it gives refers to it.
template <class F, class Tree>
class ScalarLeastSquares {
 public:
  ScalarLeastSquares(F& f, const Tree& like) : f_(f), like_(like) {
    size_t next = 0;
    ForEachPart(like, [&]<class Part>(const Part& part) {
      const auto size = static_cast<size_t>(CountScalars(part));
      if constexpr (ManifoldNode<Part>)
        AppendChart(charts_, next, size, part.tangent_size());
      next += size;
    });
  }

  flat::LeastSquaresProblem Problem(const char* who, flat::Box box) {
    flat::Atlas::Retraction retract;
    if constexpr (HoldsManifold<Tree>) {
      retract = [this](const Vector& point, const Vector& step) {
        return Retract(point, step);
      };
    }
    return {std::bind_front(&ScalarLeastSquares::Residuals, this),
            std::bind_front(&ScalarLeastSquares::Jacobian, this),
            {who, charts_, std::move(retract)},
            std::move(box)};
  }

 private:
  using Vector = flat::Vector;
  using Named = typename NamedScalar<std::decay_t<F>>::Type;

  // Calls `visit(part)` for each manifold, and for each leaf outside those.
  template <class Visit>
  static void ForEachPart([[maybe_unused]] const Tree& tree,
                          [[maybe_unused]] Visit visit) {
    if constexpr (HoldsManifold<Tree>) {
      VisitLeaves<ManifoldOr<AnyScalar>>(
          "", [&](const TreePath*, const auto& part) { visit(part); }, tree);
    }
  }

  // Calls `visit(manifold, chart)` for each manifold at `point`.
  template <class Visit>
  void ForEachManifold(const Vector& point, Visit visit) const {
    const Chart* chart = charts_.data();
    ForEachPart(like_, [&]<class Part>(const Part& like) {
      if constexpr (ManifoldNode<Part>) {
        visit(UnflattenScalars(like, point.data() + chart->first), *chart);
        ++chart;
      }
    });
  }

  // Calls `take(i, number)` for each number i of the point that `moved` has.
  template <class Manifold, class Take>
  static void ReadMoved(const Manifold& moved, const Chart& chart, Take take) {
    if (static_cast<size_t>(CountScalars(moved)) != chart.last - chart.first) {
      ThrowError(ErrorCode::kInvalidArgument, "a manifold",
                 "its Plus changed how many numbers it holds");
    }
    size_t i = chart.first;
    VisitScalars("", [&](const auto& number) { take(i++, number); }, moved);
  }

  // f(x), whose values and losses it keeps if is_reading_ is set.
  template <class Point>
  std::vector<LeafOf<Point>> Call(const Point& x) {
    using A = LeafOf<Point>;
    auto r = CallActive<A>(f_, x);
    const bool is_read = std::exchange(is_reading_, false);
    if (is_read) {
      losses_ = LossesIn<AnyScalar>(
          r, [](const auto& part) { return CountScalars(part); });
    }
    std::vector<A> in_order;
    if constexpr (std::is_same_v<decltype(r), std::vector<A>>) {
      in_order = std::move(r);
    } else {
      in_order = FlattenScalars<A>(r);
    }
    if (is_read) values_ = ValuesOf(in_order);
    return in_order;
  }

  // The run that gives a sparse Jacobian gives the residuals too. Otherwise
  // they are found on active constants, since `f` need not compile for
  // `double`.
  Vector Residuals(const Vector& point, bool is_promising,
                   std::vector<LossRange>& losses) {
    using A = std::conditional_t<std::is_void_v<Named>, Real, Named>;
    ahead_.reset();
    is_reading_ = true;
    if (is_promising &&
        jacobian_.Records<Named>(CountCoordinates(charts_, point.size()))) {
      ahead_.emplace(point, Jacobian(point));
    } else {
      Call(Lift<A>(UnflattenScalars(like_, point.data())));
    }
    losses = std::move(losses_);
    return std::move(values_);
  }

  Vector Retract(const Vector& point, const Vector& step) const {
    Vector moved = point;
    ForEachManifold(point, [&](const auto& manifold, const Chart& chart) {
      const std::span<const double> own(step.data() + chart.first_tangent,
                                        step.data() + chart.last_tangent);
      ReadMoved(manifold.Plus(own), chart,
                [&](size_t i, double number) { moved[i] = number; });
    });
    return moved;
  }

  // The Jacobian of each Plus at a step of zero, one row after another.
  Vector TangentBases(const Vector& point) const {
    constexpr size_t kDirections = 4;
    using A = Dual<double, kDirections>;
    Vector bases;
    Vector zeros;
    ForEachManifold(point, [&](const auto& manifold, const Chart& chart) {
      const size_t width = chart.last_tangent - chart.first_tangent;
      const size_t offset = bases.size();
      bases.resize(offset + (chart.last - chart.first) * width);
      zeros.resize(width);
      const auto plus = [&](const std::vector<A>& step) {
        return Lift<A>(manifold).Plus(std::span<const A>(step));
      };
      for (size_t first = 0; first < width; first += kDirections) {
        ReadMoved(PushAxes<A>(plus, zeros, first), chart,
                  [&](size_t i, const A& number) {
                    double* row = &bases[offset + (i - chart.first) * width];
                    for (size_t k = first;
                         k < std::min(width, first + kDirections); ++k)
                      row[k] = number.tangent(k - first);
                  });
      }
    });
    return bases;
  }

  // Numbers that have the values of `point`, and its derivatives by the
  // coordinates, whose own values are not read. Whatever Plus does, a number
  // costs the tape only an entry for each coordinate, even if a slope is zero.
  template <class A>
  std::vector<A> Embed(const Vector& point, const Vector& bases,
                       const std::vector<A>& coordinates) const {
    std::vector<A> numbers;
    numbers.reserve(point.size());
    const A* next = coordinates.data();
    const auto add_plain = [&](size_t end) {
      while (numbers.size() < end) {
        numbers.push_back(
            Layer<A>::Chain(point[numbers.size()], One(), *next++));
      }
    };
    const double* row = bases.data();
    for (const Chart& chart : charts_) {
      add_plain(chart.first);
      const size_t width = chart.last_tangent - chart.first_tangent;
      for (size_t i = chart.first; i < chart.last; ++i, row += width) {
        A sum = point[i];
        if (width == 1) sum = Layer<A>::Chain(point[i], row[0], next[0]);
        for (size_t k = 1; k < width; ++k) {
          sum = Layer<A>::Chain(point[i], k == 1 ? row[0] : 1.0,
                                k == 1 ? next[0] : sum, row[k], next[k]);
        }
        numbers.push_back(sum);
      }
      next += width;
    }
    add_plain(point.size());
    return numbers;
  }

  flat::JacobianRows Jacobian(const Vector& point) {
    if (auto ahead = std::exchange(ahead_, {}); ahead && ahead->first == point)
      return std::move(ahead->second);
    const auto in_order = [&](const auto& x) { return Call(x); };
    if constexpr (HoldsManifold<Tree>) {
      const Vector bases = TangentBases(point);
      const auto on_charts = [&]<class A>(const std::vector<A>& coordinates) {
        return in_order(
            UnflattenScalars(like_, Embed(point, bases, coordinates).data()));
      };
      return jacobian_.At<Named>(
          on_charts, Vector(CountCoordinates(charts_, point.size())));
    } else {
      return jacobian_.At<Named>(in_order,
                                 UnflattenScalars(like_, point.data()));
    }
  }

  F& f_;
  const Tree& like_;
  std::vector<Chart> charts_;
  ScalarJacobian jacobian_;
  // A point, and the Jacobian that was found there before it was asked for.
  std::optional<std::pair<Vector, flat::JacobianRows>> ahead_;
  bool is_reading_ = false;
  Vector values_;
  std::vector<LossRange> losses_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_OPTIM_SCALAR_LEAST_SQUARES_H_
