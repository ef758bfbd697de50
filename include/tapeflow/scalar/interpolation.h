// Linear interpolation and cubic splines on numbers and active scalars, in any
// mix. A list is anything with size() and [], such as a std::vector or an Eigen
// vector. Knots must be finite and increase strictly.

#ifndef TAPEFLOW_SCALAR_INTERPOLATION_H_
#define TAPEFLOW_SCALAR_INTERPOLATION_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/interpolation_options.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/interpolation_formulas.h"
#include "tapeflow/scalar/number_list.h"

namespace tapeflow {
namespace internal::interpolation {

template <class T>
using Nodes = std::vector<Node<T>>;

template <class T>
void CheckKnot(const char* who, size_t i, const T& knot) {
  using std::isfinite;
  if (isfinite(knot)) return;
  ThrowError(ErrorCode::kInvalidArgument, who, "needs finite knots, but knot ",
             i, " is not");
}

template <class T, class Knots, class Values>
Nodes<T> NodesOf(const char* who, const Knots& knots, const Values& values,
                 int least) {
  CheckCounts<size_t>(who, std::size(knots), std::size(values), least);
  const std::vector<T> x = scalar::EntriesOf<T>(knots);
  const std::vector<T> y = scalar::EntriesOf<T>(values);
  Nodes<T> nodes(x.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    nodes[i] = {x[i], y[i]};
    CheckKnot(who, i, nodes[i].x);
  }
  return nodes;
}

// Under Trace each comparison is a guard, and a call that fails one throws.
template <class T>
void CheckIncreasing(const char* who, const Nodes<T>& nodes) {
  for (size_t i = 1; i < nodes.size(); ++i) {
    if (nodes[i - 1].x < nodes[i].x) continue;
    ThrowError(ErrorCode::kInvalidArgument, who,
               "needs knots that increase strictly, but knot ", i,
               " is not above knot ", i - 1);
  }
}

// The nodes in order within one period, and one more beyond each end of it.
template <class T>
void RepeatAround(Nodes<T>& nodes, double period) {
  for (Node<T>& node : nodes) node.x = Modulo(node.x, period);
  std::sort(
      nodes.begin(), nodes.end(),
      [](const Node<T>& a, const Node<T>& b) -> bool { return a.x < b.x; });
  const Node<T> after = {nodes.front().x + period, nodes.front().y};
  nodes.insert(nodes.begin(), {nodes.back().x - period, nodes.back().y});
  nodes.push_back(after);
  for (size_t i = 1; i < nodes.size(); ++i) {
    if (nodes[i - 1].x < nodes[i].x) continue;
    ThrowError(ErrorCode::kInvalidArgument, "Interp",
               "needs knots that differ modulo the period");
  }
}

template <class A, class T>
Node<A> Lifted(const Node<T>& node) {
  return {A(node.x), A(node.y), A(node.slope)};
}

// The two ends of the piece that serves `x`. A knot belongs to the piece on its
// right, if it has one.
template <class A, class T>
std::pair<Node<A>, Node<A>> PieceFor(const A& x, const Nodes<T>& nodes) {
  if constexpr (scalar::Symbolic<A>) {
    // A search is a branch, which ties compiled code to one piece. So a short
    // table is read whole.
    constexpr size_t kMaxNodesToSelect = 64;
    if (nodes.size() <= kMaxNodesToSelect) {
      std::pair piece(Lifted<A>(nodes[0]), Lifted<A>(nodes[1]));
      for (size_t i = 1; i + 1 < nodes.size(); ++i) {
        const auto is_past = nodes[i].x <= x;
        const auto take = [&](Node<A>& to, const Node<T>& from) {
          to = {Where(is_past, from.x, to.x), Where(is_past, from.y, to.y),
                Where(is_past, from.slope, to.slope)};
        };
        take(piece.first, nodes[i]);
        take(piece.second, nodes[i + 1]);
      }
      return piece;
    }
  }
  const auto end = std::partition_point(
      nodes.begin() + 1, nodes.end() - 1,
      [&](const Node<T>& node) -> bool { return node.x <= x; });
  return {Lifted<A>(end[-1]), Lifted<A>(end[0])};
}

// The checked table of a call of Interp.
template <class T>
class Polyline {
 public:
  template <class Knots, class Values>
  Polyline(const Knots& knots, const Values& values,
           const InterpOptions& options)
      : nodes_(NodesOf<T>("Interp", knots, values, 1)), options_(options) {
    if (options.period) {
      options_ = {.period = CheckedPeriod(*options.period)};
      RepeatAround(nodes_, *options_.period);
    } else {
      CheckIncreasing("Interp", nodes_);
    }
  }

