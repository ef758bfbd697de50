#include "src/c/status.h"

#include <exception>
#include <new>
#include <stdexcept>

#include "src/core/fail.h"

namespace tapeflow::internal::c {

tapeflow_code Guard(tapeflow_status* status,
                    absl::FunctionRef<void()> body) noexcept {
  const auto report = [status](tapeflow_code code, const char* message) {
    tapeflow_status_set(status, code, message);
    return code;
  };
  try {
    body();
    return report(TAPEFLOW_OK, nullptr);
  } catch (const Error& error) {
    return report(static_cast<tapeflow_code>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return report(TAPEFLOW_RESOURCE_EXHAUSTED, "out of memory");
  } catch (const std::length_error&) {
    return report(TAPEFLOW_RESOURCE_EXHAUSTED, "a count is too large to hold");
  } catch (const std::exception& error) {
    return report(TAPEFLOW_INTERNAL, error.what());
  } catch (...) {
    return report(TAPEFLOW_INTERNAL, "an exception of unknown type");
  }
}

void CallBack(const char* who, absl::FunctionRef<void(tapeflow_status*)> call) {
  tapeflow_status status;
  call(&status);
  if (status.code != TAPEFLOW_OK)
    FailWith(static_cast<ErrorCode>(status.code), who, status.message);
}

size_t Arguments::Index(size_t index, size_t count) const {
  if (index >= count) {
    FailWith(ErrorCode::kOutOfRange, who_, "needs an index below ", count,
             ", got ", index);
  }
  return index;
}

void Arguments::CheckStructSize(size_t size, size_t least, size_t most) const {
  if (size < least || size > most)
    Fail(who_, "needs a struct_size from ", least, " to ", most, ", got ",
         size);
}

void Arguments::FailNull(const char* name) const {
  Fail(who_, "got NULL for ", name);
}

}  // namespace tapeflow::internal::c

tapeflow_status* tapeflow_status_new() {
  return new (std::nothrow) tapeflow_status;
}

void tapeflow_status_delete(tapeflow_status* status) { delete status; }

tapeflow_code tapeflow_status_code(const tapeflow_status* status) {
  if (status == nullptr) return TAPEFLOW_INVALID_ARGUMENT;
  return status->code;
}

const char* tapeflow_status_message(const tapeflow_status* status) {
  return status == nullptr ? "the status is NULL" : status->message.c_str();
}

void tapeflow_status_set(tapeflow_status* status, tapeflow_code code,
                         const char* message) {
  if (status == nullptr) return;
  status->code = code;
  if (code == TAPEFLOW_OK || message == nullptr) return status->message.clear();
  try {
    status->message = message;
  } catch (const std::bad_alloc&) {
    status->message.clear();
  }
}
