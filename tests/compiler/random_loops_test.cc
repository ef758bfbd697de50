// Random programs of what fused regions are made of agree between eager mode,
// the interpreter, machine code and exported C. Their sizes reach each choice
// of the scheduler. TAPEFLOW_TEST_PROGRAMS=100 runs a hundred times as many.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "src/backends/cpu/runtime/isa.h"
#include "tests/backends/c99/c_program.h"
#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/sweep.h"

namespace tapeflow::testing::random_loops_test {
namespace {

// Writes the same program each time that it is made from one seed.
class LoopProgramWriter {
 public:
  LoopProgramWriter(int seed, int64_t max_elements)
      : dice_(seed), max_elements_(max_elements) {}

  Dims DrawShape() {
    constexpr int64_t kSizes[] = {1, 2,  3,  3,  4,  7,  8,
                                  9, 16, 17, 33, 64, 70, 301};
    Dims shape(1 + Below(4));
    int64_t room = max_elements_;
    for (int64_t& size : shape) {
      size = std::min(kSizes[Below(std::size(kSizes))], room);
      room /= size;
    }
    if (Below(3) == 0) shape[Below(shape.size())] *= room;
    return shape;
  }

  // `source` is a long vector, from which other operands are cut.
  Tensors Run(const Tensor& x, const Tensor& source, int length) {
    source_ = source;
    std::vector<Value> values = {{x}};
    Tensors results;
    for (int i = 0; i < length; ++i) {
      const int64_t back = Below(3) == 0 ? Below(values.size()) : 0;
      values.push_back(Next(values[values.size() - 1 - back]));
      // An earlier value of the same shape makes the graph branch and meet.
      const Value& other = values[Below(values.size())];
      if (other.x.shape() == values.back().x.shape() && Below(2) == 0)
        values.back() = {Tanh(other.x * values.back().x) + 0.25 * other.x,
                         other.is_exact && values.back().is_exact};
      if (Below(5) == 0 || i + 1 == length) results.push_back(values.back().x);
    }
    return results;
  }

 private:
  // Rounding could flip a comparison, so only values that every engine computes
  // to the bit are compared.
  struct Value {
    Tensor x;
    bool is_exact = true;
  };

  int64_t Below(size_t count) { return static_cast<int64_t>(dice_() % count); }

  // A tensor that broadcasts to `shape`.
  Tensor Partner(const Shape& shape, bool is_whole = false) {
    Dims dims(shape.begin(), shape.end());
    for (int64_t& size : dims) size = is_whole || Below(2) == 0 ? size : 1;
    const int64_t start = Below(5);
    return Reshape(Slice(source_, 0, start, start + Shape(dims).num_elements()),
                   dims);
  }

  Value Next(const Value& value) {
    const int64_t kind = Below(value.x.rank() == 0 ? 1 : 4);
    if (kind == 0) return {Mapped(value), value.is_exact};
    if (kind < 3) return {Moved(value.x), value.is_exact};
    return Below(3) == 0 ? Value{Contracted(value.x), false} : Reduced(value);
  }

  Tensor Mapped(const Value& value) {
    const Tensor& x = value.x;
    const Tensor y = Partner(x.shape());
    const DType other =
        x.dtype() == DType::kFloat32 ? DType::kFloat64 : x.dtype();
    switch (Below(value.is_exact ? 10 : 7)) {
      case 0:
        return Tanh(x * y) - 0.5 * y;
      case 1:
        return Sin(x) * Cos(x + y);
      case 2:
        return Exp(-Square(x)) / (1.5 + Sigmoid(y));
      case 3:
        return Log(2 + Pow(x, 2)) - Sqrt(1 + y * y);
      case 4:
        return Where(y > 0, x, Erf(x));
      case 5:
        return Cast(Cast(x, other) * 0.5, x.dtype()) + y;
      case 6:
        return x * Cast(Minimum(Abs(Cast(y * 2, DType::kInt32)), 1), x.dtype());
      case 7:
        return Where(x > y && !(x > 1), x * 0.5, Minimum(x, y));
      case 8:
        return Cast(Any(x > 1, {}, {.keep_dims = true}), x.dtype()) + Relu(x);
      default:
        return Where(Flip(x < y) || x == 0, x, -y);
    }
  }

  Tensor Moved(const Tensor& x) {
    const int64_t axis = Below(x.rank());
    const int64_t size = x.shape()[axis];
    const int64_t start = Below(size) / 2;
    const int64_t stop = size - Below(size) / 2;
    const bool has_room = 3 * x.size() <= 2 * max_elements_;
    switch (Below(has_room ? 10 : 6)) {
      case 0:
        return MoveAxis(x, axis, Below(x.rank()));
      case 1:
        return Slice(x, axis, start, stop, 1 + Below(2));
      case 2:
        return Flip(x, {axis});
      case 3:
        return Roll(x, 1 + Below(size), axis) - 0.5 * x;
      case 4:
        return size < 3 ? Tanh(x)
                        : Slice(x, axis, 2, size) - Slice(x, axis, 0, size - 2);
      case 5:
        return Reshape(x, {size, -1});
      case 6: {
        std::vector<PadWidth> widths(x.rank());
        widths[axis] = {Below(2), 1};
        constexpr PadMode kModes[] = {PadMode::kConstant, PadMode::kEdge,
                                      PadMode::kWrap};
        return Pad(x, widths, {.mode = kModes[Below(3)]});
      }
      case 7:
        return Concat({Slice(x, axis, start, stop) * 0.5, Tanh(x)}, axis);
      case 8:
        return x.rank() > 3 ? x
                            : Stack({x, Square(Tanh(x))}, Below(x.rank() + 1));
      default: {
        if (x.rank() > 3) return x;
        const Tensor column = ExpandDims(x, axis);
        Dims dims(column.shape().begin(), column.shape().end());
        dims[axis] = std::min(max_elements_ / x.size(), 2 + Below(40));
        return Tanh(column - Partner(Shape(dims), /*is_whole=*/true));
      }
    }
  }

