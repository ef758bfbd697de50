// Grad, Vjp, Jvp and Vmap, over trees and within each other.

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::transforms_test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

struct Network {
  std::vector<std::pair<Tensor, int>> powers;
  std::map<std::string, std::array<Tensor, 1>> named;
  std::tuple<std::optional<Tensor>, Tensor> extras;
  TAPEFLOW_FIELDS(powers, named, extras);
};

Tensor Energy(const Network& n) {
  return Pow(n.powers[0].first, n.powers[0].second) * n.named.at("k")[0];
}

TEST_CASE("Every transform takes a tree of every kind", "[transforms]") {
  const Network n = {
      {{Scalar(2.0), 3}}, {{"k", {Scalar(5.0)}}}, {Scalar(1.0), Tensor()}};
  const Network g = Trace(Grad(Energy))(n);
  CHECK_THAT(g.powers[0].first, HasValues({60}));
  CHECK_THAT(g.named.at("k")[0], HasValues({8}));
  CHECK_THAT(std::get<0>(g.extras).value_or(Tensor()), HasValues({0}));
  CHECK(g.powers[0].second == 3);
  CHECK_FALSE(std::get<1>(g.extras).defined());
  CHECK_THAT(Jvp(Energy, n, n).second, HasValues({160}));
  CHECK_THAT(
      Vjp([](const Network& m) { return m; }, n).second(g).powers[0].first,
      HasValues({60}));
  const Network batch =
      MapTree([](const Tensor& t) { return t * Vec({1, 2}); }, n);
  CHECK_THAT(Vmap(Grad(Energy))(batch).named.at("k")[0], HasValues({8, 64}));

  Network other = n;
  other.powers.clear();
  CHECK_THROWS_MATCHES(Jvp(Energy, n, other), Error,
                       ErrorSays({"Jvp", "powers"}));
  other = n;
  other.named["k"][0] = Arange(1);
  CHECK_THROWS_MATCHES(Grad(Energy)(other), Error,
                       ErrorSays({"named.k.0", "int64"}));
  CHECK_THROWS_MATCHES(Grad(Energy, {.strict = true})(n), Error,
                       ErrorSays({"strict"}));
}

TEST_CASE("Grad chooses arguments and passes on auxiliary outputs",
          "[transforms]") {
  const auto f = [](const Tensor& a, int k, const Tensor& b) {
    return std::tuple(a * b * k, a + b, k);
  };
  const Tensor x = Scalar(2.0);
  const auto [result, gradients] = ValueAndGrad<2, 0>(f)(x, 10, Scalar(3.0));
  CHECK_THAT(std::get<1>(result), HasValues({5}));
  CHECK_THAT(std::get<0>(gradients), HasValues({20}));
  CHECK_THAT(std::get<1>(gradients), HasValues({30}));
  CHECK_THAT(Grad<2>(f)(x, 10, x), HasValues({20}));
  CHECK_THAT(Grad([&](const Tensor& v) {
               return std::get<1>(ValueAndGrad(f)(v, 1, v).first);
             })(x),
             HasValues({2}));
  CHECK_THROWS_MATCHES(Grad(Tanh)(Vec({1, 2})), Error,
                       ErrorSays({"one floating number", "[2]"}));
}

// Each turns an elementwise function into itself, or into its derivative.
enum class Verb : uint8_t { kGrad, kJvp, kVjp, kTape, kVmap, kTrace };

Function Wrap(Verb verb, const Function& f) {
  switch (verb) {
    case Verb::kGrad:
      return Grad([f](const Tensor& x) { return Sum(f(x)); });
    case Verb::kJvp:
      return [f](const Tensor& x) { return Jvp(f, x, OnesLike(x)).second; };
    case Verb::kVjp:
      return [f](const Tensor& x) { return Vjp(f, x).second(OnesLike(x)); };
    case Verb::kTape:
      return [f](Tensor x) {
        Tape tape;
        tape.Watch(x);
        return tape.Gradient(f(x), x);
      };
    case Verb::kVmap:
      return Vmap(f);
    case Verb::kTrace:
      break;
  }
  return Trace(f);
}

TEST_CASE("Any three transforms nest", "[transforms]") {
  const Tensor values = Constant<double>({1, 2, 3, 4, 5, 6}, {2, 1, 3});
  const Tensor x = GENERATE(false, true) ? Variable(values) : values;
  const int degree = GENERATE(1, 4);
  const Tensor scale = Variable(Scalar(2.0));
  const Function power = [&](const Tensor& v) {
    return degree == 1 ? scale * v : scale * Square(v) * v * v;
  };
  const Function custom = CustomGradient([&](const Tensor& v) {
    return std::pair(power(v), [v, &power, degree](const Tensor& dy) {
      return degree == 1 ? 2 * dy : 4 * power(v) / v * dy;
    });
  });
  const Function base = GENERATE(false, true) ? custom : power;
  for (int code = 0; code < 6 * 6 * 6; ++code) {
    CAPTURE(degree, code % 6, code / 6 % 6, code / 36);
    Function f = base;
    double coefficient = 2;
    int exponent = degree;
    for (const int digit : {code % 6, code / 6 % 6, code / 36}) {
      const auto verb = static_cast<Verb>(digit);
      f = Wrap(verb, f);
      if (verb < Verb::kVmap) coefficient *= exponent--;
    }
    for (int call = 0; call < 2; ++call) {
      CHECK_THAT(f(x), IsCloseTo(coefficient * Pow(values, exponent)));
    }
  }
}

