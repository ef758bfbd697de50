// Complex tensors in ops, transforms, optimizers and files.

#include <cmath>
#include <complex>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/complex/complex_testing.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::complex_test {
namespace {

using Number = std::complex<double>;
using Tensors = std::vector<Tensor>;
using Case = Tensor (*)(const Tensor& a, const Tensor& b);

Tensor Widened(const Tensor& x) { return Cast(x, DType::kComplex128); }

#define CASE(name, result) \
  {name, [](const Tensor& a, const Tensor& b) { return Widened(result); }}

Tensor MatrixFunction(const Tensor& a) {
  const auto [values, vectors] = Eigh(a);
  return MatMul(vectors * Widened(Exp(values)), Adjoint(vectors));
}

// As in tests/pytorch/make_complex_fixture.py.
const std::pair<const char*, Case> kCases[] = {
    CASE("arithmetic", (a * Conj(b) - Number(0, 2)) / (a + Slice(b, 0, 0, 1))),
    CASE("powers", Pow(a, b) + Pow(a, 3) + Sqrt(b) * Log(a)),
    CASE("circular", Sin(a) * Cos(b) + Tan(a) * Exp(b)),
    CASE("inverses", Asin(a) * Acosh(b) + Atan(a) * Atanh(b)),
    CASE("polar", FromPolar(Abs(a), Angle(b)) + Sign(a) * Widened(ImagPart(b))),
    CASE("reductions", Prod(a, {0}) + Mean(b, {1}) * Widened(Variance(a, {0}))),
    CASE("norms", Norm(a, {0}) + Norm(b, kAllAxes, {.order = 3})),
    CASE("cumulative", CumProd(a, 1) + CumSum(b, 0)),
    CASE("products",
         MatMul(a, b, {.transpose_b = true}) + Einsum("ii,jk->kj", {a, b})),
    CASE("solve", Solve(a, b) + Inverse(b)),
    CASE("triangular", TriangularSolve(a, b, {.transpose = true})),
    CASE("least_squares", LeastSquares(Slice(a, 1, 0, 2), b)),
    CASE("cholesky", Cholesky(MatMul(a, Adjoint(a))) * b),
    CASE("det", Det(a) * LogDet(b).sign + Widened(LogDet(a).log_abs)),
    CASE("eigh", MatMul(MatrixFunction(a), b)),
    CASE("matrix_exp", MatMul(MatrixExp(a), b)),
};
#undef CASE

Tensors Inputs() {
  return {ComplexWave(0.4, {3, 3}), ComplexWave(2.9, {3, 3})};
}

// The result, and the gradients of a weighted sum of it.
Tensors WithGradients(Case f, const Tensors& x) {
  const auto loss = [&](const Tensors& at) {
    const Tensor y = f(at[0], at[1]);
    return RealPart(Sum(ComplexWave(1, y.shape()) * y));
  };
  const Tensors gradients = Grad(loss)(x);
  return {f(x[0], x[1]), gradients[0], gradients[1]};
}

Tensor AllNumbers(const Tensors& tensors) {
  return Joined(MapTree(SideBySide, tensors));
}

TEST_CASE("Complex values and gradients agree with PyTorch", "[complex]") {
  for (const auto& [name, f] : kCases) {
    INFO(name);
    const auto all = [f = f](const Tensors& x) { return WithGradients(f, x); };
    const auto matches =
        HasValues(PyTorchValues("complex.txt", name), 1e-10, 1e-12);
    CHECK_THAT(AllNumbers(all(Inputs())), matches);
    CHECK_THAT(AllNumbers(Trace(all)(Inputs())), matches);
  }
}

TEST_CASE("Complex ops hold in each mode and order, and in Vmap", "[complex]") {
  for (const auto& [name, f] : kCases) {
    INFO(name);
    const auto of_pair = [f = f](const Tensors& x) { return f(x[0], x[1]); };
    const CheckReport report = CheckGradients(of_pair, Inputs(), {.order = 2});
    INFO(report);
    CHECK(report.ok());
    const Tensors x = Inputs();
    const Tensor mapped = Vmap(f)(Stack({x[0], x[1]}), Stack({x[1], x[0]}));
    CHECK(Distance(mapped, Stack({f(x[0], x[1]), f(x[1], x[0])})) < 1e-11);
  }
}

TEST_CASE("CheckGradients finds a rule that forgets to conjugate",
          "[complex]") {
  const auto square = [](bool conjugates) {
    return CustomGradient([=](const Tensor& z) {
      return std::pair(z * z, [=](const Tensor& g) {
        return 2 * g * (conjugates ? Conj(z) : z);
      });
    });
  };
  const Tensor z = ComplexWave(0, {3});
  CHECK(CheckGradients(square(true), z).ok());
  std::ostringstream text;
  text << CheckGradients(square(false), z);
  CHECK_THAT(text.str(),
             Catch::Matchers::Matches("[^]*(Real|Imag)Part\\(x\\)[^]*"));
}

TEST_CASE("The gradient by z is that by its two parts", "[complex]") {
  const Tensor z = Constant<Number>({{3, 4}});
  CHECK(Grad([](const Tensor& x) { return Sum(Abs(x)); })(z).item<Number>() ==
        Number(0.6, 0.8));
  CHECK(
      Grad([](const Tensor& x) { return SquaredNorm(x); })(z).item<Number>() ==
      Number(6, 8));
  CHECK_REFUSED(Grad([](const Tensor& x) { return Sum(x); })(z), "complex128",
                "RealPart");

  const auto wave = [](const Tensor& t) { return FromPolar(2, t); };
  CHECK(Jacobian(wave)(Scalar(0.0)).item<Number>() == Number(0, 2));
  CHECK(
      Jacobian(ImagPart, {.mode = JacobianMode::kForward})(z).item<Number>() ==
      Number(0, 1));
  CHECK_REFUSED(Jacobian(Conj)(z), "Jacobian", "conjugate");
}

TEST_CASE("Nothing drops an imaginary part, or orders complex numbers",
          "[complex]") {
  const Tensor z = ComplexWave(0, {2, 2});
  const Tensor x = Wave(0, {2, 2});
  CHECK_REFUSED(Cast(z, DType::kFloat64), "Cast", "imaginary part");
  CHECK_REFUSED(Cast(z, DType::kInt32), "Cast", "imaginary part");
  CHECK_REFUSED(z * x, "Mul", "complex128", "float64");
  CHECK_REFUSED(Concat({z, x}), "Concat", "complex128", "float64");
  CHECK_REFUSED(MatMul(x, z), "complex128", "float64");
  CHECK_REFUSED(Solve(x, z), "complex128", "float64");
  CHECK_REFUSED(z + Cast(z, DType::kComplex64), "Add", "complex64");
  CHECK_REFUSED(z / ComplexWave(0, {3}), "Div", "broadcast");
  CHECK_REFUSED(x * Number(0, 1), "complex number", "float64");
  CHECK_REFUSED(Pow(x, Number(2, 1)), "complex number", "float64");
  CHECK_REFUSED(MakeComplex(z, z), "MakeComplex", "complex128");
  CHECK_REFUSED(MakeComplex(Arange(2), 0), "MakeComplex", "int64");
  CHECK_REFUSED(Arange(Number(3, 1)), "Arange", "complex");
  CHECK_REFUSED(z < z, "Less", "needs real numbers");
  CHECK_REFUSED(Max(z), "Max", "needs real numbers");
  CHECK_REFUSED(Sort(z), "needs real numbers");
  CHECK_REFUSED(Relu(z), "Relu", "needs real numbers");
  CHECK_REFUSED(Softmax(z), "Softmax", "complex128");
  CHECK_REFUSED(Svd(z), "Svd", "needs real numbers");
  CHECK_REFUSED(z.ToVector<double>(), "float64", "complex128");
}

TEST_CASE("Complex tensors are made, moved about and shown", "[complex]") {
  const Tensor z =
      Constant<std::complex<float>>({{1, 2}, {3, -4}, {0, 0}, {5, 6}}, {2, 2});
  std::ostringstream text;
  text << Transpose(z);
  CHECK(text.str() ==
        "Tensor([[1+2i, 0+0i],\n        [3-4i, 5+6i]], shape=[2, 2], "
        "dtype=complex64)");
  CHECK(Full({2}, Number(1, 2)).ToVector<Number>() ==
        std::vector<Number>(2, {1, 2}));
  CHECK_THAT(SideBySide(Eye(2, z.dtype())),
             HasValues({1, 0, 0, 0, 0, 0, 1, 0}));
  CHECK_THAT(Cast(z, DType::kBool), HasValues({1, 1, 0, 1}));
  CHECK_THAT(SideBySide(Gather(Reshape(z, {4}), Constant<int64_t>({3, 0}))),
             HasValues({5, 6, 1, 2}));
  CHECK_THAT(SideBySide(Prod(Zeros({0}, z.dtype()))), HasValues({1, 0}));
  CHECK_THAT(SideBySide(Prod(z + 1)), HasValues({96, 96}));
  CHECK(MakeComplex(1, 2.0F).dtype() == DType::kComplex64);
  CHECK_THAT(StdDev(z), HasValues({std::sqrt(16.6875)}, 1e-6));
}

TEST_CASE("Threads may read one complex result at once", "[complex][threads]") {
  const Tensor z = 2 * ComplexWave(0, {1000});
  Tensor parts;
  std::thread other([&] { parts = SideBySide(z); });
  const Tensor elements = Constant(z.ToVector<Number>());
  other.join();
  CHECK_THAT(SideBySide(elements), IsCloseTo(parts, 0));
}

TEST_CASE("Complex Eigh and Det hold on hard matrices", "[complex]") {
  const auto check = [](const Tensor& a, double tolerance) {
    const auto [values, vectors] = Eigh(a);
    const Tensor eye = Eye(a.shape()[-1], a.dtype());
    CHECK(Distance(MatMul(Adjoint(vectors), vectors), eye) < tolerance);
    CHECK(Distance(MatMul(a, vectors), vectors * Cast(values, a.dtype())) <=
          tolerance * Values(Norm(a))[0]);
  };
  const Tensor b = ComplexWave(0, {70, 70});
  const Tensor column = Slice(b, 1, 0, 1);
  for (const Tensor& a :
       {b + Adjoint(b), 1e200 * (b + Adjoint(b)),
        MatMul(column, Adjoint(column)), Eye(4, b.dtype()), 0 * b})
    check(a, 1e-13);
  check(Cast(b + Adjoint(b), DType::kComplex64), 1e-5);
  CHECK(Eigh(Zeros({2, 0, 0}, b.dtype())).vectors.shape() == Shape({2, 0, 0}));

  const Tensor eye = Eye(3, b.dtype());
  const auto trace = [](const Tensor& a) { return Sum(Eigh(a).values); };
  CHECK(Distance(Grad(trace)(eye), eye) < 1e-15);
  const auto entry = [](const Tensor& a) {
    return Sum(RealPart(Eigh(a).vectors));
  };
  CHECK(Any(IsNan(Grad(entry)(eye))).item<bool>());

  const auto [sign, log_abs] = LogDet(Number(0, 1e200) * eye);
  CHECK_THAT(SideBySide(sign), HasValues({0, -1}, 1e-15, 1e-15));
  CHECK_THAT(log_abs, HasValues({600 * std::log(10.0)}));
  const Tensor singular = Ones({2, 2}, b.dtype());
  CHECK_THAT(SideBySide(LogDet(singular).sign), HasValues({0, 0}));
  CHECK_REFUSED(Solve(singular, singular), "Solve", "singular");
  CHECK_REFUSED(TriangularSolve(0 * singular, singular), "TriangularSolve",
                "zero");
}

TEST_CASE("Complex Det has its derivatives at every rank", "[complex]") {
  const auto triple_product = [](const Tensor& a) {
    const Tensors rows = Unstack(a);
    return Sum(rows[0] * Cross(rows[1], rows[2]));
  };
  const Tensor b = ComplexWave(0.7, {3, 3});
  // The gradient, and two derivatives of it.
  const auto derivatives = [&](Tensor (*det)(const Tensor&), const Tensor& a) {
    const auto first =
        Grad([=](const Tensor& x) { return RealPart(Number(1, 2) * det(x)); });
    const auto second = [&](const Tensor& x) {
      return Jvp(first, x, b).second;
    };
    return Stack({first(a), second(a), Vjp(second, a).second(b * b)});
  };
  // Rounding keeps the products from being exactly singular.
  for (const int64_t rank : {0, 1, 2, 3}) {
    const Tensor a =
        MatMul(ComplexWave(0, {3, rank}), ComplexWave(2, {rank, 3}));
    CAPTURE(rank);
    CHECK(Distance(derivatives(Det, a), derivatives(triple_product, a)) <
          1e-12);
  }
  const auto gradient = Grad([](const Tensor& a) { return RealPart(Det(a)); });
  CHECK_THAT(SideBySide(gradient(Ones({2, 2}, b.dtype()))),
             HasValues({1, 0, -1, 0, -1, 0, 1, 0}));
  const Tensor tiny = 1e-200 * Eye(2, b.dtype());
  CHECK(Distance(gradient(tiny), tiny) < 1e-214);
  const Tensor eye = Eye(2, b.dtype());
  CHECK(Distance(Jvp(gradient, 1e200 * eye, eye).second, eye) < 1e-14);
  const Tensor large = Eye(40, b.dtype()) + 0.1 * ComplexWave(0, {40, 40});
  const Tensor expected = Conj(Det(large)) * Adjoint(Inverse(large));
  CHECK(Distance(gradient(large), expected) <
        1e-12 * Values(Norm(expected))[0]);
}

TEST_CASE("Complex tensors pass through loops, branches and devices",
          "[complex]") {
  const auto loss = [](const Tensor& z) {
    const auto step = [&](const Tensor& carry, const Tensor& x) {
      return std::pair(carry * x + Conj(z), carry);
    };
    const auto [last, all] = Scan(step, z, Stack({z, Exp(z), z * z}));
    const auto turned = [&] { return Sin(last); };
    const Tensor y = Cond(Sum(Abs(z)) > 0, turned, [&] { return last; });
    return SquaredNorm(y) + ImagPart(Sum(all));
  };
  const Tensor z = ComplexWave(0, {3});
  CHECK(CheckGradients(loss, z, {.order = 2}).ok());
  const Tensor gradient = Grad(loss)(z);
  CHECK(Distance(Trace(Grad(loss))(z), gradient) < 1e-12);
  CHECK(Distance(Grad(Trace(loss))(z), gradient) < 1e-12);

  const Context context({.cpu_devices = 2});
  const ParallelDevice pair(context.devices());
  const Tensor packed = Pack({z, 2 * z}, pair);
  const Tensor sum = AllReduce(packed * packed, Group(pair));
  CHECK(Distance(CopyTo(Unpack(sum, pair)[1], Device()), 5 * z * z) < 1e-14);
}

TEST_CASE("An optimizer takes a complex parameter as two real ones",
          "[complex]") {
  const Tensor target = ComplexWave(1, {3});
  const Tensor z = Variable(ComplexWave(0, {3}));
  const Tensor parts = Variable(SideBySide(z));
  const optim::AdamOptions options = {
      .learning_rate = 0.1, .clip_value = 1, .clip_norm = 2};
  const optim::Adam complex_adam(z, options);
  const optim::Adam real_adam(parts, options);
  const auto step = Trace([&](const Tensor& goal) {
    const auto loss = [&](const Tensor& x) { return SquaredNorm(x - goal); };
    complex_adam.Step(Grad(loss)(z));
  });
  for (int i = 0; i < 5; ++i) {
    step(target);
    real_adam.Step(2 * (parts - SideBySide(target)));
  }
  CHECK_THAT(SideBySide(z), IsCloseTo(parts));
  CHECK_REFUSED(complex_adam.Step(Full({3}, Number(0, NAN))), "gradient");
  CHECK_THAT(SideBySide(z), IsCloseTo(parts));
}

TEST_CASE("Complex tensors go to files and DLPack, and come back",
          "[complex]") {
  const Scratch scratch;
  const std::string stem = scratch.folder() + "/z";
  const Tensor z = Transpose(Exp(ComplexWave(0, {2, 3})));
  const Tensor narrow = Cast(z, DType::kComplex64);
  for (const auto& [suffix, value] :
       {std::pair(".npz", z), std::pair(".npz", narrow),
        std::pair(".safetensors", narrow)}) {
    SaveAll(stem + suffix, Tensors{value});
    CHECK(Distance(Load(stem + suffix), value) == 0);
    CHECK(Distance(FromDLPack(ToDLPack(value)), value) == 0);
  }
  CHECK_REFUSED(SaveAll(stem + ".safetensors", Tensors{z}), "complex128",
                ".npz");
  CHECK(Distance(Load(stem + ".safetensors"), narrow) == 0);
}

}  // namespace
}  // namespace tapeflow::testing::complex_test
