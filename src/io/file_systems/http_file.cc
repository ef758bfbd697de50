#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/file_systems/http_client.h"

namespace tapeflow::internal {
namespace {

constexpr int kWholeFile = 200;
constexpr int kPartOfFile = 206;
constexpr int kRangeNotSatisfiable = 416;

// "Content-Range: bytes first-last/size", where the size may be "*".
struct ContentRange {
  uint64_t first = 0;
  uint64_t last = 0;
  std::optional<uint64_t> size = {};
};

[[noreturn]] void FailBadRange() {
  throw Error(
      ErrorCode::kDataLoss,
      "the server's answer does not match the range that was asked for");
}

[[noreturn]] void FailChanged() {
  throw Error(ErrorCode::kFailedPrecondition,
              "it changed on the server while being read. Load it again");
}

[[noreturn]] void FailDropped() {
  throw TransientError(ErrorCode::kDataLoss,
                       "the server dropped the connection");
}

ContentRange ParseContentRange(std::string_view text) {
  const auto number_after = [&](std::string_view prefix) {
    if (!text.starts_with(prefix)) FailBadRange();
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(
        text.data() + prefix.size(), text.data() + text.size(), number);
    if (error != std::errc()) FailBadRange();
    text.remove_prefix(end - text.data());
    return number;
  };
  ContentRange range = {number_after("bytes "), number_after("-")};
  if (text != "/*") {
    range.size = number_after("/");
    if (!text.empty()) FailBadRange();
  }
  if (range.first > range.last || range.last >= range.size.value_or(UINT64_MAX))
    FailBadRange();
  return range;
}

// Seconds since 1970, or nothing if `text` is no date.
std::optional<time_t> ParseDate(const std::string& text) {
  const time_t time = curl_getdate(text.c_str(), nullptr);
  return time != -1 ? std::optional(time) : std::nullopt;
}

// Retry-After holds a number of seconds or a date.
double SecondsToWait(const HttpResponse& head) {
  uint64_t seconds = 0;
  if (absl::SimpleAtoi(head.retry_after, &seconds))
    return static_cast<double>(seconds);
  const time_t now = ParseDate(head.date).value_or(std::time(nullptr));
  return std::difftime(ParseDate(head.retry_after).value_or(now), now);
}

bool IsBusy(int status) {
  return status == 408 || status == 429 || (status >= 502 && status <= 504);
}

void CheckHasContent(const HttpResponse& head) {
  if (head.status != kWholeFile && head.status != kPartOfFile) {
    const std::string message =
        Text("the server answered with HTTP status ", head.status);
    if (IsBusy(head.status)) {
      throw TransientError(ErrorCode::kFailedPrecondition, message,
                           SecondsToWait(head));
    }
    throw Error(head.status == 404 || head.status == 410
                    ? ErrorCode::kNotFound
                    : ErrorCode::kFailedPrecondition,
                message);
  }
  if (!head.content_encoding.empty() &&
      !absl::EqualsIgnoreCase(head.content_encoding, "identity")) {
    throw Error(ErrorCode::kUnimplemented,
                "the server sends it with a Content-Encoding, though asked for "
                "none");
  }
}

// Whether the file will have another ETag or date after any change. A weak ETag
// says that it may not. Dates count whole seconds, and many servers make the
// ETag from the date, so a change in the second of the last one would not show.
bool ChangesWillShow(const HttpResponse& head) {
  if (absl::StartsWithIgnoreCase(head.etag, "W/")) return false;
  const std::optional<time_t> modified = ParseDate(head.last_modified);
  const std::optional<time_t> now = ParseDate(head.date);
  if (!modified.has_value() || !now.has_value()) return !head.etag.empty();
  return *modified < *now;
}

// The waits between the tries of one request. They double, and are bounded in
// number and in their sum.
class Backoff {
 public:
  explicit Backoff(double most_seconds) : most_seconds_(most_seconds) {}

  // Waits, or throws `error` if the tries are used up.
  void After(const TransientError& error) {
    constexpr int kMaxRetries = 6;
    constexpr double kFirstSeconds = 0.1;
    const double seconds =
        std::max(std::ldexp(kFirstSeconds, retries_), error.wait_seconds());
    waited_ += seconds;
    if (error.wait_seconds() > 0 && waited_ > most_seconds_) {
      throw Error(
          error.code(),
          Text(error.what(), ", and asks for a wait of ", error.wait_seconds(),
               " s, which RemoteOptions::stall_seconds does not allow"));
    }
    if (++retries_ > kMaxRetries || waited_ > most_seconds_)
      throw Error(error.code(), Text(error.what(), ", at try ", retries_));
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  }

