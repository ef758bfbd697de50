// Casts to and from float16 and bfloat16, on each instruction set and in fused
// loops, against the definition of the formats.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "src/backends/cpu/runtime/isa.h"
#include "src/core/host.h"
#include "src/core/narrow_float.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::narrow_cast_test {
namespace {

using Bits = std::vector<uint16_t>;
using TensorFunction = Callable<Tensor(const Tensor&)>;

struct Format {
  int bias() const { return (1 << (14 - digits)) - 1; }
  int infinity() const { return (2 * bias() + 1) << digits; }

  // The bits of ∞ give the power of two that would follow the largest number.
  double Magnitude(int bits) const {
    const int exponent = bits >> digits;
    const int fraction = bits % (1 << digits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias() - digits)
                         : std::ldexp(fraction + (1 << digits),
                                      exponent - bias() - digits);
  }

  double Value(int bits) const {
    const int size = bits & 0x7FFF;
    const double value = size > infinity()    ? NAN
                         : size == infinity() ? INFINITY
                                              : Magnitude(size);
    return size == bits ? value : -value;
  }

  DType dtype;
  int digits;  // Of the fraction.
};

constexpr Format kFormats[] = {{DType::kFloat16, 10}, {DType::kBFloat16, 7}};

Tensor FromBits(DType dtype, const Bits& bits) {
  return internal::FromMemory("Test", {dtype, {std::ssize(bits)}}, bits.data());
}

Bits BitsOf(const Tensor& x) {
  Bits bits(x.size());
  internal::ToMemory(x, bits.data());
  return bits;
}

// Each tie between two narrow numbers and its neighbours in T, of both signs,
// with the bits that they round to.
template <class T>
struct Ties {
  explicit Ties(Format format) {
    const auto add = [&](T value, int bits) {
      values.insert(values.end(), {value, -value});
      expected.push_back(static_cast<uint16_t>(bits));
      expected.push_back(static_cast<uint16_t>(bits | 0x8000));
    };
    for (int low = 0; low < format.infinity(); ++low) {
      const auto tie = static_cast<T>(
          (format.Magnitude(low) + format.Magnitude(low + 1)) / 2);
      add(std::nextafter(tie, T{0}), low);
      add(tie, low + low % 2);
      add(std::nextafter(tie, T{INFINITY}), low + 1);
    }
    add(0, 0);
    add(std::numeric_limits<T>::denorm_min(), 0);
    add(std::numeric_limits<T>::max(), format.infinity());
    add(INFINITY, format.infinity());
  }

