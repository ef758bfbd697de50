// Many CPUs are slow over subnormal numbers and underflow, and others are not.
// So these tests read the flags that record them.

#include <cfenv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "src/backends/cpu/runtime/isa.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::underflow_test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

using Function = Callable<Tensor(const Tensor&)>;

// Leaves subnormal numbers in the blocks that the pool will hand out next, for
// a kernel that computes on scratch which it has not set.
void SoilFreeMemory() {
  std::vector<Tensor> blocks;
  for (int64_t size = 64; size < 1 << 14; size += size / 8)
    blocks.push_back(Zeros({size}, DType::kInt32) + 1);
}

bool MeetsSubnormals(const Function& f, const Tensor& x) {
  SoilFreeMemory();
#if defined(__x86_64__)
  _MM_SET_EXCEPTION_STATE(0);
  f(x);
  return (_mm_getcsr() & (_MM_EXCEPT_UNDERFLOW | _MM_EXCEPT_DENORM)) != 0;
#else
  std::feclearexcept(FE_ALL_EXCEPT);
  f(x);
  return std::fetestexcept(FE_UNDERFLOW) != 0;
#endif
}

TEST_CASE("An exponential that is 0 makes no subnormal number", "[kernels]") {
  const CpuSettingsGuard guard;
  SetNumThreads(1);
  const std::string isa = GENERATE(from_range(internal::cpu::SupportedIsas()));
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  internal::cpu::UseIsa(isa);
  CAPTURE(isa, dtype);
  const bool is_single = dtype == DType::kFloat32;
  const double edge = (is_single ? -150 : -1075) * std::log(2.0);

  const Function exp = [](const Tensor& x) { return Exp(x); };
  const Tensor above = Full({37}, edge + 0.001, dtype);
  CHECK(MeetsSubnormals(exp, above));
  CHECK_THAT(
      Exp(above),
      IsCloseTo(Full({37}, is_single ? 0x1p-149 : 0x1p-1074, dtype), 0, 0));

  const auto attend = [&](int64_t queries) -> Function {
    return Grad([=](const Tensor& bias) {
      const Tensor keys = Ones({37, 1, 8}, dtype);
      return Sum(Attention(Ones({queries, 1, 8}, dtype), keys, keys,
                           {.causal = queries == 37, .bias = bias}));
    });
  };
  const Function functions[] = {
      exp,
      [](const Tensor& x) { return Sigmoid(x) + Sigmoid(-x); },
      [](const Tensor& x) { return Softplus(x); },
      [](const Tensor& x) { return Softmax(x); },
      [](const Tensor& x) { return LogSoftmax(x); },
      [](const Tensor& x) { return LogSumExp(x); },
      Trace([](const Tensor& x) { return Exp(x) * 3 + Sigmoid(x); }),
      attend(1),
      attend(37)};
  for (const double low : {edge - 0.001, 1.5 * edge, -1e9, -kInf}) {
    const Tensor x = Where(Arange(37) < 3, Zeros({37}, dtype), low);
    for (const Function& f : functions) {
      CAPTURE(low, &f - functions);
      CHECK_FALSE(MeetsSubnormals(f, x));
    }
  }
  CHECK_FALSE(MeetsSubnormals(
      [](const Tensor& x) { return Silu(x) + Gelu(x) + Erfc(-x); },
      Full({37}, -kInf, dtype)));
}

}  // namespace
}  // namespace tapeflow::testing::underflow_test
