// Writes to a few rows of a large table, and gradients of a few of its rows.

#include <atomic>
#include <cstdint>
#include <limits>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "src/core/host.h"
#include "src/core/level.h"
#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::indexed_updates_test {
namespace {

constexpr int64_t kRows = 600;

const internal::HostHandle& HostOf(T x) {
  return internal::As<internal::HostHandle>(x);
}
const void* MemoryOf(T x) { return HostOf(StopGradient(x)).data(); }

Tensor Ids(std::initializer_list<int64_t> ids) { return Constant(ids); }

// ScatterAdd into zeros, by a product.
Tensor DenseRows(T ids, T rows) {
  return MatMul(OneHot(Where(ids < 0, ids + kRows, ids), kRows, rows.dtype()),
                rows, {.transpose_a = true});
}

FlatFunction PerhapsTraced(const FlatFunction& f, bool traces) {
  return traces ? FlatFunction([traced = Trace(f)](In x) { return traced(x); })
                : f;
}

TEST_CASE("Rows of any length are gathered and scattered", "[compiler]") {
  const Tensor window = Arange(20, 32);
  const Tensor scattered = Ids({5, -1, 5, 0, 77, 599, 3, 4, 5, 6, 300, 301});
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const int64_t width : {1, 2, 3, 7, 8, 9, 16, 17, 33}) {
      CAPTURE(dtype, width);
      const Tensor x = Normal({kRows, width}, dtype);
      const Tensor rows = Normal({12, width}, dtype);
      for (T ids : {window, scattered}) {
        const Tensor picks = DenseRows(ids, Eye(12, dtype));
        const Tensor picked = MatMul(picks, x, {.transpose_a = true});
        ExpectClose({Gather(x, ids), ScatterAdd(x, ids, rows),
                     Gather(Transpose(x), ids, 1),
                     Scatter(x * 0, ids, picked) * Sum(picks, {1}, {true})},
                    {picked, x + MatMul(picks, rows), Transpose(picked),
                     MatMul(picks, picked)});
      }
    }
  }
}

TEST_CASE("A scatter into a variable is in place, unless a snapshot sees it",
          "[compiler]") {
  using Write = Tensor (*)(T, T, T);
  const Write writes[] = {
      [](T x, T at, T row) { return ScatterAdd(x, at, Reshape(row, {4})); },
      [](T x, T at, T row) { return Scatter(x, at, Reshape(row, {4})); },
      [](T x, T at, T row) { return DynamicUpdateSlice(x, row, at); }};
  for (const bool traces : {false, true}) {
    for (const Write write : writes) {
      const Tensor table = Variable(Zeros({kRows, 4}, DType::kFloat64));
      const FlatFunction step = PerhapsTraced(
          [&](In x) {
            const Tensor before = Sum(table);
            Assign(table, write(table, x[0], x[1]));
            return Tensors{before, Sum(Square(Transpose(table)))};
          },
          traces);
      const Tensor row = Full({1, 4}, 2.0);
      step({Scalar(0), row});
      const void* memory = MemoryOf(table);
      ExpectClose(step({Scalar(-1), row}), {Scalar(8.0), Scalar(32.0)});
      CHECK(MemoryOf(table) == memory);
      CHECK_REFUSED(step({Scalar(600), row}), "600");
      const Tensor view = Slice(table, 0, 7, 8);
      ExpectClose(step({Scalar(7), row}), {Scalar(16.0), Scalar(48.0)});
      CHECK_THAT(view, HasValues({0, 0, 0, 0}));
    }
  }
}

TEST_CASE("A scatter's result stays as it was made", "[compiler]") {
  const Tensor table = Variable(Zeros({4 * kRows}, DType::kFloat64));
  const Tensor first = Scatter(table, Scalar(1), 1);
  const Tensor second = Scatter(table, Scalar(2), 2);
  Assign(table, second);
  Assign(table, ScatterAdd(table, Scalar(2), Gather(table, Scalar(2))));
  CHECK_THAT(Stack({Sum(first), Sum(second), Sum(table)}),
             HasValues({1, 2, 4}));
}

TEST_CASE("An error before the Assign of a scatter leaves the variable",
          "[compiler]") {
  const Tensor table = Variable(Zeros({4 * kRows}, DType::kFloat64));
  const auto f = Trace([&](T at, T other) {
    const Tensor next = Scatter(table, at, 1);
    Tensor read = Gather(next, other);
    Assign(table, next);
    return read;
  });
  CHECK_REFUSED(f(Scalar(0), Scalar(9999)), "Gather");
  CHECK_THAT(Sum(table), HasValues({0}));
  CHECK_THAT(f(Scalar(0), Scalar(0)), HasValues({1}));
}

