#include "src/io/tensors/zip_archive.h"

#include <zip.h>

#include <algorithm>
#include <deque>
#include <exception>
#include <iterator>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fork.h"
#include "src/io/bytes.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/tensors/stored_tensor.h"

namespace tapeflow::internal {
namespace {

// The signatures and sizes of the few records that are looked at here.
constexpr std::string_view kZipHeader = "PK\3\4";
constexpr std::string_view kZipEnd = "PK\5\6";
constexpr std::string_view kZip64Locator = "PK\6\7";
constexpr size_t kZipHeaderBytes = 30;
constexpr size_t kZipEndBytes = 22;
constexpr size_t kZip64LocatorBytes = 20;
constexpr size_t kZip64EndBytes = 56;

template <class T>
T ZipField(std::string_view record, size_t offset) {
  return ByteReader(record.substr(offset)).Number<T>();
}

// An archive of libzip's, whose sources of bytes are C++ functions. What they
// throw is kept out of libzip's C frames, and Fail throws it again.
class Libzip {
 public:
  // Carries out a command, as the manual of zip_source_function describes.
  using Source = std::function<int64_t(zip_source_cmd_t, void*, uint64_t)>;

  // `trouble` goes in front of libzip's own messages.
  Libzip(Source source, int flags, const char* trouble) : trouble_(trouble) {
    zip_error_t error;
    zip_error_init(&error);
    const absl::Cleanup release = [&] { zip_error_fini(&error); };
    // libzip 1.7 fills in statics here without a lock. It also calls mktime,
    // whose lock a fork must not copy.
    static constinit Mutex opening;
    const std::lock_guard lock(opening);
    zip_source_t* wrapped = Wrap(std::move(source));
    archive_.reset(zip_open_from_source(wrapped, flags, &error));
    if (archive_ != nullptr) return;
    zip_source_free(wrapped);
    Fail(&error);
  }

  zip_t* get() const { return archive_.get(); }

  // Adds an uncompressed member. It gets no Unix permissions, and the earliest
  // date, so that equal content gives equal files.
  void Add(const std::string& name, Source source) {
    constexpr uint16_t kStartOf1980 = 0x21;
    zip_source_t* wrapped = Wrap(std::move(source));
    const int64_t index = zip_file_add(get(), name.c_str(), wrapped, 0);
    if (index < 0) zip_source_free(wrapped);
    if (index < 0 ||
        zip_set_file_compression(get(), index, ZIP_CM_STORE, 0) != 0 ||
        zip_file_set_dostime(get(), index, 0, kStartOf1980, 0) != 0 ||
        zip_file_set_external_attributes(get(), index, 0, ZIP_OPSYS_DOS, 0) !=
            0)
      Fail();
  }

  // Writes the archive to its source.
  void Close() {
    if (zip_close(get()) != 0) Fail();
    std::ignore = archive_.release();
  }

  [[noreturn]] void Fail(zip_error_t* error = nullptr) const {
    if (thrown_) std::rethrow_exception(thrown_);
    if (error == nullptr) error = zip_get_error(get());
    if (zip_error_code_zip(error) == ZIP_ER_MEMORY) throw std::bad_alloc();
    if (zip_error_code_zip(error) == ZIP_ER_CRC)
      FailMalformed("it is damaged: its checksum does not match");
    FailMalformed(trouble_, zip_error_strerror(error));
  }

 private:
  struct Callback {
    Source source;
    std::exception_ptr& thrown;
  };

  static zip_int64_t Call(void* self, void* data, zip_uint64_t size,
                          zip_source_cmd_t command) noexcept {
    const Callback& callback = *static_cast<Callback*>(self);
    if (command == ZIP_SOURCE_ERROR) {
      const zip_error_t error = {ZIP_ER_INTERNAL, 0, nullptr};
      return zip_error_to_data(&error, data, size);
    }
    try {
      return callback.source(command, data, size);
    } catch (...) {
      callback.thrown = std::current_exception();
      return -1;
    }
  }

  zip_source_t* Wrap(Source source) {
    callbacks_.push_back({std::move(source), thrown_});
    zip_source_t* wrapped =
        zip_source_function_create(Call, &callbacks_.back(), nullptr);
    if (wrapped == nullptr) throw std::bad_alloc();
    return wrapped;
  }

