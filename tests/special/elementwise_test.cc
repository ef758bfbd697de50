// Every elementwise op is the same on tensors, on doubles, on active scalars
// and in traced scalar code.

#include <algorithm>
#include <cmath>
#include <complex>
#include <string>
#include <vector>

#include "src/ops/math/elementwise_def.h"
#include "tapeflow/special.h"
#include "tapeflow/tapeflow.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::special_elementwise_test {
namespace {

using scalar_testing::ExpectNear;
using scalar_testing::kInf;
using scalar_testing::kNan;
using scalar_testing::Numbers;

template <class T>
struct Form {
  T (*call)(const T&, const T&, const T&);
};

// One type for all ops, so that the transforms are compiled once.
struct Row : Form<Tensor>, Form<double>, Form<Real>, Form<Symbol> {
  template <class F>
  Row(const char* op, F f)
      : Form<Tensor>{f},
        Form<double>{f},
        Form<Real>{f},
        Form<Symbol>{f},
        name(op) {}

  template <class T>
  T operator()(const std::vector<T>& x) const {
    return Form<T>::call(x[0], x[1], x[2]);
  }

  std::string name;
};

#define ROW(Name, ...)                                     \
  Row(#Name,                                               \
      []<class T>(const T& a, [[maybe_unused]] const T& b, \
                  [[maybe_unused]] const T& c) -> T { return __VA_ARGS__; })
#define UNARY(Name) ROW(Name, Name(a))
#define BINARY(Name) ROW(Name, Name(a, b))
#define TEST(Name, ...) ROW(Name, Where(Name(__VA_ARGS__), b, c))
std::vector<Row> Rows() {
  // clang-format off
  return {
      UNARY(Neg), UNARY(Square), UNARY(Sqrt), UNARY(Rsqrt), UNARY(Cbrt),
      UNARY(Reciprocal), UNARY(Exp), UNARY(Exp2), UNARY(Expm1), UNARY(Log),
      UNARY(Log2), UNARY(Log10), UNARY(Log1p), UNARY(Sin), UNARY(Cos),
      UNARY(Tan), UNARY(Asin), UNARY(Acos), UNARY(Atan), UNARY(Sinh),
      UNARY(Cosh), UNARY(Tanh), UNARY(Asinh), UNARY(Acosh), UNARY(Atanh),
      UNARY(Sigmoid), UNARY(LogSigmoid), UNARY(Softplus), UNARY(Silu),
      UNARY(Relu), UNARY(Gelu), UNARY(Abs), UNARY(Sign), UNARY(Floor),
      UNARY(Ceil), UNARY(Trunc), UNARY(Round), UNARY(RoundHalfAway), UNARY(Erf),
      UNARY(Erfc), UNARY(Erfcx), UNARY(InverseErf), UNARY(NormalCdf),
      UNARY(LogNormalCdf), UNARY(InverseNormalCdf), UNARY(Tgamma),
      UNARY(Lgamma), UNARY(Digamma), UNARY(Sinc), UNARY(StopGradient),
      BINARY(Add), BINARY(Sub), BINARY(Mul), BINARY(Div), BINARY(ChainMul),
      BINARY(Pow), BINARY(Hypot), BINARY(Atan2), BINARY(LogAddExp),
      BINARY(LeakyRelu), BINARY(Maximum), BINARY(Minimum), BINARY(Fmax),
      BINARY(Fmin), BINARY(Fdim), BINARY(CopySign), BINARY(Ldexp),
      BINARY(FloorDiv), BINARY(Mod), BINARY(Fmod), BINARY(Remainder),
      BINARY(Lbeta), BINARY(GammaP), BINARY(GammaQ), BINARY(LogGammaP),
      BINARY(LogGammaQ), BINARY(BesselI), BINARY(BesselJ), BINARY(BesselK),
      BINARY(BesselY), BINARY(ScaledBesselI), BINARY(ScaledBesselK),
      BINARY(LogBesselI), BINARY(LogBesselK),
      ROW(Fma, Fma(a, b, c)), ROW(Clamp, Clamp(a, b, c)),
      ROW(BetaInc, BetaInc(a, b, c)), ROW(LogBetaInc, LogBetaInc(a, b, c)),
      ROW(Polygamma, Polygamma(2, a)),
      ROW(GeluTanh, Gelu(a, {.approximate = true})),
      ROW(LeakyRelu, LeakyRelu(a)),
      UNARY(RealPart), UNARY(ImagPart), UNARY(Conj), UNARY(Angle),
      ROW(RealPart, RealPart(FromPolar(a, c))),
      ROW(ImagPart, ImagPart(FromPolar(2, a))),
      ROW(Angle, Angle(Conj(MakeComplex(a, b)))),
      ROW(Abs, Abs(MakeComplex(a, b))),
      TEST(Equal, a, b), TEST(NotEqual, a, b), TEST(Less, a, b),
      TEST(LessEqual, a, b), TEST(Greater, a, b), TEST(GreaterEqual, a, b),
      TEST(IsNan, a), TEST(IsInf, a), TEST(IsFinite, a), TEST(SignBit, a),
      TEST(LogicalAnd, a < b, b < c), TEST(LogicalOr, a < b, b < c),
      TEST(LogicalXor, a < b, b < c), TEST(LogicalNot, a < b),
  };
  // clang-format on
}
#undef TEST
#undef BINARY
#undef UNARY
#undef ROW

std::vector<Tensor> ScalarsOf(const Numbers& x) {
  return {Scalar(x[0]), Scalar(x[1]), Scalar(x[2])};
}

TEST_CASE("No elementwise op lacks a form for scalars", "[special]") {
  const std::vector<Row> rows = Rows();
  for (const internal::ElementwiseDef& op : internal::kElementwiseDefs) {
    const std::string name = op.name;
    // These are derivatives, which have no function.
    if (name.find("BetaIncBy") != std::string::npos) continue;
    INFO(name);
    CHECK(std::ranges::count(rows, name, &Row::name) > 0);
  }
}

TEST_CASE("Elementwise ops on scalars agree with those on tensors",
          "[special]") {
  const std::vector<Numbers> points = {
      {0.3, 1.7, 0.6}, {2.5, 2.5, 0.25}, {-1.25, 3, 4},
      {0, 2, 1},       {-30, 0.5, 0.5},  {1e-300, 1, 0.5},
      {kInf, 2, 3},    {-kInf, 1, 3},    {kNan, 1, 0.5}};
  for (const Row& row : Rows()) {
    const auto traced = Trace(row);
    const auto traced_gradient = Trace(Grad(row));
    INFO(row.name);
    // It throws unless the function was compiled.
    CHECK_NOTHROW(traced_gradient.GraphFor(points[0]));
    for (const Numbers& x : points) {
      CAPTURE(x);
      const auto [y, slopes] = ValueAndGrad(row)(ScalarsOf(x));
      const auto [value, gradient] = ValueAndGrad(row)(x);
      ExpectNear({row(x), value, traced(x)}, Numbers(3, y.item<double>()));
      if (!std::isfinite(value) || !std::isfinite(x[0])) continue;
      ExpectNear(gradient, Values(Stack(slopes)), {1e-12, 1e-15});
      ExpectNear(traced_gradient(x), gradient, {1e-12, 1e-15});
    }
  }
}

TEST_CASE("Elementwise ops on scalars refuse what tensors do", "[special]") {
  CHECK_REFUSED(Polygamma(-1, 2.0), "Polygamma", "from 0 to 1000, got -1");
  CHECK_REFUSED(Clamp(Real(1), 2, 0), "Clamp", "must not be above");
}

TEST_CASE("Special functions take numbers beside tensors", "[special]") {
  const Tensor x = Constant<float>({0.25F, 0.5F});
  CHECK(BesselK(2, x).dtype() == DType::kFloat32);
  CHECK_THAT(BesselK(2, x),
             HasValues({BesselK(2, 0.25), BesselK(2, 0.5)}, 1e-7));
  CHECK_THAT(BetaInc(1, 2.0, x), HasValues({0.4375, 0.75}, 1e-7));
  CHECK_REFUSED(GammaP(2, Arange(3)), "GammaP", "float");
  CHECK_REFUSED(
      ExportC(Trace([](const Tensor& t) { return BesselJ(0, t); }).GraphFor(x)),
      "ExportC", "BesselJ");
}

TEST_CASE("The parts of a complex number", "[special]") {
  const std::complex<float> z(-3, 4);
  ExpectNear({RealPart(z), ImagPart(z), Abs(z), Angle(z), ImagPart(Conj(z))},
             {-3, 4, 5, std::atan2(4, -3), -4});
  const auto at_origin = [](const auto& t) { return Angle(MakeComplex(t, 0)); };
  CHECK(Grad(at_origin)(0.0) == 0);
}

// Each of these starts as √t or as t log t, so the slope of its square at 0 is
// 0 times ∞.
TEST_CASE("A derivative has singular points of its own", "[special][edge]") {
  const auto is_nan_everywhere = [](auto f) {
    const auto slope = Grad([=](const auto& t) { return Square(f(t)); });
    return std::isnan(slope(0.0)) && std::isnan(Trace(slope)(0.0)) &&
           std::isnan(slope(Scalar(0.0)).template item<double>()) &&
           std::isnan(Trace(slope)(Scalar(0.0)).template item<double>());
  };
  CHECK(is_nan_everywhere([](const auto& t) { return BesselY(-0.5, t); }));
  CHECK(is_nan_everywhere(Grad([](const auto& t) { return BesselJ(1.5, t); })));
  const auto on_tensor = [](auto f) {
    return Grad([=](const Tensor& t) { return Square(f(t)); })(Scalar(0.0))
        .template item<double>();
  };
  const auto beta = [](double b) {
    return [=](const Tensor& t) { return BetaInc(3, b, 1 - t); };
  };
  CHECK(std::isnan(on_tensor(Grad(beta(1.5)))));
  CHECK(std::isnan(on_tensor(Grad(Grad(beta(2.5))))));
  CHECK(std::isnan(on_tensor([](const Tensor& t) {
    return Grad([&](const Tensor& a) { return GammaP(a, t); })(Scalar(1.0));
  })));
  // These start as t.
  CHECK(on_tensor(Grad(beta(2))) == 0);
  CHECK(on_tensor([](const Tensor& t) { return GammaP(1, t); }) == 0);
}

// Beyond its first, a derivative of BetaInc is another op on tensors, and is
// not compiled on scalars.
TEST_CASE("Third derivatives agree on scalars and tensors", "[special]") {
  const auto f = [](const auto& t) {
    return BetaInc(t, 2 * t, t / 4) + LogGammaQ(t, 3) + BesselY(t, t);
  };
  const auto third = Grad(Grad(Grad(f)));
  const auto second = Grad(Grad(f));
  const double expected = third(2.0);
  ExpectNear({(second(2.0001) - second(1.9999)) / 2e-4}, {expected}, {1e-6});
  ExpectNear({third(Scalar(2.0)).item<double>(),
              Trace(third)(Scalar(2.0)).item<double>(), Trace(second)(2.0)},
             {expected, expected, second(2.0)});
}

}  // namespace
}  // namespace tapeflow::testing::special_elementwise_test
