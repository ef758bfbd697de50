// ScalarTape, and the lifetime and threads of every scalar tape.

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace scalar_testing::tape_test {
namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)

Real Cube(Real x) { return x * x * x; }

TEST_CASE("A ScalarTape gives any number of gradients", "[scalar]") {
  ScalarTape tape;
  std::vector<Real> x = {2, 3};
  Real late = 5;
  tape.Watch(x);
  const Real product = x[0] * x[1] * late;
  tape.Watch(late);
  const Real y = product * late;
  CHECK(tape.Gradient(y, x) == Numbers{75, 50});
  CHECK(tape.Gradient(product, {late, x[1]}) == Numbers{0, 10});
  CHECK(tape.Gradient(y, late) == 30);
  CHECK(tape.Gradient(late, late) == 1);
  CHECK(tape.Gradient(7, late) == 0);
  for (const Real& unwatched : {Real(2), product, x[0] + 1})
    CHECK_ERROR("source 1 is not a watched",
                tape.Gradient(y, {late, unwatched}));
}

TEST_CASE("Watching a recorded value loses no derivative", "[scalar]") {
  ScalarTape tape;
  Real x = 2;
  tape.Watch(x);
  const ScalarTape::Position start = tape.position();
  Real square = x * x;
  Real shifted = x + 1;
  tape.Watch(x);
  tape.Watch(square);
  tape.Watch(shifted);
  const Real y = square * shifted * x;
  CHECK(tape.Gradient(y, {x, square, shifted}) == Numbers{44, 6, 8});
  tape.Accumulate(y);
  tape.Rewind(start);
  CHECK(tape.AccumulatedGradient(x) == 44);
  tape.Watch(square);  // Its history is gone, so it is a plain input.
  CHECK(tape.Gradient(square * x, {x, square}) == Numbers{4, 2});
}

