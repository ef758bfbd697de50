// Scalar tapes at their limits. This is a program of its own, since it changes
// a constant of the headers and the memory that the process may have.

#define TAPEFLOW_MAX_SCALAR_OPS 500000

#include <sys/resource.h>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace scalar_testing::limits_test {
namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)

constexpr int kLimit = TAPEFLOW_MAX_SCALAR_OPS;

// x, by `count` products.
constexpr auto kChain = [](auto x, int count) {
  const auto one = x / x;
  for (int i = 0; i < count; ++i) x *= one;
  return x;
};

TEST_CASE("Running out of indices is an error", "[scalar]") {
  CHECK_ERROR("out of indices", Grad(kChain)(1.0, 2 * kLimit));
  CHECK(Grad(kChain)(1.0, kLimit - 10) == 1);

  ScalarTape tape;
  Real x = 1;
  tape.Watch(x);
  const ScalarTape::Position start = tape.position();
  CHECK_ERROR("out of indices", kChain(x, 2 * kLimit));
  tape.Rewind(start);
  for (int path = 0; path < 4; ++path) {
    tape.Accumulate(kChain(x, kLimit / 2));
    tape.Rewind(start);
  }
  CHECK(tape.AccumulatedGradient(x) == 4);
}

TEST_CASE("Checkpoints fit a computation that the tape does not", "[scalar]") {
  const auto f = [](Real x) {
    for (int i = 0; i < 4; ++i) x = Checkpoint(kChain)(x, kLimit / 2);
    return x;
  };
  CHECK(Grad(f)(1.0) == 1);
}

// Sanitizers reserve far more address space than this allows.
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define TAPEFLOW_SANITIZED
#endif
#endif
#if defined(__linux__) && !defined(TAPEFLOW_SANITIZED) && \
    !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

class MemoryLimit {
 public:
  explicit MemoryLimit(rlim_t bytes) {
    REQUIRE(getrlimit(RLIMIT_AS, &before_) == 0);
    const rlimit limit = {bytes, before_.rlim_max};
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
  }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit() { setrlimit(RLIMIT_AS, &before_); }

 private:
  rlimit before_ = {};
};

TEST_CASE("Running out of memory is an error, and tapes do not leak",
          "[scalar]") {
  const MemoryLimit limit(rlim_t{96} << 20);
  // Each product takes half a kilobyte.
  const Dual<double, 32> x = 1;
  CHECK_ERROR("out of memory", Grad(kChain)(x, kLimit - 10));
  CHECK(Grad(kChain)(x, 10'000) == 1);

  double sum = 0;
  for (int call = 0; call < 100'000; ++call) sum += Grad(kChain)(1.0, 1);
  CHECK(sum == 100'000);
}

#endif

}  // namespace
}  // namespace scalar_testing::limits_test
