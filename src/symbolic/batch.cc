// What puts a trace's values in lanes: a Vmap, and a large product of matrices.

#include <algorithm>
#include <vector>

#include "src/core/scoped_value.h"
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
  recorder.NoteVmap();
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

Symbols MultiplyInLanes(SymbolSpan a, SymbolSpan b, size_t depth, int op) {
  constexpr size_t kLeastRows = 16;
  constexpr size_t kLeastDepth = 4;
  const auto is_constant = [](const Symbol& x) { return x.trace() == 0; };
  if (depth < kLeastDepth || a.size() < kLeastRows * depth ||
      (std::ranges::all_of(a, is_constant) &&
       std::ranges::all_of(b, is_constant)))
    return {};
  Recorder& recorder = Recorder::Current();
  if (recorder.vector_lanes == 0 || !recorder.may_batch() ||
      std::ranges::count_if(a, scalar::IsStructuralZero<Symbol>) * 2 >
          std::ssize(a))
    return {};
  ScalarGraph& graph = recorder.graph();
  const size_t rows = a.size() / depth;
  std::vector<Id> columns;
  columns.reserve(depth);
  for (size_t k = 0; k < depth; ++k)
    columns.push_back(graph.Stack(recorder.NodesOf(a.subspan(k * rows, rows))));
  const ScopedValue fusing(graph.fuses, true);
  Symbols product;
  for (; !b.empty(); b = b.subspan(depth)) {
    Id sum = graph.Apply(op, columns[0], recorder.NodeOf(b[0]));
    for (size_t k = 1; k < depth; ++k)
      sum = graph.Apply<formula::Add>(
          sum, graph.Apply(op, columns[k], recorder.NodeOf(b[k])));
    for (size_t i = 0; i < rows; ++i)
      product.push_back(
          recorder.SymbolOf(graph.Extract(sum, static_cast<int32_t>(i))));
  }
  return product;
}

Unbatched::Unbatched() { ++Recorder::Current().num_unbatched; }
Unbatched::~Unbatched() { --Recorder::Current().num_unbatched; }

}  // namespace tapeflow::internal::symbolic
