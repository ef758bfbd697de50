#ifndef TAPEFLOW_SRC_CORE_SCRATCH_H_
#define TAPEFLOW_SRC_CORE_SCRATCH_H_

#include <cstddef>

#include "src/core/pool.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal::pool {

// The working memory of compiled code, aligned as the pool's blocks are. Its
// contents are unset, and a little of it costs nothing.
template <class T>
class Scratch {
 public:
  explicit Scratch(size_t count)
      : bytes_(count * sizeof(T)),
        data_(bytes_ <= sizeof(own_) ? own_
                                     : static_cast<T*>(Allocate(bytes_))) {
    if (data_ == nullptr)
      throw Error(ErrorCode::kResourceExhausted,
                  "Trace: out of memory for a fused region");
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != own_) Free(data_, bytes_);
  }

  T* data() const { return data_; }

 private:
  alignas(kAlignment) T own_[2048 / sizeof(T)];
  size_t bytes_;
  T* data_;
};

}  // namespace tapeflow::internal::pool

#endif  // TAPEFLOW_SRC_CORE_SCRATCH_H_
