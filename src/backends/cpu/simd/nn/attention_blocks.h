// The copies, masks and matrix product that attention is made of. They work on
// scratch matrices that are padded to whole tiles, and so have no edges.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_BLOCKS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_BLOCKS_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/math/exponential.h"
#include "src/backends/cpu/simd/nn/attention_kernels.h"
#include "src/backends/cpu/simd/transpose.h"
#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::attention {

template <class T>
inline constexpr int64_t kLanes = Vec<T>::kLanes;

// A tile of a product has this many rows of two vectors: half the registers.
inline constexpr int64_t kTileRows = gemm::kRegisters / 4;

// The number of queries that are worked on together.
template <class T>
inline constexpr int64_t kStrip = std::max(2 * kLanes<T>, kTileRows);

constexpr int64_t RoundUp(int64_t n, int64_t unit) {
  return (n + unit - 1) / unit * unit;
}

template <class T>
Vec<T> ChainMul(Vec<T> a, Vec<T> b) {
  return native::ProductOrZero(a.batch, b.batch);
}

// sum + a b. By the zero rule a term with a zero factor is zero, which for
// finite factors changes no bit.
template <bool kZeroRule, class T>
[[gnu::always_inline]] inline Vec<T> AddProduct(Vec<T> sum, Vec<T> a,
                                                Vec<T> b) {
  const Vec<T> more = MulAdd(a, b, sum);
  return kZeroRule ? Select(a == 0 || b == 0, sum, more) : more;
}

// Remembers whether it was shown a NaN or an infinity.
template <class T>
class FiniteCheck {
 public:
  void See(Vec<T> x) { bits_ |= (x * 0).bits(); }
  bool all_finite() const { return !Any(isnan(Vec<T>::FromBits(bits_))); }

 private:
  typename Vec<T>::Bits bits_ = {};
};

template <class T>
T* ElementAt(const HeadMatrix& matrix, int64_t row, int64_t column = 0) {
  return static_cast<T*>(matrix.data) + row * matrix.row_stride +
         column * matrix.column_stride;
}

// The matrix of one of a call's heads.
template <class T>
HeadMatrix OfHead(HeadMatrix matrix, int64_t head) {
  matrix.data = static_cast<T*>(matrix.data) + head * matrix.head_stride;
  return matrix;
}

// The number of keys, from the first on, that causality leaves to any query.
inline int64_t SeenKeys(const AttentionHead& head) {
  return head.causal ? std::min(head.keys, head.queries) : head.keys;
}

// `count` elements that are `stride` apart, and then zeros.
template <class T>
[[gnu::always_inline]] inline Vec<T> LoadStrided(const T* from, int64_t stride,
                                                 int64_t count) {
  if (stride == 1) {
    return count >= kLanes<T> ? Vec<T>::Load(from)
                              : Vec<T>::Load(from, static_cast<int>(count));
  }
  if (stride == 0 && count >= kLanes<T>) return Vec<T>::Splat(*from);
  T lanes[kLanes<T>] = {};
  count = std::min(count, kLanes<T>);
#pragma GCC unroll 1
  for (int64_t i = 0; i < count; ++i) lanes[i] = from[i * stride];
  return Vec<T>::Load(lanes);
}

template <class T>
inline constexpr T kMasked = -kInfinity<T>;

// What the bias and the mask add to the scores of one head of queries.
template <class T>
struct Offsets {
  Offsets(const AttentionHead& heads, int64_t head)
      : bias(OfHead<T>(heads.bias, head)),
        mask(OfHead<uint8_t>(heads.mask, head)) {}

  bool exist() const { return bias.data != nullptr || mask.data != nullptr; }
  // Whether all queries have the same.
  bool are_by_key() const {
    return bias.row_stride == 0 && mask.row_stride == 0;
  }

  // The bias of a query for `count` keys from `key` on, or -∞ where masked.
  Vec<T> At(int64_t query, int64_t key, int64_t count) const {
    const Vec<T> offsets = bias.data == nullptr
                               ? Vec<T>(0)
                               : LoadStrided(ElementAt<T>(bias, query, key),
                                             bias.column_stride, count);
    if (mask.data == nullptr) return offsets;
    const uint8_t* flags = ElementAt<uint8_t>(mask, query, key);
    uint8_t gathered[kLanes<T>] = {};
    if (mask.column_stride != 1) {
#pragma GCC unroll 1
      for (int64_t i = 0; i < count; ++i)
        gathered[i] = flags[i * mask.column_stride];
      flags = gathered;
    }
    return Select(Mask<T>::Load(flags, static_cast<int>(count)), offsets,
                  kMasked<T>);
  }

