// The file of a saved function, which docs/saving.md lays out. Every later
// release must read these numbers as they are here.

#ifndef TAPEFLOW_SRC_IO_FUNCTIONS_FUNCTION_FILE_H_
#define TAPEFLOW_SRC_IO_FUNCTIONS_FUNCTION_FILE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "src/core/fail.h"
#include "src/graph/graph.h"
#include "src/io/file_systems/file_system.h"

namespace tapeflow::internal {

inline constexpr uint32_t kFunctionFileVersion = 1;

// How deep bodies and rules may lie within each other.
inline constexpr int kMaxNesting = 64;
// How many custom rules are saved within each other. A pullback that calls its
// own function has no last one.
inline constexpr int kMaxRuleNesting = 6;

// What a loaded rule that lay past kMaxRuleNesting throws.
class RuleNotSaved final : public Error {
 public:
  using Error::Error;
};

// A composite without effects is saved as its expansion, and so is free to
// change between releases.
inline bool IsSavedByName(const OpDef& op) {
  return op.expand == nullptr || op.num_variables > 0;
}

// The payload within the magic, the version, the length and the checksum.
void WriteFunctionFile(const std::string& path, std::string_view payload);
std::string ReadFunctionFile(const std::string& path);

struct DecodedFunction {
  Graph graph;
  std::vector<Tensor> variables;
};

std::string EncodeFunction(const Graph& graph);
// Trusts nothing in `payload`, and runs no kernel.
DecodedFunction DecodeFunction(std::string_view payload);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FUNCTIONS_FUNCTION_FILE_H_
