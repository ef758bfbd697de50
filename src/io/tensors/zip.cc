#include "src/io/tensors/zip.h"

#include <zlib.h>

#include <algorithm>
#include <new>
#include <utility>

#include "src/io/checksum.h"

namespace tapeflow::internal {
namespace {

// What each kind of record starts with, and the size of its fixed part.
constexpr std::string_view kLocal = "PK\3\4";
constexpr std::string_view kEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kLocator = "PK\6\7";
constexpr size_t kLocalBytes = 30;
constexpr size_t kEndBytes = 22;
constexpr size_t kEnd64Bytes = 56;
constexpr size_t kLocatorBytes = 20;

// A field with this value has its real one in the extra field kZip64.
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;
constexpr uint16_t kZip64 = 1;
constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kEncryptedFlag = 1;
constexpr uint16_t kUtf8Flag = 1 << 11;
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
// Deflate needs two bits for a run of 258 bytes.
constexpr uint64_t kMaxInflation = 1032;
constexpr size_t kZipPieceBytes = size_t{1} << 20;

void ExpectRecord(ByteReader& reader, std::string_view signature) {
  if (reader.Take(signature.size()) != signature)
    FailMalformed("the archive is damaged: a record is not where it is listed");
}

std::string ReadAt(const ReadableFile& file, uint64_t offset, uint64_t size) {
  return FileRange(file, offset, size).Take("a record", size);
}

struct Directory {
  uint64_t size;
  uint64_t offset;
};

Directory FollowLocator(const ReadableFile& file, ByteReader locator) {
  locator.Take(8);
  const std::string record =
      ReadAt(file, locator.Number<uint64_t>(), kEnd64Bytes);
  ByteReader end(record);
  ExpectRecord(end, kEnd64);
  end.Take(36);
  return {end.Number<uint64_t>(), end.Number<uint64_t>()};
}

// The comment is all that follows the last record, so that damage to its length
// cannot hide it.
Directory FindDirectory(const ReadableFile& file, std::string& comment) {
  const uint64_t size = std::min<uint64_t>(
      file.size(), kLocatorBytes + kEndBytes + kMaxZipCommentBytes);
  const std::string bytes = ReadAt(file, file.size() - size, size);
  const std::string_view tail = bytes;
  const size_t at = size < kEndBytes ? std::string_view::npos
                                     : tail.rfind(kEnd, size - kEndBytes);
  if (at == std::string_view::npos)
    FailMalformed("it is truncated: the archive's list of members is missing");
  comment = tail.substr(at + kEndBytes);
  CheckRoom("its comment",
            ByteReader(tail.substr(at + kEndBytes - 2)).Number<uint16_t>(),
            comment.size());
  if (at >= kLocatorBytes &&
      tail.substr(at - kLocatorBytes).starts_with(kLocator))
    return FollowLocator(file, ByteReader(tail.substr(at - kLocatorBytes)));
  ByteReader end(tail.substr(at + 12));
  return {end.Number<uint32_t>(), end.Number<uint32_t>()};
}

void ReadExtraFields(ByteReader extra, ZipMember& member) {
  while (extra.size() >= 4) {
    const auto kind = extra.Number<uint16_t>();
    ByteReader field(extra.Take(extra.Number<uint16_t>()));
    if (kind != kZip64) continue;
    for (uint64_t* value :
         {&member.size, &member.packed_size, &member.offset}) {
      if (*value == kSeeZip64) *value = field.Number<uint64_t>();
    }
  }
}

ZipMember ReadEntry(ByteReader& directory) {
  ZipMember member;
  ExpectRecord(directory, kEntry);
  directory.Take(4);  // Versions.
  member.flags = directory.Number<uint16_t>();
  member.method = directory.Number<uint16_t>();
  directory.Take(4);  // Time and date.
  member.checksum = directory.Number<uint32_t>();
  member.packed_size = directory.Number<uint32_t>();
  member.size = directory.Number<uint32_t>();
  const auto name_size = directory.Number<uint16_t>();
  const auto extra_size = directory.Number<uint16_t>();
  const auto comment_size = directory.Number<uint16_t>();
  directory.Take(8);  // Disk and attributes.
  member.offset = directory.Number<uint32_t>();
  member.name = directory.Take(name_size);
  ReadExtraFields(ByteReader(directory.Take(extra_size)), member);
  directory.Take(comment_size);
  return member;
}

class Inflater final : public ByteStream {
 public:
  Inflater(FileRange packed, uint64_t size)
      : ByteStream(size), packed_(std::move(packed)) {
    if (size / kMaxInflation > packed_.left())
      FailMalformed(packed_.left(), " bytes cannot inflate to ", size);
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() override { inflateEnd(&stream_); }

 private:
  // In pieces, since zlib counts in 32 bits.
  void Fill(absl::Span<char> into) override {
    for (size_t done = 0; done < into.size(); done += kZipPieceBytes)
      Inflate(into.subspan(done, kZipPieceBytes));
  }

  void Inflate(absl::Span<char> into) {
    stream_.next_out = reinterpret_cast<Bytef*>(into.data());
    stream_.avail_out = static_cast<uInt>(into.size());
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) {
        input_ = packed_.Take(
            "the data", std::min<uint64_t>(packed_.left(), kZipPieceBytes));
        stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
        stream_.avail_in = static_cast<uInt>(input_.size());
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_MEM_ERROR) throw std::bad_alloc();
      if (status == Z_OK || (status == Z_STREAM_END && stream_.avail_out == 0))
        continue;
      FailMalformed("its compressed data is damaged: ",
                    stream_.msg != nullptr ? stream_.msg : "it ends early");
    }
  }

