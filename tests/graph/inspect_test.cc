// Graphs as text and as Graphviz, and the profiler.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <utility>

#include "src/graph/text.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::inspect_test {
namespace {

int Count(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos;
       at = text.find(part, at + 1))
    ++count;
  return count;
}

OpProfile Find(const Profiler& profiler, const std::string& name) {
  for (const OpProfile& op : profiler.ops()) {
    if (op.name == name) return op;
  }
  return {};
}

Tensor RunningProduct(const Tensor& x) {
  const auto step = [](const Tensor& h, const Tensor& each) {
    return std::pair(h * each, h);
  };
  return Scan(step, Scalar(1.0), x).first;
}

Tensor OddlyNamed(const Tensor& x) {
  static const Op op = RegisterOp({.name = "a\"]\n\\N&lt;é\xff",
                                   .attributes = {"k\""},
                                   .kernel = [](const KernelContext&) {}});
  return op({x}, {{"k\"", std::string("}\t\\")}});
}

TEST_CASE("A graph prints as a listing", "[inspect]") {
  const Tensor w = Variable(Scalar(0.0));
  const auto f = Trace([&](const Tensor& x) {
    const Tensor y = Sum(x * 0.1);
    Assign(w, y);
    return y;
  });
  CHECK(f.GraphFor(Vec({1, 2})).ToText() == R"(graph(%0: float64[2]) {
  %2: float64[] = constant 0.1
  %4: variable float64[] = captured
  %1: float64[2] = Mul(%0, %2)
  %3: float64[] = Sum(%1) axes=[0] keep_dims=false
  Assign(%4, %3)
  return %3
}
)");
  const auto gradient = Grad([](const Tensor& x) { return Sum(Tanh(x)); });
  CHECK(Count(Trace(gradient).GraphFor(Vec({1})).ToText(), "formula=Tanh") ==
        1);
}

TEST_CASE("Text and Graphviz show the bodies of ops", "[inspect]") {
  const TracedGraph graph = Trace(RunningProduct).GraphFor(Vec({1, 2}));
  CHECK(Count(graph.ToText(), "graph(") == 2);
  CHECK(Count(graph.ToText(), "Mul(") == 1);
  const std::string dot = graph.ToDot();
  CHECK(Count(dot, "subgraph cluster") == 1);
  CHECK(Count(dot, "Mul(") == 1);
  CHECK(Count(dot, "{") == Count(dot, "}"));
}

TEST_CASE("A user's names stay text", "[inspect]") {
  const TracedGraph graph = Trace(OddlyNamed).GraphFor(Vec({1}));
  CHECK(Count(graph.ToText(), R"(a\"]\n\\N&lt;é\xff(%0) k\"="}\x09\\")") == 1);
  CHECK(Count(graph.ToDot(), R"("a\\\"]\\n\\\\N&amp;lt;é\\xff(%0)\n)"
                             R"(k\\\"=\"}\\x09\\\\\"\n)") == 1);
  const Profiler profiler;
  OddlyNamed(Vec({1}));
  CHECK(Count(profiler.ToChromeTrace(), R"("a\"]\n\\N&lt;é\\xff",)") == 1);

  // Cut short, overlong, a surrogate, past U+10FFFF, and then valid.
  CHECK(internal::Printable("\xe2\x82 \xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 "
                            "\xf0\x9f\x99\x82\xe2") ==
        R"(\xe2\x82 \xc0\xaf \xed\xa0\x80 \xf4\x90\x80\x80 )"
        "\xf0\x9f\x99\x82\\xe2");
  CHECK(internal::JsonString(std::string("\0\x1f", 2)) == "\"\\u0000\\u001f\"");
}

TEST_CASE("The profiler counts ops and memory on all threads",
          "[inspect][threads]") {
  const Tensor x = Vec({1, 2, 3, 4});
  const auto traced =
      Trace([](const Tensor& v) { return Exp(v); }, {.engine = "reference"});
  Profiler profiler;
  Exp(Vec({1}));
  std::thread([&] { traced(x); }).join();
  Reshape(x, {2, 2});
  CHECK_THROWS_AS(x + Vec({1, 2}), Error);
  profiler.Stop();
  Exp(x);

  const OpProfile exp = Find(profiler, "Exp");
  CHECK(exp.calls == 2);
  CHECK(exp.bytes == 40);
  CHECK(exp.max_bytes == 32);
  CHECK(exp.self_seconds == exp.total_seconds);
  CHECK(Find(profiler, "Reshape").calls == 1);
  CHECK(Find(profiler, "Reshape").bytes == 0);
  CHECK(Count(profiler.ToChromeTrace(), R"({"name":"Exp","ph":"X")") == 2);
  std::ostringstream table;
  table << profiler;
  CHECK(Count(table.str(), " Exp\n") == 1);
}

TEST_CASE("An op's own time leaves out the ops that it runs", "[inspect]") {
  const auto traced = Trace(RunningProduct, {.engine = "reference"});
  const Profiler profiler;
  traced(Vec({1, 2, 3}));
  const OpProfile scan = Find(profiler, "Scan");
  const OpProfile mul = Find(profiler, "Mul");
  CHECK(scan.calls == 1);
  CHECK(mul.calls == 3);
  CHECK(scan.self_seconds + mul.total_seconds <= scan.total_seconds + 1e-12);
}

TEST_CASE("The profiler shows tracing and compiling", "[inspect]") {
  const auto traced = Trace(
      [](const Tensor& x) { return x * Sin(Vec({1, 2})); }, {.recheck = false});
  const Profiler profiler;
  for (int i = 0; i < 3; ++i) traced(Vec({1, 2}));
  traced(Vec({1}));
  const OpProfile tracing = Find(profiler, "(tracing)");
  CHECK(tracing.calls == 2);
  CHECK(tracing.self_seconds + Find(profiler, "Sin").total_seconds <=
        tracing.total_seconds + 1e-12);
  CHECK(Find(profiler, "(compiling)").calls == 2);
  CHECK(Count(profiler.ToChromeTrace(), "(compiling)") == 2);
}

TEST_CASE("The profiler's limits and files", "[inspect]") {
  CHECK_THROWS_AS(Profiler({.max_events = -1}), Error);
  const Tensor x = Vec({1});
  const Profiler profiler({.max_events = 2});
  CHECK_THROWS_MATCHES(Profiler(), Error, ErrorSays({"another profiler"}));
  for (int i = 0; i < 5; ++i) Exp(x);
  CHECK(Find(profiler, "Exp").calls == 5);
  const std::string json = profiler.ToChromeTrace();
  CHECK(Count(json, "Exp") == 2);
  CHECK(Count(json, R"("dropped_events":3)") == 1);

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() /
      ("tapeflow-trace-" + std::to_string(std::random_device()()));
  profiler.SaveChromeTrace(path);
  std::ostringstream saved;
  saved << std::ifstream(path).rdbuf();
  CHECK(saved.str() == json);
  CHECK_THROWS_MATCHES(profiler.SaveChromeTrace(path / "inside"), Error,
                       ErrorSays({"cannot create", "inside"}));
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace tapeflow::testing::inspect_test