TEST_CASE("A scatter takes over a table that is not used again", "[compiler]") {
  Tensor x = Normal({kRows, 4});
  const void* memory = MemoryOf(x);
  for (int i = 0; i < 3; ++i) x = Scatter(x, Scalar(i), i);
  CHECK(MemoryOf(x) == memory);
  CHECK_THAT(Sum(Slice(x, 0, 0, 3)), HasValues({12}));

  // Each step adds row i - 1 to row i, and then reads that.
  const auto step = [](T table, T i) {
    Tensor next = ScatterAdd(table, i, Gather(table, i - 1));
    Tensor read = Sum(DynamicSlice(next, i, 1));
    return std::pair(std::move(next), std::move(read));
  };
  Compiled(
      [&](In in) {
        const auto [scanned, reads] = Scan(step, Sin(in[0]), Arange(1, kRows));
        const Tensors looped = While(
            [](In carry) { return carry[1] < kRows; },
            [&](In carry) {
              return Tensors{step(carry[0], carry[1]).first, carry[1] + 1};
            },
            Tensors{in[0], Scalar(int64_t{1})});
        return Tensors{scanned, reads, looped[0], in[0] + 0};
      },
      {x});
}

TEST_CASE("Threads may read a scatter's result at once",
          "[compiler][threads]") {
  const Tensor table = Variable(Zeros({4 * kRows}, DType::kFloat64));
  std::atomic<int> wrong = 0;
  for (int i = 0; i < 20; ++i) {
    const Tensor next = Scatter(table, Scalar(i), 1);
    const auto read = [&] {
      wrong += Sum(next).item<double>() != i + 1 ? 1 : 0;
    };
    const std::jthread first(read);
    const std::jthread second(read);
    Assign(table, next);
  }
  CHECK(wrong == 0);
}

// It reads the table twice, and some rows more than once.
Tensor LookUps(T table, T ids) {
  return Sum(Square(Gather(table, ids))) + Sum(Exp(Gather(table, Ids({3, 9}))));
}

Tensor DenseGradient(T table, T ids) {
  return DenseRows(ids, 2 * Gather(table, ids)) +
         DenseRows(Ids({3, 9}), Exp(Gather(table, Ids({3, 9}))));
}

TEST_CASE("The gradient of a few rows is sparse, and right", "[compiler]") {
  const Tensor x = Normal({kRows, 5});
  const Tensor ids = Ids({3, -1, 3, 599, 0});
  const auto traced = Trace(Grad(LookUps));
  for (T gradient : {Grad(LookUps)(x, ids), traced(x, ids)}) {
    CHECK(HostOf(gradient).sparse_rows().defined());
    ExpectClose({gradient}, {DenseGradient(x, ids)});
  }
  const auto tied = [&](T w) { return Sum(w * w) + LookUps(w, ids); };
  ExpectClose({Grad(tied)(x), Trace(Grad(tied))(x)},
              Tensors(2, 2 * x + DenseGradient(x, ids)));

  for (const double rate : {0.25, std::numeric_limits<double>::infinity()}) {
    const auto descend = [&](In in) {
      return Tensors{in[0] - rate * Grad(LookUps)(in[0], in[1])};
    };
    CHECK(CountOf(Compiled(descend, {x, ids}), "SetAt") == (rate < 1 ? 1 : 0));
  }
}

TEST_CASE("Optimizers give the same steps for sparse and dense gradients",
          "[compiler][optim]") {
  using Make = internal::Optimizer (*)(T);
  const Make makers[] = {
      [](T w) -> internal::Optimizer { return optim::Sgd(w); },
      [](T w) -> internal::Optimizer {
        return optim::Sgd(w, {.momentum = 0.5});
      },
      [](T w) -> internal::Optimizer { return optim::Adam(w); },
      [](T w) -> internal::Optimizer {
        return optim::AdamW(w, {.lazy_moments = true});
      }};
  const Tensor initial = Normal({kRows, 5});
  for (const bool traces : {false, true}) {
    for (const Make make : makers) {
      const Tensor sparse = Variable(initial);
      const Tensor dense = Variable(initial);
      const auto of_sparse = make(sparse);
      const auto of_dense = make(dense);
      const FlatFunction step = PerhapsTraced(
          [&](In x) {
            const auto loss = [&](T w) { return x[1] * LookUps(w, x[0]); };
            of_sparse.Step(Grad(loss)(sparse));
            return Tensors();
          },
          traces);
      for (T ids : {Ids({3, -1, 3}), Ids({7, 8, 0}), Ids({599, 7, 7})}) {
        step({ids, Scalar(1.0)});
        of_dense.Step(DenseGradient(dense, ids));
        CHECK_REFUSED(
            step({ids, Scalar(std::numeric_limits<double>::infinity())}),
            "the gradient");
      }
      ExpectClose({sparse}, {dense});
    }
  }
}

