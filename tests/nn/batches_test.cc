#include <algorithm>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::batches_test {
namespace {

using Numbers = std::vector<double>;

Numbers Order(const nn::BatchOptions& options) {
  std::vector<Tensor> parts;
  for (const Tensor& batch : nn::Batches(Arange(20), 8, options))
    parts.push_back(batch);
  return Values(Concat(parts));
}

TEST_CASE("Batches keep the rows of a tree together", "[nn]") {
  const Tensor labels = Arange(20);
  Numbers sizes;
  for (const auto& [x, y] :
       nn::Batches(std::pair(Stack({labels, -labels}, 1), labels), 8)) {
    CHECK_THAT(x, IsCloseTo(Stack({y, -y}, 1)));
    sizes.push_back(static_cast<double>(y.size()));
  }
  CHECK(sizes == Numbers{8, 8, 4});
  CHECK(nn::Batches(Arange(16), 8).size() == 2);
  CHECK(nn::Batches(Arange(0), 8).size() == 0);
}

TEST_CASE("Each pass has every row once, in an order that the seed fixes",
          "[nn]") {
  const Generator generator(7);
  const Generator twin(7);
  Numbers first = Order({.generator = &generator});
  CHECK(first == Order({.generator = &twin}));
  CHECK(first != Order({.generator = &generator}));
  std::ranges::sort(first);
  CHECK(first == Values(Arange(20)));
  CHECK(Order({.shuffle = false, .drop_last = true}) == Values(Arange(16)));
}

TEST_CASE("Batches refuse data that cannot be cut", "[nn]") {
  CHECK_THROWS_MATCHES(nn::Batches(std::pair(Ones({5, 2}), Ones({4})), 2),
                       Error,
                       ErrorSays({"Batches", "'1' has 4 examples", "have 5"}));
  CHECK_THROWS_MATCHES(nn::Batches(Scalar(1), 2), Error,
                       ErrorSays({"first axis"}));
  CHECK_THROWS_MATCHES(nn::Batches(Ones({5}), 0), Error,
                       ErrorSays({"batch size"}));
  CHECK_THROWS_MATCHES(nn::Batches(Ones({5}), 6, {.drop_last = true}), Error,
                       ErrorSays({"drop all 5"}));
  CHECK_THROWS_MATCHES(nn::Batches(Ones({5}), 2)[3], Error,
                       ErrorSays({"3 batches"}));
}

}  // namespace
}  // namespace tapeflow::testing::batches_test
