#include "src/backends/cpu/kernels/nn/optimizer_rule.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"

namespace tapeflow::internal::cpu {
namespace {

// Narrow elements are widened so many at a time, on the stack.
constexpr int64_t kWidenedAtOnce = 1024;

// Adding less than this to a finite number cannot overflow.
double HarmlessTerm(DType dtype) {
  return VisitFloating(dtype, []<class T>(T) -> double {
    return std::numeric_limits<T>::max() * std::numeric_limits<T>::epsilon() /
           16;
  });
}

void CastStretch(int64_t n, DType from, const void* in, DType to, void* out) {
  const MapInput input = {in, 0, 1};
  Kernels().vector.cast[IndexOf(from)][IndexOf(to)](1, n, &input, out);
}

// CurrentMaster, in place, for up to kWidenedAtOnce elements.
void RefreshMaster(int64_t n, DType narrow, const char* parameter,
                   float* master) {
  uint16_t rounded[kWidenedAtOnce];
  CastStretch(n, DType::kFloat32, master, narrow, rounded);
  if (std::memcmp(rounded, parameter, n * sizeof(uint16_t)) == 0) return;
  float expected[kWidenedAtOnce];
  float found[kWidenedAtOnce];
  CastStretch(n, narrow, rounded, DType::kFloat32, expected);
  CastStretch(n, narrow, parameter, DType::kFloat32, found);
  for (int64_t i = 0; i < n; ++i) {
    if (found[i] != expected[i]) master[i] = found[i];
  }
}

}  // namespace

UpdateRule::UpdateRule(const OpCall& call, size_t num_states)
    : loops_(Kernels().vector),
      num_variables_(call.op.num_variables),
      num_states_(num_states),
      has_master_(num_variables_ > 1 + num_states),
      stored_(call.input(0).dtype()),
      computed_(ComputedDTypeOf(stored_)),
      gradient_(call.input(num_variables_).dtype()),
      sgd_{.rate = *Data<double>(call.input(num_variables_ + 1)),
           .momentum = 0,
           .nesterov = false} {}

UpdateRule::UpdateRule(const OpCall& call, SgdAttributes /*sgd*/)
    : UpdateRule(call, 0) {}

UpdateRule::UpdateRule(const OpCall& call, const MomentumAttributes& sgd)
    : UpdateRule(call, 1) {
  sgd_.momentum = sgd.momentum;
  sgd_.nesterov = sgd.nesterov;
}

UpdateRule::UpdateRule(const OpCall& call, const AdamAttributes& adam)
    : UpdateRule(call, 2) {
  const double rate = sgd_.rate;
  const auto step = static_cast<double>(*Data<int64_t>(*call.inputs.back()));
  // The moments start at 0, which biases them by 1 - βᵗ.
  adam_ = {.beta1 = adam.beta1,
           .beta2 = adam.beta2,
           .decay = 1 - rate * adam.weight_decay,
           .step_size = rate / (1 - std::pow(adam.beta1, step)),
           .v_scale = 1 / std::sqrt(1 - std::pow(adam.beta2, step)),
           .epsilon = adam.epsilon};
}

UpdateRule::UpdateRule(const OpCall& call, const LazyAdamAttributes& lazy)
    : UpdateRule(call, lazy.adam) {
  is_lazy_ = true;
}

double UpdateRule::RunOnMaster(const Arrays& arrays, int64_t first, int64_t n,
                               const char* g) const {
  double magnitude = 0;
  float widened[kWidenedAtOnce];
  for (int64_t done = 0; done < n; done += kWidenedAtOnce) {
    const int64_t count = std::min(n - done, kWidenedAtOnce);
    char* const parameter = arrays[0] + (first + done) * SizeOf(stored_);
    float* const master = reinterpret_cast<float*>(arrays[1]) + first + done;
    RefreshMaster(count, stored_, parameter, master);
    const void* gradient = g + done * SizeOf(gradient_);
    if (gradient_ != computed_) {
      CastStretch(count, gradient_, gradient, computed_, widened);
      gradient = widened;
    }
    magnitude += RunComputed(&arrays[1], first + done, count, gradient);
    CastStretch(count, computed_, master, stored_, parameter);
  }
  return magnitude;
}

// A bfloat16 parameter stays finite if its master copy stays as it is, which
// the largest do. But any step may carry a float16 one past 65,504.
bool UpdateRule::IsSafe(double gradient, double state) const {
  if (stored_ == DType::kFloat16) return false;
  const double limit = HarmlessTerm(computed_);
  if (num_states_ < 2) {
    return std::abs(sgd_.momentum) <= 1 &&
           (1 + std::abs(sgd_.rate)) * (1 + 2 * gradient + state) < limit;
  }
  // The moments are weighted means, and the divisor is at least epsilon.
  return std::abs(adam_.decay) <= 1 && std::isfinite(adam_.v_scale) &&
         gradient * gradient + state < limit &&
         (1 + std::abs(adam_.step_size)) * (1 + gradient + state) <
             limit * std::min(adam_.epsilon, 1.0);
}

bool UpdateRule::IgnoresZeros() const {
  return is_lazy_ ||
         (num_states_ == 0 && std::abs(sgd_.rate) < HarmlessTerm(computed_));
}

double MagnitudeOfElements(DType dtype, int64_t n, const char* data) {
  const auto loop = Kernels().vector.magnitude[IndexOf(ComputedDTypeOf(dtype))];
  if (!IsNarrow(dtype)) return loop(n, data);
  double sum = 0;
  float widened[kWidenedAtOnce];
  for (int64_t first = 0; first < n; first += kWidenedAtOnce) {
    const int64_t count = std::min(n - first, kWidenedAtOnce);
    CastStretch(count, dtype, data + first * SizeOf(dtype), DType::kFloat32,
                widened);
    sum += loop(count, widened);
  }
  return sum;
}

}  // namespace tapeflow::internal::cpu
