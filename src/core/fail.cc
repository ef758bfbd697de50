#include "src/core/fail.h"

#include <cstdint>
#include <initializer_list>
#include <locale>
#include <sstream>
#include <string>

#include "tapeflow/base/error.h"

namespace tapeflow::internal {

std::ostream& operator<<(std::ostream& out, const Listed& list) {
  const char* separator = "";
  out << '[';
  for (const int64_t value : list.values) {
    out << separator << value;
    separator = ", ";
  }
  return out << ']';
}

std::ostringstream ClassicStream() {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  return out;
}

void MessagePart::PrintString(std::ostream& out, const void* text) {
  out << static_cast<const char*>(text);
}

std::string JoinParts(std::initializer_list<MessagePart> parts) {
  std::ostringstream out = ClassicStream();
  for (const MessagePart& part : parts) part.print(out, part.value);
  return out.str();
}

void ThrowMessage(ErrorCode code, std::initializer_list<MessagePart> parts) {
  throw Error(code, JoinParts(parts));
}

}  // namespace tapeflow::internal
