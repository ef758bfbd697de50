#include "src/io/file_systems/http_client.h"

#include <arpa/inet.h>

#include <chrono>
#include <exception>
#include <new>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "src/core/fail.h"
#include "src/io/file_systems/url.h"

namespace tapeflow::internal {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxRedirects = 10;
// A transfer has stalled if it gets fewer bytes than this within
// RemoteOptions::stall_seconds. So a trickle counts as a stall.
constexpr curl_off_t kLeastProgress = 1024;

class Url {
 public:
  explicit Url(const std::string& text) : url_(curl_url(), curl_url_cleanup) {
    if (url_ == nullptr) throw std::bad_alloc();
    if (curl_url_set(url_.get(), CURLUPART_URL, WithPathEscaped(text).c_str(),
                     0) != CURLUE_OK)
      throw Error(ErrorCode::kInvalidArgument, "it is not a valid URL");
  }

  // Empty if the URL lacks it.
  std::string Part(CURLUPart part, unsigned flags = 0) const {
    char* text = nullptr;
    curl_url_get(url_.get(), part, &text, flags);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return text != nullptr ? text : "";
  }

  bool IsLoopback() const {
    const std::string host = absl::AsciiStrToLower(Part(CURLUPART_HOST));
    in_addr address = {};
    if (inet_pton(AF_INET, host.c_str(), &address) == 1)
      return ntohl(address.s_addr) >> 24 == 127;
    return host == "localhost" || host == "[::1]";
  }

  // Credentials go along only to the same scheme, host and port.
  Url RedirectedTo(const std::string& location) const {
    const std::string scheme = SchemeOf(location);
    if (scheme != "https" && scheme != "http") {
      throw Error(ErrorCode::kFailedPrecondition,
                  "the server redirects to a URL that is not http or https");
    }
    if (scheme == "http" && Part(CURLUPART_SCHEME) == "https") {
      throw Error(ErrorCode::kFailedPrecondition,
                  "the server redirects from https to http");
    }
    Url next(location);
    if (next.Origin() != Origin() || !next.Part(CURLUPART_USER).empty())
      return next;
    for (const CURLUPart part : {CURLUPART_USER, CURLUPART_PASSWORD}) {
      const std::string value = Part(part);
      if (!value.empty()) curl_url_set(next.url_.get(), part, value.c_str(), 0);
    }
    return next;
  }

 private:
  std::string Origin() const {
    return Text(Part(CURLUPART_SCHEME), " ", Part(CURLUPART_HOST), " ",
                Part(CURLUPART_PORT, CURLU_DEFAULT_PORT));
  }

  std::unique_ptr<CURLU, void (*)(CURLU*)> url_;
};

// One request and its response. libcurl calls the static functions, which no
// exception may leave.
class Transfer {
 public:
  Transfer(CURL* curl, double stall_seconds, bool has_had_answer,
           HttpClient::OnHead on_head, HttpClient::OnBody on_body)
      : curl_(curl),
        stall_(stall_seconds),
        has_had_answer_(has_had_answer),
        on_head_(on_head),
        on_body_(on_body) {}

  // Gives the target of a redirect, or else nothing.
  std::optional<std::string> Run(const std::string& url) {
    curl_easy_setopt(curl_, CURLOPT_URL, url.c_str());
    curl_easy_setopt(curl_, CURLOPT_HEADERFUNCTION,
                     &Receive<&Transfer::TakeHeader>);
    curl_easy_setopt(curl_, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION,
                     &Receive<&Transfer::TakeBody>);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl_, CURLOPT_XFERINFOFUNCTION, &WatchProgress);
    curl_easy_setopt(curl_, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 0L);
    const CURLcode code = curl_easy_perform(curl_);
    // Closing a connection later may report progress, and this is gone by then.
    curl_easy_setopt(curl_, CURLOPT_NOPROGRESS, 1L);

    if (thrown_ != nullptr) std::rethrow_exception(thrown_);
    if (declined_) return std::nullopt;
    if (code != CURLE_OK) FailFor(code);
    if (!IsRedirect()) {
      if (!head_given_) GiveHead();
      return std::nullopt;
    }
    const char* location = nullptr;
    curl_easy_getinfo(curl_, CURLINFO_REDIRECT_URL, &location);
    return location != nullptr ? location : "";
  }

