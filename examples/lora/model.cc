#include "examples/lora/model.h"

namespace lora {

Tensor Pass::Attend(size_t layer, const Tensor& query, const Tensor& key,
                    const Tensor& value) const {
  const Tensor heads = cache != nullptr
                           ? cache->Attend(layer, positions, query, key, value)
                           : Attention(query, key, value, {.causal = true});
  return Reshape(heads, {heads.shape()[0], heads.shape()[1], -1});
}

Tensor Placeholder(absl::Span<const int64_t> shape, tapeflow::DType dtype) {
  return BroadcastTo(tapeflow::Zeros({}, dtype), shape);
}

Tensor SplitHeads(const Tensor& x, int64_t depth) {
  return Reshape(x, {x.shape()[0], x.shape()[1], -1, depth});
}

Tensor LanguageModel::Logits(const Adapter& adapter,
                             const Tensor& tokens) const {
  const Pass pass = {adapter, nullptr, tapeflow::Arange(tokens.shape()[1])};
  return MatMul(Features(tokens, pass), output_weights(),
                {.transpose_b = true});
}

Tensor LanguageModel::NextLogits(const Adapter& adapter, const Tensor& tokens,
                                 const Cache& cache) const {
  const Pass pass = {adapter, &cache, cache.Reserve(tokens.shape()[1])};
  return MatMul(Features(tokens, pass)[0][-1], output_weights(),
                {.transpose_b = true});
}

std::unique_ptr<LanguageModel> LoadModel(const Config& config,
                                         const std::string& folder) {
  return config.family == Family::kGpt2 ? LoadGpt2(config, folder)
                                        : LoadLlama(config, folder);
}

}  // namespace lora
