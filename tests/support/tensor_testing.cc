#include "tests/support/tensor_testing.h"

#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::testing {
namespace {

bool IsClose(double actual, double expected, double relative, double absolute) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <=
         absolute + relative * std::abs(expected);
}

std::string FirstDifference(const std::vector<double>& actual,
                            const std::vector<double>& expected,
                            double relative, double absolute) {
  std::ostringstream fault;
  fault.precision(17);
  if (actual.size() != expected.size()) {
    fault << "has " << actual.size() << " elements, not " << expected.size();
    return fault.str();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (IsClose(actual[i], expected[i], relative, absolute)) continue;
    fault << "has " << actual[i] << " at element " << i << ", not "
          << expected[i];
    break;
  }
  return fault.str();
}

}  // namespace

Tensor Vec(std::initializer_list<double> values) {
  return Constant<double>(values);
}

std::vector<double> Values(const Tensor& tensor) {
  return Cast(tensor, DType::kFloat64).ToVector<double>();
}

FaultMatcher<Tensor> IsCloseTo(const Tensor& expected, double relative,
                               double absolute) {
  return FaultMatcher<Tensor>([=](const Tensor& actual) {
    if (actual.type() == expected.type()) {
      return FirstDifference(Values(actual), Values(expected), relative,
                             absolute);
    }
    std::ostringstream fault;
    fault << "is " << actual.type() << ", not " << expected.type();
    return fault.str();
  });
}

FaultMatcher<Tensor> HasValues(std::vector<double> expected, double relative,
                               double absolute) {
  return FaultMatcher<Tensor>(
      [=, expected = std::move(expected)](const Tensor& actual) {
        return FirstDifference(Values(actual), expected, relative, absolute);
      });
}

FaultMatcher<Error> ErrorSays(std::vector<std::string> parts) {
  return FaultMatcher<Error>([parts = std::move(parts)](const Error& error) {
    const std::string message = error.what();
    for (const std::string& part : parts) {
      if (message.find(part) == std::string::npos) {
        return "does not say \"" + part + "\"";
      }
    }
    return std::string();
  });
}

}  // namespace tapeflow::testing
