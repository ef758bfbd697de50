// What a worker does with requests that no client of ours would send.

#include <future>
#include <random>

#include "src/core/pool.h"
#include "src/io/functions/function_file.h"
#include "tests/distributed/remote/remote_testing.h"

namespace tapeflow::testing::requests_test {
namespace {

using remote::Verb;

template <class Function, class... Arguments>
std::string GraphBytes(Function function, const Arguments&... arguments) {
  return internal::EncodeFunction(
      Trace(function).GraphFor(arguments...).graph_as_traced());
}

std::string BytesOfHex(const std::string& hex) {
  std::string bytes;
  for (size_t i = 0; i < hex.size(); i += 2)
    bytes += static_cast<char>(std::stoi(hex.substr(i, 2), nullptr, 16));
  return bytes;
}

TEST_CASE("Version 1 of the protocol stays as it is") {
  const std::string request = BytesOfHex(
      "01000000"
      "04"
      "01000000020000000300000004000000"  // Version to session.
      "010000000500000000000000"          // Released.
      "0600000000000000"
      "000000000000e03f"  // Subject and seconds.
      "010000006e"
      "01000000010000006d"  // Name and members.
      "010000000700000000000000"
      "0100000064"  // Results and data.
      "02000000"
      "0800000000000000"  // An argument that is held,
      "0000000000000000"
      "11000000"  // and one that is sent along:
      "0201000000"
      "0100000000000000"
      "09000000");
  const std::string nine = remote::EncodeTensor(Constant<int32_t>({9}));
  CHECK(remote::EncodeRequest({.verb = Verb::kStore,
                               .session = {1, 2, 3, 4},
                               .released = {5},
                               .subject = 6,
                               .name = "n",
                               .data = "d",
                               .arguments = {{.id = 8}, {.value = nine}},
                               .results = {7},
                               .members = {"m"},
                               .seconds = 0.5}) == request);
  CHECK(remote::EncodeRequest(remote::DecodeRequest(request)) == request);
  CHECK(
      remote::EncodeAnswer(remote::EncodeWelcome({{1, 2, 3, 4}, 2, 3, 0.5})) ==
      BytesOfHex("01000000020000000300000004000000"
                 "02000000"
                 "0300000000000000"
                 "000000000000e03f"
                 "00"));
  CHECK(remote::EncodeError({ErrorCode::kNotFound, "e"}) == "e\x05");
  for (const int unknown : {-1, 0, 100, 256})
    CHECK(remote::EncodeError({ErrorCode{unknown}, "e"}) == "e\x0d");
  CHECK(remote::EncodeError(remote::SessionLost("e")) == "e\x64");
  CHECK_THAT(
      ErrorOf([&] { remote::DecodeRequest(BytesOfHex("02000000")); }),
      IsError(ErrorCode::kFailedPrecondition, {"version 1", "version 2"}));
}

TEST_CASE("A worker checks a request against what it holds", "[threads]") {
  const auto worker = StartDirect();
  const remote::SessionId session = worker->Open();
  const std::string pair = remote::EncodeTensor(Vec({1, 2}));
  const std::string single = remote::EncodeTensor(Vec({1}));
  const std::string exp =
      GraphBytes([](const Tensor& x) { return Exp(x); }, Vec({1, 2}));
  const auto refusal = [&](remote::Request request) {
    request.session = session;
    return ErrorOf([&] { worker->Ask(request); });
  };
  const auto execute = [&](std::string_view graph,
                           std::vector<remote::Argument> arguments) {
    return refusal({.verb = Verb::kExecute,
                    .data = graph,
                    .arguments = std::move(arguments),
                    .results = {9}});
  };
  worker->Ask({.verb = Verb::kStore,
               .session = session,
               .arguments = {{.value = pair}},
               .results = {1}});
  worker->Ask({.verb = Verb::kNewVariable,
               .session = session,
               .arguments = {{.id = 1}},
               .results = {2}});

  CHECK_THAT(execute(exp, {}), ErrorSays({"1 arguments, got 0"}));
  CHECK_THAT(execute(exp, {{.value = single}}),
             ErrorSays({"float64[2]", "float64[1]"}));
  CHECK_THAT(execute(exp, {{.id = 2}}),
             ErrorSays({"got a float64[2] variable"}));
  CHECK_THAT(execute(exp, {{.id = 3}}), ErrorSays({"no tensor 3"}));
  CHECK_THAT(execute(exp, {{.value = "junk"}}),
             ErrorSays({"malformed tensor"}));
  std::string unknown = exp;
  unknown.replace(unknown.find("Exp"), 3, "Axp");
  CHECK_THAT(execute(unknown, {{.id = 1}}),
             IsError(ErrorCode::kNotFound, {"'Axp'"}));
  const Tensor variable = Variable(Vec({1}));
  CHECK_THAT(execute(GraphBytes([&] { return variable + 1; }), {}),
             ErrorSays({"variables as arguments"}));
  CHECK_THAT(refusal({.verb = Verb::kRead, .subject = 2}),
             ErrorSays({"variable"}));
  CHECK_THAT(refusal({.verb = Verb::kCall, .subject = 1}),
             ErrorSays({"no function 1"}));

  // Another client can neither read the tensor nor free it.
  CHECK_THAT(ErrorOf([&] {
               worker->Ask({.verb = Verb::kRead,
                            .session = worker->Open(),
                            .released = {2},
                            .subject = 1});
             }),
             IsError(ErrorCode::kNotFound, {"no tensor 1"}));
  CHECK(worker->usage().tensors == 2);
  CHECK(worker->Ask({.verb = Verb::kRead, .session = session, .subject = 1}) ==
        pair);
}

TEST_CASE("A silent client loses its memory and its running loop",
          "[threads]") {
  const std::string spin = GraphBytes(SpinFrom, Scalar(0.0));
  const std::string zero = remote::EncodeTensor(Scalar(0.0));
  const std::string large = remote::EncodeTensor(Ones({1 << 18}));
  const auto worker = StartDirect({.lease_seconds = 1.5});
  const Tensor kept = CopyTo(Vec({4}), worker->NewDevice());
  const int64_t before = internal::pool::CurrentUsage().large;
  const remote::SessionId session = worker->Open();
  worker->Ask({.verb = Verb::kStore,
               .session = session,
               .arguments = {{.value = large}},
               .results = {1}});
  CHECK(internal::pool::CurrentUsage().large >= before + (1 << 20));
  CHECK_THAT(ErrorOf([&] {
               worker->Ask({.verb = Verb::kExecute,
                            .session = session,
                            .data = spin,
                            .arguments = {{.value = zero}},
                            .results = {2}});
             }),
             IsError(ErrorCode::kCancelled, {"While"}));
  CHECK(Eventually(
      [&] { return internal::pool::CurrentUsage().large == before; }));
  // The other client was as idle, but sent heartbeats.
  CHECK(worker->usage().clients == 1);
  CHECK_THAT(kept, HasValues({4}));
}

TEST_CASE("The messages of running requests are bounded", "[threads]") {
  const auto worker =
      StartDirect({.memory_limit = 1 << 20, .max_message_bytes = 1 << 20});
  const remote::SessionId session = worker->Open();
  const std::string ballast(900 << 10, 'x');
  const auto get = [&] {
    return worker->Ask({.verb = Verb::kGet,
                        .session = session,
                        .name = "key",
                        .data = ballast,
                        .seconds = 60});
  };
  auto first = std::async(std::launch::async, get);
  auto second = std::async(std::launch::async, get);
  CHECK(Eventually([&] { return worker->usage().requests == 2; }));
  CHECK_THAT(ErrorOf(get),
             IsError(ErrorCode::kResourceExhausted, {"messages"}));
  worker->Ask(
      {.verb = Verb::kSet, .session = session, .name = "key", .data = "v"});
  CHECK(first.get() + second.get() == "vv");
  CHECK(get() == "v");
}

TEST_CASE("A worker survives mutated requests") {
  const Tensor x = Reshape(Vec({1, 2, 3, 4, 5, 6}), {2, 3});
  const std::string value = remote::EncodeTensor(x);
  const std::string graph = GraphBytes(
      [](const Tensor& a) {
        const Tensor b = Softmax(MatMul(a, Transpose(a)));
        const auto step = [](const Tensor& sum, const Tensor& row) {
          return std::pair(sum + Sum(row), Tanh(row));
        };
        return Gather(Slice(a, 1, 0, 2), ArgMax(b)) +
               Scan(step, Sum(b), b).second;
      },
      x);
  const auto worker = StartDirect(
      {.memory_limit = internal::pool::CurrentUsage().reserved + (64 << 20)});
  const std::vector<remote::Request> valid = {
      {.verb = Verb::kStore, .arguments = {{.value = value}}, .results = {1}},
      {.verb = Verb::kNewVariable, .arguments = {{.id = 1}}, .results = {2}},
      {.verb = Verb::kExecute,
       .data = graph,
       .arguments = {{.id = 1}},
       .results = {3}},
      {.verb = Verb::kDefine, .subject = 4, .data = graph},
      {.verb = Verb::kCall,
       .subject = 4,
       .arguments = {{.value = value}},
       .results = {5}},
      {.verb = Verb::kRead, .released = {3}, .subject = 5},
      {.verb = Verb::kSet, .name = "key", .data = "value"},
      {.verb = Verb::kGet, .name = "key"},
      {.verb = Verb::kBarrier, .name = "gate", .members = {"me"}}};
  std::mt19937 random(8);
  int refused = 0;
  int answered = 0;
  for (int round = 0; round < 300; ++round) {
    const remote::SessionId session = worker->Open("me");
    const auto bytes_of = [&](remote::Request request) {
      request.session = session;
      return remote::EncodeRequest(request);
    };
    for (const remote::Request& request : valid)
      worker->link().Ask(bytes_of(request), remote::After(60));
    for (const remote::Request& request : valid) {
      std::string bytes = bytes_of(request);
      for (auto n = 1 + random() % 2; n > 0; --n) {
        const size_t at = random() % bytes.size();
        bytes[at] =
            static_cast<char>(random() % 2 == 0 ? random() : random() % 4);
      }
      if (random() % 8 == 0) bytes.resize(random() % bytes.size());
      const Error error =
          ErrorOf([&] { worker->link().Ask(bytes, remote::After(0.1)); });
      ++(error.code() == ErrorCode{} ? answered : refused);
      if (error.code() == ErrorCode::kInternal) FAIL(error.what());
    }
    ErrorOf([&] { worker->Ask({.verb = Verb::kClose, .session = session}); });
  }
  CHECK(refused > 1000);
  CHECK(answered > 100);
  CHECK_THAT(CopyTo(x, worker->NewDevice()) * 2, IsCloseTo(x * 2));
}

// Nothing here opens a socket.
TEST_CASE("Only loopback may do without TLS and a token") {
  for (const char* address :
       {"127.0.0.1:1", "127.8.9.1:1", "localhost:1", "[::1]:1"}) {
    CHECK(remote::CheckedTarget("Test", address, {}).is_loopback);
    CHECK(remote::CheckedListeningAddress({.address = address}).is_loopback);
  }
  const std::string token(16, 't');
  for (const char* address :
       {"0.0.0.0:1", "[::]:1", "192.0.2.1:1", "127.0.0.1.invalid:1",
        "localhost.invalid:1", "unix:1"}) {
    CAPTURE(address);
    const auto unsafe = ErrorSays({"not loopback", "TLS and a token"});
    for (const ClientOptions& options :
         {ClientOptions{}, {.token = token}, {.trusted_certificates = "c"}})
      CHECK_THAT(
          ErrorOf([&] { remote::CheckedTarget("Test", address, options); }),
          unsafe);
    for (const WorkerOptions& options :
         {WorkerOptions{.address = address},
          {.address = address, .token = token},
          {.address = address, .certificate = "c", .private_key = "k"}})
      CHECK_THAT(ErrorOf([&] { remote::CheckedListeningAddress(options); }),
                 unsafe);
  }
  for (const char* address :
       {"", "7000", ":1", "a:", "a:65536", "a:-1", "a:1x", "::1:1", "unix:/a:1",
        "127.0.0.1:1,a:1", "a@127.0.0.1:1"}) {
    CHECK_THAT(ErrorOf([&] { remote::ParseAddress("Test", address); }),
               ErrorSays({"host:port"}));
  }
  CHECK_THAT(
      ErrorOf([] { remote::CheckedListeningAddress({.token = "short"}); }),
      ErrorSays({"from 16"}));
  CHECK(remote::TokenMatches(token, token));
  for (const std::string& wrong :
       {std::string(), token + token, token.substr(1), token.substr(1) + "u"})
    CHECK_FALSE(remote::TokenMatches(token, wrong));
}

}  // namespace
}  // namespace tapeflow::testing::requests_test
