// Each collective is compared with ordinary ops on a tensor that has a row for
// each rank.

#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "tests/distributed/parallel/group_testing.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::collectives_test {
namespace {

using RowsFunction = Callable<Tensor(const Tensor&)>;

struct CollectiveCase {
  std::string name;
  RowsFunction on_rank;
  RowsFunction on_rows;
};

Tensor OnEveryRank(const Tensor& x, const Group& group) {
  return Stack(std::vector<Tensor>(group.size(), x));
}

Tensor SumOfRowsInOrder(const Tensor& rows) {
  Tensor sum = Gather(rows, Scalar(int64_t{0}));
  for (int64_t r = 1; r < rows.shape()[0]; ++r)
    sum = sum + Gather(rows, Scalar(r));
  return sum;
}

std::vector<CollectiveCase> CollectiveCases(const Group& group) {
  const int n = group.size();
  std::vector<CollectiveCase> cases;
  for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kMean}) {
    const auto reduce = [=](const Tensor& rows) {
      return SumOfRowsInOrder(rows) / (op == ReduceOp::kMean ? n : 1);
    };
    cases.push_back(
        {"AllReduce", [=](const Tensor& x) { return AllReduce(x, group, op); },
         [=](const Tensor& rows) { return OnEveryRank(reduce(rows), group); }});
    for (const int64_t axis : {0, -1}) {
      cases.push_back(
          {"ReduceScatter",
           [=](const Tensor& x) { return ReduceScatter(x, group, axis, op); },
           [=](const Tensor& rows) {
             return Stack(Split(reduce(rows), n, axis));
           }});
    }
  }
  cases.push_back({"Broadcast",
                   [=](const Tensor& x) { return Broadcast(x, group, n - 1); },
                   [=](const Tensor& rows) {
                     return OnEveryRank(Unstack(rows).back(), group);
                   }});
  for (const int64_t axis : {0, 1, -1}) {
    cases.push_back({"AllGather",
                     [=](const Tensor& x) { return AllGather(x, group, axis); },
                     [=](const Tensor& rows) {
                       return OnEveryRank(Concat(Unstack(rows), axis), group);
                     }});
  }
  return cases;
}

Tensor WavyRows(const Group& group, Dims shape, double frequency = 1.7) {
  shape.insert(shape.begin(), group.size());
  const Tensor count = Arange(Shape(shape).num_elements());
  return Reshape(Sin(Cast(count + 1, DType::kFloat64) * frequency), shape);
}

// Calls `check(group, case, rows)` for every group and collective.
template <class Check>
void ForEachCollective(const Check& check) {
  for (const Group& group : GroupsUnderTest()) {
    const int64_t n = group.size();
    for (const CollectiveCase& each : CollectiveCases(group)) {
      CAPTURE(n, each.name);
      check(group, each, WavyRows(group, {n, 2 * n}));
    }
  }
}

// It is not linear on either side of `f`.
RowsFunction LossAround(const RowsFunction& f) {
  return [=](const Tensor& x) { return Sum(Sin(f(x * x))); };
}

TEST_CASE("Collectives give the bits of a sum in order", "[threads]") {
  ForEachCollective([](const Group& group, const CollectiveCase& each,
                       const Tensor& rows) {
    const Tensor x = OwnRow(rows, group);
    CheckRows(each.on_rank(x), each.on_rows(rows), group);
    CheckRows(Trace(each.on_rank)(x), each.on_rows(rows), group);
    CheckRows(each.on_rank(Transpose(x)),
              each.on_rows(Transpose(rows, {0, 2, 1})), group);
    const Tensor empty = Zeros({group.size(), 0, group.size()});
    CheckRows(each.on_rank(OwnRow(empty, group)), each.on_rows(empty), group);
  });
}

TEST_CASE("A gradient is that of the sum of all ranks' results", "[threads]") {
  ForEachCollective(
      [](const Group& group, const CollectiveCase& each, const Tensor& rows) {
        RowsFunction on_rank = LossAround(each.on_rank);
        RowsFunction on_rows = LossAround(each.on_rows);
        const auto deepen = [](const RowsFunction& f) -> RowsFunction {
          return [=](const Tensor& x) { return Sum(Sin(Grad(f)(x) / 16)); };
        };
        const Tensor x = OwnRow(rows, group);
        for (int order = 1; order <= 3; ++order) {
          CAPTURE(order);
          const Tensor expected = Grad(on_rows)(rows);
          CheckRows(Grad(on_rank)(x), expected, group, 1e-10);
          if (order == 1) {
            CheckRows(Trace(Grad(on_rank))(x), expected, group, 1e-10);
            CheckRows(Grad(Trace(on_rank))(x), expected, group, 1e-10);
            CheckRows(Grad(Checkpoint(on_rank))(x), expected, group, 1e-10);
          }
          on_rank = deepen(on_rank);
          on_rows = deepen(on_rows);
        }
      });
}

