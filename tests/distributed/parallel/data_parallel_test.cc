#include <cstdint>
#include <utility>
#include <vector>

#include "tests/device/mlp_training.h"
#include "tests/distributed/parallel/group_testing.h"

namespace tapeflow::testing::data_parallel_test {
namespace {

// Only rank 0's random numbers may matter.
void SeedLeaderAlone(const Group& group, uint64_t seed) {
  SetSeed(group.is_leader() ? seed : seed + 1);
}

TEST_CASE("Ranks share each batch in the leader's order", "[threads]") {
  for (const Group& group : GroupsUnderTest()) {
    const int64_t n = group.size();
    const Tensor data = Arange(6 * n - 1);
    for (const bool shuffle : {false, true}) {
      SetSeed(5);
      const nn::Batches whole(data, 2 * n, {.shuffle = shuffle});
      SeedLeaderAlone(group, 5);
      const nn::Batches shared(data, 2 * n,
                               {.shuffle = shuffle, .group = group});
      REQUIRE(shared.size() == 3);
      for (const int64_t i : {0, 1})
        CheckRows(shared[i], Reshape(whole[i], {n, 2}), group);
      // The last rank has one row of the last batch, and the others two.
      const Tensor first = 2 * Arange(n);
      const Tensor last = Minimum(first + 1, 2 * n - 2);
      CheckRows(Gather(shared[2], Constant<int64_t>({0, -1})),
                Gather(whole[2], Stack({first, last}, 1)), group);
    }
    if (n == 1) continue;
    const nn::Batches joined(Ones({2 * n + 1}), n, {.group = group});
    REQUIRE(joined.size() == 2);
    CheckRows(Sum(joined[1]), Cast(Arange(n) == 0, DType::kFloat32) + 1, group);
    CHECK_THROWS_MATCHES(nn::Batches(data, n + 1, {.group = group}), Error,
                         ErrorSays({"Batches", "multiple"}));
    CHECK_THROWS_MATCHES(nn::Batches(Arange(1), n, {.group = group}), Error,
                         ErrorSays({"Batches", "an example each"}));
  }
}

struct TrainedMlp {
  mlp::Network first_gradients;
  double accuracy = 0;
};

TrainedMlp TrainMlp(const Group& group, Mode mode, int64_t batch_size) {
  SetSeed(1);
  const auto [x, labels] = mlp::RandomExamples(1280);
  const mlp::Examples train = {Slice(x, 0, 256, 1280),
                               Slice(labels, 0, 256, 1280)};
  SeedLeaderAlone(group, 2);
  const mlp::Network network = Variable(Broadcast(mlp::RandomMlp(), group));
  const auto eager = mlp::TrainingStep(network, optim::Adam(network), group);
  const auto traced = Trace(eager);
  TrainedMlp trained;
  for (const mlp::Examples& batch :
       nn::Batches(train, batch_size, {.drop_last = true, .group = group})) {
    mlp::Network gradients =
        mode == Mode::kTraced ? traced(batch) : eager(batch);
    if (trained.first_gradients.empty())
      trained.first_gradients = std::move(gradients);
  }
  // All ranks still have the same bits.
  ForEachLeaf(
      [&](const Tensor& leaf) {
        CHECK_THAT(Max(Abs(leaf - Broadcast(leaf, group))), HasValues({0}));
      },
      network);
  const Tensor right = Equal(ArgMax(mlp::Logits(network, Slice(x, 0, 0, 256))),
                             Slice(labels, 0, 0, 256));
  trained.accuracy = Mean(Cast(right, DType::kFloat64)).item<double>();
  return trained;
}

TEST_CASE("A group trains the mlp as one device does", "[threads]") {
  for (const Group& group : GroupsUnderTest()) {
    const int64_t batch_size = 128 - 128 % group.size();
    const TrainedMlp alone = TrainMlp(Group(), Mode::kEager, batch_size);
    CHECK(alone.accuracy > 0.6);
    for (const Mode mode : {Mode::kEager, Mode::kTraced}) {
      CAPTURE(group.size(), mode);
      const TrainedMlp together = TrainMlp(group, mode, batch_size);
      ForEachLeaf(
          [](const Tensor& actual, const Tensor& expected) {
            CHECK_THAT(Max(Abs(actual - expected)) / Max(Abs(expected)),
                       HasValues({0}, 0, 1e-5));
          },
          together.first_gradients, alone.first_gradients);
      // Rounding may tip one of the 256 examples.
      CHECK(std::abs(together.accuracy - alone.accuracy) <= 1.0 / 256);
    }
  }
}

TEST_CASE("Each rank draws a dropout mask of its own", "[threads]") {
  for (const Group& group : GroupsUnderTest()) {
    SetSeed(1);
    const Tensor ones = Broadcast(Ones({1, 64}), group);
    const Tensor masks = AllGather(Dropout(ones, 0.5), group);
    const Tensor are_equal = All(ExpandDims(masks, 1) == masks, {2});
    CHECK_THAT(Sum(are_equal), HasValues({static_cast<double>(group.size())}));
  }
}

}  // namespace
}  // namespace tapeflow::testing::data_parallel_test
