#include <algorithm>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <limits>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "saved_fixtures_path.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/tapeflow.h"
#include "tests/backends/c99/c_program.h"
#include "tests/ops/op_case.h"
#include "tests/random_programs/generator.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::export_c_test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool Contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

// The outputs of `f`, then the gradient of a weighted sum of them.
CProgram::Function WithGradient(const CProgram::Function& f) {
  return [f](const Tensors& x) {
    auto [y, pullback] = Vjp(f, x);
    Tensors weights;
    for (const Tensor& each : y) {
      const Tensor places = Cast(Arange(each.size()), each.dtype());
      weights.push_back(Reshape(Cos(places), each.shape()));
    }
    for (const Tensor& gradient : pullback(weights)) y.push_back(gradient);
    return y;
  };
}

bool AreFloating(const Tensors& tensors) {
  return std::all_of(tensors.begin(), tensors.end(), [](const Tensor& x) {
    return internal::IsFloating(x.dtype());
  });
}

// Whether `error` says that an op has no C, and the manual says so too.
bool LacksCAsDocumented(const std::string& error) {
  static const std::string kSection = [] {
    std::ifstream page(TAPEFLOW_SAVED_FIXTURES "/../../docs/export.md");
    const std::string text(std::istreambuf_iterator<char>(page), {});
    const size_t start = text.find("These ops do not export");
    return text.substr(start, text.find("\n\n", start) - start);
  }();
  return std::ranges::any_of(internal::BuiltInOps(), [&](const auto* op) {
    // It need not be the first in the error's list.
    return Contains(error, "no C for ") &&
           (Contains(error, absl::StrCat(" ", op->name, ",")) ||
            Contains(error, absl::StrCat(" ", op->name, ";"))) &&
           Contains(kSection, absl::StrCat("`", op->name, "`"));
  });
}

// Adds a sample of the op table, unless it has an op that is known to lack C.
void AddSample(CProgram& program, const Sample& sample, bool gradient = false) {
  const std::string label = absl::StrCat(sample.row.name, " in dtype ",
                                         static_cast<int>(sample.dtype));
  const auto run = [&](Tensors x) { return sample.row.op(x).all; };
  const Tensors inputs = sample.MakeInputs();
  const double epsilons = 2 * sample.row.tolerance;
  try {
    program.Add(label, run, inputs, {.epsilons = epsilons});
    if (gradient && !inputs.empty() && !sample.has_effects() &&
        AreFloating(inputs) && AreFloating(run(inputs))) {
      program.Add(label + ", gradient", WithGradient(run), inputs,
                  {.epsilons = 16 * epsilons});
    }
  } catch (const Error& error) {
    if (!LacksCAsDocumented(error.what())) throw;
  }
}

TEST_CASE("Exported C agrees with eager on the op table", "[export]") {
  // Every row takes part, and the rows take turns at the dtypes and shapes.
  constexpr int kOneIn = 9;
  CProgram program;
  std::set<std::string> seen;
  int count = 0;
  ForEachSample(Size::kSmall, [&](const Sample& sample) {
    const bool is_first = seen.insert(sample.row.name).second;
    if (++count % kOneIn == 0 || is_first) AddSample(program, sample);
  });
  program.Check();
}

// It compiles a million lines of C, so it runs only by its tag, as in CI.
TEST_CASE("Exported C agrees on all of the table, with gradients",
          "[.][export-all]") {
  CProgram program;
  SweepSamples([&](const Sample& sample) {
    AddSample(program, sample, /*gradient=*/true);
  });
  program.Check();
}

Tensor Extremes(DType dtype) {
  if (internal::IsFloating(dtype)) {
    return Cast(Vec({kNan, -kInf, -1e30, -12.5, -1, -0.5, -0.0, 0, 1e-30, 0.3,
                     1, 2, 30, kInf}),
                dtype);
  }
  using Limits = std::numeric_limits<int64_t>;
  return internal::UncheckedCast(
      Constant<int64_t>({Limits::min(), INT32_MIN, -7, -1, 0, 1, 2, 200,
                         INT32_MAX, Limits::max()}),
      dtype);
}

bool Accepts(internal::formula::Domain domain, DType dtype) {
  using enum internal::formula::Domain;
  if (domain == kAny) return true;
  if (domain == kFloating) return internal::IsFloating(dtype);
  return (domain == kBool) == (dtype == DType::kBool);
}

