// Low-rank adaptation: a frozen linear layer's weights W become W + 2 up down,
// and only those two thin matrices are trained.

#ifndef TAPEFLOW_EXAMPLES_LORA_ADAPTER_H_
#define TAPEFLOW_EXAMPLES_LORA_ADAPTER_H_

#include <tapeflow/tapeflow.h>

#include <cstdint>
#include <map>
#include <string>

namespace lora {

using tapeflow::Tensor;

struct LowRank {
  // Its product starts at zero, so the model starts as it was.
  static LowRank New(int64_t inputs, int64_t outputs, int64_t rank);

  // What it adds to the layer's result.
  Tensor operator()(const Tensor& x) const;

  Tensor down;  // [rank, inputs]
  Tensor up;    // [outputs, rank]
  TAPEFLOW_FIELDS(down, up);
};

// By the name of the layer that each adapts.
using Adapter = std::map<std::string, LowRank>;

// Writes a folder that the Python package peft loads too.
void SaveAdapter(const std::string& folder, const Adapter& adapter);
// Assigns what SaveAdapter wrote for an adapter of the same layers and rank.
void LoadAdapter(const std::string& folder, const Adapter& adapter);

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_ADAPTER_H_
