// Error messages for the header-only layers, which do without <sstream>
// because it is slow to compile.

#ifndef TAPEFLOW_BASE_THROW_ERROR_H_
#define TAPEFLOW_BASE_THROW_ERROR_H_

#include <cstdio>
#include <string>
#include <type_traits>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"

namespace tapeflow::internal {

inline std::string RoundedText(double number, int digits) {
  char text[32];
  std::snprintf(text, sizeof(text), "%.*g", digits, number);
  return text;
}

// Throws "who: parts...", of texts and numbers.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void ThrowError(ErrorCode code,
                                                       const char* who,
                                                       const Parts&... parts) {
  std::string message = std::string(who).append(": ");
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_integral_v<Part>) {
      message.append(std::to_string(part));
    } else if constexpr (std::is_floating_point_v<Part>) {
      message.append(RoundedText(part, 9));
    } else {
      message.append(part);
    }
  };
  (append(parts), ...);
  throw Error(code, message);
}

// Gives `value`. Throws if it is below `least`, or is NaN.
template <class T>
T CheckAtLeast(const char* who, const char* option, T value,
               std::type_identity_t<T> least) {
  if (!ieee::IsNan(static_cast<double>(value)) && value >= least) return value;
  ThrowError(ErrorCode::kInvalidArgument, who, option, " is ", value,
             ", and must be at least ", least);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_THROW_ERROR_H_
