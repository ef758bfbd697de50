// Every way of running a random program, and of differentiating it, agrees.

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "tests/random_programs/builder.h"
#include "tests/random_programs/generator.h"
#include "tests/random_programs/seeds.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::agreement_test {
namespace {

using Function = Callable<Tensors(const Tensors&)>;

// In units of the program's epsilon, and relative to the largest element.
constexpr double kTolerance = 256;

double ToDouble(const Tensor& x) { return Values(x).at(0); }

Tensors DrawLike(const Tensors& like, Dice& dice) {
  return MapTree([&](const Tensor& x) { return dice.Draw(x.type()); }, like);
}

Tensor Inner(const Tensors& a, const Tensors& b) {
  Tensor sum = Scalar(0.0);
  for (size_t i = 0; i < a.size(); ++i) {
    sum += Sum(Cast(a[i], DType::kFloat64) * Cast(b[i], DType::kFloat64));
  }
  return sum;
}

Tensors StackEach(const std::vector<Tensors>& examples) {
  Tensors stacked;
  for (size_t i = 0; i < examples[0].size(); ++i) {
    Tensors rows;
    for (const Tensors& example : examples) {
      Dims dims = {1};
      dims.insert(dims.end(), example[i].shape().begin(),
                  example[i].shape().end());
      rows.push_back(Reshape(example[i], dims));
    }
    stacked.push_back(Concat(rows));
  }
  return stacked;
}

class Checker {
 public:
  explicit Checker(const Program& program)
      : program_(program),
        first_(program.examples[0]),
        variables_(first_.MakeVariables()) {
    Dice dice(program.seed);
    direction_ = DrawLike(first_.inputs, dice);
    weights_ = DrawLike(first_.outputs, dice);
  }

  void CheckAll() const {
    const Function f = [this](const Tensors& x) {
      return program_.Run(x, variables_);
    };
    const Function traced = Trace(f);
    for (const Program::Example& example : program_.examples) {
      Expect("eager", At(example, f), example.outputs);
      Expect("traced", At(example, traced), example.outputs);
    }

    const Function reverse = Reverse(f, weights_);
    const Function forward = Forward(f);
    ExpectAdjoint(At(first_, forward), At(first_, reverse));
    ExpectSame("Trace(Vjp)", Trace(reverse), reverse);
    ExpectSame("Trace(Jvp)", Trace(forward), forward);
    ExpectSame("Vjp(Trace)", Reverse(traced, weights_), reverse);

    // The Hessian is symmetric, so both give its product with the direction.
    const Function second = Reverse(reverse, direction_);
    ExpectSame("Trace(Jvp(Vjp))", Trace(Forward(reverse)), second);

    // A variable cannot be assigned a batch.
    if (!variables_.empty()) return;
    ExpectBatches("Vmap", f);
    ExpectBatches("Vmap(Vjp)", reverse);
    ExpectBatches("Vmap(Jvp)", forward);
  }

 private:
  static Function Reverse(const Function& f, const Tensors& cotangents) {
    return [=](const Tensors& x) { return Vjp(f, x).second(cotangents); };
  }

  Function Forward(const Function& f) const {
    return [f, this](const Tensors& x) { return Jvp(f, x, direction_).second; };
  }

  // Runs `f` from the example's state, and checks the state that it leaves.
  Tensors At(const Program::Example& example, const Function& f) const {
    Assign(variables_, example.initial_state);
    Tensors result = f(example.inputs);
    Expect("the variables", variables_, example.final_state);
    return result;
  }

  void Expect(const std::string& what, const Tensors& actual,
              const Tensors& expected) const {
    INFO(what);
    REQUIRE(actual.size() == expected.size());
    double scale = ProgramBuilder::kBound;
    for (const Tensor& x : expected) {
      const double largest = ToDouble(Max(Abs(x)));
      REQUIRE(std::isfinite(largest));
      scale = std::max(scale, largest);
    }
    const double tolerance = kTolerance * program_.epsilon * scale;
    for (size_t i = 0; i < actual.size(); ++i) {
      // The matcher names the element, but is slow on large tensors.
      if (actual[i].type() == expected[i].type() &&
          ToDouble(Max(Abs(actual[i] - expected[i]))) <= tolerance) {
        continue;
      }
      INFO("result " << i);
      REQUIRE_THAT(actual[i], IsCloseTo(expected[i], 0, tolerance));
    }
  }

