// The random streams.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tests/backends/cpu/simd/kernel_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::internal::cpu::testing::vector_random_test {
namespace {

using Catch::Matchers::WithinAbs;

constexpr int kDraws = 40'000;
// Five standard errors of the mean of a variable with unit variance.
constexpr double kTolerance = 5.0 / 200;

template <class T>
std::vector<T> Draw(RandomLoop loop, int64_t key0, int64_t key1,
                    int64_t first = 0, int64_t n = kDraws) {
  const int64_t key[] = {key0, key1};
  std::vector<T> out(n);
  loop(key, first, n, out.data());
  return out;
}

template <class T>
double Moment(const std::vector<T>& x, int order) {
  double sum = 0;
  for (const T value : x) sum += std::pow(value, order);
  return sum / x.size();
}

template <class T>
double MeanProduct(const std::vector<T>& a, const std::vector<T>& b) {
  double sum = 0;
  for (int i = 0; i < kDraws; ++i) sum += a[i] * b[i];
  return sum / kDraws;
}

TEST_CASE("The generator is Philox4x32-10", "[kernels]") {
  TAPEFLOW_FOR_EACH_ISA();
  // The published output for a key and a counter of zero.
  const auto u = Draw<float>(k.uniform[kSlot<float>], 0, 0, 0, 32);
  CHECK(u[0] == (0x6627e8d5U >> 9) * 0x1p-23F);
  CHECK(u[1] == (0xe169c58dU >> 9) * 0x1p-23F);
  CHECK(u[16] == (0xbc57ac4cU >> 9) * 0x1p-23F);
  CHECK(u[17] == (0x9b00dbd8U >> 9) * 0x1p-23F);
}

TEMPLATE_TEST_CASE("A draw depends only on its key and position", "[kernels]",
                   float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  constexpr int64_t kFar = (int64_t{1} << 34) - 64;
  const VectorKernels& baseline = KernelsOf(SupportedIsas().front());
  CHECK(Draw<T>(k.uniform[kSlot<T>], -5, 7, kFar, 200) ==
        Draw<T>(baseline.uniform[kSlot<T>], -5, 7, kFar, 200));
  for (const RandomLoop loop : {k.uniform[kSlot<T>], k.normal[kSlot<T>]}) {
    const auto all = Draw<T>(loop, -5, 7, kFar, 200);
    for (const int first : {0, 1, 31, 32}) {
      for (const int n : {0, 1, 16, 101}) {
        CHECK(Draw<T>(loop, -5, 7, kFar + first, n) ==
              std::vector<T>(&all[first], &all[first + n]));
      }
    }
  }
}

TEMPLATE_TEST_CASE("Draws have the moments of their distributions", "[kernels]",
                   float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  const auto u = Draw<T>(k.uniform[kSlot<T>], 1, 2);
  CHECK(std::ranges::all_of(u, [](T x) { return x >= 0 && x < 1; }));
  CHECK_THAT(Moment(u, 1), WithinAbs(1.0 / 2, 0.3 * kTolerance));
  CHECK_THAT(Moment(u, 2), WithinAbs(1.0 / 3, 0.3 * kTolerance));

  const RandomLoop normal = k.normal[kSlot<T>];
  const auto z = Draw<T>(normal, 1, 2);
  CHECK_THAT(Moment(z, 1), WithinAbs(0, kTolerance));
  CHECK_THAT(Moment(z, 2), WithinAbs(1, std::sqrt(2) * kTolerance));
  CHECK_THAT(Moment(z, 4), WithinAbs(3, std::sqrt(96) * kTolerance));

  constexpr int64_t kHighBit = int64_t{1} << 32;
  for (const auto& other :
       {Draw<T>(normal, 2, 2), Draw<T>(normal, 1, 3), Draw<T>(normal, 2, 1),
        Draw<T>(normal, 1 + kHighBit, 2), Draw<T>(normal, 1, 2 + kHighBit),
        Draw<T>(normal, 1, 2, 1), Draw<T>(normal, 1, 2, 64 / sizeof(T))}) {
    CHECK_THAT(MeanProduct(z, other), WithinAbs(0, kTolerance));
  }
}

}  // namespace
}  // namespace tapeflow::internal::cpu::testing::vector_random_test
