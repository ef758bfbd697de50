// Engines, TracedGraph and compare_with_eager.

#include <atomic>
#include <cmath>
#include <string>
#include <thread>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::engine_test {
namespace {

using Tensors = std::vector<Tensor>;

std::atomic<int> graphs_prepared = 0;
std::atomic<int> nodes_run = 0;

Tensors Interpret(const TracedGraph& graph, absl::Span<const Tensor> inputs) {
  Tensors values;
  for (const auto& value : graph.values()) values.push_back(value.captured);
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs()[i]] = inputs[i];
  const auto gather = [&](absl::Span<const int32_t> ids) {
    Tensors gathered;
    for (const int32_t id : ids) gathered.push_back(values[id]);
    return gathered;
  };
  for (const TracedGraph::Node& node : graph.nodes()) {
    const Tensors results = node(gather(node.inputs()));
    for (size_t i = 0; i < results.size(); ++i)
      values[node.outputs()[i]] = results[i];
    ++nodes_run;
  }
  return gather(graph.outputs());
}

// Also sets the counts to zero.
TraceOptions Counting() {
  [[maybe_unused]] static const bool registered = [] {
    RegisterEngine("counting", [](const TracedGraph& graph) {
      ++graphs_prepared;
      return
          [graph](absl::Span<const Tensor> x) { return Interpret(graph, x); };
    });
    return true;
  }();
  graphs_prepared = nodes_run = 0;
  return {.engine = "counting"};
}

Tensor SumOfCubes(const Tensor& x) { return Sum(x * x * x); }

TEST_CASE("Every engine and option gives the same results", "[engine]") {
  for (const TraceOptions& options :
       {TraceOptions{}, TraceOptions{.engine = "reference"},
        TraceOptions{.fuse = false}, TraceOptions{.min_cluster_size = 9},
        TraceOptions{.compare_with_eager = true}, Counting()}) {
    const Tensor w = Variable(Vec({1, 2}));
    const auto step = Trace(
        [w](const Tensor& x) {
          Assign(w, w + x);
          return Sum(w * w);
        },
        options);
    CHECK_THAT(step(Vec({1, 1})), HasValues({13}));
    CHECK_THAT(step(Vec({1, 1})), HasValues({25}));
    CHECK_THAT(w, HasValues({3, 4}));
    CHECK_THAT(Grad(Trace(SumOfCubes, options))(Vec({2})), HasValues({12}));
  }
}

TEST_CASE("An engine runs only calls that nothing else must see", "[engine]") {
  const auto f = Trace(SumOfCubes, Counting());
  Tensor x = Vec({1, 2});
  CHECK_THAT(Grad(f)(x), HasValues({3, 12}));
  CHECK_THAT(Vmap(f)(Stack({x, x})), HasValues({9, 9}));
  CHECK_THAT(Trace(f)(x), HasValues({9}));
  {
    Tape tape;
    tape.Watch(x);
    CHECK_THAT(tape.Gradient(f(x), x), HasValues({3, 12}));
  }
  CHECK(graphs_prepared == 0);
  CHECK_THAT(f(x), HasValues({9}));  // The tape has closed.
  CHECK_THAT(f(x), HasValues({9}));
  CHECK(graphs_prepared == 1);
  CHECK(nodes_run == 6);
}

TEST_CASE("Threads that race to the first call share an engine",
          "[engine][threads]") {
  const auto f = Trace(SumOfCubes, Counting());
  Tensors results(4);
  std::vector<std::thread> threads;
  for (Tensor& result : results)
    threads.emplace_back([&] { result = f(Vec({1, 2})); });
  for (std::thread& thread : threads) thread.join();
  for (const Tensor& result : results) CHECK_THAT(result, HasValues({9}));
  CHECK(graphs_prepared == 1);
}

TEST_CASE("Compile prepares a call and runs nothing", "[engine]") {
  const Tensor count = Variable(Scalar(0.0));
  TraceOptions options = Counting();
  int warnings = 0;
  options.on_warning = [&](const std::string&) { ++warnings; };
  const auto f =
      Trace([&](const Tensor& x) { Assign(count, count + Sum(x)); }, options);
  for (int64_t n = 1; n <= 10; ++n) f.Compile(Ones({n}, DType::kFloat64));
  CHECK_THAT(count, HasValues({0}));
  CHECK(graphs_prepared == 10);
  f(Vec({1, 2}));
  CHECK_THAT(count, HasValues({3}));
  CHECK(graphs_prepared == 10);
  CHECK(f.num_traces() == 10);
  CHECK(warnings == 0);
}

TEST_CASE("Bad engines and options are errors", "[engine]") {
  CHECK_THROWS_MATCHES(Trace(SumOfCubes, {.engine = "jit"}), Error,
                       ErrorSays({"'jit'", "'compiler'", "'reference'"}));
  CHECK_THROWS_MATCHES(Trace(SumOfCubes, {.min_cluster_size = 0}), Error,
                       ErrorSays({"min_cluster_size", "got 0"}));
  static EngineFunction run;
  const auto factory = [](const TracedGraph&) { return run; };
  CHECK_THROWS_MATCHES(RegisterEngine("compiler", factory), Error,
                       ErrorSays({"already", "'compiler'"}));
  CHECK_THROWS_AS(RegisterEngine("", factory), Error);
  CHECK_THROWS_AS(RegisterEngine("none", nullptr), Error);

  RegisterEngine("faulty", factory);
  const auto f = Trace(SumOfCubes, {.engine = "faulty"});
  CHECK_THROWS_MATCHES(f(Vec({1})), Error, ErrorSays({"'faulty'", "empty"}));
  Tensors results;
  run = [&](absl::Span<const Tensor>) { return results; };
  CHECK_THROWS_MATCHES(f(Vec({1})), Error, ErrorSays({"0 outputs", "has 1"}));
  results = {Vec({1})};
  CHECK_THROWS_MATCHES(f(Vec({1})), Error,
                       ErrorSays({"float64[1]", "float64[]"}));
}

