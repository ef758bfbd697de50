#include "src/distributed/remote/coordination.h"

#include <atomic>
#include <future>

#include "tests/distributed/remote/remote_testing.h"

namespace tapeflow::testing::coordination_test {
namespace {

TEST_CASE("Get waits for its key until its deadline", "[threads]") {
  remote::Coordination service;
  auto waiting =
      std::async(std::launch::async, [&] { return service.Get("key", 60); });
  service.Set("key", "value");
  CHECK(waiting.get() == "value");
  service.Erase("key");
  CHECK_THAT(ErrorOf([&] { service.Get("key", 0.01); }),
             IsError(ErrorCode::kDeadlineExceeded, {"'key'"}));
  CHECK_THAT(ErrorOf([&] { service.Get("key", NAN); }), ErrorSays({"timeout"}));

  internal::Cancellation cancellation;
  const internal::Cancellation::Scope scope(cancellation);
  cancellation.Cancel();
  CHECK_THAT(ErrorOf([&] { service.Get("key", 600); }),
             IsError(ErrorCode::kCancelled, {"Get"}));
}

TEST_CASE("The key-value store is bounded") {
  remote::Coordination service;
  const std::string half(remote::Coordination::kMaxStoreBytes / 2, 'x');
  service.Set("a", half);
  service.Set("a", half);
  CHECK_THAT(ErrorOf([&] { service.Set("b", half); }),
             IsError(ErrorCode::kResourceExhausted, {"'b'"}));
  service.Erase("a");
  service.Set("b", half);
  CHECK(service.Get("b", 0).size() == half.size());
}

TEST_CASE("No member passes a barrier before all have come", "[threads]") {
  remote::Coordination service;
  const std::vector<std::string_view> members = {"a", "b", "c"};
  // An attempt that failed does not count as an arrival.
  CHECK_THAT(ErrorOf([&] { service.Barrier("gate", "a", members, 0.01); }),
             IsError(ErrorCode::kDeadlineExceeded, {"lacks 'b', 'c'"}));
  CHECK_THAT(ErrorOf([&] { service.Barrier("gate", "d", members, 1); }),
             ErrorSays({"'d' is not among"}));
  std::atomic<int> arrivals = 0;
  std::vector<std::future<bool>> in_step;
  in_step.reserve(members.size());
  for (const std::string_view member : members) {
    in_step.push_back(std::async(std::launch::async, [&, member] {
      bool holds = true;
      for (int round = 1; round <= 20; ++round) {
        ++arrivals;
        service.Barrier("gate", member, members, 60);
        holds &= arrivals >= 3 * round;
      }
      return holds;
    }));
  }
  for (auto& result : in_step) CHECK(result.get());
}

TEST_CASE("A member whose heartbeats stop breaks a barrier", "[threads]") {
  const auto worker = StartDirect({.lease_seconds = 1.5});
  remote::Session living(worker->link(), "living");
  worker->Open("silent");
  const auto members = [&] {
    return remote::DecodeNames(living.Ask({.verb = remote::Verb::kMembers}));
  };
  CHECK(members() == std::vector<std::string>{"living", "silent"});
  CHECK_THAT(ErrorOf([&] {
               living.Ask({.verb = remote::Verb::kBarrier,
                           .name = "gate",
                           .members = {"living", "silent"},
                           .seconds = 30});
             }),
             IsError(ErrorCode::kUnavailable, {"'silent' was lost"}));
  CHECK(members() == std::vector<std::string>{"living"});
}

}  // namespace
}  // namespace tapeflow::testing::coordination_test
