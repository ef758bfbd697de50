#include "tests/edge_cases/edge_case.h"

#include <cstdint>
#include <string>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::edge_cases {
namespace {

Tensor Basis(X like, int64_t i) {
  return Reshape(Cast(Arange(like.size()) == i, like.dtype()), like.shape());
}

// The Jacobian as a matrix, a row or a column at a time.
Function Differentiated(const Function& f, bool forward) {
  return [=](X x) {
    std::vector<Tensor> parts;
    if (forward) {
      for (int64_t i = 0; i < x.size(); ++i) {
        parts.push_back(Reshape(Jvp(f, x, Basis(x, i)).second, {-1, 1}));
      }
      return Concat(parts, 1);
    }
    const auto [y, pullback] = Vjp(f, x);
    for (int64_t i = 0; i < y.size(); ++i) {
      const Tensor gradient = pullback(Basis(y, i));
      CHECK(gradient.type() == x.type());
      parts.push_back(Reshape(gradient, {1, -1}));
    }
    return Concat(parts, 0);
  };
}

Function Summed(const Function& f) {
  return [=](X x) { return Sum(f(x)); };
}

}  // namespace

void ExpectValue(const char* label, const Function& f, X x,
                 const std::vector<double>& expected, Tolerance tolerance) {
  INFO(label);
  const auto matcher =
      HasValues(expected, tolerance.relative, tolerance.absolute);
  CHECK_THAT(f(x), matcher);
  CHECK_THAT(Trace(f)(x), matcher);
}

void ExpectGradient(const char* label, const Function& f, X x,
                    const std::vector<double>& expected, Tolerance tolerance) {
  for (const bool forward : {false, true}) {
    CAPTURE(forward);
    ExpectValue(label, Differentiated(Summed(f), forward), x, expected,
                tolerance);
  }
}

void ExpectHessian(const char* label, const Function& f, X x,
                   const std::vector<double>& expected, Tolerance tolerance) {
  for (const bool inner_forward : {false, true}) {
    const Function gradient = Differentiated(Summed(f), inner_forward);
    for (const bool outer_forward : {false, true}) {
      CAPTURE(inner_forward, outer_forward);
      ExpectValue(label, Differentiated(gradient, outer_forward), x, expected,
                  tolerance);
    }
  }
}

void ExpectError(const char* label, const Function& f, X x,
                 const std::vector<std::string>& message_parts) {
  INFO(label);
  CHECK_THROWS_MATCHES(f(x), Error, ErrorSays(message_parts));
  CHECK_THROWS_MATCHES(Trace(f)(x), Error, ErrorSays(message_parts));
}

Tensor At(X x, int i) { return Reshape(Slice(x, 0, i, i + 1), {}); }

}  // namespace tapeflow::testing::edge_cases
