#include "src/backends/cpu/kernels/linalg/matrix.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/gemm.h"
#include "src/core/fail.h"
#include "src/core/pool.h"

namespace tapeflow::internal::cpu {
namespace {

// The same elements, in one row if they are dense.
template <class T>
Block<T> InFewestRows(const Block<T>& a) {
  if (a.stride != a.columns) return a;
  return {a.data, 1, a.rows * a.columns, a.rows * a.columns};
}

template <class T>
size_t BytesOwnedBy(const Block<T>& a) {
  return std::max<int64_t>(a.rows * a.stride, 1) * sizeof(T);
}

}  // namespace

template <class T>
Matrix<T>::Matrix(int64_t height, int64_t width)
    : Block<T>{nullptr, height, width, width} {
  this->data = static_cast<T*>(pool::Allocate(BytesOwnedBy(*this)));
  if (this->data == nullptr) {
    FailWith(ErrorCode::kResourceExhausted, "Linear algebra",
             "out of memory: a working matrix needs ", BytesOwnedBy(*this),
             " bytes");
  }
}

template <class T>
Matrix<T>::Matrix(const Block<T>& other) : Matrix(other.rows, other.columns) {
  CopyBlock(other, *this);
}

template <class T>
Matrix<T>::~Matrix() {
  if (this->data != nullptr) pool::Free(this->data, BytesOwnedBy(*this));
}

template <class T>
Matrix<T> Matrix<T>::Zeros(int64_t height, int64_t width) {
  Matrix a(height, width);
  std::fill_n(a.data, height * width, T{0});
  return a;
}

template <class T>
Matrix<T> Matrix<T>::Identity(int64_t height, int64_t width) {
  Matrix a(height, width);
  SetIdentity(a);
  return a;
}

template <class T>
Matrix<T> Matrix<T>::Padded(int64_t height, int64_t width) {
  Matrix a = Zeros(
      height, (width + 2 * kLanePadding - 1) / kLanePadding * kLanePadding);
  a.columns = width;
  return a;
}

template <class T>
void FillBlock(const Block<T>& a, std::type_identity_t<T> value) {
  const Block<T> all = InFewestRows(a);
  for (int64_t i = 0; i < all.rows; ++i)
    std::fill_n(all.Row(i), all.columns, value);
}

template <class T>
void SetIdentity(const Block<T>& a) {
  const Block<T> all = InFewestRows(a);
  for (int64_t i = 0; i < all.rows; ++i)
    std::fill_n(all.Row(i), all.columns, T{0});
  for (int64_t i = 0; i < std::min(a.rows, a.columns); ++i) a(i, i) = 1;
}

template <class T>
void CopyBlock(const Block<T>& from, const Block<T>& to) {
  if (from.step != 1) {
    Kernels().vector.transpose[IndexOf(kDTypeOf<T>)](
        to.rows, to.columns, from.data, from.step, to.data, to.stride);
  } else if (from.stride == to.columns && to.stride == to.columns) {
    std::copy_n(from.data, to.rows * to.columns, to.data);
  } else {
    for (int64_t i = 0; i < to.rows; ++i)
      std::copy_n(from.Row(i), to.columns, to.Row(i));
  }
}

template <class T>
T LargestOf(const Block<T>& a) {
  const Block<T> all = InFewestRows(a);
  T largest = 0;
  for (int64_t i = 0; i < all.rows && largest >= 0; ++i)
    largest =
        std::max(LinalgLoopsOf<T>().largest(all.columns, all.Row(i)), largest);
  return largest;
}

template <class T>
int ExponentOf(const Block<T>& a) {
  int exponent = 0;
  std::frexp(LargestOf(a), &exponent);
  return exponent;
}

template <class T>
void ScaleByPowerOfTwo(const Block<T>& a, int exponent) {
  // The whole power could be out of range.
  constexpr int kMost = std::numeric_limits<T>::max_exponent - 2;
  const Block<T> all = InFewestRows(a);
  while (exponent != 0) {
    const int part = std::clamp(exponent, -kMost, kMost);
    const T factor = std::ldexp(T{1}, part);
    for (int64_t i = 0; i < all.rows; ++i)
      LinalgLoopsOf<T>().scale(all.columns, factor, all.Row(i), all.Row(i));
    exponent -= part;
  }
}

template <class T>
void MultiplyBlocks(const Block<T>& a, const Block<T>& b, const Block<T>& c,
                    GemmOptions options) {
  Gemm<T>(c.rows, c.columns, a.columns, {a.data, a.stride, a.step},
          {b.data, b.stride, b.step}, c.data, c.stride, options);
}

template <class T>
void MultiplyTriangle(const Block<T>& a, const Block<T>& b, const Block<T>& c,
                      bool lower, GemmOptions options) {
  constexpr int64_t kWholeSquare = 32;
  if (c.rows <= kWholeSquare) return MultiplyBlocks(a, b, c, options);
  const int64_t h = CutInHalf(c.rows);
  const int64_t rest = c.rows - h;
  const Block<T> left = b.Part(0, 0, b.rows, h);
  MultiplyTriangle(a.Rows(0, h), left, c.Part(0, 0, h, h), lower, options);
  if (lower) {
    MultiplyBlocks(a.From(h, 0), left, c.Part(h, 0, rest, h), options);
  } else {
    MultiplyBlocks(a.Rows(0, h), b.From(0, h), c.Part(0, h, h, rest), options);
  }
  MultiplyTriangle(a.From(h, 0), b.From(0, h), c.From(h, h), lower, options);
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define TAPEFLOW_INSTANTIATE(T)                                    \
  template class Matrix<T>;                                        \
  template void FillBlock<T>(const Block<T>&, T);                  \
  template void SetIdentity(const Block<T>&);                      \
  template void CopyBlock(const Block<T>&, const Block<T>&);       \
  template T LargestOf(const Block<T>&);                           \
  template int ExponentOf(const Block<T>&);                        \
  template void ScaleByPowerOfTwo(const Block<T>&, int);           \
  template void MultiplyBlocks(const Block<T>&, const Block<T>&,   \
                               const Block<T>&, GemmOptions);      \
  template void MultiplyTriangle(const Block<T>&, const Block<T>&, \
                                 const Block<T>&, bool, GemmOptions)
// NOLINTEND(bugprone-macro-parentheses)
TAPEFLOW_INSTANTIATE(float);
TAPEFLOW_INSTANTIATE(double);
#undef TAPEFLOW_INSTANTIATE

}  // namespace tapeflow::internal::cpu
