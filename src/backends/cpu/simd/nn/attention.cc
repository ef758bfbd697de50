// One head of attention, a strip of queries at a time. The gradient works out
// each strip's weights again, so nothing is kept from the forward pass.
//
// Products follow the zero rule only once a factor is seen not to be finite.

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/nn/attention_blocks.h"
#include "src/backends/cpu/simd/nn/attention_kernels.h"
#include "src/backends/cpu/simd/nn/attention_strip.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace attention {
namespace {

// Hands out matrices one after another. Without memory, it only counts.
template <class T>
class Scratch {
 public:
  explicit Scratch(void* memory) : memory_(static_cast<T*>(memory)) {}

  Padded<T> Take(int64_t rows, int64_t columns) {
    const Padded<T> matrix(memory_ == nullptr ? nullptr : memory_ + size_,
                           columns);
    size_ += RoundUp(rows, kStrip<T>) * matrix.stride;
    return matrix;
  }

  int64_t size() const { return size_; }

 private:
  T* memory_;
  int64_t size_ = 0;
};

// What both passes do: finding the weights of a strip.
template <class T>
struct Weights {
  Weights(const AttentionHead& of_head, Scratch<T>& scratch)
      : head(of_head),
        seen_keys(head.causal ? std::min(head.keys, head.queries) : head.keys),
        keys(scratch.Take(seen_keys, head.depth)),
        values(scratch.Take(seen_keys, head.value_depth)),
        queries(scratch.Take(kStrip<T>, head.depth)),
        query_columns(scratch.Take(head.depth, kStrip<T>)),
        exponentials(scratch.Take(seen_keys, kStrip<T>).data) {}

  // Calls `use(strip)` with the members set for each of this call's strips,
  // and meanwhile fetches `next` at the given `pace`.
  template <class Use>
  void ForEachStrip(const AttentionHead* next, int64_t pace, Use use) {
    Lookahead<T> lookahead(pace);
    if (next != nullptr) {
      lookahead.Add(next->key, seen_keys, head.depth);
      lookahead.Add(next->value, seen_keys, head.value_depth);
      lookahead.Add(next->query, head.queries, head.depth);
      lookahead.Add(next->result, head.queries, head.value_depth);
      lookahead.Add(next->query_gradient, head.queries, head.depth);
      lookahead.Add(next->key_gradient, head.keys, head.depth);
      lookahead.Add(next->value_gradient, head.keys, head.value_depth);
    }
    finite_keys = keys.Read(head.key, 0, seen_keys, 1);
    finite_values = values.Read(head.value, 0, seen_keys, 1);
    for (int64_t first = head.part * kStrip<T>; first < head.queries;
         first += head.parts * kStrip<T>) {
      const Strip<T> strip(head, first, lookahead);
      finite_queries =
          queries.Read(head.query, first, strip.queries(), head.scale);
      queries.TransposeTo(query_columns, strip.queries());
      strip.Dots(keys, query_columns, exponentials, /*zero_rule=*/false);
      finite_weights = strip.Exponentiate(exponentials, factors);
      use(strip);
    }
  }

  const AttentionHead& head;
  int64_t seen_keys;
  Padded<T> keys;
  Padded<T> values;
  Padded<T> queries;  // Scaled.
  Padded<T> query_columns;
  T* exponentials;
  T factors[kStrip<T>] = {};
  bool finite_keys = true;
  bool finite_values = true;
  bool finite_queries = true;
  bool finite_weights = true;
};

template <class T>
class Forward {
 public:
  Forward(const AttentionHead& head, Scratch<T>& scratch)
      : w_(head, scratch), sums_(scratch.Take(kStrip<T>, head.value_depth)) {}

  void Run(const AttentionHead* next) {
    w_.ForEachStrip(next, /*pace=*/4, [&](const Strip<T>& strip) {
      strip.SumOverKeys(w_.exponentials, w_.values, sums_,
                        !(w_.finite_weights && w_.finite_values));
      sums_.Write(w_.head.result, strip.first(), strip.queries(),
                  [&](int64_t i) { return w_.factors[i]; });
    });
  }

 private:
  Weights<T> w_;
  Padded<T> sums_;
};

// With weights P and the result's gradient G: dV = Pᵀ G and dP = G Vᵀ. Softmax
// takes dP to dS, and then dQ = scale dS K and dK = scale dSᵀ Q.
template <class T>
class Backward {
 public:
  Backward(const AttentionHead& head, Scratch<T>& scratch)
      : w_(head, scratch),
        g_(scratch.Take(kStrip<T>, head.value_depth)),
        g_columns_(scratch.Take(head.value_depth, kStrip<T>)),
        d_scores_(scratch.Take(w_.seen_keys, kStrip<T>).data),
        d_queries_(scratch.Take(kStrip<T>, head.depth)),
        d_keys_(scratch.Take(head.keys, head.depth)),
        d_values_(scratch.Take(head.keys, head.value_depth)) {}

  void Run(const AttentionHead* next) {
    const AttentionHead& head = w_.head;
    d_keys_.Clear(0, RoundUp(head.keys, kTileRows));
    d_values_.Clear(0, RoundUp(head.keys, kTileRows));
    w_.ForEachStrip(next, /*pace=*/2,
                    [&](const Strip<T>& strip) { AddStrip(strip); });
    const auto one = [](int64_t /*row*/) { return T{1}; };
    d_keys_.Write(head.key_gradient, 0, head.keys, one);
    d_values_.Write(head.value_gradient, 0, head.keys, one);
  }

 private:
  void AddStrip(const Strip<T>& strip) {
    const AttentionHead& head = w_.head;
    const bool finite_g =
        g_.Read(head.result, strip.first(), strip.queries(), 1);
    g_.TransposeTo(g_columns_, strip.queries());
    strip.Dots(w_.values, g_columns_, d_scores_,
               !(w_.finite_values && finite_g));
    const bool finite_d_scores =
        strip.BackThroughSoftmax(w_.exponentials, w_.factors, d_scores_);

    strip.AddOverQueries(w_.exponentials, g_, d_values_,
                         !(w_.finite_weights && finite_g));
    strip.AddOverQueries(d_scores_, w_.queries, d_keys_,
                         !(finite_d_scores && w_.finite_queries));
    strip.SumOverKeys(d_scores_, w_.keys, d_queries_,
                      !(finite_d_scores && w_.finite_keys));
    d_queries_.Write(
        head.query_gradient, strip.first(), strip.queries(),
        [&](int64_t /*row*/) { return static_cast<T>(head.scale); });
    if (head.bias_gradient.data != nullptr) strip.AddToBiasGradient(d_scores_);
  }

  Weights<T> w_;
  Padded<T> g_;
  Padded<T> g_columns_;
  T* d_scores_;
  Padded<T> d_queries_;
  Padded<T> d_keys_;
  Padded<T> d_values_;
};

template <template <class> class Pass, class T>
constexpr AttentionPass kPass = {
    .scratch_size =
        [](const AttentionHead& head) {
          Scratch<T> scratch(nullptr);
          const Pass<T> pass(head, scratch);
          return scratch.size();
        },
    .run =
        [](const AttentionHead& head, const AttentionHead* next, void* memory) {
          Scratch<T> scratch(memory);
          Pass<T>(head, scratch).Run(next);
        },
};

constexpr AttentionKernels kKernels = {
    .forward = {kPass<Forward, float>, kPass<Forward, double>},
    .backward = {kPass<Backward, float>, kPass<Backward, double>},
};

}  // namespace
}  // namespace attention

const AttentionKernels& GetAttentionKernels() { return attention::kKernels; }

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
