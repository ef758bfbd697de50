// The library's side of a Vmap within a trace.

#include <algorithm>
#include <vector>

#include "src/symbolic/recorder.h"
#include "tapeflow/symbolic/transforms.h"

namespace tapeflow::internal::symbolic {

bool Batch::IsPossible(size_t count) {
  constexpr size_t kLeastExamples = 4;

  return count >= kLeastExamples && count <= size_t{kMaxOperations} &&
         Recorder::Current().may_batch();
}

Batch::Batch(size_t count) : count_(count) {
  Recorder::Current().lanes = static_cast<int32_t>(count);
  Recorder::Current().NoteVmap();
}

Batch::~Batch() { Recorder::Current().lanes = 1; }

Symbols Batch::Stack(SymbolSpan x) const {
  Recorder& recorder = Recorder::Current();
  Symbols stacked(x.size() / count_);
  std::vector<Id> elements(count_);
  for (size_t i = 0; i < stacked.size(); ++i) {
    for (size_t lane = 0; lane < count_; ++lane)
      elements[lane] = recorder.NodeOf(x[lane * stacked.size() + i]);
    stacked[i] = recorder.SymbolOf(recorder.graph().Stack(elements));
  }
  return stacked;
}

Symbols Batch::Unstack(SymbolSpan y, SymbolSpan again) const {
  Recorder& recorder = Recorder::Current();
  const std::vector<Id> ids = recorder.NodesOf(y);
  if (!std::ranges::equal(ids, recorder.NodesOf(again), [&](Id a, Id b) {
        return recorder.FingerprintOf(a) == recorder.FingerprintOf(b);
      }))
    recorder.Abandon(kImpureVmap);
  Symbols all;
  all.reserve(count_ * ids.size());
  for (size_t lane = 0; lane < count_; ++lane) {
    for (const Id id : ids) {
      all.push_back(recorder.SymbolOf(
          recorder.graph().Extract(id, static_cast<int32_t>(lane))));
    }
  }
  return all;
}

Unbatched::Unbatched() { ++Recorder::Current().num_unbatched; }
Unbatched::~Unbatched() { --Recorder::Current().num_unbatched; }

}  // namespace tapeflow::internal::symbolic
