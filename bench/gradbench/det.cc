// A determinant, by expansion in minors.

#include <numeric>
#include <stdexcept>
#include <vector>

#include "bench/gradbench/eval.h"
#include "tapeflow/scalar.h"

namespace tapeflow::gradbench::det {
namespace {

// The minor of `rows` rows from `row` on, and of the columns that `next` links
// from its entry n.
template <class T>
T Minor(const T* row, int64_t rows, int64_t n, int64_t* next) {
  if (rows == 1) return row[next[n]];
  T sum = 0;
  int64_t previous = n;
  for (int64_t j = 0; j < rows; ++j) {
    const int64_t column = next[previous];
    next[previous] = next[column];
    const T term = row[column] * Minor(row + n, rows - 1, n, next);
    next[previous] = column;
    sum = j == 0 ? term : j % 2 == 0 ? sum + term : sum - term;
    previous = column;
  }
  return sum;
}

constexpr auto kDeterminant = [](const auto& matrix, int64_t n) {
  std::vector<int64_t> next(n + 1);
  std::iota(next.begin(), next.end() - 1, 1);
  return Minor(matrix.data(), n, n, next.data());
};

template <class F>
Job JobOf(F f, const Input& input) {
  const int64_t n = input["ell"].AsInteger();
  if (n < 1) throw std::invalid_argument("ell must be at least 1");
  return MakeJob(
      [f, n, matrix = input["A"].Doubles({n * n})] { return f(matrix, n); });
}

Job Primal(const Input& input) { return JobOf(kDeterminant, input); }
Job Gradient(const Input& input) { return JobOf(Grad(kDeterminant), input); }

const Eval kEval("det", {{"primal", Primal}, {"gradient", Gradient}});

}  // namespace
}  // namespace tapeflow::gradbench::det
