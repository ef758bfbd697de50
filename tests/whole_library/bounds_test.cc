// The limits in docs/limits.md: what is at each works, and what is past it is
// refused.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::bounds_test {
namespace {

using T = const Tensor&;
using Function = Callable<Tensor(T)>;

Tensor Twice(T x) { return 2 * x; }

TEST_CASE("A tensor has 16 axes and 2^59 elements", "[limits]") {
  const Tensor widest = Ones(Dims(16, 1));
  CHECK(Grad(Twice)(widest).rank() == 16);
  CHECK_THROWS_MATCHES(Stack({widest, widest}), Error,
                       ErrorSays({"17 axes", "limit is 16"}));
  CHECK_THROWS_MATCHES(Vmap([&](T x) { return x * widest; })(Ones({2})), Error,
                       ErrorSays({"17 axes", "limit is 16"}));

  const Tensor largest = BroadcastTo(Scalar(1.0), {int64_t{1} << 59});
  CHECK_THROWS_MATCHES(BroadcastTo(largest, {2, largest.size()}), Error,
                       ErrorSays({"limit is 2^59"}));
  CHECK_THROWS_MATCHES(Trace([](T x) { return Stack({x, x}); })(largest), Error,
                       ErrorSays({"limit is 2^59"}));
}

TEST_CASE("A thread has 128 tapes open", "[limits][threads]") {
  Tensor x = Scalar(3.0);
  std::vector<Tape> tapes(128);
  for (Tape& tape : tapes) tape.Watch(x);
  CHECK_THROWS_MATCHES(Tape(), Error, ErrorSays({"128", "limit"}));
  CHECK_THAT(tapes.back().Gradient(x * x, x), HasValues({6}));

  // Those that end on another thread make room too.
  std::thread([&] { tapes.clear(); }).join();
  CHECK(std::vector<Tape>(128).size() == 128);
}

TEST_CASE("Tapes that overlap do not pile up on a tensor", "[limits]") {
  Tensor x = Scalar(3.0);
  Tape tape;
  const auto hand_over = [&] {
    Tape next;
    next.Watch(x);
    tape = std::move(next);
  };
  for (int i = 0; i < 128; ++i) hand_over();
  CHECK_THROWS_MATCHES(hand_over(), Error, ErrorSays({"Tape::Watch", "128"}));
  CHECK_THAT(tape.Gradient(x * x, x), HasValues({6}));
}

TEST_CASE("A recursion through a transform is stopped", "[limits]") {
  Function f;
  const Function again = [&](T x) { return f(x); };
  const std::vector<Function> recursions = {
      Grad(again), [&](T x) { return Jvp(again, x, x).second; }, Trace(again),
      Grad(Checkpoint(again)),
      CustomGradient([&](T x) { return std::pair(f(x), Function(Twice)); }),
      [&](T x) { return Vmap([&](T) { return f(x); })(Ones({1})); },
      // It would end, were it not traced.
      [&](T x) {
        return Trace([&](T y) { return Cond(y > 9, again, Twice, y); })(x);
      },
      [&](T x) {
        return Trace(
            [&](T y) { return While([](T z) { return z < 9; }, again, y); })(x);
      }};
  for (const Function& recursion : recursions) {
    f = recursion;
    CHECK_THROWS_MATCHES(f(Scalar(1.0)), Error, ErrorSays({"128", "limit"}));
    CHECK_THAT(Trace(Grad(Twice))(Scalar(1.0)), HasValues({2}));
  }
}

TEST_CASE("Bodies lie 64 deep in a graph", "[limits]") {
  // Each is traced before the next, so that few traces are ever open.
  const Tensor x = Scalar(1.0);
  Function f = Twice;
  const auto deepen = [&] {
    const auto deeper =
        Trace([inner = f](T y) { return Cond(y > 0, inner, Twice, y); },
              {.recheck = false});
    deeper.GraphFor(x);
    f = deeper;
  };
  for (int i = 0; i < 64; ++i) deepen();
  CHECK_THROWS_MATCHES(deepen(), Error, ErrorSays({"more than 64 deep"}));
  CHECK_THAT(f(x), HasValues({2}));
}

struct Branch {
  Tensor value = Scalar(1.0);
  std::vector<Branch> children;
  TAPEFLOW_FIELDS(value, children);
};

TEST_CASE("Parallel devices lie 16 deep", "[limits]") {
  Device device;
  for (int depth = 0; depth < 16; ++depth) device = ParallelDevice({device});
  CHECK_THAT(Twice(CopyTo(Scalar(3.0), device)), HasValues({6}));
  CHECK_THROWS_MATCHES(ParallelDevice({device}), Error,
                       ErrorSays({"16", "limit"}));
}

TEST_CASE("A tree is 256 deep", "[limits]") {
  // A struct and a vector are one step each.
  Branch root;
  Branch* tip = &root;
  for (int i = 1; i < 128; ++i) tip = &tip->children.emplace_back();
  const auto f = [](const Branch& tree) { return Twice(tree.value); };
  CHECK_THAT(Grad(f)(root).value, HasValues({2}));
  tip->children.emplace_back();
  CHECK_THROWS_MATCHES(Grad(f)(root), Error, ErrorSays({"256 deep"}));
  CHECK_THROWS_MATCHES(Trace(f)(root), Error, ErrorSays({"Trace", "256 deep"}));
}

TEST_CASE("A trace keeps the 32 graphs that it used last", "[limits]") {
  const auto f = Trace(Twice, {.on_warning = [](const std::string&) {}});
  for (int64_t size = 1; size <= 33; ++size) f(Ones({size}));
  f(Ones({2}));
  CHECK(f.num_traces() == 33);
  f(Ones({1}));
  CHECK(f.num_traces() == 34);
}

// In a child, since an op is registered for ever.
TEST_CASE("A program has 4096 ops", "[limits]") {
  const pid_t child = fork();
  if (child == 0) {
    int count = 0;
    try {
      for (; count < 4096; ++count) {
        RegisterOp({.name = std::string("Filler").append(std::to_string(count)),
                    .kernel = [](const KernelContext&) {}});
      }
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kResourceExhausted && count > 3500 &&
          Grad(Twice)(Scalar(1.0)).item<double>() == 2)
        _exit(0);
    }
    _exit(1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

}  // namespace
}  // namespace tapeflow::testing::bounds_test