  Value Reduced(const Value& value) {
    const Tensor& x = value.x;
    Dims axes = {Below(x.rank())};
    if (const int64_t second = Below(x.rank());
        second != axes[0] && Below(2) == 0)
      axes.push_back(second);
    const bool is_kept = Below(3) != 0;
    const int64_t kind = Below(value.is_exact ? 5 : 2);
    const Tensor reduced = kind < 2    ? Mean(x, axes, {is_kept})
                           : kind == 2 ? Max(x, axes, {is_kept})
                           : kind == 3
                               ? Min(x, axes, {is_kept})
                               : Cast(All(x > -1, axes, {is_kept}), x.dtype());
    return {is_kept ? x - 0.5 * reduced : reduced, kind >= 2};
  }

  Tensor Contracted(const Tensor& x) {
    const int64_t size = x.shape()[-1];
    const int64_t columns = std::min<int64_t>(1 + Below(9), size);
    if (Below(3) == 0 || size * columns > max_elements_)
      return Softmax(x, Below(x.rank()));
    return Tanh(MatMul(x, Partner({size, columns}, /*is_whole=*/true)) / size);
  }

  std::mt19937 dice_;
  const int64_t max_elements_;
  Tensor source_;
};

struct Case {
  FlatFunction function;
  Tensors inputs;
};

// A program's results and its gradient. Some are the body of a scan.
Case MakeCase(int seed, int64_t max_elements, int64_t steps) {
  const DType dtype = seed % 2 == 0 ? DType::kFloat32 : DType::kFloat64;
  const Generator generator(seed);
  const Tensors inputs = {
      RandomNormal(LoopProgramWriter(~seed, max_elements).DrawShape(),
                   {dtype, &generator}),
      RandomNormal({4 * max_elements + 5}, {dtype, &generator})};
  const auto run = [=](In x) {
    if (steps == 0)
      return LoopProgramWriter(seed, max_elements).Run(x[0], x[1], 10);
    const auto step = [&](T carry, T time) {
      const Tensors ys =
          LoopProgramWriter(seed, max_elements).Run(carry, x[1], 5);
      return std::pair(0.5 * carry + 0.1 * Sin(Mean(ys.back()) + time), ys);
    };
    auto [last, ys] = Scan(step, x[0], Cast(Arange(steps), dtype),
                           {.reverse = seed % 3 == 0});
    ys.push_back(last);
    return ys;
  };
  const auto function = [=](In x) {
    auto [results, pullback] = Vjp(run, x);
    for (const Tensor& gradient :
         pullback(MapTree([](T y) { return Cos(y); }, results)))
      results.push_back(gradient);
    return results;
  };
  return {function, inputs};
}

int CountFor(int count) {
  const char* factor = std::getenv("TAPEFLOW_TEST_PROGRAMS");
  return Sweep::SampleSize(count) *
         (factor == nullptr
              ? 1
              : static_cast<int>(std::strtol(factor, nullptr, 10)));
}

void CompareEngines(int count, int64_t max_elements, int64_t steps = 0) {
  const CpuSettingsGuard guard;
  const std::vector<std::string> isas = internal::cpu::SupportedIsas();
  for (int seed = 0; seed < CountFor(count); ++seed) {
    const auto [f, x] = MakeCase(seed, max_elements, steps);
    for (const std::string& isa : isas) {
      CAPTURE(seed, max_elements, steps, isa);
      // The first set has no machine code, and so is interpreted.
      internal::cpu::UseIsa(isa);
      const auto traced = Trace(f, {.min_cluster_size = 1 + seed % 2});
      SetNumThreads(1);
      const Tensors expected = f(x);
      ExpectClose(traced(x), expected, 1024);
      SetNumThreads(2);
      ExpectClose(traced(x), expected, 1024);
    }
  }
}

TEST_CASE("Random loops agree with eager mode", "[compiler][random_loops]") {
  CompareEngines(150, 60);
  CompareEngines(100, 3000);
}

TEST_CASE("Random loops agree when they are tiled",
          "[compiler][random_loops][threads]") {
  CompareEngines(24, 150'000);
}

TEST_CASE("Random loops agree in a scan", "[compiler][random_loops]") {
  CompareEngines(16, 100, /*steps=*/400);
}

TEST_CASE("Random loops agree in exported C",
          "[compiler][random_loops][export]") {
  CProgram program;
  for (int seed = 0; seed < CountFor(40); ++seed) {
    const auto [f, x] = MakeCase(seed, 500, seed % 8 == 7 ? 3 : 0);
    program.Add("seed " + std::to_string(seed), f, x, {.epsilons = 4096});
  }
  program.Check();
}

}  // namespace
}  // namespace tapeflow::testing::random_loops_test
