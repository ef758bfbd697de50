// Finds the bottom of Rosenbrock's valley by descent, with the header alone.

#include <tapeflow/scalar.h>

#include <cstdio>
#include <vector>

int main() try {
  const auto height = [](const auto& p) {
    return pow(1 - p[0], 2) + 100 * pow(p[1] - p[0] * p[0], 2);
  };
  std::vector<double> p = {-1.2, 1};
  for (int step = 0; step < 50'000; ++step) {
    const std::vector<double> slope = tapeflow::Grad(height)(p);
    p = {p[0] - 0.001 * slope[0], p[1] - 0.001 * slope[1]};
  }
  std::printf("x = %.4f, y = %.4f\n", p[0], p[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
