// A Fourier transform of active scalars. It is linear, so it runs on the values
// beneath them: a tangent has the same transform, and an adjoint its transpose.

#ifndef TAPEFLOW_FFT_STEP_H_
#define TAPEFLOW_FFT_STEP_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/fft/transform.h"
#include "tapeflow/fft/vector_plan.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/linear_step.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::fft {

// A trace holds every butterfly. Past this length that is slow to compile and
// soon too large, so the trace is abandoned for one step of the tape.
inline constexpr int64_t kMaxTracedLength = 4096;

// A transform, as a map between vectors of real numbers. It is also a pullback,
// as RecordStep takes one.
class LinearMap {
 public:
  static constexpr bool kIsSmooth = true;

  explicit LinearMap(const Transform& transform)
      : transform_(transform), plan_(VectorPlan::For(transform)) {}

  template <class A>
  std::vector<A> operator()(std::vector<A> x) const {
    if constexpr (!scalar::Active<A>) {
      return plan_->Run(transform_, std::move(x));
    } else {
      if constexpr (scalar::Symbolic<A>) {
        if (transform_.length <= kMaxTracedLength)
          return plan_->Run(transform_, std::move(x));
      }
      if (transform_.kind == Kind::kToReal) ClearRealFrequencies(x);
      std::vector<typename A::Value> values;
      values.reserve(x.size());
      for (const A& element : x) values.push_back(element.value());
      std::vector<A> y = Chain(x, (*this)(std::move(values)));
      if (transform_.kind == Kind::kFromReal) ClearRealFrequencies(y);
      return y;
    }
  }

 private:
  // The imaginary parts at frequencies 0 and n / 2 take no part in a real
  // transform. As constants they mask a singular point.
  template <class A>
  void ClearRealFrequencies(std::vector<A>& spectrum) const {
    spectrum[1] = A();
    if (transform_.is_packed()) spectrum.back() = A();
  }

  // The values `y`, with their derivatives in the layer A.
  template <scalar::Backward A, class T>
  std::vector<A> Chain(const std::vector<A>& x, const std::vector<T>& y) const {
    LinearMap pullback = *this;
    pullback.transform_ = transform_.Adjoint();
    return scalar::RecordStep(x, y, std::move(pullback));
  }

  template <scalar::Forward A, class T>
  std::vector<A> Chain(const std::vector<A>& x, const std::vector<T>& y) const {
    std::vector<A> result(y.begin(), y.end());
    const scalar::Origin origin = scalar::OriginOfEach(x);
    for (A& output : result) scalar::Layer<A>::AddOrigin(output, origin);
    for (int direction = 0; direction < scalar::Layer<A>::kDirections;
         ++direction) {
      std::vector<T> dx;
      dx.reserve(x.size());
      for (const A& input : x) dx.push_back(input.tangent(direction));
      if (std::all_of(dx.begin(), dx.end(), scalar::IsStructuralZero<T>))
        continue;
      const std::vector<T> dy = (*this)(std::move(dx));
      for (size_t i = 0; i < dy.size(); ++i)
        result[i].set_tangent(direction, dy[i]);
    }
    return result;
  }

  Transform transform_;
  std::shared_ptr<const VectorPlan> plan_;
};

}  // namespace tapeflow::internal::fft

#endif  // TAPEFLOW_FFT_STEP_H_
