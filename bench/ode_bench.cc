// Integrate with its default options beside SUNDIALS' CVODES, on three stiff
// problems: the values, their Jacobian by the parameters, and one gradient.
// Then tensors beside scalars, there and on equations that are not stiff.
//
// An error is the largest of any number, relative to that number itself. The
// reference is CVODES at the tightest tolerance, from 1e-14, at which it
// finishes. CVODES is timed with the fastest of many settings that reach 1e-5,
// and also at tapeflow's tolerance.
//
// Debian 12 builds SUNDIALS without optimisation. That of conda-forge is about
// 3.5 times as fast.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

#include "bench/ode_cvodes.h"
#include "bench/ode_problems.h"
#include "bench/step_timer.h"
#include "tapeflow/solve/solvers.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow::bench {
namespace {

using Numbers = std::vector<double>;

enum class Task { kValues, kJacobian, kGradient };

// The least processor time of each step in milliseconds, as they take turns.
Numbers BestTimes(const std::vector<Step>& steps, int rounds = 15) {
  Numbers best(steps.size(), 1e300);
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < steps.size(); ++i)
      best[i] = std::min(best[i], 1e3 * CpuSecondsOf(steps[i]));
  }
  return best;
}

double LargestError(const Numbers& found, const Numbers& exact) {
  if (found.size() != exact.size()) return INFINITY;
  double largest = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    const double error = std::fabs(found[i] / exact[i] - 1);
    largest = std::isnan(error) ? INFINITY : std::max(largest, error);
  }
  return largest;
}

// What a task asks for. The gradient is that of Σ log |y|, over the elements
// and the times, so that tiny elements count like the others.
Numbers Answer(Task task, const OdeResult& result) {
  if (task == Task::kValues || result.values.empty()) return result.values;
  if (task == Task::kJacobian) return result.slopes;
  Numbers gradient(result.slopes.size() / result.values.size());
  for (size_t i = 0; i < result.slopes.size(); ++i)
    gradient[i % gradient.size()] +=
        result.slopes[i] / result.values[i / gradient.size()];
  return gradient;
}

template <class Problem>
Numbers OnScalars(Task task) {
  const auto solve =
      []<class T>(const std::array<T, Cvodes<Problem>::kCount>& p) {
        const auto states =
            Integrate(Problem(), Problem::kStart, Problem::kTimes, p);
        std::vector<T> values;
        for (size_t time = 1; time < states.size(); ++time)
          values.insert(values.end(), states[time].begin(), states[time].end());
        return values;
      };
  if (task == Task::kValues) return solve(Problem::kParameters);
  if (task == Task::kJacobian) {
    Numbers slopes;
    for (const auto& row : Jacobian(
             solve, {.mode = JacobianMode::kForward})(Problem::kParameters))
      slopes.insert(slopes.end(), row.begin(), row.end());
    return slopes;
  }
  const auto gradient = Grad([&](const auto& p) {
    Real loss = 0;
    for (const Real& value : solve(p)) loss += log(abs(value));
    return loss;
  })(Problem::kParameters);
  return {gradient.begin(), gradient.end()};
}

template <size_t kSize>
std::array<Tensor, kSize> Elements(const Tensor& vector) {
  std::array<Tensor, kSize> elements;
  std::ranges::copy(Unstack(vector), elements.begin());
  return elements;
}

template <size_t kSize>
Tensor VectorOf(const std::array<double, kSize>& numbers) {
  return Constant(Numbers(numbers.begin(), numbers.end()), {kSize});
}

template <class Problem>
Numbers OnTensors(Task task) {
  const auto solve = [](const Tensor& p) {
    const auto states = Integrate(
        Problem(), Elements<Problem::kStart.size()>(VectorOf(Problem::kStart)),
        VectorOf(Problem::kTimes), Elements<Problem::kParameters.size()>(p));
    return Slice(Stack(states, 1), 0, 1, Problem::kTimes.size());
  };
  const auto loss = [&](const Tensor& p) { return Sum(Log(Abs(solve(p)))); };
  const Tensor p = VectorOf(Problem::kParameters);
  const Tensor answer =
      task == Task::kValues ? solve(p)
      : task == Task::kJacobian
          ? Jacobian(solve, {.mode = JacobianMode::kForward})(p)
          : Grad(loss)(p);
  return answer.ToVector<double>();
}

