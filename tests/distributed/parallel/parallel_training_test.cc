// What components must do differently, and what they must do together.

#include <limits>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/distributed/parallel/two_components.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::parallel_training_test {
namespace {

using T = const Tensor&;
using Function = Callable<Tensor(T)>;

Tensor Drop(T x) { return Dropout(x, 0.5); }

Tensor DropInLoop(T x) {
  const auto step = [](T h, T) { return std::pair(Drop(h), std::tuple()); };
  return Scan(step, x, 2).first;
}

TEST_CASE("Components draw their own dropout masks", "[threads]") {
  const TwoComponents on;
  const Tensor ones = Ones({200});
  const Function functions[] = {
      Drop, DropInLoop, Checkpoint(Drop), Vmap(Drop), [](T x) {
        return Cond(Sum(x) > 0, [&] { return Drop(x); }, [&] { return x; });
      }};
  for (const Function& f : functions) {
    // The function is linear, so at 1 its slopes are its values.
    const Function with_slopes = [&](T x) {
      auto [y, pullback] = Vjp(f, x);
      return Stack({y, pullback(OnesLike(y))});
    };
    for (const Function& run : {with_slopes, Function(Trace(with_slopes))}) {
      CAPTURE(&f - functions);
      SetSeed(2);
      const Tensor alone = run(ones);
      SetSeed(2);
      const Tensor y = run(CopyTo(ones, on.both));
      CHECK_THAT(on.Part(y, 0), IsCloseTo(alone));
      const std::vector<Tensor> other = Unstack(on.Part(y, 1));
      CHECK(Values(other[0]) != Values(Unstack(alone)[0]));
      CHECK_THAT(other[1], IsCloseTo(other[0]));
    }
  }
}

TEST_CASE("A step that one component refuses changes none", "[threads]") {
  const TwoComponents on;
  const Tensor w = Variable(CopyTo(Vec({1}), on.both));
  const optim::Sgd sgd(w, {.learning_rate = 4});
  Callable<void(T)> step = [&](T gradient) { sgd.Step(gradient); };
  if (GENERATE(false, true)) step = Trace(step);
  for (const double bad : {1e308, std::numeric_limits<double>::quiet_NaN()})
    CHECK_REFUSED(step(on.Of(Vec({1}), Vec({bad}))), "nothing was updated");
  CHECK_THAT(w, HasValues({1}));
  CHECK_THAT(sgd.state().step, HasValues({0}));
}

TEST_CASE("A size on which components differ is refused", "[threads]") {
  const TwoComponents on;
  const Tensor x = on.Of(Ones({3, 2}), Ones({4, 2}));
  CHECK(x.shape().is_ragged());
  CHECK(x.shape()[1] == 2);
  CHECK(x.shape().size_or_unknown(0) == kUnknownDim);
  CHECK_REFUSED(x.size(), "no single size", "Unpack");
  CHECK_REFUSED(x.shape()[0], "no single size");
  const auto by_count = [](T at) { return Sum(Sin(at)) / Sin(at).size(); };
  CHECK_REFUSED(Trace(Grad(by_count))(x), "no single size");
  CHECK(Sum(x, {0}).size() == 2);
}

}  // namespace
}  // namespace tapeflow::testing::parallel_training_test
