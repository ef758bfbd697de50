#include "src/io/functions/tensor_bytes.h"

#include <algorithm>
#include <vector>

#include "src/core/fail.h"
#include "src/core/host.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/creation.h"

namespace tapeflow::internal {

void WriteDType(ByteWriter& out, DType dtype) {
  if (!IsValid(dtype)) Fail("an attribute", "invalid dtype");
  out.Number(static_cast<uint8_t>(dtype));
}

void WriteDims(ByteWriter& out, absl::Span<const int64_t> dims) {
  out.Size(dims.size());
  for (const int64_t dim : dims) out.Number(dim);
}

void WriteType(ByteWriter& out, const TensorType& type) {
  if (std::ranges::count(type.shape, kUnknownDim) > 0)
    Fail(type, "only a graph whose sizes are all known can be saved");
  WriteDType(out, type.dtype);
  WriteDims(out, type.shape);
}

void WriteValue(ByteWriter& out, const Tensor& on_host) {
  WriteType(out, on_host.type());
  const size_t count = on_host.size() * SizeOf(on_host.dtype());
  if (count == 0) return;
  // Whole elements are copied, so they need an aligned place.
  std::vector<uint64_t> elements((count + 7) / 8);
  ToMemory(on_host, elements.data());
  out.Append({reinterpret_cast<const char*>(elements.data()), count});
}

DType ReadDType(ByteReader& in) {
  const auto dtype = static_cast<DType>(in.Number<uint8_t>());
  if (!IsValid(dtype))
    FailMalformed("there is no dtype ", static_cast<int>(dtype));
  return dtype;
}

Dims ReadDims(ByteReader& in) {
  Dims dims(in.Count(sizeof(int64_t)));
  for (int64_t& dim : dims) dim = in.Number<int64_t>();
  return dims;
}

TensorType ReadType(ByteReader& in) {
  const DType dtype = ReadDType(in);
  const Dims dims = ReadDims(in);
  if (dims.size() > kMaxRank)
    FailMalformed("a type has ", dims.size(), " axes");
  try {
    return {dtype, RequestedShape("a type", dims)};
  } catch (const Error& error) {
    FailMalformed(error.what());
  }
}

Tensor ReadValue(ByteReader& in) {
  const TensorType type = ReadType(in);
  const int64_t count = type.shape.num_elements();
  const std::string_view bytes = in.Take(count * SizeOf(type.dtype));
  if (type.dtype == DType::kBool &&
      bytes.find_first_not_of({"\0\1", 2}) != std::string_view::npos)
    FailMalformed("a bool is neither 0 nor 1");
  return CopyOf(type.dtype, bytes.data(), count, type.shape);
}

}  // namespace tapeflow::internal
