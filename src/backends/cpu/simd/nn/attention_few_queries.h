// Attention for queries that are too few to fill the lanes, as in decoding.
// Here each key of a block has a lane instead. The time goes on reading the
// keys and values, so they are read in place, once for a whole group of heads,
// and only in the blocks that some query sees. Several heads of keys are read
// together, since they are neighbours in memory.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_FEW_QUERIES_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_FEW_QUERIES_H_

#include <algorithm>
#include <cstdint>
#include <limits>

#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/nn/attention_blocks.h"
#include "src/backends/cpu/simd/nn/attention_kernels.h"
#include "src/backends/cpu/simd/reduce.h"
#include "src/backends/cpu/simd/vec.h"
#include "tapeflow/base/elementwise.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::attention {

// The queries of all the heads are the rows of one matrix, of which a strip of
// kRows is worked on together. A matrix of scores has a column, or a place, for
// each key in the blocks that are seen.
template <class T>
class FewQueries {
 public:
  static bool Suits(const AttentionHead& head) {
    // Summing the lanes of a dot product costs much beside a short one.
    const int64_t most =
        head.depth >= 2 * kLanes<T> ? kLanes<T> * 3 / 4 : kLanes<T> / 4;
    return head.queries <= std::max<int64_t>(most, 1) &&
           head.key.column_stride == 1 && head.value.column_stride == 1;
  }

  // Several heads of keys must fit in one strip.
  static int64_t MaxKeyHeads(const AttentionHead& head) {
    return Suits(head)
               ? std::max<int64_t>(kRows / (head.group * head.queries), 1)
               : 1;
  }

  FewQueries(const AttentionHead& head, Scratch<T>& scratch)
      : head_(head),
        keys_(SeenKeys(head)),
        stride_(RoundUp(keys_, kBlock) + kBlock),
        queries_(scratch.Take(kRows, head.depth)),
        d_queries_(scratch.Take(kRows, head.depth)),
        results_(scratch.Take(kRows, head.value_depth)),
        weights_(TakeScores(scratch)),
        others_(TakeScores(scratch)),
        key_at_(scratch.template TakeArray<int64_t>(stride_)) {}

  void Forward() {
    for (int64_t strip = head_.part; Weigh(strip); strip += head_.parts) {
      SumOverKeys(weights_, head_.value, results_);
      WriteRows(results_, head_.result, [&](int64_t r) { return factors_[r]; });
    }
  }

  // With weights P and the result's gradient G: dV = Pᵀ G and dP = G Vᵀ.
  // Softmax takes dP to dS, and then dQ = scale dS K and dK = scale dSᵀ Q.
  void Backward() {
    for (int64_t strip = head_.part; Weigh(strip); strip += head_.parts) {
      T* const d_scores = others_;
      const bool finite_g = ReadRows(results_, head_.result, 1);
      if (!Dots<false>(results_, head_.value, d_scores))
        Dots<true>(results_, head_.value, d_scores);
      const bool finite_scores = BackThroughSoftmax(d_scores);
      const bool accumulate = strip != head_.part;
      AddOverQueries(weights_, results_, head_.value_gradient, accumulate,
                     !(finite_scores && finite_g));
      AddOverQueries(d_scores, queries_, head_.key_gradient, accumulate,
                     !(finite_scores && finite_queries_));
      SumOverKeys(d_scores, head_.key, d_queries_);
      WriteRows(d_queries_, head_.query_gradient,
                [&](int64_t /*row*/) { return static_cast<T>(head_.scale); });
      if (head_.bias_gradient.data != nullptr) AddToBiasGradient(d_scores);
    }
  }

 private:
  using V = Vec<T>;
  using Sum = Reduction<formula::Add, T>;
  static constexpr int64_t kBlock = kLanes<T>;
  static constexpr int64_t kRows = 32;

  struct Row {
    int64_t head;
    int64_t query;
  };

  int64_t AllRows() const {
    return head_.key_heads * head_.group * head_.queries;
  }

  T* TakeScores(Scratch<T>& scratch) const {
    return scratch.template TakeArray<T>(std::min(kRows, AllRows()) * stride_);
  }

  // Only the last block can be short of keys, so all but its last places are
  // real.
  int64_t RealPlaces() const {
    return places_ == 0
               ? 0
               : places_ - kBlock +
                     std::min(kBlock, keys_ - key_at_[places_ - kBlock]);
  }

  bool ReadRows(const Padded<T>& to, const HeadMatrix& from, V factor) const {
    bool finite = true;
    for (int64_t r = 0; r < num_rows_; ++r) {
      finite &= to.From(r).Copy(OfHead<T>(from, rows_[r].head), rows_[r].query,
                                1, factor);
    }
    return finite;
  }

