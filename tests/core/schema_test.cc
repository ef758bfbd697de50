// An op's attributes come from the members of its struct.

#include "src/core/schema.h"

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "tests/support/catch.h"

namespace tapeflow::testing::schema_test {
namespace {

using internal::AttributeKind;

struct Held final : internal::Function {};

struct Inner {
  int64_t axis;
  bool reverse = true;
};

struct Outer {
  Inner inner;
  double beta1;
  DType dtype;
  absl::Span<const int64_t> sizes;
  const char* caller;
  const Held* held;
};

constinit const internal::Schema<Outer> kOuter({.name = "Outer"});

TEST_CASE("A schema has its struct's names and kinds", "[schema]") {
  const std::vector<std::string> names(kOuter.attribute_names.begin(),
                                       kOuter.attribute_names.end());
  CHECK(names == std::vector<std::string>{"axis", "reverse", "beta1", "dtype",
                                          "sizes", "caller", "held"});
  const std::vector<AttributeKind> kinds(kOuter.attribute_kinds.begin(),
                                         kOuter.attribute_kinds.end());
  using enum AttributeKind;
  CHECK(kinds ==
        std::vector{kInteger, kFlag, kReal, kDType, kDims, kString, kOpaque});
}

TEST_CASE("A list of attributes owns what its struct borrows", "[schema]") {
  auto held = std::make_shared<const Held>();
  const std::weak_ptr<const Held> watched = held;
  const auto list = internal::ToList(Outer{{.axis = 3},
                                           0.5,
                                           DType::kInt32,
                                           Dims{4, 5},
                                           std::string("Sum").c_str(),
                                           held.get()});
  held.reset();
  const auto read = internal::FromList<Outer>(list);
  CHECK(read.inner.axis == 3);
  CHECK(read.inner.reverse);
  CHECK(read.beta1 == 0.5);
  CHECK(read.dtype == DType::kInt32);
  CHECK(Dims(read.sizes.begin(), read.sizes.end()) == Dims{4, 5});
  CHECK(std::string(read.caller) == "Sum");
  CHECK(read.held == watched.lock().get());
  CHECK(internal::FromList<Inner>(list).axis == 3);
}

}  // namespace
}  // namespace tapeflow::testing::schema_test
