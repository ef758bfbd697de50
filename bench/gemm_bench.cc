// Times the matrix product against the core's peak and, with --blas, against a
// BLAS. Set that library to one thread yourself (OPENBLAS_NUM_THREADS=1).
//
//   tapeflow-gemm-bench [--blas PATH] [--float64 | --weights] [--threads N]
//                       [MxNxK[:NT]...]
//
// With --weights the second operand comes from memory at each call, as a large
// model's weights do, and is timed in float32 and in bfloat16.

#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/linalg/gemm.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/core/narrow_float.h"
#include "tapeflow/core/threads.h"
#include "tapeflow/scalar/tape_memory.h"

namespace {

namespace cpu = tapeflow::internal::cpu;

struct Product {
  std::string source;
  int m, n, k;
  bool transpose_a = false;
  bool transpose_b = false;
};

// Each layer y = x w, with the two products of its gradient.
std::vector<Product> WorkloadProducts() {
  const std::vector<Product> layers = {
      {"small_mlp", 32, 64, 16},       {"small_mlp", 32, 64, 64},
      {"small_mlp", 32, 1, 64},        {"mlp", 128, 256, 784},
      {"mlp", 128, 128, 256},          {"mlp", 128, 10, 128},
      {"cnn", 64, 128, 3136},          {"cnn", 64, 10, 128},
      {"lstm", 16, 512, 160},          {"lstm", 16, 512, 128},
      {"lstm", 16, 512, 32},           {"pinn", 1024, 64, 2},
      {"pinn", 1024, 64, 64},          {"pinn", 1024, 1, 64},
      {"transformer", 2048, 128, 128}, {"transformer", 2048, 256, 128},
      {"transformer", 2048, 384, 128}, {"transformer", 2048, 512, 128},
      {"transformer", 2048, 128, 512}, {"attention", 128, 32, 128},
      {"square", 1024, 1024, 1024}};
  std::vector<Product> products;
  for (const Product& y : layers) {
    products.push_back(y);
    products.push_back({y.source, y.k, y.n, y.m, true, false});  // xᵀ dy
    products.push_back({y.source, y.m, y.k, y.n, false, true});  // dy wᵀ
  }
  return products;
}

// The layers of three pretrained models, with the weight in either layout.
std::vector<Product> ModelProducts() {
  const std::vector<Product> layers = {
      {"smollm2", 0, 1536, 576},  {"smollm2", 0, 192, 576},
      {"smollm2", 0, 49152, 576}, {"gpt2", 0, 2304, 768},
      {"gpt2", 0, 768, 3072},     {"gpt2", 0, 50257, 768},
      {"gpt2", 0, 768, 50257},    {"minilm", 0, 384, 384},
      {"minilm", 0, 1536, 384}};
  std::vector<Product> products;
  for (const Product& y : layers) {
    for (const bool transpose_b : {false, true}) {
      for (const int m : {1, 8, 32, 128, 512}) {
        if (m <= 128 || std::max(y.n, y.k) < 10000)
          products.push_back({y.source, m, y.n, y.k, false, transpose_b});
      }
    }
  }
  // The products of a LoRA adapter of rank 8.
  products.insert(products.end(), {{"lora", 256, 8, 768},
                                   {"lora", 256, 2304, 8},
                                   {"lora", 768, 8, 256, true}});
  return products;
}

Product ParseProduct(const std::string& text) {
  Product p{"given", 0, 0, 0};
  char a = 'N';
  char b = 'N';
  // A size that it fails to read stays 0, which is refused.
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
  std::sscanf(text.c_str(), "%6dx%6dx%6d:%c%c", &p.m, &p.n, &p.k, &a, &b);
  if (std::min({p.m, p.n, p.k}) < 1) {
    throw std::runtime_error(
        "got " + text +
        "; expected --blas PATH, --float64, --weights, --threads N or "
        "MxNxK[:NT]");
  }
  p.transpose_a = a == 'T';
  p.transpose_b = b == 'T';
  return p;
}

// The least seconds for one call of each contender. They take turns in short
// samples, so that a busy machine treats them alike.
std::vector<double> Race(const std::vector<std::function<void()>>& contenders) {
  constexpr double kSampleSeconds = 1e-4;
  constexpr double kRaceSeconds = 0.1;
  constexpr int kLeastRounds = 15;
  const auto time = [](const std::function<void()>& run, int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) run();
    const auto stop = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(stop - start).count();
  };
  std::vector<double> best(contenders.size(),
                           std::numeric_limits<double>::infinity());
  int calls = 1;
  double spent = 0;
  for (int round = 0; round < kLeastRounds || spent < kRaceSeconds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      const double seconds = time(contenders[i], calls);
      best[i] = std::min(best[i], seconds / calls);
      spent += seconds;
    }
    calls = 1 + static_cast<int>(kSampleSeconds / (best[0] + 1e-9));
  }
  return best;
}

