// Linked with what a build without libcurl has in place of HTTP.

#include "src/io/file_systems/file_system.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::http_absent_test {
namespace {

TEST_CASE("Without libcurl, an http URL says what is missing") {
  CHECK_THROWS_WITH(internal::MakeHttpFileSystem()->Open("http://"),
                    Catch::Matchers::ContainsSubstring("without libcurl"));
}

}  // namespace
}  // namespace tapeflow::testing::http_absent_test
