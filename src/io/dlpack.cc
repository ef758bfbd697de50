#include "tapeflow/io/dlpack.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <memory>
#include <string>
#include <utility>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"
#include "src/core/read.h"
#include "src/io/dlpack_layout.h"
#include "tapeflow/io/host_memory.h"

namespace tapeflow {
namespace internal::dlpack {
namespace {

constexpr const char* kFrom = "FromDLPack";

// The name of an element type that no dtype matches, such as "complex64".
std::string NameOfNumber(const Array& array) {
  // By DLDataTypeCode. Code 3 is an opaque handle.
  constexpr const char* kKinds[] = {"int",   "uint",   "float",
                                    nullptr, "bfloat", "complex"};
  const size_t code = array.number_kind;
  const int bits = array.bits;
  if (code < std::size(kKinds) && kKinds[code] != nullptr)
    return Text(kKinds[code], bits);
  return Text("code ", code, " with ", bits, " bits");
}

DType ReadDType(const Array& array) {
  if (array.lanes != 1)
    Fail(kFrom, "got elements of ", array.lanes, " lanes; accepts 1 lane");
  for (const DTypeInfo& row : kDTypes) {
    if (array.number_kind == row.dlpack && array.bits == 8 * row.size)
      return row.dtype;
  }
  std::string accepted = kDTypes[0].name;
  for (int i = 1; i < kNumDTypes; ++i)
    accepted += Text(i + 1 < kNumDTypes ? ", " : " and ", kDTypes[i].name);
  Fail(kFrom, "got dtype ", NameOfNumber(array), "; accepts ", accepted);
}

Shape ReadShape(const Array& array) {
  if (array.rank < 0 || array.rank > kMaxRank)
    Fail(kFrom, "got ", array.rank, " axes; accepts 0 to ", kMaxRank);
  if (array.rank > 0 && array.shape == nullptr)
    Fail(kFrom, "got a null shape for ", array.rank, " axes");
  const absl::Span<const int64_t> dims(array.shape, array.rank);
  // Shape would take -1 for a size that is not known yet.
  if (std::ranges::any_of(dims, [](int64_t dim) { return dim < 0; }))
    Fail(kFrom, "shape ", Listed{dims}, " has a negative size");
  return Shape(dims, kFrom);
}

// Checks that the distance in bytes to every element fits an int64_t.
Dims ReadStrides(const Array& array, const TensorType& type) {
  Dims strides = cpu::DenseStrides(type.shape);
  int64_t reach = 0;
  bool overflows = __builtin_add_overflow(array.byte_offset, 0, &reach);
  for (int axis = 0; axis < array.rank; ++axis) {
    // The stride of an axis of size 1 means nothing, and may be anything.
    if (type.shape[axis] == 1) continue;
    if (array.strides != nullptr) strides[axis] = array.strides[axis];
    const int64_t last = (type.shape[axis] - 1) * SizeOf(type.dtype);
    int64_t distance = 0;
    overflows |= __builtin_mul_overflow(
        strides[axis], strides[axis] < 0 ? -last : last, &distance);
    overflows |= __builtin_add_overflow(reach, distance, &reach);
  }
  if (overflows) {
    Fail(kFrom, "strides ", Listed{strides}, " and byte offset ",
         array.byte_offset, " overflow the addresses of a ", type, " tensor");
  }
  return strides;
}

// Calls `visit` with each element's address, in row-major order.
template <class Visitor>
void ForEachAddress(const char* first, absl::Span<const int64_t> dims,
                    const int64_t* strides, int64_t width,
                    const Visitor& visit) {
  if (dims.empty()) return visit(first);
  const int64_t count = dims[0];
  const int64_t step = strides[0] * width;
  if (dims.size() == 1) {
    for (int64_t i = 0; i < count; ++i) visit(first + i * step);
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    ForEachAddress(first + i * step, dims.subspan(1), strides + 1, width,
                   visit);
}

// Whether kernels may read the elements where they are, as their C++ type.
bool IsReadableInPlace(const TensorType& type, const char* first,
                       const Dims& strides) {
  if (type.dtype != DType::kBool)
    return reinterpret_cast<uintptr_t>(first) % SizeOf(type.dtype) == 0;
  // A bool must be 0 or 1. An element that a stride of 0 repeats is looked at
  // only once.
  Dims distinct(type.shape.begin(), type.shape.end());
  for (size_t axis = 0; axis < distinct.size(); ++axis) {
    if (strides[axis] == 0) distinct[axis] = 1;
  }
  uint8_t bits = 0;
  ForEachAddress(first, distinct, strides.data(), 1,
                 [&](const char* at) { bits |= static_cast<uint8_t>(*at); });
  return bits <= 1;
}

Tensor CopyBytewise(const TensorType& type, const char* first,
                    const Dims& strides) {
  Tensor copy = cpu::Allocate(kFrom, type);
  VisitAnyDType(type.dtype, [&]<class T>(T) {
    T* next = cpu::Data<T>(copy);
    ForEachAddress(first, type.shape, strides.data(), sizeof(T),
                   [&](const char* at) {
                     if constexpr (std::is_same_v<T, bool>) {
                       *next++ = *at != 0;
                     } else {
                       std::memcpy(next++, at, sizeof(T));
                     }
                   });
  });
  return copy;
}

Tensor Import(const Array& array, std::shared_ptr<const void> keeper) {
  if (array.device_kind != kCpu) {
    Fail(kFrom, "got memory of device type ", array.device_kind,
         "; accepts the CPU, type ", kCpu, ". Move the tensor there first");
  }
  const TensorType type{ReadDType(array), ReadShape(array)};
  if (type.shape.num_elements() == 0) return cpu::Allocate(kFrom, type);
  if (array.data == nullptr)
    Fail(kFrom, "got null data for a ", type, " tensor");
  const Dims strides = ReadStrides(array, type);
  const char* first = static_cast<const char*>(array.data) + array.byte_offset;
  if (!IsReadableInPlace(type, first, strides))
    return CopyBytewise(type, first, strides);
  return WrapHostMemory(kFrom, type, first, strides, std::move(keeper));
}

// Calls the deleter when the last copy of the result goes.
template <class Public>
std::shared_ptr<const void> TakeOver(Public* managed) {
  if (managed == nullptr) Fail(kFrom, "got a null pointer");
  return std::shared_ptr<const void>(managed, [](Public* done) {
    if (const auto deleter = LayoutOf(done)->deleter) deleter(done);
  });
}

// An exported struct, and all that it points to.
template <class Layout>
struct Exported {
  Layout layout;
  // While this reference exists, no op or optimizer writes to the buffer.
  Tensor value;
  Dims shape;
  Dims strides;
};

template <class Layout>
typename Layout::Public* Export(const char* who, const Tensor& tensor) {
  using Public = typename Layout::Public;
  auto exported = std::make_unique<Exported<Layout>>();
  Tensor& value = exported->value;
  value = HostValue(tensor, who);
  // PyTorch, for one, cannot take negative strides.
  const bool copied = std::ranges::any_of(
      cpu::StridesOf(value), [](int64_t stride) { return stride < 0; });
  if (copied) value = cpu::Clone(who, value);
  exported->shape.assign(value.shape().begin(), value.shape().end());
  exported->strides = cpu::StridesOf(value);

  Layout& layout = exported->layout;
  layout.array = {
      .data = value.size() == 0 ? nullptr : cpu::Host(value).data(),
      .rank = static_cast<int32_t>(value.rank()),
      .number_kind = InfoOf(value.dtype()).dlpack,
      .bits = static_cast<uint8_t>(8 * SizeOf(value.dtype())),
      .shape = exported->shape.data(),
      .strides = exported->strides.data(),
  };
  if constexpr (std::is_same_v<Layout, Versioned>)
    layout.flags = copied ? kReadOnly | kCopied : kReadOnly;
  layout.deleter = [](Public* done) {
    if (done != nullptr)
      delete static_cast<Exported<Layout>*>(LayoutOf(done)->owner);
  };
  layout.owner = exported.release();
  return reinterpret_cast<Public*>(&layout);
}

}  // namespace
}  // namespace internal::dlpack

namespace dlpack = internal::dlpack;

Tensor FromDLPack(DLManagedTensor* managed) {
  auto keeper = dlpack::TakeOver(managed);
  return dlpack::Import(dlpack::LayoutOf(managed)->array, std::move(keeper));
}

Tensor FromDLPack(DLManagedTensorVersioned* managed) {
  auto keeper = dlpack::TakeOver(managed);
  const dlpack::Versioned& layout = *dlpack::LayoutOf(managed);
  if (layout.major_version > dlpack::kMajorVersion) {
    internal::Fail(dlpack::kFrom, "got DLPack version ", layout.major_version,
                   ".", layout.minor_version, "; accepts major versions up to ",
                   dlpack::kMajorVersion);
  }
  return dlpack::Import(layout.array, std::move(keeper));
}

DLManagedTensor* ToDLPack(const Tensor& tensor) {
  return dlpack::Export<dlpack::Unversioned>("ToDLPack", tensor);
}

DLManagedTensorVersioned* ToDLPackVersioned(const Tensor& tensor) {
  return dlpack::Export<dlpack::Versioned>("ToDLPackVersioned", tensor);
}

}  // namespace tapeflow