// Enough independent multiply-adds to fill every pipeline. It is assembly so
// that the compiler can neither fold them nor choose the vector width.
constexpr int kPeakRounds = 20000;
constexpr int kPeakChains = 12;
#define TAPEFLOW_PEAK_LOOP(step)                                               \
  int rounds = kPeakRounds;                                                    \
  asm volatile("vzeroall\n1:\n.irp i,0,1,2,3,4,5,6,7,8,9,10,11\n" step         \
               "\n.endr\ndec %0\njnz 1b\nvzeroupper"                           \
               : "+r"(rounds)                                                  \
               :                                                               \
               : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", \
                 "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",   \
                 "xmm14", "xmm15")

// Vector bytes of multiply-adds each second on one core, or 0 if not known.
double PeakBytesPerSecond([[maybe_unused]] const std::string& isa) {
#if defined(__x86_64__)
  constexpr double kInstructions = double{kPeakRounds} * kPeakChains;
  if (isa == "avx512") {
    return 64 * kInstructions / Race({[] {
             TAPEFLOW_PEAK_LOOP("vfmadd231ps %%zmm14,%%zmm15,%%zmm\\i");
           }})[0];
  }
  if (isa == "avx2") {
    return 32 * kInstructions / Race({[] {
             TAPEFLOW_PEAK_LOOP("vfmadd231ps %%ymm14,%%ymm15,%%ymm\\i");
           }})[0];
  }
#endif
  return 0;
}

template <class T>
std::shared_ptr<T> RandomMatrix(int64_t rows, int64_t columns) {
  constexpr size_t kAlignment = 64;
  const size_t size = rows * columns;
  const size_t bytes = (size * sizeof(T) / kAlignment + 1) * kAlignment;
  T* data = static_cast<T*>(std::aligned_alloc(kAlignment, bytes));
  if (data == nullptr) throw std::runtime_error("out of memory");
  std::minstd_rand engine(size);
  std::uniform_real_distribution<T> uniform(-1, 1);
  std::generate_n(data, size, [&] { return uniform(engine); });
  return std::shared_ptr<T>(data, std::free);
}

template <class T>
using CblasGemm = void (*)(int layout, int transpose_a, int transpose_b, int m,
                           int n, int k, T alpha, const T* a, int a_stride,
                           const T* b, int b_stride, T beta, T* c,
                           int c_stride);

template <class T>
CblasGemm<T> LoadBlas(const std::string& path) {
  if (path.empty()) return nullptr;
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  if (void* name = dlsym(library, "openblas_get_config")) {
    std::printf("%s\n", reinterpret_cast<const char* (*)()>(name)());
  }
  void* gemm = dlsym(library, sizeof(T) == 4 ? "cblas_sgemm" : "cblas_dgemm");
  if (gemm == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<CblasGemm<T>>(gemm);
}

// Hands out one weight after another, from more memory than any cache has.
template <class T>
class ColdWeights {
 public:
  explicit ColdWeights(T value) {
    elements_.reserve(kBytes / sizeof(T));
    tapeflow::internal::scalar::AskForHugePages(elements_.data(), kBytes);
    elements_.resize(kBytes / sizeof(T), value);
  }

  const T* Next(size_t size) {
    constexpr size_t kLine = 64;
    const size_t room = size + kLine;
    if (room > elements_.size())
      throw std::runtime_error("the weight is too large");
    if (used_ + room > elements_.size()) used_ = 0;
    const T* start = &elements_[std::exchange(used_, used_ + room)];
    return start + -reinterpret_cast<uintptr_t>(start) % kLine / sizeof(T);
  }

 private:
  static constexpr size_t kBytes = size_t{512} << 20;

  std::vector<T> elements_;
  size_t used_ = 0;
};

template <class T>
cpu::MatrixView<T> ViewOf(const T* data, int rows, int columns,
                          bool transposed) {
  return transposed ? cpu::MatrixView<T>{data, 1, rows}
                    : cpu::MatrixView<T>{data, columns, 1};
}

template <class T, class B>
void Multiply(const Product& p, const T* a, const B* b, T* c) {
  cpu::Gemm(p.m, p.n, p.k, ViewOf(a, p.m, p.k, p.transpose_a),
            ViewOf(b, p.k, p.n, p.transpose_b), c, p.n);
}

template <class T>
void MultiplyByBlas(CblasGemm<T> blas, const Product& p, const T* a, const T* b,
                    T* c) {
  constexpr int kRowMajor = 101;
  constexpr int kAsIs = 111;
  constexpr int kTransposed = 112;
  blas(kRowMajor, p.transpose_a ? kTransposed : kAsIs,
       p.transpose_b ? kTransposed : kAsIs, p.m, p.n, p.k, 1, a,
       p.transpose_a ? p.m : p.k, b, p.transpose_b ? p.k : p.n, 0, c, p.n);
}

// Seconds for our product, and then for the BLAS's if there is one.
template <class T>
std::vector<double> TimeProduct(const Product& p, CblasGemm<T> blas) {
  const auto a = RandomMatrix<T>(p.m, p.k);
  const auto b = RandomMatrix<T>(p.k, p.n);
  const auto c = RandomMatrix<T>(p.m, p.n);
  std::vector<std::function<void()>> contenders = {
      [&] { Multiply(p, a.get(), b.get(), c.get()); }};
  if (blas != nullptr)
    contenders.emplace_back(
        [&] { MultiplyByBlas(blas, p, a.get(), b.get(), c.get()); });
  return Race(contenders);
}

void PrintColdTable(const std::vector<Product>& products,
                    const std::string& blas_path) {
  using tapeflow::internal::BFloat16Element;
  const CblasGemm<float> blas = LoadBlas<float>(blas_path);
  ColdWeights<float> wide(0.5F);
  ColdWeights<BFloat16Element> narrow(
      tapeflow::internal::Narrowed<BFloat16Element>(0.5F));
  const char* isa = cpu::Kernels().isa;
  std::printf("%s, %d thread(s), one core's peak %.1f GFLOP/s\n", isa,
              tapeflow::NumThreads(), PeakBytesPerSecond(isa) / 2e9);
  std::printf("%-12s%6s%6s%6s%4s%11s%9s%7s%17s%14s\n", "source", "m", "n", "k",
              "op", "us", "GFLOP/s", "GB/s", "bfloat16 speedup",
              "BLAS us / us");
  for (const Product& p : products) {
    const auto a = RandomMatrix<float>(p.m, p.k);
    const auto c = RandomMatrix<float>(p.m, p.n);
    const size_t size = size_t{1} * p.k * p.n;
    std::vector<std::function<void()>> contenders = {
        [&] { Multiply(p, a.get(), wide.Next(size), c.get()); },
        [&] { Multiply(p, a.get(), narrow.Next(size), c.get()); }};
    if (blas != nullptr)
      contenders.emplace_back(
          [&] { MultiplyByBlas(blas, p, a.get(), wide.Next(size), c.get()); });
    const std::vector<double> seconds = Race(contenders);
    const double elements = static_cast<double>(size) / seconds[0] / 1e9;
    std::printf("%-12s%6d%6d%6d  %c%c%11.1f%9.1f%7.1f%17.2f", p.source.c_str(),
                p.m, p.n, p.k, p.transpose_a ? 'T' : 'N',
                p.transpose_b ? 'T' : 'N', seconds[0] * 1e6, 2 * elements * p.m,
                4 * elements, seconds[0] / seconds[1]);
    if (blas != nullptr) std::printf("%14.2f", seconds[2] / seconds[0]);
    std::printf("\n");
  }
}

template <class T>
void PrintTable(const std::vector<Product>& products,
                const std::string& blas_path) {
  const CblasGemm<T> blas = LoadBlas<T>(blas_path);
  const char* isa = cpu::Kernels().isa;
  const double peak = 2 * PeakBytesPerSecond(isa) / sizeof(T);
  std::printf("%s, float%zu, %d thread(s)", isa, 8 * sizeof(T),
              tapeflow::NumThreads());
  if (peak > 0) std::printf(", one core's peak %.1f GFLOP/s", peak / 1e9);
  std::printf("\n%-12s%6s%6s%6s%4s%11s%9s%7s%11s%9s\n", "source", "m", "n", "k",
              "op", "us", "GFLOP/s", "%peak", "BLAS us", "speedup");
  for (const Product& p : products) {
    const std::vector<double> seconds = TimeProduct(p, blas);
    const double rate = 2.0 * p.m * p.n * p.k / seconds[0];
    std::printf("%-12s%6d%6d%6d  %c%c%11.3f%9.1f", p.source.c_str(), p.m, p.n,
                p.k, p.transpose_a ? 'T' : 'N', p.transpose_b ? 'T' : 'N',
                seconds[0] * 1e6, rate / 1e9);
    if (peak > 0) {
      std::printf("%7.0f", 100 * rate / peak);
    } else {
      std::printf("%7s", "-");
    }
    if (blas != nullptr) {
      std::printf("%11.3f%9.2f", seconds[1] * 1e6, seconds[1] / seconds[0]);
    }
    std::printf("\n");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::string blas_path;
  bool float64 = false;
  bool weights = false;
  std::vector<Product> products;
  tapeflow::SetNumThreads(1);
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (argument == "--blas" && i + 1 < argc) {
      blas_path = argv[++i];
    } else if (argument == "--threads" && i + 1 < argc) {
      tapeflow::SetNumThreads(std::stoi(argv[++i]));
    } else if (argument == "--float64") {
      float64 = true;
    } else if (argument == "--weights") {
      weights = true;
    } else {
      products.push_back(ParseProduct(argument));
    }
  }
  if (products.empty())
    products = weights ? ModelProducts() : WorkloadProducts();
  if (weights) {
    PrintColdTable(products, blas_path);
  } else if (float64) {
    PrintTable<double>(products, blas_path);
  } else {
    PrintTable<float>(products, blas_path);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tapeflow-gemm-bench: %s\n", error.what());
  return 1;
}
