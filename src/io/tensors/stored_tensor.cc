#include "src/io/tensors/stored_tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/narrow_float.h"
#include "tapeflow/scalar/tape_memory.h"

namespace tapeflow::internal {
namespace {

// Elements that need converting are read in pieces that stay in the cache.
constexpr int64_t kPieceElements = int64_t{128} << 10;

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

float FromBFloat16(uint16_t bits) { return Widened(BFloat16Element{bits}); }
float FromFloat16(uint16_t bits) { return Widened(Float16Element{bits}); }

template <class Narrow>
Narrow FromFloat32(float value) {
  constexpr uint16_t kInfinity =
      Narrowed<Narrow>(std::numeric_limits<float>::infinity()).bits;
  const auto narrow = Narrowed<Narrow>(value);
  if ((narrow.bits & 0x7FFF) == kInfinity && std::isfinite(value)) {
    throw Error(ErrorCode::kOutOfRange,
                Text("it holds ", value, ", which is too large for the ",
                     kDTypeOf<Narrow>, " that it loads as"));
  }
  return narrow;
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

// The "FNUZ" formats are finite, and have their one NaN in the place of -0.
// Their exponent's bias is one more than usual, and no exponent is reserved.
template <int kFractionBits>
float FromFloat8Fnuz(uint8_t bits) {
  if (bits == 0x80) return std::numeric_limits<float>::quiet_NaN();
  constexpr int kBias = 1 << (6 - kFractionBits);
  const int exponent = (bits & 0x7F) >> kFractionBits;
  const int significand = (bits & ((1 << kFractionBits) - 1)) +
                          (exponent > 0 ? 1 << kFractionBits : 0);
  return std::ldexp(
      static_cast<float>(bits < 0x80 ? significand : -significand),
      std::max(exponent, 1) - kBias - kFractionBits);
}

// A power of two, which scales a block of narrower numbers.
float FromFloat8E8M0(uint8_t bits) {
  return bits == 0xFF ? std::numeric_limits<float>::quiet_NaN()
                      : std::ldexp(1.0F, bits - 127);
}

// E2M1, two to a byte, with the first in the low bits.
void ConvertFloat4(const char* from, char* to, int64_t count) {
  constexpr float kMagnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (int64_t i = 0; i < count; ++i) {
    const int bits = static_cast<uint8_t>(from[i / 2]) >> (i % 2 * 4);
    const float value =
        kMagnitudes[bits & 7] * ((bits & 8) == 0 ? 1.0F : -1.0F);
    std::memcpy(to + i * sizeof(value), &value, sizeof(value));
  }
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
    {"i1", "I8", 8, DType::kInt32, kWiden<int8_t, int32_t>},
    {"i2", "I16", 16, DType::kInt32, kWiden<int16_t, int32_t>},
    {"u2", "U16", 16, DType::kInt32, kWiden<uint16_t, int32_t>},
    {"u4", "U32", 32, DType::kInt64, kWiden<uint32_t, int64_t>},
    {"u8", "U64", 64, DType::kInt64, ConvertAll<uint64_t, FromUInt64>},
    {"", "F8_E5M2", 8, DType::kFloat32, ConvertAll<uint8_t, FromFloat8E5M2>},
    {"", "F8_E4M3", 8, DType::kFloat32, ConvertAll<uint8_t, FromFloat8E4M3>},
    {"", "F8_E5M2FNUZ", 8, DType::kFloat32,
     ConvertAll<uint8_t, FromFloat8Fnuz<2>>},
    {"", "F8_E4M3FNUZ", 8, DType::kFloat32,
     ConvertAll<uint8_t, FromFloat8Fnuz<3>>},
    {"", "F8_E8M0", 8, DType::kFloat32, ConvertAll<uint8_t, FromFloat8E8M0>},
    {"", "F4", 4, DType::kFloat32, ConvertFloat4},
};

constexpr Encoding NativeEncoding(const DTypeInfo& row) {
  Encoding encoding = {row.npy, row.safetensors, 8 * row.size, row.dtype,
                       nullptr};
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
  const int size = encoding.bits / 8 / parts;
  const int64_t count = elements * parts;
  if (size == 2) ReverseEach<2>(bytes, count);
  if (size == 4) ReverseEach<4>(bytes, count);
  if (size == 8) ReverseEach<8>(bytes, count);
}

using Conversion = decltype(Encoding::convert);

Conversion WideningOf(DType narrow) {
  return narrow == DType::kFloat16 ? ConvertAll<uint16_t, FromFloat16>
                                   : ConvertAll<uint16_t, FromBFloat16>;
}

Conversion NarrowingTo(DType narrow) {
  return narrow == DType::kFloat16
             ? ConvertAll<float, FromFloat32<Float16Element>>
             : ConvertAll<float, FromFloat32<BFloat16Element>>;
}

// A piece goes from the file's encoding to the dtype that it is computed in,
// and from there to `dtype`. Either stage may have nothing to do.
void ReadConverting(const StoredTensor& stored, DType dtype, char* to) {
  const Encoding& encoding = *stored.encoding;
  const bool differs = dtype != encoding.dtype;
  const Conversion widen = differs && IsNarrow(encoding.dtype)
                               ? WideningOf(encoding.dtype)
                               : encoding.convert;
  const Conversion narrow =
      differs && IsNarrow(dtype) ? NarrowingTo(dtype) : nullptr;
  const int64_t total = stored.shape.num_elements();
  const int64_t step = std::min(total, kPieceElements);
  std::vector<char> raw_piece(widen ? encoding.BytesOf(step) : 0);
  std::vector<char> wide_piece(narrow ? step * sizeof(float) : 0);
  for (int64_t done = 0; done < total; done += step) {
    const int64_t count = std::min(step, total - done);
    char* const place = to + done * SizeOf(dtype);
    char* const wide = narrow ? wide_piece.data() : place;
    char* const raw = widen ? raw_piece.data() : wide;
    stored.bytes->Read("the data",
                       absl::MakeSpan(raw, encoding.BytesOf(count)));
    if (stored.big_endian) SwapByteOrder(raw, count, encoding);
    if (widen) widen(raw, wide, count);
    if (narrow) narrow(wide, place, count);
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

Tensor ReadElements(const StoredTensor& stored, DType dtype) {
  CheckRoom("the data", stored.byte_count(), stored.bytes->left());
  Tensor tensor = cpu::Allocate("reading", {dtype, stored.shape});
  char* const data = cpu::Host(tensor).data();
  const size_t size = tensor.size() * SizeOf(tensor.dtype());
  // Faulting in fresh memory 4 KiB at a time costs more than the read itself.
  scalar::AskForHugePages(data, size);
  if (stored.big_endian || stored.encoding->convert != nullptr ||
      dtype != stored.encoding->dtype) {
    ReadConverting(stored, dtype, data);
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
