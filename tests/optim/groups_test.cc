// Groups of parameters with options of their own.

#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::groups_test {
namespace {

using Tree = std::map<std::string, Tensor>;

Tree Start() {
  return Variable(Tree{
      {"body.bias", Vec({1})}, {"body.w", Vec({2, -1})}, {"head.w", Vec({3})}});
}

Tree Slopes(const Tree& p) {
  return MapTree([](const Tensor& x) { return Sin(x) + 2; }, p);
}

bool IsBias(const std::string& path, const Tensor& /*parameter*/) {
  return path.ends_with("bias");
}

TEST_CASE("Each group steps as an optimizer of its own would", "[optim]") {
  const bool traced = GENERATE(false, true);
  const optim::Schedule decay = optim::ExponentialDecay(0.5);
  const Tree p = Start();
  const optim::AdamW all(p, {.learning_rate = 0.1,
                             .weight_decay = 0.2,
                             .schedule = decay,
                             .groups = {{.paths = {"head"},
                                         .learning_rate = 0.3,
                                         .beta1 = 0.5,
                                         .schedule = nullptr},
                                        {.where = IsBias, .weight_decay = 0}}});
  const Tree q = Start();
  const std::map<std::string, optim::AdamW> each = {
      {"body.bias", optim::AdamW(q.at("body.bias"), {.learning_rate = 0.1,
                                                     .weight_decay = 0,
                                                     .schedule = decay})},
      {"body.w", optim::AdamW(q.at("body.w"), {.learning_rate = 0.1,
                                               .weight_decay = 0.2,
                                               .schedule = decay})},
      {"head.w", optim::AdamW(q.at("head.w"), {.learning_rate = 0.3,
                                               .beta1 = 0.5,
                                               .weight_decay = 0.2})}};
  const auto step = [&] { all.Step(Slopes(p)); };
  const auto fast = Trace(step);
  for (int i = 0; i < 4; ++i) {
    if (i == 2) {
      all.SetLearningRate(0.05);
      each.at("body.bias").SetLearningRate(0.05);
      each.at("body.w").SetLearningRate(0.05);
    } else if (i == 3) {
      all.SetGroupLearningRate(0, 0.7);
      each.at("head.w").SetLearningRate(0.7);
    }
    traced ? fast() : step();
    for (const auto& [path, slope] : Slopes(q)) each.at(path).Step(slope);
  }
  for (const auto& [path, expected] : q)
    CHECK_THAT(p.at(path), IsCloseTo(expected));
}

TEST_CASE("One norm clips all the groups, and one fault stops them",
          "[optim]") {
  const Tree p = Start();
  const optim::Sgd sgd(p, {.learning_rate = 1,
                           .momentum = 0.9,
                           .clip_norm = 1,
                           .groups = {{.paths = {"head"},
                                       .learning_rate = 10,
                                       .momentum = 0,
                                       .weight_decay = 0.1}}});
  CHECK(!sgd.state().velocity.contains("head.w"));
  Tree g = {
      {"body.bias", Vec({0})}, {"body.w", Vec({3, 0})}, {"head.w", Vec({NAN})}};
  CHECK_REFUSED(sgd.Step(g), "'head.w' is NaN");
  g["head.w"] = Vec({4});
  sgd.Step(g);
  CHECK_THAT(p.at("body.w"), HasValues({2 - 0.6, -1}, 1e-6));
  CHECK_THAT(p.at("head.w"), HasValues({3 - 10 * (0.8 + 0.3)}, 1e-6));

  sgd.SetGroupLearningRate(0, 5);
  SaveAll("mem://groups", sgd.state());
  sgd.SetGroupLearningRate(0, 1);
  LoadInto("mem://groups", sgd.state());
  CHECK_THAT(sgd.state().group_learning_rate.at("0"), HasValues({5}));
}

TEST_CASE("A group that is unclear is refused", "[optim]") {
  const Tree p = Start();
  const auto make = [&](std::vector<optim::AdamGroup> groups) {
    return optim::Adam(p, {.groups = std::move(groups)});
  };
  CHECK_REFUSED(make({{.paths = {"body"}}, {.where = IsBias}}), "Adam",
                "'body.bias' is in groups 0 and 1");
  CHECK_REFUSED(make({{.paths = {"hea"}}}), "group 0 names 'hea'");
  CHECK_REFUSED(make({{.learning_rate = 1}}), "group 0 needs paths or where");
  CHECK_REFUSED(make({{.paths = {"head"}, .where = IsBias}}),
                "group 0 has no parameter");
  CHECK_REFUSED(make({{.paths = {"head"}, .beta2 = 1}}), "group 0", "beta2");
  CHECK_REFUSED(make({{.paths = {"head"}, .learning_rate = -1}}), "group 0",
                "learning_rate");
  CHECK_REFUSED(make({{.paths = {"head"}}}).SetGroupLearningRate(0, 1),
                "no group 0 with a learning_rate");
  CHECK_NOTHROW(
      optim::Adam(p, {.frozen = {"head"}, .groups = {{.paths = {"head"}}}}));
}

}  // namespace
}  // namespace tapeflow::testing::groups_test
