#include "src/io/tensors/stored_tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "tapeflow/scalar/tape_memory.h"

namespace tapeflow::internal {
namespace {

// Elements that need converting are read in pieces that stay in the cache.
constexpr int64_t kPieceBytes = int64_t{256} << 10;

template <class From, class To>
To Widen(From value) {
  return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse)
}

int64_t FromUInt64(uint64_t value) {
  if (value > std::numeric_limits<int64_t>::max()) {
    throw Error(ErrorCode::kOutOfRange,
                Text("it holds the uint64 ", value,
                     ", which does not fit the int64 that it loads as"));
  }
  return static_cast<int64_t>(value);
}

float FromBFloat16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

// A subnormal is its fraction times 2⁻²⁴. Otherwise the exponent's bias goes
// from 15 to 127, and that of ∞ and NaN from 31 to 255.
float FromFloat16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7FFFU;
  const uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
  const uint32_t wide =
      magnitude < 0x400
          ? std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
          : (magnitude << 13) + (rebias << 23);
  return std::bit_cast<float>(wide | (bits & 0x8000U) << 16);
}

float FromFloat8E5M2(uint8_t bits) {
  return FromFloat16(static_cast<uint16_t>(bits << 8));
}

// The exponent's bias is 7, which is 8 less than float16's. The format has one
// NaN and no ∞.
float FromFloat8E4M3(uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  return 256 * FromFloat16(static_cast<uint16_t>((bits & 0x80) << 8 |
                                                 (bits & 0x7F) << 7));
}

template <class From, auto kConvert>
void ConvertAll(const char* from, char* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * sizeof(value), sizeof(value));
    const auto result = kConvert(value);
    std::memcpy(to + i * sizeof(result), &result, sizeof(result));
  }
}

template <class From, class To>
constexpr auto kWiden = ConvertAll<From, Widen<From, To>>;

// The types that no dtype matches, each of which loads as a wider one.
constexpr Encoding kWidenedEncodings[] = {
    {"i1", "I8", 1, DType::kInt32, kWiden<int8_t, int32_t>},
    {"i2", "I16", 2, DType::kInt32, kWiden<int16_t, int32_t>},
    {"u2", "U16", 2, DType::kInt32, kWiden<uint16_t, int32_t>},
    {"u4", "U32", 4, DType::kInt64, kWiden<uint32_t, int64_t>},
    {"u8", "U64", 8, DType::kInt64, ConvertAll<uint64_t, FromUInt64>},
    {"f2", "F16", 2, DType::kFloat32, ConvertAll<uint16_t, FromFloat16>},
    {"", "BF16", 2, DType::kFloat32, ConvertAll<uint16_t, FromBFloat16>},
    {"", "F8_E5M2", 1, DType::kFloat32, ConvertAll<uint8_t, FromFloat8E5M2>},
    {"", "F8_E4M3", 1, DType::kFloat32, ConvertAll<uint8_t, FromFloat8E4M3>},
};

constexpr Encoding NativeEncoding(const DTypeInfo& row) {
  Encoding encoding = {row.npy, row.safetensors, row.size, row.dtype, nullptr};
  switch (row.kind) {
    case DTypeKind::kBool:  // A file may hold any byte, and kernels need 0
                            // or 1.
      encoding.convert = kWiden<uint8_t, bool>;
      break;
    case DTypeKind::kUnsigned:
    case DTypeKind::kSigned:
    case DTypeKind::kFloating:
    case DTypeKind::kComplex:
      break;
  }
  return encoding;
}

constexpr auto kEncodings = [] {
  std::array<Encoding, kNumDTypes + std::size(kWidenedEncodings)> all = {};
  std::ranges::transform(kDTypes, all.begin(), NativeEncoding);
  std::ranges::copy(kWidenedEncodings, all.begin() + kNumDTypes);
  return all;
}();

template <int kSize>
void ReverseEach(char* bytes, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    std::reverse(bytes + i * kSize, bytes + (i + 1) * kSize);
}

// Each part of a complex number is reversed by itself.
void SwapByteOrder(char* bytes, int64_t elements, const Encoding& encoding) {
  const int parts = IsComplex(encoding.dtype) ? 2 : 1;
  const int size = encoding.size / parts;
  const int64_t count = elements * parts;
  if (size == 2) ReverseEach<2>(bytes, count);
  if (size == 4) ReverseEach<4>(bytes, count);
  if (size == 8) ReverseEach<8>(bytes, count);
}

void ReadConverting(const StoredTensor& stored, char* to) {
  const Encoding& encoding = *stored.encoding;
  const int64_t total = stored.shape.num_elements();
  const int64_t step = std::min(total, kPieceBytes / encoding.size);
  std::vector<char> piece(encoding.convert ? step * encoding.size : 0);
  for (int64_t done = 0; done < total; done += step) {
    const int64_t count = std::min(step, total - done);
    char* const place = to + done * SizeOf(encoding.dtype);
    char* const raw = encoding.convert ? piece.data() : place;
    stored.bytes->Read("the data", absl::MakeSpan(raw, count * encoding.size));
    if (stored.big_endian) SwapByteOrder(raw, count, encoding);
    if (encoding.convert) encoding.convert(raw, place, count);
  }
}

Dims ColumnMajorStrides(const Shape& shape) {
  Dims strides;
  int64_t stride = 1;
  for (const int64_t size : shape) {
    strides.push_back(stride);
    stride *= size;
  }
  return strides;
}

}  // namespace

absl::Span<const Encoding> Encodings() { return kEncodings; }

Tensor ReadElements(const StoredTensor& stored) {
  CheckRoom("the data", stored.byte_count(), stored.bytes->left());
  Tensor tensor = cpu::Allocate("reading", stored.type());
  char* const data = cpu::Host(tensor).data();
  const size_t size = tensor.size() * SizeOf(tensor.dtype());
  // Faulting in fresh memory 4 KiB at a time costs more than the read itself.
  scalar::AskForHugePages(data, size);
  if (stored.big_endian || stored.encoding->convert != nullptr) {
    ReadConverting(stored, data);
  } else {
    stored.bytes->Read("the data", absl::MakeSpan(data, size));
  }
  if (!stored.column_major) return tensor;
  return cpu::View(tensor, tensor.type(), 0,
                   ColumnMajorStrides(stored.shape).data());
}

void WithElements(const Tensor& tensor,
                  absl::FunctionRef<void(std::string_view)> use) {
  const Tensor dense = cpu::Dense("writing", tensor);
  use(std::string_view(cpu::Host(dense).data(),
                       dense.size() * SizeOf(dense.dtype())));
}

}  // namespace tapeflow::internal