// CVODES needs absolute tolerances. Each is `factor` times the relative one
// times the least size of that element in `exact`.
template <class Problem>
std::shared_ptr<Cvodes<Problem>> Peer(int corrector, double relative,
                                      double factor, const Numbers& exact) {
  std::array<double, Problem::kStart.size()> absolute;
  absolute.fill(INFINITY);
  for (size_t i = 0; i < exact.size(); ++i) {
    double& least = absolute[i % absolute.size()];
    least = std::min(least, factor * relative * std::fabs(exact[i]));
  }
  return std::make_shared<Cvodes<Problem>>(corrector, relative, absolute);
}

template <class Problem>
struct TunedPeer {
  std::shared_ptr<Cvodes<Problem>> solver;
  double relative = NAN;
  double time = INFINITY;
};

// For each corrector and absolute tolerance, the relative one falls by half
// decades until the answer is within 1e-5. This gives the fastest of those.
template <class Problem>
TunedPeer<Problem> Tune(Task task, const OdeResult& exact) {
  TunedPeer<Problem> best;
  for (const int corrector : task == Task::kValues
                                 ? std::vector{0}
                                 : std::vector{CV_SIMULTANEOUS, CV_STAGGERED}) {
    for (const double factor : {100.0, 1.0, 0.01}) {
      for (int half_decades = 8; half_decades <= 27; ++half_decades) {
        const double relative = std::pow(10, -0.5 * half_decades);
        const auto peer =
            Peer<Problem>(corrector, relative, factor, exact.values);
        if (LargestError(Answer(task, peer->Solve()), Answer(task, exact)) >
            1e-5)
          continue;
        const double time = BestTimes({[&] { peer->Solve(); }}, 3)[0];
        if (time < best.time) best = {peer, relative, time};
        break;
      }
    }
  }
  return best;
}

// Gives whether tapeflow and CVODES agree.
template <class Problem>
bool CompareWithCvodes() {
  const Numbers sizes = OnScalars<Problem>(Task::kValues);
  OdeResult exact;
  for (double relative = 1e-14; exact.values.empty(); relative *= 10)
    exact = Peer<Problem>(CV_STAGGERED, relative, 10, sizes)->Solve();
  bool agrees = true;
  for (const auto& [task, name] : {std::pair(Task::kValues, "values"),
                                   {Task::kJacobian, "Jacobian"},
                                   {Task::kGradient, "gradient"}}) {
    const Task chosen = task;
    const TunedPeer<Problem> tuned = Tune<Problem>(task, exact);
    if (tuned.solver == nullptr) return false;
    const auto alike = Peer<Problem>(
        task == Task::kValues ? 0 : CV_SIMULTANEOUS, 1e-8, 1, sizes);
    const Numbers times = BestTimes(
        {[&] { OnScalars<Problem>(chosen); }, [&] { tuned.solver->Solve(); },
         [&] { alike->Solve(); }, [&] { OnTensors<Problem>(chosen); }});
    const Numbers answer = Answer(task, exact);
    const double error = LargestError(OnScalars<Problem>(task), answer);
    const double tensor_error = LargestError(OnTensors<Problem>(task), answer);
    agrees &= error <= 1e-5 && tensor_error <= 1e-5;
    std::printf(
        "%-12s %-9s %7.3f %8.1e | %7.3f %8.1e %6.2f | %7.3f %8.1e | %7.3f "
        "%8.1e %6.2f\n",
        Problem::kName, name, times[0], error, times[1], tuned.relative,
        times[0] / times[1], times[2],
        LargestError(Answer(task, alike->Solve()), answer), times[3],
        tensor_error, times[3] / times[0]);
  }
  return agrees;
}

