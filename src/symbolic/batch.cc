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

int Batch::num_runs() { return Recorder::Current().num_body_runs; }

void Batch::CheckSame(SymbolSpan y, SymbolSpan again) {
  Recorder& recorder = Recorder::Current();
  const auto fingerprint = [&](const Symbol& x) {
    return recorder.FingerprintOf(recorder.NodeOf(x));
  };
  if (!std::ranges::equal(y, again, {}, fingerprint, fingerprint))
    recorder.Abandon(kImpureVmap);
}

Symbols Batch::Unstack(SymbolSpan y) const {
  Recorder& recorder = Recorder::Current();
  const std::vector<Id> ids = recorder.NodesOf(y);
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