TEST_CASE("Exported elementwise ops agree at extreme values", "[export]") {
  CProgram program;
  for (int i = 0; i < internal::kNumDTypes; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (internal::IsComplex(dtype)) continue;
    const Tensor x = Extremes(dtype);
    for (const internal::ElementwiseDef& op : internal::kElementwiseDefs) {
      if (!Accepts(op.signature.domain, dtype)) continue;
      // An op on narrow numbers is the one on float32 between casts.
      if (internal::IsNarrow(dtype) && op.position > 1) continue;
      // The manual lists these among the ops that do not export.
      if (op.position >= internal::kPositionOf<internal::formula::Erfcx>)
        continue;
      // Each operand lies along an axis of its own, so all pairs meet.
      Tensors operands = {x, Reshape(x, {-1, 1}), Reshape(x, {-1, 1, 1})};
      operands.resize(op.signature.arity);
      const auto apply = [&](const Tensors& in) {
        return Tensors{internal::Apply(op, internal::Borrow(in))};
      };
      // At -12.5, GeluTanh magnifies the rounding of its exponent.
      const double epsilons = op.name == std::string("GeluTanh") ? 512 : 16;
      program.Add(absl::StrCat(op.name, " in dtype ", i), apply, operands,
                  {.epsilons = epsilons, .absolute = false});
    }
    const auto casts = [](const Tensors& in) {
      Tensors all;
      for (const auto& to : internal::kDTypes) {
        if (!internal::IsComplex(to.dtype))
          all.push_back(internal::UncheckedCast(in[0], to.dtype));
      }
      return all;
    };
    program.Add("casts", casts, {x}, {.epsilons = 0});
    const auto constant = [&](const Tensors&) { return Tensors{x}; };
    program.Add("constants", constant, {}, {.epsilons = 0});
  }
  const auto subnormals = [](const Tensors&) {
    return Tensors{Vec({5e-324, -2e-308}), Constant<float>({1e-45F, -1e-38F})};
  };
  program.Add("subnormal constants", subnormals, {}, {.epsilons = 0});
  program.Check();
  program.Check("-O0 -ffast-math");
}

TEST_CASE("Exported code rounds to narrow dtypes once", "[export][narrow]") {
  CProgram program;
  constexpr int64_t kTie = (int64_t{1} << 62) + (int64_t{1} << 54);
  const Tensors numbers = {
      Vec({1 + 0x1p-11, 1 + 0x1p-11 + 0x1p-40, 1 + 0x3p-8, 0x1p-25, 0x3p-25,
           0x3p-134, 65519.9, 65520, 0x1.fefp127, 0x1.ffp127}),
      Constant<int64_t>({kTie, kTie + 1, -kTie - 1, 2049})};
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const auto round = [=](const Tensors& x) {
      return Tensors{Cast(Cast(x[0], dtype), DType::kFloat64),
                     Cast(x[1], dtype)};
    };
    program.Add("ties", round, numbers, {.epsilons = 0});
    const auto model = [](const Tensors& x) {
      const Tensor rows = Gather(x[0], Constant<int64_t>({2, 0}));
      return Tensors{Softmax(MatMul(Where(rows > 0, rows, 0.1), x[0]))};
    };
    program.Add("model", WithGradient(model),
                {Cast(Reshape(Sin(Arange(9.0)), {3, 3}), dtype)});
  }
  program.Check();
}

TEST_CASE("Exported random programs and their gradients agree", "[export]") {
  CProgram program;
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const Program random = GenerateProgram(seed, {.variables = seed % 2 == 1});
    const Tensors variables = random.examples[0].MakeVariables();
    const auto run = [&](const Tensors& x) { return random.Run(x, variables); };
    // A float64 output may have passed through float32.
    const auto narrowed = [&](const Tensors& x) {
      Tensors y = variables.empty() ? WithGradient(run)(x) : run(x);
      for (Tensor& each : y) {
        if (random.epsilon > 1e-10) each = Cast(each, DType::kFloat32);
      }
      return y;
    };
    program.Add(absl::StrCat("seed ", seed), narrowed,
                random.examples[0].inputs, {.epsilons = 1024});
  }
  program.Check();
}