 private:
  double most_seconds_;
  double waited_ = 0;
  int retries_ = 0;
};

// Ranges are fetched only from a file whose changes will show. Any other comes
// whole in one answer, since two answers could be of two versions.
class HttpFile final : public ReadableFile {
 public:
  HttpFile(std::string url, const RemoteOptions& options)
      : url_(std::move(url)), options_(options), client_(options) {
    for (Backoff backoff(options_.stall_seconds);;) {
      try {
        Open();
        return;
      } catch (const TransientError& error) {
        backoff.After(error);
      }
    }
  }

  uint64_t size() const override { return size_; }
  std::string version() const override { return version_; }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    // A connection that brought this much is resumed at once, however often.
    constexpr uint64_t kProgress = 1024;
    const std::lock_guard lock(mutex_);
    if (mutex_.was_abandoned()) {
      throw Error(ErrorCode::kFailedPrecondition,
                  "another thread was reading it when this process was forked; "
                  "open it again");
    }
    Range rest = {offset, into};
    Backoff backoff(options_.stall_seconds);
    while (!rest.into.empty() && whole_ == nullptr) {
      const uint64_t before = rest.offset;
      try {
        if (!Fetch(location_, opened_.was_redirected, rest))
          Fetch(url_, /*may_expire=*/false, rest);
      } catch (const TransientError& error) {
        if (rest.offset - before < kProgress) backoff.After(error);
      }
      if (rest.offset - before >= kProgress)
        backoff = Backoff(options_.stall_seconds);
    }
    if (whole_ != nullptr) whole_->Read(offset, into);
  }

 private:
  struct Range {
    uint64_t offset;
    absl::Span<char> into;
  };

  void Open() {
    // Waiting for the date to pass is quicker than downloading this much.
    constexpr uint64_t kLargeFile = uint64_t{16} << 20;
    std::optional<uint64_t> size = Probe();
    if (whole_ == nullptr && size > kLargeFile && !opened_.date.empty() &&
        opened_.last_modified == opened_.date) {
      std::this_thread::sleep_for(std::chrono::seconds(1));
      size = Probe();
    }
    if (whole_ == nullptr && ChangesWillShow(opened_)) {
      if (!size.has_value()) size = SizeFromLastByte();
      if (size.has_value()) {
        size_ = *size;
        location_ = opened_.url;
        version_ =
            Text(opened_.url, "\n", opened_.etag, "\n", opened_.last_modified);
        return;
      }
    }
    if (whole_ == nullptr) Download(size);
    size_ = whole_->size();
  }

  // Asks for one byte, since a signed URL may refuse HEAD. Gives the size if
  // the answer has it, and sets whole_ if that is a download worth taking.
  std::optional<uint64_t> Probe() {
    std::optional<uint64_t> size;
    std::unique_ptr<TemporaryFile> download;
    client_.Get(
        url_, "0-0",
        [&](const HttpResponse& head) {
          opened_ = head;
          if (head.status == kRangeNotSatisfiable) {  // It is empty.
            if (!head.content_range.empty() &&
                !head.content_range.ends_with("/0"))
              FailBadRange();
            download = MakeTemporaryFile();
            return false;
          }
          CheckHasContent(head);
          if (head.status == kPartOfFile) {
            size = ParseContentRange(head.content_range).size;
            // Taking the byte leaves the connection fit for the next request.
            return head.content_length == 1;
          }
          size = head.content_length;
          if (size.has_value() && ChangesWillShow(head)) return false;
          download = StartDownload(size);
          return true;
        },
        [&](std::string_view bytes) {
          if (download != nullptr) Keep(bytes, *download);
        });
    whole_ = std::move(download);
    return size;
  }

  // For a server whose ranges have a size of "*". Nothing if it cannot say.
  std::optional<uint64_t> SizeFromLastByte() {
    std::optional<uint64_t> size;
    client_.Get(
        url_, "-1",
        [&](const HttpResponse& head) {
          if (IsBusy(head.status)) CheckHasContent(head);
          if (!IsAsOpened(head)) return false;
          if (head.status == kWholeFile) size = head.content_length;
          if (head.status == kPartOfFile) {
            // A server that misreads the range sends the first bytes.
            const ContentRange range = ParseContentRange(head.content_range);
            if (range.first == range.last && range.first > 0)
              size = range.last + 1;
          }
          return false;
        },
        [](std::string_view /*bytes*/) {});
    return size;
  }

