// A scalar tape without its numbers. Two runs with the same structure have the
// same sparsity pattern, and so can share all that is worked out from it.

#ifndef TAPEFLOW_SCALAR_SPARSE_STRUCTURE_H_
#define TAPEFLOW_SCALAR_SPARSE_STRUCTURE_H_

#include <cstddef>
#include <vector>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/sweep.h"
#include "tapeflow/scalar/tape_memory.h"

namespace tapeflow::internal::scalar {

// An empty vector with room for an element for each entry of a tape. Most of
// the time to fill it would go to faulting in small pages.
template <class T>
std::vector<T> TapeSizedVector(size_t capacity) {
  std::vector<T> vector;
  vector.reserve(capacity);
  AskForHugePages(vector.data(), capacity * sizeof(T));
  return vector;
}

// The same, filled with zeros.
template <class T>
std::vector<T> TapeSizedZeros(size_t size) {
  std::vector<T> vector = TapeSizedVector<T>(size);
  vector.resize(size);
  return vector;
}

inline bool HasSteps(const Recording<double>& tape) {
  return tape.mark().num_steps > 0;
}

// `slot` depends on `a` and `b`, where 0 stands for no operand.
struct TapeLink {
  bool operator==(const TapeLink&) const = default;

  Slot slot, a, b;
};

// Calls `visit(link, slopes...)` for each entry, last first, with a slope for
// each operand, and then gives `visit` back. The tape must have no steps.
template <class Visit>
Visit ForEachEntry(const Recording<double>& tape, Visit visit) {
  struct Visitor {
    TAPEFLOW_INLINE void OnBinary(Slot slot, double p, Slot a, double q,
                                  Slot b) {
      visit(TapeLink{slot, a, b}, p, q);
    }
    TAPEFLOW_INLINE void OnUnary(Slot slot, double p, Slot a) {
      visit(TapeLink{slot, a, 0}, p);
    }
    TAPEFLOW_INLINE void OnSum(Slot slot, Slot a, Slot b) {
      OnBinary(slot, 1, a, 1, b);
    }
    TAPEFLOW_INLINE void OnDifference(Slot slot, Slot a, Slot b) {
      OnBinary(slot, 1, a, -1, b);
    }
    void OnStep(Slot /*slot*/, Slot /*number*/) {}

    Visit visit;
  };
  Visitor visitor = {visit};
  tape.ReadBackTo(tape.start(), visitor);
  return visitor.visit;
}

// Calls `visit(link)`, last first. There is a link for each entry or, on a tape
// with steps, for each dependence.
template <class Visit>
void ForEachLink(const Recording<double>& tape, Visit visit) {
  if (HasSteps(tape)) {
    ForEachDependence(tape, tape.start(), [&](Slot slot, Slot operand) {
      visit(TapeLink{slot, operand, 0});
    });
  } else {
    ForEachEntry(tape, [&](TapeLink link, auto... /*slopes*/) { visit(link); });
  }
}

// One run of a function. The inputs have the slots from 1 on, and the anchor
// follows them.
struct TapeRun {
  const Recording<double>& tape;
  int num_inputs;
  const std::vector<Slot>& outputs;
};

// Compares a tape's links with a list of them, as the tape is read.
class LinkMatcher {
 public:
  explicit LinkMatcher(const std::vector<TapeLink>& links)
      : next_(links.data()), end_(next_ + links.size()) {}

  // Whether this link and all before it were as listed.
  TAPEFLOW_INLINE bool Accept(TapeLink link) {
    if (next_ != end_ && *next_ == link) [[likely]] {
      ++next_;
      return true;
    }
    next_ = end_;
    has_failed_ = true;
    return false;
  }
  bool AcceptedAll() const { return !has_failed_ && next_ == end_; }

 private:
  const TapeLink* next_;
  const TapeLink* end_;
  bool has_failed_ = false;
};

struct TapeStructure {
  explicit TapeStructure(const TapeRun& run)
      : num_inputs(run.num_inputs),
        end(run.tape.mark().slot()),
        has_steps(HasSteps(run.tape)),
        outputs(run.outputs),
        links(TapeSizedVector<TapeLink>(end)) {
    ForEachLink(run.tape, [&](TapeLink link) { links.push_back(link); });
  }

  bool MatchesApartFromLinks(const TapeRun& run) const {
    return run.num_inputs == num_inputs && run.tape.mark().slot() == end &&
           HasSteps(run.tape) == has_steps && run.outputs == outputs;
  }

  bool Matches(const TapeRun& run) const {
    if (!MatchesApartFromLinks(run)) return false;
    LinkMatcher matcher(links);
    ForEachLink(run.tape, [&](TapeLink link) { matcher.Accept(link); });
    return matcher.AcceptedAll();
  }

  int num_inputs;
  Slot end;  // It follows the last slot.
  bool has_steps;
  std::vector<Slot> outputs;
  // Without steps, link i is that of the slot end - 1 - i, down to the anchor.
  std::vector<TapeLink> links;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SPARSE_STRUCTURE_H_
