#include "src/distributed/remote/security.h"

#include <arpa/inet.h>
#include <netinet/in.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include "absl/strings/ascii.h"
#include "src/core/fail.h"

namespace tapeflow::internal::remote {
namespace {

constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 1024;

// Sets `is_loopback`, and gives whether the host is well formed.
bool ClassifyHost(Address& address) {
  const std::string& host = address.host;
  if (host.starts_with('[') && host.ends_with(']')) {
    in6_addr number = {};
    const std::string inner = host.substr(1, host.size() - 2);
    if (inner.find('\0') != std::string::npos ||
        inet_pton(AF_INET6, inner.c_str(), &number) != 1)
      return false;
    address.is_loopback = IN6_IS_ADDR_LOOPBACK(&number);
    return true;
  }
  in_addr number = {};
  address.is_loopback = inet_pton(AF_INET, host.c_str(), &number) == 1 &&
                        ntohl(number.s_addr) >> 24 == IN_LOOPBACKNET;
  return !host.empty() && std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
}

}  // namespace

std::string Address::text() const { return Text(host, ":", port); }

Address ParseAddress(const char* who, std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos) {
    Address address = {.host = std::string(text.substr(0, colon))};
    if (address.host == "localhost") address.host = "127.0.0.1";
    uint16_t port = 0;
    const char* const end = text.data() + text.size();
    const auto [last, fault] = std::from_chars(&text[colon] + 1, end, port);
    address.port = port;
    if (fault == std::errc() && last == end && ClassifyHost(address))
      return address;
  }
  Fail(who, "an address must be host:port, such as 127.0.0.1:7000 or ",
       "[::1]:7000, got '", text, "'");
}

Address CheckedTarget(const char* who, std::string_view text,
                      const ClientOptions& options) {
  Address address = ParseAddress(who, text);
  if (address.port == 0) Fail(who, "'", text, "' needs a port other than 0");
  if (options.token.size() > kLongestToken)
    Fail(who, "a token has at most ", kLongestToken, " bytes");
  if (!address.is_loopback &&
      (options.trusted_certificates.empty() || options.token.empty())) {
    Fail(who, text, " is not loopback, and so needs TLS and a token. Set ",
         "trusted_certificates and token in the ClientOptions");
  }
  return address;
}

Address CheckedListeningAddress(const WorkerOptions& options) {
  Address address = ParseAddress("Worker", options.address);
  const size_t length = options.token.size();
  if (length > 0 && (length < kShortestToken || length > kLongestToken)) {
    Fail("Worker", "a token must have from ", kShortestToken, " to ",
         kLongestToken, " bytes, got ", length);
  }
  if (options.certificate.empty() != options.private_key.empty())
    Fail("Worker", "TLS needs both a certificate and a private key");
  if (!address.is_loopback && (options.certificate.empty() || length == 0)) {
    Fail("Worker", options.address, " is not loopback, and so needs TLS and a ",
         "token. Give it a certificate, a private key and a token");
  }
  return address;
}

bool TokenMatches(std::string_view expected, std::string_view given) {
  if (expected.empty()) return false;
  // It is volatile, so that the compiler cannot stop at the first difference.
  volatile size_t difference = expected.size() ^ given.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(
                                  given[i] ^ expected[i % expected.size()]);
  }
  return difference == 0;
}

std::string ReadCredential(const char* who, const std::string& path) {
  std::ostringstream text;
  if (!(text << std::ifstream(path, std::ios::binary).rdbuf())) {
    FailWith(ErrorCode::kNotFound, who, "'", path,
             "' cannot be read, or is empty");
  }
  return text.str();
}

}  // namespace tapeflow::internal::remote
