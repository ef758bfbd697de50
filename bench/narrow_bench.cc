// Times work on float16 and bfloat16 beside the same work in float32, on one
// thread. It prints microseconds for float32, and ratios to that.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <vector>

#include "bench/least_time.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow::narrow_bench {
namespace {

using Call = std::function<Tensor()>;
using Function = std::function<Tensor(const Tensor&)>;

Tensor Draw(absl::Span<const int64_t> shape, DType dtype) {
  return Cast(0.05 * RandomNormal(shape), dtype);
}

// The calls take turns, so that a busy machine slows them alike.
void Report(const char* name, const std::function<Call(DType)>& make) {
  const Call calls[] = {make(DType::kFloat32), make(DType::kFloat16),
                        make(DType::kBFloat16)};
  double times[] = {1e30, 1e30, 1e30};
  for (int turn = 0; turn < 9; ++turn) {
    double& least = times[turn % 3];
    least = std::min(least, bench::LeastMicroseconds(calls[turn % 3]));
  }
  std::printf("%-42s %10.2f %8.2f %8.2f\n", name, times[0], times[1] / times[0],
              times[2] / times[0]);
}

void ReportChain(const char* name, int64_t size, bool traced) {
  Report(name, [&](DType dtype) -> Call {
    Function f = [](const Tensor& x) {
      return Tanh(0.8 * x + 0.1) * x + Square(x);
    };
    if (traced) f = Trace(f);
    return [f, x = Draw({size}, dtype)] { return f(x); };
  });
}

// One token through a transformer whose matrices are bfloat16, and whose
// activations and cache of 128 tokens have `dtype`.
Function Decoder(DType dtype) {
  constexpr int64_t kHeads = 9;
  constexpr int64_t kDepth = 64;
  constexpr int64_t kWidth = kHeads * kDepth;
  constexpr int64_t kHidden = 1536;
  struct Layer {
    Tensor scale, keys, values, query, output, gate, up, down;
  };
  const DType stored = dtype == DType::kFloat32 ? DType::kBFloat16 : dtype;
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return Variable(Draw({rows, columns}, stored));
  };
  std::vector<Layer> layers(8);
  for (Layer& layer : layers) {
    layer = {Variable(Ones({kWidth}, dtype)),
             Variable(Draw({128, 3, kDepth}, dtype)),
             Variable(Draw({128, 3, kDepth}, dtype)),
             matrix(kWidth, kWidth),
             matrix(kWidth, kWidth),
             matrix(kWidth, kHidden),
             matrix(kWidth, kHidden),
             matrix(kHidden, kWidth)};
  }
  return [=](const Tensor& token) {
    Tensor x = token;
    for (const Layer& layer : layers) {
      const Tensor query = Reshape(MatMul(RmsNorm(x, layer.scale), layer.query),
                                   {1, kHeads, kDepth});
      const Tensor seen = Attention(query, layer.keys, layer.values);
      x = x + MatMul(Reshape(seen, {1, kWidth}), layer.output);
      const Tensor h = RmsNorm(x, layer.scale);
      x = x +
          MatMul(Silu(MatMul(h, layer.gate)) * MatMul(h, layer.up), layer.down);
    }
    return x;
  };
}

void ReportDecoder(const char* name, bool traced) {
  Report(name, [&](DType dtype) -> Call {
    Function f = Decoder(dtype);
    if (traced) f = Trace(f);
    return [f, x = Draw({1, 576}, dtype)] { return f(x); };
  });
}

void Run() {
  SetNumThreads(1);
  std::printf("%-42s %10s %8s %8s\n", "", "float32", "float16", "bfloat16");
  // In float32, a negation stands for the cast.
  Report("Cast of 65,536 to float32", [](DType dtype) -> Call {
    return [=, x = Draw({1 << 16}, dtype)] {
      return dtype == DType::kFloat32 ? -x : Cast(x, DType::kFloat32);
    };
  });
  Report("Cast of 65,536 from float32", [](DType dtype) -> Call {
    return [=, x = RandomNormal({1 << 16})] {
      return dtype == DType::kFloat32 ? -x : Cast(x, dtype);
    };
  });
  ReportChain("Six elementwise ops on 8, eager", 8, false);
  ReportChain("Six elementwise ops on 16,384, eager", 1 << 14, false);
  ReportChain("Six elementwise ops on 16,384, traced", 1 << 14, true);
  ReportChain("Six elementwise ops on 4,194,304, traced", 1 << 22, true);
  ReportDecoder("Decoding a token, eager", false);
  ReportDecoder("Decoding a token, traced", true);
}

}  // namespace
}  // namespace tapeflow::narrow_bench

int main() { tapeflow::narrow_bench::Run(); }
