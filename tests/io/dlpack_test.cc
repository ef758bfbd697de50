#include "tapeflow/io/dlpack.h"

#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "src/io/dlpack_layout.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::dlpack_test {
namespace {

namespace dlpack = internal::dlpack;
using testing::ErrorSays;
using testing::HasValues;
using testing::IsCloseTo;
using testing::Vec;

// Another library's offer of float64 elements, which counts its deletions.
template <class Layout>
struct Offer {
  using Public = typename Layout::Public;

  Offer(void* data, std::vector<int64_t> dims, std::vector<int64_t> steps = {})
      : shape(std::move(dims)), strides(std::move(steps)) {
    layout.array = {.data = data,
                    .rank = static_cast<int32_t>(shape.size()),
                    .number_kind = 2,
                    .bits = 64,
                    .shape = shape.data(),
                    .strides = strides.empty() ? nullptr : strides.data()};
    layout.owner = &deletions;
    layout.deleter = [](Public* done) {
      ++*static_cast<int*>(dlpack::LayoutOf(done)->owner);
    };
  }

  Tensor Import() { return FromDLPack(reinterpret_cast<Public*>(&layout)); }

  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  Layout layout;
  int deletions = 0;
};
using OldOffer = Offer<dlpack::Unversioned>;
using NewOffer = Offer<dlpack::Versioned>;

const void* AddressOf(const Tensor& tensor) {
  DLManagedTensor* managed = ToDLPack(tensor);
  const void* data = dlpack::LayoutOf(managed)->array.data;
  dlpack::LayoutOf(managed)->deleter(managed);
  return data;
}

Tensor Matrix() { return Constant<double>({0, 1, 2, 3, 4, 5}, {2, 3}); }

TEST_CASE("DLPack imports honour strides and byte offsets") {
  struct Row {
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    int first;
    std::vector<double> expected;
  };
  const Row rows[] = {
      {{2, 3}, {}, 0, {0, 1, 2, 3, 4, 5}},
      {{3, 2}, {1, 3}, 0, {0, 3, 1, 4, 2, 5}},
      {{3}, {-1}, 2, {2, 1, 0}},
      {{2, 3}, {0, 1}, 0, {0, 1, 2, 0, 1, 2}},
      {{3}, {}, 3, {3, 4, 5}},
      {{2, 2}, {-3, 2}, 3, {3, 5, 0, 2}},
      {{3, 2}, {1, 1}, 1, {1, 2, 2, 3, 3, 4}},
      {{1, 2}, {std::numeric_limits<int64_t>::min(), 2}, 0, {0, 2}},
      {{}, {}, 4, {4}},
  };
  const double values[] = {0, 1, 2, 3, 4, 5};
  for (const Row& row : rows) {
    for (const int misalignment : {0, 1, 4}) {
      CAPTURE(row.shape, row.strides, misalignment);
      alignas(8) char bytes[sizeof(values) + 8] = {};
      std::memcpy(bytes + misalignment, values, sizeof(values));
      OldOffer offer(bytes, row.shape, row.strides);
      offer.layout.array.byte_offset = misalignment + 8 * row.first;
      {
        const Tensor x = offer.Import();
        const Tensor expected = Constant(row.expected, row.shape);
        CHECK_THAT(x, IsCloseTo(expected));
        CHECK_THAT(Sum(x * x), IsCloseTo(Sum(expected * expected)));
        // Only a copy lets the memory go at once.
        CHECK(offer.deletions == (misalignment == 0 ? 0 : 1));
      }
      CHECK(offer.deletions == 1);
    }
  }
}

TEST_CASE("DLPack memory is shared, never written, and kept by views") {
  double values[] = {0, 1, 2, 3, 4, 5};
  NewOffer offer(values, {2, 3});
  Tensor x = offer.Import();
  CHECK(AddressOf(x) == values);
  Tensor row = Slice(x, 0, 1, 2);
  x = Tensor();
  CHECK(offer.deletions == 0);
  CHECK_THAT(row, HasValues({3, 4, 5}));
  row = Tensor();
  CHECK(offer.deletions == 1);

  CHECK_THAT(-offer.Import() + 1, HasValues({1, 0, -1, -2, -3, -4}));
  CHECK(values[5] == 5);
  CHECK(offer.deletions == 2);

  offer.layout.deleter = nullptr;
  offer.layout.minor_version = 99;
  CHECK_THAT(offer.Import(), IsCloseTo(Matrix()));
}

TEST_CASE("DLPack imports an empty tensor without data") {
  NewOffer offer(nullptr, {0, 3});
  CHECK(offer.Import().type() == TensorType{DType::kFloat64, {0, 3}});
  CHECK(offer.deletions == 1);
}

TEST_CASE("DLPack takes any byte but 0 for true") {
  uint8_t bytes[] = {0, 1, 2, 255};
  NewOffer offer(bytes, {4});
  offer.layout.array.number_kind = 6;
  offer.layout.array.bits = 8;
  CHECK_THAT(Cast(offer.Import(), DType::kInt32), HasValues({0, 1, 1, 1}));
  offer.shape[0] = 2;
  CHECK(AddressOf(offer.Import()) == bytes);
}

template <class Layout>
void CheckRefused(void (*spoil)(dlpack::Array&), const std::string& cause) {
  CAPTURE(cause);
  double values[6] = {};
  Offer<Layout> offer(values, {2, 3}, {3, 1});
  spoil(offer.layout.array);
  CHECK_THROWS_MATCHES(offer.Import(), Error, ErrorSays({"FromDLPack", cause}));
  CHECK(offer.deletions == 1);
}

TEST_CASE("DLPack shares float16 and bfloat16 both ways", "[narrow]") {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const Tensor x = Transpose(Cast(Matrix(), dtype));
    DLManagedTensor* managed = ToDLPack(x);
    const dlpack::Array& array = dlpack::LayoutOf(managed)->array;
    CHECK(array.number_kind == (dtype == DType::kFloat16 ? 2 : 4));
    CHECK(array.bits == 16);
    const Tensor shared = FromDLPack(managed);
    CHECK(AddressOf(shared) == AddressOf(x));
    CHECK_THAT(shared, IsCloseTo(x));
  }
}

