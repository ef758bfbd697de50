#include "src/backends/cpu/kernels/fft/fft_engine.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "src/backends/cpu/runtime/isa.h"
#include "tapeflow/fft/plan_cache.h"
#include "tapeflow/fft/tables.h"
#include "tests/backends/cpu/simd/kernel_testing.h"
#include "tests/fft/naive_transform.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"

namespace tapeflow::internal::cpu::testing::fft_engine_test {
namespace {

using fft::Kind;

struct Layout {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// The largest error at a few places of the first and last lines, over that of
// rounding a typical result to T.
template <class T>
double RelativeError(Kind kind, const Layout& layout) {
  const auto [outer, n, inner] = layout;
  fft::Transform transform = {kind, n, 0.75};
  if (transform.is_real()) transform.pair_scale = 1.25;
  const int64_t in_size = transform.input_size();
  const int64_t out_size = transform.output_size();
  const int in_parts = transform.input_parts();
  const int out_parts = transform.output_parts();
  const std::vector<T> in =
      Uniform<T>(outer * inner * in_size * in_parts, -1, 1);
  std::vector<T> out(outer * inner * out_size * out_parts, kNan<T>);
  FftAlongAxis("Fft", transform, outer, inner, in.data(), out.data());
  if (std::ranges::any_of(out, [](T y) { return std::isnan(y); }))
    return kInf<double>;

  const auto weight = [&, n = n](int64_t k) {
    return k == 0 || 2 * k == n ? transform.scale : transform.pair_scale;
  };
  const fft_testing::NaiveTransform naive(n, transform.is_inverse() ? 1 : -1);
  double largest = 0;
  for (const int64_t line : {int64_t{0}, outer * inner - 1}) {
    const auto place = [&, inner = inner](int64_t size, int64_t j) {
      return (line / inner * size + j) * inner + line % inner;
    };
    fft_testing::Signal x(in_size);
    for (int64_t j = 0; j < in_size; ++j) {
      const T* const at = &in[place(in_size, j) * in_parts];
      x[j] = {at[0], in_parts == 2 ? at[1] : 0.0};
      if (kind == Kind::kToReal) x[j] *= weight(j);
    }
    for (int64_t k = out_size - 1; k >= 0; k -= k / 4 + 1) {
      if (n > 2000 && k > 2 && k < n / 4) continue;
      const std::complex<double> exact =
          naive(x, k) * (kind == Kind::kToReal ? 1 : weight(k));
      const T* const at = &out[place(out_size, k) * out_parts];
      largest = std::max(largest,
                         std::hypot(at[0] - exact.real(),
                                    out_parts == 2 ? at[1] - exact.imag() : 0));
    }
  }
  return largest / std::sqrt(n) / std::numeric_limits<T>::epsilon();
}

TEST_CASE("Every path of the FFT is accurate on every instruction set",
          "[simd][fft]") {
  const tapeflow::testing::CpuSettingsGuard guard;
  const std::string isa = GENERATE(from_range(SupportedIsas()));
  UseIsa(isa);
  std::vector<Layout> layouts = {
      // Four steps: whole groups, ragged ones, and a side of one.
      {1, 256, 1},
      {1, 1000, 1},
      {3, 735, 1},
      {1, 61, 1},
      {1, 366, 1},
      // Bluestein's method, alone and in a packed real transform.
      {1, 67, 1},
      {2, 2 * 503, 1},
      // Columns that are copied to rows.
      {2, 67, 11},
      {1, 96, 2},
      // Lanes that are too long for the cache together.
      {1, 1200, 9}};
  for (const int64_t n : {1, 2, 3, 4, 5, 6, 7, 8, 14, 16, 22, 45, 64, 143}) {
    layouts.insert(layouts.end(), {{1, n, 1}, {19, n, 1}, {2, n, 21}});
  }
  for (const Layout& layout : layouts) {
    for (const Kind kind :
         {Kind::kForward, Kind::kInverse, Kind::kFromReal, Kind::kToReal}) {
      CAPTURE(isa, kind, layout.outer, layout.length, layout.inner);
      CHECK(RelativeError<float>(kind, layout) < 8);
      CHECK(RelativeError<double>(kind, layout) < 8);
    }
  }
}

TEST_CASE("The error of the FFT stays small at great lengths", "[simd][fft]") {
  for (const int64_t n : {44100, 65537}) {
    CAPTURE(n);
    CHECK(RelativeError<float>(Kind::kForward, {1, n, 1}) < 8);
    CHECK(RelativeError<double>(Kind::kFromReal, {1, n, 1}) < 8);
  }
}

TEST_CASE("Roots of unity are exact on the axes, and symmetric", "[fft]") {
  constexpr int64_t kLength = 12 * 1'000'003;
  const auto root = [](int64_t k) {
    const auto [re, im] = fft::UnitRoot<double>(k, kLength);
    return std::complex(re, im);
  };
  CHECK(root(kLength) == std::complex(1.0, 0.0));
  CHECK(root(kLength / 4) == std::complex(0.0, -1.0));
  CHECK(root(kLength / 2) == std::complex(-1.0, 0.0));
  CHECK(root(kLength - 1) == std::conj(root(1)));
  CHECK(root(kLength / 2 - 1).imag() == root(1).imag());
}

TEST_CASE("The cache of plans drops those that were used longest ago",
          "[fft]") {
  using Cache = fft::PlanCache<int, int>;
  Cache cache(100);
  const auto add = [&](int key, size_t bytes) {
    cache.Add(key, std::make_shared<int>(key), bytes);
  };
  add(1, 40);
  add(2, 40);
  CHECK(*cache.Find(1) == 1);
  add(3, 40);
  CHECK(cache.Find(2) == nullptr);
  add(4, 101);
  CHECK(cache.Find(4) == nullptr);
  CHECK(cache.Find(1) != nullptr);
  for (size_t i = 1; i < Cache::kMaxPlans; ++i) add(10 + i, 0);
  CHECK(cache.Find(3) == nullptr);
  CHECK(cache.Find(1) != nullptr);
}

}  // namespace
}  // namespace tapeflow::internal::cpu::testing::fft_engine_test