  HeadMatrix bias;
  HeadMatrix mask;
};

// A masked score is replaced, as it may be NaN.
template <class T>
Vec<T> WithOffset(Vec<T> score, Vec<T> offset) {
  return Select(offset == kMasked<T>, offset, score + offset);
}

// exp(score - peak), for a peak that is neither -∞ nor NaN. As in Softmax, -∞
// has no weight and scores of +∞ share all of it. A NaN propagates through the
// sum alone, so masked keys still weigh 0.
template <class T>
[[gnu::always_inline]] inline Vec<T> Exponential(Vec<T> score, Vec<T> peak) {
  return exp(Select(score == peak, 0, score - peak));
}

// Asks the cache for the rows of the next head, a few at a time, while this one
// is worked on. A head's rows are short and far apart, so the hardware does not
// prefetch them.
template <class T>
class Lookahead {
 public:
  // Each step takes `pace` rows of each matrix.
  explicit Lookahead(int64_t pace) : pace_(pace) {}

  void Add(const HeadMatrix& matrix, int64_t rows, int64_t columns) {
    // More would push this head out of the second cache.
    constexpr int64_t kMaxBytes = 64 << 10;
    const int64_t bytes = columns * int64_t{sizeof(T)};
    if (matrix.column_stride != 1 || rows * bytes > kMaxBytes) return;
    matrices_[count_++] = {ElementAt<T>(matrix, 0), matrix.row_stride, rows,
                           columns};
  }

  [[gnu::noinline]] void Step() {
    constexpr int64_t kLine = 64 / sizeof(T);
    for (int i = 0; i < count_; ++i) {
      const Rows& matrix = matrices_[i];
      for (int64_t row = row_; row < std::min(row_ + pace_, matrix.rows);
           ++row) {
        for (int64_t j = 0; j < matrix.columns; j += kLine)
          __builtin_prefetch(matrix.first + row * matrix.stride + j, 0, 2);
      }
    }
    row_ += pace_;
  }

 private:
  struct Rows {
    const T* first;
    int64_t stride;
    int64_t rows;
    int64_t columns;
  };

  static constexpr int kMaxMatrices = 7;

  Rows matrices_[kMaxMatrices] = {};
  int count_ = 0;
  int64_t row_ = 0;
  int64_t pace_;
};

// A row-major scratch matrix whose rows are padded to whole vectors.
template <class T>
struct Padded {
  Padded(T* first, int64_t real_columns)
      : data(first),
        columns(real_columns),
        stride(RoundUp(real_columns, kLanes<T>)) {}

  T* row(int64_t i) const { return data + i * stride; }

  // The rows from `first` on.
  Padded From(int64_t first) const { return {row(first), columns}; }

  void Clear(int64_t begin, int64_t end) const {
    std::fill(row(begin), row(end), T{0});
  }

  // Takes `count` rows of `from`, starting at `first`, times `factor`. Says
  // whether all are finite.
  [[gnu::noinline]] bool Copy(const HeadMatrix& from, int64_t first,
                              int64_t count, Vec<T> factor) const {
    const Padded to = *this;
    const HeadMatrix source = from;
    FiniteCheck<T> check;
    const auto put = [&](Vec<T> x, int64_t i, int64_t j) {
      x = x * factor;
      check.See(x);
      x.Store(to.row(i) + j);
    };
    const int64_t whole =
        source.column_stride == 1 ? columns / kLanes<T> * kLanes<T> : 0;
    for (int64_t i = 0; i < count; ++i) {
      const T* in = ElementAt<T>(source, first + i);
      for (int64_t j = 0; j < whole; j += kLanes<T>)
        put(Vec<T>::Load(in + j), i, j);
    }
    for (int64_t j = whole; j < to.columns; j += kLanes<T>) {
      for (int64_t i = 0; i < count; ++i) {
        put(LoadStrided(ElementAt<T>(source, first + i, j),
                        source.column_stride, to.columns - j),
            i, j);
      }
    }
    return check.all_finite();
  }

  // The same, and pads the rows with zeros to a whole strip.
  bool Read(const HeadMatrix& from, int64_t first, int64_t count,
            Vec<T> factor) const {
    Clear(count, RoundUp(count, kStrip<T>));
    return Copy(from, first, count, factor);
  }

  // Copies `count` rows into `to`, starting at its row `first`. Row i is
  // multiplied by `factor(i)`.
  template <class Factor>
  void Write(const HeadMatrix& to, int64_t first, int64_t count,
             Factor factor) const {
    const Padded from = *this;
    for (int64_t i = 0; i < count; ++i) {
      T* out = ElementAt<T>(to, first + i);
      const Vec<T> scale = Vec<T>::Splat(factor(i));
      for (int64_t j = 0; j < from.columns; j += kLanes<T>) {
        const Vec<T> x = ChainMul(Vec<T>::Load(from.row(i) + j), scale);
        from.columns - j >= kLanes<T>
            ? x.Store(out + j)
            : x.Store(out + j, static_cast<int>(from.columns - j));
      }
    }
  }

