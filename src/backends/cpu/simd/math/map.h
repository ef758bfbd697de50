// The MapLoops: two over vectors and one over single elements.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_MAP_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_MAP_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "src/backends/cpu/simd/vector_kernels.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// Walks along the rows of an input a vector at a time. V is a Vec or a Mask.
template <class V>
class RowReader {
 public:
  using Element = typename V::Element;

  explicit RowReader(const MapInput& input)
      : row_(static_cast<const Element*>(input.data)),
        row_stride_(input.row_stride),
        repeats_(input.step == 0) {}

  V Read(int64_t column) const {
    return repeats_ ? V::Splat(*row_) : V::Load(row_ + column);
  }
  V Read(int64_t column, int count) const {
    return repeats_ ? V::Splat(*row_) : V::Load(row_ + column, count);
  }
  void NextRow() { row_ += row_stride_; }

 private:
  const Element* row_;
  int64_t row_stride_;
  bool repeats_;
};

template <auto kFunction, class Signature = decltype(kFunction)>
struct VectorMap;

// Applies kFunction, from vectors to a vector. The end of a row is a partial
// vector, so that every element goes through the same arithmetic.
template <auto kFunction, class Out, class... In>
struct VectorMap<kFunction, Out (*)(In...)> {
  using Element = typename Out::Element;

  // Less than one vector skips the set-up of the loops, which costs more than
  // the arithmetic.
  [[gnu::flatten]] static void Loop(int64_t rows, int64_t columns,
                                    const MapInput* inputs, void* out) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      if (rows == 1 && columns > 0 && columns < Out::kLanes) {
        const int count = static_cast<int>(columns);
        kFunction(RowReader<In>(inputs[kIndex]).Read(0, count)...)
            .Store(static_cast<Element*>(out), count);
      } else {
        Rows<kIndex...>(rows, columns, inputs, static_cast<Element*>(out));
      }
    }(std::index_sequence_for<In...>());
  }

  template <size_t... kIndex>
  [[gnu::flatten, gnu::noinline]] static void Rows(int64_t rows,
                                                   int64_t columns,
                                                   const MapInput* inputs,
                                                   Element* out) {
    Run(rows, columns, out, RowReader<In>(inputs[kIndex])...);
  }

  [[gnu::always_inline]] static void Run(int64_t rows, int64_t columns,
                                         Element* out, RowReader<In>... in) {
    const int rest = static_cast<int>(columns & (Out::kLanes - 1));
    const int64_t whole = columns - rest;
    for (int64_t r = 0; r < rows; ++r, out += columns) {
      if (r > 0) (in.NextRow(), ...);
#pragma GCC unroll 1
      for (int64_t c = 0; c < whole; c += Out::kLanes) {
        kFunction(in.Read(c)...).Store(out + c);
      }
      if (rest > 0) kFunction(in.Read(whole, rest)...).Store(out + whole, rest);
    }
  }
};

// VectorMap's loop with a call for each vector, which all functions of one
// signature share.
template <class Out, class... In>
struct CallingLoop {
  using Element = typename Out::Element;

  template <size_t... kIndex>
  [[gnu::flatten, gnu::noinline]] static void Rows(
      Out (*function)(In...), int64_t rows, int64_t columns,
      const MapInput* inputs, Element* out,
      std::index_sequence<kIndex...> /*indices*/) {
    const int rest = static_cast<int>(columns & (Out::kLanes - 1));
    const int64_t whole = columns - rest;
    [&](RowReader<In>... in) {
      for (int64_t r = 0; r < rows; ++r, out += columns) {
        if (r > 0) (in.NextRow(), ...);
        for (int64_t c = 0; c < whole; c += Out::kLanes) {
          function(in.Read(c)...).Store(out + c);
        }
        if (rest > 0) {
          function(in.Read(whole, rest)...).Store(out + whole, rest);
        }
      }
    }(RowReader<In>(inputs[kIndex])...);
  }
};

template <auto kFunction, class Signature = decltype(kFunction)>
struct CompactMap;

// Does what VectorMap does with one copy of kFunction instead of three, and so
// compiles much faster.
template <auto kFunction, class Out, class... In>
struct CompactMap<kFunction, Out (*)(In...)> {
  [[gnu::flatten]] static Out Call(In... in) { return kFunction(in...); }

  static void Loop(int64_t rows, int64_t columns, const MapInput* inputs,
                   void* out) {
    // Volatile keeps the compiler from copying the loop for each function.
    Out (*const volatile function)(In...) = Call;
    CallingLoop<Out, In...>::Rows(function, rows, columns, inputs,
                                  static_cast<typename Out::Element*>(out),
                                  std::index_sequence_for<In...>());
  }
};

template <auto kFunction, class Signature = decltype(kFunction)>
struct ScalarMap;

// Applies kFunction, from numbers to a number.
template <auto kFunction, class Out, class... In>
struct ScalarMap<kFunction, Out (*)(In...)> {
  // Casts and logic get a second loop, for dense rows, which the compiler
  // vectorises. Integer arithmetic is too rare to repay the time to compile it.
  static constexpr bool kHasDenseLoop =
      (sizeof...(In) == 1 && !(std::is_same_v<In, Out> && ...)) ||
      (std::is_same_v<Out, bool> && ((sizeof(In) == 1) && ...));

  [[gnu::flatten]] static void Loop(int64_t rows, int64_t columns,
                                    const MapInput* inputs, void* out) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      const MapInput in[] = {inputs[kIndex]...};
      const bool is_dense = kHasDenseLoop && ((in[kIndex].step == 1) && ...);
      for (int64_t r = 0; r < rows; ++r) {
        Out* const to = static_cast<Out*>(out) + r * columns;
        if (is_dense) {
          DenseRow(columns, to, Start<In>(in[kIndex], r)...);
          continue;
        }
        // With a product in place of the mask, the compiler would copy the
        // loop for each step that might be 1.
        for (int64_t c = 0; c < columns; ++c) {
          to[c] = kFunction(Start<In>(in[kIndex], r)[c & -in[kIndex].step]...);
        }
      }
    }(std::index_sequence_for<In...>());
  }

  template <class T>
  static const T* Start(const MapInput& input, int64_t row) {
    return static_cast<const T*>(input.data) + row * input.row_stride;
  }

  static void DenseRow(int64_t n, Out* out, const In*... in) {
    for (int64_t i = 0; i < n; ++i) out[i] = kFunction(in[i]...);
  }
};

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_MATH_MAP_H_
