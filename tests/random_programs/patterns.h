// What random programs are made of. A pattern adds a few steps to a draft, or
// none if the operands that it drew do not suit it.

#ifndef TAPEFLOW_TESTS_RANDOM_PROGRAMS_PATTERNS_H_
#define TAPEFLOW_TESTS_RANDOM_PROGRAMS_PATTERNS_H_

#include <sstream>
#include <string>
#include <vector>

#include "tests/random_programs/draft.h"

namespace tapeflow::testing {

struct Pattern {
  void (*add)(Draft& draft);
  // How often it is drawn, relative to the others.
  int weight = 1;
};

std::vector<Pattern> ElementwisePatterns();
// Reductions, views, products, and the layers that are made of them.
std::vector<Pattern> ArrayPatterns();

// The parts, streamed one after another.
template <class... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

}  // namespace tapeflow::testing

// Adds `expression`, in which x[i] is the i-th of the operands that follow, and
// shows it in the listing as `text`.
#define TAPEFLOW_STEP(draft, text, expression, ...) \
  (draft).builder().AddOp(text, {__VA_ARGS__},      \
                          [=](const Tensors& x) { return expression; })

#endif  // TAPEFLOW_TESTS_RANDOM_PROGRAMS_PATTERNS_H_