void AddNumericalCases(CProgram& program) {
  program.Add(
      "zero rule", WithGradient([](const Tensors& x) {
        const Tensor root = Where(x[0] > 0, Sqrt(x[0]), 0.0);
        const Tensor product = MatMul(x[1], Reshape(x[0], {3, 1}));
        return Tensors{root, Slice(product, 0, 0, 1)};
      }),
      {Vec({-1, 0, 4}), Reshape(Vec({1, 2, 3, kInf, kNan, 6}), {2, 3})});
  const Tensor rows =
      Reshape(Vec({1000, 1001, -kInf, -kInf, -kInf, -kInf, kInf, 0, kInf, 1,
                   kNan, kNan, 1e-200, 1e-200, 0, 1e200, -1e200, 1e200}),
              {6, 3});
  program.Add("rows",
              [](const Tensors& in) {
                const Tensor& x = in[0];
                return Tensors{Softmax(x),  LogSoftmax(x), LogSumExp(x, {1}),
                               Sum(x, {1}), Max(x, {1}),   Min(x, {1}),
                               ArgMax(x),   ArgMin(x),     Norm(x, {1}),
                               ArgSort(x),  CumSum(x)};
              },
              {rows}, {.absolute = false});
  program.Add("long sums",
              [](const Tensors& x) {
                const Tensor many = BroadcastTo(x[0], {1, 1 << 20});
                return Tensors{Sum(many), Slice(CumSum(many), 1, -1, 1 << 20)};
              },
              {Scalar(0.1F)});
  const auto f = [](const Tensor& x) { return Tanh(x) * Sum(Square(x)); };
  const auto total = [&](const Tensor& x) { return Sum(f(x)); };
  program.Add("second order",
              [&](const Tensors& x) {
                return Tensors{Jacobian(f)(x[0]), Hessian(total)(x[0])};
              },
              {Vec({0.5, -1, 2})});
  program.Add(
      "factorisations", WithGradient([](const Tensors& x) {
        return Tensors{Solve(x[0], x[1]), Cholesky(x[0]), Inverse(x[0])};
      }),
      {Reshape(Vec({1, 2, 2, 7}), {2, 2}), Vec({1, -3})}, {.epsilons = 256});
}

void AddControlFlowCases(CProgram& program) {
  const auto loops = [](const Tensors& x) {
    // The carries change places, and one comes back as a view of itself.
    const auto step = [&](const Tensors& carry, const Tensor& row) {
      const Tensor next = Cond(
          Sum(row) > 0, [&] { return Sin(carry[0] * row); },
          [&] { return carry[0] + x[0]; });
      return std::pair(Tensors{carry[1], Slice(carry[0], 0, -1, -3, -1), next},
                       next * carry[2]);
    };
    auto [last, all] =
        Scan(step, Tensors{x[0], 2 * x[0], x[0]}, x[1], {.reverse = true});
    last.push_back(all);
    last.push_back(
        While([](const Tensor& v) { return Sum(Square(v)) < 50; },
              Checkpoint([&](const Tensor& v) { return v * 1.5 + x[0]; }), x[0],
              {.max_iterations = 20}));
    return last;
  };
  program.Add("loops", WithGradient(loops),
              {Vec({0.5, 0.25}), Reshape(Vec({1, 2, -3, 1, 0.5, 4}), {3, 2})});
  const auto doubled_slope = CustomGradient([](const Tensor& x) {
    return std::pair(x * x, [x](const Tensor& dy) { return 4 * x * dy; });
  });
  program.Add("custom gradient", WithGradient([&](const Tensors& x) {
                return Tensors{doubled_slope(x[0])};
              }),
              {Vec({1, -2})});
}

void AddStateCases(CProgram& program) {
  const Tensor w = Variable(Vec({1, -2}));
  const Tensor scale = Variable(Vec({3, 0.5}));
  const optim::Adam adam(w, {.learning_rate = 0.1});
  const auto train = [&](const Tensors& x) {
    const auto loss = [&](const Tensor& v) {
      return Sum(Square(v * scale - x[0]));
    };
    const auto [value, gradient] = ValueAndGrad(loss)(w);
    adam.Step(gradient);
    return Tensors{value, w};
  };
  program.Add("Adam", train, {Vec({4, 5})}, {.calls = 3});
  program.Add("refused step", train, {Vec({4, std::nan("")})});

  const auto swap = [&](const Tensors& x) {
    const Tensor before = StopGradient(w);
    Assign(w, x[0]);
    Assign(x[0], Slice(before, 0, -1, -3, -1));
    return Tensors{before, w + x[1]};
  };
  program.Add("swap", swap, {Variable(Vec({7, 8})), Variable(Vec({1, 2}))},
              {.calls = 3});

  const auto epoch = Trace([](const Tensor& a, const Tensor& b) {
    const auto step = [&](const Tensor& before, const Tensor& i) {
      const Tensor now = StopGradient(a);
      Cond(i > 0, [&] { Assign(a, a + before); }, [&] { Assign(b, b * 2); });
      return std::pair(now, b + 0);
    };
    return Scan(step, Vec({1, 1}), 3).second;
  });
  program.Add(
      "bodies that assign",
      [&](const Tensors& x) { return Tensors{epoch(w, x[0]), epoch(w, w)}; },
      {Variable(Vec({7, 8}))}, {.calls = 2});
}

