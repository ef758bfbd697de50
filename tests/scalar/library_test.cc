// Active scalars across the border of a shared library. This is a program of
// its own. It links one build of library.cc, whose symbols are hidden, and
// loads another that is bound to its own copy of everything.

#include "tests/scalar/library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace scalar_testing::library_test {
namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)

void CheckTransformsStayApart(const Library& library) {
  CHECK(library.reverse_slope(3) == 3);
  CHECK(library.forward_slope(3) == 3);
  CHECK_THROWS_AS(Grad([&](Real x) { return library.reverse_slope(x); })(3.0),
                  Error);
  CHECK_ERROR(
      "would mix",
      Jvp([&](Dual<double> x) { return library.forward_slope(x); }, 3.0, 1.0));
}

TEST_CASE("A library that hides its symbols shares the program's transforms",
          "[scalar]") {
  const Library& library = *ScalarTestLibrary();
  CHECK(Grad(library.square)(3.0) == 6);
  CHECK(Grad(Grad(library.nested_square))(3.0) == 2);
  CHECK(Jvp(library.square_by_rule, 3.0, 1.0).second == 6);
  CheckTransformsStayApart(library);
}

TEST_CASE("A library that cannot share them gives errors", "[scalar]") {
  const char* path = std::getenv("TAPEFLOW_TEST_MODULE");
  REQUIRE(path != nullptr);
  void* module = dlopen(path, RTLD_NOW);
  REQUIRE(module != nullptr);
  const Library& library = *reinterpret_cast<decltype(&ScalarTestLibrary)>(
      dlsym(module, "ScalarTestLibrary"))();
  CHECK_ERROR("-rdynamic", Grad(library.square)(3.0));
  CheckTransformsStayApart(library);
}

}  // namespace
}  // namespace scalar_testing::library_test
