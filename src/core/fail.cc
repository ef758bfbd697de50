#include "src/core/fail.h"

#include <initializer_list>
#include <locale>
#include <sstream>
#include <string>

#include "absl/strings/str_join.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal {

std::ostream& operator<<(std::ostream& out, const Listed& list) {
  return out << '[' << absl::StrJoin(list.values, ", ") << ']';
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
