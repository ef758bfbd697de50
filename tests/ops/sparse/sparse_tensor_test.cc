#include <atomic>
#include <cmath>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <limits>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/sparse/factor_cache.h"
#include "src/core/schema.h"
#include "src/ops/sparse/sparse_ops.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/child_process.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::sparse_tensor_test {
namespace {

using internal::cpu::CountSparseCache;
using Indices = std::vector<int64_t>;
using Function = std::function<Tensor(const Tensor&)>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The graph Laplacian of a path with these weights, tied to zero at its start
// by `anchor`.
SparseTensor Chain(const Tensor& weights, double anchor = 1) {
  const int64_t edges = weights.size();
  Indices rows = {0};
  Indices columns = {0};
  for (const int corner : {0, 3, 1, 2}) {
    for (int64_t i = 0; i < edges; ++i) {
      rows.push_back(i + corner / 2);
      columns.push_back(i + corner % 2);
    }
  }
  const Tensor first = anchor * Ones({1}, weights.dtype());
  return SparseFromTriplets(
      {edges + 1, edges + 1}, rows, columns,
      Concat({first, weights, weights, -weights, -weights}, 0));
}

SparseTensor Square(std::initializer_list<double> values) {
  return SparseFromRows({2, 2}, {0, 2, 4}, {0, 1, 0, 1}, Vec(values));
}

Tensor Weights(int64_t count) {
  return 2 + Sin(Cast(Arange(count), DType::kFloat64));
}

Tensor Energy(const Tensor& weights) {
  return Sum(tapeflow::Square(
      SparseSolve(Chain(weights), Weights(weights.size() + 1))));
}

// How many factorisations `f` makes.
int64_t FactorsMadeBy(const std::function<void()>& f) {
  const int64_t before = CountSparseCache().factors_made;
  f();
  return CountSparseCache().factors_made - before;
}

TEST_CASE("Triplets and rows are sorted and summed", "[sparse]") {
  const SparseTensor a =
      SparseFromTriplets({3, 4}, {2, 0, 2, 0}, {1, 3, 1, 0}, Vec({1, 2, 4, 8}));
  CHECK_THAT(a.pattern.row_starts(), HasValues({0, 2, 2, 3}));
  CHECK_THAT(a.pattern.columns(), HasValues({0, 3, 1}));
  CHECK_THAT(a.values, HasValues({8, 2, 5}));
  const SparseTensor b =
      SparseFromRows({3, 4}, {0, 2, 2, 3}, {3, 0, 1}, Vec({2, 8, 5}));
  CHECK(a.pattern == b.pattern);
  CHECK(a.pattern != SparseTranspose(a).pattern);
  CHECK_THAT(ToDense(SparseTranspose(b)), IsCloseTo(Transpose(ToDense(a))));
  CHECK(SparsePattern().shape() == Shape{0, 0});
}

TEST_CASE("Bad sparse matrices are refused", "[sparse]") {
  const Tensor one = Vec({1});
  CHECK_REFUSED(SparseFromTriplets({2, 2}, {2}, {0}, one), "row 2", "outside");
  CHECK_REFUSED(SparseFromTriplets({2, 2}, {0}, {-1}, one), "column -1");
  CHECK_REFUSED(SparseFromTriplets({2, 2}, {0, 1}, {0}, one), "2 rows");
  CHECK_REFUSED(SparseFromTriplets({2}, {0}, {0}, one), "shape of a matrix");
  CHECK_REFUSED(SparseFromTriplets({1, 1LL << 31}, {0}, {0}, one), "limit");
  CHECK_REFUSED(SparseFromTriplets({2, 2}, {0}, {0}, Arange(1)), "float64");
  CHECK_REFUSED(SparseFromRows({2, 2}, {0, 2, 1}, {0}, one), "row starts");
  CHECK_REFUSED(SparseFromRows({0, 0}, {}, {0}, one), "row starts");
  const SparseTensor wide = SparseFromTriplets({1, 2}, {0}, {1}, one);
  CHECK_REFUSED(SparseSolve(wide, one), "square");
  CHECK_REFUSED(SparseMatMul(wide, one), "size 2");
  CHECK_REFUSED(SparseMatMul(wide, Ones({2})), "float32");
  CHECK_REFUSED(ToDense({Vec({1, 2}), wide.pattern}), "1 values");
}

TEST_CASE("Sparse kernels check a pattern that comes as tensors", "[sparse]") {
  const Tensor values = Vec({2, 1, 3});
  const Tensor x = Reshape(Vec({3, 3}), {2, 1});
  const Tensor key = Scalar<int64_t>(7);
  const auto run = [&](int op, const Indices& row_starts, const Indices& all) {
    const Tensor starts = Constant(row_starts);
    const Tensor columns = Constant(all);
    if (op == 0) {
      return Apply(internal::kSparseProduct, {&x, &values, &starts, &columns},
                   {.num_columns = 2, .transpose = true});
    }
    if (op == 1)
      return Apply(internal::kSampledProduct, {&x, &x, &starts, &columns});
    return Apply(internal::kSparseFactorSolve,
                 {&x, &values, &starts, &columns, &key},
                 internal::SolveAttributes());
  };
  for (const int op : {0, 1, 2}) {
    CHECK_REFUSED(run(op, {0, 2, 3}, {0, 2, 1}), "column 2");
    CHECK_REFUSED(run(op, {0, 2, 3}, {0, -1, 1}), "column -1");
    CHECK_REFUSED(run(op, {0, 2, 3}, {0, 1, 1LL << 32}), "column 4294967296");
    CHECK_REFUSED(run(op, {0, 4, 3}, {0, 1, 1}), "row start 4");
    CHECK_REFUSED(run(op, {1, 2, 3}, {0, 1, 1}), "rise from 0");
    CHECK_REFUSED(run(op, {0, 3, 2}, {0, 1, 1}), "rise from 0");
    CHECK_REFUSED(run(op, {}, {0, 1, 1}), "got none");
  }
  CHECK_REFUSED(run(2, {0, 2, 3}, {1, 1, 1}), "must ascend");
  CHECK_THAT(run(2, {0, 2, 3}, {0, 1, 1}), HasValues({1, 1}));
}

TEST_CASE("Random sparse solves agree with dense ones", "[sparse]") {
  std::mt19937 random(5);
  int num_singular = 0;
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t n = 1 + trial % 7;
    Indices rows;
    Indices columns;
    std::vector<double> entries;
    for (int64_t k = 0; k < 2 * n; ++k) {
      const Indices place = {k % n, static_cast<int64_t>(random() % n)};
      const double value = static_cast<double>(random() % 7) - 3;
      for (int side = 0; side <= trial % 2; ++side) {
        rows.push_back(place[side]);
        columns.push_back(place[1 - side]);
        entries.push_back(value);
      }
    }
    const SparseTensor a =
        SparseFromTriplets({n, n}, rows, columns, Constant(entries));
    CAPTURE(trial);
    if (std::fabs(Det(ToDense(a)).item<double>()) < 0.5) {
      CHECK_REFUSED(SparseSolve(a, Weights(n)), "singular");
      ++num_singular;
      continue;
    }
    const Function sparse = [&](const Tensor& values) {
      return SparseSolve({values, a.pattern}, Weights(n));
    };
    const Function dense = [&](const Tensor& values) {
      return Solve(ToDense({values, a.pattern}), Weights(n));
    };
    CHECK_THAT(Jacobian(sparse)(a.values),
               IsCloseTo(Jacobian(dense)(a.values), 1e-9, 1e-9));
  }
  CHECK((num_singular > 5 && num_singular < 50));
}

