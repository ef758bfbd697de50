#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/bridge/eigen.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"

namespace tapeflow::bridge_eigen_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Doubles = std::vector<double>;

template <class Block>
Doubles ByRows(const Block& block) {
  const Eigen::Matrix<double, -1, -1, Eigen::RowMajor> copy = block;
  return {copy.data(), copy.data() + copy.size()};
}

TEST_CASE("AsEigen shows a tensor of any layout, and keeps it") {
  const Tensor x = Constant<double>({1, 2, 3, 4, 5, 6}, {2, 3});
  for (const Tensor& view :
       {x, Transpose(x), Flip(x), Slice(x, 1, 0, 3, 2),
        BroadcastTo(Slice(x, 1, 0, 1), {2, 4}), Reshape(x, {6}), Sum(x)}) {
    const auto map = AsEigen<double>(view);
    CHECK(ByRows(map) == view.ToVector<double>());
    CHECK(ByRows(map * Eigen::MatrixXd::Identity(map.cols(), map.cols())) ==
          view.ToVector<double>());
  }
  CHECK(AsEigen<double>(Transpose(x)).data() == AsEigen<double>(x).data());

  const Tensor w = Variable(x);
  const auto before = AsEigen<double>(w);
  Assign(w, w + 1);
  CHECK(before(1, 2) == 6);
  CHECK_THROWS_WITH(AsEigen<float>(x), ContainsSubstring("asked for float32"));
  CHECK_THROWS_WITH(AsEigen<float>(Ones({1, 1, 1})),
                    ContainsSubstring("rank of at most 2"));
}

TEST_CASE("FromEigen takes over a moved matrix") {
  Eigen::MatrixXd matrix{{1, 2, 3}, {4, 5, 6}};
  const double* data = matrix.data();
  CHECK(AsEigen<double>(FromEigen(matrix)).data() != data);
  CHECK(FromEigen(2 * matrix.col(1)).ToVector<double>() == Doubles{4, 10});
  const Tensor x = FromEigen(std::move(matrix));
  CHECK(AsEigen<double>(x).data() == data);
  CHECK(x.ToVector<double>() == Doubles{1, 2, 3, 4, 5, 6});
  CHECK(FromEigen(Eigen::VectorXf()).type() ==
        TensorType{DType::kFloat32, {0}});
}

template <class Block>
concept Borrowable = requires { BorrowEigen(std::declval<Block>()); };
static_assert(Borrowable<Eigen::MatrixXd&> && !Borrowable<Eigen::MatrixXd>);

TEST_CASE("Borrowed memory is never written") {
  Doubles buffer(1000, 2.0);
  const Eigen::Map<Eigen::VectorXd> map(buffer.data(), 1000);
  CHECK(AsEigen<double>(BorrowEigen(map)).data() == buffer.data());
  CHECK(Sum(BorrowEigen(map) + 1).item<double>() == 3000);
  CHECK(Sum(Trace([](const Tensor& x) { return -x; })(BorrowEigen(map)))
            .item<double>() == -2000);
  const Tensor w = Variable(BorrowEigen(map));
  Trace([&] { Assign(w, w + 1); })();
  CHECK(Sum(w).item<double>() == 3000);
  CHECK(buffer == Doubles(1000, 2.0));

  const Eigen::Matrix2d matrix{{1, 2}, {3, 4}};
  CHECK(BorrowEigen(matrix.row(1)).ToVector<double>() == Doubles{3, 4});
}

TEST_CASE("External memory is released with its last view") {
  const double values[] = {1, 2};
  int releases = 0;
  std::shared_ptr<const void> keeper(values, [&](const void*) { ++releases; });
  Tensor view = Slice(internal::WrapHostMemory("Test", {DType::kFloat64, {2}},
                                               values, {1}, std::move(keeper)),
                      0, 1, 2);
  CHECK(releases == 0);
  view = Tensor();
  CHECK(releases == 1);
}

}  // namespace
}  // namespace tapeflow::bridge_eigen_test
