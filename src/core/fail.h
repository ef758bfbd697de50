// Builds error messages. Kept out of the public headers, which so need no
// <sstream>.

#ifndef TAPEFLOW_SRC_CORE_FAIL_H_
#define TAPEFLOW_SRC_CORE_FAIL_H_

#include <cstdint>
#include <initializer_list>
#include <sstream>
#include <string>

#include "absl/types/span.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal {

// Prints as "[2, -1]".
struct Listed {
  absl::Span<const int64_t> values;

  friend std::ostream& operator<<(std::ostream& out, const Listed& list);
};

// A stream that ignores the program's locale, which may group digits.
std::ostringstream ClassicStream();

// A reference to anything that a stream can print. It erases the type, so that
// the code that formats is compiled once, and not for each message.
struct MessagePart {
  template <class T>
  explicit MessagePart(const T& part)
      : value(&part), print([](std::ostream& out, const void* erased) {
          out << *static_cast<const T*>(erased);
        }) {}
  explicit MessagePart(const char* text) : value(text), print(PrintString) {}

  static void PrintString(std::ostream& out, const void* text);

  const void* value;
  void (*print)(std::ostream& out, const void* value);
};

std::string JoinParts(std::initializer_list<MessagePart> parts);
[[noreturn, gnu::cold]] void ThrowMessage(
    ErrorCode code, std::initializer_list<MessagePart> parts);

template <class... Parts>
std::string Text(const Parts&... parts) {
  return JoinParts({MessagePart(parts)...});
}

// Throws "op: parts...". It is not inlined, to keep its callers' frames small.
template <class Name, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void FailWith(ErrorCode code,
                                                     const Name& op,
                                                     const Parts&... parts) {
  ThrowMessage(code,
               {MessagePart(op), MessagePart(": "), MessagePart(parts)...});
}

template <class Name, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void Fail(const Name& op,
                                                 const Parts&... parts) {
  ThrowMessage(ErrorCode::kInvalidArgument,
               {MessagePart(op), MessagePart(": "), MessagePart(parts)...});
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_FAIL_H_