TEST_CASE("A sparse matrix is singular by rounding, not by scale", "[sparse]") {
  CHECK_REFUSED(SparseSolve(Chain(Weights(500), 0), Weights(501)), "singular");
  CHECK_REFUSED(SparseSolve(Square({0.1, 0.3, 0.7, 2.1}), Vec({1, 1})),
                "singular");
  CHECK_THAT(SparseSolve(Square({1e30, 1, 1, 2}), Vec({1e30, 3})),
             HasValues({1, 1}));
  CHECK_THAT(SparseSolve(Square({1e-20, 2e-20, 3, 1}), Vec({3e-20, 4})),
             HasValues({1, 1}));
  const SparseTensor graded =
      SparseFromRows({3, 3}, {0, 2, 5, 7}, {0, 1, 0, 1, 2, 1, 2},
                     Vec({2e20, 1, 1e20, 2, 1, 1, 2}));
  CHECK_THAT(SparseSolve(graded, Vec({3, 4, 3})), HasValues({1e-20, 1, 1}));
  CHECK_THAT(SparseSolve(Square({1, 2, 2, 1}), Vec({3, 3})), HasValues({1, 1}));
  CHECK(All(IsNan(SparseSolve(Square({1, kInfinity, 0, 1}), Vec({1, 1})))));
  const Function solve = [](const Tensor& values) {
    return SparseSolve({values, Square({1, 1, 1, 1}).pattern}, Vec({1, 1}));
  };
  CHECK_REFUSED(Vmap(solve)(Stack({Vec({1, 0, 0, 1}), Vec({1, 1, 1, 1})})),
                "at [1] is singular");
}

