#include "src/io/onnx/tensor_parser.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <string_view>

#include "src/io/byte_stream.h"
#include "src/io/file_systems/folder.h"
#include "src/io/onnx/quoted.h"
#include "src/io/tensors/stored_tensor.h"
#include "src/ops/checks.h"

namespace tapeflow::internal::onnx {
namespace {

// Lets the system take back the whole pages among `bytes`.
void DiscardPages(std::string_view bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* start = const_cast<char*>(bytes.data());
  size_t size = bytes.size();
  if (std::align(page, page, start, size) != nullptr)
    madvise(start, size - size % page, MADV_DONTNEED);
}

// Bytes in memory that nothing reads again.
class ConsumedBytes final : public ByteStream {
 public:
  explicit ConsumedBytes(std::string_view bytes)
      : ByteStream(bytes.size()), rest_(bytes) {}

 private:
  void Fill(absl::Span<char> into) override {
    constexpr size_t kPiece = size_t{4} << 20;
    while (!into.empty()) {
      const std::string_view piece =
          rest_.substr(0, std::min(into.size(), kPiece));
      std::memcpy(into.data(), piece.data(), piece.size());
      DiscardPages(piece);
      into.remove_prefix(piece.size());
      rest_.remove_prefix(piece.size());
    }
  }

  std::string_view rest_;
};

const Encoding& EncodingFor(ElementType type) {
  const bool is_signed = IsWidened(type) && RangeOf(type).lowest < 0;
  const auto matches = [&](const Encoding& encoding) {
    return encoding.dtype == DTypeOf(type) &&
           encoding.bits == 8 * StoredSize(type) &&
           (!IsWidened(type) ||
            encoding.numpy_name.starts_with(is_signed ? 'i' : 'u'));
  };
  const absl::Span<const Encoding> encodings = Encodings();
  return *std::ranges::find_if(encodings, matches);
}

// The bytes that a tensor takes in a file. No file is as long as the limit.
uint64_t StoredBytes(ElementType type, const Shape& shape) {
  constexpr int64_t kLimit = int64_t{1} << 58;
  return std::min(shape.num_elements(), kLimit) * StoredSize(type);
}

Tensor ReadStored(ElementType type, const Shape& shape,
                  std::unique_ptr<ByteStream> bytes) {
  if (bytes->left() != StoredBytes(type, shape)) {
    FailMalformed(NameOf(type), shape, " needs ", StoredBytes(type, shape),
                  " bytes, but it has ", bytes->left());
  }
  return ReadElements({.encoding = &EncodingFor(type),
                       .shape = shape,
                       .bytes = std::move(bytes)},
                      DTypeOf(type));
}

// The number of the field that lists elements of this type.
uint32_t ListFieldFor(ElementType type) {
  constexpr uint32_t kFloatData = 4, kInt32Data = 5, kInt64Data = 7,
                     kDoubleData = 10, kUInt64Data = 11;
  const DType real = RealDTypeOf(DTypeOf(type));
  if (real == DType::kFloat32) return kFloatData;
  if (real == DType::kFloat64) return kDoubleData;
  if (type == ElementType::kInt64) return kInt64Data;
  return real == DType::kInt64 ? kUInt64Data : kInt32Data;
}

// The elements of a tensor without raw_data, as raw_data would have them.
std::string ListedElements(Message message, ElementType type, uint64_t limit) {
  const uint32_t field = ListFieldFor(type);
  const DType real = RealDTypeOf(DTypeOf(type));
  const bool is_fixed = real == DType::kFloat32 || real == DType::kFloat64;
  const auto size =
      static_cast<size_t>(is_fixed ? SizeOf(real) : StoredSize(type));
  std::string bytes;
  const auto append = [&](std::string_view more) {
    if (more.size() > limit - bytes.size())
      FailMalformed("it has more elements than its shape");
    bytes += more;
  };
  const auto append_number = [&](uint64_t bits) {
    append({reinterpret_cast<const char*>(&bits), size});
  };
  while (message.next(field)) {
    const uint32_t found = message.tag_and_type();
    if (found == BytesField(field) && is_fixed) {
      const std::string_view packed = BytesOf(message);
      append(packed);
      DiscardPages(packed);
    } else if (found == BytesField(field)) {
      for (const uint64_t bits : message.get_packed_uint64())
        append_number(bits);
    } else if (found == VarintField(field) && !is_fixed) {
      append_number(message.get_uint64());
    } else if (found == Fixed32Field(field) && real == DType::kFloat32) {
      append_number(message.get_fixed32());
    } else if (found == Fixed64Field(field) && real == DType::kFloat64) {
      append_number(message.get_fixed64());
    } else {
      message.skip();
    }
  }
  return bytes;
}

uint64_t ParseByteCount(std::string_view key, std::string_view text) {
  uint64_t count = 0;
  const auto [stop, error] =
      std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || stop != text.data() + text.size())
    FailMalformed("its ", key, " is ", Quoted(text), ", and no count of bytes");
  return count;
}

// One spelling for "a/b", "./a/b" and "a//b".
std::string NormalForm(std::string_view location) {
  std::string form;
  for (size_t start = 0; start < location.size();) {
    const std::string_view part =
        location.substr(start, location.find('/', start) - start);
    if (!part.empty() && part != ".") form.append(part) += '/';
    start += part.size() + 1;
  }
  return form;
}

}  // namespace

