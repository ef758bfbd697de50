// One head of keys, and a strip of its queries at a time. The gradient works
// out each strip's weights again, so nothing is kept from the forward pass.
//
// Products follow the zero rule only once a factor is seen not to be finite.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "src/backends/cpu/simd/nn/attention_blocks.h"
#include "src/backends/cpu/simd/nn/attention_few_queries.h"
#include "src/backends/cpu/simd/nn/attention_kernels.h"
#include "src/backends/cpu/simd/nn/attention_strip.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace attention {
namespace {

// What both passes do: finding the weights of a strip.
template <class T>
struct Weights {
  Weights(const AttentionHead& of_head, Scratch<T>& scratch)
      : head(of_head),
        seen_keys(SeenKeys(head)),
        keys(scratch.Take(seen_keys, head.depth)),
        values(scratch.Take(seen_keys, head.value_depth)),
        queries(scratch.Take(kStrip<T>, head.depth)),
        query_columns(scratch.Take(head.depth, kStrip<T>)),
        exponentials(scratch.Take(seen_keys, kStrip<T>).data),
        runs(scratch.template TakeArray<KeyRun>(seen_keys / kStrip<T> + 1)) {}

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
    const int64_t strips = RoundUp(head.queries, kStrip<T>) / kStrip<T>;
    for (int64_t i = head.part; i < head.group * strips; i += head.parts) {
      const Strip<T> strip(head, i / strips, i % strips * kStrip<T>, runs,
                           lookahead);
      if (!strip.runs().empty())
        HoldKeys(strip.runs().front().begin, strip.runs().back().end);
      finite_queries = queries.Read(strip.Own(head.query), strip.first(),
                                    strip.queries(), head.scale);
      queries.TransposeTo(query_columns, strip.queries());
      strip.Dots(keys, query_columns, exponentials, /*zero_rule=*/false);
      finite_weights = strip.Exponentiate(exponentials, factors);
      use(strip);
    }
  }

  // Widens the range of the keys and values that have been read, so that those
  // before or after all that a mask shows never are.
  void HoldKeys(int64_t begin, int64_t end) {
    const auto read = [&](int64_t first, int64_t stop) {
      finite_keys &= keys.From(first).Read(head.key, first, stop - first, 1);
      finite_values &=
          values.From(first).Read(head.value, first, stop - first, 1);
    };
    end = std::min(RoundUp(end, kStrip<T>), seen_keys);
    if (held_begin == held_end) held_begin = held_end = begin;
    if (begin < held_begin) read(begin, std::exchange(held_begin, begin));
    if (end > held_end) read(std::exchange(held_end, end), end);
  }

  const AttentionHead& head;
  int64_t seen_keys;
  int64_t held_begin = 0;
  int64_t held_end = 0;
  Padded<T> keys;
  Padded<T> values;
  Padded<T> queries;  // Scaled.
  Padded<T> query_columns;
  T* exponentials;
  KeyRun* runs;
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
      sums_.Write(strip.Own(w_.head.result), strip.first(), strip.queries(),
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
        g_.Read(strip.Own(head.result), strip.first(), strip.queries(), 1);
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
        strip.Own(head.query_gradient), strip.first(), strip.queries(),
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

// `kFew` is the same pass for a head with few queries.
template <class T, class Pass, auto kFew>
constexpr AttentionPass kPass = {
    .max_key_heads = FewQueries<T>::MaxKeyHeads,
    .scratch_size =
        [](const AttentionHead& head) {
          Scratch<T> scratch(nullptr);
          if (FewQueries<T>::Suits(head)) {
            const FewQueries<T> pass(head, scratch);
          } else {
            const Pass pass(head, scratch);
          }
          return scratch.size();
        },
    .run =
        [](const AttentionHead& head, const AttentionHead* next, void* memory) {
          Scratch<T> scratch(memory);
          if (FewQueries<T>::Suits(head)) {
            (FewQueries<T>(head, scratch).*kFew)();
          } else {
            Pass(head, scratch).Run(next);
          }
        },
};

template <class T>
constexpr AttentionPass kForward =
    kPass<T, Forward<T>, &FewQueries<T>::Forward>;
template <class T>
constexpr AttentionPass kBackward =
    kPass<T, Backward<T>, &FewQueries<T>::Backward>;

constexpr AttentionKernels kKernels = {
    .forward = {kForward<float>, kForward<double>},
    .backward = {kBackward<float>, kBackward<double>},
};

}  // namespace
}  // namespace attention

const AttentionKernels& GetAttentionKernels() { return attention::kKernels; }

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
