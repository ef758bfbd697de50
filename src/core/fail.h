// Builds error messages. Kept out of the public headers, which so need no
// <sstream>.

#ifndef TAPEFLOW_SRC_CORE_FAIL_H_
#define TAPEFLOW_SRC_CORE_FAIL_H_

#include <cstdint>
#include <locale>
#include <sstream>
#include <string>

#include "absl/types/span.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal {

// Prints as "[2, -1]".
struct Listed {
  absl::Span<const int64_t> values;

  friend std::ostream& operator<<(std::ostream& out, const Listed& list) {
    const char* separator = "";
    out << '[';
    for (const int64_t value : list.values) {
      out << separator << value;
      separator = ", ";
    }
    return out << ']';
  }
};

// A stream that ignores the program's locale, which may group digits.
inline std::ostringstream ClassicStream() {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  return out;
}

template <class... Parts>
std::string Text(const Parts&... parts) {
  std::ostringstream out = ClassicStream();
  (out << ... << parts);
  return out.str();
}

// Throws "op: parts...".
template <class Name, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void FailWith(ErrorCode code,
                                                     const Name& op,
                                                     const Parts&... parts) {
  throw Error(code, Text(op, ": ", parts...));
}

template <class Name, class... Parts>
[[noreturn]] void Fail(const Name& op, const Parts&... parts) {
  FailWith(ErrorCode::kInvalidArgument, op, parts...);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_FAIL_H_
