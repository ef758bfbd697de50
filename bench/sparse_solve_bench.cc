// What a gradient through a sparse solve costs, beside Eigen's solve of the
// same system on doubles. Both assemble a Poisson matrix from triplets, and
// each run has a process of its own. Times are the best of several, in CPU
// seconds.
//
// Usage: tapeflow-sparse-solve-bench [PART_OF_A_NAME [ROUNDS [UNKNOWNS]]]

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tapeflow/eigen.h>
#include <tapeflow/tapeflow.h>
#include <unistd.h>

#include <Eigen/Sparse>
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <functional>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace {

using tapeflow::Real;
using tapeflow::Tensor;
template <class T>
using Sparse = Eigen::SparseMatrix<T>;

// -∇·(k ∇u) = 1 on a grid of cells, with u = 0 around it.
struct Problem {
  int size() const { return width * height; }

  // Calls `add(row, column, factor, a, b)` for each term factor (kₐ + k_b).
  template <class Add>
  void ForEachTerm(Add add) const {
    const auto face = [&](int a, int b) {
      add(a, a, 0.5, a, b);
      add(b, b, 0.5, a, b);
      add(a, b, -0.5 * (1 - drift), a, b);
      add(b, a, -0.5, a, b);
    };
    for (int cell = 0; cell < size(); ++cell) {
      const int x = cell % width;
      const int y = cell / width;
      if (x + 1 < width) face(cell, cell + 1);
      if (y + 1 < height) face(cell, cell + width);
      if (x == 0 || x + 1 == width) add(cell, cell, 0.5, cell, cell);
      if (y == 0 || y + 1 == height) add(cell, cell, 0.5, cell, cell);
    }
  }

  std::vector<double> Field(double frequency) const {
    std::vector<double> field(size());
    for (int i = 0; i < size(); ++i) field[i] = 1.5 + std::sin(frequency * i);
    return field;
  }

  int width;
  int height;
  // It makes the matrix unsymmetric.
  double drift = 0;
  // For an iterative solver. Zero leaves Eigen's default.
  double tolerance = 0;
  // Each solution, times `gain`, is the next right side.
  int solves = 1;
  double gain = 1;
};

template <class T>
Sparse<T> Assemble(const Problem& problem, const std::vector<T>& k) {
  std::vector<Eigen::Triplet<T>> triplets;
  triplets.reserve(9 * k.size());
  problem.ForEachTerm([&](int row, int column, double factor, int i, int j) {
    triplets.emplace_back(row, column, factor * (k[i] + k[j]));
  });
  Sparse<T> a(problem.size(), problem.size());
  a.setFromTriplets(triplets.begin(), triplets.end());
  return a;
}

template <class Solver, class T>
T Loss(const Problem& problem, const std::vector<T>& k,
       const std::vector<double>& weights) {
  const int n = problem.size();
  const Sparse<T> a = Assemble(problem, k);
  Solver solver;
  if constexpr (requires { solver.setTolerance(0); }) {
    if (problem.tolerance > 0) solver.setTolerance(problem.tolerance);
  }
  solver.compute(a);
  Eigen::VectorX<T> u = solver.solve(Eigen::VectorX<T>::Ones(n));
  for (int step = 1; step < problem.solves; ++step)
    u = solver.solve(Eigen::VectorX<T>(problem.gain * u));
  if (solver.info() != Eigen::Success) throw std::runtime_error("no solution");
  T loss = 0;
  for (int i = 0; i < n; ++i) loss += weights[i] * u[i] * u[i];
  return loss;
}

Tensor TensorLoss(const Problem& problem, const Tensor& k,
                  const std::vector<double>& weights) {
  std::vector<int64_t> rows;
  std::vector<int64_t> columns;
  std::vector<int32_t> first;
  std::vector<int32_t> second;
  std::vector<double> factors;
  problem.ForEachTerm([&](int row, int column, double factor, int i, int j) {
    rows.push_back(row);
    columns.push_back(column);
    first.push_back(i);
    second.push_back(j);
    factors.push_back(factor);
  });
  using tapeflow::Constant;
  const int64_t n = problem.size();
  const tapeflow::SparseTensor a =
      SparseFromTriplets({n, n}, rows, columns,
                         Constant(factors) * (Gather(k, Constant(first)) +
                                              Gather(k, Constant(second))));
  const Tensor u = SparseSolve(a, tapeflow::Ones({n}, k.dtype()));
  return Sum(Constant(weights) * u * u);
}

// Each gives the loss. That is homogeneous in k, of degree -2 for each solve,
// so k · gradient gives it too and checks the gradient.
using Run = std::function<double(const Problem&, const std::vector<double>& k,
                                 const std::vector<double>& weights)>;

double LossFromGradient(const Problem& problem, const std::vector<double>& k,
                        const std::vector<double>& gradient) {
  double product = 0;
  for (size_t i = 0; i < k.size(); ++i) product += k[i] * gradient[i];
  return product / (-2 * problem.solves);
}

struct Case {
  std::string name;
  Problem problem;
  Run solve;
  Run gradient;
};

template <template <class> class Solver>
Case OnScalars(const std::string& name, const Problem& problem) {
  return {name, problem, Loss<Solver<double>, double>,
          [](const Problem& p, const auto& k, const auto& weights) {
            const auto loss = [&](const std::vector<Real>& at) {
              return Loss<Solver<Real>>(p, at, weights);
            };
            return LossFromGradient(p, k, tapeflow::Grad(loss)(k));
          }};
}

// The matrix is fixed, and the gradient is by the right side, which is k. Its
// loss is homogeneous of degree 2.
Case ByRightSide(const std::string& name, const Problem& problem) {
  const auto loss = []<class T>(const Problem& p, const std::vector<T>& k,
                                const std::vector<double>& weights) {
    const Sparse<double> a = Assemble(p, weights);
    const Eigen::SimplicialLDLT<Sparse<double>> solver(a);
    const Eigen::VectorX<T> u =
        solver.solve(Eigen::VectorX<T>::Map(k.data(), p.size()));
    return u.squaredNorm();
  };
  return {name, problem, loss,
          [loss](const Problem& p, const auto& k, const auto& weights) {
            const auto by_k = [&](const std::vector<Real>& at) {
              return loss(p, at, weights);
            };
            return -LossFromGradient(p, k, tapeflow::Grad(by_k)(k));
          }};
}

template <template <class> class Solver>
Case OnTensors(const std::string& name, const Problem& problem) {
  return {
      name, problem, Loss<Solver<double>, double>,
      [](const Problem& p, const std::vector<double>& k, const auto& weights) {
        tapeflow::SetNumThreads(1);
        const auto loss = [&](const Tensor& at) {
          return TensorLoss(p, at, weights);
        };
        const Tensor gradient = tapeflow::Grad(loss)(tapeflow::Constant(k));
        return LossFromGradient(p, k, gradient.ToVector<double>());
      }};
}

struct Cost {
  double seconds = std::numeric_limits<double>::infinity();
  double bytes = 0;
  double loss = 0;
};

double PeakBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return 1024.0 * static_cast<double>(usage.ru_maxrss);
}

