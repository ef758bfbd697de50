// If, Loop, Scan and the functions that a model defines.

#include <cstdint>
#include <string>
#include <vector>

#include "src/core/fail.h"
#include "tests/io/onnx/model_builder.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::onnx::control_flow_test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor Count(int64_t count) { return Scalar(count); }

// The sum of a model's first output, and its gradient by the first input.
struct SumOfOutput {
  Tensor operator()(const Tensor& x, Tensors rest = {}) const {
    rest.insert(rest.begin(), x);
    return Sum(model(rest)[0]);
  }
  OnnxModel model;
};
struct SlopeOfOutput {
  Tensor operator()(const Tensor& x, const Tensors& rest = {}) const {
    return Grad(SumOfOutput{model})(x, rest);
  }
  OnnxModel model;
};

std::string GraphText(const OnnxModel& model, const Tensors& inputs) {
  return internal::Text(Trace(model).GraphFor(inputs));
}

// Gives x² if the sum of x is positive, and otherwise `otherwise`.
OnnxModel Branching(const Graph& otherwise) {
  return LoadGraph(
      Graph()
          .Input("x")
          .Initializer("zero", Scalar(0.0))
          .Node("ReduceSum", {"x"}, {"sum"})
          .Node("Greater", {"sum", "zero"}, {"is_positive"})
          .Node("If", {"is_positive"}, {"y"},
                {{"then_branch",
                  Graph().Node("Mul", {"x", "x"}, {"r"}).Output("r")},
                 {"else_branch", otherwise}})
          .Output("y"));
}

TEST_CASE("ONNX's If becomes a Cond", "[onnx]") {
  const OnnxModel model =
      Branching(Graph().Node("Neg", {"x"}, {"r"}).Output("r"));
  const auto traced = Trace(model);
  CHECK_THAT(traced(Tensors{Vec({1, 2})})[0], HasValues({1, 4}));
  CHECK_THAT(traced(Tensors{Vec({1, -2})})[0], HasValues({-1, 2}));
  CHECK(traced.num_traces() == 1);
  const Tensor batch = Stack({Vec({1, 2}), Vec({1, -2})});
  CHECK_THAT(Vmap(model)(Tensors{batch})[0], HasValues({1, 4, -1, 2}));
  const auto slope = Trace(SlopeOfOutput{model});
  CHECK_THAT(slope(Vec({1, 2}), Tensors()), HasValues({2, 4}));
  CHECK_THAT(slope(Vec({1, -2}), Tensors()), HasValues({-1, -1}));
}

TEST_CASE("ONNX's branches may differ in shape", "[onnx]") {
  const OnnxModel model = Branching(
      Graph().Node("Concat", {"x", "x"}, {"r"}, {{"axis", 0}}).Output("r"));
  const auto traced = Trace(model);
  CHECK_THAT(traced(Tensors{Vec({3})})[0], HasValues({9}));
  CHECK_THAT(traced(Tensors{Vec({-3})})[0], HasValues({-3, -3}));
  CHECK_REFUSED(Vmap(model)(Tensors{Stack({Vec({3}), Vec({-3})})}), "If 'y'",
                "in one branch");
}

Graph LoopBody() {
  return Graph().Input("i", DType::kInt64).Input("go", DType::kBool).Input("v");
}

// v ← v x, from v = x. It stops after `n` steps or, if `stops`, once v > 100.
// An empty `n` is no count at all, and "n" is an input.
Graph Powers(const std::string& n, bool stops, bool stacks) {
  Graph body = LoopBody().Node("Mul", {"v", "x"}, {"next"});
  if (stops) {
    body.Node("LessOrEqual", {"next", "hundred"}, {"again"});
  } else {
    body.Node("Identity", {"go"}, {"again"});
  }
  body.Output("again").Output("next");
  Graph graph = Graph().Input("x").Initializer("hundred", Scalar(100.0));
  if (n == "n") {
    graph.Input("n", DType::kInt64);
  } else if (!n.empty()) {
    graph.Initializer(n, Count(std::stoll(n)));
  }
  if (stacks) body.Output("v");
  return graph
      .Node("Loop", {n, "", "x"}, stacks ? Names{"last", "y"} : Names{"y"},
            {{"body", body}})
      .Output("y");
}

TEST_CASE("ONNX's Loop with a known count becomes a Scan", "[onnx]") {
  const OnnxModel model = LoadGraph(Powers("3", false, true));
  CHECK_THAT(model({Scalar(2.0)})[0], HasValues({2, 4, 8}));
  CHECK_THAT(Trace(model)(Tensors{Scalar(2.0)})[0], HasValues({2, 4, 8}));
  CHECK_THAT(Trace(SlopeOfOutput{model})(Scalar(2.0), Tensors()),
             HasValues({1 + 4 + 12}));
  const std::string text =
      GraphText(LoadGraph(Powers("100000", false, false)), {Scalar(1.0)});
  CHECK(text.find("Scan") != std::string::npos);
  CHECK(text.size() < 2000);
  CHECK(LoadGraph(Powers("0", false, true))({Vec({1, 2})})[0].shape() ==
        Shape{0, 2});
}

