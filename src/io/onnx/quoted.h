#ifndef TAPEFLOW_SRC_IO_ONNX_QUOTED_H_
#define TAPEFLOW_SRC_IO_ONNX_QUOTED_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "src/graph/text.h"

namespace tapeflow::internal::onnx {

// A name from a file, which may hold any bytes, made fit for a message.
inline std::string Abridged(std::string_view name) {
  constexpr size_t kMaxLength = 200;
  return Printable(name.substr(0, kMaxLength)) +
         (name.size() > kMaxLength ? "..." : "");
}

inline std::string Quoted(std::string_view name) {
  return "'" + Abridged(name) + "'";
}

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_QUOTED_H_