// All of a TensorProto but its lists of elements.
struct TensorParser::Fields {
  explicit Fields(Message message) {
    while (message.next()) {
      switch (message.tag_and_type()) {
        case VarintField(1):
          AddDim(message.get_int64());
          break;
        case BytesField(1):
          for (const int64_t size : message.get_packed_int64()) AddDim(size);
          break;
        case VarintField(2):
          data_type = message.get_int64();
          break;
        case BytesField(8):
          name = BytesOf(message);
          break;
        case BytesField(9):
          raw_data = BytesOf(message);
          break;
        case BytesField(13):
          AddExternalEntry(message.get_message());
          break;
        case VarintField(14):
          is_external = message.get_int64() == 1;
          break;
        default:
          message.skip();
      }
    }
  }

  void AddDim(int64_t size) {
    if (std::ssize(dims) == kMaxRank) {
      throw Error(ErrorCode::kResourceExhausted,
                  Text("a tensor has more than ", kMaxRank,
                       " axes, which is the limit"));
    }
    dims.push_back(size);
  }

  void AddExternalEntry(Message entry) {
    const auto [key, value] = KeyAndValueOf(entry);
    if (key == "location") location = value;
    if (key == "offset") offset = value;
    if (key == "length") length = value;
  }

  Dims dims;
  int64_t data_type = 0;
  std::string_view name;
  std::optional<std::string_view> raw_data;
  bool is_external = false;
  std::string_view location;
  std::optional<std::string_view> offset;
  std::optional<std::string_view> length;
};

TensorProto TensorParser::Parse(Message message) {
  const Fields fields(message);
  TensorProto tensor = {std::string(fields.name), fields.data_type, {}};
  const std::optional<ElementType> type = FindElementType(fields.data_type);
  if (!type) return tensor;
  try {
    const Shape shape = RequestedShape("its shape", fields.dims);
    if (fields.is_external) {
      tensor.value = {ReadExternal(fields, *type, shape), *type};
      return tensor;
    }
    const std::string listed =
        fields.raw_data
            ? std::string()
            : ListedElements(message, *type, StoredBytes(*type, shape));
    auto bytes =
        std::make_unique<ConsumedBytes>(fields.raw_data.value_or(listed));
    tensor.value = {ReadStored(*type, shape, std::move(bytes)), *type};
    return tensor;
  } catch (const Error& error) {
    FailWith(error.code(), "tensor " + Quoted(fields.name), error.what());
  }
}

Tensor TensorParser::ReadExternal(const Fields& fields, ElementType type,
                                  const Shape& shape) {
  const uint64_t offset =
      fields.offset ? ParseByteCount("offset", *fields.offset) : 0;
  const uint64_t length = fields.length
                              ? ParseByteCount("length", *fields.length)
                              : StoredBytes(type, shape);
  try {
    const std::string path =
        PathBeside(model_path_, std::string(fields.location));
    if (file_ == nullptr || path != file_path_) {
      file_ = OpenFile(path);
      file_path_ = path;
    }
    auto range = std::make_unique<FileRange>(*file_, offset, length);
    // `path` has its links resolved, which would give a file endless names.
    ExternalFile& external = external_files_[NormalForm(path)];
    Value& shared = external.tensors[offset];
    if (shared.type == type && shared.tensor.shape() == shape)
      return shared.tensor;
    external.bytes_read += length;
    if (external.bytes_read > file_->size())
      FailMalformed("the tensors in it overlap");
    shared = {ReadStored(type, shape, std::move(range)), type};
    return shared.tensor;
  } catch (const Error& error) {
    FailWith(error.code(), "external data " + Quoted(fields.location),
             error.what());
  }
}

}  // namespace tapeflow::internal::onnx
