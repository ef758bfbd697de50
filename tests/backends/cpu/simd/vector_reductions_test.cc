// The loops that combine elements: reductions and the softmax family.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "tests/backends/cpu/simd/kernel_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::internal::cpu::testing::vector_reductions_test {
namespace {

struct Extents {
  int outer, n, inner;
};

template <class T>
std::vector<T> Reduce(ReduceLoop loop, Extents e, const std::vector<T>& in) {
  std::vector<T> out(e.outer * e.inner);
  loop(e.outer, e.n, e.inner, in.data(), out.data());
  return out;
}

template <class T, class Combine>
std::vector<T> ReduceInOrder(Extents e, const std::vector<T>& in,
                             Combine combine) {
  std::vector<T> out;
  for (int i = 0; i < e.outer * e.inner; ++i) {
    const T* column = &in[i / e.inner * e.n * e.inner + i % e.inner];
    T total = column[0];
    for (int r = 1; r < e.n; ++r) total = combine(total, column[r * e.inner]);
    out.push_back(total);
  }
  return out;
}

std::vector<Extents> AwkwardExtents() {
  std::vector<Extents> all = {{1, 5003, 1}, {2, 259, 2}, {1, 1024, 10},
                              {1, 271, 63}, {2, 67, 91}, {1, 33, 1100}};
  for (int size = 1; size <= 35; ++size) {
    all.insert(all.end(), {{3, size, 1}, {2, 3, size}});
  }
  return all;
}

// The inputs are chosen so that every order gives the same, exact result.
TEMPLATE_TEST_CASE("Reductions take each element once", "[kernels]", int64_t,
                   float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  for (const Extents e : AwkwardExtents()) {
    CAPTURE(e.outer, e.n, e.inner);
    const auto whole = Uniform<int>(e.outer * e.n * e.inner, 1, 3000);
    std::vector<T> x(whole.begin(), whole.end());
    CHECK(
        Same(Reduce(k.sum[kSlot<T>], e, x), ReduceInOrder(e, x, std::plus())));
    CHECK(Same(Reduce(k.min[kSlot<T>], e, x),
               ReduceInOrder(e, x, std::ranges::min)));
    for (T& value : x) value = -value;
    CHECK(Same(Reduce(k.max[kSlot<T>], e, x),
               ReduceInOrder(e, x, std::ranges::max)));
    for (T& value : x) value = value < -2980 ? 2 : -1;
    CHECK(Same(Reduce(k.product[kSlot<T>], e, x),
               ReduceInOrder(e, x, std::multiplies())));
  }
}

TEMPLATE_TEST_CASE("A NaN is found wherever it is", "[kernels]", float,
                   double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  for (const int n : {5, 91}) {
    CHECK_FALSE(k.has_nan[kSlot<T>](n, std::vector<T>(n, kInf<T>).data()));
    for (int at = 0; at < n; ++at) {
      CAPTURE(n, at);
      std::vector<T> x(n, 1);
      x[at] = kNan<T>;
      CHECK(k.has_nan[kSlot<T>](n, x.data()));
      CHECK(std::isnan(Reduce(k.max[kSlot<T>], {1, n, 1}, x)[0]));
      CHECK(std::isnan(Reduce(k.min[kSlot<T>], {1, n, 1}, x)[0]));
      if (n == 91) {
        CHECK(std::isnan(Reduce(k.max[kSlot<T>], {1, 13, 7}, x)[at % 7]));
      }
    }
  }
}

TEST_CASE("Long sums stay accurate along every axis", "[kernels]") {
  TAPEFLOW_FOR_EACH_ISA();
  constexpr int kSize = 8'000'000;
  const std::vector<float> tenths(kSize, 0.1F);
  for (const int inner : {1, 2, 10, 100}) {
    CAPTURE(inner);
    const int n = kSize / inner;
    const auto sums = Reduce(k.sum[kSlot<float>], {1, n, inner}, tenths);
    CHECK_THAT(sums.front(), Catch::Matchers::WithinRel(0.1 * n, 1e-6));
    CHECK_THAT(sums.back(), Catch::Matchers::WithinRel(0.1 * n, 1e-6));
  }
}

template <class T>
struct SoftmaxFamily {
  SoftmaxFamily(const VectorKernels& k, int n, const std::vector<T>& x)
      : softmax(x.size()), log_softmax(x.size()), log_sum_exp(x.size() / n) {
    const int64_t rows = log_sum_exp.size();
    k.softmax[kSlot<T>](rows, n, x.data(), softmax.data());
    k.log_softmax[kSlot<T>](rows, n, x.data(), log_softmax.data());
    k.log_sum_exp[kSlot<T>](rows, n, x.data(), log_sum_exp.data());
  }

  std::vector<T> softmax;
  std::vector<T> log_softmax;
  std::vector<T> log_sum_exp;
};

TEMPLATE_TEST_CASE("The softmax family follows its definitions", "[kernels]",
                   float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  constexpr int kRows = 19;
  for (const int n : {1, 2, 3, 4, 7, 8, 10, 16, 17, 50, 701}) {
    CAPTURE(n);
    const auto x = Uniform<T>(kRows * n, -4, -1);
    const SoftmaxFamily<T> got(k, n, x);
    long double worst = 0;
    const auto compare = [&](long double error) {
      worst = std::max(worst, std::isnan(error) ? 1 : std::abs(error));
    };
    for (int r = 0; r < kRows; ++r) {
      long double sum = 0;
      for (int i = r * n; i < (r + 1) * n; ++i) sum += std::exp(x[i] * 1.0L);
      compare(got.log_sum_exp[r] - std::log(sum));
      for (int i = r * n; i < (r + 1) * n; ++i) {
        compare(got.softmax[i] * sum / std::exp(x[i] * 1.0L) - 1);
        compare(got.log_softmax[i] - (x[i] - std::log(sum)));
      }
    }
    CHECK(worst < 16 * std::numeric_limits<T>::epsilon());
  }
}

TEMPLATE_TEST_CASE("The softmax family handles extreme logits", "[kernels]",
                   float, double) {
  using T = TestType;
  using V = std::vector<T>;
  TAPEFLOW_FOR_EACH_ISA();
  constexpr T kI = kInf<T>;
  constexpr T kN = kNan<T>;
  constexpr T kLow = std::numeric_limits<T>::lowest();
  const T half = -Values<formula::Log>(k, V{2})[0];
  const SoftmaxFamily<T> got(
      k, 2, {-kI, -kI, kI, 1, kI, kI, 1e17, 1e17, kN, kI, kLow, -kI});
  CHECK(Same(got.softmax, V{0, 0, 1, 0, 0.5, 0.5, 0.5, 0.5, kN, kN, 1, 0}));
  CHECK(Same(got.log_softmax,
             V{-kI, -kI, 0, -kI, half, half, half, half, kN, kN, 0, -kI}));
  CHECK(Same(got.log_sum_exp, V{-kI, kI, kI, 1e17, kN, kLow}));
}

}  // namespace
}  // namespace tapeflow::internal::cpu::testing::vector_reductions_test