TEST_CASE("Collectives work in forward mode and under Vmap", "[threads]") {
  ForEachCollective(
      [](const Group& group, const CollectiveCase& each, const Tensor& rows) {
        const Tensor other = Cos(3 * rows);
        const Tensor x = OwnRow(rows, group);
        const Tensor dx = OwnRow(other, group);
        CheckRows(Jvp(each.on_rank, x, dx).second, each.on_rows(other), group);
        const auto on_rank = Grad(LossAround(each.on_rank));
        const auto on_rows = Grad(LossAround(each.on_rows));
        CheckRows(Jvp(on_rank, x, dx).second, Jvp(on_rows, rows, other).second,
                  group, 1e-10);
        CheckRows(Vmap(on_rank)(Stack({x, dx})),
                  Stack({on_rows(rows), on_rows(other)}, 1), group, 1e-10);
      });
}

TEST_CASE("A collective may be in the body of a loop", "[threads]") {
  for (const Group& group : GroupsUnderTest()) {
    const auto looped = [](const RowsFunction& mix) {
      return Grad([=](const Tensor& x) {
        const auto body = [&](const Tensor& carry, const Tensor& scale) {
          return std::pair(Sin(scale * mix(carry) + carry), scale);
        };
        return Sum(Scan(body, x, Vec({1, 2, 3})).first);
      });
    };
    const CollectiveCase sum = CollectiveCases(group)[0];
    const Tensor rows = WavyRows(group, {2});
    const Tensor expected = looped(sum.on_rows)(rows);
    const Tensor x = OwnRow(rows, group);
    CheckRows(looped(sum.on_rank)(x), expected, group, 1e-10);
    CheckRows(Trace(looped(sum.on_rank))(x), expected, group, 1e-10);
  }
}

TEST_CASE("A collective takes a tree of any dtypes and sizes", "[threads]") {
  for (const Group& group : GroupsUnderTest()) {
    const int64_t n = group.size();
    // One leaf takes two rounds by itself, and the small ones two buckets.
    std::vector<Tensor> rows(
        20, Cast(WavyRows(group, {15001 * n}), DType::kFloat32));
    for (int i = 0; Tensor & leaf : rows) leaf = leaf + i++;
    rows.push_back(WavyRows(group, {140001 * n}));
    rows.push_back(WavyRows(group, {}));
    rows.push_back(Full({n, 2}, std::numeric_limits<int32_t>::max()));
    rows.push_back(Full({n, 3}, uint8_t{200}));
    const auto own = [&](const Tensor& leaf) { return OwnRow(leaf, group); };
    const std::vector<Tensor> sums = AllReduce(MapTree(own, rows), group);
    for (size_t i = 0; i < rows.size(); ++i) {
      const Tensor wrong = NotEqual(sums[i], SumOfRowsInOrder(rows[i]));
      CHECK(sums[i].dtype() == rows[i].dtype());
      CHECK_THAT(Sum(Cast(wrong, DType::kInt64)), HasValues({0}));
    }
    const auto [flags, nothing] =
        AllGather(std::pair(Reshape(group.ranks() > 0, {1}), Tensor()), group);
    CHECK_THAT(flags, IsCloseTo(Arange(n) > 0));
    CHECK_FALSE(nothing.defined());
  }
}

TEST_CASE("A result that only one rank uses has its gradient", "[threads]") {
  for (const Group& group : GroupsUnderTest()) {
    const auto loss = [&](const std::pair<Tensor, Tensor>& xs) {
      const Tensor used = AllReduce(xs, group).first;
      return Where(Equal(group.ranks(), 0), 3 * used, 0);
    };
    const Tensor x = OwnRow(WavyRows(group, {}), group);
    const auto [used, unused] = Grad(loss)(std::pair(x, x));
    CHECK_THAT(used, HasValues({3}));
    CHECK_THAT(unused, HasValues({0}));
    // A tensor that was never placed counts once for each rank.
    CHECK_THAT(AllReduce(Scalar(2.0), group), HasValues({2.0 * group.size()}));
  }
}

TEST_CASE("Collectives refuse what they cannot do", "[threads]") {
  for (const Group& group : GroupsUnderTest()) {
    const int n = group.size();
    CHECK_THROWS_MATCHES(AllReduce(Arange(2), group, ReduceOp::kMean), Error,
                         ErrorSays({"AllReduce", "mean", "int64[2]"}));
    CHECK_THROWS_MATCHES(AllReduce(Arange(2) > 0, group), Error,
                         ErrorSays({"AllReduce", "bool[2]"}));
    CHECK_THROWS_MATCHES(Broadcast(Vec({1}), group, n), Error,
                         ErrorSays({"Broadcast", "root"}));
    CHECK_THROWS_MATCHES(AllGather(Scalar(1.0), group), Error,
                         ErrorSays({"AllGather", "axis"}));
    if (n == 1) continue;
    CHECK_THROWS_MATCHES(ReduceScatter(Zeros({n + 1}), group), Error,
                         ErrorSays({"ReduceScatter", "multiple"}));
  }
}

}  // namespace
}  // namespace tapeflow::testing::collectives_test
