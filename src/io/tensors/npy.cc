// NumPy's formats, .npy and .npz.

#include <algorithm>
#include <charconv>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "src/io/tensors/tensor_formats.h"
#include "src/io/tensors/zip_archive.h"

namespace tapeflow::internal {
namespace {

constexpr uint64_t kMaxHeaderBytes = 1'000'000;
constexpr std::string_view kSuffix = ".npy";
// This member holds the metadata if that is too long for the archive's comment.
// The comment is then the member's name.
constexpr std::string_view kMetadataMember = "tapeflow.json";

[[noreturn]] void FailUnsupported(std::string_view content) {
  RefuseTensors("it holds ", content,
                "; only bools, integers and real numbers of up to 64 bits "
                "can be loaded");
}

// `descr` is a byte order, a kind and a size, as in "<f4".
void SetEncoding(std::string_view descr, StoredTensor& stored) {
  std::string_view name = descr;
  stored.big_endian = name.starts_with('>');
  if (name.find_first_of("<>|=") == 0) name.remove_prefix(1);
  if (name.empty()) FailMalformed("its header names no type");
  const absl::Span<const Encoding> all = Encodings();
  const auto* found = std::ranges::find(all, name, &Encoding::numpy_name);
  if (found != all.end()) {
    stored.encoding = found;
    return;
  }
  switch (name[0]) {
    case 'O':
      FailUnsupported("pickled objects");
    case 'U':
    case 'S':
      FailUnsupported("text");
    case 'V':
      FailUnsupported("records");
    case 'c':
      FailUnsupported("complex numbers of extended precision");
    case 'M':
    case 'm':
      FailUnsupported("dates or durations");
    default:
      FailUnsupported(Text("elements of type '", descr, "'"));
  }
}

// The header is a Python literal:
//   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : left_(text) {}

  StoredTensor Parse() {
    StoredTensor stored;
    std::set<std::string_view> keys;
    Expect("{");
    List("}", [&] {
      const std::string_view key = Quoted();
      if (!keys.insert(key).second)
        FailMalformed("its header has the key '", key, "' twice");
      Expect(":");
      Value(key, stored);
    });
    if (keys.size() != 3)
      FailMalformed("its header lacks 'descr', 'fortran_order' or 'shape'");
    SkipSpace();
    if (!left_.empty()) FailExpecting("the end");
    return stored;
  }

 private:
  void Value(std::string_view key, StoredTensor& stored) {
    if (key == "descr") {
      if (Accept("[")) FailUnsupported("records");
      SetEncoding(Quoted(), stored);
    } else if (key == "fortran_order") {
      stored.column_major = Accept("True");
      if (!stored.column_major && !Accept("False"))
        FailExpecting("True or False");
    } else if (key == "shape") {
      Dims dims;
      Expect("(");
      List(")", [&] { dims.push_back(Size()); });
      stored.shape = Shape(dims, "its header");
    } else {
      FailMalformed("its header has the unknown key '", key, "'");
    }
  }

  // Items between commas. A comma may follow the last.
  void List(std::string_view close, absl::FunctionRef<void()> item) {
    while (!Accept(close)) {
      item();
      if (!Accept(",")) return Expect(close);
    }
  }

  std::string_view Quoted() {
    const bool is_single = Accept("'");
    if (!is_single && !Accept("\"")) FailExpecting("a string");
    const size_t end = left_.find(is_single ? '\'' : '"');
    if (end == std::string_view::npos) FailExpecting("a closing quote");
    const std::string_view text = left_.substr(0, end);
    left_.remove_prefix(end + 1);
    return text;
  }

  int64_t Size() {
    int64_t size = 0;
    const auto [end, error] =
        std::from_chars(left_.data(), left_.data() + left_.size(), size);
    if (error != std::errc() || size < 0)
      FailExpecting("a size from 0 to 2^63 - 1");
    left_.remove_prefix(end - left_.data());
    Accept("L");  // As Python 2 wrote it.
    return size;
  }

  void SkipSpace() {
    left_.remove_prefix(
        std::min(left_.find_first_not_of(" \t\r\n"), left_.size()));
  }

  bool Accept(std::string_view token) {
    SkipSpace();
    if (!left_.starts_with(token)) return false;
    left_.remove_prefix(token.size());
    return true;
  }

  void Expect(std::string_view token) {
    if (!Accept(token)) FailExpecting(Text("'", token, "'"));
  }

  [[noreturn]] void FailExpecting(std::string_view what) const {
    FailMalformed("its header is damaged: expected ", what, " at \"",
                  left_.substr(0, 24), "\"");
  }

