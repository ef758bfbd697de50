// A saddle point, by a descent through an ascent.

#include <algorithm>
#include <array>
#include <vector>

#include "bench/gradbench/descent.h"
#include "bench/gradbench/eval.h"

namespace tapeflow::gradbench::saddle {
namespace {

template <class T>
using Point = std::array<T, 2>;

template <class X, class Y>
auto Payoff(const Point<X>& x, const Point<Y>& y) {
  return (x[0] * x[0] + x[1] * x[1]) - (y[0] * y[0] + y[1] * y[1]);
}

template <class Mode, class T>
Point<T> BestReply(const Point<T>& x, const Point<double>& start) {
  return ArgMin<Mode>([&](const auto& y) { return -Payoff(x, y); },
                      Point<T>{start[0], start[1]});
}

template <class Outer, class Inner>
Job Solve(const Input& input) {
  Point<double> start;
  std::copy_n(input["start"].Doubles({2}).begin(), 2, start.begin());
  return MakeJob([start] {
    const Point<double> x = ArgMin<Outer>(
        [&](const auto& at) { return Payoff(at, BestReply<Inner>(at, start)); },
        start);
    const Point<double> y = BestReply<Outer>(x, start);
    return std::vector<double>{x[0], x[1], y[0], y[1]};
  });
}

const Eval kEval("saddle", {{"rr", Solve<ByReverse, ByReverse>},
                            {"ff", Solve<ByForward, ByForward>},
                            {"fr", Solve<ByForward, ByReverse>},
                            {"rf", Solve<ByReverse, ByForward>}});

}  // namespace
}  // namespace tapeflow::gradbench::saddle
