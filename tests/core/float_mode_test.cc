// Results do not depend on the caller's floating-point mode.

#include <cfenv>
#include <cstdint>
#include <functional>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "tapeflow/tapeflow.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::float_mode_test {
namespace {

// As linking with -ffast-math does.
void FlushSubnormals() {
#if defined(__x86_64__)
  _mm_setcsr(_mm_getcsr() | 0x8040);
#else
  asm volatile("msr fpcr, %0" : : "r"(uint64_t{1} << 24));
#endif
}

// Differs from one mode to another.
std::vector<double> ProbeMode() {
  const volatile double one = 1;
  const volatile double tiny = 1e-160;
  return {one + tiny, one - tiny, -one + tiny, tiny * tiny,
          static_cast<double>(std::fegetround())};
}

TEST_CASE("Kernels ignore the caller's floating-point mode, and keep it",
          "[kernels][threads]") {
  const std::function<void()> modes[] = {
      [] { std::fesetround(FE_UPWARD); }, [] { std::fesetround(FE_DOWNWARD); },
      [] { std::fesetround(FE_TOWARDZERO); }, FlushSubnormals};
  const ScopedThreads threads(2);
  const auto f = [](const Tensor& x) {
    return std::vector{Sin(x) + Round(x),
                       Grad([](const Tensor& v) { return Sum(Exp(v)); })(x),
                       x * 1e-40F, x * 0.1, Polygamma(1, Slice(x, 0, 0, 8))};
  };
  const Tensor x = Cast(Arange(-20000, 20000), DType::kFloat32) / 1024;
  const std::vector<Tensor> eager = f(x);
  const std::vector<Tensor> traced = Trace(f)(x);
  CHECK(Values(eager[2]).back() > 0);
  for (const auto& set_mode : modes) {
    std::fenv_t usual;
    std::fegetenv(&usual);
    set_mode();
    const std::vector<double> before = ProbeMode();
    const std::vector<Tensor> eager_now = f(x);
    const std::vector<Tensor> traced_now = Trace(f)(x);
    const std::vector<double> after = ProbeMode();
    std::fesetenv(&usual);
    CHECK(before != ProbeMode());
    CHECK(after == before);
    for (size_t i = 0; i < eager.size(); ++i) {
      CAPTURE(i);
      CHECK_THAT(eager_now[i], IsCloseTo(eager[i], 0));
      CHECK_THAT(traced_now[i], IsCloseTo(traced[i], 0));
    }
  }
}

}  // namespace
}  // namespace tapeflow::testing::float_mode_test
