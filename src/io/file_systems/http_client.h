// GET requests on libcurl. Built only where there is libcurl.

#ifndef TAPEFLOW_SRC_IO_FILE_SYSTEMS_HTTP_CLIENT_H_
#define TAPEFLOW_SRC_IO_FILE_SYSTEMS_HTTP_CLIENT_H_

#include <curl/curl.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "src/core/fork.h"
#include "tapeflow/base/error.h"
#include "tapeflow/io/file_system.h"

namespace tapeflow::internal {

// The head of a response. A header that is absent is empty.
struct HttpResponse {
  std::string url;  // After redirects.
  bool was_redirected = false;
  int status = 0;
  std::optional<uint64_t> content_length;
  std::string content_range;
  std::string content_encoding;
  std::string etag;
  std::string last_modified;
  std::string date;
  std::string retry_after;
};

// A failure that may pass, such as a dropped connection or a busy server.
class TransientError final : public Error {
 public:
  TransientError(ErrorCode code, const std::string& message,
                 double wait_seconds = 0)
      : Error(code, message), wait_seconds_(wait_seconds) {}

  // How long the server asked to be left alone.
  double wait_seconds() const { return wait_seconds_; }

 private:
  double wait_seconds_;
};

// Keeps its connection between requests. Not thread-safe.
class HttpClient {
 public:
  // Gets the head, and says whether the body is wanted.
  using OnHead = absl::FunctionRef<bool(const HttpResponse&)>;
  using OnBody = absl::FunctionRef<void(std::string_view)>;

  explicit HttpClient(RemoteOptions options);

  // Asks for a `range` such as "0-9", or for the whole file if that is empty,
  // and follows redirects. Either callback may throw. No error quotes a URL.
  void Get(const std::string& url, const std::string& range, OnHead on_head,
           OnBody on_body);

 private:
  RemoteOptions options_;
  std::shared_ptr<CURL> curl_;
  int fork_depth_ = ForkDepth();  // That of the process which made `curl_`.
  bool has_had_answer_ = false;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FILE_SYSTEMS_HTTP_CLIENT_H_
