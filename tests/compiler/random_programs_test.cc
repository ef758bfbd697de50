// The compiler agrees with the reference engine on random programs and their
// derivatives. TAPEFLOW_TEST_PROGRAMS=100 runs a hundred times as many.

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "tests/compiler/compiler_testing.h"
#include "tests/random_programs/builder.h"
#include "tests/random_programs/generator.h"
#include "tests/support/catch.h"
#include "tests/support/sweep.h"

namespace tapeflow::testing::random_programs_test {
namespace {

void CompareEngines(const Program& program) {
  INFO(program);
  const Program::Example& example = program.examples[0];
  const Tensors variables = example.MakeVariables();
  Dice dice(program.seed);
  const Tensors weights =
      MapTree([&](T y) { return dice.Draw(y.type()); }, example.outputs);
  const auto f = [&](In x) {
    auto [results, pullback] =
        Vjp([&](In at) { return program.Run(at, variables); }, x);
    for (const Tensor& gradient : pullback(weights))
      results.push_back(gradient);
    return results;
  };
  const auto results_of = [&](const auto& traced, const Program::Example& at) {
    Assign(variables,
           MapTree([](T state) { return state + 0; }, at.initial_state));
    Tensors results = traced(at.inputs);
    for (const Tensor& variable : variables)
      results.push_back(Cast(variable, variable.dtype()));
    // So that the tolerance is that of the narrowest dtype inside the program.
    if (program.epsilon > 1e-10) results.push_back(Scalar(0.0F));
    return results;
  };
  const auto reference = Trace(f, {.engine = "reference"});
  const auto compiled =
      Trace(f, {.fuse = program.seed % 5 != 0,
                .min_cluster_size = static_cast<int>(1 + program.seed % 3)});
  const ScopedThreads threads(static_cast<int>(1 + program.seed % 2));
  for (const Program::Example& at : program.examples)
    ExpectClose(results_of(compiled, at), results_of(reference, at), 1024);
}

void CompareEngines(int count, const ProgramOptions& options) {
  count = Sweep::SampleSize(count);
  const char* factor = std::getenv("TAPEFLOW_TEST_PROGRAMS");
  if (factor != nullptr)
    count *= static_cast<int>(std::strtol(factor, nullptr, 10));
  for (int seed = 0; seed < count; ++seed)
    CompareEngines(GenerateProgram(1000 + seed, options));
}

TEST_CASE("The compiler agrees with the reference engine",
          "[compiler][random_programs]") {
  CompareEngines(60, {.num_ops = 30});
  CompareEngines(
      40, {.num_ops = 30, .max_rows = 40, .max_size = 40, .variables = true});
  CompareEngines(
      6, {.num_ops = 25, .max_rows = 6000, .max_size = 24, .variables = true});
}

}  // namespace
}  // namespace tapeflow::testing::random_programs_test