TEST_CASE("Vmap maps chosen axes and checks their sizes", "[transforms]") {
  const Tensor m = Constant<double>({1, 2, 3, 4, 5, 6}, {2, 3});
  const auto f = [](const Tensor& a, const Tensor& b) { return a * b; };
  CHECK_THAT(
      Vmap(f, {.in_axes = {1, kUnmapped}, .out_axis = -1})(m, Vec({1, 10})),
      HasValues({1, 2, 3, 40, 50, 60}));
  CHECK_THAT(Vmap([](const Tensor&) { return Scalar(7.0); })(m),
             HasValues({7, 7}));
  const auto [y, pullback] = Vjp(Square, Vec({1, 2, 3}));
  CHECK_THAT(Vmap(pullback)(m), HasValues({2, 8, 18, 8, 20, 36}));
  CHECK_THROWS_MATCHES(Vmap(f)(m, Vec({1, 2, 3})), Error,
                       ErrorSays({"Vmap", "size 3"}));
  CHECK_THROWS_MATCHES(Vmap(f)(m, Scalar(1.0)), Error, ErrorSays({"Vmap"}));
}

TEST_CASE("A result never aliases a variable", "[transforms]") {
  const Tensor w = Variable(Vec({1, 2}));
  const Function same = [](const Tensor& x) { return x; };
  const std::vector<Tensor> results = {
      Vmap(same)(w),         Trace(same)(w),
      Vjp(same, w).first,    Vjp(same, w).second(w),
      Jvp(same, w, w).first, Jvp(same, w, w).second,
      Reshape(w, {2}),       Transpose(w),
      BroadcastTo(w, {2}),   Cast(w, DType::kFloat64),
      StopGradient(w),       Sum(w, {}),
      Concat({w}),           Slice(w, 0, 0, 2),
      MoveAxis(w, 0, 0),     +w};
  Assign(w, 9);
  for (size_t i = 0; i < results.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(results[i], HasValues({1, 2}));
  }
}

TEST_CASE("Assign sees through Watch and stores no derivative",
          "[transforms]") {
  Tensor w = Variable(Scalar(3.0));
  const Tensor alias = w;
  Tape tape;
  tape.Watch(w);
  const Tensor square = w * w;
  Assign(w, square);
  CHECK_THAT(alias, HasValues({9}));
  // The read of the alias adds 1, and not the slope of what was assigned.
  CHECK_THAT(tape.Gradient(square + alias, w), HasValues({6 + 1}));
  CHECK_THROWS_MATCHES(Assign(w, Vec({1, 2})), Error,
                       ErrorSays({"Assign", "[2]"}));
  CHECK_THROWS_MATCHES(Vmap([&](const Tensor& x) {
                         Assign(w, x);
                         return x;
                       })(Vec({1, 2})),
                       Error, ErrorSays({"Vmap"}));
  const std::vector<Tensor> pair =
      Variable(std::vector<Tensor>{Scalar(1.0), Scalar(2.0)});
  Assign(pair, {pair[1], pair[0]});
  CHECK_THAT(pair[0] - pair[1], HasValues({1}));
}

TEST_CASE("Each example and each traced call has its own draw",
          "[transforms]") {
  const Function noise = [](const Tensor& x) { return x + RandomUniform({}); };
  const Function traced = Trace(noise);
  std::vector<double> first;
  for (const Function& f : {Function(Vmap(noise)), Function(Vmap(traced)),
                            Function(Trace(Vmap(noise)))}) {
    SetSeed(5);
    const std::vector<double> draws = Values(f(Zeros({2})));
    CHECK(draws[0] != draws[1]);
    CHECK(Values(f(Zeros({2}))) != draws);
    if (first.empty()) first = draws;
    CHECK(draws == first);
  }
}

TEST_CASE("A handle that outlives its transform is a value or an error",
          "[transforms]") {
  Tensor escaped;
  const Function leak = [&](const Tensor& x) { return escaped = x * x; };
  const Function use = [&](const Tensor& x) { return x * escaped; };
  const Tensor x = Scalar(3.0);
  Grad(leak)(x);
  CHECK_THAT(Grad(use)(x), HasValues({9}));
  Jvp(leak, x, x);
  CHECK_THAT(Jvp(use, x, x).second, HasValues({27}));
  Vmap(leak)(Vec({1, 2}));
  CHECK_THROWS_MATCHES(use(x), Error, ErrorSays({"escaped", "Vmap"}));
  CHECK_THROWS_MATCHES(Grad(use)(escaped), Error, ErrorSays({"escaped"}));
}

}  // namespace
}  // namespace tapeflow::testing::transforms_test
