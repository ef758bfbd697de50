#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tests/support/allocations.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::traced_allocation_test {
namespace {

using std::sin;

TEST_CASE("A warm call of traced scalar code makes no allocation",
          "[symbolic]") {
  const auto allocations_in = [](const auto& run) {
    for (int i = 0; i < 4; ++i) run(i);
    const int64_t before = tapeflow::testing::AllocationsSoFar();
    for (int i = 4; i < 70; ++i) run(i);
    return tapeflow::testing::AllocationsSoFar() - before;
  };
  const auto f = [](const auto& x) {
    return x[0] > 0 ? x[0] * sin(x[1]) : x[1] * x[1];
  };
  const auto hessian = tapeflow::Trace(tapeflow::Hessian(f));
  CHECK(allocations_in(
            [&](int i) { hessian(std::array{i % 2 - 0.5, 1.0 * i}); }) == 0);

  const auto gradient = tapeflow::Trace(tapeflow::Grad(f), {.recheck = false});
  const Numbers x = {1, 2};
  Numbers y;
  CHECK(allocations_in([&](int /*i*/) { gradient.Into(y, x); }) == 0);
  CHECK(y == tapeflow::Grad(f)(x));
  CHECK(allocations_in([&](int /*i*/) { y = gradient(x); }) > 0);

  const auto gradients =
      tapeflow::Trace(tapeflow::Vmap(tapeflow::Grad(f)), {.recheck = false});
  const std::vector<std::array<double, 2>> xs(50, {1, 2});
  std::vector<std::array<double, 2>> ys;
  CHECK(allocations_in([&](int /*i*/) { gradients.Into(ys, xs); }) == 0);
}

}  // namespace
}  // namespace scalar_testing::traced_allocation_test
