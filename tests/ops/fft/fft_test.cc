// What the op table cannot show: complex tensors as arguments and results,
// special values, errors, and plans among threads.

#include <atomic>
#include <cmath>
#include <complex>
#include <cstdint>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "src/ops/fft/fft_ops.h"
#include "tapeflow/tapeflow.h"
#include "tests/pytorch/named_values.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/child_process.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::fft_test {
namespace {

using X = const Tensor&;
using Function = Callable<Tensor(X)>;
using enum FftNorm;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor ComplexWave(absl::Span<const int64_t> shape) {
  return MakeComplex(Wave(0, shape), Wave(1, shape));
}

std::vector<Tensor> Parts(X z) {
  if (!internal::IsComplex(z.dtype())) return {z};
  return {RealPart(z), ImagPart(z)};
}

Tensor Flat(X z) { return Joined(Parts(z)); }

double Distance(X a, X b) { return Max(Abs(a - b)).item<double>(); }

// That of make_fft_fixture.py.
Function LossThrough(const Function& transform) {
  return [=](X x) {
    Tensor sum = Scalar(0.0);
    double phase = 2;
    for (X part : Parts(transform(x)))
      sum = sum + Sum(Sin(part + Wave(phase++, part.shape())));
    return sum;
  };
}

TEST_CASE("Fourier transforms and their gradients agree with PyTorch",
          "[fft][pytorch]") {
  const auto check = [](const std::string& name, Tensor (*transform)(X), X x) {
    INFO(name);
    const Function gradient = Grad(LossThrough(transform));
    const Function both = [&](X at) {
      return Concat({Flat(transform(at)), Flat(gradient(at))});
    };
    const std::vector<double> expected = PyTorchValues("fft.txt", name);
    CHECK_THAT(both(x), HasValues(expected, 1e-11, 1e-11));
    CHECK_THAT(Trace(both)(x), HasValues(expected, 1e-11, 1e-11));
  };
  // clang-format off
  check("fft", [](X z) { return Fft(z); }, ComplexWave({6}));
  check("fft_prime", [](X z) { return Fft(z); }, ComplexWave({67}));
  check("fft_of_reals", [](X x) { return Fft(x, {6, 0, kForward}); }, Wave(0, {4, 2}));
  check("ifft", [](X z) { return Ifft(z, {5, -1, kOrtho}); }, ComplexWave({7}));
  check("ifft_of_reals", [](X x) { return Ifft(x); }, Wave(0, {5}));
  check("rfft_even", [](X x) { return Rfft(x); }, Wave(0, {8}));
  check("rfft_odd", [](X x) { return Rfft(x, {.axis = 0, .norm = kOrtho}); }, Wave(0, {5, 2}));
  check("irfft_even", [](X z) { return Irfft(z); }, ComplexWave({4}));
  check("irfft_odd", [](X z) { return Irfft(z, 7, {.norm = kForward}); }, ComplexWave({5}));
  check("fftn", [](X z) { return Fftn(z); }, ComplexWave({2, 3}));
  check("ifftn", [](X z) { return Ifftn(z, {2, 0}, {.lengths = {3, 2}}); }, ComplexWave({3, 2, 2}));
  check("rfftn", [](X x) { return Rfftn(x, {1, 0}, {.norm = kOrtho}); }, Wave(0, {4, 3}));
  check("irfftn", [](X z) { return Irfftn(z, kAllAxes, {.lengths = {3, 5}}); }, ComplexWave({3, 3}));
  // clang-format on
}

Tensor Filter(X z) { return Fft(Square(Irfft(Ifft(z) * z, 7))); }

TEST_CASE("A function of a complex spectrum passes CheckGradients", "[fft]") {
  const auto report = CheckGradients(LossThrough(Filter), ComplexWave({4}));
  INFO(report);
  CHECK(report.ok());
}

TEST_CASE("A transform of complex tensors is batched, compiled and saved",
          "[fft]") {
  const Tensor z = ComplexWave({3, 4});
  const Function filter = Filter;
  const Tensor expected = Filter(z);
  CHECK(Distance(Vmap(filter)(z), expected) < 1e-14);
  const auto traced = Trace(filter);
  CHECK(Distance(traced(z), expected) < 1e-14);
  const Scratch scratch;
  SaveFunction(scratch.file(), traced.GraphFor(z));
  CHECK(Distance(LoadFunction(scratch.file())({z})[0], expected) < 1e-14);
}

TEST_CASE("A transform reads a view, and leaves its input alone", "[fft]") {
  const Tensor z = Fft(ComplexWave({6, 40}));
  const std::vector<double> before = Values(Flat(z));
  CHECK(Distance(Ifft(Transpose(z), {.axis = 0}), Transpose(Ifft(z))) < 1e-14);
  Irfft(z);
  CHECK(Values(Flat(z)) == before);
}

TEST_CASE("The spectrum of a real signal is exactly symmetric", "[fft]") {
  for (const int64_t n : {2, 9, 67, 134}) {
    const Tensor x = Wave(0, {n});
    for (X z : {Fft(x), Ifft(x)})
      CHECK(Distance(Conj(Roll(Flip(z), 1, 0)), z) == 0);
  }
}

TEST_CASE("Irfft ignores the parts that a real signal cannot have", "[fft]") {
  for (const int64_t n : {1, 2, 5, 8, 67, 134, 256}) {
    CAPTURE(n);
    const Tensor x = Wave(0, {n});
    const Tensor k = Arange(n / 2 + 1);
    const Tensor is_ignored = k == 0 || 2 * k == n;
    const Tensor z = MakeComplex(RealPart(Rfft(x)),
                                 Where(is_ignored, kNan, ImagPart(Rfft(x))));
    CHECK_THAT(Irfft(z, n), IsCloseTo(x, 0, 1e-14));
    const Function spoilt = [&](X at) { return Sum(Irfft(at, n) * kNan); };
    CHECK(All(is_ignored == (ImagPart(Grad(spoilt)(z)) == 0)).item<bool>());
  }
}

TEST_CASE("NaN stays in its own line", "[fft]") {
  const Tensor is_bad = Reshape(Arange(20) == 3, {20, 1});
  const Tensor x = Where(is_bad, kNan, Wave(0, {20, 9}));
  for (X z : {Rfft(x), Transpose(Rfft(Transpose(x), {.axis = 0}))})
    CHECK(All(IsNan(RealPart(z)) == is_bad).item<bool>());
}

TEST_CASE("An unread line masks a singular point, and a read one does not",
          "[fft]") {
  const Function power_of_first = [](X x) {
    return Sum(Square(RealPart(Slice(Rfft(Sqrt(x)), 0, 0, 1))));
  };
  CHECK_THAT(Grad(power_of_first)(Zeros({2, 2}, DType::kFloat64)),
             HasValues({kNan, kNan, 0, 0}));
}

TEST_CASE("Frequencies and shifts are in NumPy's order", "[fft]") {
  CHECK_THAT(FftFrequencies(4),
             IsCloseTo(Constant<float>({0, 0.25, -0.5, -0.25})));
  CHECK_THAT(FftFrequencies(5, 0.1, DType::kFloat64),
             IsCloseTo(Vec({0, 2, 4, -4, -2})));
  CHECK_THAT(FftFrequencies(1), HasValues({0}));
  CHECK_THAT(RfftFrequencies(4, 0.5), HasValues({0, 0.5, 1}));
  CHECK_THAT(FftShift(FftFrequencies(5, 0.2)), HasValues({-2, -1, 0, 1, 2}));
  const Tensor grid = Reshape(Arange(6), {2, 3});
  CHECK_THAT(FftShift(grid), HasValues({5, 3, 4, 2, 0, 1}));
  CHECK_THAT(IfftShift(FftShift(grid)), IsCloseTo(grid));
}

TEST_CASE("The type of a transform is known as far as its input's is",
          "[fft]") {
  const auto f = [](const std::vector<Tensor>& x) {
    const Tensor half = Rfft(x[0], {.axis = 0});
    return std::vector<Tensor>{Fft(x[0]), Fft(x[0], {.axis = 0}), half,
                               Irfft(half, 9, {.axis = 0}), Fftn(x[0], {})};
  };
  const auto types = InferTypes(f, {{DType::kFloat32, {kUnknownDim, 6}}});
  for (const int i : {0, 1, 2, 4}) {
    CHECK(types[i].dtype == DType::kComplex64);
    CHECK(types[i].shape == Shape{kUnknownDim, 6});
  }
  CHECK(types[3].dtype == DType::kFloat32);
  CHECK(types[3].shape == Shape{9, 6});
}

TEST_CASE("Components that differ in length are transformed apart", "[fft]") {
  const Context context({.cpu_devices = 2});
  const ParallelDevice both(context.devices());
  const std::vector<Tensor> signals = {Wave(0, {4}), Wave(0, {7})};
  const Function f = [](X x) { return Abs(FftShift(Ifft(x))); };
  const std::vector<Tensor> results = Unpack(f(Pack(signals, both)), both);
  for (const int i : {0, 1})
    CHECK_THAT(results[i], HasValues(Values(f(signals[i]))));
}

TEST_CASE("Transforms refuse what has no meaning", "[fft]") {
  const Tensor x = Ones({2, 4});
  const Tensor z = Fft(x);
  CHECK_REFUSED(Fft(Arange(4)), "Fft: ", "int64[4]", "Cast it first");
  CHECK_REFUSED(Rfft(z), "Rfft: needs a real signal", "complex64[2, 4]");
  CHECK_REFUSED(Rfftn(z), "Rfftn: needs a real signal");
  CHECK_REFUSED(Ifft(Scalar(1.0)), "Ifft: ", "axis -1");
  CHECK_REFUSED(Fft(x, {.axis = 2}), "Fft: ", "axis 2");
  CHECK_REFUSED(Fft(Ones({2, 0})), "Fft: an axis of size 0", "give a length");
  CHECK_REFUSED(Irfft(Ones({1})), "Irfft: an axis of size 1");
  CHECK_REFUSED(Irfft(z, 0), "Irfft: the length is 0");
  CHECK_REFUSED(Rfft(x, {.length = kUnknownDim}), "Rfft: the length is -1");
  CHECK_REFUSED(Fft(z, {.length = INT64_MAX}), "at most 2^48");
  CHECK_REFUSED(Irfft(z, 6, {.length = 7}), "two lengths, 6 and 7");
  CHECK_REFUSED(Fftn(x, {1, -1}), "Fftn: ", "twice");
  CHECK_REFUSED(Ifftn(x, {0, 1}, {.lengths = {4}}), "a length for each");
  CHECK_REFUSED(Irfftn(z, {}), "Irfftn: needs at least one axis");
  CHECK_REFUSED(FftFrequencies(0), "FftFrequencies: the length is 0");
  CHECK_REFUSED(RfftFrequencies(4, 0), "RfftFrequencies: the spacing");
  CHECK_REFUSED(FftFrequencies(4, 1, DType::kInt32), "got int32");
  CHECK_REFUSED(FftShift(x, {2}), "FftShift: ", "axis 2");

  // A file can hold any attributes.
  using internal::kFft;
  CHECK_REFUSED(Apply(kFft, {&x}, {1, 4, 1.0}), "needs complex64");
  CHECK_REFUSED(Apply(kFft, {&z}, {1, 8, 1.0}), "an axis of size 8, got 4");
  CHECK_REFUSED(Apply(kFft, {&z}, {1, kUnknownDim, 1.0}), "the length is -1");
}

TEST_CASE("A transform gives the same bits on any number of threads",
          "[fft][threads]") {
  const Tensor z = Fft(ComplexWave({36180}));
  for (const Shape& shape : {Shape{1, 36180, 1}, Shape{603, 60, 1},
                             Shape{2, 90, 201}, Shape{4, 67, 135}}) {
    const auto run = [&](int count) {
      const ScopedThreads threads(count);
      return Fft(Reshape(z, shape), {.axis = 1});
    };
    CHECK(Distance(run(1), run(3)) == 0);
  }
}

// Whether transforms of more lengths than the cache holds come back right.
bool RoundTrips(int64_t first) {
  for (int64_t n = first; n < first + 40; ++n) {
    const Tensor x = Wave(0, {n});
    if (!(Distance(Irfft(Rfft(x), n), x) < 1e-14)) return false;
  }
  return true;
}

TEST_CASE("Threads share plans while they are dropped", "[fft][threads]") {
  bool other_is_right = false;
  std::thread other([&] { other_is_right = RoundTrips(40); });
  CHECK(RoundTrips(30));
  other.join();
  CHECK(other_is_right);
}

TEST_CASE("A child transforms beside a thread that plans", "[fft][fork]") {
  std::atomic<bool> is_done = false;
  std::thread planner([&] {
    while (!is_done) RoundTrips(1);
  });
  for (int i = 0; i < 3; ++i) CHECK(TrueInChild([] { return RoundTrips(1); }));
  is_done = true;
  planner.join();
}

}  // namespace
}  // namespace tapeflow::testing::fft_test
