#include <cmath>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "examples/common/plot.h"
#include "tests/support/catch.h"

namespace examples::example_support_test {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("A plot spans its frame, skips NaN and escapes text", "[demo]") {
  const std::string svg =
      ToSvg({"a < b", "x", "y", {{"s", {0, 4, 8}, {0, std::nan(""), 16}}}});
  CHECK_THAT(svg, ContainsSubstring("d='M70 350L560 40'"));
  CHECK_THAT(svg, ContainsSubstring("a &#60; b"));
  CHECK_THAT(ToSvg({"", "", "", {{"", {1}, {1}}}}), !ContainsSubstring("nan"));
  CHECK_THROWS_WITH(SaveSvg("/no/such/folder/a.svg", {}),
                    ContainsSubstring("cannot write"));
}

TEST_CASE("An example runs only on a whole and valid command line", "[demo]") {
  std::string file;
  int64_t steps = 5;
  Flags flags("example");
  flags.AddOperand("FILE", file);
  flags.AddInteger("--steps", 1, steps);
  const auto status = [&](std::vector<std::string> words) {
    std::vector<char*> argv(1);
    for (std::string& word : words) argv.push_back(word.data());
    return flags.Run(static_cast<int>(argv.size()), argv.data(),
                     [] { return true; });
  };
  CHECK(status({"--steps", "7", "a.txt"}) == 0);
  CHECK(file == "a.txt");
  CHECK(steps == 7);
  CHECK(status({}) == 1);
  CHECK(status({"a.txt", "b.txt"}) == 1);
  CHECK(status({"a.txt", "--steps"}) == 1);
  CHECK(status({"a.txt", "--steps", "0"}) == 1);
}

}  // namespace
}  // namespace examples::example_support_test
