// The safetensors format.

#include <algorithm>
#include <limits>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "src/io/checksum.h"
#include "src/io/tensors/tensor_formats.h"

namespace tapeflow::internal {
namespace {

using Json = nlohmann::json;
using Numbers = std::vector<int64_t>;

constexpr std::string_view kMetadata = "__metadata__";

struct Entry {
  std::string name;
  std::string dtype = {};
  std::optional<Numbers> shape = {};
  // Where its bytes begin and end, counted from the end of the header.
  Numbers offsets = {};
  std::optional<uint32_t> checksum = {};
};

// What the header's checksum covers of one tensor, such as "F32 2 3". A damaged
// offset is caught by the checksum of the elements instead.
std::string Describe(std::string_view dtype, absl::Span<const int64_t> shape) {
  return Text(dtype, shape.empty() ? "" : " ", absl::StrJoin(shape, " "));
}

// Takes the header from nlohmann's parser event by event, because a document of
// a hostile header would need many times its size in memory.
class HeaderHandler final : public Json::json_sax_t {
 public:
  std::vector<Entry>& entries() { return entries_; }
  Metadata& metadata() { return metadata_; }

  bool null() override { return Skip(); }
  bool boolean(bool /*value*/) override { return Skip(); }
  bool number_integer(int64_t /*value*/) override { return Skip(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return Skip();
  }
  bool binary(Json::binary_t& /*value*/) override { return Skip(); }

  bool number_unsigned(uint64_t value) override {
    if (list_ == nullptr || value > std::numeric_limits<int64_t>::max())
      return Skip();
    if (list_->size() == kMaxRank) {
      throw Error(ErrorCode::kResourceExhausted,
                  Text("tensor '", entries_.back().name, "': its ", field_,
                       " has more than ", kMaxRank, " numbers"));
    }
    list_->push_back(static_cast<int64_t>(value));
    return true;
  }

  bool string(std::string& value) override {
    if (!in_tensor_ && depth_ == kInEntry) metadata_[field_] = value;
    if (!At("dtype")) return Skip();
    entries_.back().dtype = value;
    return true;
  }

  bool key(std::string& name) override {
    if (depth_ == kInHeader) {
      if (!entries_.empty()) CheckComplete(entries_.back());
      in_tensor_ = name != kMetadata;
      if (in_tensor_) entries_.push_back({name});
      field_.clear();
    } else if (depth_ == kInEntry) {
      field_ = name;
    }
    return true;
  }

  bool start_object(size_t /*size*/) override {
    if (depth_ >= kInEntry) Skip();
    ++depth_;
    return true;
  }

  bool end_object() override {
    if (--depth_ == 0 && !entries_.empty()) CheckComplete(entries_.back());
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (At("shape")) {
      list_ = &entries_.back().shape.emplace();
    } else if (At("data_offsets")) {
      list_ = &entries_.back().offsets;
    } else {
      Skip();
    }
    ++depth_;
    return true;
  }

  bool end_array() override {
    list_ = nullptr;
    --depth_;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    FailMalformed("its header is not valid JSON at byte ", position);
  }

 private:
  static constexpr int kInHeader = 1;
  static constexpr int kInEntry = 2;

  static void CheckComplete(const Entry& entry) {
    if (entry.dtype.empty() || !entry.shape || entry.offsets.size() != 2) {
      FailMalformed("tensor '", entry.name,
                    "': it needs a dtype, a shape and two data_offsets");
    }
  }

  bool At(std::string_view field) const {
    return in_tensor_ && depth_ == kInEntry && field_ == field;
  }

  // Skips a value that we do not read. Metadata and unknown fields may hold
  // anything, but a shape or offsets may not.
  bool Skip() const {
    if (list_ != nullptr) {
      FailMalformed("tensor '", entries_.back().name, "': its ", field_,
                    " must hold integers from 0 to 2^63 - 1");
    }
    return true;
  }

  std::vector<Entry> entries_;
  Metadata metadata_;
  int depth_ = 0;
  bool in_tensor_ = false;
  std::string field_;
  Numbers* list_ = nullptr;  // The shape or offsets being read, if any.
};

// The tensors must fill the data exactly, so none overlap and none is cut off.
void CheckOffsets(std::vector<Entry>& entries, uint64_t size) {
  std::ranges::sort(entries, {}, [](const Entry& entry) {
    return std::pair(entry.offsets[0], entry.offsets[1]);
  });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.offsets[0] != end || entry.offsets[1] < end) {
      FailMalformed("tensor '", entry.name, "': its data_offsets are ",
                    Listed{entry.offsets}, ", but must run on from ", end);
    }
    end = entry.offsets[1];
    if (std::cmp_greater(end, size)) {
      FailMalformed("it is truncated: tensor '", entry.name, "' ends at byte ",
                    end, " of the data, which has ", size);
    }
  }
  if (std::cmp_less(end, size))
    FailMalformed("it has ", size - end, " bytes after its last tensor");
}

// Reading the last byte throws unless the CRC of all is `expected`, if given.
class CheckedRange final : public ByteStream {
 public:
  CheckedRange(FileRange range, std::optional<uint32_t> expected)
      : ByteStream(range.left()),
        range_(std::move(range)),
        expected_(expected) {}

 private:
  void Fill(absl::Span<char> into) override {
    range_.Read("the data", into);
    if (!expected_) return;
    checksum_ = Crc32({into.data(), into.size()}, checksum_);
    if (left() == 0 && checksum_ != *expected_)
      FailMalformed("it is damaged: its checksum does not match");
  }

