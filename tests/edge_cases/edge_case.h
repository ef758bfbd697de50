// Checks one corner case in every mode that applies to it.

#ifndef TAPEFLOW_TESTS_EDGE_CASES_EDGE_CASE_H_
#define TAPEFLOW_TESTS_EDGE_CASES_EDGE_CASE_H_

#include <limits>
#include <string>
#include <vector>

#include "tapeflow/core/tensor.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::edge_cases {

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

using X = const Tensor&;
using Function = Callable<Tensor(X)>;

struct Tolerance {
  double relative = 1e-12;
  double absolute = 0;
};

// Each of these runs eagerly and traced, and names `label` if it fails.
void ExpectValue(const char* label, const Function& f, X x,
                 const std::vector<double>& expected, Tolerance tolerance = {});
// Of the sum of f's elements, in reverse and in forward mode.
void ExpectGradient(const char* label, const Function& f, X x,
                    const std::vector<double>& expected,
                    Tolerance tolerance = {});
// The same, in all four nestings of the two modes.
void ExpectHessian(const char* label, const Function& f, X x,
                   const std::vector<double>& expected,
                   Tolerance tolerance = {});
void ExpectError(const char* label, const Function& f, X x,
                 const std::vector<std::string>& message_parts);

// Element `i` of a vector.
Tensor At(X x, int i);

}  // namespace tapeflow::testing::edge_cases

#endif  // TAPEFLOW_TESTS_EDGE_CASES_EDGE_CASE_H_