// Tensors beside scalars, for equations that CVODES is not run on.
template <class OnScalars, class OnTensors>
void CompareTensors(const char* name, double parameter, OnScalars on_scalars,
                    OnTensors on_tensors) {
  const Tensor p = Scalar(parameter);
  const Numbers times = BestTimes(
      {[&] { on_scalars(parameter); }, [&] { on_tensors(p); },
       [&] { Grad(on_scalars)(parameter); }, [&] { Grad(on_tensors)(p); }},
      5);
  std::printf("%-22s %7.3f %7.3f %6.2f | %7.3f %7.3f %6.2f\n", name, times[0],
              times[1], times[1] / times[0], times[2], times[3],
              times[3] / times[2]);
}

// Predators and prey, which are not stiff.
void ComparePredation() {
  const auto f = []<class State>(const auto& /*t*/, const State& y,
                                 const auto& birth) -> State {
    return {y[0] * (birth - 0.9 * y[1]), y[1] * (0.8 * y[0] - 1.8)};
  };
  const std::array start = {1.0, 1.0};
  const std::array times = {0.0, 50.0};
  CompareTensors(
      "predators and prey", 1.3,
      [&](const auto& p) {
        return Integrate(f, start, times, p, {.scan_points = 0})[1][0];
      },
      [&](const Tensor& p) {
        return Sum(
            Integrate(f, Elements<2>(VectorOf(start)), VectorOf(times), p)[0]);
      });
}

// The heat equation by the method of lines, whose Jacobian is a band.
void CompareHeat() {
  static constexpr int64_t kSize = 1000;
  Numbers start(kSize);
  for (int64_t i = 0; i < kSize; ++i)
    start[i] = static_cast<double>((i + 1) * (kSize - i));
  const std::array times = {0.0, 0.1};
  const auto by_element = []<class T>(double /*t*/, const std::vector<T>& y,
                                      const T& rate) {
    std::vector<T> slope(kSize);
    for (int64_t i = 0; i < kSize; ++i) {
      slope[i] = rate * ((i > 0 ? y[i - 1] : T(0)) - 2 * y[i] +
                         (i + 1 < kSize ? y[i + 1] : T(0)));
    }
    return slope;
  };
  const auto by_slices = [](const Tensor& /*t*/, const Tensor& y,
                            const Tensor& rate) {
    const Tensor wall = Zeros({1}, y.dtype());
    const Tensor all = Concat({wall, y, wall});
    return rate *
           (Slice(all, 0, 0, kSize) - 2 * y + Slice(all, 0, 2, kSize + 2));
  };
  CompareTensors(
      "heat, 1,000 unknowns", 1e6,
      [&](const auto& p) {
        return Integrate(by_element, start, times, p,
                         {.scan_points = 0})[1][kSize / 2];
      },
      [&](const Tensor& p) {
        const Tensor y =
            Integrate(by_slices, Constant(start, {kSize}), VectorOf(times), p);
        return Sum(Slice(y, 1, kSize / 2, kSize / 2 + 1));
      });
}

}  // namespace
}  // namespace tapeflow::bench

int main() try {
  namespace bench = tapeflow::bench;
  tapeflow::SetNumThreads(1);
  std::printf("%-22s %-16s | %-23s | %-16s | %s\n", "", "scalars",
              "CVODES, tuned to 1e-5", "CVODES at 1e-8", "tensors");
  std::printf("%-22s %7s %8s | %7s %8s %6s | %7s %8s | %7s %8s %6s\n", "", "ms",
              "error", "ms", "rtol", "ratio", "ms", "error", "ms", "error",
              "ratio");
  bool agrees = bench::CompareWithCvodes<bench::Robertson>();
  agrees &= bench::CompareWithCvodes<bench::Hires>();
  agrees &= bench::CompareWithCvodes<bench::VanDerPol>();
  std::printf("\n%-22s %-22s | %s\n%-22s %7s %7s %6s | %7s %7s %6s\n", "",
              "values, ms", "gradient, ms", "", "scalars", "tensors", "ratio",
              "scalars", "tensors", "ratio");
  bench::ComparePredation();
  bench::CompareHeat();
  if (!agrees) std::puts("Some results are not within 1e-5 of the reference.");
  return agrees ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
