#include "src/backends/cpu/kernels/linalg/gemm.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "src/backends/cpu/runtime/isa.h"
#include "src/core/narrow_float.h"
#include "tapeflow/base/error.h"
#include "tapeflow/core/threads.h"
#include "tests/support/catch.h"
#include "tests/support/cpu_settings.h"

namespace tapeflow::internal::cpu::gemm_test {
namespace {

using tapeflow::testing::CpuSettingsGuard;

struct Sizes {
  int64_t m, n, k;
};

// Between them these reach each method, tile width and level of blocking.
constexpr Sizes kSizes[] = {
    {1, 1, 1},     {1, 1, 203},   {1, 1, 4500},   {37, 1, 70},   {1, 37, 70},
    {67, 2, 131},  {2, 67, 35},   {9, 3, 2100},   {23, 70, 1},   {23, 70, 2},
    {150, 10, 90}, {5, 19, 301},  {13, 33, 17},   {19, 48, 9},   {101, 83, 7},
    {32, 64, 16},  {14, 20, 530}, {1, 1100, 250}, {300, 1, 270}, {60, 70, 290}};

enum class Layout {
  kRows,
  kColumns,
  kScattered,
  kReversed,
  kRepeatedRow,
  kRepeatedColumn
};
constexpr Layout kLayouts[] = {Layout::kRows,        Layout::kColumns,
                               Layout::kScattered,   Layout::kReversed,
                               Layout::kRepeatedRow, Layout::kRepeatedColumn};

// A number as an element of a matrix, and back.
template <class S>
S Stored(float x) {
  if constexpr (NarrowElement<S>) {
    return Narrowed<S>(x);
  } else {
    return x;
  }
}
template <class S>
auto ValueOf(S x) {
  if constexpr (NarrowElement<S>) {
    return Widened(x);
  } else {
    return x;
  }
}

// A matrix of small integers, whose products are exact in any order. It ends
// just before a page that faults, and the gaps in it hold NaN.
template <class T>
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns, Layout layout) {
    const int64_t strides[][2] = {{columns + 1, 1}, {1, rows}, {2 * columns, 2},
                                  {-columns, -1},   {0, 1},    {1, 0}};
    row_stride_ = strides[static_cast<int>(layout)][0];
    column_stride_ = strides[static_cast<int>(layout)][1];
    const int64_t last =
        (rows - 1) * row_stride_ + (columns - 1) * column_stride_;
    size_ = std::abs(last) + 1;

    const size_t page = sysconf(_SC_PAGESIZE);
    bytes_ = (size_ * sizeof(T) / page + 2) * page;
    mapping_ = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* guard = static_cast<char*>(mapping_) + bytes_ - page;
    // qemu 7 faults on the lanes that an AVX2 masked load leaves out.
    const bool emulated = std::getenv("TAPEFLOW_TEST_EMULATED") != nullptr;
    REQUIRE(mprotect(guard, page, emulated ? PROT_READ : PROT_NONE) == 0);
    storage_ = reinterpret_cast<T*>(guard) - size_;
    origin_ = storage_ - std::min<int64_t>(last, 0);

    std::fill_n(storage_, size_,
                Stored<T>(std::numeric_limits<float>::quiet_NaN()));
    uint64_t state = rows * 31 + columns;
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        state = state * 6364136223846793005U + 1;
        at(i, j) = Stored<T>(static_cast<float>(state >> 60) - 8);
      }
    }
  }
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  ~Matrix() { munmap(mapping_, bytes_); }

  T& at(int64_t i, int64_t j) const {
    return origin_[i * row_stride_ + j * column_stride_];
  }
  MatrixView<T> view() const { return {origin_, row_stride_, column_stride_}; }
  T* storage() const { return storage_; }
  int64_t size() const { return size_; }

 private:
  void* mapping_;
  size_t bytes_;
  T* storage_;
  T* origin_;
  int64_t size_;
  int64_t row_stride_;
  int64_t column_stride_;
};

template <class T, class A, class B>
std::vector<T> NaiveProduct(Sizes s, const Matrix<A>& a, const Matrix<B>& b) {
  std::vector<T> rows(s.m * s.k);
  std::vector<T> columns(s.n * s.k);
  for (int64_t i = 0; i < s.m * s.k; ++i)
    rows[i] = ValueOf(a.at(i / s.k, i % s.k));
  for (int64_t i = 0; i < s.n * s.k; ++i)
    columns[i] = ValueOf(b.at(i % s.k, i / s.k));
  std::vector<T> product;
  for (int64_t i = 0; i < s.m; ++i) {
    for (int64_t j = 0; j < s.n; ++j) {
      const T* row = &rows[i * s.k];
      const T* column = &columns[j * s.k];
      T sum = 0;
      for (int64_t p = 0; p < s.k; ++p) sum += row[p] * column[p];
      product.push_back(sum);
    }
  }
  return product;
}