// `cost` is in memory that a child shares.
void Measure(const Run& run, const Problem& problem, Cost& cost) {
  std::fflush(stdout);
  if (fork() == 0) {
    const std::vector<double> k = problem.Field(0.7);
    const std::vector<double> weights = problem.Field(1.3);
    const double before = PeakBytes();
    const std::clock_t start = std::clock();
    cost.loss = run(problem, k, weights);
    cost.seconds =
        std::min(cost.seconds,
                 static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    cost.bytes = PeakBytes() - before;
    _exit(0);
  }
  int status = 1;
  wait(&status);
  if (status != 0) throw std::runtime_error("a run failed");
}

constexpr int kBoth = Eigen::Lower | Eigen::Upper;
template <class T>
using Llt = Eigen::SimplicialLLT<Sparse<T>>;
template <class T>
using Ldlt = Eigen::SimplicialLDLT<Sparse<T>>;
template <class T>
using Cholesky = Eigen::SimplicialCholesky<Sparse<T>>;
template <class T>
using Lu = Eigen::SparseLU<Sparse<T>>;
template <class T>
using Qr = Eigen::SparseQR<Sparse<T>, Eigen::NaturalOrdering<int>>;
template <class T>
using Cg = Eigen::ConjugateGradient<Sparse<T>>;
template <class T>
using CgOnBoth = Eigen::ConjugateGradient<Sparse<T>, kBoth>;
template <class T>
using CgWithIc =
    Eigen::ConjugateGradient<Sparse<T>, kBoth, Eigen::IncompleteCholesky<T>>;
template <class T>
using Bicg = Eigen::BiCGSTAB<Sparse<T>>;
template <class T>
using BicgWithIlu = Eigen::BiCGSTAB<Sparse<T>, Eigen::IncompleteLUT<T>>;
template <class T>
using Lscg = Eigen::LeastSquaresConjugateGradient<Sparse<T>>;

std::vector<Case> Cases(int unknowns) {
  const int side = static_cast<int>(std::ceil(std::sqrt(unknowns)));
  const Problem square = {side, side};
  const Problem loose = {.width = side, .height = side, .tolerance = 1e-10};
  const Problem drifting = {.width = side, .height = side, .drift = 0.01};
  // For the two solvers whose work on a square grows as n² or faster.
  const Problem strip = {8, unknowns / 8};
  // The gain is near the least eigenvalue, so that u stays in range.
  const Problem steps = {
      .width = 100, .height = 100, .solves = 1000, .gain = 0.0028};
  return {OnScalars<Llt>("SimplicialLLT", square),
          OnScalars<Ldlt>("SimplicialLDLT", square),
          OnScalars<Cholesky>("SimplicialCholesky", square),
          ByRightSide("LDLT of doubles, by the source", square),
          OnScalars<Lu>("SparseLU", drifting),
          OnScalars<Qr>("SparseQR, strip", strip),
          OnScalars<Cg>("ConjugateGradient", square),
          OnScalars<Cg>("ConjugateGradient, 1e-10", loose),
          OnScalars<CgOnBoth>("ConjugateGradient, both, 1e-10", loose),
          OnScalars<CgWithIc>("ConjugateGradient, IC", square),
          OnScalars<Bicg>("BiCGSTAB", drifting),
          OnScalars<Bicg>("BiCGSTAB, 1e-10", loose),
          OnScalars<BicgWithIlu>("BiCGSTAB, ILUT", drifting),
          OnScalars<Lscg>("LeastSquaresCG, strip", strip),
          OnTensors<Llt>("tensors, Cholesky", square),
          OnTensors<Lu>("tensors, LU", drifting),
          OnScalars<Ldlt>("1000 solves by one LDLT", steps)};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view part = argc > 1 ? argv[1] : "";
  const int rounds = argc > 2 ? std::stoi(argv[2]) : 3;
  const int unknowns = argc > 3 ? std::stoi(argv[3]) : 100'000;
  void* shared = mmap(nullptr, 2 * sizeof(Cost), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::runtime_error("no shared memory");
  std::printf("%-31s %8s %8s %8s %6s %8s %8s %6s %8s\n", "", "unknowns",
              "solve, s", "gradient", "ratio", "solve,MB", "gradient", "ratio",
              "error");
  for (const Case& each : Cases(unknowns)) {
    if (each.name.find(part) == std::string::npos) continue;
    Cost& solve = static_cast<Cost*>(shared)[0] = Cost();
    Cost& gradient = static_cast<Cost*>(shared)[1] = Cost();
    for (int round = 0; round < rounds; ++round) {
      Measure(each.solve, each.problem, solve);
      Measure(each.gradient, each.problem, gradient);
    }
    const double error = std::fabs(gradient.loss / solve.loss - 1);
    std::printf("%-31s %8d %8.3f %8.3f %6.2f %8.1f %8.1f %6.2f %8.0e\n",
                each.name.c_str(), each.problem.size(), solve.seconds,
                gradient.seconds, gradient.seconds / solve.seconds,
                solve.bytes / 1e6, gradient.bytes / 1e6,
                gradient.bytes / solve.bytes, error);
    if (!(error < 1e-6)) throw std::runtime_error("the gradient is wrong");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