TEST_CASE("The gradient of a table stays sparse through a scan", "[compiler]") {
  for (const int64_t steps : {2, 40}) {
    for (const bool reverse : {false, true}) {
      CAPTURE(steps, reverse);
      const Tensor ids = RandomInteger(-9, 9, {steps, 3});
      const auto loss = [&](In x) {
        const auto step = [&](T h, T id) {
          const Tensor other = Gather(x[0], Cast(Max(id) + 1, DType::kInt32));
          const Tensor next = Tanh(h * other + Gather(x[0], id) * x[1]);
          return std::pair(next, Sum(next * Gather(x[2], id)));
        };
        const auto [last, ys] = Scan(step, x[1], ids, {reverse});
        return Sum(last) + Sum(ys * ys);
      };
      const TracedGraph graph =
          Compiled([&](In x) { return Grad(loss)(x); },
                   {Normal({20000, 5}), Normal({3, 5}), Normal({10, 5})});
      // Only a scatter, which an optimizer reads by rows, makes the table.
      const std::string text = graph.ToText();
      for (const char* dense : {"SetAt", "Add(", "Fused", "constant"})
        CHECK(text.find(std::string("[20000, 5] = ") + dense) ==
              std::string::npos);
      CHECK(text.find("[20000, 5] = ScatterAdd") != std::string::npos);
    }
  }
}

TEST_CASE("A scan's gradient keeps only the rows that it reads of a carry",
          "[compiler]") {
  constexpr int64_t kSteps = 300;
  enum class Reads : uint8_t { kByStep, kByCarry, kWhole };
  for (const Reads reads : {Reads::kByStep, Reads::kByCarry, Reads::kWhole}) {
    for (const bool reverse : {false, true}) {
      CAPTURE(reads, reverse);
      const auto loss = [&](In x) {
        const auto step = [&](In state, T t) {
          const Tensor at = reads == Reads::kByCarry ? state[1] : t;
          Tensor row = Tanh(x[1] * DynamicSlice(state[0], at, 1) +
                            Gather(state[0], Scalar(-1)));
          if (reads == Reads::kWhole) row = row + Mean(Square(state[0]));
          return std::pair(
              Tensors{DynamicUpdateSlice(state[0], row, t + 1), state[1] + 1},
              std::tuple());
        };
        const Tensors start = {x[0], Scalar(int64_t{0})};
        return Sum(Sin(Scan(step, start, kSteps, {reverse}).first[0]));
      };
      const TracedGraph graph =
          Compiled([&](In x) { return Grad(loss)(x); },
                   {Normal({kSteps + 1, 5}), Normal({5})});
      CHECK((graph.ToText().find("[300, 301, 5]") != std::string::npos) ==
            (reads == Reads::kWhole));
    }
  }
}

TEST_CASE("Lazy moments leave alone the rows that have no gradient",
          "[optim]") {
  const Tensor w = Variable(Zeros({kRows, 5}));
  const optim::Adam adam(w, {.learning_rate = 1, .lazy_moments = true});
  const auto step = [&](int row, float scale) {
    adam.Step(
        Grad([&](T x) { return scale * Sum(Gather(x, Scalar(row))); })(w));
  };
  step(1, 1);
  step(2, 1);
  CHECK_REFUSED(step(2, 1e30F), "the new state");
  const auto column = [](T x) { return Slice(Slice(x, 0, 0, 3), 1, 0, 1); };
  // Row 2 has had one gradient, but is corrected as at the second step.
  CHECK_THAT(column(w), HasValues({0, -1, -0.744137}, 1e-5));
  CHECK_THAT(column(adam.state().first_moment.at("")),
             HasValues({0, 0.1, 0.1}, 1e-5));
  CHECK_REFUSED(optim::Adam(w, {.weight_decay = 0.1, .lazy_moments = true}),
                "lazy_moments", "AdamW");
}

}  // namespace
}  // namespace tapeflow::testing::indexed_updates_test
