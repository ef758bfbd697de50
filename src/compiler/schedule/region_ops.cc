#include "src/compiler/schedule/region_ops.h"

#include "src/graph/graph_index.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {

void FusedRegion::Run(const OpCall& call) const { ReplayBody(call); }

constinit const Schema<FusedAttributes> kFused({
    .name = "Fused",
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,
    .infer = InferFromBody,
    .run = [](const OpCall& call) { FusedRegionOf(call.attributes).Run(call); },
    .expand = ReplayBody,
    .takes_narrow = true,
});

constinit const Schema<RowBlocksAttributes> kRowBlocks({
    .name = "RowBlocks",
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,
    .infer = InferFromBody,
    .expand = ReplayBody,
    .takes_narrow = true,
});

int64_t FusedProductRows(const TensorType& product, const TensorType& b) {
  // A smaller product is still in the cache when a separate region reads it.
  constexpr int64_t kMinBytes = 64 << 10;
  constexpr int64_t kBlockBytes = 128 << 10;
  constexpr int64_t kRowMultiple = 48;
  const int64_t bytes = BytesOf(product);
  if (product.shape.size() != 2 || !IsFloating(product.dtype) ||
      bytes < kMinBytes)
    return 0;
  if (bytes <= 2 * kBlockBytes) return product.shape[0];
  // Each block of rows reads all of b.
  if (BytesOf(b) > 4 * kBlockBytes) return 0;
  return kBlockBytes / (bytes / product.shape[0]) / kRowMultiple * kRowMultiple;
}

}  // namespace tapeflow::internal
