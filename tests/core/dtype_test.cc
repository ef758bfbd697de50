#include "tapeflow/core/dtype.h"

#include <cstdint>

#include "tapeflow/base/error.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::dtype_test {
namespace {

using internal::Element;
using internal::kDTypeOf;

static_assert(kDTypeOf<long long> == DType::kInt64);
static_assert(!Element<int16_t> && !Element<uint32_t> && !Element<void>);

TEST_CASE("A visitor refuses a dtype that it has no case for", "[dtype]") {
  const auto size = [](auto zero) { return sizeof(zero); };
  CHECK(internal::VisitFloating(DType::kFloat32, size) == 4);
  CHECK(internal::VisitFloating(DType::kFloat64, size) == 8);
  CHECK_THROWS_WITH(
      internal::VisitFloating(DType::kInt64, size),
      "tapeflow: this operation is not implemented for dtype int64");
  CHECK_THROWS_AS(internal::IsSinglePrecision(DType::kInt32), Error);
  const auto next = static_cast<DType>(internal::kNumDTypes);
  CHECK_THROWS_AS(internal::VisitDType(next, size), Error);
}

TEST_CASE("Numbers take the later kind, and then the larger size", "[dtype]") {
  using enum DType;
  const DType rising[] = {kBool, kUInt8, kInt32, kInt64, kFloat32, kFloat64};
  for (int low = 0; low < 6; ++low) {
    for (int high = low; high < 6; ++high) {
      CHECK(internal::Promoted(rising[low], rising[high]) == rising[high]);
      CHECK(internal::Promoted(rising[high], rising[low]) == rising[high]);
    }
  }
}

}  // namespace
}  // namespace tapeflow::testing::dtype_test
