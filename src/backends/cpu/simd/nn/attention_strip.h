// The scores of a few queries against the keys, and the steps that both passes
// of attention take on them.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_STRIP_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_STRIP_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>

#include "src/backends/cpu/simd/nn/attention_blocks.h"
#include "src/backends/cpu/simd/nn/attention_kernels.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::attention {

// Consecutive keys that a strip works on. They are whole blocks of kStrip keys,
// but for the very last.
struct KeyRun {
  int64_t begin;
  int64_t end;
  bool has_offsets;  // Whether the bias or the mask changes any score.
};

// The scores of a strip of queries against the keys. They are stored with a row
// for each key, so each query has a lane, and softmax never crosses lanes. The
// rows of a block of keys that is hidden from the whole strip are left unset.
//
// `lane` is the place of a query in the strip. A matrix of scores is a pointer
// to rows of kStrip elements.
template <class T>
class Strip {
 public:
  // `runs` has room for one for each block of keys.
  Strip(const AttentionHead& head, int64_t member, int64_t first, KeyRun* runs,
        Lookahead<T>& lookahead)
      : head_(head),
        lookahead_(lookahead),
        offsets_(head, member),
        member_(member),
        first_(first),
        queries_(std::min(kWidth, head.queries - first)),
        keys_(head.causal ? std::min(head.keys, first + queries_) : head.keys),
        runs_(runs, FindRuns(runs)) {}

  // The matrix of this strip's head of queries, which is a `member` of the
  // group.
  HeadMatrix Own(const HeadMatrix& matrix) const {
    return OfHead<T>(matrix, member_);
  }
  std::span<const KeyRun> runs() const { return runs_; }
  int64_t first() const { return first_; }
  int64_t queries() const { return queries_; }

  // The score of each key's row of `rows` with each query's column of
  // `columns`.
  [[gnu::noinline]] void Dots(const Padded<T>& rows, const Padded<T>& columns,
                              T* scores, bool zero_rule) const {
    ForKeys(keys_, kTileRows, [&](int64_t key, int64_t /*end*/) {
      const int64_t lane = FirstLaneOf(key) / kLanes<T> * kLanes<T>;
      lookahead_.Step();
      Multiply<Order::kRowMajor, T>({.a = rows.row(key),
                                     .a_stride = rows.stride,
                                     .b = columns.data + lane,
                                     .b_stride = kWidth,
                                     .c = scores + key * kWidth + lane,
                                     .c_stride = kWidth,
                                     .inner = rows.columns,
                                     .columns = queries_ - lane,
                                     .zero_rule = zero_rule});
      if constexpr (kTileRows > kLanes<T>)
        ClearIdleLanes(scores + key * kWidth);
    });
  }

  // Sets each query's row of `sums` to the keys' `rows`, weighted by `scores`.
  [[gnu::noinline]] void SumOverKeys(const T* scores, const Padded<T>& rows,
                                     const Padded<T>& sums,
                                     bool zero_rule) const {
    // So many keys stay in the first cache for the whole strip.
    constexpr int64_t kChunk = 64;
    if (runs_.empty() || runs_.front().begin > 0) sums.Clear(0, kWidth);
    ForKeys(keys_, kChunk, [&](int64_t key, int64_t end) {
      for (int64_t lane = 0; lane < queries_; lane += kTileRows) {
        const int64_t count =
            std::min({key + kChunk, end, KeysOf(lane + kTileRows)}) - key;
        if (count <= 0) continue;
        lookahead_.Step();
        Multiply<Order::kColumnMajor, T>({.a = scores + key * kWidth + lane,
                                          .a_stride = kWidth,
                                          .b = rows.row(key),
                                          .b_stride = rows.stride,
                                          .c = sums.row(lane),
                                          .c_stride = sums.stride,
                                          .inner = count,
                                          .columns = rows.columns,
                                          .accumulate = key > 0,
                                          .zero_rule = zero_rule});
      }
    });
  }

  // Adds the queries' `rows`, weighted by `scores`, to each key's row of
  // `sums`.
  [[gnu::noinline]] void AddOverQueries(const T* scores, const Padded<T>& rows,
                                        const Padded<T>& sums,
                                        bool zero_rule) const {
    ForKeys(keys_, kTileRows, [&](int64_t key, int64_t /*end*/) {
      const int64_t lane = FirstLaneOf(key);
      lookahead_.Step();
      Multiply<Order::kRowMajor, T>({.a = scores + key * kWidth + lane,
                                     .a_stride = kWidth,
                                     .b = rows.row(lane),
                                     .b_stride = rows.stride,
                                     .c = sums.row(key),
                                     .c_stride = sums.stride,
                                     .inner = queries_ - lane,
                                     .columns = rows.columns,
                                     .accumulate = true,
                                     .zero_rule = zero_rule});
    });
  }

