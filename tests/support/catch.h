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

// Catch2's CHECK and REQUIRE repeat their expression twice more, for the sake
// of warnings. Each copy of a lambda has a type of its own, so a transform of
// it would be instantiated three times. This is their macro without the copies.
#pragma GCC system_header
#undef INTERNAL_CATCH_TEST
#define INTERNAL_CATCH_TEST(macro_name, disposition, ...)             \
  do {                                                                \
    Catch::AssertionHandler catch_handler(macro_name##_catch_sr,      \
                                          CATCH_INTERNAL_LINEINFO,    \
                                          #__VA_ARGS__, disposition); \
    try {                                                             \
      CATCH_INTERNAL_START_WARNINGS_SUPPRESSION                       \
      CATCH_INTERNAL_SUPPRESS_PARENTHESES_WARNINGS                    \
      catch_handler.handleExpr(Catch::Decomposer() <= __VA_ARGS__);   \
      CATCH_INTERNAL_STOP_WARNINGS_SUPPRESSION                        \
    } catch (...) {                                                   \
      catch_handler.handleUnexpectedInflightException();              \
    }                                                                 \
    catch_handler.complete();                                         \
  } while (false)

#endif  // TAPEFLOW_TESTS_SUPPORT_CATCH_H_
