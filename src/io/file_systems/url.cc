#include "src/io/file_systems/url.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"

namespace tapeflow::internal {
namespace {

constexpr std::string_view kSeparator = "://";

bool IsSchemeCharacter(char c) {
  return absl::ascii_isalnum(c) || c == '+' || c == '-' || c == '.';
}

}  // namespace

std::string SchemeOf(std::string_view path_or_url) {
  const size_t end = path_or_url.find(kSeparator);
  if (end == std::string_view::npos || !absl::ascii_isalpha(path_or_url[0]))
    return {};
  std::string scheme(path_or_url.substr(0, end));
  if (!std::all_of(scheme.begin(), scheme.end(), IsSchemeCharacter)) return {};
  absl::AsciiStrToLower(&scheme);
  return scheme;
}

std::string_view AfterScheme(std::string_view url) {
  return url.substr(url.find(kSeparator) + kSeparator.size());
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool escaped =
        text.size() >= 3 && text[0] == '%' &&
        std::from_chars(&text[1], text.data() + 3, byte, 16).ptr ==
            text.data() + 3;
    decoded += escaped ? static_cast<char>(byte) : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

std::string WithPathEscaped(std::string_view url) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  const size_t path = url.find('/', url.size() - AfterScheme(url).size());
  std::string escaped(url.substr(0, path));
  for (const unsigned char byte : url.substr(escaped.size())) {
    if (byte == ' ' || byte >= 0x80) {
      escaped += {'%', kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      escaped += static_cast<char>(byte);
    }
  }
  return escaped;
}

std::string WithoutSecrets(std::string_view path_or_url) {
  const std::string scheme = SchemeOf(path_or_url);
  if (scheme.empty() || scheme == "file" || scheme == "mem")
    return std::string(path_or_url);
  std::string_view rest = AfterScheme(path_or_url);
  std::string shown = scheme;
  shown += kSeparator;
  // The last '@', since a password may hold an unescaped '/', '?' or '@'.
  const size_t at = rest.rfind('@');
  if (at != std::string_view::npos) {
    // Then the '@' may as well be within a query, which goes on after it.
    if (rest.find('?') < at) return shown += "***";
    shown += "***";
    rest.remove_prefix(at);
  }
  const size_t query = rest.find('?');
  shown += rest.substr(0, query);
  if (query != std::string_view::npos) shown += "?***";
  return shown;
}

}  // namespace tapeflow::internal
