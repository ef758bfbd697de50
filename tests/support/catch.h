// Catch2, version 2 or 3. Tests include this header and never Catch2's own, and
// spell things as version 3 does: Catch::Approx, Catch::Matchers::MatcherBase,
// Catch::Matchers::ContainsSubstring, WithinAbs and WithinRel.

#ifndef TAPEFLOW_TESTS_SUPPORT_CATCH_H_
#define TAPEFLOW_TESTS_SUPPORT_CATCH_H_

// The build says which version it links, since both may be on the include path.
#ifndef TAPEFLOW_CATCH_VERSION
#define TAPEFLOW_CATCH_VERSION 2
#endif

#if TAPEFLOW_CATCH_VERSION >= 3

#include <catch2/catch_approx.hpp>
#include <catch2/catch_session.hpp>
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_adapters.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_predicate.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <catch2/matchers/catch_matchers_vector.hpp>

#else

#include <catch2/catch.hpp>
#include <string>

namespace Catch {  // NOLINT(readability-identifier-naming)

using Detail::Approx;

namespace Matchers {  // NOLINT(readability-identifier-naming)

using Impl::MatcherBase;

inline StdString::ContainsMatcher ContainsSubstring(const std::string& text) {
  return Contains(text);
}

}  // namespace Matchers
}  // namespace Catch

#endif

#endif  // TAPEFLOW_TESTS_SUPPORT_CATCH_H_
