// Fits a line to four points by gradient descent.

#include <tapeflow/tapeflow.h>

#include <cstdio>

using tapeflow::Tensor;

int main() {
  const Tensor x = tapeflow::Constant<double>({0, 1, 2, 3});
  const Tensor y = tapeflow::Constant<double>({1, 3, 5, 7});
  const auto loss = [&](const Tensor& line) {
    return Mean(Square(Slice(line, 0, 0, 1) * x + Slice(line, 0, 1, 2) - y));
  };
  Tensor line = tapeflow::Constant<double>({0, 0});
  for (int i = 0; i < 500; ++i) line = line - 0.1 * tapeflow::Grad(loss)(line);
  const auto fitted = line.ToVector<double>();
  std::printf("y = %.2f x + %.2f\n", fitted[0], fitted[1]);
}