 private:
  template <bool (Transfer::*take)(std::string_view)>
  static size_t Receive(char* data, size_t /*one*/, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      return (transfer.*take)({data, size}) ? size : 0;
    } catch (...) {
      transfer.thrown_ = std::current_exception();
      return 0;
    }
  }

  static int WatchProgress(void* self, curl_off_t /*total*/,
                           curl_off_t received, curl_off_t /*to_send*/,
                           curl_off_t /*sent*/) {
    auto& transfer = *static_cast<Transfer*>(self);
    // An endless body that is thrown away is no progress.
    if (!transfer.IsRedirect() &&
        received >= transfer.received_ + kLeastProgress) {
      transfer.received_ = received;
      transfer.last_progress_ = Clock::now();
    }
    return Clock::now() - transfer.last_progress_ > transfer.stall_ ? 1 : 0;
  }

  bool IsRedirect() const { return head_.status / 100 == 3; }

  bool TakeHeader(std::string_view line) {
    if (head_given_) return true;  // It is a trailer.
    if (line.starts_with("HTTP/")) {
      long status = 0;
      curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &status);
      head_ = {};
      head_.status = static_cast<int>(status);
      return true;
    }
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) return true;
    std::string name(line.substr(0, colon));
    std::string value(line.substr(colon + 1));
    absl::AsciiStrToLower(&name);
    absl::StripAsciiWhitespace(&value);
    uint64_t length = 0;
    if (name == "content-length" && absl::SimpleAtoi(value, &length))
      head_.content_length = length;
    if (name == "content-range") head_.content_range = value;
    if (name == "content-encoding") head_.content_encoding = value;
    if (name == "etag") head_.etag = value;
    if (name == "last-modified") head_.last_modified = value;
    if (name == "date") head_.date = value;
    if (name == "retry-after") head_.retry_after = value;
    return true;
  }

  void GiveHead() {
    head_given_ = true;
    declined_ = !on_head_(head_);
  }

  bool TakeBody(std::string_view bytes) {
    if (IsRedirect()) return true;
    if (!head_given_) GiveHead();
    if (!declined_) on_body_(bytes);
    return !declined_;
  }

  // libcurl's longer messages may quote the URL, so these use the short ones.
  [[noreturn]] void FailFor(CURLcode code) const {
    switch (code) {
      case CURLE_ABORTED_BY_CALLBACK:
        throw Error(ErrorCode::kFailedPrecondition,
                    Text("timed out: the server stalled for ", stall_.count(),
                         " s (RemoteOptions::stall_seconds)"));
      case CURLE_PARTIAL_FILE:
      case CURLE_GOT_NOTHING:
      case CURLE_RECV_ERROR:
      case CURLE_SEND_ERROR:
      case CURLE_HTTP2:
      case CURLE_HTTP2_STREAM:
        throw TransientError(ErrorCode::kDataLoss,
                             Text("the server dropped the connection: ",
                                  curl_easy_strerror(code)));
      case CURLE_COULDNT_CONNECT:
      case CURLE_SSL_CONNECT_ERROR:
        // A server that has answered before may be restarting.
        if (has_had_answer_) {
          throw TransientError(
              ErrorCode::kFailedPrecondition,
              Text("the request failed: ", curl_easy_strerror(code)));
        }
        [[fallthrough]];
      default:
        FailWith(ErrorCode::kFailedPrecondition, "the request failed",
                 curl_easy_strerror(code));
    }
  }

  CURL* curl_;
  std::chrono::duration<double> stall_;
  bool has_had_answer_;
  HttpClient::OnHead on_head_;
  HttpClient::OnBody on_body_;
  HttpResponse head_;
  bool head_given_ = false;
  bool declined_ = false;
  std::exception_ptr thrown_;
  curl_off_t received_ = 0;
  Clock::time_point last_progress_ = Clock::now();
};

// A forked child leaks the handle: closing it would end its parent's
// connection.
std::shared_ptr<CURL> NewHandle() {
  const CURLcode started =
      Singleton([] { return curl_global_init(CURL_GLOBAL_DEFAULT); });
  CURL* const curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr)
    throw Error(ErrorCode::kResourceExhausted, "cannot start libcurl");
  return {curl, [depth = ForkDepth()](CURL* handle) {
            if (depth == ForkDepth()) curl_easy_cleanup(handle);
          }};
}

}  // namespace

HttpClient::HttpClient(RemoteOptions options)
    : options_(std::move(options)), curl_(NewHandle()) {}

void HttpClient::Get(const std::string& url, const std::string& range,
                     OnHead on_head, OnBody on_body) {
  // Two processes on one connection would get each other's answers.
  if (fork_depth_ != ForkDepth()) {
    curl_ = NewHandle();
    fork_depth_ = ForkDepth();
  }
  CURL* const curl = curl_.get();
  Url target(url);
  // libcurl could follow redirects, but not choose a proxy for each or refuse
  // http only after https.
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "tapeflow");
    if (!range.empty()) curl_easy_setopt(curl, CURLOPT_RANGE, range.c_str());
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L * 1024);
    if (target.IsLoopback()) curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (!options_.ca_file.empty()) {
      curl_easy_setopt(curl, CURLOPT_CAINFO, options_.ca_file.c_str());
      // libcurl would trust the system's folder of authorities as well.
      curl_easy_setopt(curl, CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    }
    const std::string asked = target.Part(CURLUPART_URL);
    const auto give_head = [&](HttpResponse head) {
      has_had_answer_ = true;
      head.url = asked;
      head.was_redirected = redirects > 0;
      return on_head(head);
    };
    const std::optional<std::string> location =
        Transfer(curl, options_.stall_seconds, has_had_answer_, give_head,
                 on_body)
            .Run(asked);
    if (!location.has_value()) return;
    target = target.RedirectedTo(*location);
  }
  throw Error(ErrorCode::kFailedPrecondition,
              Text("the server redirects more than ", kMaxRedirects, " times"));
}

}  // namespace tapeflow::internal
