#ifndef TAPEFLOW_EXAMPLES_LORA_CACHE_H_
#define TAPEFLOW_EXAMPLES_LORA_CACHE_H_

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

#include "examples/lora/config.h"

namespace lora {

using tapeflow::Tensor;

// The keys and values of one sequence so far. They are variables of a fixed
// size, and so is the length, so one traced graph serves every position.
class Cache {
 public:
  Cache(const Config& config, int64_t capacity) {
    const auto empty = [&] {
      return Variable(
          tapeflow::Zeros({1, capacity, config.key_heads, config.depth}));
    };
    std::generate_n(std::back_inserter(keys_), config.layers, empty);
    std::generate_n(std::back_inserter(values_), config.layers, empty);
  }

  // The positions of the next `count` tokens.
  Tensor Reserve(int64_t count) const {
    Tensor positions = length_ + tapeflow::Arange(count);
    Assign(length_, length_ + count);
    return positions;
  }

  // Stores keys and values, in place, and attends to all up to `positions`.
  // Attention does not read the rest.
  Tensor Attend(size_t layer, const Tensor& positions, const Tensor& query,
                const Tensor& key, const Tensor& value) const {
    const Tensor& keys = keys_[layer];
    const Tensor& values = values_[layer];
    Assign(keys, Scatter(keys, positions, key, 1));
    Assign(values, Scatter(values, positions, value, 1));
    const Tensor is_past =
        tapeflow::Arange(keys.shape()[1]) <= ExpandDims(positions, 1);
    return Attention(query, keys, values, {.mask = is_past});
  }

 private:
  Tensor length_ = Variable(tapeflow::Scalar<int64_t>(0));
  std::vector<Tensor> keys_;
  std::vector<Tensor> values_;
};

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_CACHE_H_
