// What the solvers' algorithms see of either engine: functions on vectors of
// doubles.
//
// A solver can do two things: solve, and pull a cotangent back through the
// solution. Every other derivative is one of those on *lifted* equations, whose
// state is the old one followed by its tangents. So a state is a row of blocks
// of one size, of which the first holds the values.

#ifndef TAPEFLOW_SOLVE_PROBLEM_H_
#define TAPEFLOW_SOLVE_PROBLEM_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "tapeflow/base/error.h"

namespace tapeflow::internal {

using Numbers = std::vector<double>;

// f(t, x), at fixed parameters.
class Equations {
 public:
  virtual ~Equations() = default;

  virtual void Evaluate(double t, const double* x, double* f) = 0;
  // Sets dx to dfᵀ ∂f/∂x. Unless `dp` is null, it gets the same for the
  // parameters whose gradient is wanted.
  virtual void Pull(double t, const double* x, const double* df, double* dx,
                    double* dp) = 0;

  // ∂f/∂x by rows.
  virtual Numbers Jacobian(const double* x, size_t size) {
    Numbers jacobian(size * size);
    Numbers axis(size);
    for (size_t i = 0; i < size; ++i) {
      axis[i] = 1;
      Pull(0, x, axis.data(), &jacobian[i * size], nullptr);
      axis[i] = 0;
    }
    return jacobian;
  }
};

struct Problem {
  Equations& values;  // Of the first block alone.
  Equations& lifted;  // Of all the blocks.
  size_t block_size;
  int order;  // How many times the equations were lifted.
  const Numbers& times;
  // For each block, the largest magnitude among its parameters.
  Numbers parameter_sizes;
  size_t num_wanted = 0;  // The length of a `dp`.

  size_t num_blocks() const { return parameter_sizes.size(); }
  size_t size() const { return num_blocks() * block_size; }
};

struct SolverGradient {
  Numbers start, parameters;
};

class Solver {
 public:
  virtual ~Solver() = default;

  // The solution by block, then by time.
  virtual Numbers Solve(const Problem& problem, const Numbers& start) const = 0;
  virtual SolverGradient Pull(const Problem& problem, const Numbers& y,
                              const Numbers& dy) const = 0;
};

inline std::string Rounded(double value) {
  std::array<char, 32> text;
  std::snprintf(text.data(), text.size(), "%.9g", value);
  return text.data();
}

// Throws "who: parts...", of texts and numbers.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void FailSolve(ErrorCode code,
                                                      const char* who,
                                                      Parts... parts) {
  std::string message = std::string(who).append(": ");
  const auto append = [&](auto part) {
    if constexpr (std::is_arithmetic_v<decltype(part)>) {
      message.append(Rounded(static_cast<double>(part)));
    } else {
      message.append(part);
    }
  };
  (append(parts), ...);
  throw Error(code, message);
}

inline int64_t CheckedCount(const char* who, const char* option,
                            int64_t count) {
  if (count < 1) {
    FailSolve(ErrorCode::kInvalidArgument, who, option,
              " must be at least 1, got ", count);
  }
  return count;
}

// The largest magnitude, or NaN if there is one.
inline double MaxNorm(const double* x, size_t size) {
  double norm = 0;
  for (size_t i = 0; i < size; ++i) {
    if (std::isnan(x[i])) return x[i];
    norm = std::max(norm, std::fabs(x[i]));
  }
  return norm;
}
inline double MaxNorm(const Numbers& x) { return MaxNorm(x.data(), x.size()); }

struct Tolerance {
  // `epsilon` is the precision in which f is computed. `usual` is the default
  // for doubles.
  template <class Options>
  Tolerance(const char* who, const Options& options, double epsilon,
            double usual) {
    if (epsilon > 1e-10) usual = 1e-5;
    relative = options.relative_tolerance.value_or(usual);
    absolute = options.absolute_tolerance.value_or(usual);
    if (!(relative >= 0 && absolute > 0 &&
          std::isfinite(relative + absolute))) {
      FailSolve(ErrorCode::kInvalidArgument, who,
                "the tolerances must be finite, relative_tolerance at least 0 "
                "and absolute_tolerance above 0, got ",
                relative, " and ", absolute);
    }
  }

  double At(double x) const { return absolute + relative * std::fabs(x); }

  double relative;
  double absolute;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_PROBLEM_H_
