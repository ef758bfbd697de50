#include "src/io/http_file.h"

#include <atomic>
#include <charconv>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "src/core/fail.h"
#include "src/io/http_client.h"
#include "src/io/local_file.h"

namespace tapeflow::internal {
namespace {

constexpr int kWholeFile = 200;
constexpr int kPartOfFile = 206;
constexpr int kRangeNotSatisfiable = 416;

// How often one read goes on from where its connection was dropped.
constexpr int kMaxResumptions = 3;

// "Content-Range: bytes first-last/size".
struct ContentRange {
  uint64_t first = 0;
  uint64_t last = 0;
  uint64_t size = 0;
};

[[noreturn]] void FailBadRange() {
  throw Error(
      ErrorCode::kDataLoss,
      "the server's answer does not match the range that was asked for");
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
  const ContentRange range = {number_after("bytes "), number_after("-"),
                              number_after("/")};
  if (!text.empty() || range.first > range.last || range.last >= range.size)
    FailBadRange();
  return range;
}

void CheckHasContent(const HttpResponse& head) {
  if (head.status != kWholeFile && head.status != kPartOfFile) {
    throw Error(head.status == 404 || head.status == 410
                    ? ErrorCode::kNotFound
                    : ErrorCode::kFailedPrecondition,
                Text("the server answered with HTTP status ", head.status));
  }
  if (!head.content_encoding.empty() &&
      !absl::EqualsIgnoreCase(head.content_encoding, "identity")) {
    throw Error(ErrorCode::kUnimplemented,
                "the server sends it with a Content-Encoding, though asked for "
                "none");
  }
}

// Whether the file will have another ETag or date after any change. Dates count
// whole seconds, and many servers make the ETag from the date, so a change in
// the second of the last one would not show.
bool ChangesWillShow(const HttpResponse& head) {
  if (head.last_modified.empty()) return !head.etag.empty();
  return head.date.empty() ||
         curl_getdate(head.last_modified.c_str(), nullptr) <
             curl_getdate(head.date.c_str(), nullptr);
}

[[noreturn]] void FailChanged() {
  throw Error(ErrorCode::kFailedPrecondition,
              "it changed on the server while being read. Load it again");
}

class HttpFile final : public ReadableFile {
 public:
  // Asks for one byte, since a signed URL may refuse HEAD.
  HttpFile(const std::string& url, const RemoteOptions& options)
      : max_download_bytes_(options.max_download_bytes), client_(options) {
    std::unique_ptr<TemporaryFile> download;
    client_.Get(
        url, 0, 1,
        [&](const HttpResponse& head) {
          opened_ = head;
          if (head.status == kRangeNotSatisfiable) return false;  // Empty.
          CheckHasContent(head);
          if (head.status == kPartOfFile) {
            size_ = ParseContentRange(head.content_range).size;
            // Taking the byte leaves the connection fit for the next request.
            return head.content_length == 1;
          }
          size_ = head.content_length.value_or(0);
          if (!head.content_length.has_value()) download = MakeTemporaryFile();
          return download != nullptr;
        },
        [&](std::string_view bytes) {
          if (download != nullptr) Keep(bytes, *download);
        });
    if (download != nullptr) size_ = download->size();
    whole_ = std::move(download);

    static std::atomic<uint64_t> serial{0};
    version_ = ChangesWillShow(opened_) ? Text(opened_.url, "\n", opened_.etag,
                                               "\n", opened_.last_modified)
                                        : Text("opening ", serial++);
  }

  uint64_t size() const override { return size_; }
  std::string version() const override { return version_; }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    const std::lock_guard lock(mutex_);
    Range rest = {offset, into};
    for (int resumptions = 0; !rest.into.empty() && whole_ == nullptr;) {
      try {
        Fetch(rest);
      } catch (const ConnectionDropped&) {
        if (++resumptions > kMaxResumptions) throw;
      }
    }
    if (whole_ != nullptr) whole_->Read(offset, into);
  }

 private:
  struct Range {
    uint64_t offset;
    absl::Span<char> into;
  };

  // Takes what arrives off the front of `rest`, or sets whole_ if the server
  // ignores ranges. It asks where the redirects led when the file was opened,
  // since they may lead to another file by now.
  void Fetch(Range& rest) const {
    std::unique_ptr<TemporaryFile> download;
    uint64_t promised = 0;
    client_.Get(
        opened_.url, rest.offset, rest.into.size(),
        [&](const HttpResponse& head) {
          if (head.status == kRangeNotSatisfiable) FailChanged();
          CheckHasContent(head);
          if (head.etag != opened_.etag ||
              head.last_modified != opened_.last_modified)
            FailChanged();
          if (head.status == kWholeFile) {
            CheckMayDownload(size_);
            download = MakeTemporaryFile();
            return true;
          }
          const ContentRange range = ParseContentRange(head.content_range);
          if (range.size != size_) FailChanged();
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
    if (promised > 0) {
      throw ConnectionDropped(ErrorCode::kDataLoss,
                              "the server dropped the connection");
    }
    if (download != nullptr && download->size() != size_) FailChanged();
    whole_ = std::move(download);
  }

  void CheckMayDownload(uint64_t bytes) const {
    if (bytes <= max_download_bytes_) return;
    throw Error(ErrorCode::kResourceExhausted,
                Text("the server ignores ranges, and the file has more than ",
                     max_download_bytes_,
                     " bytes (RemoteOptions::max_download_bytes)"));
  }

  void Keep(std::string_view bytes, TemporaryFile& download) const {
    CheckMayDownload(download.size() + bytes.size());
    download.Append(bytes);
  }

  uint64_t max_download_bytes_;
  HttpResponse opened_;
  uint64_t size_ = 0;
  std::string version_;

  mutable std::mutex mutex_;
  mutable HttpClient client_;
  // All of the file, once a server that ignores ranges has sent it.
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
