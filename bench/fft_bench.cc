// Times one Fourier transform on one thread, and prints the least processor
// time of a call in microseconds. peers/fft_peer.py runs it beside NumPy.
//
//   tapeflow-fft-bench OP float32|float64 OUTER LENGTH INNER
//
// The signal has shape [OUTER, LENGTH, INNER], and its middle axis is
// transformed. OP is fft, ifft, rfft, irfft or fft_of_reals.

#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/least_time.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow::fft_bench {
namespace {

using Call = std::function<Tensor()>;

double Measure(const std::string& name, DType dtype, const Shape& shape) {
  const Tensor x = RandomNormal(shape, {.dtype = dtype});
  const FftOptions along = {.length = shape[1], .axis = 1};
  // The parts of a transform's result alternate in memory, as NumPy's do.
  const Tensor z = Ifft(MakeComplex(x, x * x), along);
  const Tensor half = Rfft(x, along);
  const std::map<std::string, Call> calls = {
      {"fft", [&] { return Fft(z, along); }},
      {"ifft", [&] { return Ifft(z, along); }},
      {"rfft", [&] { return Rfft(x, along); }},
      {"irfft", [&] { return Irfft(half, along); }},
      {"fft_of_reals", [&] { return Fft(x, along); }}};
  if (!calls.contains(name))
    throw std::runtime_error("no op is called " + name);
  return bench::LeastMicroseconds(calls.at(name));
}

}  // namespace
}  // namespace tapeflow::fft_bench

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 5 || (words[1] != "float32" && words[1] != "float64"))
    throw std::runtime_error("expected OP float32|float64 OUTER LENGTH INNER");
  const tapeflow::Shape shape = {std::stoi(words[2]), std::stoi(words[3]),
                                 std::stoi(words[4])};
  using tapeflow::DType;
  tapeflow::SetNumThreads(1);
  std::printf(
      "%.3f\n",
      tapeflow::fft_bench::Measure(
          words[0], words[1] == "float32" ? DType::kFloat32 : DType::kFloat64,
          shape));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tapeflow-fft-bench: %s\n", error.what());
  return 1;
}
