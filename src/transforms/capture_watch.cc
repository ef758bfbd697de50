#include "src/transforms/capture_watch.h"

#include <algorithm>
#include <functional>

namespace tapeflow::internal {
namespace {

// After this many false alarms, a tensor is suspected only when it has fewer
// owners than ever, which cannot go on for long.
constexpr int kMaxFalseAlarms = 4;

}  // namespace

CaptureWatch::CaptureWatch(const Graph& graph, bool suspects_gains)
    : suspects_gains_(suspects_gains) {
  std::vector<const AbstractTensorHandle*> captured;
  captured.reserve(graph.captures.size());
  for (const Graph::Capture& capture : graph.captures)
    captured.push_back(&capture.tensor.handle());
  std::ranges::sort(captured);
  for (const Tensor& tensor : graph.used_tensors) {
    const AbstractTensorHandle& handle = tensor.handle();
    const int own = std::ranges::binary_search(captured, &handle) ? 2 : 1;
    if (handle.num_owners() <= own) continue;
    handle.CountRebindings();
    watched_.push_back({tensor, 0, handle.rebindings()});
  }
  CountOwners();
}

CaptureWatch::Suspects CaptureWatch::FindSuspects() {
  Suspects suspects;
  for (Watched& watched : watched_) {
    const int32_t owners = watched.tensor.handle().num_owners();
    const bool was_rebound =
        watched.tensor.handle().rebindings() != watched.rebindings;
    if (owners == watched.owners && !was_rebound) [[likely]]
      continue;
    const bool is_patient = watched.false_alarms < kMaxFalseAlarms;
    if (owners < watched.owners ||
        (was_rebound && watched.false_rebindings < kMaxFalseAlarms)) {
      suspects.push_back({&watched.tensor.handle(), true});
    } else if (is_patient && suspects_gains_) {
      suspects.push_back({&watched.tensor.handle(), false});
    } else if (is_patient) {
      watched.owners = owners;
    }
  }
  return suspects;
}

void CaptureWatch::CountOwners() {
  for (Watched& watched : watched_)
    watched.owners = watched.tensor.handle().num_owners();
}

void CaptureWatch::Dismiss(const Suspects& suspects) {
  for (Watched& watched : watched_) {
    if (watched.false_alarms < kMaxFalseAlarms &&
        std::ranges::binary_search(suspects, &watched.tensor.handle(), {},
                                   &Suspect::handle))
      ++watched.false_alarms;
    if (watched.false_rebindings < kMaxFalseAlarms &&
        watched.tensor.handle().rebindings() != watched.rebindings)
      ++watched.false_rebindings;
    const int32_t owners = watched.tensor.handle().num_owners();
    if (owners < watched.owners || watched.false_alarms < kMaxFalseAlarms)
      watched.owners = owners;
    watched.rebindings = watched.tensor.handle().rebindings();
  }
}

void CaptureWatch::RenewPatience() {
  for (Watched& watched : watched_)
    watched.false_alarms = watched.false_rebindings = 0;
}

void CaptureWatch::KeepSharedWith(const Graph& again) {
  std::erase_if(watched_, [&](const Watched& watched) {
    return !UsesHandle(again, &watched.tensor.handle());
  });
}

bool UsesHandle(const Graph& graph, const AbstractTensorHandle* handle) {
  return std::ranges::binary_search(
      graph.used_tensors, handle, std::less<>(),
      [](const Tensor& tensor) { return &tensor.handle(); });
}

}  // namespace tapeflow::internal
