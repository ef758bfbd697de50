#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_URL_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_URL_H_

#include <string>
#include <string_view>

namespace tapeflow::internal {

// The scheme of "scheme://..." in lower case, and empty for a plain path.
std::string SchemeOf(std::string_view path_or_url);

// What follows "scheme://".
std::string_view AfterScheme(std::string_view url);

// Turns each "%41" into its byte. Any other '%' stands for itself.
std::string PercentDecoded(std::string_view text);

// Escapes the spaces and the bytes past ASCII that follow a URL's host.
std::string WithPathEscaped(std::string_view url);

// For messages: hides a URL's user, password and query, where tokens go.
std::string WithoutSecrets(std::string_view path_or_url);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_URL_H_
