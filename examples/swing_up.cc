// Swings a pole up from a cart with the least effort, by direct collocation.
// The unknowns are the state and the force at each of many times, and the
// equations of motion are constraints between neighbours. Ipopt solves that
// with exact sparse first and second derivatives, which Trace compiles.

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <IpIpoptApplication.hpp>
#include <IpTNLP.hpp>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <numbers>
#include <vector>

#include "tapeflow/eigen.h"
#include "tapeflow/tapeflow.h"

namespace {

using std::cos;
using std::sin;
using Doubles = std::vector<double>;
using Sparse = Eigen::SparseMatrix<double>;

// The unknowns at one time. The angle is 0 where the pole hangs down.
enum { kPosition, kAngle, kSpeed, kSpin, kForce, kKnotSize };
constexpr int kStateSize = kForce;
constexpr int kSteps = 200;
constexpr double kStep = 2.0 / kSteps;
constexpr int kUnknowns = (kSteps + 1) * kKnotSize;
constexpr int kDefects = kSteps * kStateSize;
constexpr std::array<double, kKnotSize> kGoal = {1, std::numbers::pi};
constexpr std::array<double, kKnotSize> kLimit = {2, 10, 50, 50, 20};

// The state's rate of change.
auto Rates(const auto& knot) {
  constexpr double kCart = 1, kPole = 0.3, kLength = 0.5, kGravity = 9.81;
  const auto s = sin(knot[kAngle]);
  const auto c = cos(knot[kAngle]);
  const auto pull = kLength * knot[kSpin] * knot[kSpin] + kGravity * c;
  const auto cart = (knot[kForce] + kPole * s * pull) / (kCart + kPole * s * s);
  return std::array{knot[kSpeed], knot[kSpin], cart,
                    -(cart * c + kGravity * s) / kLength};
}

// The integral of the squared force, by the trapezoidal rule.
constexpr auto kCost = [](const auto& x) {
  const auto square = [&](int k) {
    return x[k * kKnotSize + kForce] * x[k * kKnotSize + kForce];
  };
  auto sum = (square(0) + square(kSteps)) / 2;
  for (int k = 1; k < kSteps; ++k) sum += square(k);
  return kStep * sum;
};

// How far each step is from that rule's integral of the rates.
constexpr auto kConstraints = [](const auto& x) {
  auto before = Rates(x.data());
  std::vector<typename decltype(before)::value_type> defects;
  for (int at = kKnotSize; at < kUnknowns; at += kKnotSize) {
    const auto after = Rates(&x[at]);
    for (int i = 0; i < kStateSize; ++i) {
      defects.push_back(x[at + i] - x[at + i - kKnotSize] -
                        kStep / 2 * (before[i] + after[i]));
    }
    before = after;
  }
  return defects;
};

constexpr auto kLagrangian = [](const auto& x, const auto& multipliers,
                                const auto& cost_factor) {
  auto sum = cost_factor * kCost(x);
  const auto defects = kConstraints(x);
  for (int i = 0; i < kDefects; ++i) sum += multipliers[i] * defects[i];
  return sum;
};

const auto kGradient = tapeflow::Trace(tapeflow::Grad(kCost));
const auto kJacobian = tapeflow::Trace(tapeflow::SparseJacobian(kConstraints));
const auto kHessian = tapeflow::Trace(tapeflow::SparseHessian(kLagrangian));

// Ipopt asks first for the places of a matrix's entries, and then for values.
// The model has no branch, so those places never change.
void Export(const Sparse& matrix, int* rows, int* columns, double* values) {
  if (values != nullptr) {
    std::copy_n(matrix.valuePtr(), matrix.nonZeros(), values);
    return;
  }
  std::copy_n(matrix.innerIndexPtr(), matrix.nonZeros(), rows);
  for (int j = 0; j < matrix.cols(); ++j)
    columns = std::fill_n(columns, matrix.col(j).nonZeros(), j);
}

class SwingUp : public Ipopt::TNLP {
 public:
  // `x` gets the first guess, a straight line to the goal, and then the result.
  explicit SwingUp(Doubles& x) : x_(x) {
    for (int k = 0; k <= kSteps; ++k) {
      for (const double goal : kGoal) x_.push_back(goal * k / kSteps);
    }
    kJacobian.Into(jacobian_, x_);
    kHessian.Into(hessian_, x_, Doubles(kDefects, 1), 1.0);
  }