  // Masks the scores, and replaces each by exp(score - peak). A weight is that
  // times its query's entry of `factors`. Says whether all are finite.
  [[gnu::noinline]] bool Exponentiate(T* scores, T* factors) const {
    FiniteCheck<T> check;
    for (int64_t lane = 0; lane < queries_; lane += kLanes<T>) {
      T* const column = scores + lane;
      const int64_t keys = KeysOfVector(lane);
      for (const KeyRun& run : runs_) {
        if (run.has_offsets)
          AddOffsets(lane, run.begin, std::min(run.end, keys), column);
      }
      if (head_.causal) MaskFuture(lane, keys, column);
      // The sum is under 1 only for a query that sees no key.
      const V factor = 1 / AtLeast(ExponentiateColumn(keys, column), 1);
      check.See(factor);
      factor.Store(factors + lane);
    }
    return check.all_finite();
  }

  // Turns the exponentials into the weights p, and the gradient d of those into
  // that of the scores, p (d - Σ p d). Says whether that is all finite.
  bool BackThroughSoftmax(T* weights, const T* factors, T* gradient) const {
    FiniteCheck<T> check;
    for (int64_t lane = 0; lane < queries_; lane += kLanes<T>) {
      const int64_t keys = KeysOfVector(lane);
      const V factor = V::Load(factors + lane);
      V mean = 0;
      ForKeys(keys, 1, [&](int64_t key, int64_t /*end*/) {
        const int64_t i = key * kWidth + lane;
        const V p = ChainMul(V::Load(weights + i), factor);
        p.Store(weights + i);
        mean = mean + ChainMul(p, V::Load(gradient + i));
      });
      ForKeys(keys, 1, [&](int64_t key, int64_t /*end*/) {
        const int64_t i = key * kWidth + lane;
        const V d =
            ChainMul(V::Load(weights + i), V::Load(gradient + i) - mean);
        check.See(d);
        d.Store(gradient + i);
      });
    }
    return check.all_finite();
  }

  void AddToBiasGradient(const T* gradient) const {
    const HeadMatrix to = Own(head_.bias_gradient);
    for (int64_t lane = 0; lane < queries_; lane += kLanes<T>) {
      ForKeys(KeysOfVector(lane), kLanes<T>, [&](int64_t key, int64_t end) {
        Square square;
        TransposeSquare(gradient + key * kWidth + lane, kWidth, square[0],
                        kLanes<T>);
        const int count = static_cast<int>(std::min(kLanes<T>, end - key));
        for (int64_t i = 0; i < std::min(kLanes<T>, queries_ - lane); ++i) {
          T* const out = ElementAt<T>(to, first_ + lane + i, key);
          if (to.column_stride == 0) {
#pragma GCC unroll 1
            for (int j = 0; j < count; ++j) *out += square[i][j];
          } else if (count == kLanes<T>) {
            (V::Load(out) + V::Load(square[i])).Store(out);
          } else {
            (V::Load(out, count) + V::Load(square[i], count)).Store(out, count);
          }
        }
      });
    }
  }

 private:
  using V = Vec<T>;
  static constexpr int64_t kWidth = kStrip<T>;
  using Square = T[kLanes<T>][kLanes<T>];

  // What the offsets do to the scores of a block of keys.
  struct Effect {
    bool shows_any = false;
    bool changes_any = false;
  };

  // For a whole block and a mask alone, whose flags are contiguous.
  Effect EffectOfFlags(int64_t key, int64_t rows) const {
    using Word = std::conditional_t<kWidth % 8 == 0, uint64_t, uint32_t>;
    constexpr auto kAllTrue = static_cast<Word>(0x0101010101010101);
    Word any = 0;
    Word all = kAllTrue;
    for (int64_t i = 0; i < rows; ++i) {
      Word words[kWidth / sizeof(Word)];
      std::memcpy(words, ElementAt<uint8_t>(offsets_.mask, first_ + i, key),
                  kWidth);
      for (const Word word : words) {
        any |= word;
        all &= word;
      }
    }
    return {any != 0, all != kAllTrue};
  }

  Effect EffectOn(int64_t begin, int64_t end) const {
    const int64_t rows = offsets_.are_by_key() ? 1 : queries_;
    if (offsets_.bias.data == nullptr && offsets_.mask.column_stride == 1 &&
        end - begin == kWidth)
      return EffectOfFlags(begin, rows);
    Effect effect;
    for (int64_t key = begin; key < end; key += kLanes<T>) {
      const int64_t count = std::min(kLanes<T>, end - key);
      const Mask<T> is_real = V::FirstLanes(static_cast<int>(count));
      for (int64_t i = 0; i < rows; ++i) {
        const V offsets = offsets_.At(first_ + i, key, count);
        effect.shows_any |= Any(is_real && offsets != kMasked<T>);
        effect.changes_any |= Any(is_real && offsets != 0);
        if (effect.shows_any && effect.changes_any) return effect;
      }
    }
    return effect;
  }

