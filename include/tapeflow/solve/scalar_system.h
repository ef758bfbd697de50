// A user's function on trees of scalars, as the Equations of a solver.
//
// A *system* is the function on flat arrays of any scalar type T. It has
//   kOrder, kBlocks, kInnerBlocks   as in Problem
//   size(), num_parameters()        of all its blocks
//   values()                        the system before it was lifted
//   LiftAlike(other)                another system, lifted as this one was
//   Bind(p)                         a function of (t, x, f) at the parameters p

#ifndef TAPEFLOW_SOLVE_SCALAR_SYSTEM_H_
#define TAPEFLOW_SOLVE_SCALAR_SYSTEM_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/passes.h"
#include "tapeflow/scalar/tags.h"
#include "tapeflow/solve/problem.h"

namespace tapeflow::internal::scalar {

// State and Parameters are trees of doubles, which give the structures.
template <class F, class State, class Parameters>
class TreeSystem {
 public:
  static constexpr int kOrder = 0;
  static constexpr size_t kBlocks = 1;
  static constexpr size_t kInnerBlocks = 0;

  TreeSystem(const char* who, F f, State state, Parameters parameters)
      : who_(who),
        size_(static_cast<size_t>(CountScalars(state))),
        num_parameters_(static_cast<size_t>(CountScalars(parameters))),
        parts_(std::make_shared<Parts>(
            Parts{std::move(f), std::move(state), std::move(parameters)})) {}

  const char* who() const { return who_; }
  size_t size() const { return size_; }
  size_t num_parameters() const { return num_parameters_; }
  const TreeSystem& values() const { return *this; }
  F& function() const { return parts_->f; }
  const State& state() const { return parts_->state; }
  const Parameters& parameters() const { return parts_->parameters; }

  template <class Other>
  static Other LiftAlike(const Other& other) {
    return other;
  }

  // Writes out `result`, which must be a tree like `state`.
  template <class Tree, class Result, class T>
  void Store(const Tree& state, const Result& result, T* to) const {
    VisitScalars(
        who_, [&](const T& /*x*/, const auto& element) { *to++ = element; },
        state, result);
  }

  template <class T>
  auto Bind(const T* p) const {
    return [this, parameters = UnflattenScalars(parts_->parameters, p),
            state = Lift<T>(parts_->state)](const auto& t, const T* x,
                                            T* f) mutable {
      VisitScalars(who_, [&](T& element) { element = *x++; }, state);
      Store(state,
            parts_->f(t, std::as_const(state), std::as_const(parameters)), f);
    };
  }

 private:
  struct Parts {
    F f;
    State state;
    Parameters parameters;
  };

  const char* who_;
  size_t size_;
  size_t num_parameters_;
  std::shared_ptr<Parts> parts_;
};

// From values followed by their tangents along each direction, and back.
template <class T, int kDirections>
void Interleave(const T* blocks, std::vector<Dual<T, kDirections>>& duals,
                Origin origin = 0) {
  const size_t size = duals.size();
  for (size_t i = 0; i < size; ++i) {
    Dual<T, kDirections> dual = blocks[i];
    Layer<Dual<T, kDirections>>::AddOrigin(dual, origin);
#pragma GCC unroll 16
    for (int k = 0; k < kDirections; ++k)
      dual.set_tangent(k, blocks[(k + 1) * size + i]);
    duals[i] = Copied(dual);
  }
}
template <class T, int kDirections>
void Separate(const std::vector<Dual<T, kDirections>>& duals, T* blocks) {
  const size_t size = duals.size();
  for (size_t i = 0; i < size; ++i) {
    blocks[i] = duals[i].value();
#pragma GCC unroll 16
    for (int k = 0; k < kDirections; ++k)
      blocks[(k + 1) * size + i] = duals[i].tangent(k);
  }
}

// The system of Inner's values and their tangents.
template <class Inner, int kDirections>
struct LiftedSystem {
  static constexpr int kOrder = Inner::kOrder + 1;
  static constexpr size_t kBlocks = Inner::kBlocks * (kDirections + 1);
  static constexpr size_t kInnerBlocks = Inner::kBlocks;

  size_t size() const { return inner.size() * (kDirections + 1); }
  size_t num_parameters() const {
    return inner.num_parameters() * (kDirections + 1);
  }
  const auto& values() const { return inner.values(); }

  template <class Other>
  auto LiftAlike(const Other& other) const {
    return LiftedSystem<decltype(inner.LiftAlike(other)), kDirections>{
        inner.LiftAlike(other)};
  }