  FileRange range_;
  std::optional<uint32_t> expected_;
  uint32_t checksum_ = 0;
};

StoredTensor Open(const ReadableFile& file, uint64_t start,
                  const Entry& entry) {
  const absl::Span<const Encoding> all = Encodings();
  const auto* encoding = std::ranges::find(all, std::string_view(entry.dtype),
                                           &Encoding::safetensors_name);
  if (encoding == all.end() || entry.dtype.empty()) {
    std::string known;
    for (const Encoding& other : all) {
      if (!other.safetensors_name.empty())
        known += Text(" ", other.safetensors_name);
    }
    RefuseTensors("it holds elements of type ", entry.dtype,
                  "; these can be loaded:", known);
  }
  StoredTensor stored = {encoding, Shape(*entry.shape, "its header")};
  const uint64_t size = entry.offsets[1] - entry.offsets[0];
  if (size != stored.byte_count()) {
    FailMalformed(entry.dtype, stored.shape, " needs ", stored.byte_count(),
                  " bytes, but its data_offsets give ", size);
  }
  stored.bytes = std::make_unique<CheckedRange>(
      FileRange(file, start + entry.offsets[0], size), entry.checksum);
  return stored;
}

// Wider elements come first, so that every tensor is aligned. Tensors of one
// width keep their order.
std::vector<const NamedTensor*> InFileOrder(
    absl::Span<const NamedTensor> tensors) {
  std::vector<const NamedTensor*> order;
  order.reserve(tensors.size());
  for (const NamedTensor& named : tensors) order.push_back(&named);
  std::ranges::sort(order, {}, [](const NamedTensor* named) {
    return std::pair(-SizeOf(named->tensor.dtype()), named);
  });
  return order;
}

std::string HeaderFor(absl::Span<const NamedTensor* const> tensors,
                      Metadata metadata) {
  Metadata own = OwnEntries(metadata);
  Json header = Json::object();
  Descriptions descriptions;
  int64_t offset = 0;
  for (const NamedTensor* named : tensors) {
    if (named->name == kMetadata) {
      RefuseTensors("safetensors reserves the name '", kMetadata, "'");
    }
    const Tensor& tensor = named->tensor;
    const int64_t end = offset + tensor.size() * SizeOf(tensor.dtype());
    Json& entry = header[named->name];
    const char* dtype = InfoOf(tensor.dtype()).safetensors;
    if (*dtype == '\0') {
      RefuseTensors("safetensors has no type for '", named->name,
                    "', which is ", tensor.type(), "; save it in a .npz file");
    }
    entry["dtype"] = dtype;
    entry["shape"] = std::vector(tensor.shape().begin(), tensor.shape().end());
    entry["data_offsets"] = std::vector<int64_t>{offset, end};
    offset = end;
    descriptions[named->name] = Describe(dtype, tensor.shape());
    const auto [crc, is_new] = own.try_emplace(kCrcPrefix + named->name);
    if (is_new) crc->second = ChecksumOf(tensor);
  }
  // The checksum leaves out the user's entries, so other tools may edit them.
  AddHeaderChecksum(own, descriptions);
  metadata.merge(own);
  // Hugging Face's loaders refuse metadata that names no format.
  metadata.emplace(kFormatKey, "pt");
  header[std::string(kMetadata)] = metadata;
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');
  CheckLimit("its header", text.size(), kMaxListingBytes);
  return text;
}

}  // namespace

bool StartsSafetensors(std::string_view start) {
  return start.size() > 8 && start[7] == 0 && start[8] == '{';
}

Listing ListSafetensors(const ReadableFile& file) {
  FileRange bytes(file, 0);
  const auto size = bytes.Number<uint64_t>("the header");
  CheckLimit("its header", size, kMaxListingBytes);
  HeaderHandler handler;
  Json::sax_parse(bytes.Take("the header", size), &handler);
  CheckOffsets(handler.entries(), bytes.left());

  Listing listing = {.tensors = {}, .metadata = std::move(handler.metadata())};
  Descriptions descriptions;
  for (Entry& entry : handler.entries()) {
    const auto checksum = listing.metadata.find(kCrcPrefix + entry.name);
    if (checksum != listing.metadata.end())
      entry.checksum = CrcFromText(checksum->second);
    const auto open = [&file, start = bytes.offset(), entry] {
      return Open(file, start, entry);
    };
    if (!listing.tensors.emplace(entry.name, open).second)
      FailMalformed("it has two tensors named '", entry.name, "'");
    descriptions[entry.name] = Describe(entry.dtype, *entry.shape);
  }
  CheckHeaderChecksum(OwnEntries(listing.metadata), descriptions);
  return listing;
}

std::string ChecksumOf(const Tensor& tensor) {
  uint32_t crc = 0;
  WithElements(tensor, [&](std::string_view bytes) { crc = Crc32(bytes); });
  return CrcToText(crc);
}

bool IsUtf8(const std::string& text) {
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

void WriteSafetensors(FileWriter& file, absl::Span<const NamedTensor> tensors,
                      Metadata metadata) {
  const std::vector<const NamedTensor*> order = InFileOrder(tensors);
  const std::string text = HeaderFor(order, std::move(metadata));
  ByteWriter header;
  header.Number<uint64_t>(text.size());
  header.Append(text);
  file.Append(header.bytes());
  for (const NamedTensor* named : order) {
    WithElements(named->tensor,
                 [&](std::string_view bytes) { file.Append(bytes); });
  }
}

}  // namespace tapeflow::internal