// Makes the active set multiply pairs of bfloat16, by emulation if it cannot.
void UsePairs() {
  static KernelTable table;
  table = Kernels();
  if (table.gemm.pairs == nullptr) table.gemm.pairs = table.gemm.emulated_pairs;
  active_kernels.store(&table);
}

// Checks every element of c, and that the gaps between its rows are untouched.
template <class A, class B>
void CheckProduct(Sizes s, const Matrix<A>& a, const Matrix<B>& b) {
  using T = decltype(ValueOf(A{}));
  const std::vector<T> product = NaiveProduct<T>(s, a, b);
  const T* sums = product.data();
  constexpr T kBefore = 3;
  for (const int64_t stride : {s.n, s.n + 2}) {
    const Matrix<T> memory(1, (s.m - 1) * stride + s.n, Layout::kRows);
    T* c = memory.storage();
    const int64_t size = memory.size();
    for (const std::string& isa : SupportedIsas()) {
      UseIsa(isa);
      if constexpr (NarrowElement<A> && NarrowElement<B>) UsePairs();
      for (const auto [accumulate, negate] :
           {GemmOptions{}, GemmOptions{.accumulate = true},
            GemmOptions{.accumulate = true, .negate = true}}) {
        std::fill_n(c, size, kBefore);
        Gemm(s.m, s.n, s.k, a.view(), b.view(), c, stride,
             {.accumulate = accumulate, .negate = negate});
        int64_t wrong = 0;
        for (int64_t i = 0; i < size; ++i) {
          T want = kBefore;
          if (i % stride < s.n) {
            want = (negate ? -1 : 1) * sums[i / stride * s.n + i % stride] +
                   (accumulate ? want : 0);
          }
          wrong += c[i] != want && !(std::isnan(c[i]) && std::isnan(want));
        }
        if (wrong == 0) continue;
        CAPTURE(s.m, s.n, s.k, stride, isa, accumulate, negate);
        REQUIRE(wrong == 0);
      }
    }
  }
}

template <class A, class B = A>
void CheckProduct(Sizes s, Layout a_layout, Layout b_layout) {
  CAPTURE(a_layout, b_layout);
  CheckProduct(s, Matrix<A>(s.m, s.k, a_layout), Matrix<B>(s.k, s.n, b_layout));
}

TEMPLATE_TEST_CASE("Gemm matches a naive product at any strides", "[gemm]",
                   float, double) {
  const CpuSettingsGuard saved;
  for (const Sizes& sizes : kSizes) {
    for (const Layout layout : kLayouts) {
      CheckProduct<TestType>(sizes, layout, Layout::kRows);
      CheckProduct<TestType>(sizes, layout, Layout::kColumns);
      if (layout == Layout::kRows || layout == Layout::kColumns) continue;
      CheckProduct<TestType>(sizes, Layout::kRows, layout);
      CheckProduct<TestType>(sizes, Layout::kColumns, layout);
    }
  }
}

TEST_CASE("Gemm reads narrow operands at any strides", "[gemm][narrow]") {
  const CpuSettingsGuard saved;
  int turn = 0;
  for (const Sizes& sizes : kSizes) {
    for (const Layout wide : {Layout::kRows, Layout::kColumns}) {
      for (const Layout narrow :
           {Layout::kRows, Layout::kColumns, kLayouts[2 + turn / 3 % 4]}) {
        if (turn++ % 2 == 0) {
          CheckProduct<BFloat16Element, float>(sizes, narrow, wide);
          CheckProduct<float, Float16Element>(sizes, wide, narrow);
        } else {
          CheckProduct<Float16Element, float>(sizes, narrow, wide);
          CheckProduct<float, BFloat16Element>(sizes, wide, narrow);
        }
      }
    }
  }
}

TEST_CASE("Gemm multiplies pairs of bfloat16", "[gemm][narrow]") {
  const CpuSettingsGuard saved;
  for (const Sizes s : {Sizes{1, 1, 1}, Sizes{53, 70, 9}, Sizes{2, 515, 515}}) {
    for (const Layout layout :
         {Layout::kRows, Layout::kColumns, Layout::kReversed})
      CheckProduct<BFloat16Element>(s, layout, layout);
  }
}