  FileRange packed_;
  std::string input_;
  z_stream stream_ = {};
};

// The fields that a local header and an entry of the directory share. The date
// is the earliest, so that equal content gives equal files.
void WriteSharedFields(ByteWriter& out, std::string_view name,
                       uint32_t checksum, size_t extra_size) {
  constexpr uint32_t kStartOf1980 = 0x21 << 16;
  out.Number(kZip64Version);
  out.Number(kUtf8Flag);
  out.Number(kStored);
  out.Number(kStartOf1980);
  out.Number(checksum);
  out.Number(kSeeZip64);
  out.Number(kSeeZip64);
  out.Number(static_cast<uint16_t>(name.size()));
  out.Number(static_cast<uint16_t>(extra_size));
}

std::string Zip64Field(std::initializer_list<uint64_t> values) {
  ByteWriter field;
  field.Number(kZip64);
  field.Number(static_cast<uint16_t>(8 * values.size()));
  for (const uint64_t value : values) field.Number(value);
  return std::move(field).bytes();
}

}  // namespace

bool StartsZip(std::string_view start) {
  return start.starts_with(kLocal) || start.starts_with(kEnd);
}

ZipArchive ListZip(const ReadableFile& file) {
  ZipArchive archive;
  const Directory place = FindDirectory(file, archive.comment);
  CheckLimit("its list of members", place.size, kMaxListingBytes);
  const std::string bytes = ReadAt(file, place.offset, place.size);
  ByteReader directory(bytes);
  // Members that shared bytes could fill any amount of memory from a small
  // file.
  uint64_t unclaimed = file.size();
  while (directory.size() > 0) {
    const ZipMember& member =
        archive.members.emplace_back(ReadEntry(directory));
    if (member.packed_size > unclaimed) {
      FailMalformed("the members up to '", member.name,
                    "' claim more than the archive's ", file.size(), " bytes");
    }
    unclaimed -= member.packed_size;
  }
  return archive;
}

std::unique_ptr<ByteStream> OpenZipMember(const ReadableFile& file,
                                          const ZipMember& member) {
  const bool is_encrypted = (member.flags & kEncryptedFlag) != 0;
  if (is_encrypted ||
      (member.method != kStored && member.method != kDeflated)) {
    throw Error(
        ErrorCode::kUnimplemented,
        Text("it is ",
             is_encrypted ? "encrypted"
                          : Text("compressed by zip method ", member.method),
             "; only stored and deflated members can be loaded"));
  }
  const std::string record =
      ReadAt(file, member.offset, kLocalBytes + member.name.size());
  ByteReader header(record);
  ExpectRecord(header, kLocal);
  header.Take(22);  // The directory repeats these fields.
  const auto name_size = header.Number<uint16_t>();
  const auto extra_size = header.Number<uint16_t>();
  // No checksum covers the name.
  if (name_size != member.name.size() || header.Take(name_size) != member.name)
    FailMalformed(
        "the archive is damaged: it lists the member by another name");
  const FileRange packed(file,
                         member.offset + kLocalBytes + name_size + extra_size,
                         member.packed_size);
  if (member.method == kDeflated) {
    return WithChecksum(std::make_unique<Inflater>(packed, member.size),
                        member.checksum);
  }
  return WithChecksum(std::make_unique<FileRange>(packed), member.checksum);
}

uint32_t ZipWriter::Add(std::string_view name,
                        std::initializer_list<std::string_view> parts) {
  uint64_t size = 0;
  uint32_t checksum = 0;
  for (const std::string_view part : parts) {
    size += part.size();
    checksum = Crc32(part, checksum);
  }
  const std::string sizes = Zip64Field({size, size});
  ByteWriter header;
  header.Append(kLocal);
  WriteSharedFields(header, name, checksum, sizes.size());
  header.Append(name);
  header.Append(sizes);
  file_.Append(header.bytes());
  for (const std::string_view part : parts) file_.Append(part);

  const std::string sizes_and_offset = Zip64Field({size, size, offset_});
  directory_.Append(kEntry);
  directory_.Number(kZip64Version);
  WriteSharedFields(directory_, name, checksum, sizes_and_offset.size());
  directory_.Extend(10);  // No comment, disk or attributes.
  directory_.Number(kSeeZip64);
  directory_.Append(name);
  directory_.Append(sizes_and_offset);
  offset_ += header.bytes().size() + size;
  ++count_;
  return checksum;
}

void ZipWriter::Finish(std::string_view comment) {
  const uint64_t size = directory_.bytes().size();
  CheckLimit("its list of members", size, kMaxListingBytes);
  file_.Append(directory_.bytes());
  ByteWriter end;
  // An empty archive is known by starting with the plain end record.
  if (count_ > 0) {
    end.Append(kEnd64);
    end.Number<uint64_t>(kEnd64Bytes - 12);
    end.Number(kZip64Version);
    end.Number(kZip64Version);
    end.Extend(8);  // Disk 0.
    for (const uint64_t value : {count_, count_, size, offset_})
      end.Number(value);
    end.Append(kLocator);
    end.Extend(4);  // Disk 0,
    end.Number(offset_ + size);
    end.Number<uint32_t>(1);  // of 1.
  }
  const auto short_count =
      static_cast<uint16_t>(std::min<uint64_t>(count_, 0xFFFF));
  end.Append(kEnd);
  end.Extend(4);  // Disk 0.
  end.Number(short_count);
  end.Number(short_count);
  end.Number(static_cast<uint32_t>(size));
  end.Number(static_cast<uint32_t>(std::min<uint64_t>(offset_, kSeeZip64)));
  end.Number(static_cast<uint16_t>(comment.size()));
  end.Append(comment);
  file_.Append(end.bytes());
}

}  // namespace tapeflow::internal