  template <class Factor>
  void WriteRows(const Padded<T>& from, const HeadMatrix& to,
                 Factor factor) const {
    for (int64_t r = 0; r < num_rows_; ++r) {
      from.From(r).Write(OfHead<T>(to, rows_[r].head), rows_[r].query, 1,
                         [&](int64_t /*row*/) { return factor(r); });
    }
  }

  // Finds the exponentials of a strip and their factors, if there is such a
  // strip.
  [[gnu::noinline]] bool Weigh(int64_t strip) {
    const int64_t first = strip * kRows;
    num_rows_ = std::min(kRows, AllRows() - first);
    if (num_rows_ <= 0) return false;
    for (int64_t r = 0; r < num_rows_; ++r) {
      rows_[r] = {(first + r) / head_.queries, (first + r) % head_.queries};
    }
    finite_queries_ = ReadRows(queries_, head_.query, head_.scale);
    FindBlocks(others_);
    Dots<false>(queries_, head_.key, weights_);
    for (int64_t r = 0; r < num_rows_; ++r) Exponentiate(r, others_);
    return true;
  }

  // Lists the blocks that some row sees, and leaves their offsets. These also
  // mask the future, and the lanes after the last key.
  void FindBlocks(T* offsets) {
    const Offsets<T> first(head_, 0);
    const bool rows_are_alike =
        !head_.causal && (head_.queries == 1 || first.are_by_key()) &&
        (AllRows() == head_.queries ||
         (first.bias.head_stride == 0 && first.mask.head_stride == 0));
    int64_t place = 0;
    for (int64_t key = 0; key < keys_; key += kBlock) {
      const int64_t count = std::min(kBlock, keys_ - key);
      bool is_seen = false;
      V offset = 0;
      for (int64_t r = 0; r < num_rows_; ++r) {
        if (r == 0 || !rows_are_alike) {
          const int64_t query = rows_[r].query;
          const int64_t past =
              head_.causal ? std::min(count, query + 1 - key) : count;
          offset =
              Select(V::FirstLanes(static_cast<int>(past)),
                     Offsets<T>(head_, rows_[r].head).At(query, key, count),
                     kMasked<T>);
          is_seen |= Any(offset != kMasked<T>);
        }
        offset.Store(offsets + r * stride_ + place);
      }
      if (!is_seen) continue;
      for (int64_t i = 0; i < kBlock; ++i)
        key_at_[place++] = key + std::min(i, count - 1);
    }
    places_ = place;
  }

  // A weight is the exponential that this leaves times its row's factor.
  void Exponentiate(int64_t row, const T* offsets) {
    T* const scores = weights_;
    const int64_t begin = row * stride_;
    const int64_t end = begin + places_;
    V peaks = std::numeric_limits<T>::lowest();
    for (int64_t i = begin; i < end; i += kBlock) {
      const V score = WithOffset(V::Load(scores + i), V::Load(offsets + i));
      score.Store(scores + i);
      peaks = AtLeast(peaks, score);
    }
    const V peak = V::Splat(Reduction<formula::Maximum, T>::AcrossLanes(
        Select(isnan(peaks), 0, peaks)));
    V sums = 0;
    for (int64_t i = begin; i < end; i += kBlock) {
      const V weight = Exponential(V::Load(scores + i), peak);
      weight.Store(scores + i);
      sums = sums + weight;
    }
    // The sum is under 1 only for a query that sees no key.
    factors_[row] = (1 / AtLeast(V::Splat(Sum::AcrossLanes(sums)), 1)).front();
  }

  // Turns the exponentials into the weights p, and the gradient d of those into
  // that of the scores, p (d - Σ p d). Says whether both are all finite.
  bool BackThroughSoftmax(T* gradient) const {
    T* const weights = weights_;
    FiniteCheck<T> check;
    for (int64_t r = 0; r < num_rows_; ++r) {
      const int64_t begin = r * stride_;
      const int64_t end = begin + places_;
      const V factor = V::Splat(factors_[r]);
      check.See(factor);
      V sums = 0;
      for (int64_t i = begin; i < end; i += kBlock) {
        const V p = ChainMul(V::Load(weights + i), factor);
        p.Store(weights + i);
        sums = sums + ChainMul(p, V::Load(gradient + i));
      }
      const V mean = V::Splat(Sum::AcrossLanes(sums));
      for (int64_t i = begin; i < end; i += kBlock) {
        const V d =
            ChainMul(V::Load(weights + i), V::Load(gradient + i) - mean);
        check.See(d);
        d.Store(gradient + i);
      }
    }
    return check.all_finite();
  }