  bool get_nlp_info(int& n, int& m, int& in_jacobian, int& in_hessian,
                    IndexStyleEnum& style) override {
    n = kUnknowns;
    m = kDefects;
    in_jacobian = static_cast<int>(jacobian_.nonZeros());
    in_hessian = static_cast<int>(LowerHessian().nonZeros());
    style = C_STYLE;
    return true;
  }

  // The first state and the last are fixed where the guess has them.
  bool get_bounds_info(int n, double* low, double* high, int m,
                       double* defect_low, double* defect_high) override {
    for (int i = 0; i < n; ++i) {
      const bool is_fixed =
          i / kKnotSize % kSteps == 0 && i % kKnotSize != kForce;
      low[i] = is_fixed ? x_[i] : -kLimit[i % kKnotSize];
      high[i] = is_fixed ? x_[i] : kLimit[i % kKnotSize];
    }
    std::fill_n(defect_low, m, 0);
    std::fill_n(defect_high, m, 0);
    return true;
  }

  bool get_starting_point(int, bool, double* x, bool, double*, double*, int,
                          bool, double*) override {
    std::ranges::copy(x_, x);
    return true;
  }

  bool eval_f(int n, const double* x, bool, double& cost) override {
    cost = kCost(Doubles(x, x + n));
    return true;
  }

  bool eval_grad_f(int n, const double* x, bool, double* gradient) override {
    std::ranges::copy(kGradient(Doubles(x, x + n)), gradient);
    return true;
  }

  bool eval_g(int n, const double* x, bool, int, double* defects) override {
    std::ranges::copy(kConstraints(Doubles(x, x + n)), defects);
    return true;
  }

  bool eval_jac_g(int n, const double* x, bool, int, int, int* rows,
                  int* columns, double* values) override {
    if (values != nullptr) kJacobian.Into(jacobian_, Doubles(x, x + n));
    Export(jacobian_, rows, columns, values);
    return true;
  }

  bool eval_h(int n, const double* x, bool, double cost_factor, int m,
              const double* multipliers, bool, int, int* rows, int* columns,
              double* values) override {
    if (values != nullptr) {
      kHessian.Into(hessian_, Doubles(x, x + n),
                    Doubles(multipliers, multipliers + m), cost_factor);
    }
    Export(LowerHessian(), rows, columns, values);
    return true;
  }

  void finalize_solution(Ipopt::SolverReturn, int n, const double* x,
                         const double*, const double*, int, const double*,
                         const double*, double, const Ipopt::IpoptData*,
                         Ipopt::IpoptCalculatedQuantities*) override {
    x_.assign(x, x + n);
  }

 private:
  Sparse LowerHessian() const {
    return hessian_.triangularView<Eigen::Lower>();
  }

  Doubles& x_;
  Sparse jacobian_;
  Sparse hessian_;
};

// How far from the goal the planned forces leave the cart and the pole, in a
// simulation with much shorter steps.
double Miss(const Doubles& x) {
  constexpr int kParts = 2000;
  std::array<double, kKnotSize> knot = {};
  for (int at = kForce; at + kKnotSize < kUnknowns; at += kKnotSize) {
    for (int part = 0; part < kParts; ++part) {
      knot[kForce] = std::lerp(x[at], x[at + kKnotSize], (part + 0.5) / kParts);
      const auto rates = Rates(knot);
      for (int i = 0; i < kStateSize; ++i) knot[i] += kStep / kParts * rates[i];
    }
  }
  return std::hypot(knot[kPosition] - kGoal[kPosition],
                    knot[kAngle] - kGoal[kAngle]);
}

}  // namespace

int main() {
  const Ipopt::SmartPtr<Ipopt::IpoptApplication> ipopt =
      IpoptApplicationFactory();
  ipopt->Options()->SetIntegerValue("print_level", 0);
  ipopt->Options()->SetStringValue("sb", "yes");  // No banner.
  Doubles x;
  const Ipopt::SmartPtr<Ipopt::TNLP> problem = new SwingUp(x);
  if (ipopt->Initialize() != Ipopt::Solve_Succeeded ||
      ipopt->OptimizeTNLP(problem) != Ipopt::Solve_Succeeded) {
    std::puts("Ipopt found no solution");
    return 1;
  }
  const double miss = Miss(x);
  std::printf("effort %.3f N²s; simulated, it ends %.4f from the goal\n",
              kCost(x), miss);
  return miss < 0.05 ? 0 : 1;
}
