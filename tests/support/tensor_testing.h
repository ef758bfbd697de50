// Short ways to make tensors and to say what is expected of them.

#ifndef TAPEFLOW_TESTS_SUPPORT_TENSOR_TESTING_H_
#define TAPEFLOW_TESTS_SUPPORT_TENSOR_TESTING_H_

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/print.h"
#include "tests/support/catch.h"

namespace tapeflow::testing {

// A float64 vector.
Tensor Vec(std::initializer_list<double> values);

// The elements of a tensor of any dtype, in row-major order.
std::vector<double> Values(const Tensor& tensor);

// Matches when `find_fault` gives an empty string, and otherwise reports it.
template <class T>
class FaultMatcher final : public Catch::Matchers::MatcherBase<T> {
 public:
  explicit FaultMatcher(std::function<std::string(const T&)> find_fault)
      : find_fault_(std::move(find_fault)) {}

  bool match(const T& actual) const override {
    fault_ = find_fault_(actual);
    return fault_.empty();
  }
  std::string describe() const override {
    return fault_.empty() ? "is as expected" : fault_;
  }

 private:
  std::function<std::string(const T&)> find_fault_;
  mutable std::string fault_;
};

// The shape and dtype are those of `expected`, and each element is within
// absolute + relative * |expected|. NaN and ∞ must match.
FaultMatcher<Tensor> IsCloseTo(const Tensor& expected, double relative = 1e-12,
                               double absolute = 0);

// The same test of the elements alone, in any shape and dtype.
FaultMatcher<Tensor> HasValues(std::vector<double> expected,
                               double relative = 1e-12, double absolute = 0);

// The message contains every part. For CHECK_THROWS_MATCHES(expr, Error, ...).
FaultMatcher<Error> ErrorSays(std::vector<std::string> parts);

// The expression throws an Error whose message has all the parts.
#define CHECK_REFUSED(expression, ...) \
  CHECK_THROWS_MATCHES(expression, Error, ErrorSays({__VA_ARGS__}))

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_SUPPORT_TENSOR_TESTING_H_
