// Hashes of what a function recorded, to tell if it records the same again.

#ifndef TAPEFLOW_SCALAR_DIGEST_H_
#define TAPEFLOW_SCALAR_DIGEST_H_

#include <bit>
#include <cstdint>
#include <type_traits>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/reverse.h"

namespace tapeflow::internal::scalar {

class Digest {
 public:
  uint64_t value() const { return value_; }

  void MixWord(uint64_t word) {
    value_ = (std::rotl(value_, 29) + word) * 0x9e3779b97f4a7c15;
  }

  // The value, and any slopes that it carries.
  template <ScalarType T>
  void Mix(const T& x) {
    if constexpr (Active<T>) {
      Mix(x.value());
      if constexpr (Forward<T>) {
        for (int i = 0; i < Layer<T>::kDirections; ++i)
          Mix(Layer<T>::Tangent(x, i));
      } else if constexpr (std::is_same_v<T, Real>) {
        if (!Layer<T>::IsConstant(x)) Mix(LinkOf(x).scale);
      }
    } else {
      MixWord(std::bit_cast<uint64_t>(x));
    }
  }

 private:
  uint64_t value_ = 1;
};

// Hashes the slopes that are recorded from its construction on, by the tape of
// each reverse layer of A. Those of the outer layers are higher derivatives.
template <ScalarType A>
class SlopeWatcher {
 public:
  void MixInto(Digest& /*digest*/) const {}
};

template <Forward A>
class SlopeWatcher<A> : public SlopeWatcher<typename A::Value> {};

template <Backward A>
class SlopeWatcher<A> {
  using T = typename A::Value;

 public:
  void MixInto(Digest& digest) const {
    outer_.MixInto(digest);
    if (tape_ == nullptr) return;
    Visitor visitor = {*tape_, mark_.slot(), digest};
    tape_->ReadBackTo(mark_, visitor);
  }

 private:
  struct Visitor {
    // The slots move when the function is recorded again at another place.
    void MixOperand(Slot slot) {
      digest.MixWord(slot < first ? 0 : slot - first + 1);
    }
    // Whether a sum has an entry of its own kind can depend on the place too.
    void OnSum(Slot slot, Slot a, Slot b) { OnBinary(slot, 1, a, 1, b); }
    void OnDifference(Slot slot, Slot a, Slot b) {
      OnBinary(slot, 1, a, -1, b);
    }
    void OnUnary(Slot /*slot*/, const T& slope, Slot a) {
      digest.Mix(slope);
      MixOperand(a);
    }
    void OnBinary(Slot slot, const T& p, Slot a, const T& q, Slot b) {
      OnUnary(slot, p, a);
      OnUnary(slot, q, b);
    }
    void OnStep(Slot /*slot*/, Slot number) {
      digest.MixWord(tape.step(number).SlopeDigest());
    }

    const Recording<T>& tape;
    Slot first;
    Digest& digest;
  };

  SlopeWatcher<T> outer_;
  const Recording<T>* tape_ = cursor<T>.tape;
  Mark mark_ = tape_ != nullptr ? tape_->mark() : Mark();
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_DIGEST_H_
