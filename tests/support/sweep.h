// Long sweeps run whole unless TAPEFLOW_TEST_ONE_IN=n asks for a sample of
// their items, as CI does under the sanitizers.

#ifndef TAPEFLOW_TESTS_SUPPORT_SWEEP_H_
#define TAPEFLOW_TESTS_SUPPORT_SWEEP_H_

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>

namespace tapeflow::testing {

class Sweep {
 public:
  static bool IsWhole() { return OneIn() == 1; }

  // How many to run, out of `count` items that are all alike.
  static int SampleSize(int count) { return (count + OneIn() - 1) / OneIn(); }

  // Whether to leave out the next item. The first always runs. The rest are
  // drawn, since a fixed stride could meet the same dtype every time.
  bool Skips() {
    const bool skips = (state_ >> 33) % OneIn() != 0;
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return skips;
  }

 private:
  static int OneIn() {
    const char* text = std::getenv("TAPEFLOW_TEST_ONE_IN");
    return text == nullptr ? 1 : std::max(std::stoi(text), 1);
  }

  uint64_t state_ = 0;
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_SUPPORT_SWEEP_H_
