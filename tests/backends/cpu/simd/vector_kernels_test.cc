// The loops that work element by element.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <vector>

#include "tests/backends/cpu/simd/kernel_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::internal::cpu::testing::vector_kernels_test {
namespace {

using Bytes = std::vector<uint8_t>;

template <class Op, class T, class Reference>
void CheckExact(const VectorKernels& k, const SpecialPairs<T>& pairs,
                Reference reference) {
  INFO(Op::kSignature.name);
  const auto got = Values<Op>(k, pairs.a, pairs.b);
  auto want = got;
  for (size_t i = 0; i < want.size(); ++i) {
    want[i] = reference(pairs.a[i], pairs.b[i]);
  }
  CHECK(Same(got, want));
}

TEMPLATE_TEST_CASE("Arithmetic and comparisons are exact", "[kernels]", float,
                   double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  const SpecialPairs<T> p;
  CheckExact<formula::Add>(k, p, std::plus());
  CheckExact<formula::Sub>(k, p, std::minus());
  CheckExact<formula::Mul>(k, p, std::multiplies());
  CheckExact<formula::Div>(k, p, std::divides());
  CheckExact<formula::Equal>(k, p, std::equal_to());
  CheckExact<formula::NotEqual>(k, p, std::not_equal_to());
  CheckExact<formula::Less>(k, p, std::less());
  CheckExact<formula::LessEqual>(k, p, std::less_equal());
  CheckExact<formula::IsNan>(k, p, [](T a, T) { return std::isnan(a); });
  CheckExact<formula::Neg>(k, p, [](T a, T) { return -a; });
  CheckExact<formula::Abs>(k, p, [](T a, T) { return std::abs(a); });
  CheckExact<formula::Square>(k, p, [](T a, T) { return a * a; });
  CheckExact<formula::Sqrt>(k, p, [](T a, T) { return std::sqrt(a); });
  CheckExact<formula::Relu>(k, p, [](T a, T) { return a < 0 ? 0 : a; });
  CheckExact<formula::Sign>(
      k, p, [](T a, T) { return std::isnan(a) ? a : (a > 0) - (a < 0); });
  CheckExact<formula::ChainMul>(
      k, p, [](T a, T b) { return a == 0 || b == 0 ? 0 : a * b; });
  CheckExact<formula::Maximum>(k, p, [](T a, T b) {
    return std::isunordered(a, b) ? kNan<T> : std::max(a, b);
  });
  CheckExact<formula::Minimum>(k, p, [](T a, T b) {
    return std::isunordered(a, b) ? kNan<T> : std::min(a, b);
  });

  using V = std::vector<T>;
  constexpr T kN = kNan<T>;
  CHECK(Same(
      Values<formula::Clamp>(k, V{-1, 1, 3, 1, kN, 1, 1},
                             V{0, 0, 0, 5, 0, kN, 0}, V{2, 2, 2, 2, 2, 2, kN}),
      V{0, 1, 2, 2, kN, kN, kN}));
}

TEMPLATE_TEST_CASE("Integer arithmetic wraps", "[kernels]", int32_t, int64_t) {
  using V = std::vector<TestType>;
  TAPEFLOW_FOR_EACH_ISA();
  constexpr TestType kMin = std::numeric_limits<TestType>::min();
  constexpr TestType kMax = std::numeric_limits<TestType>::max();
  const V a = {kMax, kMin, -3, 0};
  const V b = {2, 1, -3, -1};
  CHECK(Values<formula::Add>(k, a, b) == V{kMin + 1, kMin + 1, -6, -1});
  CHECK(Values<formula::Sub>(k, a, b) == V{kMax - 2, kMax, 0, 1});
  CHECK(Values<formula::Mul>(k, a, b) == V{-2, kMin, 9, 0});
  CHECK(Values<formula::Neg>(k, a) == V{-kMax, kMin, 3, 0});
  CHECK(Values<formula::Abs>(k, a) == V{kMax, kMin, 3, 0});
  CHECK(Values<formula::Sign>(k, a) == V{1, -1, -1, 0});
  CHECK(Values<formula::Relu>(k, a) == V{kMax, 0, 0, 0});
  CHECK(Values<formula::Minimum>(k, a, b) == V{2, kMin, -3, -1});
  CHECK(Values<formula::Less>(k, a, b) == Bytes{0, 1, 0, 0});
  CHECK(Values<formula::NotEqual>(k, a, b) == Bytes{1, 1, 0, 1});
}

TEST_CASE("Bytes wrap and bools follow logic", "[kernels]") {
  TAPEFLOW_FOR_EACH_ISA();
  CHECK(Values<formula::Square>(k, Bytes{16, 255}) == Bytes{0, 1});
  CHECK(Values<formula::Sign>(k, Bytes{0, 255}) == Bytes{0, 1});
  const auto logic = [&](int op) {
    return Map<uint8_t>(k.elementwise[op][kSlot<bool>], Bytes{0, 0, 1, 1},
                        Bytes{0, 1, 0, 1});
  };
  CHECK(logic(kOpIndex<formula::LogicalAnd>) == Bytes{0, 0, 0, 1});
  CHECK(logic(kOpIndex<formula::LogicalOr>) == Bytes{0, 1, 1, 1});
  CHECK(logic(kOpIndex<formula::LogicalNot>) == Bytes{1, 1, 0, 0});
  CHECK(logic(kOpIndex<formula::Less>) == Bytes{0, 1, 0, 0});
}

// Runs two rows of each length, with each input in turn repeated along its row.
// Counts the elements that differ from the same element computed alone, and
// the bytes written past the end.
template <class T>
int CountLayoutFaults(MapLoop loop, int arity, size_t out_size) {
  constexpr int kLongest = 35;
  constexpr uint8_t kUntouched = 0xA5;
  static const std::vector<T> kData = [] {
    std::vector<T> values = Uniform<T>(3 * kLongest, 0, 3);
    for (size_t i = 0; i < values.size(); i += 3) values[i] = i % 4;
    return values;
  }();
  const T* const data = kData.data();
  int faults = 0;
  for (int n = 0; n <= kLongest; ++n) {
    MapInput inputs[4];
    for (int i = 0; i < arity; ++i) {
      inputs[i] = {data + 7 * i, n + i, i == n % (arity + 1) ? 0 : 1};
    }
    Bytes out(2 * n * out_size + 64, kUntouched);
    loop(2, n, inputs, out.data());
    faults += 64 - std::count(out.end() - 64, out.end(), kUntouched);
    for (int at = 0; at < 2 * n; ++at) {
      MapInput alone[4];
      for (int i = 0; i < arity; ++i) {
        alone[i] = {data + 7 * i + at / n * (n + i) + at % n * inputs[i].step,
                    0, 1};
      }
      T want;
      loop(1, 1, alone, &want);
      faults += std::memcmp(&want, &out[at * out_size], out_size) != 0;
    }
  }
  return faults;
}

TEMPLATE_TEST_CASE("An element does not depend on its position or the layout",
                   "[kernels]", uint8_t, int64_t, float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  std::vector<formula::Signature> signatures;
  formula::ElementwiseOps::ForEach(
      [&]<class Op>(Op) { signatures.push_back(Op::kSignature); });
  for (int op = 0; op < VectorKernels::kNumOps; ++op) {
    const formula::Signature& signature = signatures[op];
    INFO(signature.name);
    const MapLoop loop = k.elementwise[op][kSlot<T>];
    REQUIRE((loop != nullptr) ==
            (signature.domain == formula::Domain::kFloating
                 ? IsFloating(kDTypeOf<T>)
                 : signature.domain != formula::Domain::kBool));
    if (loop == nullptr) continue;
    // The costly ops share one loop, so those up to the first of three operands
    // stand for the rest.
    if (op > kOpIndex<formula::Lbeta> &&
        op < kOpIndex<formula::Erfcx> + formula::CostlyOps::kSize)
      continue;
    CHECK(CountLayoutFaults<T>(loop, signature.arity,
                               signature.is_predicate ? 1 : sizeof(T)) == 0);
    for (int i = 0; i < signature.arity; ++i) {
      if (const MapLoop partial = k.scale_by_partial[op][i][kSlot<T>]) {
        CHECK(CountLayoutFaults<T>(partial,
                                   1 + std::popcount(signature.reads[i]),
                                   sizeof(T)) == 0);
      }
    }
  }
}

TEMPLATE_TEST_CASE("Partials get what they read and obey the zero rule",
                   "[kernels]", float, double) {
  using T = TestType;
  using V = std::vector<T>;
  TAPEFLOW_FOR_EACH_ISA();
  const auto partial = [&](int op, int i) {
    return k.scale_by_partial[op][i][kSlot<T>];
  };
  CHECK(partial(kOpIndex<formula::Sub>, 1) == nullptr);
  CHECK(Map<T>(partial(kOpIndex<formula::Sqrt>, 0), V{0, 1, 3}, V{0, 0, 2}) ==
        V{0, kInf<T>, 0.75});
  CHECK(Map<T>(partial(kOpIndex<formula::Div>, 1), V{3}, V{2}, V{5}) ==
        V{-7.5});
  CHECK(Map<T>(partial(kOpIndex<formula::Relu>, 0), V{kInf<T>, 2, 2},
               V{0, 1, kNan<T>}) == V{0, 2, 2});
  CHECK(Map<T>(partial(kOpIndex<formula::Pow>, 0), V{1, 1, 1}, V{0, 0, -2},
               V{0, 1, 3}) == V{0, 1, 12});
  CHECK(Map<T>(partial(kOpIndex<formula::Maximum>, 1), V{4, 4, 4}, V{1, 2, 3},
               V{2, 2, 2}, V{2, 2, 3}) == V{4, 2, 0});
}

TEMPLATE_TEST_CASE("Where picks a branch", "[kernels]", int32_t, float,
                   double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  for (int n = 1; n < 40; ++n) {
    const Bytes condition = Uniform<uint8_t>(n, 0, 2, n);
    const std::vector<T> a = Uniform<T>(n, 1, 99);
    const T other = -1;
    std::vector<T> want = a;
    for (int i = 0; i < n; ++i) want[i] = condition[i] ? a[i] : other;
    std::vector<T> got = a;
    const MapInput inputs[] = {
        {condition.data(), 0, 1}, {got.data(), 0, 1}, {&other, 0, 0}};
    k.where[kSlot<T>](1, n, inputs, got.data());
    CHECK(got == want);
  }
}

TEMPLATE_TEST_CASE("Casts from floating dtypes truncate and saturate",
                   "[kernels]", float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  const auto& to = k.cast[kSlot<T>];
  const std::vector<T> x = {kNan<T>, -0.0,   -1.75,   2.75,
                            0x1p31,  0x1p63, -kInf<T>};
  CHECK(Map<uint8_t>(to[kSlot<bool>], x) == Bytes{1, 0, 1, 1, 1, 1, 1});
  CHECK(Map<uint8_t>(to[kSlot<uint8_t>], x) == Bytes{0, 0, 0, 2, 255, 255, 0});
  CHECK(Map<int32_t>(to[kSlot<int32_t>], x) ==
        std::vector<int32_t>{0, 0, -1, 2, INT32_MAX, INT32_MAX, INT32_MIN});
  CHECK(Map<int64_t>(to[kSlot<int64_t>], x) ==
        std::vector<int64_t>{0, 0, -1, 2, 1LL << 31, INT64_MAX, INT64_MIN});
}

TEMPLATE_TEST_CASE("Casts from integers follow C++", "[kernels]", uint8_t,
                   int32_t, float, double) {
  TAPEFLOW_FOR_EACH_ISA();
  const auto x = Uniform<int64_t>(77, -1e12, 1e12);
  const MapLoop cast = k.cast[kSlot<int64_t>][kSlot<TestType>];
  CHECK(Map<TestType>(cast, x) == std::vector<TestType>(x.begin(), x.end()));

  std::vector<TestType> want(40, static_cast<TestType>(x[0]));
  want.resize(80, static_cast<TestType>(x[3]));
  std::vector<TestType> got(80);
  const MapInput repeated = {x.data(), 3, 0};
  cast(2, 40, &repeated, got.data());
  CHECK(got == want);
}

TEMPLATE_TEST_CASE("Transpose honours both strides", "[kernels]", uint8_t,
                   int32_t, float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  for (const int rows : {1, 7, 16, 83}) {
    for (const int columns : {3, 21, 70}) {
      CAPTURE(rows, columns);
      const auto in = Uniform<T>(columns * (rows + 2) - 2, 1, 255);
      std::vector<T> got(rows * (columns + 1));
      std::vector<T> want = got;
      for (int r = 0; r < rows; ++r) {
        for (int c = 0; c < columns; ++c) {
          want[r * (columns + 1) + c] = in[c * (rows + 2) + r];
        }
      }
      k.transpose[kSlot<T>](rows, columns, in.data(), rows + 2, got.data(),
                            columns + 1);
      CHECK(Same(got, want));
    }
  }
}

TEMPLATE_TEST_CASE("Adam follows its formula", "[kernels]", float, double) {
  using T = TestType;
  TAPEFLOW_FOR_EACH_ISA();
  constexpr int kSize = 37;
  const auto g = Uniform<T>(kSize, 1, 2, 1);
  const auto w0 = Uniform<T>(kSize, 1, 2, 2);
  const auto m0 = Uniform<T>(kSize, 1, 2, 3);
  const auto v0 = Uniform<T>(kSize, 1, 2, 4);
  auto w = w0;
  auto m = m0;
  auto v = v0;
  k.adam[kSlot<T>](kSize, {0.5, 0.75, 0.875, 0.125, 3, 0.25}, g.data(),
                   w.data(), m.data(), v.data());
  for (int i = 0; i < kSize; ++i) {
    const long double mean = 0.5L * m0[i] + 0.5L * g[i];
    const long double square = 0.75L * v0[i] + 0.25L * g[i] * g[i];
    const long double step = 0.125L * mean / (std::sqrt(square) * 3 + 0.25L);
    CHECK(std::max({Ulps(m[i], mean), Ulps(v[i], square),
                    Ulps(w[i], 0.875L * w0[i] - step)}) <= 3);
  }
}

}  // namespace
}  // namespace tapeflow::internal::cpu::testing::vector_kernels_test
