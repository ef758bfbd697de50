// Complex arithmetic on any V that has +, - and *: a plain number, a SIMD
// vector with a transform in each lane, or the Symbol of a trace. Arrays hold
// real and imaginary parts in turn.

#ifndef TAPEFLOW_FFT_COMPLEX_H_
#define TAPEFLOW_FFT_COMPLEX_H_

#include <cstdint>

namespace tapeflow::internal::fft {

// a b + c and a b - c. A SIMD vector has overloads that round once.
template <class V>
V MulAdd(const V& a, const V& b, const V& c) {
  return a * b + c;
}
template <class V>
V MulSub(const V& a, const V& b, const V& c) {
  return a * b - c;
}

template <class V>
struct ComplexOf {
  static ComplexOf Load(const V* array, int64_t i) {
    return {array[2 * i], array[2 * i + 1]};
  }
  void Store(V* array, int64_t i) const {
    array[2 * i] = re;
    array[2 * i + 1] = im;
  }
  // A number from a table, in every lane.
  template <class T>
  static ComplexOf Splat(const ComplexOf<T>& z) {
    return {V(z.re), V(z.im)};
  }

  ComplexOf Conjugate() const { return {re, -im}; }
  // i times the conjugate. Between two of these, a transform is its inverse.
  ComplexOf Swapped() const { return {im, re}; }
  // This + i z, and this - i z.
  ComplexOf PlusI(const ComplexOf& z) const { return {re - z.im, im + z.re}; }
  ComplexOf MinusI(const ComplexOf& z) const { return {re + z.im, im - z.re}; }
  // This + c z.
  ComplexOf PlusTimes(const V& c, const ComplexOf& z) const {
    return {MulAdd(c, z.re, re), MulAdd(c, z.im, im)};
  }

  ComplexOf operator+(const ComplexOf& z) const {
    return {re + z.re, im + z.im};
  }
  ComplexOf operator-(const ComplexOf& z) const {
    return {re - z.re, im - z.im};
  }
  ComplexOf operator*(const V& c) const { return {re * c, im * c}; }
  ComplexOf operator*(const ComplexOf& z) const {
    return {MulSub(re, z.re, im * z.im), MulAdd(re, z.im, im * z.re)};
  }

  V re;
  V im;
};

}  // namespace tapeflow::internal::fft

#endif  // TAPEFLOW_FFT_COMPLEX_H_
