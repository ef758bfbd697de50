// What the tests of traced scalar code share. They are outside namespace
// tapeflow, so that names are looked up as in a user's code.

#ifndef TAPEFLOW_TESTS_SYMBOLIC_TRACED_TESTING_H_
#define TAPEFLOW_TESTS_SYMBOLIC_TRACED_TESTING_H_

#include <string>
#include <vector>

#include "tapeflow/scalar.h"
#include "tapeflow/transforms/trace.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace scalar_testing {

// Keeps the warnings of the traced functions that have its options.
struct Warnings {
  tapeflow::TraceOptions Options() {
    return {
        .on_warning = [this](const std::string& text) { all.push_back(text); }};
  }
  bool IsOneWith(const std::string& part) const {
    return all.size() == 1 && all[0].find(part) != std::string::npos;
  }

  std::vector<std::string> all;
};

template <class Tree>
Numbers Flat(const Tree& tree) {
  return tapeflow::internal::scalar::FlattenScalars<double>(tree);
}

inline constexpr Tolerance kRounding = {1e-11, 1e-13};

// Checks that compiled code, and not the tape, gives what `f` does at each
// point.
template <class F, class Point>
void ExpectCompiled(const F& f, const std::vector<Point>& points,
                    int num_paths = 1) {
  Warnings warnings;
  const auto traced = tapeflow::Trace(f, warnings.Options());
  for (const Point& x : points)
    ExpectNear(Flat(traced(x)), Flat(f(x)), kRounding);
  CHECK(traced.num_traces() == num_paths);
  CHECK(warnings.all == std::vector<std::string>());
}

}  // namespace scalar_testing

#endif  // TAPEFLOW_TESTS_SYMBOLIC_TRACED_TESTING_H_