  const char* trouble_;
  std::exception_ptr thrown_;
  std::deque<Callback> callbacks_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_ = {nullptr, zip_discard};
};

int64_t ReportZipSize(void* data, uint64_t size) {
  auto& stat = *static_cast<zip_stat_t*>(data);
  stat.size = size;
  stat.valid |= ZIP_STAT_SIZE;
  return sizeof(stat);
}

uint64_t ZipSeek(uint64_t position, uint64_t end, void* data, uint64_t size) {
  const int64_t target =
      zip_source_seek_compute_offset(position, end, data, size, nullptr);
  if (target < 0) FailMalformed("it is truncated: a record lies past its end");
  return target;
}

// libzip refuses a name that is flagged as UTF-8 and has a control character,
// which earlier releases and Python write. Names are read as bytes anyway.
void ClearUtf8Flags(std::string& directory) {
  constexpr size_t kEntryBytes = 46;
  for (size_t at = 0; at + kEntryBytes <= directory.size() &&
                      directory.compare(at, 4, "PK\1\2") == 0;) {
    directory[at + 9] &= ~0x08;
    // The name, the extra field and the comment follow each entry.
    at += kEntryBytes + ZipField<uint16_t>(directory, at + 28) +
          ZipField<uint16_t>(directory, at + 30) +
          ZipField<uint16_t>(directory, at + 32);
  }
}

// The bytes of an archive, as libzip reads them. It asks for a few at a time,
// so a buffer keeps that from being as many requests to a remote file.
class ZipInput {
 public:
  // Buffers the directory, and gives the comment. That is all that follows the
  // end record, so that damage to its length cannot hide it.
  ZipInput(const ReadableFile& file, std::string& comment) : file_(file) {
    const uint64_t tail_offset =
        file.size() - std::min<uint64_t>(file.size(), kLastBytes);
    const std::string tail =
        ReadString(file, tail_offset, file.size() - tail_offset);
    const size_t at = tail.size() < kZipEndBytes
                          ? std::string::npos
                          : tail.rfind(kZipEnd, tail.size() - kZipEndBytes);
    if (at == std::string::npos)
      FailMalformed(
          "it is truncated: the archive's list of members is missing");
    comment = tail.substr(at + kZipEndBytes);
    CheckRoom("its comment", ZipField<uint16_t>(tail, at + 20), comment.size());

    const size_t locator = at - std::min(at, kZip64LocatorBytes);
    uint64_t directory = ZipField<uint32_t>(tail, at + 16);
    if (tail.compare(locator, kZip64Locator.size(), kZip64Locator) == 0) {
      const auto record = ZipField<uint64_t>(tail, locator + 8);
      const std::string end64 = ReadString(file, record, kZip64EndBytes);
      directory = std::min(record, ZipField<uint64_t>(end64, 48));
    }
    buffer_offset_ = std::min(directory, tail_offset + locator);
    const uint64_t size = tail_offset + at + kZipEndBytes - buffer_offset_;
    CheckLimit("its list of members", size - std::min(size, kEndRecordsBytes),
               kMaxListingBytes);
    buffer_ = ReadString(file, buffer_offset_, size);
    ClearUtf8Flags(buffer_);
    // libzip parses a directory for every end record that it finds in the last
    // bytes. After the longest comment, of zeros, it can find only this one.
    buffer_.append(kMaxZipCommentBytes, '\0');
    size_ = buffer_offset_ + buffer_.size();
  }

  int64_t Answer(zip_source_cmd_t command, void* data, uint64_t size) {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    if (command == ZIP_SOURCE_STAT) return ReportZipSize(data, size_);
    if (command == ZIP_SOURCE_TELL) return position_;
    if (command == ZIP_SOURCE_READ) {
      Read({static_cast<char*>(data), size});
      position_ += size;
      return size;
    }
    if (command == ZIP_SOURCE_SEEK) {
      position_ = ZipSeek(position_, size_, data, size);
      if (!header_offset_) header_offset_ = position_;
    }
    return 0;
  }

  // Call this before libzip opens a member, and CheckHeader after.
  void ExpectHeader() {
    header_offset_.reset();
    std::string().swap(buffer_);
    read_ahead_end_ = 0;
  }

  // No checksum covers a name, so this compares its two copies. libzip would do
  // so only by reading every member's header. Names that differ in length are
  // in different encodings.
  void CheckHeader(const zip_stat_t& stat) {
    if (!header_offset_) return;  // The member is empty.
    const std::string_view name = stat.name;
    const std::string header =
        ReadString(file_, *header_offset_, kZipHeaderBytes + name.size());
    const auto name_size = ZipField<uint16_t>(header, 26);
    if (!header.starts_with(kZipHeader) ||
        (name_size == name.size() && !header.ends_with(name)))
      FailMalformed(
          "the archive is damaged: the member's header does not match the "
          "list");
    if (stat.comp_method == ZIP_CM_STORE) return;
    read_ahead_end_ = *header_offset_ + kZipHeaderBytes + name_size +
                      ZipField<uint16_t>(header, 28) + stat.comp_size;
  }

