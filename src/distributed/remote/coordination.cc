#include "src/distributed/remote/coordination.h"

#include <algorithm>

#include "src/core/cancellation.h"
#include "src/core/fail.h"

namespace tapeflow::internal::remote {
namespace {

void CheckCoordinationName(const char* who, std::string_view name) {
  if (!name.empty() && name.size() <= Coordination::kLongestName) return;
  Fail(who, "a name or key must have from 1 to ", Coordination::kLongestName,
       " bytes, got ", name.size());
}

int64_t EntryBytes(std::string_view key, std::string_view value) {
  constexpr int64_t kOverhead = 128;
  return kOverhead + std::ssize(key) + std::ssize(value);
}

}  // namespace

void Coordination::Join(std::string_view member) {
  CheckCoordinationName("Coordinator", member);
  const std::lock_guard lock(mutex_);
  ++joined_[std::string(member)];
}

void Coordination::Leave(std::string_view member) {
  const std::lock_guard lock(mutex_);
  const auto found = joined_.find(member);
  if (found == joined_.end() || --found->second > 0) return;
  joined_.erase(found);
  std::erase_if(rounds_, [&](const auto& entry) {
    if (!entry.second->members.contains(member)) return false;
    entry.second->lost = member;
    return true;
  });
  changed_.notify_all();
}

std::vector<std::string> Coordination::Members() const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(joined_.size());
  for (const auto& [name, times] : joined_) names.push_back(name);
  return names;
}

void Coordination::Set(std::string_view key, std::string_view value) {
  CheckCoordinationName("Set", key);
  const std::lock_guard lock(mutex_);
  int64_t bytes = store_bytes_ + EntryBytes(key, value);
  if (const auto old = store_.find(key); old != store_.end())
    bytes -= EntryBytes(key, old->second);
  if (bytes > kMaxStoreBytes) {
    FailWith(ErrorCode::kResourceExhausted, "Set", "'", key,
             "' would take the store past ", kMaxStoreBytes, " bytes");
  }
  // It swaps, since an assignment may keep the capacity of a longer value.
  std::string(value).swap(store_[std::string(key)]);
  store_bytes_ = bytes;
  changed_.notify_all();
}

void Coordination::Erase(std::string_view key) {
  const std::lock_guard lock(mutex_);
  const auto found = store_.find(key);
  if (found == store_.end()) return;
  store_bytes_ -= EntryBytes(key, found->second);
  store_.erase(found);
}

std::string Coordination::Get(std::string_view key, double seconds) {
  CheckCoordinationName("Get", key);
  CheckSeconds("Get", "the timeout", seconds);
  std::unique_lock lock(mutex_);
  if (Wait(lock, seconds, [&] { return store_.contains(key); }))
    return store_.find(key)->second;
  ThrowIfCancelled("Get");
  FailWith(ErrorCode::kDeadlineExceeded, "Get", "'", key,
           "' was not set within ", seconds, " seconds");
}

void Coordination::Barrier(std::string_view name, std::string_view member,
                           const std::vector<std::string_view>& members,
                           double seconds) {
  CheckCoordinationName("Barrier", name);
  CheckSeconds("Barrier", "the timeout", seconds);
  if (members.size() > kMaxMembers)
    Fail("Barrier", "takes up to ", kMaxMembers, " members, got ",
         members.size());
  Names listed;
  for (const std::string_view other : members) {
    CheckCoordinationName("Barrier", other);
    listed.emplace(other);
  }
  if (!listed.contains(member))
    Fail("Barrier", "'", member, "' is not among the members of '", name, "'");

  std::unique_lock lock(mutex_);
  const std::string key(name);
  const std::shared_ptr<Round> round =
      rounds_.try_emplace(key, std::make_shared<Round>(Round{listed}))
          .first->second;
  if (round->members != listed)
    Fail("Barrier", "others wait at '", name, "' with other members");
  if (!round->waiting.emplace(member).second)
    Fail("Barrier", "'", member, "' already waits at '", name, "'");
  if (round->waiting == listed) {
    round->passed = true;
    rounds_.erase(key);
    changed_.notify_all();
  }
  Wait(lock, seconds, [&] { return round->passed || !round->lost.empty(); });
  if (round->passed) return;
  if (!round->lost.empty()) {
    FailWith(ErrorCode::kUnavailable, "Barrier", "'", round->lost,
             "' was lost while others waited at '", name, "'");
  }

  std::string missing;
  for (const std::string& other : listed) {
    if (!round->waiting.contains(other))
      missing += Text(missing.empty() ? "'" : ", '", other, "'");
  }
  round->waiting.erase(std::string(member));
  if (round->waiting.empty()) rounds_.erase(key);
  ThrowIfCancelled("Barrier");
  FailWith(ErrorCode::kDeadlineExceeded, "Barrier", "after ", seconds,
           " seconds, '", name, "' still lacks ", missing);
}

bool Coordination::Wait(std::unique_lock<std::mutex>& lock, double seconds,
                        const std::function<bool()>& holds) {
  const Clock::time_point deadline = After(seconds);
  while (!holds()) {
    const Clock::time_point now = Clock::now();
    if (now >= deadline || Cancellation::Requested()) return false;
    changed_.wait_until(
        lock, std::min<Clock::time_point>(deadline, now + kPollPeriod));
  }
  return true;
}

}  // namespace tapeflow::internal::remote
