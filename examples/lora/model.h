// What GPT-2 and Llama share. Their weights are plain tensors, not variables,
// so nothing differentiates them and a traced graph holds them without a copy.
// Matrices stay in the config's dtype, and all that is computed is float32.

#ifndef TAPEFLOW_EXAMPLES_LORA_MODEL_H_
#define TAPEFLOW_EXAMPLES_LORA_MODEL_H_

#include <tapeflow/tapeflow.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "examples/lora/adapter.h"
#include "examples/lora/cache.h"
#include "examples/lora/config.h"

namespace lora {

// What the blocks need to know of one call.
struct Pass {
  // Causal attention. It takes [batch, length, heads, depth], and joins the
  // heads of the result.
  Tensor Attend(size_t layer, const Tensor& query, const Tensor& key,
                const Tensor& value) const;

  const Adapter& adapter;
  const Cache* cache;
  Tensor positions;
};

// Tells LoadInto the shape to check and the dtype to convert to, and takes no
// memory.
Tensor Placeholder(absl::Span<const int64_t> shape,
                   tapeflow::DType dtype = tapeflow::DType::kFloat32);

// A vector for each integer.
struct Table {
  Tensor operator()(const Tensor& indices) const {
    return Cast(Embedding(weight, indices), tapeflow::DType::kFloat32);
  }

  Tensor weight;
  TAPEFLOW_FIELDS(weight);
};

// From [batch, length, heads * depth] to [batch, length, heads, depth].
Tensor SplitHeads(const Tensor& x, int64_t depth);

class LanguageModel {
 public:
  explicit LanguageModel(Config config) : config_(std::move(config)) {}
  virtual ~LanguageModel() = default;

  const Config& config() const { return config_; }

  // For the layers that peft adapts by default.
  virtual Adapter NewAdapter(int64_t rank) const = 0;

  // From [batch, length] tokens, the logits of the token after each.
  Tensor Logits(const Adapter& adapter, const Tensor& tokens) const;
  // Adds [1, length] tokens to the cache, and gives the logits of the next.
  Tensor NextLogits(const Adapter& adapter, const Tensor& tokens,
                    const Cache& cache) const;

 private:
  // All but the output layer, which is a matrix of [vocabulary, width].
  virtual Tensor Features(const Tensor& tokens, const Pass& pass) const = 0;
  virtual const Tensor& output_weights() const = 0;

  Config config_;
};

// The first calls whichever of the others the config names.
std::unique_ptr<LanguageModel> LoadModel(const Config& config,
                                         const std::string& folder);
std::unique_ptr<LanguageModel> LoadGpt2(const Config& config,
                                        const std::string& folder);
std::unique_ptr<LanguageModel> LoadLlama(const Config& config,
                                         const std::string& folder);

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_MODEL_H_