  template <class A>
  A At(A x) const {
    using std::isnan;
    if (options_.period) x = Modulo(x, *options_.period);
    const Node<A> first = Lifted<A>(nodes_.front());
    if (nodes_.size() == 1)
      return WithFlatEnds<A>(x, Where(isnan(x), x, first.y), first, first,
                             options_);
    const auto [a, b] = PieceFor(x, nodes_);
    return WithFlatEnds(x, LineAt(x, a, b), first, Lifted<A>(nodes_.back()),
                        options_);
  }

 private:
  Nodes<T> nodes_;
  InterpOptions options_;
};

template <class T>
Span<T> SpanAfter(const Nodes<T>& nodes, size_t i) {
  const T width = nodes[i + 1].x - nodes[i].x;
  return {width, (nodes[i + 1].y - nodes[i].y) / width};
}

// Sets the slopes by Gaussian elimination, which needs no pivoting here.
template <class T>
void SolveForSlopes(Nodes<T>& nodes, SplineEnds ends, const T& first_slope,
                    const T& last_slope) {
  const size_t n = nodes.size();
  const size_t next = n > 2 ? 1 : 0;
  Span<T> span = SpanAfter(nodes, 0);
  Equation<T> row =
      EndCondition(ends, n, span, SpanAfter(nodes, next), first_slope);
  std::vector<T> uppers(n);
  for (size_t i = 0; i + 1 < n; ++i) {
    uppers[i] = row.upper / row.diagonal;
    nodes[i].slope = row.right / row.diagonal;
    if (i + 2 < n) {
      const Span<T> before = std::exchange(span, SpanAfter(nodes, i + 1));
      row = Smoothness(before, span);
    } else {
      row = EndCondition(ends, n, span, SpanAfter(nodes, i - next), last_slope)
                .Mirrored();
    }
    row.diagonal -= row.lower * uppers[i];
    row.right -= row.lower * nodes[i].slope;
  }
  nodes[n - 1].slope = row.right / row.diagonal;
  for (size_t i = n - 1; i-- > 0;)
    nodes[i].slope -= uppers[i] * nodes[i + 1].slope;
}

template <class T>
void SolveForPeriodicSlopes(Nodes<T>& nodes) {
  using std::abs, std::fmax;
  T largest = 0;
  for (const Node<T>& node : nodes)
    largest = fmax(largest, abs(StopGradient(node.y)));
  if (abs(nodes.back().y - nodes.front().y) >
      kPeriodicRoundings * 0x1p-52 * largest) {
    ThrowError(ErrorCode::kInvalidArgument, "CubicSpline",
               "a periodic spline needs equal first and last values");
  }
  Nodes<T> unit = nodes;
  for (Node<T>& node : unit) node.y = 0;
  SolveForSlopes<T>(nodes, SplineEnds::kClamped, 0, 0);
  SolveForSlopes<T>(unit, SplineEnds::kClamped, 1, 1);
  const size_t before = nodes.size() - 2;
  const T slope = SlopeAtJoin(
      Smoothness(SpanAfter(nodes, before), SpanAfter(nodes, 0)),
      nodes[before].slope, nodes[1].slope, unit[before].slope, unit[1].slope);
  for (size_t i = 0; i < nodes.size(); ++i)
    nodes[i].slope += slope * unit[i].slope;
}

}  // namespace internal::interpolation

// NumPy's interp: the value at `x` of the straight lines that join `values` at
// `knots`. Each call checks all the knots, so pass many points as a list.
template <internal::scalar::PlainOrActive X,
          internal::scalar::NumberList Knots = std::vector<double>,
          internal::scalar::NumberList Values = std::vector<double>>
auto Interp(const X& x, const Knots& knots, const Values& values,
            const InterpOptions& options = {}) {
  using T = internal::scalar::CommonEntry<Knots, Values>;
  return internal::interpolation::Polyline<T>(knots, values, options)
      .At(static_cast<internal::scalar::Deepest<T, X>>(x));
}

// The same at each of `points`, as a std::vector.
template <internal::scalar::NumberList Points,
          internal::scalar::NumberList Knots = std::vector<double>,
          internal::scalar::NumberList Values = std::vector<double>>
auto Interp(const Points& points, const Knots& knots, const Values& values,
            const InterpOptions& options = {}) {
  using T = internal::scalar::CommonEntry<Knots, Values>;
  using A = internal::scalar::CommonEntry<Points, Knots, Values>;
  const internal::interpolation::Polyline<T> line(knots, values, options);
  std::vector<A> results = internal::scalar::EntriesOf<A>(points);
  for (A& each : results) each = line.At(each);
  return results;
}

// The piecewise cubic through `values` at two or more `knots`, with two
// continuous derivatives. T holds the entries of both, and is deduced.
template <class T>
class CubicSpline {
 public:
  template <internal::scalar::NumberList Knots = std::vector<T>,
            internal::scalar::NumberList Values = std::vector<T>>
  CubicSpline(const Knots& knots, const Values& values,
              SplineOptions options = {})
      : nodes_(CheckedNodes(knots, values)), options_(options) {
    if (options.ends == SplineEnds::kPeriodic) {
      SolveForPeriodicSlopes(nodes_);
    } else {
      SolveForSlopes(nodes_, options.ends, T(0), T(0));
    }
  }