  // kBlock keys of one head, in some matrix. Memory is fastest for long
  // streams, so the places are divided into kBlock ranges, and a tile takes one
  // from each.
  struct Tile {
    int64_t place;      // That of the first key.
    int64_t gap;        // From there to that of the next.
    T* starts[kBlock];  // Of the keys' rows.
    int64_t first_row;  // The range of the rows of queries that share the head.
    int64_t end_row;
  };

  template <class Visit>
  [[gnu::always_inline]] void ForEachTile(const HeadMatrix& matrix,
                                          Visit visit) const {
    const int64_t rows_of_head = head_.group * head_.queries;
    const int64_t gap = places_ / kBlock;
    for (int64_t place = 0; place < gap; ++place) {
      Tile tile = {place, gap, {}, 0, 0};
      TAPEFLOW_UNROLL
      for (int i = 0; i < kBlock; ++i)
        tile.starts[i] = ElementAt<T>(matrix, key_at_[place + i * gap]);
      while (true) {
        tile.first_row = tile.end_row;
        tile.end_row = std::min(tile.first_row + rows_of_head, num_rows_);
        visit(tile);
        if (tile.end_row == num_rows_) break;
        TAPEFLOW_UNROLL
        for (T*& start : tile.starts) start += matrix.head_stride;
      }
    }
  }

  // Calls `visit(column, load)` for each vector of a row, where `load(start)`
  // reads that vector of the row at `start`.
  template <class Visit>
  [[gnu::always_inline]] static void ForEachVector(int64_t columns,
                                                   Visit visit) {
    int64_t j = 0;
    for (; j + kLanes<T> <= columns; j += kLanes<T>)
      visit(j, [j](const T* start) { return V::Load(start + j); });
    if (const int rest = static_cast<int>(columns - j); rest > 0)
      visit(j, [j, rest](const T* start) { return V::Load(start + j, rest); });
  }

  // The dot product of each of `rows` with each key's row of `matrix`. Says
  // whether all are finite.
  template <bool kZeroRule>
  [[gnu::noinline]] bool Dots(Padded<T> rows, HeadMatrix matrix,
                              T* scores) const {
    FiniteCheck<T> check;
    ForEachTile(matrix, [&](const Tile& tile) __attribute__((always_inline)) {
      for (int64_t r = tile.first_row; r < tile.end_row; ++r) {
        native::Batch<T> sums[kBlock];
        TAPEFLOW_UNROLL
        for (auto& sum : sums) sum = V(0).batch;
        ForEachVector(rows.columns,
                      [&](int64_t j, auto load) __attribute__((always_inline)) {
                        const V x = V::Load(rows.row(r) + j);
                        TAPEFLOW_UNROLL
                        for (int i = 0; i < kBlock; ++i)
                          sums[i] = AddProduct<kZeroRule>(V(sums[i]), x,
                                                          load(tile.starts[i]))
                                        .batch;
                      });
        const V dots = gemm::SumEach<kBlock>(sums);
        check.See(dots);
        T lanes[kBlock];
        dots.Store(lanes);
        TAPEFLOW_UNROLL
        for (int i = 0; i < kBlock; ++i)
          scores[r * stride_ + tile.place + i * tile.gap] = lanes[i];
      }
    });
    return check.all_finite();
  }

  // Sets each row of `sums` to the keys' rows of `matrix`, weighted by
  // `scores`. A zero that met an ∞ or a NaN leaves a NaN, and only then is the
  // zero rule needed.
  template <bool kZeroRule = false>
  [[gnu::noinline]] void SumOverKeys(const T* scores, HeadMatrix matrix,
                                     Padded<T> sums) const {
    sums.Clear(0, num_rows_);
    ForEachTile(matrix, [&](const Tile& tile) __attribute__((always_inline)) {
      for (int64_t r = tile.first_row; r < tile.end_row; ++r) {
        V weights[kBlock];
        TAPEFLOW_UNROLL
        for (int i = 0; i < kBlock; ++i)
          weights[i] =
              V::Splat(scores[r * stride_ + tile.place + i * tile.gap]);
        ForEachVector(sums.columns,
                      [&](int64_t j, auto load) __attribute__((always_inline)) {
                        // Two sums halve the chain of dependent additions.
                        V halves[2] = {0, 0};
                        TAPEFLOW_UNROLL
                        for (int i = 0; i < kBlock; ++i)
                          halves[i % 2] = AddProduct<kZeroRule>(
                              halves[i % 2], weights[i], load(tile.starts[i]));
                        T* const sum = sums.row(r) + j;
                        (V::Load(sum) + (halves[0] + halves[1])).Store(sum);
                      });
      }
    });
    if constexpr (!kZeroRule) {
      FiniteCheck<T> check;
      for (const T* sum = sums.data; sum < sums.row(num_rows_);
           sum += kLanes<T>)
        check.See(V::Load(sum));
      if (!check.all_finite()) SumOverKeys<true>(scores, matrix, sums);
    }
  }

