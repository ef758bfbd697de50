#include <locale>
#include <sstream>
#include <string>

#include "tapeflow/tapeflow.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::locale_test {
namespace {

// Writes 1234.5 as "1_2_3_4,5".
class EveryDigitGrouped final : public std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '_'; }
  std::string do_grouping() const override { return "\1"; }
};

class ScopedLocale {
 public:
  ~ScopedLocale() { std::locale::global(before_); }

 private:
  std::locale before_ = std::locale::global(
      std::locale(std::locale::classic(), new EveryDigitGrouped));
};

// All the kinds of text that the library writes.
std::string SampleText() {
  const Context context({.cpu_devices = 11});
  const auto f = [](Tensor x) {
    for (int i = 0; i < 6; ++i) x = Slice(x * 12.5, 0, 0, 1200 - i);
    return x;
  };
  const TracedGraph graph = Trace(f).GraphFor(Zeros({1200}));
  std::ostringstream text;
  text << context.device("CPU:10") << Vec({1234.5, 2}) << Arange(1200) << graph
       << ExportC(graph);
  return text.str();
}

TEST_CASE("Names, printing and exported C ignore the program's locale") {
  const std::string usual = SampleText();
  CHECK(usual.find("CPU:10Tensor([1234.5, 2]") != std::string::npos);
  const ScopedLocale locale;
  CHECK(SampleText() == usual);
  CHECK_REFUSED(Gather(Vec({1}), Constant<int64_t>({1234}), 0), "1234");
}

}  // namespace
}  // namespace tapeflow::testing::locale_test
