// Assignments and draws in the bodies of Cond, Scan, While and Checkpoint. The
// reference is the same code with a C++ branch or loop, which is what these are
// when they run eagerly.

#include <cstddef>
#include <cstdint>
#include <random>
#include <set>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::body_effects_test {
namespace {

using T = const Tensor&;
using Tensors = std::vector<Tensor>;
using Unary = Callable<Tensor(T)>;
// Of a number, and of two variables that may be one.
using Program = Callable<Tensor(T, T, T)>;

Tensor Uniform() { return RandomUniform({}, {.dtype = DType::kFloat64}); }

Tensor Repeat(const Unary& f, T x, int64_t steps) {
  const auto step = [&](T y, T) { return std::pair(f(y), std::tuple()); };
  return Scan(step, x, steps).first;
}

// Two or three steps, by the sign of x.
Tensor RepeatWhile(const Unary& f, T x, WhileOptions options) {
  return While([](const Tensors& c) { return c[1] < 2; },
               [&](const Tensors& c) { return Tensors{f(c[0]), c[1] + 1}; },
               Tensors{x, -Cast(x > 0, DType::kInt64)}, options)[0];
}

// Control flow `depth` deep, around reads, draws, and assignments of a and b
// and of `shared`. Each call with one seed makes the same choices.
Tensor Nest(uint32_t seed, int depth, bool assigns, T x, T a, T b, T shared) {
  std::mt19937 choices(seed);
  const auto part = [&]() -> Unary {
    return [&, own = static_cast<uint32_t>(choices())](T y) {
      return Nest(own, depth - 1, assigns, y, a, b, shared);
    };
  };
  const Tensors variables = {a, b, shared};
  Tensor y = x;
  for (int statement = 0; statement < 2; ++statement) {
    const Tensor& variable = variables[choices() % 3];
    const Unary first = part();
    const Unary second = part();
    switch (choices() % 4 + (depth > 0 && choices() % 4 != 0 ? 4 : 0)) {
      case 0:
        y = Sin(3 * y + Uniform());
        break;
      case 1:
        y = Sin(y * variable + 1);
        break;
      case 2:
      case 3:
        if (assigns) Assign(variable, Cos(variable + y));
        y = y * (Uniform() + 0.5) - variable;
        break;
      case 4:
        y = Cond(y > 0, first, second, y);
        break;
      case 5:
        y = Repeat(first, y, 2);
        break;
      case 6:
        y = RepeatWhile(first, y, {.max_iterations = 4});
        break;
      default:
        y = Checkpoint(first)(y);
    }
  }
  return y;
}

Program Slope(const Program& f) {
  return [f](T x, T a, T b) { return Grad(f)(x, a, b); };
}

Program Tangent(const Program& f) {
  return [f](T x, T a, T b) {
    return Jvp([&](T at) { return f(at, a, b); }, x, OnesLike(x)).second;
  };
}

// It runs the function twice, the second time from a journal.
Program ForwardJacobian(const Program& f) {
  return [f](T x, T a, T b) {
    return Jacobian([&](T at) { return f(at, a, b); },
                    {.mode = JacobianMode::kForward})(x);
  };
}

// The derivative by a variable, which is the sum of those by its reads.
Program SlopeByVariable(const Program& f) {
  return [f](T x, T a, T b) {
    return Grad([&](T watched) { return f(x, watched, b); })(a);
  };
}

Program Batched(const Program& f) {
  return [f](T x, T a, T b) {
    return Vmap([&](T each) { return f(each, a, b); })(
        Stack({x, x - 1, x + 1}));
  };
}

Program Traced(const Program& f) { return Trace(f); }

// What calls give and leave behind, as they alias in one way and then another.
Tensor Outcome(const Program& f, T shared) {
  const Tensor a = Variable(Scalar(0.3));
  const Tensor b = Variable(Scalar(-0.8));
  Assign(shared, 0.6);
  SetSeed(5);
  Tensors seen;
  for (const auto& [first, second] :
       {std::pair(a, b), std::pair(a, a), std::pair(shared, b)}) {
    seen.push_back(Reshape(f(Scalar(0.7), first, second), {-1}));
    seen.push_back(Stack({a, b, shared, Uniform()}));
  }
  return Concat(seen);
}

TEST_CASE("Nested bodies assign and draw as eager code does", "[effects]") {
  const uint32_t seed = GENERATE(range(0U, 8U));
  CAPTURE(seed);
  const Tensor shared = Variable(Scalar(0.0));
  const Program f = [&](T x, T a, T b) {
    return Nest(seed, 2, /*assigns=*/true, x, a, b, shared);
  };
  const auto same_as = [&](const Program& eager) {
    return IsCloseTo(Outcome(eager, shared), 1e-7, 1e-9);
  };
  CHECK_THAT(Outcome(Traced(f), shared), same_as(f));
  CHECK_THAT(Outcome(Trace(f, {.engine = "reference"}), shared), same_as(f));
  CHECK_THAT(Outcome(Traced(Slope(f)), shared), same_as(Tangent(f)));
  CHECK_THAT(Outcome(Slope(Traced(f)), shared), same_as(Tangent(f)));
  CHECK_THAT(Outcome(Traced(Tangent(f)), shared), same_as(Slope(f)));
  CHECK_THAT(Outcome(Traced(SlopeByVariable(f)), shared),
             same_as(SlopeByVariable(f)));
  if (seed % 4 != 0) return;
  CHECK_THAT(Outcome(ForwardJacobian(Traced(f)), shared), same_as(Slope(f)));
  CHECK_THAT(Outcome(Traced(ForwardJacobian(f)), shared), same_as(Slope(f)));
  const auto curvature = same_as(Slope(Slope(f)));
  CHECK_THAT(Outcome(Traced(Slope(Slope(f))), shared), curvature);
  CHECK_THAT(Outcome(Traced(Tangent(Slope(f))), shared), curvature);
  CHECK_THAT(Outcome(Traced(Slope(Tangent(f))), shared), curvature);
}

TEST_CASE("Vmap's gradients reuse the draws of nested bodies", "[effects]") {
  const uint32_t seed = GENERATE(range(0U, 4U));
  CAPTURE(seed);
  const Tensor shared = Variable(Scalar(0.0));
  const Program f = [&](T x, T a, T b) {
    return Nest(seed, 2, /*assigns=*/false, x, a, b, shared);
  };
  const auto expected =
      IsCloseTo(Outcome(Batched(Tangent(f)), shared), 1e-7, 1e-9);
  CHECK_THAT(Outcome(Batched(Slope(f)), shared), expected);
  CHECK_THAT(Outcome(Traced(Batched(Slope(f))), shared), expected);
  CHECK_THAT(Outcome(Tangent(Batched(f)), shared), expected);
}

TEST_CASE("A generator that is passed twice is one stream", "[effects]") {
  const auto f = [](const Generator& first, const Generator& second) {
    return Repeat(
        [&](T x) {
          const Tensor draw = RandomUniform({}, {.generator = &first});
          return 2 * x + draw - RandomUniform({}, {.generator = &second});
        },
        Scalar(0.0F), 3);
  };
  const Generator eager(1);
  const Generator traced(1);
  CHECK_THAT(Trace(f)(traced, traced), IsCloseTo(f(eager, eager), 1e-6));
  CHECK_THAT(traced.state, IsCloseTo(eager.state));
}

TEST_CASE("An error in a loop keeps the assignments before it", "[effects]") {
  // The first is unrolled, and then its index is a constant.
  const int64_t steps = GENERATE(5, 7000);
  const Tensor count = Variable(Scalar(0.0));
  const Unary f = [&](T x) {
    const auto step = [&](T y, T i) {
      Assign(count, count + 1);
      return std::pair(y * Gather(Vec({1, 2, 3}), i), std::tuple());
    };
    return Scan(step, x, steps).first;
  };
  for (const Unary& g : {f, Unary(Trace(f)), Unary(Grad(Trace(f)))}) {
    Assign(count, 0);
    CHECK_REFUSED(g(Scalar(1.0)), "Gather");
    CHECK_THAT(count, HasValues({4}));
  }
}

TEST_CASE("Threads never share the draws of a loop", "[effects][threads]") {
  constexpr size_t kCalls = 20;
  const auto walk = Trace(Grad([](T x) {
    return RepeatWhile(
        [](T y) { return Repeat([](T z) { return z * Uniform(); }, y, 20); }, x,
        {.max_iterations = 3});
  }));
  std::set<double> ends[2];
  const auto work = [&](int thread) {
    for (size_t i = 0; i < kCalls; ++i)
      ends[thread].insert(walk(Scalar(1.0)).item<double>());
  };
  std::thread other(work, 0);
  work(1);
  other.join();
  ends[0].merge(ends[1]);
  CHECK(ends[0].size() == 2 * kCalls);
}

TEST_CASE("A body sees and keeps another thread's assignment",
          "[effects][threads]") {
  static const Tensor flag = Variable(Scalar(false));
  static const Op raise_elsewhere = RegisterOp(
      {.name = "RaiseFlagElsewhere", .kernel = [](const KernelContext& call) {
         call.output<double>()[0] = 1;
         std::thread([] { Assign(flag, Scalar(true)); }).join();
       }});
  const auto branch = Trace([](T lowers, T x) {
    const auto lower = [&] { return Assign(flag, Scalar(false)), x; };
    return Cond(lowers, lower, [&] { return raise_elsewhere({x}); });
  });
  branch(Scalar(false), Scalar(0.0));
  CHECK(flag.item<bool>());

  Assign(flag, Scalar(false));
  const auto loop = Trace([](T x) {
    return While([](T) { return !flag; },
                 [](T y) { return y + raise_elsewhere({y}); }, x,
                 {.max_iterations = 5});
  });
  CHECK_THAT(loop(Scalar(0.0)), HasValues({1}));
}

TEST_CASE("A While that draws needs a limit only for a traced gradient",
          "[effects]") {
  const Unary f = [](T x) {
    return RepeatWhile([](T y) { return y * Uniform(); }, x, {});
  };
  const auto seeded = [](const Unary& g) {
    SetSeed(2);
    return g(Scalar(1.0));
  };
  // The function is linear.
  const auto value = IsCloseTo(seeded(f));
  CHECK_THAT(seeded(Grad(Trace(f))), value);
  CHECK_THAT(seeded(Grad(Checkpoint(f))), value);
  CHECK_THAT(seeded(Trace([&](T x) { return Jvp(f, x, x).second; })), value);
  CHECK_THAT(seeded(Trace(Grad([&](T x) {
               return Repeat([&](T y) { return y * f(Scalar(1.0)); }, x, 1);
             }))),
             value);
  CHECK_REFUSED(seeded(Trace(Grad(f))), "While", "max_iterations");
}

TEST_CASE("A tape credits each read in a body once", "[effects]") {
  const Tensor w = Variable(Scalar(2.0));
  const auto f = Trace([](T v) {
    return Repeat([&](T y) { return Assign(v, v + 1), y * v; }, Scalar(1.0), 2);
  });
  Tensor watched = w;
  Tape tape;
  tape.Watch(watched);
  const Tensor y = f(watched);
  CHECK_THAT(y, HasValues({3 * 4}));
  CHECK_THAT(tape.Gradient(y, watched), HasValues({3 + 4}));
  CHECK_THAT(w, HasValues({4}));
}

TEST_CASE("A custom gradient replays the effects of a loop", "[effects]") {
  const Unary f = [](T x) {
    return Repeat([&](T y) { return y * x * Uniform(); }, x, 2);
  };
  // The value is a multiple of x³.
  const Unary custom = CustomGradient([&](T x) {
    const Tensor y = f(x);
    return std::pair(y, [x, y](T dy) { return 3 * y / x * dy; });
  });
  const auto seeded = [](const Unary& g) {
    SetSeed(2);
    return g(Scalar(1.5));
  };
  CHECK_THAT(seeded(Trace(Grad(Grad(custom)))),
             IsCloseTo(seeded(Grad(Grad(f)))));
  CHECK_THAT(seeded(Grad(Trace(custom))), IsCloseTo(seeded(Grad(f))));
}

TEST_CASE("Under Vmap a body assigns what all examples share", "[effects]") {
  const Tensor total = Variable(Scalar(int64_t{0}));
  const Unary f = Vmap([&](T x) {
    const auto step = [&](const Tensors& c) {
      Cond(c[1] > 0, [&] { Assign(total, total + c[1]); }, [] {});
      return Tensors{c[0] * 2, c[1] + 1};
    };
    const Tensors first = {x, Scalar(int64_t{0})};
    return While([](const Tensors& c) { return c[1] < 4; }, step, first)[0];
  });
  CHECK_THAT(Trace(f)(Vec({1, 2})), HasValues({16, 32}));
  CHECK_THAT(total, HasValues({6}));
  const auto for_some = [&](T x) {
    return Cond(x > 0, [&] { return Assign(total, 1), x; }, [&] { return x; });
  };
  CHECK_REFUSED(Vmap(for_some)(Vec({1, -1})), "Cond", "only some examples");
}

}  // namespace
}  // namespace tapeflow::testing::body_effects_test