  // Sets each key's row of `to` to `rows`, weighted by `scores`, or adds that.
  void AddOverQueries(const T* scores, const Padded<T>& rows,
                      const HeadMatrix& to, bool accumulate,
                      bool zero_rule) const {
    for (int64_t head = 0; !accumulate && head < head_.key_heads; ++head)
      ClearUnseen(OfHead<T>(to, head), rows.columns);
    zero_rule ? AddOverQueries<true>(scores, rows, to, accumulate)
              : AddOverQueries<false>(scores, rows, to, accumulate);
  }

  template <bool kZeroRule>
  [[gnu::noinline]] void AddOverQueries(const T* scores, Padded<T> rows,
                                        HeadMatrix to, bool accumulate) const {
    const int64_t real = RealPlaces();
    ForEachTile(to, [&](const Tile& tile) __attribute__((always_inline)) {
      for (int64_t j = 0; j < rows.columns; j += kLanes<T>) {
        V sums[kBlock];
        TAPEFLOW_UNROLL
        for (V& sum : sums) sum = 0;
        for (int64_t r = tile.first_row; r < tile.end_row; ++r) {
          const V x = V::Load(rows.row(r) + j);
          const T* const weights = scores + r * stride_ + tile.place;
          TAPEFLOW_UNROLL
          for (int i = 0; i < kBlock; ++i)
            sums[i] = AddProduct<kZeroRule>(sums[i],
                                            V::Splat(weights[i * tile.gap]), x);
        }
        const int count =
            static_cast<int>(std::min(kLanes<T>, rows.columns - j));
        const bool is_plain = !accumulate &&
                              tile.place + (kBlock - 1) * tile.gap < real &&
                              count == kLanes<T>;
        TAPEFLOW_UNROLL
        for (int i = 0; i < kBlock; ++i) {
          T* const out = tile.starts[i] + j;
          if (is_plain) {
            sums[i].Store(out);
          } else if (tile.place + i * tile.gap < real) {
            (accumulate ? V::Load(out, count) + sums[i] : sums[i])
                .Store(out, count);
          }
        }
      }
    });
  }

  void ClearUnseen(const HeadMatrix& matrix, int64_t columns) const {
    int64_t key = 0;
    for (int64_t place = 0; place <= places_; place += kBlock) {
      const bool is_end = place == places_;
      for (; key < (is_end ? head_.keys : key_at_[place]); ++key)
        std::fill_n(ElementAt<T>(matrix, key), columns, T{0});
      key = std::min(key + kBlock, keys_);
    }
  }

  void AddToBiasGradient(const T* gradient) const {
    for (int64_t r = 0; r < num_rows_; ++r) {
      const HeadMatrix to = OfHead<T>(head_.bias_gradient, rows_[r].head);
      for (int64_t place = 0; place < places_; place += kBlock) {
        T* const out = ElementAt<T>(to, rows_[r].query, key_at_[place]);
        const V d = V::Load(gradient + r * stride_ + place);
        const int count =
            static_cast<int>(std::min(kBlock, keys_ - key_at_[place]));
        if (to.column_stride == 0) {
          *out += Sum::AcrossLanes(d);
        } else {
          (V::Load(out, count) + d).Store(out, count);
        }
      }
    }
  }

  const AttentionHead& head_;
  int64_t keys_;
  // Of a matrix of scores. Its padding spreads the rows over the cache's sets.
  int64_t stride_;
  Padded<T> queries_;  // Scaled.
  Padded<T> d_queries_;
  Padded<T> results_;  // Or their gradient.
  T* weights_;
  T* others_;        // The offsets, and later the gradient of the scores.
  int64_t* key_at_;  // For each place. The very last key repeats.
  int64_t places_ = 0;
  int64_t num_rows_ = 0;
  Row rows_[kRows] = {};
  T factors_[kRows] = {};
  bool finite_queries_ = true;
};

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::attention

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_NN_ATTENTION_FEW_QUERIES_H_