TEST_CASE("Gemm cuts a large weight by the number of rows", "[gemm]") {
  const CpuSettingsGuard saved;
  SetNumThreads(1);
  for (const int64_t m : {7, 23, 45}) {
    for (const Layout layout : {Layout::kRows, Layout::kColumns})
      CheckProduct<float, BFloat16Element>({m, 333, 301}, Layout::kRows,
                                           layout);
  }
  CheckProduct<float>({32, 200, 601}, Layout::kRows, Layout::kColumns);
  CheckProduct<float, Float16Element>({30, 201, 600}, Layout::kRows,
                                      Layout::kColumns);
  CheckProduct<float, BFloat16Element>({30, 201, 600}, Layout::kRows,
                                       Layout::kColumns);
  CheckProduct<float, BFloat16Element>({2, 260, 2021}, Layout::kColumns,
                                       Layout::kRows);
  CheckProduct<float>({3, 2900, 50}, Layout::kRows, Layout::kRows);
  CheckProduct<float>({4, 9, 4100}, Layout::kRows, Layout::kColumns);
}

// Long sums of such numbers are rounded, so this sees the order of their terms.
TEST_CASE(
    "Gemm gives the same bits from a narrow weight, from its copy in float32, "
    "and on two threads",
    "[gemm][narrow][threads]") {
  const CpuSettingsGuard saved;
  constexpr int64_t kN = 450;
  constexpr int64_t kK = 600;
  std::vector<BFloat16Element> narrow;
  std::vector<float> wide;
  std::minstd_rand engine(1);
  while (std::ssize(wide) < kN * kK) {
    narrow.push_back(
        Stored<BFloat16Element>(static_cast<float>(engine()) / 1e9F - 1));
    wide.push_back(ValueOf(narrow.back()));
  }
  const auto multiply = [&]<class B>(int64_t m, const B* b, bool transposed,
                                     int threads) {
    SetNumThreads(threads);
    std::vector<float> c(m * kN);
    Gemm(m, kN, kK, MatrixView<float>{wide.data(), kK, 1},
         MatrixView<B>{b, transposed ? 1 : kN, transposed ? kK : 1}, c.data(),
         kN);
    return c;
  };
  for (const std::string& isa : SupportedIsas()) {
    UseIsa(isa);
    for (const int64_t m : {1, 3, 5, 19, 32, 64, 130, 330}) {
      for (const bool transposed : {false, true}) {
        CAPTURE(isa, m, transposed);
        CHECK((multiply(m, narrow.data(), transposed, 2) ==
               multiply(m, wide.data(), transposed, 1)));
      }
    }
  }
}

TEST_CASE("Gemm reuses packed panels across blocks of rows", "[gemm]") {
  const CpuSettingsGuard saved;
  SetNumThreads(1);
  CheckProduct<double>({97, 225, 290}, Layout::kRows, Layout::kRows);
  CheckProduct<float>({97, 130, 260}, Layout::kColumns, Layout::kColumns);
}

TEMPLATE_TEST_CASE("Gemm streams a matrix past a few vectors", "[gemm]", float,
                   double) {
  const CpuSettingsGuard saved;
  SetNumThreads(1);
  for (const int64_t few : {2, 3, 4}) {
    CheckProduct<TestType>({few, 2051, 65}, Layout::kColumns, Layout::kRows);
    CheckProduct<TestType>({few, 33, 259}, Layout::kRows, Layout::kColumns);
    CheckProduct<TestType>({5, few, 2051}, Layout::kRows, Layout::kColumns);
  }
}

TEST_CASE("Gemm packs a transposed a with distant columns", "[gemm]") {
  const CpuSettingsGuard saved;
  SetNumThreads(1);
  CheckProduct<float>({515, 512, 3}, Layout::kColumns, Layout::kRows);
  CheckProduct<double>({259, 256, 3}, Layout::kColumns, Layout::kRows);
}

TEMPLATE_TEST_CASE("Gemm handles every size of tile", "[gemm]", float, double) {
  const CpuSettingsGuard saved;
  for (int64_t m = 1; m <= 57; ++m) {
    for (const int64_t n : {2, 4, 7, 8, 16, 24, 31, 32, 41, 48, 64, 65}) {
      CheckProduct<TestType>({m, n, 3}, Layout::kRows, Layout::kRows);
    }
  }
}

