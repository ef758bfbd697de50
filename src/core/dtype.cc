#include "tapeflow/core/dtype.h"

#include <limits>
#include <ostream>

#include "src/core/fail.h"
#include "tapeflow/base/error.h"

namespace tapeflow {
namespace internal {
namespace {

// Each row is at its dtype's number, and agrees with its C++ type.
constexpr bool DTypeTableIsConsistent() {
  for (int i = 0; i < kNumDTypes; ++i) {
    const DTypeInfo& row = kDTypes[i];
    const bool agrees = VisitAnyDType(static_cast<DType>(i), [&]<class T>(T) {
      return row.dtype == kDTypeOf<T> && row.size == sizeof(T);
    });
    if (!agrees) return false;
    if (IsNarrow(row.dtype)) continue;
    const double epsilon = VisitDType(
        RealDTypeOf(row.dtype),
        []<class T>(T) -> double { return std::numeric_limits<T>::epsilon(); });
    if (row.epsilon != epsilon) return false;
  }
  return true;
}
static_assert(DTypeTableIsConsistent());

}  // namespace

void ThrowUnhandledDType(DType dtype) {
  FailWith(ErrorCode::kUnimplemented, "tapeflow",
           "this operation is not implemented for dtype ", dtype);
}

}  // namespace internal

std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << (internal::IsValid(dtype) ? internal::InfoOf(dtype).name
                                          : "invalid");
}

}  // namespace tapeflow