TEST_CASE("A sparse solve is accurate in any units of its unknowns",
          "[sparse]") {
  std::mt19937 random(1);
  const auto uniform = [&] { return static_cast<double>(random()) / 0x1p32; };
  for (int trial = 0; trial < 20; ++trial) {
    constexpr int64_t kSize = 12;
    Indices rows;
    Indices columns;
    std::vector<double> entries;
    std::vector<double> units;
    for (int64_t k = 0; k < 3 * kSize; ++k) {
      rows.push_back(k % kSize);
      columns.push_back(k < kSize ? k : static_cast<int64_t>(random() % kSize));
      entries.push_back(k < kSize ? 7 : uniform());
      if (k < kSize) units.push_back(std::pow(1e20, uniform()));
    }
    const auto matrix = [&](const Tensor& scales) {
      return SparseFromTriplets({kSize, kSize}, rows, columns,
                                Constant(entries) * scales);
    };
    const SparseTensor a = matrix(Gather(Constant(units), Constant(columns)));
    const Function scaled = [&](const Tensor& b) {
      return SparseSolve(a, b) * Constant(units);
    };
    const Function plain = [&](const Tensor& b) {
      return SparseSolve(matrix(Vec({1})), b);
    };
    const Tensor b = Weights(kSize);
    CHECK_THAT(scaled(b), IsCloseTo(plain(b), 1e-12, 1e-12));
    CHECK_THAT(Jacobian(scaled)(b),
               IsCloseTo(Jacobian(plain)(b), 1e-12, 1e-12));
  }
}

TEST_CASE("Sparse derivatives follow the zero rule", "[sparse]") {
  const SparseTensor a = Square({1, 2, kInfinity, 4});
  const Function first = [&](const Tensor& x) {
    return Sum(Slice(SparseMatMul(a, x), 0, 0, 1));
  };
  CHECK_THAT(Grad(first)(Vec({1, 1})), HasValues({1, 2}));
  CHECK_THAT(Jvp(Function([&](const Tensor& x) { return SparseMatMul(a, x); }),
                 Vec({1, 1}), Vec({0, 1}))
                 .second,
             HasValues({2, 4}));
  // The second unknown is not read, and masks the singular point before it.
  const Function masked = [](const Tensor& b) {
    const SparseTensor diagonal =
        SparseFromTriplets({2, 2}, {0, 1}, {0, 1}, Vec({2, 1}));
    return Sum(Slice(SparseSolve(diagonal, Sqrt(b)), 0, 0, 1));
  };
  CHECK_THAT(Grad(masked)(Vec({1, 0})), HasValues({0.25, 0}));
}

TEST_CASE("Sparse factors are made once, and freed", "[sparse]") {
  const int64_t alive = CountSparseCache().factors_alive;
  const Tensor w = Weights(12);
  const Function energy = Energy;
  const Function two_matrices = [](const Tensor& x) {
    return Energy(x) * Energy(x * x);
  };
  const Function stepping = [](const Tensor& x) {
    const SparseTensor a = Chain(x);
    const Function solve = [a](const Tensor& b) { return SparseSolve(a, b); };
    Tensor u = Weights(13);
    for (int step = 0; step < 5; ++step) u = Checkpoint(solve)(u);
    return Sum(u);
  };
  const Function scanned = [](const Tensor& x) {
    const SparseTensor a = Chain(x);
    const auto step = [&](const Tensor& u, const Tensor& source) {
      return std::pair(SparseSolve(a, u + source), source);
    };
    return Sum(Scan(step, Weights(13), Weights(50)).first);
  };
  CHECK(FactorsMadeBy([&] { Hessian(energy)(w); }) == 1);
  const int64_t analyses = CountSparseCache().analyses_made;
  CHECK(FactorsMadeBy([&] { Grad(two_matrices)(w); }) == 2);
  CHECK(FactorsMadeBy([&] { Grad(stepping)(w); }) == 1);
  CHECK(FactorsMadeBy([&] { Grad(scanned)(w); }) == 1);
  CHECK(FactorsMadeBy([&] { Vmap(Grad(energy))(Stack({w, 2 * w})); }) == 2);
  {
    const auto traced = Trace(Grad(two_matrices));
    for (int call = 0; call < 4; ++call) traced(w);
    CHECK(FactorsMadeBy([&] { traced(2 * w); }) == 2);
    CHECK_THAT(traced(3 * w), IsCloseTo(Grad(two_matrices)(3 * w), 1e-9));
    const auto loop = Trace(Grad(scanned));
    for (int call = 0; call < 4; ++call) loop(w);
    CHECK(FactorsMadeBy([&] { loop(4 * w); }) == 1);
    const SparseTensor constant = Chain(5 * w);
    const auto solve = Trace(Grad(Function(
        [&](const Tensor& b) { return Sum(SparseSolve(constant, b * b)); })));
    for (int call = 0; call < 4; ++call) solve(Weights(13));
    CHECK(FactorsMadeBy([&] { solve(Weights(13)); }) == 0);
  }
  CHECK(CountSparseCache().analyses_made == analyses);
  for (int64_t size = 1; size < 20; ++size) Energy(Weights(size));
  CHECK(CountSparseCache().factors_alive == alive);
  CHECK(CountSparseCache().analyses_alive <= 8 + alive);
}