 private:
  static constexpr uint64_t kLastBytes =
      kZip64LocatorBytes + kZipEndBytes + kMaxZipCommentBytes;
  static constexpr uint64_t kEndRecordsBytes =
      kZip64EndBytes + kZip64LocatorBytes + kZipEndBytes;
  static constexpr uint64_t kReadAheadBytes = 1 << 20;

  void Read(absl::Span<char> into) {
    if (position_ < buffer_offset_ ||
        position_ + into.size() > buffer_offset_ + buffer_.size()) {
      const uint64_t end =
          std::min(read_ahead_end_, position_ + kReadAheadBytes);
      if (position_ + into.size() >= end)
        return FileRange(file_, position_, into.size()).Read("the data", into);
      buffer_ = ReadString(file_, position_, end - position_);
      buffer_offset_ = position_;
    }
    buffer_.copy(into.data(), into.size(), position_ - buffer_offset_);
  }

  const ReadableFile& file_;
  uint64_t size_ = 0;
  uint64_t position_ = 0;
  std::string buffer_;
  uint64_t buffer_offset_ = 0;
  uint64_t read_ahead_end_ = 0;  // Where the deflated member being read ends.
  // libzip does not tell where a header is, but it seeks there first.
  std::optional<uint64_t> header_offset_;
};

struct OpenZip {
  OpenZip(const ReadableFile& file, std::string& comment)
      : input(file, comment),
        zip(std::bind_front(&ZipInput::Answer, &input), ZIP_RDONLY,
            "the archive is damaged: ") {}

  ZipInput input;
  Libzip zip;
};

class ZipMemberStream final : public ByteStream {
 public:
  ZipMemberStream(std::shared_ptr<OpenZip> archive, const zip_stat_t& stat)
      : ByteStream(stat.size), archive_(std::move(archive)) {
    const bool is_encrypted = stat.encryption_method != ZIP_EM_NONE;
    const bool is_stored = stat.comp_method == ZIP_CM_STORE;
    if (is_encrypted || (!is_stored && stat.comp_method != ZIP_CM_DEFLATE)) {
      throw Error(ErrorCode::kUnimplemented,
                  Text("it is ",
                       is_encrypted ? "encrypted"
                                    : Text("compressed by zip method ",
                                           stat.comp_method),
                       "; only stored and deflated members can be loaded"));
    }
    // Deflate needs two bits for a run of 258 bytes.
    constexpr uint64_t kMaxInflation = 1032;
    if (stat.size / (is_stored ? 1 : kMaxInflation) > stat.comp_size)
      FailMalformed(stat.comp_size, " bytes cannot inflate to ", stat.size);
    archive_->input.ExpectHeader();
    member_.reset(zip_fopen_index(archive_->zip.get(), stat.index, 0));
    if (member_ == nullptr) archive_->zip.Fail();
    archive_->input.CheckHeader(stat);
  }

 private:
  void Fill(absl::Span<char> into) override {
    while (!into.empty()) {
      const size_t count = ReadSome(into);
      if (count == 0) FailMalformed("its data is damaged: it ends early");
      into.remove_prefix(count);
    }
    // libzip compares the checksum and the size when it is asked for more.
    if (char extra = 0; left() == 0 && ReadSome({&extra, 1}) != 0)
      FailMalformed("its data is damaged: it is longer than is listed");
  }

  size_t ReadSome(absl::Span<char> into) {
    // libzip 1.7 miscounts what it inflates in a call for 4 GiB or more.
    const int64_t count = zip_fread(member_.get(), into.data(),
                                    std::min<size_t>(into.size(), 1 << 30));
    if (count < 0) archive_->zip.Fail(zip_file_get_error(member_.get()));
    return count;
  }

  std::shared_ptr<OpenZip> archive_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member_ = {nullptr,
                                                               zip_fclose};
};

// What libzip writes, without the members' content.
struct ZipOutput {
  int64_t Answer(zip_source_cmd_t command, void* data, uint64_t size) {
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_WRITABLE;
    if (command == ZIP_SOURCE_STAT) return ReportZipSize(data, 0);
    if (command == ZIP_SOURCE_TELL_WRITE) return position;
    if (command == ZIP_SOURCE_SEEK_WRITE)
      position = ZipSeek(position, INT64_MAX, data, size);
    if (command != ZIP_SOURCE_WRITE) return 0;
    if (!is_in_content) {
      auto& [offset, record] = *std::prev(records.upper_bound(position));
      record.replace(position - offset, size, static_cast<char*>(data), size);
    }
    position += size;
    return size;
  }

