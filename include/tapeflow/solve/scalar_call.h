// A solver on active scalars. It takes off one layer of the type at a time, and
// lifts the system where that layer needs tangents, until doubles are left.
//
// The input x is the start followed by the parameters.

#ifndef TAPEFLOW_SOLVE_SCALAR_CALL_H_
#define TAPEFLOW_SOLVE_SCALAR_CALL_H_

#include <algorithm>
#include <cstddef>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/linear_step.h"
#include "tapeflow/scalar/tags.h"
#include "tapeflow/solve/event_integrator.h"
#include "tapeflow/solve/problem.h"
#include "tapeflow/solve/scalar_events.h"
#include "tapeflow/solve/scalar_system.h"

namespace tapeflow::internal::scalar {

template <class T>
std::vector<T> Chained(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <class T>
std::vector<T> PartOf(const std::vector<T>& x, size_t first, size_t count) {
  return std::vector<T>(x.data() + first, x.data() + first + count);
}

template <class Method, class System>
struct SolverCall {
  static constexpr bool kHasEvents = std::is_same_v<Method, EventIntegrator>;

  template <class A>
  std::vector<A> Solve(const std::vector<A>& x) const {
    if constexpr (Symbolic<A>) {
      return Lift<A>(Solve(ValuesOf(x)));  // The read abandons the trace.
    } else if constexpr (Forward<A>) {
      constexpr int kCount = Layer<A>::kDirections;
      std::vector<typename A::Value> blocks(x.size() * (kCount + 1));
      Separate(Start(x), blocks.data());
      Separate(Parameters(x), blocks.data() + system.size() * (kCount + 1));
      blocks = Lifted<kCount>().Solve(blocks);
      std::vector<A> y(blocks.size() / (kCount + 1));
      Interleave(blocks.data(), y, OriginOfEach(x));
      return y;
    } else if constexpr (Backward<A>) {
      using T = typename A::Value;
      std::vector<T> values = ValuesOf(x);
      const std::vector<T> y = Solve(values);
      return RecordStep(x, y,
                        [*this, probe = Probe(values, NumbersOf(y)), values,
                         wanted = ActiveIn(x),
                         solution = NumbersOf(y)](const std::vector<T>& dy) {
                          CheckUnchanged(values, solution, probe);
                          return Pull(values, wanted, solution, dy);
                        });
    } else {
      return WithProblem<false>(x, {}, [&](const Problem& problem) {
        return method.Solve(problem, Start(x));
      });
    }
  }

  // g = dyᵀ ∂y/∂x, with zeros for the parameters that are not wanted.
  template <class A>
  std::vector<A> Pull(const std::vector<A>& x, const Wanted& wanted,
                      const Numbers& y, const std::vector<A>& dy) const {
    if constexpr (Forward<A>) {
      const auto values = Pull(ValuesOf(x), wanted, y, ValuesOf(dy));
      std::vector<A> g(values.begin(), values.end());
      const Origin origin = OriginOfEach(x) | OriginOfEach(dy);
      for (A& slope : g) Layer<A>::AddOrigin(slope, origin);
      for (int k = 0; k < Layer<A>::kDirections; ++k) {
        const auto along = [k](const A& a) { return a.tangent(k); };
        const auto tangents =
            Curvature(ValuesOf(x), MapScalars(x, along), wanted, ValuesOf(dy),
                      MapScalars(dy, along))
                .first;
        for (size_t i = 0; i < g.size(); ++i) g[i].set_tangent(k, tangents[i]);
      }
      return g;
    } else if constexpr (Backward<A>) {
      using T = typename A::Value;
      const std::vector<T> values = ValuesOf(x);
      // The Hessian is symmetric, so g's pullback is its tangent again.
      return RecordStep(
          Chained(x, dy), Pull(values, wanted, y, ValuesOf(dy)),
          [*this, probe = Probe(values, y), values, y, active = ActiveIn(x),
           w = ValuesOf(dy)](const std::vector<T>& dg) {
            CheckUnchanged(values, y, probe);
            const auto [by_x, by_dy] =
                Curvature(values, dg, active, w, std::vector<T>(w.size()));
            return Chained(by_x, by_dy);
          });
    } else {
      SolverGradient gradient = WithProblem<true>(
          x, wanted,
          [&](const Problem& problem) { return method.Pull(problem, y, dy); });
      Numbers g = std::move(gradient.start);
      g.resize(x.size());
      const double* next = gradient.parameters.data();
      for (size_t i = 0; i < wanted.size(); ++i) {
        if (wanted[i] != 0) g[system.size() + i] = *next++;
      }
      return g;
    }
  }

  // The tangents of wᵀ ∂y/∂x and of y, as x moves along v and w along `dw`.
  template <class T>
  std::pair<std::vector<T>, std::vector<T>> Curvature(
      const std::vector<T>& x, const std::vector<T>& v, const Wanted& wanted,
      const std::vector<T>& w, const std::vector<T>& dw) const {
    const size_t n = system.size();
    const auto lifted = Lifted<1>();
    const std::vector<T> both = Chained(Chained(Start(x), Start(v)),
                                        Chained(Parameters(x), Parameters(v)));
    const std::vector<T> y = lifted.Solve(both);
    const std::vector<T> g =
        lifted.Pull(both, wanted, NumbersOf(y), Chained(dw, w));
    return {Chained(PartOf(g, 0, n), PartOf(g, 2 * n, x.size() - n)),
            PartOf(y, w.size(), w.size())};
  }

  template <int kDirections>
  SolverCall<Method, LiftedSystem<System, kDirections>> Lifted() const {
    return {method, {system}, times};
  }

  template <class A>
  std::vector<A> Start(const std::vector<A>& x) const {
    return PartOf(x, 0, system.size());
  }
  template <class A>
  std::vector<A> Parameters(const std::vector<A>& x) const {
    return PartOf(x, system.size(), system.num_parameters());
  }

  template <class A>
  static Numbers NumbersOf(const std::vector<A>& x) {
    return MapScalars(x, [](const A& a) { return ToDouble(a); });
  }

  template <class A>
  Wanted ActiveIn(const std::vector<A>& x) const {
    Wanted active(system.num_parameters());
    for (size_t i = 0; i < active.size(); ++i)
      active[i] = !Layer<A>::IsConstant(x[system.size() + i]);
    return active;
  }

  template <bool kPulls, class Use>
  auto WithProblem(const Numbers& x, const Wanted& wanted, Use use) const {
    const auto& plain = system.values();
    const double* parameters = x.data() + system.size();
    const size_t count = plain.num_parameters();
    std::vector<size_t> moving;
    for (size_t i = 0; i < count; ++i) {
      bool moves = false;
      for (size_t j = i; j < system.num_parameters(); j += count)
        moves |= (j < wanted.size() && wanted[j] != 0) ||
                 (j > i && parameters[j] != 0);
      if (moves) moving.push_back(i);
    }
    SystemEquations<std::decay_t<decltype(plain)>, Method::kSolveNeedsPull>
        values(plain, parameters, wanted, moving);
    SystemEquations<System, kPulls> lifted(system, parameters, wanted, moving);
    Problem problem = {
        values,
        lifted,
        plain.size(),
        System::kOrder,
        times,
        {},
        static_cast<size_t>(std::count(wanted.begin(), wanted.end(), 1)),
        System::kInnerBlocks};
    for (size_t block = 0; block < System::kBlocks; ++block) {
      problem.parameter_sizes.push_back(flat::MaxNorm(parameters, count));
      if (block == 0 || System::kOrder == 1) {
        Numbers& part =
            block == 0 ? problem.moving : problem.tangents.emplace_back();
        for (const size_t i : moving) part.push_back(parameters[i]);
      }
      parameters += count;
    }
    if constexpr (kHasEvents) {
      SystemEvents<System, kPulls> events(system, x.data() + system.size(),
                                          wanted);
      problem.events = &events;
      return use(problem);
    } else {
      return use(problem);
    }
  }

  // The function's values at the start and along the solution `y`, to tell if
  // what it refers to changes.
  template <class T>
  Numbers Probe(const std::vector<T>& x, const Numbers& y) const {
    const Numbers at = NumbersOf(x);
    return WithProblem<false>(at, {}, [&](const Problem& problem) {
      const size_t n = problem.block_size;
      Numbers f((times.size() + 1) * n);
      problem.values.Evaluate(times[0], at.data(), f.data());
      for (size_t k = 0; k < times.size(); ++k)
        problem.values.Evaluate(times[k], y.data() + k * n,
                                f.data() + (k + 1) * n);
      if constexpr (kHasEvents) method.Probe(problem, y, f);
      return f;
    });
  }

  template <class T>
  void CheckUnchanged(const std::vector<T>& x, const Numbers& y,
                      const Numbers& probe) const {
    const auto are_same = [](double a, double b) {
      return a == b || (ieee::IsNan(a) && ieee::IsNan(b));
    };
    if (std::ranges::equal(Probe(x, y), probe, are_same)) return;
    ThrowError(ErrorCode::kFailedPrecondition, Method::kName,
               "the function gave another result when it ran again for the "
               "gradient. It must capture by value what changes or ends before "
               "then");
  }

  Method method;
  System system;
  Numbers times;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SOLVE_SCALAR_CALL_H_