  // Gives the number of runs.
  [[gnu::noinline]] size_t FindRuns(KeyRun* runs) const {
    if (!offsets_.exist()) {
      runs[0] = {0, keys_, false};
      return 1;
    }
    size_t count = 0;
    for (int64_t key = 0; key < keys_; key += kWidth) {
      const int64_t end = std::min(key + kWidth, keys_);
      const Effect effect = EffectOn(key, end);
      if (!effect.shows_any) continue;
      if (count > 0 && runs[count - 1].end == key &&
          runs[count - 1].has_offsets == effect.changes_any) {
        runs[count - 1].end = end;
      } else {
        runs[count++] = {key, end, effect.changes_any};
      }
    }
    return count;
  }

  // Calls `visit(key, end)` for every `step`-th key of each run, where the runs
  // are cut off at `keys`.
  template <class Visit>
  [[gnu::always_inline]] void ForKeys(int64_t keys, int64_t step,
                                      Visit visit) const {
    for (const KeyRun& run : runs_) {
      const int64_t end = std::min(run.end, keys);
      for (int64_t key = run.begin; key < end; key += step) visit(key, end);
    }
  }

  // A tile of queries may reach beyond the last vector of them, and stale bits
  // there could be slow subnormal numbers.
  void ClearIdleLanes(T* tile) const {
    for (int64_t lane = RoundUp(queries_, kLanes<T>);
         lane < RoundUp(queries_, kTileRows); lane += kLanes<T>) {
      for (int64_t i = 0; i < kTileRows; ++i)
        V(0).Store(tile + i * kWidth + lane);
    }
  }

  // Causal attention skips the tiles above the diagonal. These are the first
  // query that sees a key, and how many keys the queries before `end` see.
  int64_t FirstLaneOf(int64_t key) const {
    return head_.causal ? std::max<int64_t>(key - first_, 0) : 0;
  }
  int64_t KeysOf(int64_t end) const {
    return head_.causal ? std::min(keys_, first_ + end) : keys_;
  }
  // The most keys that any tile reads for the vector of queries at `lane`.
  int64_t KeysOfVector(int64_t lane) const {
    return KeysOf(RoundUp(lane + kLanes<T>, kTileRows));
  }

  [[gnu::noinline]] void AddOffsets(int64_t lane, int64_t begin, int64_t end,
                                    T* column) const {
    const bool is_by_key = offsets_.are_by_key();
    const int64_t rows = is_by_key ? 1 : std::min(kLanes<T>, queries_ - lane);
    alignas(V) Square by_query = {};
    alignas(V) Square by_key;
    for (int64_t key = begin; key < end; key += kLanes<T>) {
      const int64_t count = std::min(kLanes<T>, end - key);
      for (int64_t i = 0; i < rows; ++i)
        offsets_.At(first_ + lane + i, key, count).Store(by_query[i]);
      if (!is_by_key)
        TransposeSquare(by_query[0], kLanes<T>, by_key[0], kLanes<T>);
      for (int64_t j = 0; j < count; ++j) {
        const V offset =
            is_by_key ? V::Splat(by_query[0][j]) : V::Load(by_key[j]);
        T* const score = column + (key + j) * kWidth;
        WithOffset(V::Load(score), offset).Store(score);
      }
    }
  }

  void MaskFuture(int64_t lane, int64_t keys, T* column) const {
    const int64_t query = first_ + lane;
    for (int64_t key = query + 1; key < keys; ++key) {
      T* const score = column + key * kWidth;
      Select(V::FirstLanes(static_cast<int>(key - query)), kMasked<T>,
             V::Load(score))
          .Store(score);
    }
  }

  // The highest score. It is never -∞ or NaN.
  V Peak(int64_t keys, const T* column) const {
    V peaks[4];
    for (V& peak : peaks) peak = std::numeric_limits<T>::lowest();
    ForKeys(keys, 4, [&](int64_t key, int64_t end) {
      for (int i = 0; i < 4; ++i) {
        peaks[i] = AtLeast(
            peaks[i], V::Load(column + std::min(key + i, end - 1) * kWidth));
      }
    });
    const V peak =
        AtLeast(AtLeast(peaks[0], peaks[1]), AtLeast(peaks[2], peaks[3]));
    return Select(isnan(peak), 0, peak);
  }

  // Gives the sum.
  V ExponentiateColumn(int64_t keys, T* column) const {
    const V peak = Peak(keys, column);
    V sum = 0;
    ForKeys(keys, 1, [&](int64_t key, int64_t /*end*/) {
      const V weight = Exponential(V::Load(column + key * kWidth), peak);
      weight.Store(column + key * kWidth);
      sum = sum + weight;
    });
    return sum;
  }

  const AttentionHead& head_;
  Lookahead<T>& lookahead_;
  Offsets<T> offsets_;
  int64_t member_;
  int64_t first_;
  int64_t queries_;
  int64_t keys_;  // Those that causality leaves to any of the queries.
  std::span<const KeyRun> runs_;
};

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::attention

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_STRIP_H_
