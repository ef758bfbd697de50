// Matrices of float or double in plain memory, for the factorisations.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_H_

#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/simd/linalg/linalg_kernels.h"

namespace tapeflow::internal::cpu {

template <class T>
inline constexpr T kEpsilonOf = std::numeric_limits<T>::epsilon();

template <class T>
const LinalgLoops<T>& LinalgLoopsOf() {
  if constexpr (std::is_same_v<T, float>) {
    return Kernels().linalg->float32;
  } else {
    return Kernels().linalg->float64;
  }
}

// A view of a matrix. Its rows must be contiguous, unless it is only an operand
// of a product, a triangle to solve with, or the source of a copy.
template <class T>
struct Block {
  T& operator()(int64_t i, int64_t j) const {
    return data[i * stride + j * step];
  }
  T* Row(int64_t i) const { return data + i * stride; }

  Block Part(int64_t i, int64_t j, int64_t height, int64_t width) const {
    T* const first = height > 0 && width > 0 ? &(*this)(i, j) : data;
    return {first, height, width, stride, step};
  }
  // All from (i, j) on.
  Block From(int64_t i, int64_t j) const {
    return Part(i, j, rows - i, columns - j);
  }
  Block Rows(int64_t i, int64_t count) const {
    return Part(i, 0, count, columns);
  }
  Block Transposed() const { return {data, columns, rows, step, stride}; }

  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  int64_t step = 1;
};

// A matrix that owns its elements.
template <class T>
class Matrix : public Block<T> {
 public:
  // Dense, with unset elements.
  Matrix(int64_t height, int64_t width);
  // A dense copy.
  explicit Matrix(const Block<T>& other);
  Matrix(const Matrix& other) : Matrix(static_cast<const Block<T>&>(other)) {}
  Matrix(Matrix&& other) noexcept
      : Block<T>(std::exchange(other.block(), {})) {}
  Matrix& operator=(Matrix other) noexcept {
    std::swap(block(), other.block());
    return *this;
  }
  ~Matrix();

  static Matrix Zeros(int64_t height, int64_t width);
  static Matrix Identity(int64_t height, int64_t width);
  // Zeros, with each row padded as the inner loops need.
  static Matrix Padded(int64_t height, int64_t width);

 private:
  Block<T>& block() { return *this; }
};

template <class T>
void FillBlock(const Block<T>& a, std::type_identity_t<T> value);
template <class T>
void SetIdentity(const Block<T>& a);
template <class T>
void CopyBlock(const Block<T>& from, const Block<T>& to);

// The largest magnitude, or NaN if any element is not finite.
template <class T>
T LargestOf(const Block<T>& a);
template <class T>
bool AllFinite(const Block<T>& a) {
  return LargestOf(a) >= 0;
}
// The least e for which all of `a` is below 2^e in magnitude; 0 for zeros.
template <class T>
int ExponentOf(const Block<T>& a);
// a = a · 2^exponent.
template <class T>
void ScaleByPowerOfTwo(const Block<T>& a, int exponent);

template <class T>
T DotProduct(int64_t n, const T* x, const T* y) {
  T sum = 0;
  LinalgLoopsOf<T>().dot_rows(1, n, x, 0, y, &sum);
  return sum;
}

inline constexpr GemmOptions kSubtractProduct = {.accumulate = true,
                                                 .negate = true};

// c = a b, or as the options say.
template <class T>
void MultiplyBlocks(const Block<T>& a, const Block<T>& b, const Block<T>& c,
                    GemmOptions options = {});
// The same for one triangle of a square c, at about half the cost. Elements of
// the other triangle that are near the diagonal are computed too.
template <class T>
void MultiplyTriangle(const Block<T>& a, const Block<T>& b, const Block<T>& c,
                      bool lower, GemmOptions options = {});

template <class T>
Matrix<T> ProductOf(const Block<T>& a, const Block<T>& b) {
  Matrix<T> c(a.rows, b.columns);
  MultiplyBlocks(a, b, c);
  return c;
}

// Where a recursion cuts a size of more than 8: near the middle, and at a whole
// number of vectors.
constexpr int64_t CutInHalf(int64_t n) {
  const int64_t unit = n > 128 ? 16 : 8;
  return (n + unit) / (2 * unit) * unit;
}

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_MATRIX_H_
