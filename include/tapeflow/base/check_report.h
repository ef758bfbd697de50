// What CheckGradients takes and gives, on tensors and on scalars.

#ifndef TAPEFLOW_BASE_CHECK_REPORT_H_
#define TAPEFLOW_BASE_CHECK_REPORT_H_

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/base/differentiator.h"
#include "tapeflow/base/throw_error.h"

namespace tapeflow {

class GradientRegistry;

// How thoroughly CheckGradients compares. A count below 1, or a tolerance below
// 0, is an error.
struct CheckOptions {
  // Checks derivatives up to this order.
  int order = 1;
  // How many elements of each tensor, vector or matrix are probed one by one. A
  // random direction covers the others together.
  int64_t max_elements = 64;
  // Two values agree within absolute + relative * the larger, plus the rounding
  // error of the difference. By default 1e-6 and 1e-9 in float64, and 1e-2 and
  // 1e-4 if any tensor is float32; the absolute one shrinks to suit a gradient
  // that is small throughout.
  std::optional<double> relative_tolerance = {};
  std::optional<double> absolute_tolerance = {};
  // Also compares forward mode with reverse.
  bool forward = true;
  // Chooses the elements, the directions and the weights of the outputs.
  uint64_t seed = 0;
  // Null for the default registry.
  const GradientRegistry* registry = nullptr;
};

// What CheckGradients found. Test ok(), and print it with << if that is false.
struct CheckReport {
  // One derivative on which two methods disagree.
  struct Mismatch {
    int order = 1;      // Of the derivative.
    std::string input;  // Such as "x" or "x.layers.0.weight".
    // The element's indices. Absent for a derivative along a random direction.
    std::optional<std::vector<int64_t>> element;
    double reverse = 0;  // What reverse mode gave.
    std::string method;  // "finite differences" or "forward mode".
    double other = 0;    // What that method gave.
  };

  // Whether every comparison agreed.
  bool ok() const { return mismatches.empty(); }

  // Only those of the lowest order that has any.
  std::vector<Mismatch> mismatches;
  int64_t num_compared = 0;  // Agreeing or not.
  // The function takes only a Dual, so `reverse` holds forward mode's values.
  bool forward_only = false;
};

// This overload reports a point that holds neither tensors nor doubles.
template <int = 0, class F, class Tree>
  requires(!internal::kAnyHoldsTensor<Tree> &&
           internal::kMistakeInPoint<Tree> != internal::Mistake::kNone)
auto CheckGradients(F&& /*f*/, const Tree& /*x*/,
                    const CheckOptions& /*options*/ = {}) {
  return internal::Refuse<internal::kMistakeInPoint<Tree>, F, CheckReport>();
}

// Prints the first few mismatches, a line for each.
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(
    std::basic_ostream<char, Traits>& out, const CheckReport& report) {
  constexpr size_t kMaxShown = 10;
  std::basic_string<char, Traits> text;
  const auto print = [&](const char* before, double number,
                         const char* after = "") {
    const std::string digits = internal::RoundedText(number, 10);
    text.append(before).append(digits.data(), digits.size()).append(after);
  };
  const size_t count = report.mismatches.size();
  if (count == 0) {
    print("gradients agree in all ", report.num_compared, " comparisons\n");
  } else {
    print("gradients differ in ", count);
    print(" of ", report.num_compared, " comparisons\n");
  }
  for (size_t i = 0; i < count && i < kMaxShown; ++i) {
    const CheckReport::Mismatch& mismatch = report.mismatches[i];
    print("  order ", mismatch.order, ", input ");
    text.append(mismatch.input);
    if (mismatch.element) {
      text.append(", element [");
      for (const int64_t index : *mismatch.element)
        print(text.back() == '[' ? "" : ", ", index);
      text.append("]");
    } else {
      text.append(", along a random direction");
    }
    print(
        report.forward_only ? ": forward mode gives " : ": reverse mode gives ",
        mismatch.reverse, ", ");
    text.append(mismatch.method);
    print(" ", mismatch.other, "\n");
  }
  if (count > kMaxShown) print("  and ", count - kMaxShown, " more\n");
  return out << text;
}

}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_CHECK_REPORT_H_
