// The tape beneath Reverse<T>, and its writing end.
//
// A value's id is a tag and a slot. A tape takes a new tag when it starts and
// when it is rewound, so a comparison tells an operand of the open tape from
// a constant, a leftover, and a value of another tape or thread.

#ifndef TAPEFLOW_SCALAR_RECORDING_H_
#define TAPEFLOW_SCALAR_RECORDING_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/tags.h"
#include "tapeflow/scalar/tape_memory.h"

// The most operations that one tape holds. Define it lower to bound a tape.
#ifndef TAPEFLOW_MAX_SCALAR_OPS
#define TAPEFLOW_MAX_SCALAR_OPS 2140000000
#endif

namespace tapeflow::internal::scalar {

using Id = uint64_t;

// An id keeps 31 bits of the tag.
constexpr Id MakeId(Tag tag, Slot slot) { return Id{tag} << 33 | slot; }
constexpr Tag TagOf(Id id) { return static_cast<Tag>(id >> 33); }
constexpr Slot SlotOf(Id id) { return static_cast<Slot>(id); }

// The bit between the two tells a source of a ScalarTape from the functions of
// it that share its slot.
inline constexpr Id kWatched = Id{1} << 32;
constexpr Id Unwatched(Id id) { return id & ~kWatched; }

inline constexpr Id kConstantId = 0;
// Computed from active values where no tape was open. It is a number like any
// other, but no tape accepts it.
inline constexpr Id kUnrecordedId = MakeId(1, 0);

// Where the next entry goes.
template <class T>
struct Cursor {
  std::byte* at = nullptr;
  std::byte* limit = nullptr;  // Any entry fits below this.
  Id id = MakeId(kNoTape, 0);
  Recording<T>* tape = nullptr;
  // The last id that still has the tape's first tag, if it was ever rewound.
  // A model's parameters are before it, and every path reads them.
  Id last_kept = MakeId(kNoTape, 0);

  // Whether an entry on these operands can be appended with no more ado.
  TAPEFLOW_INLINE bool Accepts(Id a, Id b) const {
    return Has(a) && Has(b) && at < limit;
  }
  TAPEFLOW_INLINE bool Has(Id a) const {
    if (TagOf(a ^ id) == 0) [[likely]]
      return true;
    // The difference is this small only for that tag and an earlier slot.
    return (last_kept - Unwatched(a)) >> 32 == 0;
  }

  template <class E>
  TAPEFLOW_INLINE Id Append(const E& entry) {
    std::byte* const place = at;
    const Id result = id;
    new (place) E(entry);
    Prefetch(place, kPrefetchBytes);
    at = place + sizeof(E);
    id = result + 1;
    return result;
  }
};

// The cursor of this thread's open tape.
template <class T>
TAPEFLOW_SHARED constinit inline thread_local Cursor<T> cursor;

// A point between two entries.
struct Mark {
  Id last = 0;  // The id of the slot before it.
  Block* chunk = nullptr;
  std::byte* at = nullptr;
  size_t num_steps = 0;