TEST_CASE("ONNX's Loop with a traced count or condition becomes a While",
          "[onnx]") {
  const auto counted = Trace(LoadGraph(Powers("n", false, false)));
  CHECK_THAT(counted(Tensors{Scalar(2.0), Count(3)})[0], HasValues({16}));
  CHECK_THAT(counted(Tensors{Scalar(2.0), Count(-1)})[0], HasValues({2}));
  CHECK(counted.num_traces() == 1);

  const OnnxModel endless = LoadGraph(Powers("", true, false));
  CHECK(GraphText(endless, {Scalar(2.0)}).find("While") != std::string::npos);
  CHECK_THAT(Trace(endless)(Tensors{Scalar(3.0)})[0], HasValues({243}));
  CHECK_THAT(Vmap(endless)(Tensors{Vec({2, 3, 11})})[0],
             HasValues({128, 243, 121}));
  CHECK_THAT(SlopeOfOutput{endless}(Scalar(3.0)), HasValues({5 * 81}));
  CHECK_REFUSED(Trace(SlopeOfOutput{endless})(Scalar(3.0), Tensors()),
                "max_iterations");

  // Either the file or the options may give the bound that reverse mode needs.
  const OnnxModel bounded =
      LoadGraph(Powers("", true, false), 21, {.max_iterations = 5});
  for (const OnnxModel& model : {bounded, LoadGraph(Powers("8", true, false))})
    CHECK_THAT(Trace(SlopeOfOutput{model})(Scalar(3.0), Tensors()),
               HasValues({5 * 81}));
  CHECK_REFUSED(bounded({Scalar(1.0)}), "max_iterations");
  CHECK_REFUSED(Trace(bounded)(Tensors{Scalar(1.0)}), "max_iterations");
}

TEST_CASE("The length of a Loop's scan output may depend on values", "[onnx]") {
  const OnnxModel model = LoadGraph(Powers("", true, true));
  const auto traced = Trace(model);
  CHECK_THAT(traced(Tensors{Scalar(3.0)})[0], HasValues({3, 9, 27, 81}));
  CHECK_THAT(traced(Tensors{Scalar(5.0)})[0], HasValues({5, 25}));
  CHECK_THAT(traced(Tensors{Scalar(6.0)})[0], HasValues({6, 36}));
  CHECK(traced.num_traces() == 2);
  CHECK_THAT(Trace(SlopeOfOutput{model})(Scalar(5.0), Tensors()),
             HasValues({1 + 10}));
}

TEST_CASE("A Loop whose shapes change is unrolled, within a limit", "[onnx]") {
  const auto growing = [](int64_t count) {
    return LoadGraph(
        Graph()
            .Input("x")
            .Initializer("n", Count(count))
            .Node("SequenceEmpty", {}, {"none"})
            .Node("Loop", {"n", "", "none"}, {"all"},
                  {{"body", LoopBody()
                                .Node("SequenceInsert", {"v", "x"}, {"more"})
                                .Output("go")
                                .Output("more")}})
            .Node("ConcatFromSequence", {"all"}, {"y"}, {{"axis", 0}})
            .Output("y"));
  };
  CHECK_THAT(Trace(growing(3))(Tensors{Vec({1, 2})})[0],
             HasValues({1, 2, 1, 2, 1, 2}));
  CHECK_THAT(Trace(SlopeOfOutput{growing(3)})(Vec({1, 2}), Tensors()),
             HasValues({3, 3}));
  const OnnxModel endless =
      LoadGraph(Graph()
                    .Node("SequenceEmpty", {}, {"none"})
                    .Node("Loop", {"", "", "none"}, {"y"},
                          {{"body", LoopBody().Output("go").Output("v")}})
                    .Output("y"));
  CHECK_REFUSED(Trace(endless)(Tensors()), "unrolls at most 10000", "sequence");
}

TEST_CASE("ONNX's Scan takes any axis, in either direction", "[onnx]") {
  const Graph body = Graph()
                         .Input("sum")
                         .Input("row")
                         .Node("Add", {"sum", "row"}, {"next"})
                         .Output("next")
                         .Output("next");
  const OnnxModel model =
      LoadGraph(Graph()
                    .Input("x")
                    .Initializer("zeros", Vec({0, 0}))
                    .Node("Scan", {"zeros", "x"}, {"total", "y"},
                          {{"body", body},
                           {"num_scan_inputs", 1},
                           {"scan_input_axes", {-1}},
                           {"scan_input_directions", {1}},
                           {"scan_output_axes", {1}},
                           {"scan_output_directions", {1}}})
                    .Output("y"));
  const Tensor x = Constant<double>({1, 2, 3, 4, 5, 6}, {2, 3});
  const Tensor expected = CumSum(x, 1, {.reverse = true});
  CHECK_THAT(model({x})[0], IsCloseTo(expected));
  CHECK_THAT(Trace(model)(Tensors{x})[0], IsCloseTo(expected));
  CHECK_THAT(Trace(SlopeOfOutput{model})(x, Tensors()),
             HasValues({1, 2, 3, 1, 2, 3}));
}