  // Two calls, since the first of a traced function is unlike the later ones.
  void ExpectSame(const std::string& what, const Function& f,
                  const Function& reference) const {
    INFO(what);
    for (int i = 0; i < 2; ++i) {
      const Tensors expected = At(program_.examples[i], reference);
      Expect(i == 0 ? "first call" : "second call", At(program_.examples[i], f),
             expected);
    }
  }

  // w · (J v) = (Jᵀ w) · v. The signs of w and v are random, so rounding errors
  // add up as the root of a sum of squares.
  void ExpectAdjoint(const Tensors& tangents, const Tensors& gradients) const {
    const double scale = 1 + std::sqrt(ToDouble(Inner(tangents, tangents) +
                                                Inner(gradients, gradients)));
    const double forward = ToDouble(Inner(weights_, tangents));
    const double reverse = ToDouble(Inner(gradients, direction_));
    REQUIRE_THAT(forward, Catch::Matchers::WithinAbs(
                              reverse, kTolerance * program_.epsilon * scale));
  }

  void ExpectBatches(const std::string& what, const Function& f) const {
    std::vector<Tensors> inputs;
    std::vector<Tensors> outputs;
    for (const Program::Example& example : program_.examples) {
      Tensors& own = inputs.emplace_back();
      for (size_t i = 0; i < example.inputs.size(); ++i) {
        if (!program_.input_is_shared[i]) own.push_back(example.inputs[i]);
      }
      outputs.push_back(f(example.inputs));
    }
    const Function batched = Vmap([&](const Tensors& own) {
      Tensors all = first_.inputs;
      auto next = own.begin();
      for (size_t i = 0; i < all.size(); ++i) {
        if (!program_.input_is_shared[i]) all[i] = *next++;
      }
      return f(all);
    });
    const Tensors batch = StackEach(inputs);
    const Tensors expected = StackEach(outputs);
    Expect(what, batched(batch), expected);
    Expect("Trace of " + what, Trace(batched)(batch), expected);
  }

  const Program& program_;
  const Program::Example& first_;
  Tensors variables_;
  Tensors direction_;
  Tensors weights_;
};

void CheckPrograms(uint64_t first_seed, uint64_t count,
                   const ProgramOptions& options) {
  for (const uint64_t seed : Seeds(first_seed, count)) {
    INFO("generating from seed " << seed);
    const Program program = GenerateProgram(seed, options);
    INFO(program);
    try {
      Checker(program).CheckAll();
    } catch (const Error& error) {
      FAIL(error.what());
    }
  }
}

TEST_CASE("Random programs: short", "[random_programs]") {
  CheckPrograms(1'000'000, 150, {.num_ops = 8});
}

TEST_CASE("Random programs: long", "[random_programs]") {
  CheckPrograms(2'000'000, 30, {.num_ops = 50});
}

TEST_CASE("Random programs: with variables", "[random_programs]") {
  CheckPrograms(3'000'000, 80, {.variables = true});
}

TEST_CASE("Random programs: wider than a tile", "[random_programs]") {
  CheckPrograms(4'000'000, 12, {.max_rows = 40, .max_size = 140});
}

TEST_CASE("Random programs: thousands of rows", "[random_programs]") {
  CheckPrograms(5'000'000, 6, {.max_rows = 4000, .max_size = 12});
  CheckPrograms(6'000'000, 4,
                {.max_rows = 4000, .max_size = 12, .variables = true});
}

TEST_CASE("Random programs: a seed names one program", "[random_programs]") {
  const auto listing = [](uint64_t seed) {
    Program program = GenerateProgram(seed);
    program.seed = 0;
    std::ostringstream out;
    out << program << program.examples[0].outputs[0];
    return out.str();
  };
  CHECK(listing(1) == listing(1));
  CHECK(listing(1) != listing(2));
}

}  // namespace
}  // namespace tapeflow::testing::agreement_test