TEST_CASE("DLPack refusals name the cause and call the deleter once") {
  using Array = dlpack::Array;
  const std::pair<void (*)(Array&), const char*> rows[] = {
      {[](Array& a) { a.device_kind = 2; }, "device type 2"},
      {[](Array& a) { a.lanes = 4; }, "4 lanes"},
      {[](Array& a) { a.bits = 8; }, "dtype float8; accepts bool"},
      {[](Array& a) { a.number_kind = 1; }, "uint64"},
      {[](Array& a) { a.number_kind = 4; }, "bfloat64"},
      {[](Array& a) { a.number_kind = 200; }, "code 200"},
      {[](Array& a) { a.rank = -1; }, "-1 axes"},
      {[](Array& a) { a.rank = 17; }, "17 axes"},
      {[](Array& a) { a.shape = nullptr; }, "null shape"},
      {[](Array& a) { a.shape[0] = -1; }, "negative size"},
      {[](Array& a) { a.shape[0] = int64_t{1} << 62; }, "overflows"},
      {[](Array& a) { a.strides[0] = int64_t{1} << 60; }, "overflow"},
      {[](Array& a) { a.strides[1] = -(int64_t{1} << 60); }, "overflow"},
      {[](Array& a) { a.byte_offset = uint64_t{1} << 63; }, "overflow"},
      {[](Array& a) { a.data = nullptr; }, "null data"},
  };
  for (const auto& [spoil, cause] : rows) {
    CheckRefused<dlpack::Unversioned>(spoil, cause);
    CheckRefused<dlpack::Versioned>(spoil, cause);
  }

  NewOffer newer(nullptr, {0});
  newer.layout.major_version = 2;
  CHECK_THROWS_MATCHES(newer.Import(), Error, ErrorSays({"version 2.0"}));
  CHECK(newer.deletions == 1);
  CHECK_THROWS_MATCHES(FromDLPack(static_cast<DLManagedTensor*>(nullptr)),
                       Error, ErrorSays({"null pointer"}));
}

TEST_CASE("DLPack carries every dtype there and back without a copy") {
  const struct {
    DType dtype;
    int code;
    int bits;
  } rows[] = {{DType::kBool, 6, 8},     {DType::kUInt8, 1, 8},
              {DType::kInt32, 0, 32},   {DType::kInt64, 0, 64},
              {DType::kFloat32, 2, 32}, {DType::kFloat64, 2, 64}};
  for (const auto& row : rows) {
    const Tensor x = Transpose(Cast(Matrix(), row.dtype));
    DLManagedTensorVersioned* managed = ToDLPackVersioned(x);
    const dlpack::Versioned& layout = *dlpack::LayoutOf(managed);
    CHECK(layout.major_version == 1);
    CHECK(layout.flags == 1);
    const dlpack::Array& array = layout.array;
    CHECK(array.device_kind == 1);
    CHECK(array.number_kind == row.code);
    CHECK(array.bits == row.bits);
    REQUIRE(array.rank == 2);
    CHECK(std::vector(array.shape, array.shape + 2) ==
          std::vector<int64_t>{3, 2});
    CHECK(std::vector(array.strides, array.strides + 2) ==
          std::vector<int64_t>{1, 3});
    const Tensor back = FromDLPack(managed);
    CHECK_THAT(back, IsCloseTo(x));
    CHECK(AddressOf(back) == AddressOf(x));
  }
  for (const Tensor& x :
       {Scalar(7.0), Zeros({0, 3}), BroadcastTo(Vec({1, 2}), {3, 2})})
    CHECK_THAT(FromDLPack(ToDLPack(x)), IsCloseTo(x));
}

TEST_CASE("DLPack exports a reversed view as a copy") {
  DLManagedTensorVersioned* managed = ToDLPackVersioned(Flip(Vec({0, 1, 2})));
  CHECK(dlpack::LayoutOf(managed)->array.strides[0] == 1);
  CHECK(dlpack::LayoutOf(managed)->flags == 3);
  CHECK_THAT(FromDLPack(managed), HasValues({2, 1, 0}));
}

TEST_CASE("A DLPack export keeps its values until any thread deletes it",
          "[threads]") {
  const Tensor variable = Variable(Vec({1, 2}));
  DLManagedTensor* before = ToDLPack(variable);
  Assign(variable, variable * 10);
  CHECK_THAT(FromDLPack(before), HasValues({1, 2}));

  double value = 7;
  OldOffer offer(&value, {});
  DLManagedTensor* managed = ToDLPack(offer.Import());
  CHECK(offer.deletions == 0);
  std::thread(dlpack::LayoutOf(managed)->deleter, managed).join();
  CHECK(offer.deletions == 1);
}

TEST_CASE("DLPack exports only a tensor that has values") {
  CHECK_THROWS_AS(ToDLPack(Tensor()), Error);
  const auto through = [](const Tensor& x) { return FromDLPack(ToDLPack(x)); };
  CHECK_THROWS_MATCHES(Trace(through)(Vec({1})), Error,
                       ErrorSays({"ToDLPack", "traced"}));
}

}  // namespace
}  // namespace tapeflow::dlpack_test
