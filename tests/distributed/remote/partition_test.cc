// A worker in another network namespace, behind TLS and a token. partition.sh
// runs this in a namespace of its own, so no real network is touched.

#include <future>

#include "tapeflow/remote/coordinator.h"
#include "tests/distributed/remote/remote_testing.h"
#include "tests/distributed/remote/worker_process.h"

namespace tapeflow::testing::partition_test {
namespace {

TEST_CASE("A partition gives an error that names the task", "[.partition]") {
  REQUIRE(std::getenv("TAPEFLOW_OWN_NETWORK") != nullptr);
  CHECK(RunProgram({std::getenv("TAPEFLOW_WORKER"), "--address",
                    "0.0.0.0:7000"}) == 1);

  const Secrets secrets("192.0.2.2");
  std::vector<std::string> flags = secrets.Flags("0.0.0.0:7000");
  const bool outlasts_lease = GENERATE(false, true);
  flags.insert(flags.end(), {"--lease-seconds", outlasts_lease ? "1.5" : "60"});
  const WorkerProcess worker(flags, {"unshare", "--net"});
  const std::string process = std::to_string(worker.id());
  const auto there = [&](std::vector<std::string> words) {
    words.insert(words.begin(),
                 {"nsenter", "--net", "--target", process, "ip"});
    REQUIRE(RunProgram(words) == 0);
  };
  REQUIRE(RunProgram({"ip", "link", "add", "near", "up", "type", "veth", "peer",
                      "name", "far", "netns", process}) == 0);
  REQUIRE(RunProgram({"ip", "address", "add", "192.0.2.1/24", "dev", "near"}) ==
          0);
  there({"link", "set", "far", "up"});
  there({"address", "add", "192.0.2.2/24", "dev", "far"});

  const std::string address = "192.0.2.2:7000";
  CHECK_THAT(ErrorOf([&] {
               Context({.target = address, .client = {.token = secrets.token}});
             }),
             ErrorSays({"needs TLS"}));
  {
    const ClientOptions options = {.timeout_seconds = 3,
                                   .token = secrets.token,
                                   .trusted_certificates = secrets.certificate};
    const Context context({.target = address, .client = options});
    const Coordinator coordinator(address, "me", options);
    const Tensor w = Variable(CopyTo(Vec({1, 2}), context.device("CPU:0")));
    CHECK_THAT(w * w, HasValues({1, 4}));

    std::atomic<bool> is_stepping = false;
    auto stepping = std::async(std::launch::async, [&] {
      const auto step = Trace([&] { Assign(w, Abs(w)); });
      return ErrorOf([&] {
        for (;; is_stepping = true) step();
      });
    });
    CHECK(Eventually([&] { return is_stepping.load(); }));
    // Without its address, the far side drops each packet in silence.
    there({"address", "flush", "dev", "far"});
    CHECK_THAT(
        ErrorOf([&] { coordinator.Get("key", 0); }),
        IsError(ErrorCode::kDeadlineExceeded, {address, "did not answer"}));
    CHECK_THAT(stepping.get(), IsError(ErrorCode::kDeadlineExceeded,
                                       {"/job:worker/task:0", address}));
    CHECK_FALSE(context.IsAlive("/job:worker", 0.1));

    there({"address", "add", "192.0.2.2/24", "dev", "far"});
    REQUIRE(context.IsAlive("/job:worker", 60));
    if (outlasts_lease) {
      CHECK_THAT(ErrorOf([&] { Exp(w); }),
                 IsError(ErrorCode::kDataLoss, {"lease"}));
    } else {
      CHECK_THAT(w, HasValues({1, 2}));
    }
    CHECK_THAT(CopyTo(Vec({3}), w.device()) + 1, HasValues({4}));
  }
  REQUIRE(RunProgram({"ip", "link", "delete", "near"}) == 0);
}

}  // namespace
}  // namespace tapeflow::testing::partition_test