  // Sets whole_. `size` is what an earlier answer said.
  void Download(std::optional<uint64_t> size) {
    std::unique_ptr<TemporaryFile> download;
    client_.Get(
        url_, "",
        [&](const HttpResponse& head) {
          CheckHasContent(head);
          if (head.status != kWholeFile) FailBadRange();
          if (head.content_length.has_value()) size = head.content_length;
          download = StartDownload(size);
          return true;
        },
        [&](std::string_view bytes) { Keep(bytes, *download); });
    if (size.has_value() && download->size() != *size) FailDropped();
    whole_ = std::move(download);
  }

  bool IsAsOpened(const HttpResponse& head) const {
    return head.etag == opened_.etag &&
           head.last_modified == opened_.last_modified;
  }

  // Takes what arrives off the front of `rest`, or sets whole_ if the server
  // ignores ranges. False if `url` has expired, as a signed one does.
  bool Fetch(const std::string& url, bool may_expire, Range& rest) const {
    bool has_expired = false;
    std::string answered;
    std::unique_ptr<TemporaryFile> download;
    uint64_t promised = 0;
    client_.Get(
        url, Text(rest.offset, "-", rest.offset + rest.into.size() - 1),
        [&](const HttpResponse& head) {
          if (head.status == kRangeNotSatisfiable) FailChanged();
          has_expired =
              may_expire && head.status / 100 == 4 && !IsBusy(head.status);
          if (has_expired) return false;
          CheckHasContent(head);
          if (!IsAsOpened(head)) FailChanged();
          answered = head.url;
          if (head.status == kWholeFile) {
            download = StartDownload(size_);
            return true;
          }
          const ContentRange range = ParseContentRange(head.content_range);
          if (range.size.value_or(size_) != size_) FailChanged();
          promised = range.last - range.first + 1;
          if (range.first != rest.offset || promised > rest.into.size())
            FailBadRange();
          return true;
        },
        [&](std::string_view bytes) {
          if (download != nullptr) return Keep(bytes, *download);
          if (bytes.size() > promised) FailBadRange();
          bytes.copy(rest.into.data(), bytes.size());
          rest.into.remove_prefix(bytes.size());
          rest.offset += bytes.size();
          promised -= bytes.size();
        });
    if (has_expired) return false;
    if (opened_.was_redirected) location_ = answered;
    if (promised > 0) FailDropped();
    if (download != nullptr && download->size() != size_) FailChanged();
    whole_ = std::move(download);
    return true;
  }

  void CheckMayDownload(uint64_t bytes) const {
    if (bytes <= options_.max_download_bytes) return;
    throw Error(ErrorCode::kResourceExhausted,
                Text("the server ignores ranges, or gives no size or no strong "
                     "ETag or date, and the file has more than ",
                     options_.max_download_bytes,
                     " bytes (RemoteOptions::max_download_bytes)"));
  }

  std::unique_ptr<TemporaryFile> StartDownload(
      std::optional<uint64_t> size) const {
    CheckMayDownload(size.value_or(0));
    return MakeTemporaryFile();
  }

  void Keep(std::string_view bytes, TemporaryFile& download) const {
    CheckMayDownload(download.size() + bytes.size());
    download.Append(bytes);
  }

  std::string url_;
  RemoteOptions options_;
  HttpResponse opened_;
  uint64_t size_ = 0;
  std::string version_;  // Empty if it was downloaded on opening.

  mutable RobustMutex mutex_;
  mutable HttpClient client_;
  // Where the redirects led. It is asked for as long as it answers, since url_
  // may lead to another file by now.
  mutable std::string location_;
  // All of the file, once it has been downloaded.
  mutable std::unique_ptr<TemporaryFile> whole_;
};

class HttpFileSystem final : public FileSystem {
 public:
  std::unique_ptr<ReadableFile> Open(const std::string& url) override {
    return std::make_unique<HttpFile>(url, GetRemoteOptions());
  }
};

}  // namespace

std::unique_ptr<FileSystem> MakeHttpFileSystem() {
  return std::make_unique<HttpFileSystem>();
}

}  // namespace tapeflow::internal
