// How errors cross between C and C++, in both directions.

#ifndef TAPEFLOW_SRC_C_STATUS_H_
#define TAPEFLOW_SRC_C_STATUS_H_

#include <cstddef>
#include <cstring>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/c_api.h"

struct tapeflow_status {
  tapeflow_code code = TAPEFLOW_OK;
  std::string message;
};

namespace tapeflow::internal::c {

// Runs `body`, and reports what it throws as a code and in `status`, which may
// be null.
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

  // A copy of a struct that starts with its `struct_size`, and whose first
  // version ended with the member `last`. What the caller's version lacks is
  // zero.
  template <class T, class Member>
  T Versioned(const T* given, const char* name, Member T::* last) const {
    T current = {};
    const size_t least = reinterpret_cast<char*>(&(current.*last) + 1) -
                         reinterpret_cast<char*>(&current);
    CheckStructSize(NotNull(given, name)->struct_size, least, sizeof(T));
    std::memcpy(&current, given, given->struct_size);
    return current;
  }

  // Throws unless index < count.
  size_t Index(size_t index, size_t count) const;

 private:
  [[noreturn]] void FailNull(const char* name) const;
  void CheckStructSize(size_t size, size_t least, size_t most) const;

  const char* who_;
};

// Guard and GuardResult for the function `who`, whose body checks arguments.
template <class Body>
tapeflow_code Guard(const char* who, tapeflow_status* status,
                    const Body& body) noexcept {
  return Guard(status, [&] { body(Arguments(who)); });
}

template <class Body>
auto GuardResult(const char* who, tapeflow_status* status,
                 const Body& body) noexcept {
  return GuardResult(status, [&] { return body(Arguments(who)); });
}

}  // namespace tapeflow::internal::c

#endif  // TAPEFLOW_SRC_C_STATUS_H_
