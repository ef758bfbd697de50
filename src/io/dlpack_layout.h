// How DLPack's structs lie in memory. They have other names here, so that they
// never clash with the copy of dlpack.h in a user's program, and `may_alias`
// lets either name read what the other wrote.

#ifndef TAPEFLOW_SRC_IO_DLPACK_LAYOUT_H_
#define TAPEFLOW_SRC_IO_DLPACK_LAYOUT_H_

#include <cstddef>
#include <cstdint>

#include "tapeflow/io/dlpack.h"

namespace tapeflow::internal::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr int32_t kCpu = 1;

// The bits of Versioned::flags.
inline constexpr uint64_t kReadOnly = 1;
inline constexpr uint64_t kCopied = 2;

// DLTensor.
struct [[gnu::may_alias]] Array {
  void* data = nullptr;
  int32_t device_kind = kCpu;
  int32_t device_index = 0;
  int32_t rank = 0;
  uint8_t number_kind = 0;  // A DLDataTypeCode.
  uint8_t bits = 0;
  uint16_t lanes = 1;
  int64_t* shape = nullptr;
  // In elements. Null means dense and row-major.
  int64_t* strides = nullptr;
  // From `data` to the element whose indices are all 0.
  uint64_t byte_offset = 0;
};

struct [[gnu::may_alias]] Unversioned {
  using Public = DLManagedTensor;

  Array array;
  void* owner = nullptr;
  void (*deleter)(Public*) = nullptr;
};

// The fields up to `deleter` keep their places in every major version.
struct [[gnu::may_alias]] Versioned {
  using Public = DLManagedTensorVersioned;

  uint32_t major_version = kMajorVersion;
  uint32_t minor_version = 0;
  void* owner = nullptr;
  void (*deleter)(Public*) = nullptr;
  uint64_t flags = 0;
  Array array;
};

static_assert(sizeof(Array) == 48 && offsetof(Array, shape) == 24);
static_assert(sizeof(Unversioned) == 64);
static_assert(sizeof(Versioned) == 80 && offsetof(Versioned, array) == 32);

inline Unversioned* LayoutOf(DLManagedTensor* managed) {
  return reinterpret_cast<Unversioned*>(managed);
}

inline Versioned* LayoutOf(DLManagedTensorVersioned* managed) {
  return reinterpret_cast<Versioned*>(managed);
}

}  // namespace tapeflow::internal::dlpack

#endif  // TAPEFLOW_SRC_IO_DLPACK_LAYOUT_H_
