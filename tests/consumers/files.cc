// Saves and loads a tensor, which needs libzip, zlib and the file systems.

#include <tapeflow/tapeflow.h>

#include <cstdio>

int main() {
  tapeflow::Save("values.npz", tapeflow::Constant<double>({1, 2, 3}));
  const auto values = tapeflow::Load("values.npz").ToVector<double>();
  std::printf("loaded %g %g %g\n", values[0], values[1], values[2]);
}
