#include "src/graph/text.h"

#include <bit>
#include <cstddef>
#include <cstdint>

namespace tapeflow::internal {
namespace {

// The length of the UTF-8 character that starts `text`, or 0 if there is none.
size_t CharacterLength(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char c : text.substr(1, length - 1)) {
    const auto byte = static_cast<uint8_t>(c);
    if (std::countl_one(byte) != 1) return 0;
    code = code << 6 | (byte & 0x3FU);
  }
  constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  // XML, and so Graphviz's SVG, has no U+FFFE or U+FFFF.
  const bool valid = code >= kLeast[length] && code <= 0x10FFFF && !surrogate &&
                     code != 0xFFFE && code != 0xFFFF;
  return valid ? length : 0;
}

// The two prefixes go before a byte's hexadecimal digits.
std::string Escaped(std::string_view text, const char* control_prefix,
                    const char* invalid_prefix) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  while (!text.empty()) {
    const size_t length = CharacterLength(text);
    const auto byte = static_cast<uint8_t>(text[0]);
    if (byte == '"' || byte == '\\') {
      out += {'\\', text[0]};
    } else if (byte == '\n') {
      out += "\\n";
    } else if (length == 0 || byte < ' ' || byte == 0x7F) {
      out += length == 0 ? invalid_prefix : control_prefix;
      out += {kDigits[byte >> 4], kDigits[byte & 15]};
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return out;
}

}  // namespace

std::string Printable(std::string_view text) {
  return Escaped(text, "\\x", "\\x");
}

std::string JsonString(std::string_view text) {
  return '"' + Escaped(text, "\\u00", "\\\\x") + '"';
}

std::string DotString(std::string_view lines) {
  // Graphviz refuses very long lines, and a node too wide to lay out.
  constexpr int kMaxColumns = 100;
  std::string out = "\"";
  int column = 0;
  for (const char c : lines) {
    const bool starts_character = std::countl_one(static_cast<uint8_t>(c)) != 1;
    if (starts_character && ++column > kMaxColumns) {
      out += "\\n";
      column = 1;
    }
    if (c == '\n') {
      out += "\\n";
      column = 0;
    } else if (c == '&') {
      out += "&amp;";  // Labels may hold HTML entities.
    } else {
      if (c == '"' || c == '\\') out += '\\';
      out += c;
    }
  }
  return out + '"';
}

}  // namespace tapeflow::internal
