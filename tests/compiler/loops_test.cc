// Scans that are too long to unroll, and so run as one kernel or step by step.

#include <cstdint>
#include <string>
#include <tuple>
#include <utility>

#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::loops_test {
namespace {

constexpr int64_t kSteps = 1300;

// The last carry and then the outputs. `x` has a first carry for each of the
// `carried`, and then what is scanned over.
template <class Body>
FlatFunction ScanOf(Body body, int carried, ScanOptions options = {}) {
  return [=](In x) {
    auto [last, ys] = Scan(body, Tensors(x.begin(), x.begin() + carried),
                           Tensors(x.begin() + carried, x.end()), options);
    last.insert(last.end(), ys.begin(), ys.end());
    return last;
  };
}

void CheckLoop(const FlatFunction& f, In x) {
  CHECK(CountOf(Compiled(f, x), "Scan") > 0);
}

TEST_CASE("A long scan works at widths on both sides of a vector",
          "[compiler]") {
  const int64_t width = GENERATE(1, 3, 14, 17, 40, 130, 256, 257);
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  CAPTURE(width, dtype);
  const Tensor constant = Normal({width}, dtype);
  const auto body = [&](In carry, In x) {
    const Tensor h = Tanh(carry[0] * 0.5 + x[0] * constant);
    const Tensor shifted = Where(h > 0, h, h - Max(h)) / (2 + Sum(h * h));
    return std::pair(Tensors{shifted, carry[1] * 0.5 + Sin(h)},
                     Tensors{h, Sum(Exp(h))});
  };
  CheckLoop(ScanOf(body, 2, {.reverse = width % 2 == 0}),
            {Normal({width}, dtype), Normal({width}, dtype),
             Normal({kSteps, width}, dtype)});
}

TEST_CASE("A scan's carries may swap, repeat, stand still or be views",
          "[compiler]") {
  const int64_t width = GENERATE(6, 300);
  CAPTURE(width);
  const Tensor constant = Normal({width});
  const auto body = [&](In carry, In x) {
    const Tensor fresh = Sin(carry[0] * 0.25 + x[0]) + carry[6] * 0.25;
    const Tensor total = Sum(Cos(fresh) * 0.001);
    return std::pair(
        Tensors{carry[1], carry[0], carry[2], fresh, fresh, Flip(carry[3], {0}),
                BroadcastTo(carry[7], {width}), total, constant,
                Slice(fresh * 3 + 1, 0, 1, 3)},
        Tensors{carry[4], carry[5], carry[8], carry[9], x[0], fresh * 2,
                Slice(carry[3], 0, 2, 5), Reshape(total, {1, 1})});
  };
  Tensors x;
  for (int i = 0; i < 9; ++i)
    x.push_back(i == 7 ? Normal({}) : Normal({width}));
  x.push_back(Normal({2}));
  x.push_back(Normal({kSteps, width}));
  CheckLoop(ScanOf(body, 10), x);
}

TEST_CASE("A scan reads strided, broadcast and empty rows", "[compiler]") {
  const auto body = [](In carry, In x) {
    const Tensor next =
        Tanh(carry[0] * 0.5 + x[0] * x[1] + Reshape(x[2], {3, 1}));
    return std::pair(Tensors{next}, Tensors{Sum(next * next, {0}),
                                            Max(next + 1, {1}), x[3] * 2});
  };
  const auto f = [&](In x) {
    return ScanOf(body,
                  1)({Transpose(x[0]), Transpose(x[1]),
                      BroadcastTo(x[2], {kSteps, 5}), Flip(x[3], {0}), x[4]});
  };
  CheckLoop(f, {Normal({5, 3}), Normal({5, kSteps}), Normal({5}),
                Normal({kSteps, 3}), Normal({kSteps, 0})});
}

TEST_CASE("A long scan's gradient is the eager one", "[compiler]") {
  const auto loss = [](In x) {
    const auto body = [&](T h, T row) {
      const Tensor mixed = Cond(
          Sum(row) > 0, [&] { return MatMul(h, x[1]) * 0.1; },
          [&] { return h; });
      const Tensor next = Sigmoid(mixed * 0.5 + row * x[2]);
      return std::pair(next, Log(2 + Sum(Exp(next))));
    };
    return Mean(Scan(body, x[0], x[3]).second);
  };
  CheckLoop(Grad(loss),
            {Normal({2, 7}), Normal({7, 7}), Normal({7}), Normal({kSteps, 7})});
}

TEST_CASE("A large carry is overwritten only when nothing else needs it",
          "[compiler]") {
  const auto body = [](In carry, In x) {
    const Tensor next = Sin(carry[0] * 0.5) + x[0];
    // The first is read after its successor is made, and the last two are often
    // one tensor.
    const Tensor both = Cos(carry[2] * 0.5) * carry[3];
    return std::pair(
        Tensors{next, carry[1] * 0.5 + next * carry[0], both, both},
        Tensors{carry[1]});
  };
  const Tensor first = Normal({500});
  const Tensor before = first * 2;
  CheckLoop(ScanOf(body, 4),
            {first, first, first, first, Normal({kSteps, 500})});
  ExpectClose({first * 2}, {before}, 0);
}

TEST_CASE("A scan and its gradient are a kernel each", "[compiler]") {
  const int64_t size = GENERATE(3, 100);
  const bool reverse = GENERATE(false, true);
  CAPTURE(size, reverse);
  const auto loss = [&](In x) {
    const auto step = [&](T y, T edge) {
      const Tensor moved = Concat({edge, Slice(y, 0, 0, size - 1)});
      return std::pair(Tanh(x[0] * moved) / (1 + Sum(y * y)), std::tuple());
    };
    return Sum(Square(Scan(step, x[0], x[1], {.reverse = reverse}).first));
  };
  const TracedGraph graph =
      Compiled(Grad(loss), {Normal({size}), Normal({60, 1})});
  CHECK(CountOf(graph, "Scan") == 2);
  const std::string text = ListLoops(graph);
  CHECK(text.find("for step < 60:") != std::string::npos);
  CHECK(text.find("for step < 60, backward:") != std::string::npos);
}

TEST_CASE("Scans that only start alike stay apart", "[compiler]") {
  const auto f = [](In x) {
    const auto run = [&](double rate) {
      const auto step = [&](T y, T row) {
        return std::pair(Sin(rate * y + row), y);
      };
      return Scan(step, x[0], x[1]).second;
    };
    return Tensors{run(0.5), run(0.25)};
  };
  CHECK(CountOf(Compiled(f, {Normal({9}), Normal({3 * kSteps, 9})}), "Scan") ==
        2);
}

TEST_CASE("An elementwise scan is unrolled only to spare memory traffic",
          "[compiler]") {
  const auto scans_at = [](int64_t size, int64_t steps) {
    const auto f = Trace([=](T grid) {
      const auto step = [&](T u, T t) {
        return std::pair(u + Sin(grid * Cast(t, grid.dtype())), std::tuple());
      };
      return Scan(step, grid, steps).first;
    });
    return CountOf(f.GraphFor(Zeros({size})).Optimized(), "Scan");
  };
  CHECK(scans_at(1000, 60) == 1);
  CHECK(scans_at(1 << 15, 60) == 1);
  CHECK(scans_at(1 << 16, 41) == 0);
  CHECK(scans_at(100000, 100) == 1);
}

TEST_CASE("A scan's results outlast its next call, and an error",
          "[compiler]") {
  const auto sum_of = [](T table, T indices) {
    const auto body = [&](T sum, T index) {
      return std::pair(Abs(sum + Abs(Gather(table, index)) * 2) + 1,
                       std::tuple());
    };
    return Scan(body, Scalar(0.0), indices).first;
  };
  const auto f = Trace(sum_of);
  const Tensor first = f(Vec({1, 2}), Full({kSteps}, int64_t{0}));
  const Tensor second = f(Vec({1, 2}), Full({kSteps}, int64_t{1}));
  CHECK_THROWS_AS(f(Vec({1, 2}), Arange(kSteps)), Error);
  CHECK_THAT(f(Vec({3, 2}), Full({kSteps}, int64_t{0})),
             HasValues({7.0 * kSteps}));
  CHECK_THAT(first, HasValues({3.0 * kSteps}));
  CHECK_THAT(second, HasValues({5.0 * kSteps}));
}

}  // namespace
}  // namespace tapeflow::testing::loops_test
