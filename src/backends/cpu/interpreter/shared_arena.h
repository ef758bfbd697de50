// The memory for the intermediate values of compiled graphs. A graph needs it
// only during a call, so all graphs draw on one stock. That has an arena for
// each call that has run at the same time as others, nested calls included, and
// none that is larger than some living graph needs.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SHARED_ARENA_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SHARED_ARENA_H_

#include <cstdint>

namespace tapeflow::internal {

// One frame's claim on the stock.
class SharedArena {
 public:
  struct Block {
    char* data = nullptr;
    int64_t bytes = 0;
  };

  // A smaller arena is not worth the lock that sharing takes.
  static constexpr int64_t kMinBytes = int64_t{64} << 10;

  // It claims nothing if `bytes` is less than kMinBytes.
  explicit SharedArena(int64_t bytes);
  SharedArena(const SharedArena&) = delete;
  SharedArena& operator=(const SharedArena&) = delete;
  ~SharedArena();

  bool has_claim() const { return bytes_ >= kMinBytes; }

  // Memory with unset contents, which is the caller's until it gives it back.
  // It is the same as last time if that is free.
  char* Borrow();
  void GiveBack();

 private:
  const int64_t bytes_;
  Block block_;  // The one that was borrowed last.
  bool is_borrowed_ = false;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SHARED_ARENA_H_
