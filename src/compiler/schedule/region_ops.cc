#include "src/compiler/schedule/region_ops.h"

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
});

constinit const Schema<RowBlocksAttributes> kRowBlocks({
    .name = "RowBlocks",
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,
    .infer = InferFromBody,
    .expand = ReplayBody,
});

}  // namespace tapeflow::internal
