#ifndef TAPEFLOW_SCALAR_ADJOINTS_H_
#define TAPEFLOW_SCALAR_ADJOINTS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/tape_memory.h"

namespace tapeflow::internal::scalar {

// A value's place on its tape.
using Slot = uint32_t;

// Gives `adjoint`, and leaves zero bytes. Those are a zero of every scalar
// type, so tapes of all types can share their spare memory.
template <ScalarType T>
TAPEFLOW_INLINE T TakeAdjoint(T& adjoint) {
  T taken = Copied(adjoint);
  std::memset(static_cast<void*>(&adjoint), 0, sizeof(T));
  return taken;
}

// An adjoint for each slot. A sweep zeroes what it consumes, so the array is
// seldom cleared as a whole.
template <ScalarType T>
class Adjoints {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  Adjoints() = default;
  Adjoints(const Adjoints&) = delete;
  Adjoints& operator=(const Adjoints&) = delete;
  ~Adjoints() { Release(); }

  T* data() { return reinterpret_cast<T*>(block_->begin()); }
  // No slot from here on has an adjoint.
  Slot end() const { return end_; }

  // Makes room for the slots up to `slot`.
  void Cover(Slot slot) {
    if (slot >= end_) Extend(slot + 1);
  }

  void Add(Slot slot, const T& adjoint) {
    Cover(slot);
    data()[slot] += adjoint;
  }

  T Get(Slot slot) { return slot < end_ ? data()[slot] : T(); }
  T Take(Slot slot) { return slot < end_ ? TakeAdjoint(data()[slot]) : T(); }

  // For a careful sweep: a flag for each slot before end(), which is set if the
  // targets reach it with no mask between.
  char* reached() {
    if (reached_.size() < end_) reached_.resize(end_);
    return reached_.data();
  }
  void Reach(Slot slot) {
    Cover(slot);
    reached()[slot] = 1;
  }

  // Zeroes the slots from `first` on.
  void Clear(Slot first = 0) {
    if (first < reached_.size()) reached_.resize(first);
    if (first >= end_) return;
    std::memset(static_cast<void*>(data() + first), 0,
                (end_ - first) * sizeof(T));
    end_ = first;
  }
  // As Clear, for slots that are known to be zero already.
  void Forget(Slot first) {
    if (first < end_) end_ = first;
  }

 private:
  void Extend(Slot end) {
    if (block_ == nullptr || block_->bytes < end * sizeof(T)) {
      const size_t slots = size_t{end} + (block_ == nullptr ? 256 : end / 2);
      Block* larger = SpareAdjoints::Take(slots * sizeof(T));
      if (end_ > 0)
        std::memcpy(larger->begin(), block_->begin(), end_ * sizeof(T));
      Release();
      block_ = larger;
    }
    end_ = end;
  }

  void Release() {
    if (block_ == nullptr) return;
    if (end_ > 0) std::memset(static_cast<void*>(data()), 0, end_ * sizeof(T));
    SpareAdjoints::Give(block_);
  }

  Block* block_ = nullptr;
  Slot end_ = 0;
  std::vector<char> reached_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_ADJOINTS_H_
