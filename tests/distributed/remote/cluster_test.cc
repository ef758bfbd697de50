// Contexts, workers and coordinators over gRPC on loopback.

#include <csignal>
#include <future>
#include <optional>
#include <set>
#include <thread>

#include "src/core/pool.h"
#include "tapeflow/remote/coordinator.h"
#include "tests/distributed/remote/remote_testing.h"
#include "tests/distributed/remote/token_folder.h"
#include "tests/distributed/remote/worker_process.h"
#include "tests/support/child_process.h"

namespace tapeflow::testing::cluster_test {
namespace {

Tensor DoubledOn(const Context& context, const char* device = "CPU:0") {
  return CopyTo(Vec({1, 2}), context.device(device)) * 2;
}

TEST_CASE("A context lists the devices of its target and its cluster") {
  const Worker target({.cpu_devices = 2});
  const Worker other;
  const Context context(
      {.execution = GENERATE(Execution::kSynchronous, Execution::kAsynchronous),
       .target = target.address(),
       .cluster = {{"ps", {other.address()}}}});
  std::vector<std::string> names;
  for (const Device& device : context.devices()) names.push_back(device.name());
  CHECK(names ==
        std::vector<std::string>{"/job:worker/replica:0/task:0/device:CPU:0",
                                 "/job:worker/replica:0/task:0/device:CPU:1",
                                 "/job:localhost/replica:0/task:0/device:CPU:0",
                                 "/job:ps/replica:0/task:0/device:CPU:0"});
  const auto f = [&](const Tensor& x) {
    return Sum(Square(CopyTo(3 * x, context.device("/job:ps"))));
  };
  const Tensor x = DoubledOn(context);
  CHECK_THAT(Grad(f)(x), HasValues({36, 72}));
  CHECK_THAT(Trace(Grad(f))(x), HasValues({36, 72}));
  CHECK(Grad(f)(x).device() == context.devices()[0]);
  CHECK_THAT(
      ErrorOf([&] { Context({.cluster = {{"a/b", {other.address()}}}}); }),
      ErrorSays({"'a/b'"}));
}

TEST_CASE("A cluster can be updated") {
  const Worker first;
  const Worker second;
  const Worker guarded({.token = std::string(16, 't')});
  Context context({.cluster = {{"worker", {first.address()}}}});
  const Tensor x = DoubledOn(context, "/job:worker");
  CHECK(context.IsAlive("/job:worker/task:0", 30));
  CHECK_THAT(ErrorOf([&] { context.IsAlive("/job:worker/task:1"); }),
             IsError(ErrorCode::kNotFound, {"has /job:worker/task:0"}));
  CHECK_THAT(ErrorOf([&] {
               context.UpdateCluster(
                   {{"worker", {second.address(), guarded.address()}}});
             }),
             IsError(ErrorCode::kUnauthenticated, {"/job:worker/task:1"}));
  context.UpdateCluster({{"worker", {first.address(), second.address()}}});
  CHECK_THAT(x + DoubledOn(context, "/task:1"), HasValues({4, 8}));

  context.UpdateCluster({{"worker", {second.address()}}});
  CHECK(context.devices().size() == 2);
  CHECK_THAT(ErrorOf([&] { Exp(x); }),
             IsError(ErrorCode::kDataLoss, {"moved"}));
  CHECK_THAT(CopyTo(Vec({5}), x.device()), HasValues({5}));
  CHECK(Eventually([&] { return first.usage().clients == 0; }));
}

TEST_CASE("A worker runs the ops that its own program has registered") {
  const Op triple = RegisterOp(
      {.name = "RemoteTriple", .kernel = [](const KernelContext& call) {
         for (size_t i = 0; i < call.input<double>(0).size(); ++i)
           call.output<double>()[i] = 3 * call.input<double>(0)[i];
       }});
  const Worker own;
  WorkerProcess stock;
  const Context context(
      {.cluster = {{"own", {own.address()}}, {"stock", {stock.address()}}}});
  CHECK_THAT(triple({DoubledOn(context, "/job:own")}), HasValues({6, 12}));
  CHECK_THAT(
      ErrorOf([&] { triple({DoubledOn(context, "/job:stock")}); }),
      IsError(ErrorCode::kNotFound, {"/job:stock/task:0", "'RemoteTriple'"}));
  CHECK(stock.End(SIGTERM) == 0);
}

TEST_CASE("Tensors past 4 MB travel both ways") {
  const Worker worker;
  const Context context({.target = worker.address()});
  const Tensor x = Arange(3'000'000);
  const bool same =
      (CopyTo(x, context.device("CPU:0")) + 1).ToVector<int64_t>() ==
      (x + 1).ToVector<int64_t>();
  CHECK(same);
}

TEST_CASE("A worker refuses bad requests, and goes on serving") {
  const Secrets secrets("127.0.0.1");
  std::vector<std::string> flags = secrets.Flags("127.0.0.1:0");
  flags.insert(flags.end(), {"--message-mib", "1"});
  const WorkerProcess worker(flags);
  const ClientOptions good = {.token = secrets.token,
                              .trusted_certificates = secrets.certificate};
  const Context context({.target = worker.address(), .client = good});
  const Tensor held = DoubledOn(context);
  const auto refusal = [&](const ClientOptions& options) {
    return ErrorOf(
        [&] { Context({.target = worker.address(), .client = options}); });
  };

  for (const char* token : {"", "a token of some lengtH"}) {
    CHECK_THAT(
        refusal({.token = token, .trusted_certificates = secrets.certificate}),
        IsError(ErrorCode::kUnauthenticated, {"/job:worker/task:0", "token"}));
  }
  const Secrets stranger("127.0.0.1");
  for (const std::string& trusted : {std::string(), stranger.certificate}) {
    CHECK_THAT(refusal({.timeout_seconds = 0.3,
                        .token = secrets.token,
                        .trusted_certificates = trusted}),
               ErrorSays({"/job:worker/task:0"}));
  }

  const remote::Link raw =
      remote::MakeLink("Test", "raw", worker.address(), good);
  const auto reply = [&](const std::string& bytes) {
    return ErrorOf([&] { raw.Ask(bytes, remote::After(60)); });
  };
  const std::string ping = remote::EncodeRequest({});
  for (const std::string& bytes :
       {std::string(), ping.substr(0, 30), ping + "x"})
    CHECK_THAT(reply(bytes),
               IsError(ErrorCode::kInvalidArgument, {"malformed"}));
  CHECK_THAT(reply(remote::EncodeRequest({.data = std::string(2 << 20, 'x')})),
             IsError(ErrorCode::kResourceExhausted, {"refused"}));
  const auto too_large = IsError(ErrorCode::kResourceExhausted, {"in slices"});
  CHECK_THAT(ErrorOf([&] { CopyTo(Ones({1 << 20}), held.device()); }),
             too_large);
  CHECK_THAT(
      ErrorOf([&] { BroadcastTo(held, {1 << 20, 2}).ToVector<double>(); }),
      too_large);

  CHECK_THAT(held + 1, HasValues({3, 5}));
}

TEST_CASE("The worker program checks its options") {
  const char* const program = std::getenv("TAPEFLOW_WORKER");
  const Worker taken;
  const std::vector<std::string> bad[] = {{"--token", "a token of some length"},
                                          {"--devices", "0"},
                                          {"--lease-seconds", "soon"},
                                          {"--address"},
                                          {"--address", taken.address()}};
  for (std::vector<std::string> words : bad) {
    words.insert(words.begin(), program);
    CHECK(RunProgram(words) == 1);
  }
  const WorkerProcess guarded({},
                              {"env", "TAPEFLOW_TOKEN=a token of some length"});
  CHECK(guarded.address().starts_with("127.0.0.1:"));
  CHECK(ErrorOf([&] { Context({.target = guarded.address()}); }).code() ==
        ErrorCode::kUnauthenticated);
}

TEST_CASE("A worker without a token admits only those who find its own") {
  const ScopedTokenFolder folder;
  std::optional<WorkerProcess> worker(std::in_place);
  const std::string address = worker->address();
  const Context context({.target = address});
  const auto refused = IsError(ErrorCode::kUnauthenticated, {"token"});
  CHECK_THAT(
      ErrorOf([&] {
        Context({.target = address, .client = {.token = remote::MakeToken()}});
      }),
      refused);
  {
    const ScopedTokenFolder elsewhere;
    CHECK_THAT(ErrorOf([&] { Context({.target = address}); }), refused);
    CHECK_THAT(ErrorOf([&] { Coordinator(address, "stranger"); }), refused);
  }

  // The client finds the new token of a worker that comes back.
  worker->End(SIGKILL);
  worker.emplace(std::vector<std::string>{"--address", address});
  CHECK(context.IsAlive("/job:worker", 30));
  CHECK_THAT(DoubledOn(context), HasValues({2, 4}));
  CHECK(folder.files().size() == 1);
  CHECK(worker->End(SIGTERM) == 0);
  CHECK(folder.files().empty());
}

TEST_CASE("A forked child is refused gRPC, and leaves it to its parent",
          "[fork]") {
  std::optional<Worker> worker(std::in_place);
  std::optional<Context> context(std::in_place,
                                 ContextOptions{.target = worker->address()});
  CHECK(TrueInChild([&] {
    const bool refused =
        BlamesFork([&] { DoubledOn(*context); }) &&
        BlamesFork([&] { context->IsAlive("/job:worker"); }) &&
        BlamesFork([&] { Context({.target = worker->address()}); }) &&
        BlamesFork([] { Worker(); }) && BlamesFork([&] { worker->usage(); });
    context.reset();
    worker.reset();
    return refused;
  }));
  CHECK_THAT(DoubledOn(*context), HasValues({2, 4}));
  CHECK_THAT(DoubledOn(Context({.target = worker->address()})),
             HasValues({2, 4}));
}

TEST_CASE("A worker holds the largest barrier") {
  const Worker worker({.lease_seconds = 600});
  // One connection for all, so that the process needs few descriptors.
  const remote::Link link =
      remote::MakeLink("Test", "raw", worker.address(), {});
  const auto ask = [&](const remote::Request& request) {
    return link.Ask(remote::EncodeRequest(request), remote::After(120));
  };
  std::vector<std::string> names(remote::Coordination::kMaxMembers);
  std::vector<remote::SessionId> sessions(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = std::to_string(i);
    sessions[i] = remote::DecodeWelcome(
                      ask({.verb = remote::Verb::kOpen, .name = names[i]}))
                      .session;
  }
  std::vector<std::future<void>> members;
  members.reserve(names.size());
  for (const remote::SessionId& session : sessions) {
    members.push_back(std::async(std::launch::async, [&] {
      ask({.verb = remote::Verb::kBarrier,
           .session = session,
           .name = "all",
           .members = {names.begin(), names.end()},
           .seconds = 100});
    }));
  }
  std::set<std::string> outcomes;
  for (std::future<void>& member : members)
    outcomes.insert(ErrorOf([&] { member.get(); }).what());
  CHECK(outcomes == std::set<std::string>{"nothing was thrown"});
}

TEST_CASE("A proxy in the environment is ignored") {
  const Worker worker;
  const Worker no_proxy;
  setenv("grpc_proxy", internal::Text("http://", no_proxy.address()).c_str(),
         1);
  setenv("no_grpc_proxy", "", 1);
  CHECK_NOTHROW(
      Context({.target = worker.address(), .client = {.timeout_seconds = 20}}));
  unsetenv("grpc_proxy");
  unsetenv("no_grpc_proxy");
}

TEST_CASE("A runaway loop ends when its caller stops waiting") {
  std::optional<Worker> worker(std::in_place);
  const auto zero = [&](double timeout_seconds) {
    const Context context({.target = worker->address(),
                           .client = {.timeout_seconds = timeout_seconds}});
    return CopyTo(Scalar(0.0), context.device("CPU:0"));
  };
  const auto await_requests = [&](int count) {
    return Eventually([&] { return worker->usage().requests == count; });
  };
  SECTION("at the deadline") {
    const Tensor x = zero(2);
    CHECK_THAT(ErrorOf([&] { SpinFrom(x); }),
               IsError(ErrorCode::kDeadlineExceeded, {"/job:worker/task:0"}));
    CHECK(await_requests(0));
  }
  SECTION("when it is cancelled, or the worker ends") {
    const Tensor x = zero(600);
    internal::Cancellation cancellation;
    auto spinning = std::async(std::launch::async, [&] {
      const internal::Cancellation::Scope scope(cancellation);
      return ErrorOf([&] { SpinFrom(x); });
    });
    CHECK(Eventually([&] { return worker->usage().functions == 1; }));
    CHECK(await_requests(1));
    if (GENERATE(false, true)) {
      worker.reset();
      CHECK_THAT(spinning.get(), ErrorSays({"/job:worker/task:0"}));
    } else {
      cancellation.Cancel();
      CHECK_THAT(spinning.get(),
                 IsError(ErrorCode::kCancelled, {"/job:worker/task:0"}));
      CHECK(await_requests(0));
    }
  }
}

TEST_CASE("A frozen worker gives an error at the deadline") {
  const WorkerProcess worker;
  const Context context(
      {.target = worker.address(), .client = {.timeout_seconds = 2}});
  const Tensor x = DoubledOn(context);
  worker.Freeze();
  CHECK_THAT(ErrorOf([&] { Exp(x); }),
             IsError(ErrorCode::kDeadlineExceeded,
                     {"/job:worker/task:0", worker.address()}));
  CHECK_FALSE(context.IsAlive("/job:worker", 0.1));
  kill(worker.id(), SIGCONT);
  CHECK(context.IsAlive("/job:worker", 30));
  CHECK_THAT(x, HasValues({2, 4}));
}

// The process that the next test kills.
TEST_CASE("A client that is killed while it waits", "[.victim]") {
  const char* const address = std::getenv("TAPEFLOW_VICTIM_OF");
  REQUIRE(address != nullptr);
  const Context context({.target = address});
  const Tensor large = CopyTo(Ones({1 << 20}), context.device("CPU:0"));
  const Coordinator victim(address, "victim");
  std::thread([large] { SpinFrom(Sum(large)); }).detach();
  victim.Set("ready", "");
  victim.Get("die", 60);
  raise(SIGKILL);
}

TEST_CASE("A killed client's memory is freed, and its loop ends") {
  const Worker worker({.lease_seconds = 2});
  const int64_t before = internal::pool::CurrentUsage().large;
  const Coordinator witness(worker.address(), "witness");
  auto saw_it_hold = std::async(std::launch::async, [&] {
    witness.Get("ready", 60);
    const bool holds = Eventually([&] {
      // The loop, and the wait for the key.
      return worker.usage().functions == 1 && worker.usage().requests >= 2 &&
             internal::pool::CurrentUsage().large >= before + (4 << 20);
    });
    witness.Set("die", "");
    return holds;
  });
  CHECK(RunProgram({"env",
                    internal::Text("TAPEFLOW_VICTIM_OF=", worker.address()),
                    std::getenv("TAPEFLOW_GRPC_TEST"), "[victim]"}) == -1);
  CHECK(saw_it_hold.get());
  CHECK(Eventually([&] {
    return worker.usage().clients == 1 && worker.usage().requests == 0 &&
           internal::pool::CurrentUsage().large <= before;
  }));
  CHECK(witness.LiveMembers() == std::vector<std::string>{"witness"});
}

TEST_CASE("Coordinators meet at a worker") {
  const Worker worker;
  const Coordinator a(worker.address(), "a");
  const Coordinator b(worker.address(), "b");
  CHECK(a.LiveMembers() == std::vector<std::string>{"a", "b"});
  CHECK_THAT(
      ErrorOf([&] { a.Barrier("start", {"a", "b"}, 0.05); }),
      IsError(ErrorCode::kDeadlineExceeded, {"coordinator", "lacks 'b'"}));
  auto other = std::async(std::launch::async, [&] {
    b.Set("seed", "42");
    b.Barrier("start", {"a", "b"}, 60);
  });
  a.Barrier("start", {"b", "a"}, 60);
  other.get();
  CHECK(a.Get("seed", 0) == "42");
  a.Erase("seed");
  CHECK(ErrorOf([&] { b.Get("seed", 0); }).code() ==
        ErrorCode::kDeadlineExceeded);
}

}  // namespace
}  // namespace tapeflow::testing::cluster_test
