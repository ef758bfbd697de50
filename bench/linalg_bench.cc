// Times one op of linear algebra on one thread, and prints the least processor
// time of a call in microseconds. peers/lapack_peer.py runs it beside LAPACK
// and JAX.
//
//   tapeflow-linalg-bench OP float32|float64 ORDER [BATCH]
//
// An OP that ends in "_grad" is the traced gradient of the sum of its squares.

#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/least_time.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow::linalg_bench {
namespace {

using Op = std::function<Tensor(const Tensor&)>;

Tensor Normal(int64_t batch, int64_t rows, int64_t columns, DType dtype) {
  std::mt19937_64 engine(columns);
  std::normal_distribution<double> normal;
  std::vector<double> values(batch * rows * columns);
  for (double& value : values) value = normal(engine);
  const Tensor all = Cast(Constant(values, {batch, rows, columns}), dtype);
  return batch == 1 ? Reshape(all, {rows, columns}) : all;
}

double Measure(std::string name, DType dtype, int64_t n, int64_t batch) {
  const bool is_gradient = name.ends_with("_grad");
  if (is_gradient) name.resize(name.rfind('_'));
  const Tensor vector = Normal(batch, n, 1, dtype);
  const Tensor general = Normal(batch, n, n, dtype);
  const std::map<std::string, Op> ops = {
      {"cholesky", Cholesky},
      {"triangular_solve",
       [&](const Tensor& a) { return TriangularSolve(a, general); }},
      {"solve", [&](const Tensor& a) { return Solve(a, vector); }},
      {"inverse", Inverse},
      {"det", Det},
      {"qr", [](const Tensor& a) { return Qr(a).q; }},
      {"eigh", [](const Tensor& a) { return Eigh(a).vectors; }},
      {"svd", [](const Tensor& a) { return Svd(a).u; }}};
  if (!ops.contains(name)) throw std::runtime_error("no op is called " + name);
  const Op& op = ops.at(name);
  Tensor a = general;
  if (name == "cholesky" || name == "triangular_solve")
    a = MatMul(a, a, {.transpose_b = true}) / n + Eye(n, dtype);
  if (!is_gradient) return bench::LeastMicroseconds([&] { op(a); });
  const auto gradient =
      Trace(Grad([&](const Tensor& x) { return Sum(Square(op(x))); }));
  return bench::LeastMicroseconds([&] { gradient(a); });
}

}  // namespace
}  // namespace tapeflow::linalg_bench

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 3 || (words[1] != "float32" && words[1] != "float64"))
    throw std::runtime_error("expected OP float32|float64 ORDER [BATCH]");
  const int n = std::stoi(words[2]);
  const int batch = words.size() > 3 ? std::stoi(words[3]) : 1;
  if (n < 1 || batch < 1) throw std::runtime_error("sizes must be positive");
  using tapeflow::DType;
  tapeflow::SetNumThreads(1);
  std::printf(
      "%.3f\n",
      tapeflow::linalg_bench::Measure(
          words[0], words[1] == "float32" ? DType::kFloat32 : DType::kFloat64,
          n, batch));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tapeflow-linalg-bench: %s\n", error.what());
  return 1;
}