  std::string_view left_;
};

// Version 1.0, padded so that the elements start at a multiple of 64 bytes.
std::string NpyHeaderFor(const std::string& name, const TensorType& type) {
  const DTypeInfo& dtype = InfoOf(type.dtype);
  if (*dtype.npy == '\0') {
    RefuseTensors("NumPy has no type for '", name, "', which is ", type,
                  "; save it in a .safetensors file, or cast it to float32");
  }
  std::string text = Text("{'descr': '", dtype.size == 1 ? '|' : '<', dtype.npy,
                          "', 'fortran_order': False, 'shape': (");
  // A stream would group the digits as the global locale says.
  for (const int64_t size : type.shape)
    text.append(std::to_string(size)).append(", ");
  text += "), }";
  constexpr size_t kLeadBytes = 10;
  text.append(63 - (kLeadBytes + text.size()) % 64, ' ').push_back('\n');

  ByteWriter header;
  header.Append(kNpyMagic);
  header.Number<uint8_t>(1);
  header.Number<uint8_t>(0);
  header.Number(static_cast<uint16_t>(text.size()));
  header.Append(text);
  return std::move(header).bytes();
}

StoredTensor OpenMember(const ZipMember& member) {
  StoredTensor stored = OpenNpy(member.open());
  // Only a member that is read to its end has its checksum compared.
  if (stored.bytes->left() != stored.byte_count()) {
    FailMalformed("its header gives ", stored.byte_count(),
                  " bytes of data, but it has ", stored.bytes->left());
  }
  return stored;
}

}  // namespace

StoredTensor OpenNpy(std::unique_ptr<ByteStream> bytes) {
  const std::string lead = bytes->Take("the header", kNpyMagic.size() + 2);
  if (!lead.starts_with(kNpyMagic)) FailMalformed("it is not a .npy array");
  const int version = static_cast<uint8_t>(lead[kNpyMagic.size()]);
  if (version < 1 || version > 3) {
    throw Error(ErrorCode::kUnimplemented,
                Text("it is in version ", version,
                     " of the .npy format; versions 1 to 3 can be loaded"));
  }
  const uint32_t size = version == 1 ? bytes->Number<uint16_t>("the header")
                                     : bytes->Number<uint32_t>("the header");
  CheckLimit("its header", size, kMaxHeaderBytes);
  StoredTensor stored = HeaderParser(bytes->Take("the header", size)).Parse();
  CheckRoom("the data", stored.byte_count(), bytes->left());
  stored.bytes = std::move(bytes);
  return stored;
}

Listing ListNpz(const ReadableFile& file) {
  const ZipArchive archive = ListZip(file);
  Listing listing;
  if (absl::StrContains(archive.comment, Text('"', kMetadataPrefix)))
    listing.metadata = MetadataFromJson(archive.comment);
  Descriptions descriptions;
  for (const ZipMember& member : archive.members) {
    std::string_view name = member.name;
    if (name == kMetadataMember) {
      const auto bytes = member.open();
      CheckLimit("its metadata", bytes->left(), kMaxListingBytes);
      listing.metadata =
          MetadataFromJson(bytes->Take("the metadata", bytes->left()));
      continue;
    }
    if (name.ends_with("/data.pkl")) {
      RefuseTensors("it is a PyTorch pickle; save it as safetensors");
    }
    if (name.ends_with('/')) continue;
    if (name.ends_with(kSuffix)) name.remove_suffix(kSuffix.size());
    const auto open = [member] { return OpenMember(member); };
    if (!listing.tensors.emplace(name, open).second)
      FailMalformed("it has two tensors named '", name, "'");
    descriptions.emplace(name, CrcToText(member.checksum));
  }
  if (archive.comment == kMetadataMember && listing.metadata.empty())
    FailMalformed("it is damaged: its member ", kMetadataMember, " is missing");
  CheckHeaderChecksum(listing.metadata, descriptions);
  return listing;
}

void WriteNpy(FileWriter& file, const Tensor& tensor) {
  file.Append(NpyHeaderFor(kLoneName, tensor.type()));
  WithElements(tensor, [&](std::string_view bytes) { file.Append(bytes); });
}

void WriteNpz(FileWriter& file, absl::Span<const NamedTensor> tensors,
              Metadata metadata) {
  std::vector<NewZipMember> members;
  for (const NamedTensor& named : tensors) {
    members.push_back({Text(named.name, kSuffix),
                       NpyHeaderFor(named.name, named.tensor.type()),
                       named.tensor});
  }
  const ZipWriter zip(members);
  Descriptions descriptions;
  for (size_t i = 0; i < tensors.size(); ++i)
    descriptions[tensors[i].name] = CrcToText(zip.checksum(i));
  AddHeaderChecksum(metadata, descriptions);
  std::string text = MetadataToJson(metadata);
  if (text.size() <= kMaxZipCommentBytes) return zip.Write(file, text);
  CheckLimit("its metadata", text.size(), kMaxListingBytes);
  members.push_back({std::string(kMetadataMember), std::move(text)});
  ZipWriter(members).Write(file, kMetadataMember);
}

}  // namespace tapeflow::internal