  std::vector<T> values;
  Bits expected;
};

void OnEachIsa(const Callable<void()>& test) {
  const CpuSettingsGuard guard;
  for (const std::string& isa : internal::cpu::SupportedIsas()) {
    CAPTURE(isa);
    internal::cpu::UseIsa(isa);
    test();
  }
}

// The sign is taken off and put back, to make a region that is worth fusing.
Tensor FusedCast(const Tensor& x, DType dtype) {
  return Trace(TensorFunction(
      [=](const Tensor& y) { return Cast(CopySign(Abs(y), y), dtype); }))(x);
}

TEST_CASE("Every narrow number widens exactly", "[narrow][kernels]") {
  for (const Format format : kFormats) {
    CAPTURE(format.dtype);
    Bits all;
    std::vector<double> expected;
    for (int bits = 0; bits < 1 << 16; ++bits) {
      all.push_back(static_cast<uint16_t>(bits));
      expected.push_back(format.Value(bits));
    }
    const Tensor x = FromBits(format.dtype, all);
    const auto is_exact = HasValues(expected, 0);
    CHECK_THAT(Constant(x.ToVector<float>()), is_exact);
    OnEachIsa([&] {
      CHECK_THAT(Cast(x, DType::kFloat32), is_exact);
      CHECK_THAT(FusedCast(x, DType::kFloat32), is_exact);
      CHECK(Sum(SignBit(x) && !IsNan(x)).item<int64_t>() ==
            format.infinity() + 1);
    });
  }
}

TEST_CASE("Casts round to the nearest narrow number, once",
          "[narrow][kernels]") {
  for (const Format format : kFormats) {
    CAPTURE(format.dtype);
    const Ties<float> floats(format);
    const Ties<double> doubles(format);
    const Tensor x = Constant(floats.values);
    // These NaNs have the least and the most payload.
    const std::vector<uint32_t> nans = {0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF};
    const Tensor nan =
        internal::FromMemory("Test", {DType::kFloat32, {3}}, nans.data());
    OnEachIsa([&] {
      CHECK((BitsOf(Cast(x, format.dtype)) == floats.expected));
      CHECK((BitsOf(FusedCast(x, format.dtype)) == floats.expected));
      CHECK((BitsOf(Cast(Constant(doubles.values), format.dtype)) ==
             doubles.expected));
      CHECK(All(IsNan(Cast(nan, format.dtype))).item<bool>());
      CHECK(All(IsNan(FusedCast(nan, format.dtype))).item<bool>());
    });
    Bits one_by_one;
    for (const double value : doubles.values) {
      const auto odd = static_cast<float>(internal::RoundedToOdd(value));
      one_by_one.push_back(
          format.dtype == DType::kFloat16
              ? internal::Narrowed<internal::Float16Element>(odd).bits
              : internal::Narrowed<internal::BFloat16Element>(odd).bits);
    }
    CHECK((one_by_one == doubles.expected));
  }
}

TEST_CASE("Integers and C++ numbers round once too", "[narrow][kernels]") {
  // By way of float32 or float64, the first would become a tie and go down.
  constexpr int64_t kTie = (int64_t{1} << 62) + (int64_t{1} << 54);
  const Tensor large = Constant<int64_t>({kTie + 1, kTie, -kTie - 1, -kTie});
  constexpr double kUp = 0x1p62 + 0x1p55;
  CHECK_THAT(Cast(large, DType::kBFloat16),
             HasValues({kUp, 0x1p62, -kUp, -0x1p62}, 0));
  CHECK(Full({}, kTie + 1, DType::kBFloat16).item<float>() == kUp);
  CHECK(Full({}, 1 + 0x1p-11 + 0x1p-40, DType::kFloat16).item<float>() ==
        1 + 0x1p-10);
  CHECK_THAT(Cast(Constant<int32_t>({(1 << 30) + (1 << 22) + 1, -3}),
                  DType::kBFloat16),
             HasValues({0x1p30 + 0x1p23, -3}, 0));

  const Tensor x = Cast(Vec({-2.75, 0, 200.5}), DType::kFloat16);
  CHECK_THAT(Cast(x, DType::kInt32), HasValues({-2, 0, 200}));
  CHECK_THAT(Cast(Cast(x, DType::kBool), x.dtype()), HasValues({1, 0, 1}));
  CHECK_THAT(Cast(x, DType::kBFloat16), HasValues({-2.75, 0, 200}));
  CHECK_REFUSED(Cast(x / x, DType::kInt64), "Cast", "nan");
}

TEST_CASE("Fused loops take narrow rows of any length and layout",
          "[narrow][kernels]") {
  const TensorFunction f = [](const Tensor& x) {
    const int64_t n = x.shape()[1];
    const Tensor joined = Concat({Slice(x, 1, 1, n), Slice(x, 1, 0, 1)}, 1);
    const Tensor across = Transpose(Reshape(x, {n, -1}));
    const Tensor y = Where(x > 0, joined * across, 0.1) + Slice(x, 1, 0, 1);
    return Transpose(y / 3) - Max(Abs(y), {1});
  };
  OnEachIsa([&] {
    for (const Format format : kFormats)
      for (const int64_t n : {3, 4, 8, 13, 16, 27, 70}) {
        const DType dtype = format.dtype;
        CAPTURE(n, dtype);
        // One element is NaN.
        const Tensor counts = Reshape(Arange(11.0 * n), {11, n});
        const Tensor x = Cast(Sin(counts) * counts / counts, dtype);
        CHECK_THAT(Trace(f)(x), IsCloseTo(f(x), 0));
      }
  });
}

}  // namespace
}  // namespace tapeflow::testing::narrow_cast_test