  // A spline that is clamped to these slopes at its ends.
  template <internal::scalar::NumberList Knots = std::vector<T>,
            internal::scalar::NumberList Values = std::vector<T>>
  CubicSpline(const Knots& knots, const Values& values,
              const std::type_identity_t<T>& first_slope,
              const std::type_identity_t<T>& last_slope)
      : nodes_(CheckedNodes(knots, values)) {
    SolveForSlopes(nodes_, SplineEnds::kClamped, first_slope, last_slope);
  }

  // Its value at `x`.
  template <internal::scalar::PlainOrActive X>
  auto operator()(const X& x) const {
    return Derivative(x, 0);
  }

  // Its derivative of that order by `x`.
  template <internal::scalar::PlainOrActive X>
  auto Derivative(const X& x, int order = 1) const {
    using A = internal::scalar::Deepest<T, X>;
    internal::CheckAtLeast("CubicSpline", "the order", order, 0);
    const A point = internal::interpolation::PointFor(
        static_cast<A>(x), A(nodes_.front().x), A(nodes_.back().x), options_);
    const auto [a, b] = PieceFor(point, nodes_);
    return CubicAt(point, a, b, order);
  }

 private:
  template <class Knots, class Values>
  static auto CheckedNodes(const Knots& knots, const Values& values) {
    static_assert(
        internal::scalar::Within<internal::scalar::CommonEntry<Knots, Values>,
                                 T>,
        "tapeflow: this CubicSpline would drop the derivatives of its knots or "
        "values. Leave its type to be deduced.");
    auto nodes =
        internal::interpolation::NodesOf<T>("CubicSpline", knots, values, 2);
    CheckIncreasing("CubicSpline", nodes);
    return nodes;
  }

  internal::interpolation::Nodes<T> nodes_;
  SplineOptions options_;
};

template <internal::scalar::NumberList Knots = std::vector<double>,
          internal::scalar::NumberList Values = std::vector<double>>
CubicSpline(const Knots&, const Values&, SplineOptions = {})
    -> CubicSpline<internal::scalar::CommonEntry<Knots, Values>>;

template <internal::scalar::NumberList Knots = std::vector<double>,
          internal::scalar::NumberList Values = std::vector<double>,
          internal::scalar::PlainOrActive First,
          internal::scalar::PlainOrActive Last>
CubicSpline(const Knots&, const Values&, const First&, const Last&)
    -> CubicSpline<internal::scalar::Deepest<
        internal::scalar::CommonEntry<Knots, Values>, First, Last>>;

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_INTERPOLATION_H_
