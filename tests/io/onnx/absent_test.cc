// Linked with what a build without protozero has in place of ONNX.

#include "tapeflow/onnx.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::onnx_absent_test {
namespace {

TEST_CASE("Without protozero, LoadOnnx says what is missing") {
  CHECK_THROWS_WITH(LoadOnnx("model.onnx"),
                    Catch::Matchers::ContainsSubstring("without protozero"));
}

}  // namespace
}  // namespace tapeflow::testing::onnx_absent_test
