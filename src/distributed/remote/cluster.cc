// The part of a Context that knows of workers.

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "src/core/fork.h"
#include "src/device/device_list.h"
#include "src/distributed/remote/remote_device.h"
#include "tapeflow/device/context.h"

namespace tapeflow {
namespace internal::remote {

// It never changes once made, so copies of a context may share it.
struct ClusterState {
  struct Entry {
    std::string job;
    size_t index = 0;
    std::string address;
    std::shared_ptr<Task> task = nullptr;
    std::vector<Device> devices = {};

    std::string name() const { return Text("/job:", job, "/task:", index); }
    std::string full_name() const {
      return Text("/job:", job, "/replica:0/task:", index);
    }
  };

  ContextOptions options;
  std::shared_ptr<PlacementPolicy> policy;
  std::vector<Entry> entries = {};
};

namespace {

using ClusterEntry = ClusterState::Entry;

std::vector<ClusterEntry> EntriesOf(const Cluster& cluster) {
  std::vector<ClusterEntry> entries;
  for (const auto& [job, addresses] : cluster) {
    const bool is_plain = std::ranges::all_of(job, [](char c) {
      return absl::ascii_isalnum(c) || c == '_' || c == '-';
    });
    if (job.empty() || job == "localhost" || !is_plain) {
      Fail("Context", "a job's name must be letters, digits, '_' and '-', and ",
           "not 'localhost', got '", job, "'");
    }
    for (size_t i = 0; i < addresses.size(); ++i)
      entries.push_back({.job = job, .index = i, .address = addresses[i]});
  }
  return entries;
}

// The entry keeps the devices that it already has, so that those in use go on
// working.
void SetDeviceCount(const ClusterState& state, ClusterEntry& entry,
                    size_t count) {
  while (entry.devices.size() > count) entry.devices.pop_back();
  for (size_t i = entry.devices.size(); i < count; ++i) {
    Device device(MakeRemoteDevice(Text(entry.full_name(), "/device:CPU:", i),
                                   entry.task, state.policy));
    if (state.options.execution == Execution::kAsynchronous)
      device = AsyncDevice(device, state.options.max_ops_in_flight);
    entry.devices.push_back(std::move(device));
  }
}

// No task moves until every new address has answered.
ClusterState Updated(const ClusterState& old, const Cluster& cluster) {
  ClusterState state = {old.options, old.policy, EntriesOf(cluster)};
  std::vector<std::pair<ClusterEntry*, Link>> links;
  for (ClusterEntry& entry : state.entries) {
    const auto before =
        std::ranges::find(old.entries, entry.name(), &ClusterEntry::name);
    if (before != old.entries.end()) {
      entry.task = before->task;
      entry.devices = before->devices;
      if (before->address == entry.address) continue;
    }
    links.emplace_back(&entry, MakeLink("Context", entry.name(), entry.address,
                                        state.options.client));
  }
  std::vector<std::shared_ptr<Session>> sessions;
  sessions.reserve(links.size());
  for (const auto& [entry, link] : links)
    sessions.push_back(MakeProcessLocal<Session>(link, ""));
  for (size_t i = 0; i < links.size(); ++i) {
    ClusterEntry& entry = *links[i].first;
    if (entry.task == nullptr) {
      entry.task = std::make_shared<Task>(sessions[i]);
    } else {
      entry.task->MoveTo(sessions[i]);
    }
    SetDeviceCount(state, entry, sessions[i]->welcome().cpu_devices);
  }
  return state;
}

bool IsRemoteDevice(const Device& device) {
  return !MatchesDeviceName(device.name(), "job:localhost");
}

}  // namespace
}  // namespace internal::remote

namespace remote = internal::remote;

void Context::JoinCluster(const ContextOptions& options,
                          std::shared_ptr<internal::PlacementPolicy> policy) {
  cluster_ = std::make_shared<const remote::ClusterState>(
      remote::ClusterState{options, std::move(policy)});
  Cluster cluster = options.cluster;
  const bool is_listed = std::ranges::any_of(cluster, [&](const auto& job) {
    return std::ranges::count(job.second, options.target) > 0;
  });
  if (options.target != "local" && !is_listed)
    cluster["worker"].push_back(options.target);
  UpdateCluster(cluster);
}

void Context::UpdateCluster(const Cluster& cluster) {
  cluster_ = std::make_shared<const remote::ClusterState>(
      remote::Updated(*cluster_, cluster));
  std::erase_if(devices_, remote::IsRemoteDevice);
  for (const remote::ClusterEntry& entry : cluster_->entries) {
    const bool is_target = entry.address == cluster_->options.target;
    devices_.insert(is_target ? devices_.begin() : devices_.end(),
                    entry.devices.begin(), entry.devices.end());
  }
}

bool Context::IsAlive(std::string_view task, double timeout_seconds) const {
  remote::CheckSeconds("IsAlive", "the timeout", timeout_seconds, 0.001);
  std::string known;
  for (const remote::ClusterEntry& entry : cluster_->entries) {
    if (internal::MatchesDeviceName(entry.full_name(), task))
      return entry.task->IsAlive(timeout_seconds);
    known += internal::Text(known.empty() ? "" : ", ", entry.name());
  }
  internal::FailWith(ErrorCode::kNotFound, "IsAlive", "there is no task '",
                     task, "'; the cluster has ",
                     known.empty() ? "none" : known);
}

}  // namespace tapeflow
