// The static C functions that exported code calls.

#ifndef TAPEFLOW_SRC_BACKENDS_C99_HELPERS_H_
#define TAPEFLOW_SRC_BACKENDS_C99_HELPERS_H_

#include <optional>
#include <string_view>

#include "tapeflow/core/dtype.h"

namespace tapeflow::internal::c99 {

// In the text of a helper, $T is the element type, $U an unsigned type to wrap
// in, and $f the suffix of libm's functions and of literals. @Name is another
// helper for the same dtype, and #Name one for float64.
struct Helper {
  enum Kinds : uint8_t { kFloating, kInteger, kBoth };

  const char* name;
  Kinds kinds;
  // An expression, or a new line and then statements.
  const char* body;
  // By default, those of the elementwise op of the same name.
  const char* parameters = nullptr;
  const char* result = "$T";
};

// An elementwise op's has the op's name, and may come from its signature.
std::optional<Helper> FindHelper(std::string_view name, DType dtype);

}  // namespace tapeflow::internal::c99

#endif  // TAPEFLOW_SRC_BACKENDS_C99_HELPERS_H_