  Slot slot() const { return SlotOf(last) + 1; }
};

template <ScalarType T>
class Recording {
 public:
  // Makes a tape this thread's open one, until the scope ends.
  class Scope {
   public:
    explicit Scope(Recording& tape) : tape_(tape) { tape_.Open(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { tape_.Close(); }

   private:
    Recording& tape_;
  };

  // Slots start at 1, since 0 stands for a constant.
  Recording() : chunk_(SpareChunks::Take(ChunkKind::kBytes)) {
    chunk_->previous = nullptr;
    parked_ = {chunk_->begin(), LimitOf(chunk_), MakeId(NewTag(), 1), this};
    start_ = {.last = parked_.id - 1, .chunk = chunk_, .at = parked_.at};
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() { ReleaseChunksAbove(nullptr); }

  bool is_open() const { return cursor<T>.tape == this; }
  const Mark& start() const { return start_; }
  Step<T>& step(size_t number) const { return *steps_[number]; }

  // Whether any entry or step may be at a singular point, and the first that
  // may.
  bool may_be_singular() const { return first_tainted_ != kNoSlot; }
  Slot first_tainted() const { return first_tainted_; }
  // How many such were ever recorded, even if the tape was rewound since.
  uint64_t num_tainted() const { return num_tainted_; }
  bool had_singular_entry() const { return had_singular_entry_; }

  // On a tape that is read for a sparsity pattern, an input that stands for no
  // argument. On any other it is kConstantId.
  Id anchor() const { return anchor_; }

  // The members below need the tape to be open.

  void AppendAnchor() { anchor_ = AppendInput(); }

  void NoteSingularEntry(Id id) {
    NoteTaint(id);
    had_singular_entry_ = true;
  }

  template <class E>
  TAPEFLOW_INLINE Id Append(const E& entry) {
    if (cursor<T>.at >= cursor<T>.limit) [[unlikely]]
      Grow();
    return cursor<T>.Append(entry);
  }
  TAPEFLOW_INLINE Id AppendInput() { return Append(Operands{0, kInput}); }

  // Gives the id of the first output.
  Id AppendStep(std::unique_ptr<Step<T>> step) {
    const Slot count = step->num_outputs;
    steps_.push_back(std::move(step));
    const Id id = Append(Operands{static_cast<Slot>(steps_.size() - 1), kStep});
    if (steps_.back()->may_be_singular) NoteTaint(id);
    for (Slot i = 0; i < count; ++i) AppendInput();
    return id + 1;
  }

  // The slot of a value of this tape, or 0 for a constant.
  TAPEFLOW_INLINE Slot CheckedSlot(Id id) const {
    if (TagOf(id) != TagOf(cursor<T>.id) && id != kConstantId &&
        !HeldBeforeRewind(id)) [[unlikely]]
      ThrowForeign(id);
    return SlotOf(id);
  }

  bool Holds(Id id) const {
    return TagOf(id) == TagOf(state().id) || HeldBeforeRewind(id);
  }

  Mark mark() const {
    const Id last = cursor<T>.id - 1;
    const bool just_rewound =
        !spans_.empty() && SlotOf(spans_.back()) == SlotOf(last);
    return {just_rewound ? spans_.back() : last, chunk_, cursor<T>.at,
            steps_.size()};
  }

  // Drops what follows `mark`. No tape accepts those values again.
  [[gnu::noinline]] void Rewind(const Mark& mark) {
    while (!spans_.empty() && SlotOf(spans_.back()) >= SlotOf(mark.last))
      spans_.pop_back();
    spans_.push_back(mark.last);
    ReleaseChunksAbove(mark.chunk);
    steps_.resize(mark.num_steps);
    if (first_tainted_ >= mark.slot()) first_tainted_ = kNoSlot;
    cursor<T> = {mark.at, LimitOf(chunk_), MakeId(NewTag(), mark.slot()), this,
                 spans_.front()};
  }

  // Shows `visitor` the entries after `mark`, last first. It may record more
  // and rewind that again.
  template <class Visitor>
  TAPEFLOW_INLINE void ReadBackTo(const Mark& mark, Visitor& visitor) const {
    Slot slot = SlotOf(cursor<T>.id);
    const std::byte* end = cursor<T>.at;
    for (Block* chunk = chunk_;; chunk = chunk->previous, end = chunk->used) {
      const bool is_last = chunk == mark.chunk;
      slot = ReadBackward<T>(is_last ? mark.at : chunk->begin(), end, slot,
                             visitor);
      if (is_last) return;
    }
  }

  // The same for the whole tape, whose chunks are freed once they are read.
  // Only the tape's destruction may follow.
  template <class Visitor>
  TAPEFLOW_INLINE void Consume(Visitor& visitor) {
    for (;;) {
      const Slot slot = ReadBackward<T>(chunk_->begin(), cursor<T>.at,
                                        SlotOf(cursor<T>.id), visitor);
      if (chunk_->previous == nullptr) return;
      DropLastChunk(slot);
    }
  }

 private:
  static constexpr Slot kNoSlot = kFlag;  // Above every slot.
  static constexpr size_t kLargestEntry = sizeof(Entry<T, 2>);
  static_assert(kLargestEntry < ChunkKind::kBytes / 2,
                "tapeflow: this scalar type is too large for a tape.");

  static std::byte* LimitOf(Block* chunk) {
    return chunk->end() - kLargestEntry;
  }

  const Cursor<T>& state() const { return is_open() ? cursor<T> : parked_; }

  void NoteTaint(Id id) {
    first_tainted_ = std::min(first_tainted_, SlotOf(id));
    ++num_tainted_;
  }

  void Open() {
    outer_ = cursor<T>.tape;
    if (outer_ != nullptr) outer_->parked_ = cursor<T>;
    cursor<T> = parked_;
  }

  void Close() {
    if (is_open()) {
      parked_ = cursor<T>;
      cursor<T> = outer_ != nullptr ? outer_->parked_ : Cursor<T>();
      return;
    }
    // A newer tape outlives this one.
    for (Recording* tape = cursor<T>.tape; tape != nullptr;
         tape = tape->outer_) {
      if (tape->outer_ == this) tape->outer_ = outer_;
    }
  }

  [[gnu::noinline]] void Grow() {
    static_assert(TAPEFLOW_MAX_SCALAR_OPS +
                      ChunkKind::kLargeBytes / sizeof(Operands) <
                  kFlag);
    if (SlotOf(cursor<T>.id) > TAPEFLOW_MAX_SCALAR_OPS) {
      throw Error(ErrorCode::kResourceExhausted,
                  "the scalar tape has run out of indices: use Checkpoint, or "
                  "rewind a ScalarTape");
    }
    Block* chunk = SpareChunks::Take(SlotOf(cursor<T>.id) > ChunkKind::kLongTape
                                         ? ChunkKind::kLargeBytes
                                         : ChunkKind::kBytes);
    chunk_->used = cursor<T>.at;
    chunk->previous = std::exchange(chunk_, chunk);
    cursor<T>.at = chunk->begin();
    cursor<T>.limit = LimitOf(chunk);
  }

  void ReleaseChunksAbove(const Block* kept) {
    while (chunk_ != kept)
      SpareChunks::Give(std::exchange(chunk_, chunk_->previous));
  }

  // `first` is the slot of its first entry.
  [[gnu::noinline]] void DropLastChunk(Slot first) {
    const Id* span = SpanOf(first - 1);
    const Tag tag = TagOf(span != nullptr ? *span : cursor<T>.id);
    Rewind({MakeId(tag, first - 1), chunk_->previous, chunk_->previous->used,
            steps_.size()});
  }

  // The entry of spans_ that covers `slot`, or null if it has the current tag.
  const Id* SpanOf(Slot slot) const {
    size_t low = 0;
    for (size_t high = spans_.size(); low < high;) {
      const size_t middle = (low + high) / 2;
      if (SlotOf(spans_[middle]) < slot) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low < spans_.size() ? &spans_[low] : nullptr;
  }

  [[gnu::noinline]] bool HeldBeforeRewind(Id id) const {
    const Id* span = SpanOf(SlotOf(id));
    return span != nullptr && TagOf(*span) == TagOf(id);
  }

  [[noreturn, gnu::noinline]] void ThrowForeign(Id id) const {
    for (const Recording* tape = outer_; tape != nullptr; tape = tape->outer_) {
      if (!tape->Holds(id)) continue;
      throw MixingError(
          ErrorCode::kFailedPrecondition,
          "a value of an outer tape was used under an inner one of the "
          "same scalar type, and their derivatives would mix. Lift the "
          "inner point to the outer type T, as in Grad(g)(T(1))");
    }
    throw Error(ErrorCode::kFailedPrecondition,
                "an active scalar does not belong to the open tape: it was "
                "computed on another thread, or on a tape that has ended or "
                "was rewound. StopGradient(x) makes it a constant. For a "
                "library that dlopen loads to share the program's tapes, link "
                "the program with -rdynamic");
  }

  Block* chunk_;
  Cursor<T> parked_;  // While the tape is not the open one.
  Recording* outer_ = nullptr;
  Mark start_;
  Id anchor_ = kConstantId;
  uint64_t num_tainted_ = 0;
  Slot first_tainted_ = kNoSlot;
  bool had_singular_entry_ = false;
  // The last id of each run of slots that has an earlier tag, in order.
  std::vector<Id> spans_;
  std::vector<std::unique_ptr<Step<T>>> steps_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_RECORDING_H_