TEST_CASE("A TracedGraph can be read, called and differentiated", "[engine]") {
  const Tensor x = Vec({1, 2});
  const TracedGraph graph = Trace([](const Tensor& v) {
                              return Sum(v * StopGradient(v));
                            }).GraphFor(x);
  const TracedGraph::Node sum = graph.nodes().back();
  CHECK(sum.op() == "Sum");
  CHECK(sum.attribute_names()[0] == std::string("axes"));
  CHECK(std::get<Dims>(sum.attributes()[0]) == Dims{0});
  CHECK(graph.values()[sum.inputs()[0]].type == x.type());
  CHECK_THROWS_MATCHES(sum({x, x}), Error, ErrorSays({"Sum", "got 2"}));

  for (const TracedGraph& each : {graph, graph.Optimized()}) {
    CHECK_THAT(each({Variable(x)})[0], HasValues({5}));
    CHECK_THAT(Grad([&](const Tensor& v) { return each({v})[0]; })(x),
               HasValues({1, 2}));
    CHECK_THROWS_MATCHES(each({}), Error, ErrorSays({"takes 1", "got 0"}));
    CHECK_THROWS_MATCHES(each({Vec({1})}), Error,
                         ErrorSays({"input 0", "float64[2]", "float64[1]"}));
    CHECK_THROWS_MATCHES(each({Tensor()}), Error, ErrorSays({"undefined"}));
  }
  CHECK_THROWS_AS(graph.Optimized({.min_cluster_size = 0}), Error);
}

TEST_CASE("A TracedGraph never loses a capture's gradient", "[engine]") {
  Tensor c = Vec({3});
  const auto f = Trace([&](const Tensor& x) { return x * c; });
  const TracedGraph graph = f.GraphFor(Vec({1}));
  Tape tape;
  tape.Watch(c);
  CHECK_THROWS_MATCHES(graph({Vec({1})}), Error, ErrorSays({"a tape watches"}));
  CHECK_THROWS_MATCHES(f.GraphFor(Vec({1, 2})), Error,
                       ErrorSays({"GraphFor", "captures"}));
}

TEST_CASE("E96: compare_with_eager reports a stale capture", "[engine]") {
  double c = 2;
  const auto f = Trace([&](const Tensor& x) { return x * c; },
                       {.compare_with_eager = true});
  const Tensor x = Constant<double>({0, 0, 1, 0}, {2, 2});
  CHECK_THAT(f(x), HasValues({0, 0, 2, 0}));
  c = 5;
  CHECK_THROWS_MATCHES(
      f(x), Error,
      ErrorSays({"output 0", "element [1, 0]", "traced 2, eager 5"}));
  c = NAN;
  CHECK_THROWS_MATCHES(f(x), Error, ErrorSays({"traced 0, eager", "nan"}));
  c = 2 + 1e-14;
  CHECK_NOTHROW(f(x));
}

TEST_CASE("compare_with_eager checks variables, and acts once", "[engine]") {
  const Tensor w = Variable(Scalar(int64_t{0}));
  const Tensor other = Variable(Scalar(int64_t{0}));
  int step = 1;
  bool both = false;
  const auto f = Trace(
      [&] {
        Assign(w, w + step);
        if (both) Assign(other, 7);
        return RandomUniform({3});
      },
      {.compare_with_eager = true});
  SetSeed(3);
  const Tensors expected = {RandomUniform({3}), RandomUniform({3})};
  SetSeed(3);
  CHECK_THAT(f(), IsCloseTo(expected[0]));
  CHECK_THAT(f(), IsCloseTo(expected[1]));
  step = 10;
  CHECK_THROWS_MATCHES(f(), Error,
                       ErrorSays({"captured variable", "traced 3, eager 12"}));
  CHECK_THAT(w, HasValues({3}));
  step = 1;
  both = true;
  CHECK_THROWS_MATCHES(f(), Error,
                       ErrorSays({"graph lacks", "traced 0, eager 7"}));
  CHECK_THAT(other, HasValues({0}));
}

TEST_CASE("compare_with_eager accepts a training step", "[engine]") {
  const Tensor w = Variable(Vec({1, 2}));
  const auto loss = [](const Tensor& v) {
    const auto body = [&](const Tensor& h, const Tensor& x) {
      return std::pair(h * x + RandomNormal({2}, {DType::kFloat64}), h);
    };
    const auto noisy = [](const Tensor& x) {
      return x * RandomUniform({}, {DType::kFloat64});
    };
    return Sum(Vmap(noisy)(Scan(body, v, Vec({1, 2, 3})).first));
  };
  const auto step =
      Trace([&](const Tensor& v) { Assign(v, v - Grad(loss)(v)); },
            {.compare_with_eager = true});
  CHECK_NOTHROW(step(w));
  CHECK_NOTHROW(step(w));
}

}  // namespace
}  // namespace tapeflow::testing::engine_test