  // Writes the first `count` rows, at most a strip, as the columns of `to`.
  [[gnu::noinline]] void TransposeTo(const Padded& to, int64_t count) const {
    for (int64_t i = 0; i < count; i += kLanes<T>) {
      for (int64_t j = 0; j < stride; j += kLanes<T>)
        TransposeSquare(row(i) + j, stride, to.row(j) + i, to.stride);
    }
  }

  T* data = nullptr;
  int64_t columns = 0;
  int64_t stride = 0;
};

// Hands out matrices one after another. Without memory, it only counts.
template <class T>
class Scratch {
 public:
  explicit Scratch(void* memory) : memory_(static_cast<T*>(memory)) {}

  Padded<T> Take(int64_t rows, int64_t columns) {
    const Padded<T> matrix(Next(), columns);
    size_ += RoundUp(rows, kStrip<T>) * matrix.stride;
    return matrix;
  }

  template <class Item>
  Item* TakeArray(int64_t count) {
    static_assert(sizeof(Item) % sizeof(T) == 0);
    void* const items = Next();
    const int64_t bytes = count * int64_t{sizeof(Item)};
    size_ += RoundUp(bytes / int64_t{sizeof(T)}, kStrip<T>);
    return static_cast<Item*>(items);
  }

  int64_t size() const { return size_; }

 private:
  T* Next() const { return memory_ == nullptr ? nullptr : memory_ + size_; }

  T* memory_;
  int64_t size_ = 0;
};

// kTileRows rows of C = A B, or of C + A B.
template <class T>
struct Product {
  const T* a;
  int64_t a_stride;
  const T* b;
  int64_t b_stride;
  T* c;
  int64_t c_stride;
  int64_t inner;
  int64_t columns;  // Rounded up to whole vectors.
  bool accumulate = false;
  bool zero_rule = false;
};

enum class Order : uint8_t { kRowMajor, kColumnMajor };

template <Order kOrderOfA, int kVectors, bool kZeroRule, class T>
[[gnu::always_inline]] inline void MultiplyTile(const Product<T>& p,
                                                int64_t column) {
  using V = Vec<T>;
  const int64_t row_step = kOrderOfA == Order::kRowMajor ? p.a_stride : 1;
  const int64_t inner_step = kOrderOfA == Order::kRowMajor ? 1 : p.a_stride;
  T* const c = p.c + column;
  const int64_t c_stride = p.c_stride;
  V sums[kTileRows][kVectors];
  TAPEFLOW_UNROLL
  for (auto& row : sums) {
    TAPEFLOW_UNROLL
    for (V& sum : row) sum = 0;
  }
  const T* a = p.a;
  const T* b = p.b + column;
  for (int64_t k = 0; k < p.inner; ++k, a += inner_step, b += p.b_stride) {
    V right[kVectors];
    TAPEFLOW_UNROLL
    for (int v = 0; v < kVectors; ++v)
      right[v] = gemm::LoadOnce(b + v * kLanes<T>);
    TAPEFLOW_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      const V left = V::Splat(a[r * row_step]);
      TAPEFLOW_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = AddProduct<kZeroRule>(sums[r][v], left, right[v]);
    }
  }
  if (p.accumulate) {
    TAPEFLOW_UNROLL
    for (int r = 0; r < kTileRows; ++r) {
      TAPEFLOW_UNROLL
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = sums[r][v] + V::Load(c + r * c_stride + v * kLanes<T>);
    }
  }
  TAPEFLOW_UNROLL
  for (int r = 0; r < kTileRows; ++r) {
    TAPEFLOW_UNROLL
    for (int v = 0; v < kVectors; ++v)
      sums[r][v].Store(c + r * c_stride + v * kLanes<T>);
  }
}

template <Order kOrderOfA, class T>
[[gnu::noinline]] void Multiply(const Product<T>& p) {
  int64_t column = 0;
  if (p.zero_rule) {
    for (; column < p.columns; column += kLanes<T>)
      MultiplyTile<kOrderOfA, 1, true>(p, column);
    return;
  }
  for (; column + kLanes<T> < p.columns; column += 2 * kLanes<T>)
    MultiplyTile<kOrderOfA, 2, false>(p, column);
  if (column < p.columns) MultiplyTile<kOrderOfA, 1, false>(p, column);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::attention

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_BLOCKS_H_