  template <class T>
  auto Bind(const T* p) const {
    using D = Dual<T, kDirections>;
    std::vector<D> parameters(inner.num_parameters());
    Interleave(p, parameters);
    return [bound = inner.Bind(std::as_const(parameters).data()),
            state = std::vector<D>(inner.size()),
            result = std::vector<D>(inner.size())](double t, const T* x,
                                                   T* f) mutable {
      Interleave(x, state);
      bound(t, state.data(), result.data());
      Separate(result, f);
    };
  }

  Inner inner;
};

// For each parameter, whether its gradient is wanted.
using Wanted = std::vector<char>;

// Without kPulls, the function is not compiled for reverse mode.
template <class System, bool kPulls>
class SystemEquations final : public Equations {
 public:
  SystemEquations(const System& system, const double* parameters,
                  const Wanted& wanted, std::vector<size_t> moving)
      : system_(system),
        parameters_(parameters),
        wanted_(wanted),
        moving_(std::move(moving)),
        bound_(system_.Bind(parameters)) {}
  SystemEquations(const SystemEquations&) = delete;
  SystemEquations& operator=(const SystemEquations&) = delete;

  [[gnu::noinline]] void Evaluate(double t, const double* x,
                                  double* f) override {
    bound_(t, x, f);
  }

  void EvaluateMoved(double t, const double* x, const Numbers& moving,
                     double* f) override {
    Numbers parameters(parameters_, parameters_ + system_.num_parameters());
    for (size_t i = 0; i < moving.size(); ++i)
      parameters[moving_[i]] = moving[i];
    system_.Bind(std::as_const(parameters).data())(t, x, f);
  }

  void Pull(double t, const double* x, const double* df, double* dx,
            double* dp) override {
    if constexpr (kPulls) {
      if (!pullback_ || pullback_->has_parameters != (dp != nullptr))
        StartPullback(dp != nullptr);
      ReversePass<double>& pass = pullback_->pass;
      const ReversePass<double>::Scope scope(pass.tape());
      pass.tape().Rewind(pullback_->after_inputs);
      for (Real& input : x_) input = WithId(*x++, IdOf(input));
      pullback_->bound(t, x_.data(), f_.data());
      pass.CheckOutputs(f_);
      Adjoints<double> adjoints;
      for (size_t i = 0; i < f_.size(); ++i)
        ReversePass<double>::Seed(adjoints, f_[i], df[i]);
      Sweep(pass.tape(), pullback_->after_inputs, adjoints);
      for (const Real& input : x_) *dx++ = adjoints.Get(SlotOf(IdOf(input)));
      for (const Real& input : p_) {
        if (IdOf(input) != kConstantId)
          *dp++ = adjoints.Get(SlotOf(IdOf(input)));
      }
    } else {
      ThrowError(ErrorCode::kInternal, system_.values().who(),
                 "these equations have no pullback");
    }
  }

 private:
  // What all calls of Pull share: a tape of their inputs, and the function at
  // the parameters among those.
  struct Pullback {
    ReversePass<double> pass;
    Mark after_inputs;
    bool has_parameters = false;
    std::function<void(double t, const Real* x, Real* f)> bound;
  };

  void StartPullback(bool has_parameters) {
    auto pullback = std::make_unique<Pullback>();
    Recording<double>& tape = pullback->pass.tape();
    const ReversePass<double>::Scope scope(tape);
    x_.resize(system_.size());
    f_.resize(system_.size());
    p_.assign(parameters_, parameters_ + system_.num_parameters());
    for (Real& input : x_) input = WithId(0.0, tape.AppendInput());
    for (size_t i = 0; has_parameters && i < wanted_.size(); ++i) {
      if (wanted_[i] != 0) p_[i] = WithId(parameters_[i], tape.AppendInput());
    }
    pullback->bound = system_.Bind(std::as_const(p_).data());
    pullback->after_inputs = tape.mark();
    pullback->has_parameters = has_parameters;
    pullback_ = std::move(pullback);
  }

  const System system_;
  const double* parameters_;
  const Wanted& wanted_;
  std::vector<size_t> moving_;  // Places among the parameters.
  decltype(std::declval<const System&>().Bind(parameters_)) bound_;
  std::vector<Real> x_, p_, f_;
  std::unique_ptr<Pullback> pullback_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SOLVE_SCALAR_SYSTEM_H_