TEST_CASE("A Scan that slices by its input is unrolled", "[onnx]") {
  const Graph body = Graph()
                         .Input("product")
                         .Input("start", DType::kInt64)
                         .Initializer("one", Count(1))
                         .Node("Add", {"start", "one"}, {"end"})
                         .Node("Slice", {"x", "start", "end"}, {"factor"})
                         .Node("Mul", {"product", "factor"}, {"next"})
                         .Output("next")
                         .Output("next");
  const OnnxModel model =
      LoadGraph(Graph()
                    .Input("x")
                    .Initializer("first", Vec({1}))
                    .Initializer("starts", Constant<int64_t>({1, 0, 1}, {3, 1}))
                    .Node("Scan", {"first", "starts"}, {"last", "y"},
                          {{"body", body}, {"num_scan_inputs", 1}})
                    .Output("y"));
  CHECK_THAT(Trace(model)(Tensors{Vec({2, 3})})[0], HasValues({3, 6, 18}));
  CHECK_THAT(Trace(SlopeOfOutput{model})(Vec({2, 3}), Tensors()),
             HasValues({3 + 9, 1 + 2 + 12}));
}

TEST_CASE("A Loop's body may take its step number as a vector", "[onnx]") {
  const Graph body = Graph()
                         .Input("i", DType::kInt64, {"1"})
                         .Input("go", DType::kBool, {"1"})
                         .Output("go")
                         .Output("i");
  const OnnxModel model =
      LoadGraph(Graph()
                    .Initializer("n", Count(3))
                    .Node("Loop", {"n"}, {"y"}, {{"body", body}})
                    .Output("y"));
  CHECK(model()[0].shape() == Shape{3, 1});
  CHECK(Trace(model)(Tensors())[0].shape() == Shape{3, 1});
}

// A function of the domain "local", from "a" to "b".
std::string Function(const std::string& name, const Names& nodes,
                     const std::string& more = "") {
  return Field(25, Field(1, name) + Field(10, "local") + Field(4, "a") +
                       Field(5, "b") + Fields(7, nodes) + more);
}

std::string Calling(const std::string& name,
                    const Attributes& attributes = {}) {
  return ModelBytes(Graph()
                        .Input("x")
                        .Node("local." + name, {"x"}, {"y"}, attributes)
                        .Output("y"));
}

TEST_CASE("An ONNX model's own functions are inlined", "[onnx]") {
  // The older opset is the function's own, and has `axes` as an attribute.
  const std::string functions =
      Function("Total",
               {NodeBytes("ReduceSum", {"a"}, {"b"},
                          {Attribute::Reference("axes", "along")})},
               Field(9, OpsetBytes("", 11)) +
                   Field(11, Attribute("along", {0}).bytes)) +
      Function("Outer", {NodeBytes("local.Total", {"a"}, {"b"},
                                   {Attribute::Reference("along", "over")})});
  const Tensor x = Constant<double>({1, 2, 3, 4}, {2, 2});
  CHECK_THAT(LoadBytes(Calling("Outer") + functions)({x})[0],
             HasValues({4, 6}));
  CHECK_THAT(LoadBytes(Calling("Outer", {{"over", {1}}}) + functions)({x})[0],
             HasValues({3, 7}));
  CHECK_REFUSED(
      LoadBytes(Calling("F") + Function("F", {NodeBytes("Odd", {"a"}, {"b"})})),
      "does not support: Odd");
}

TEST_CASE("ONNX functions cannot recurse or multiply without bound", "[onnx]") {
  CHECK_REFUSED(LoadBytes(Calling("F") +
                          Function("F", {NodeBytes("local.G", {"a"}, {"b"})}) +
                          Function("G", {NodeBytes("local.F", {"a"}, {"b"})})),
                "'F' calls itself");
  // Each level doubles the work. The long name only makes the limit come
  // sooner.
  const auto tower = [](int levels, const std::string& middle) {
    std::string bytes = Calling("F0");
    for (int i = 0; i < levels; ++i) {
      const std::string next =
          i + 1 < levels ? "local.F" + std::to_string(i + 1) : "Neg";
      bytes += Function(
          "F" + std::to_string(i),
          {NodeBytes(next, {"a"}, {middle}), NodeBytes(next, {middle}, {"b"})});
    }
    return bytes;
  };
  CHECK_THAT(LoadBytes(tower(4, "m"))({Vec({3})})[0], HasValues({3}));
  CHECK_REFUSED(LoadBytes(tower(30, std::string(50'000, 'm'))), "inlined",
                "the limit");
  CHECK_REFUSED(LoadBytes(tower(40, "m")), "nested more than 32");
  // A later function replaces the last of the tower.
  const Graph named =
      Graph().Initializer(std::string(50'000, 'w'), Vec({1})).Output("a");
  CHECK_REFUSED(
      LoadBytes(tower(11, "m") +
                Function("F10", {NodeBytes("If", {"a"}, {"b"},
                                           {{"then_branch", named},
                                            {"else_branch", named}})})),
      "inlined", "the limit");
}

}  // namespace
}  // namespace tapeflow::testing::onnx::control_flow_test
