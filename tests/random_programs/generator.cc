#include "tests/random_programs/generator.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tests/random_programs/draft.h"
#include "tests/random_programs/patterns.h"

namespace tapeflow::testing {
namespace {

using Value = Draft::Value;

// Each pattern as many times as its weight.
std::vector<Pattern> WeightedPatterns() {
  std::vector<Pattern> all;
  for (const auto& family : {ElementwisePatterns(), ArrayPatterns()}) {
    for (const Pattern& pattern : family) {
      all.insert(all.end(), pattern.weight, pattern);
    }
  }
  return all;
}

// Most results that nothing reads, and often a value that is read too, or is an
// input, or is an output already.
std::vector<Value> ChooseOutputs(Draft& draft) {
  std::vector<Value> outputs;
  for (const Value value : draft.builder().UnusedResults()) {
    if (!draft.dice().OneIn(4)) outputs.push_back(value);
  }
  while (outputs.empty() || draft.dice().OneIn(3)) {
    const Value value = draft.AnyValue();
    if (std::ranges::count(draft.builder().variables(), value) == 0) {
      outputs.push_back(value);
    }
  }
  return outputs;
}

}  // namespace

Program GenerateProgram(uint64_t seed, const ProgramOptions& options) {
  const std::vector<Pattern> patterns = WeightedPatterns();
  Draft draft(seed, options);
  while (draft.builder().num_ops() < options.num_ops) {
    draft.dice().Among(patterns).add(draft);
  }
  std::vector<Value> outputs = ChooseOutputs(draft);
  return std::move(draft.builder()).Finish(std::move(outputs));
}

}  // namespace tapeflow::testing