  // The source of one member's content.
  int64_t Supply(const NewZipMember& member, zip_source_cmd_t command,
                 void* data, uint64_t size) {
    const Tensor& elements = member.elements;
    const uint64_t element_bytes =
        elements.defined() ? elements.size() * SizeOf(elements.dtype()) : 0;
    const uint64_t content_bytes = member.head.size() + element_bytes;
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_READABLE;
    if (command == ZIP_SOURCE_STAT) return ReportZipSize(data, content_bytes);
    if (command == ZIP_SOURCE_READ) {
      std::string_view& part = head_left.empty() ? elements_left : head_left;
      const size_t count = part.copy(static_cast<char*>(data), size);
      part.remove_prefix(count);
      return count;
    }
    if (command == ZIP_SOURCE_OPEN) {
      // libzip 1.7 would write this number so that it cannot be read.
      if (content_bytes == UINT32_MAX || records.contains(UINT32_MAX)) {
        throw Error(ErrorCode::kUnimplemented,
                    "a member has a size or offset of exactly 2^32 - 1; save "
                    "it as safetensors");
      }
      is_in_content = true;
      head_left = member.head;
      if (element_bytes == 0) return 0;
      dense = cpu::Dense("writing", elements);
      elements_left = {cpu::Host(dense).data(), element_bytes};
    }
    if (command == ZIP_SOURCE_CLOSE) {
      is_in_content = false;
      dense = {};
      records.try_emplace(position);
    }
    return 0;
  }

  std::map<uint64_t, std::string> records = {{0, ""}};  // By their offsets.
  uint64_t position = 0;
  bool is_in_content = false;
  Tensor dense;  // Keeps `elements_left` alive.
  std::string_view head_left;
  std::string_view elements_left;
};

}  // namespace

bool StartsZip(std::string_view start) {
  return start.starts_with(kZipHeader) || start.starts_with(kZipEnd);
}

ZipArchive ListZip(const ReadableFile& file) {
  ZipArchive archive;
  const auto open = std::make_shared<OpenZip>(file, archive.comment);
  const ForkGuard guard;  // For the lock of mktime.
  // Members that shared bytes could fill any amount of memory from a small
  // file.
  uint64_t unclaimed = file.size();
  for (int64_t i = 0; i < zip_get_num_entries(open->zip.get(), 0); ++i) {
    zip_stat_t stat;
    if (zip_stat_index(open->zip.get(), i, ZIP_FL_ENC_RAW, &stat) != 0)
      open->zip.Fail();
    if (stat.comp_size > unclaimed) {
      FailMalformed("the members up to '", stat.name,
                    "' claim more than the archive's ", file.size(), " bytes");
    }
    unclaimed -= stat.comp_size;
    archive.members.push_back({stat.name, stat.crc, [open, stat] {
                                 return std::make_unique<ZipMemberStream>(open,
                                                                          stat);
                               }});
  }
  return archive;
}

ZipWriter::ZipWriter(absl::Span<const NewZipMember> members)
    : members_(members) {
  // libzip writes no archive without members. That is an end record of zeros.
  if (members.empty()) {
    records_.emplace_back(kZipEnd).resize(kZipEndBytes);
    return;
  }
  ZipOutput output;
  const ForkGuard guard;  // For the lock of localtime.
  Libzip zip(std::bind_front(&ZipOutput::Answer, &output), ZIP_TRUNCATE,
             "the archive cannot be written: ");
  for (const NewZipMember& member : members) {
    zip.Add(member.name,
            std::bind_front(&ZipOutput::Supply, &output, std::cref(member)));
  }
  zip.Close();
  for (auto& [offset, record] : output.records)
    records_.push_back(std::move(record));
  CheckLimit("its list of members", records_.back().size(), kMaxListingBytes);
}

uint32_t ZipWriter::checksum(size_t member) const {
  return ZipField<uint32_t>(records_[member], 14);
}

void ZipWriter::Write(FileWriter& file, std::string_view comment) const {
  for (size_t i = 0; i < members_.size(); ++i) {
    file.Append(records_[i]);
    file.Append(members_[i].head);
    if (!members_[i].elements.defined()) continue;
    WithElements(members_[i].elements,
                 [&](std::string_view bytes) { file.Append(bytes); });
  }
  // The last field of the end record is the length of the comment.
  const std::string_view directory = records_.back();
  file.Append(directory.substr(0, directory.size() - sizeof(uint16_t)));
  ByteWriter end;
  end.Number(static_cast<uint16_t>(comment.size()));
  end.Append(comment);
  file.Append(end.bytes());
}

}  // namespace tapeflow::internal