void AddFailingCases(CProgram& program) {
  const auto halve = [](const Tensors& x) {
    return Tensors{While([](const Tensor& v) { return v > 1; },
                         [](const Tensor& v) { return v / 2; }, x[0],
                         {.max_iterations = 3})};
  };
  for (const double start : {8.0, 9.0})
    program.Add("limit", WithGradient(halve), {Scalar(start)});
  const auto gather = [](const Tensors& x) {
    return Tensors{Gather(x[0], x[1], 0)};
  };
  for (const int64_t index : std::vector<int64_t>{-4, -3, 2, 3, INT64_MIN})
    program.Add("index", gather, {Vec({1, 2, 3}), Constant<int64_t>({index})});
  const Tensor singular = Reshape(Vec({1, 2, 2, 4}), {2, 2});
  program.Add("singular",
              [](const Tensors& x) { return Tensors{Inverse(x[0])}; },
              {singular});
  program.Add("indefinite",
              [](const Tensors& x) { return Tensors{Cholesky(x[0])}; },
              {-singular});
  program.Add("text", [](const Tensors& x) { return x; }, {Vec({1})},
              {.description = "*/ #error /*/ $name *\\\n/ *?\?/\n/ \r\xff \\"});
}

TEST_CASE("Optimised exported C keeps eager semantics", "[export]") {
  CProgram program;
  AddNumericalCases(program);
  AddControlFlowCases(program);
  AddStateCases(program);
  AddFailingCases(program);
  program.Add("subnormal products",
              [](const Tensors& x) { return Tensors{x[0] * x[0]}; },
              {Vec({1e-160, 3e-162})}, {.epsilons = 0});
  program.Check("-O2");
  program.Check("-O2 -ffast-math");
}

TEST_CASE("Exported C reuses memory and drops what is dead", "[export]") {
  const auto f = [](Tensor x) {
    Svd(x);
    for (int i = 0; i < 20; ++i) x = Tanh(Transpose(x));
    return x;
  };
  const std::string code = ExportC(Trace(f).GraphFor(Zeros({10, 10})));
  CHECK(Contains(code, "float f32[200];"));
  CHECK_FALSE(Contains(code, "_state"));
}

TEST_CASE("ExportC names every op that it cannot write", "[export]") {
  const auto f = [](const Tensor& x) {
    return Cond(
        Sum(x) > 0, [&] { return MatrixExp(x); },
        [&] { return x + RandomNormal({2, 2}); });
  };
  CHECK_THROWS_MATCHES(ExportC(Trace(f).GraphFor(Zeros({2, 2}))), Error,
                       ErrorSays({"ExportC", "MatrixExp, RandomNormal"}));
}

TEST_CASE("ExportC takes only a name that C can define", "[export]") {
  const TracedGraph graph =
      Trace([](const Tensor& x) { return -x; }).GraphFor(Zeros({2}));
  for (const char* name :
       {"", "2d", "a b", "f();", "é", "int", "class", "main", "exp", "expf",
        "cabsl", "y0", "NAN", "memcpy", "int32_t", "INT32_MAX", "_policy"}) {
    CAPTURE(name);
    CHECK_THROWS_MATCHES(ExportC(graph, {.name = name}), Error,
                         ErrorSays({"ExportC", "the name"}));
  }
  for (const std::string name : {"policy", "PID", "expert", "f", "c"})
    CHECK(Contains(ExportC(graph, {.name = name}), "int " + name + "(\n"));
}

}  // namespace
}  // namespace tapeflow::testing::export_c_test