struct Model {
  SparseTensor a;
  Tensor b;
  TAPEFLOW_FIELDS(a, b);
};

TEST_CASE("A sparse matrix trains and is saved in a tree", "[sparse]") {
  const auto loss = [](const Model& m) {
    return Sum(tapeflow::Square(SparseSolve(m.a, m.b) - 1));
  };
  const Model model = Variable(Model{Square({2, 0, 1, 3}), Vec({1, 1})});
  optim::Adam adam(model, {.learning_rate = 0.05});
  const auto gradient = Trace(Grad(loss));
  for (int step = 0; step < 200; ++step) adam.Step(gradient(model));
  CHECK(loss(model).item<double>() < 1e-6);
  CHECK(gradient.num_traces() == 1);
  CHECK(gradient(model).a.pattern == model.a.pattern);

  const Scratch scratch;
  const std::string file = scratch.folder() + "/model.safetensors";
  SaveAll(file, model);
  Model loaded = {Square({0, 0, 0, 0}), Vec({0, 0})};
  LoadInto(file, loaded);
  CHECK_THAT(loaded.a.values, IsCloseTo(model.a.values, 0));
  loaded.a = SparseFromRows({2, 3}, {0, 2, 4}, {0, 1, 1, 2}, model.a.values);
  CHECK_REFUSED(LoadInto(file, loaded), "a.pattern");

  const Tensor w = Weights(5);
  const Function energy = Energy;
  SaveFunction(scratch.file(), Trace(energy).GraphFor(w));
  const LoadedFunction saved = LoadFunction(scratch.file());
  const Function call = [&](const Tensor& x) { return saved({x})[0]; };
  CHECK_THAT(Grad(call)(2 * w), IsCloseTo(Grad(energy)(2 * w), 1e-10));
}

// Three threads solve with values that are sometimes each other's.
bool ThreadsAgree(const std::function<bool()>& meanwhile) {
  const SparseTensor a = Chain(Weights(40));
  const Tensor b = Weights(41);
  const Tensor x = SparseSolve(a, b);
  std::atomic<bool> agree = true;
  std::vector<std::thread> threads(3);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i = 0; i < 40; ++i) {
        const double scale = i % 2 == 0 ? 1 + i % 3 : -2;
        const Tensor y = SparseSolve(
            SparseTranspose({scale * a.values, a.pattern}), scale * b);
        if (Max(Abs(y / x - 1)).item<double>() > 1e-9) agree = false;
      }
    });
  }
  const bool holds = meanwhile();
  for (std::thread& thread : threads) thread.join();
  return holds && agree;
}

TEST_CASE("Threads share sparse factors", "[sparse][threads]") {
  CHECK(ThreadsAgree([] { return true; }));
}

TEST_CASE("A forked child solves sparse systems", "[sparse][fork]") {
  const double expected = Energy(Weights(40)).item<double>();
  CHECK(ThreadsAgree([&] {
    return TrueInChild(
        [&] { return Energy(Weights(40)).item<double>() == expected; });
  }));
}

}  // namespace
}  // namespace tapeflow::testing::sparse_tensor_test
