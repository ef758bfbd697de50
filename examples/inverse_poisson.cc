// Recovers the conductivity of a plate from a few noisy potentials. Current
// enters at each of several points in turn, and leaves through the grounded
// edge. Eigen's sparse Cholesky solves -∇·(k ∇u) = f, and Lbfgs fits log k.
// Each gradient factorises once, and its sweep reuses those factors.

#include <Eigen/SparseCholesky>
#include <Eigen/SparseCore>
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "tapeflow/eigen.h"
#include "tapeflow/optim/solvers.h"

namespace {

using Eigen::VectorXd;

constexpr int kSide = 30;
constexpr int kCells = kSide * kSide;
// Each measurement is off by about this fraction.
constexpr double kNoise = 0.005;
// How much neighbours are expected to differ in log k.
constexpr double kRoughness = 0.15;

// The middle cells of squares that are `spacing` wide.
std::vector<int> Lattice(int spacing) {
  std::vector<int> cells;
  for (int y = spacing / 2; y < kSide; y += spacing) {
    for (int x = spacing / 2; x < kSide; x += spacing)
      cells.push_back(y * kSide + x);
  }
  return cells;
}
std::vector<int> Sources() { return Lattice(10); }
std::vector<int> Sensors() { return Lattice(3); }

// Calls `visit(a, b)` for each pair of neighbouring cells.
template <class Visit>
void ForEachFace(Visit visit) {
  for (int cell = 0; cell < kCells; ++cell) {
    if (cell % kSide + 1 < kSide) visit(cell, cell + 1);
    if (cell + kSide < kCells) visit(cell, cell + kSide);
  }
}

// The potential at each sensor, for each source.
template <class T>
std::vector<T> Potentials(const Eigen::VectorX<T>& log_k) {
  using std::exp;
  // The solver reads only the lower triangle.
  std::vector<Eigen::Triplet<T>> entries;
  ForEachFace([&](int a, int b) {
    const T k = exp((log_k[a] + log_k[b]) / 2);
    entries.insert(entries.end(), {{a, a, k}, {b, b, k}, {b, a, -k}});
  });
  for (int i = 0; i < kSide; ++i) {
    for (const int edge : {i, kCells - 1 - i, i * kSide, (i + 1) * kSide - 1})
      entries.emplace_back(edge, edge, 2 * exp(log_k[edge]));
  }
  Eigen::SparseMatrix<T> matrix(kCells, kCells);
  matrix.setFromTriplets(entries.begin(), entries.end());
  const Eigen::SimplicialLDLT<Eigen::SparseMatrix<T>> solver(matrix);

  std::vector<T> potentials;
  for (const int source : Sources()) {
    const Eigen::VectorX<T> u =
        solver.solve(Eigen::VectorX<T>::Unit(kCells, source));
    for (const int sensor : Sensors()) potentials.push_back(u[sensor]);
  }
  return potentials;
}

// The mean square of the errors, in units of the noise.
template <class T>
T Misfit(const Eigen::VectorX<T>& log_k, const std::vector<double>& measured) {
  const std::vector<T> potentials = Potentials(log_k);
  T sum = 0;
  for (size_t i = 0; i < measured.size(); ++i) {
    const T error = (potentials[i] / measured[i] - 1) / kNoise;
    sum += error * error;
  }
  return sum / static_cast<double>(measured.size());
}

// A patch that conducts well, and a streak that conducts badly.
VectorXd TrueField() {
  VectorXd log_k(kCells);
  for (int cell = 0; cell < kCells; ++cell) {
    const int row = cell / kSide;
    const double x = (cell % kSide + 0.5) / kSide;
    const double y = (row + 0.5) / kSide;
    const auto bump = [](double a, double b) {
      return std::exp(-a * a - b * b);
    };
    log_k[cell] = 1.5 * bump((x - 0.3) / 0.15, (y - 0.3) / 0.15) -
                  1.5 * bump((x + y - 1.3) / 0.14, (x - y) / 0.45);
  }
  return log_k;
}

// Draws log k from blue at -1.5 through white to red at 1.5.
void DrawField(std::ostream& out, int left, const char* title,
               const VectorXd& log_k) {
  constexpr int kPixels = 300 / kSide;
  out << "<g transform='translate(" << left << " 40)'><text y='-10'>" << title
      << "</text>\n";
  for (int cell = 0; cell < kCells; ++cell) {
    const double level = std::clamp(log_k[cell] / 1.5, -1.0, 1.0);
    out << "<rect x='" << cell % kSide * kPixels << "' y='"
        << cell / kSide * kPixels << "' width='" << kPixels << "' height='"
        << kPixels << "' fill='hsl(" << (level > 0 ? 10 : 215) << ",70%,"
        << std::lround(100 - 60 * std::fabs(level)) << "%)'/>\n";
  }
  for (const bool is_source : {false, true}) {
    for (const int cell : is_source ? Sources() : Sensors()) {
      out << "<circle cx='" << cell % kSide * kPixels + kPixels / 2 << "' cy='"
          << cell / kSide * kPixels + kPixels / 2
          << (is_source ? "' r='4' fill='none' stroke='#000'/>\n"
                        : "' r='1'/>\n");
    }
  }
  out << "<rect width='300' height='300' fill='none' stroke='#888'/></g>\n";
}

void SavePicture(const std::string& path, const VectorXd& truth,
                 const VectorXd& found) {
  std::ofstream out(path);
  out << "<svg xmlns='http://www.w3.org/2000/svg' width='660' height='380' "
         "font-family='sans-serif' font-size='13'>\n"
         "<rect width='100%' height='100%' fill='#fff'/>\n";
  DrawField(out, 20, "True conductivity", truth);
  DrawField(out, 340, "Recovered", found);
  out << "<text x='20' y='365'>Red conducts well and blue badly. Rings are "
         "sources, and dots are sensors.</text>\n</svg>\n";
  if (!out.flush()) throw std::runtime_error("cannot write " + path);
  std::cout << "wrote " << path << '\n';
}

bool Run(const std::string& plot_path) {
  const VectorXd truth = TrueField();
  std::vector<double> measured = Potentials(truth);
  std::mt19937 random(1);
  std::normal_distribution<double> noise(0, kNoise);
  for (double& potential : measured) potential *= 1 + noise(random);

  // Many fields fit so few measurements, so the smoothest is preferred.
  const auto loss = [&](const Eigen::VectorX<tapeflow::Real>& log_k) {
    tapeflow::Real sum =
        Misfit(log_k, measured) * static_cast<double>(measured.size());
    ForEachFace([&](int a, int b) {
      const tapeflow::Real step = (log_k[a] - log_k[b]) / kRoughness;
      sum += step * step;
    });
    return sum;
  };
  const auto fit = tapeflow::optim::Lbfgs(
      loss, VectorXd(VectorXd::Zero(kCells)), {.value_tolerance = 1e-5});

  const double misfit = std::sqrt(Misfit(fit.x, measured));
  const double error = (fit.x - truth).norm() / truth.norm();
  std::cout << fit.stop << ", after " << fit.iterations << " iterations\n";
  std::printf("misfit of %zu measurements: %.2f times their noise\n",
              measured.size(), misfit);
  std::printf("error in log k, over %d cells: %.1f%%\n", kCells, 100 * error);
  SavePicture(plot_path, truth, fit.x);
  return fit.converged() && misfit < 1.2 && error < 0.15;
}

}  // namespace

int main(int argc, char** argv) {
  std::string plot = "inverse_poisson.svg";
  examples::Flags flags("inverse-poisson");
  flags.AddText("--plot", "FILE.svg", plot);
  return flags.Run(argc, argv, [&] { return Run(plot); });
}