TEMPLATE_TEST_CASE("Gemm turns zero times infinity into NaN, and only there",
                   "[gemm]", float, double) {
  const CpuSettingsGuard saved;
  for (const Sizes& s : kSizes) {
    for (const Layout layout : {Layout::kRows, Layout::kColumns}) {
      const Matrix<TestType> a(s.m, s.k, layout);
      const Matrix<TestType> b(s.k, s.n, Layout::kColumns);
      a.at(s.m - 1, s.k - 1) = std::numeric_limits<TestType>::infinity();
      b.at(s.k - 1, 0) = 0;
      b.at(0, s.n - 1) = -std::numeric_limits<TestType>::infinity();
      CheckProduct(s, a, b);
    }
  }
}

// -1 + (1 + ε)(1 - ε) is -ε² if the product is not rounded first, and else 0.
// Without that instruction a product runs at half its speed.
TEMPLATE_TEST_CASE("Gemm fuses its multiplications and additions", "[gemm]",
                   float, double) {
  constexpr TestType kEpsilon = std::numeric_limits<TestType>::epsilon();
  constexpr int64_t kColumns = 64;
  const TestType a[] = {-1, 1 + kEpsilon};
  std::vector<TestType> b(kColumns, 1);
  b.resize(2 * kColumns, 1 - kEpsilon);
  const CpuSettingsGuard saved;
  for (const std::string& isa : SupportedIsas()) {
    CAPTURE(isa);
    UseIsa(isa);
    std::vector<TestType> c(kColumns);
    Gemm<TestType>(1, kColumns, 2, {a, 2, 1}, {b.data(), kColumns, 1}, c.data(),
                   kColumns);
    CHECK(c[0] == (isa == "sse2" ? 0 : -kEpsilon * kEpsilon));
  }
}

TEST_CASE("Gemm accepts empty operands", "[gemm]") {
  const MatrixView<float> none{nullptr, 0, 0};
  std::vector<float> c = {1, 2, 3, 4, 5};
  Gemm(0, 2, 3, none, none, c.data(), 3);
  Gemm(2, 0, 3, none, none, c.data(), 3);
  Gemm(2, 2, 0, none, none, c.data(), 3, {.accumulate = true});
  CHECK(c == std::vector<float>{1, 2, 3, 4, 5});
  Gemm(2, 2, 0, none, none, c.data(), 3);
  CHECK(c == std::vector<float>{0, 0, 3, 0, 0});
}

TEMPLATE_TEST_CASE("Gemm gives the same bits on any number of threads",
                   "[gemm][threads]", float, double) {
  const CpuSettingsGuard saved;
  std::vector<TestType> values(600'000);
  std::minstd_rand engine(1);
  for (TestType& value : values)
    value = static_cast<TestType>(engine()) / 1e9F - 1;
  const TestType* data = values.data();
  for (const Sizes s :
       {Sizes{203, 601, 300}, Sizes{9, 161, 2500}, Sizes{1001, 1, 590},
        Sizes{1, 1001, 590}, Sizes{1001, 3, 590}, Sizes{3, 1001, 590},
        Sizes{7, 1001, 590}}) {
    for (const int transposes : {0, 1, 2}) {
      const MatrixView<TestType> a = transposes == 1
                                         ? MatrixView<TestType>{data, 1, s.m}
                                         : MatrixView<TestType>{data, s.k, 1};
      const MatrixView<TestType> b = transposes == 2
                                         ? MatrixView<TestType>{data, 1, s.k}
                                         : MatrixView<TestType>{data, s.n, 1};
      const auto multiply = [&](int threads) {
        SetNumThreads(threads);
        std::vector<TestType> c(s.m * s.n);
        Gemm(s.m, s.n, s.k, a, b, c.data(), s.n);
        return c;
      };
      for (const std::string& isa : SupportedIsas()) {
        UseIsa(isa);
        const std::vector<TestType> serial = multiply(1);
        for (const int threads : {2, 9}) {
          CAPTURE(s.m, s.n, s.k, transposes, isa, threads);
          CHECK((multiply(threads) == serial));
        }
      }
    }
  }
}

TEST_CASE("UseIsa switches sets, and lists them when given another", "[gemm]") {
  const CpuSettingsGuard saved;
  for (const std::string& isa : SupportedIsas()) {
    UseIsa(isa);
    CHECK_THROWS_WITH(UseIsa("mmx"), Catch::Matchers::ContainsSubstring(isa));
    CHECK(Kernels().isa == isa);
  }
  CHECK_THROWS_AS(UseIsa(""), Error);
}

}  // namespace
}  // namespace tapeflow::internal::cpu::gemm_test
