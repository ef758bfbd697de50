// TAPEFLOW_TEST_PROGRAMS=n runs n times as many random programs, and
// TAPEFLOW_TEST_SEED=n only those with that seed.

#ifndef TAPEFLOW_TESTS_RANDOM_PROGRAMS_SEEDS_H_
#define TAPEFLOW_TESTS_RANDOM_PROGRAMS_SEEDS_H_

#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "tests/support/sweep.h"

namespace tapeflow::testing {

// Seeds start at `first`, so that each test has programs of its own.
inline std::vector<uint64_t> Seeds(uint64_t first, uint64_t count) {
  if (const char* only = std::getenv("TAPEFLOW_TEST_SEED"))
    return {std::stoull(only)};
  const char* factor = std::getenv("TAPEFLOW_TEST_PROGRAMS");
  std::vector<uint64_t> seeds(Sweep::SampleSize(count) *
                              (factor == nullptr ? 1 : std::stoull(factor)));
  std::iota(seeds.begin(), seeds.end(), first);
  return seeds;
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_RANDOM_PROGRAMS_SEEDS_H_
