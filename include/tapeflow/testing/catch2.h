// A matcher for Catch2, version 2 or 3. Include it after Catch2's own header,
// and beside <tapeflow/tapeflow.h> or <tapeflow/scalar.h>:
//
//   CHECK_THAT(loss, HasCorrectGradients(parameters, {.order = 2}));

#ifndef TAPEFLOW_TESTING_CATCH2_H_
#define TAPEFLOW_TESTING_CATCH2_H_

#include <sstream>
#include <string>
#include <utility>

#include "tapeflow/base/check_report.h"
#include "tapeflow/base/tree.h"

#ifdef TWOBLUECUBES_SINGLE_INCLUDE_CATCH_HPP_INCLUDED
#define TAPEFLOW_CATCH_MATCHER_BASE Catch::Matchers::Impl::MatcherUntypedBase
#else
#include <catch2/matchers/catch_matchers_templated.hpp>
#define TAPEFLOW_CATCH_MATCHER_BASE Catch::Matchers::MatcherGenericBase
#endif

namespace tapeflow {
namespace internal {

template <class Tree>
class GradientMatcher final : public TAPEFLOW_CATCH_MATCHER_BASE {
 public:
  GradientMatcher(Tree x, const CheckOptions& options)
      : x_(std::move(x)), options_(options) {}

  template <class F>
  bool match(const F& f) const {
    report_ = CheckGradients(f, x_, options_);
    return report_.ok();
  }

  std::string describe() const override {
    std::ostringstream text;
    text << "has correct gradients: " << report_;
    return text.str();
  }

 private:
  Tree x_;
  CheckOptions options_;
  mutable CheckReport report_;
};

}  // namespace internal

// Matches a function that passes CheckGradients at `x`, and shows the report of
// one that does not.
template <class Tree>
auto HasCorrectGradients(const Tree& x, const CheckOptions& options = {}) {
  return internal::GradientMatcher(internal::OwningCopy(x), options);
}

}  // namespace tapeflow

#undef TAPEFLOW_CATCH_MATCHER_BASE

#endif  // TAPEFLOW_TESTING_CATCH2_H_