TEST_CASE("A ScalarTape accumulates across rewinds", "[scalar]") {
  ScalarTape tape;
  Real x = 2;
  tape.Watch(x);
  const Real square = x * x;
  const ScalarTape::Position start = tape.position();
  const auto times_x = Checkpoint([&](Real y) { return y * x; });
  for (int path = 0; path < 4; ++path) {
    Real y = square * path;
    const ScalarTape::Position middle = tape.position();
    tape.Accumulate(y * 100);
    tape.Rewind(middle);
    // The later paths take several chunks.
    for (int i = 0; i < path * 10'000; ++i) y = (y + y) / 2;
    tape.Accumulate(times_x(y), 0.5);
    CHECK(tape.Gradient(y, x) == 4 * path);
    tape.Rewind(start);
  }
  tape.Accumulate(square * x);
  CHECK_ERROR("not a watched", tape.AccumulatedGradient(square));
  CHECK(tape.AccumulatedGradient(x) == 2400 + 36 + 12);
  CHECK(tape.AccumulatedGradient({x}) == Numbers{0});
}

TEST_CASE("A sum that lost terms to an exception is an error", "[scalar]") {
  const auto throws = CustomGradient([](double x) {
    return std::pair(x, [](double /*dy*/) -> double {
      throw std::runtime_error("pullback");
    });
  });
  ScalarTape tape;
  Real x = 2;
  tape.Watch(x);
  const ScalarTape::Position start = tape.position();
  tape.Accumulate(throws(x) + x * x);
  CHECK_THROWS_WITH(tape.Rewind(start), "pullback");
  tape.Rewind(start);
  CHECK_ERROR("interrupted", tape.AccumulatedGradient(x));
  tape.Accumulate(Cube(x));
  CHECK(tape.AccumulatedGradient(x) == 12);
}

TEST_CASE("What a rewind drops cannot be used again", "[scalar][edge]") {
  ScalarTape tape;
  Real x = 2;
  Real late = 3;
  tape.Watch(x);
  Real other = 2;
  tape.Watch(other);
  const ScalarTape::Position start = tape.position();
  const Real stale = x * other;
  tape.Watch(late);
  const ScalarTape::Position dropped = tape.position();
  tape.Rewind(start);
  const Real y = x * other * x * x / other;  // In the slots that they had.
  CHECK_ERROR("was rewound", stale * x);
  CHECK_ERROR("was rewound", tape.Accumulate(stale + 1));
  CHECK_ERROR("was rewound", tape.Accumulate(sin(stale)));
  CHECK_ERROR("not a watched", tape.Gradient(y, late));
  CHECK_ERROR("rewound past", tape.Rewind(dropped));
  CHECK(tape.Gradient(y * StopGradient(stale), x) == 48);
}

TEST_CASE("A scalar that outlives its tape is only a number",
          "[scalar][edge]") {
  Real kept;
  Grad([&](Real x) { return kept = x * x; })(3.0);
  CHECK(kept * kept == 81);
  CHECK_ERROR("has ended", Grad([&](Real x) { return x * kept; })(1.0));
  CHECK_ERROR("has ended", Grad([&](Real /*x*/) { return kept; })(1.0));
}

TEST_CASE("Tangents from outside a transform are an error", "[scalar][edge]") {
  using D = Dual<double>;
  D kept;
  Jvp([&](D x) { return kept = x * x; }, 3.0, 1.0);
  const D by_hand(2, 1);
  for (const D& other : {kept, by_hand}) {
    CHECK_ERROR("StopGradient", Jvp([&](D x) { return x * other; }, 2.0, 1.0));
    CHECK_ERROR("StopGradient", Jvp([&](D /*x*/) { return other; }, 2.0, 1.0));
  }
  CHECK_ERROR("would mix", (kept * by_hand).tangent());
  CHECK((kept * kept).tangent() == 108);
  CHECK(Jvp([&](D x) { return x * StopGradient(kept); }, 2.0, 1.0).second == 9);
  // A rule that is written by hand belongs to the running transform.
  CHECK(
      Jvp([](D x) { return x * D(x.value(), x.tangent()); }, 2.0, 1.0).second ==
      4);

  Wide first;
  const auto caches = [&](const std::vector<Wide>& x) {
    if (first == 0) first = x[0];
    return first * x[4];
  };
  CHECK_ERROR("earlier call", Jacobian(caches)(Numbers(5, 1)));
}

TEST_CASE("A pullback serves one call at a time", "[scalar]") {
  std::function<double(double)> pullback;
  const auto calls_back = CustomGradient([&](double x) {
    return std::pair(x, [&](double dy) { return dy == 1 ? pullback(2) : dy; });
  });
  pullback = Vjp(calls_back, 3.0).second;
  CHECK_ERROR("already running", pullback(1));
  CHECK(pullback(2) == 2);
}

TEST_CASE("A newer scalar tape suspends an older one", "[scalar]") {
  auto older = std::make_unique<ScalarTape>();
  Real x = 2;
  older->Watch(x);
  const ScalarTape::Position position = older->position();
  CHECK(older->Gradient(x * Grad(Cube)(1.0) * x, x) == 12);
  {
    ScalarTape newer;
    CHECK_ERROR("a newer one is open", older->Gradient(x, x));
    CHECK_ERROR("outer tape", x * x);
    CHECK_ERROR("another tape's", newer.Rewind(position));
  }
  CHECK(older->Gradient(Cube(x), x) == 12);

  ScalarTape survivor;
  older.reset();
  survivor.Watch(x);
  CHECK(survivor.Gradient(Cube(x), x) == 12);
}

TEST_CASE("Long and much shared scalar chains", "[scalar][edge]") {
  const auto chain = [](Real x) {
    const Real one = x * 0 + 1;
    for (int i = 0; i < 1'000'000; ++i) x = x + one;
    for (int i = 0; i < 100; ++i) x = (x + x) / 2;
    return x;
  };
  CHECK(ValueAndGrad(chain)(1.0) == std::pair(1'000'001.0, 1.0));
}

TEST_CASE("Each thread has its own scalar tape", "[scalar][threads]") {
  Numbers sums(4);
  std::vector<std::thread> threads;
  threads.reserve(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    threads.emplace_back([&sums, i] {
      const auto x = static_cast<double>(i + 1);
      for (int repeat = 0; repeat < 500; ++repeat)
        sums[i] += Grad(Cube)(x) +
                   Jvp([](auto y) { return y * y * y; }, x, 1.0).second;
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(sums == Numbers{3'000, 12'000, 27'000, 48'000});
}

TEST_CASE("A term from another thread is never dropped", "[scalar][threads]") {
  const auto f = [](auto x) {
    auto square = x;
    std::thread([&] { square = x * x; }).join();
    return square + x;
  };
  CHECK_ERROR("another thread", Grad(f)(3.0));
  CHECK(Jvp(f, 3.0, 1.0).second == 7);

  const auto nests = [](Dual<double> x) {
    const auto add = [&](Dual<double> y) { return x + y; };
    std::thread([&] { CHECK_ERROR("would mix", Jvp(add, 1.0, 1.0)); }).join();
    return x;
  };
  Jvp(nests, 1.0, 1.0);

  ScalarTape tape;
  std::thread([&] { CHECK_ERROR("another thread's", tape.position()); }).join();

  const auto pullback = Vjp(Cube, 2.0).second;
  std::thread([&] { CHECK(pullback(1) == 12); }).join();
}

}  // namespace
}  // namespace scalar_testing::tape_test
