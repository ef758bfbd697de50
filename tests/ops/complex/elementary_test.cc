// The elementary functions of complex tensors, beside those of <complex>.

#include <cmath>
#include <complex>
#include <limits>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/complex/complex_testing.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::complex_elementary_test {
namespace {

using Number = std::complex<double>;
using Wide = std::complex<long double>;

constexpr double kInf = std::numeric_limits<double>::infinity();

struct Function {
  const char* name;
  Tensor (*ours)(const Tensor&);
  Wide (*value)(Wide);
  Wide (*slope)(Wide);
};

constexpr long double kOne = 1;
constexpr Wide kI = {0, 1};
Wide Root(Wide z) { return std::sqrt(z); }
// 1 - z, with the sign of a zero imaginary part reversed too.
Wide OneMinus(Wide z) { return {1 - z.real(), -z.imag()}; }
Wide TimesI(Wide z) { return {-z.imag(), z.real()}; }
Wide AsinSlope(Wide z) { return kOne / (Root(OneMinus(z)) * Root(z + kOne)); }

#define FUNCTION(Name, value, slope)                                           \
  Function {                                                                   \
    #Name, [](const Tensor& z) { return Name; },                               \
        [](Wide z) { return Wide(value); }, [](Wide z) { return Wide(slope); } \
  }

std::vector<Function> Functions() {
  return {
      FUNCTION(Exp(z), exp(z), exp(z)),
      FUNCTION(Expm1(z), 2.0L * sinh(z / 2.0L) * exp(z / 2.0L), exp(z)),
      FUNCTION(Exp2(z), exp(z * logl(2)), exp(z * logl(2)) * logl(2)),
      FUNCTION(Log(z), log(z), kOne / z),
      FUNCTION(Log2(z), log(z) / logl(2), kOne / z / logl(2)),
      FUNCTION(Log10(z), log10(z), kOne / z / logl(10)),
      FUNCTION(Log1p(z),
               abs(z) < 0.1 ? 2.0L * atanh(z / (z + 2.0L)) : log(z + kOne),
               kOne / (z + kOne)),
      FUNCTION(Sqrt(z), sqrt(z), 0.5L / sqrt(z)),
      FUNCTION(Rsqrt(z), kOne / sqrt(z), -0.5L / (z * sqrt(z))),
      FUNCTION(Reciprocal(z), kOne / z, -kOne / (z * z)),
      FUNCTION(Square(z), z * z, 2.0L * z),
      FUNCTION(Pow(z, 3), z * z * z, 3.0L * z * z),
      FUNCTION(Pow(z, -2), kOne / (z * z), -2.0L / (z * z * z)),
      FUNCTION(Pow(z, Number(1.5, -0.5)), pow(z, Wide(1.5, -0.5)),
               Wide(1.5, -0.5) * pow(z, Wide(0.5, -0.5))),
      FUNCTION(Pow(2.0, z), exp(z * logl(2)), exp(z * logl(2)) * logl(2)),
      FUNCTION(Sin(z), sin(z), cos(z)),
      FUNCTION(Cos(z), cos(z), -sin(z)),
      FUNCTION(Tan(z), tan(z), kOne / (cos(z) * cos(z))),
      FUNCTION(Sinh(z), sinh(z), cosh(z)),
      FUNCTION(Cosh(z), cosh(z), sinh(z)),
      FUNCTION(Tanh(z), tanh(z), kOne / (cosh(z) * cosh(z))),
      FUNCTION(Sigmoid(z), kOne / (kOne + exp(-z)),
               kOne / (2.0L + 2.0L * cosh(z))),
      FUNCTION(Asin(z), asin(z), AsinSlope(z)),
      FUNCTION(Acos(z), acos(z), -AsinSlope(z)),
      FUNCTION(Atan(z), atan(z), kOne / ((z + kI) * (z - kI))),
      FUNCTION(Asinh(z), asinh(z), AsinSlope(TimesI(z))),
      FUNCTION(Acosh(z), acosh(z), kOne / (Root(z - kOne) * Root(z + kOne))),
      FUNCTION(Atanh(z), atanh(z), kOne / ((kOne - z) * (kOne + z))),
  };
}
#undef FUNCTION

// Every pair of these, with either sign.
std::vector<Number> Grid(const std::vector<double>& sizes) {
  std::vector<Number> grid;
  for (const double x : sizes) {
    for (const double y : sizes)
      grid.insert(grid.end(), {{x, y}, {-x, y}, {x, -y}, {-x, -y}});
  }
  return grid;
}

bool IsFiniteNumber(Number z) { return std::isfinite(std::abs(z)); }

// The slope of a holomorphic function, in either mode.
std::vector<Number> Slopes(Tensor (*f)(const Tensor&), const Tensor& z,
                           bool forward) {
  const Tensor ones = OnesLike(z);
  return (forward ? Jvp(f, z, ones).second : Conj(Vjp(f, z).second(ones)))
      .ToVector<Number>();
}

TEST_CASE("Complex functions have the values of <complex>", "[complex]") {
  const std::vector<Number> grid =
      Grid({0, 1e-100, 1e-9, 0.3, 1 - 1e-9, 1, 1 + 1e-9, 1.7, 25, 1e4, 1e100});
  for (const Function& f : Functions()) {
    const std::vector<Number> ours = f.ours(Constant(grid)).ToVector<Number>();
    int wrong = 0;
    for (size_t i = 0; i < grid.size(); ++i) {
      const Number expected(f.value(grid[i]));
      // These magnify the rounding of their exponent.
      const bool is_power = f.name[0] == 'P' || f.name[3] == '2';
      if (is_power && std::abs(grid[i]) > 100) continue;
      if (!IsFiniteNumber(expected) ||
          std::abs(ours[i] - expected) <=
              (is_power ? 2e-13 : 4e-15) * std::abs(expected))
        continue;
      if (++wrong < 3)
        UNSCOPED_INFO(grid[i] << ": " << ours[i] << " for " << expected);
    }
    INFO(f.name);
    CHECK(wrong == 0);
  }
}

TEST_CASE("Complex functions have their slopes, on the axes and cuts too",
          "[complex]") {
  const std::vector<Number> grid = Grid({0, 1e-6, 0.3, 1, 1.7, 4});
  for (const Function& f : Functions()) {
    for (const bool forward : {false, true}) {
      const std::vector<Number> ours = Slopes(f.ours, Constant(grid), forward);
      int wrong = 0;
      for (size_t i = 0; i < grid.size(); ++i) {
        const Number expected(f.slope(grid[i]));
        // Where there is no slope, none may be made up.
        if (IsFiniteNumber(expected) ? std::abs(ours[i] - expected) <=
                                           1e-10 * std::abs(expected) + 1e-15
                                     : !IsFiniteNumber(ours[i]))
          continue;
        if (++wrong < 3)
          UNSCOPED_INFO(grid[i] << ": " << ours[i] << " for " << expected);
      }
      CAPTURE(f.name, forward);
      CHECK(wrong == 0);
    }
  }
}

TEST_CASE("Complex functions have second derivatives", "[complex]") {
  const Tensor z =
      Constant<Number>({{0, 0.6}, {0.5, 0.1}, {-0.4, 1.3}, {2, -2}});
  for (const Function& f : Functions()) {
    INFO(f.name);
    const CheckReport report = CheckGradients(f.ours, z, {.order = 2});
    INFO(report);
    CHECK(report.ok());
  }
}

TEST_CASE("Complex division and powers at the ends of the range", "[complex]") {
  const auto at = [](double re, double im) { return Scalar(Number(re, im)); };
  CHECK((at(1e300, 1e300) / at(1e300, -1e300)).item<Number>() == Number(0, 1));
  CHECK((at(1e-300, 0) / at(0, 1e-300)).item<Number>() == Number(0, -1));
  CHECK((1 / at(kInf, 2)).item<Number>() == Number(0, 0));
  CHECK((at(1, -1) / at(0, 0)).item<Number>() == Number(kInf, -kInf));
  CHECK((at(kInf, 1) * 2).item<Number>() == Number(kInf, 2));
  CHECK(Exp(at(1000, 0)).item<Number>() == Number(kInf, 0));
  CHECK_THAT(Abs(at(3e300, 4e300)), HasValues({5e300}));
  CHECK(Pow(at(0, 1), 2).item<Number>() == Number(-1, 0));

  const Tensor exponents = Cast(Vec({0, 1, 2, 2.5}), DType::kComplex128);
  const auto powers = [&](const Tensor& z) { return Pow(z, exponents); };
  const auto [values, slopes] = Jvp(powers, at(0, 0), at(0, 1));
  CHECK_THAT(SideBySide(values), HasValues({1, 0, 0, 0, 0, 0, 0, 0}));
  CHECK_THAT(SideBySide(slopes), HasValues({0, 0, 0, 1, 0, 0, 0, 0}));
}

TEST_CASE("Complex functions hold where |z| is out of range", "[complex]") {
  const auto check = [](const Tensor& ours, Wide wide) {
    const Number expected(wide);
    CAPTURE(ours, expected);
    CHECK(std::abs(ours.item<Number>() - expected) <=
          1e-15 * std::abs(expected));
  };
  for (const Number z : {Number(1.5e308, -1.6e308), Number(-5e-324, 0),
                         Number(1.5e-323, 1e-323)}) {
    check(Sqrt(Scalar(z)), std::sqrt(Wide(z)));
    check(Log(Scalar(z)), std::log(Wide(z)));
    check(Sign(Scalar(z)), Wide(z) / std::abs(Wide(z)));
  }
  check(1e308 / Scalar(Number(1e308, 1e308)), {0.5, -0.5});
  check(Atan(Scalar(Number(kInf, 0))), std::acos(0.0L));
  check(Atan(Scalar(Number(-1.5e308, 1))), -std::acos(0.0L));
  const Tensor narrow = Scalar(std::complex<float>(3e38F, 3e38F));
  CHECK_THAT(Abs(Sign(narrow)), HasValues({1}, 1e-6));
  CHECK(IsNan(Exp(Scalar(Number(-1000, NAN)))).item<bool>());
  CHECK(IsNan(Pow(Scalar(Number(0, 0)), Number(1, NAN))).item<bool>());
}

TEST_CASE("Complex slopes keep their digits where they are tiny", "[complex]") {
  const Number z(-40, 1);
  const auto check = [&](Tensor (*f)(const Tensor&), Number expected) {
    for (const bool forward : {false, true})
      CHECK(std::abs(Slopes(f, Scalar(z), forward)[0] / expected - 1.0) <
            1e-13);
  };
  check([](const Tensor& x) { return Expm1(x); }, std::exp(z));
  check([](const Tensor& x) { return Tanh(x); }, std::pow(std::cosh(z), -2));
}

TEST_CASE("An infinite part of a tangent does not excuse the other",
          "[complex]") {
  const auto parabola = CustomGradient([](const Tensor& z) {
    const Tensor x = RealPart(z);
    return std::pair(MakeComplex(x, x * x), [=](const Tensor& g) {
      return MakeComplex(RealPart(g) + 2 * x * ImagPart(g), 0);
    });
  });
  // This is √x + ix, and a slope of 0 meets the root's on the way to the x.
  const auto f = [&](const Tensor& x) {
    return parabola(MakeComplex(Sqrt(x), 0));
  };
  const auto slope = Jvp(f, Scalar(0.0), Scalar(1.0)).second.item<Number>();
  CHECK(slope.real() == kInf);
  CHECK(std::isnan(slope.imag()));
}

TEST_CASE("A mask hides a complex branch point", "[complex]") {
  const auto loss = [](const Tensor& z) {
    return Sum(RealPart(Where(z == 0, z, Log(z) + Sqrt(z))));
  };
  const Tensor z = Constant<Number>({0, 4});
  CHECK_THAT(SideBySide(Grad(loss)(z)), HasValues({1, 0, 0.5, 0}));
  CHECK_THAT(SideBySide(Trace(Grad(loss))(z)), HasValues({1, 0, 0.5, 0}));
  // The square's slope happens to be 0 there, which hides nothing.
  const auto squared = [](const Tensor& x) {
    return RealPart(Square(MakeComplex(0, Sqrt(x))));
  };
  CHECK(std::isnan(Grad(squared)(Scalar(0.0)).item<double>()));
}

}  // namespace
}  // namespace tapeflow::testing::complex_elementary_test
