// How errors cross between C and C++, in both directions.

#ifndef TAPEFLOW_SRC_C_STATUS_H_
#define TAPEFLOW_SRC_C_STATUS_H_

#include <cstddef>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/c_api.h"

struct tapeflow_status {
  tapeflow_code code = TAPEFLOW_OK;
  std::string message;
};

namespace tapeflow::internal::c {

// Runs `body`, and sets `status`, which may be null, by what it throws.
tapeflow_code Guard(tapeflow_status* status,
                    absl::FunctionRef<void()> body) noexcept;

// The same for a body that gives a pointer or a count, which is then zero if it
// throws.
template <class Body>
auto GuardResult(tapeflow_status* status, const Body& body) noexcept {
  decltype(body()) result = {};
  Guard(status, [&] { result = body(); });
  return result;
}

// Calls a C callback with a new status, and throws in the name of `who` if it
// sets an error.
void CallBack(const char* who, absl::FunctionRef<void(tapeflow_status*)> call);

// Checks the arguments of one function of the API, and throws in its name.
class Arguments {
 public:
  explicit Arguments(const char* who) : who_(who) {}

  const char* who() const { return who_; }

  template <class T>
  T* NotNull(T* pointer, const char* name) const {
    if (pointer == nullptr) FailNull(name);
    return pointer;
  }

  template <class T>
  absl::Span<T> Array(T* first, size_t count, const char* name) const {
    return {count == 0 ? first : NotNull(first, name), count};
  }

  // Throws unless index < count.
  size_t Index(size_t index, size_t count) const;

 private:
  [[noreturn]] void FailNull(const char* name) const;

  const char* who_;
};

}  // namespace tapeflow::internal::c

#endif  // TAPEFLOW_SRC_C_STATUS_H_
