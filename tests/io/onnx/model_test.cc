// OnnxModel as a function, and as a tree of weights.

#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "src/core/fail.h"
#include "tests/io/onnx/model_builder.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::onnx::model_test {
namespace {

using Tensors = std::vector<Tensor>;

const Tensor kWeights = Constant<double>({1, -2, 0.5, 3, 0.25, -1}, {2, 3});
const Tensor kRows = Constant<double>({1, 2, 3, 4}, {2, 2});

// sin(x w + b), flattened by arithmetic on its shape.
Graph Layer(const std::string& weights = "w") {
  return Graph()
      .Input("x", DType::kFloat64, {"batch", "2"})
      .Initializer(weights, kWeights)
      .Initializer("b", Vec({0.1, 0.2, 0.3}))
      .Node("Einsum", {"x", weights}, {"xw"}, {{"equation", "ij,jk->ik"}})
      .Node("Add", {"xw", "b"}, {"z"})
      .Node("Sin", {"z"}, {"s"})
      .Node("Shape", {"s"}, {"shape"})
      .Node("ReduceProd", {"shape"}, {"size"})
      .Node("Reshape", {"s", "size"}, {"y"})
      .Output("y");
}

Tensor LayerByHand(const Tensor& x, const Tensor& w = kWeights) {
  return Reshape(Sin(MatMul(x, w) + Vec({0.1, 0.2, 0.3})), {-1});
}

Tensor SquaredOutput(const OnnxModel& model, const Tensor& x) {
  return Sum(Square(model({x})[0]));
}

Names KeysOf(const std::map<std::string, Tensor>& tensors) {
  Names names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

TEST_CASE("An ONNX model takes inputs by position or by name", "[onnx]") {
  const OnnxModel model = LoadGraph(Layer());
  CHECK(internal::Text(model.inputs().at(0)) == "x: float64[batch, 2]");
  CHECK(model.inputs()[0].shape == Shape{kUnknownDim, 2});
  CHECK(model.outputs().at(0).name == "y");
  CHECK_THAT(model({kRows})[0], IsCloseTo(LayerByHand(kRows)));
  CHECK_THAT(model(kRows)[0], IsCloseTo(LayerByHand(kRows)));
  CHECK_THAT(model({{"x", kRows}}).at("y"), IsCloseTo(LayerByHand(kRows)));
  CHECK(model({Zeros({0, 2}, DType::kFloat64)})[0].shape() == Shape{0});

  CHECK_REFUSED(model({kRows, kRows}), "got 2 inputs", "x: float64[batch, 2]");
  CHECK_REFUSED(model({kWeights}), "float64[batch, 2], got float64[2, 3]");
  CHECK_REFUSED(model({Ones({2, 2})}), "got float32[2, 2]");
  CHECK_REFUSED(model({Tensor()}), "undefined");
  CHECK_REFUSED(model({{"image", kRows}}), "no input 'image'");
  CHECK_REFUSED(model(std::map<std::string, Tensor>()), "needs the input x");
  CHECK_REFUSED(OnnxModel()({kRows}), "LoadOnnx");
}

TEST_CASE("An error in an ONNX node names the node", "[onnx]") {
  CHECK_REFUSED(RunNode("Add", {Vec({1, 2}), Vec({1, 2, 3})}), "Add 'y0'",
                "[2]", "[3]");
  CHECK_REFUSED(RunNode("Reshape", {kRows}), "input 1 (shape) is missing");
  CHECK_REFUSED(RunNode("Concat", {kRows}, {{"axis", 0.5}}), "an integer",
                "axis");
  CHECK_REFUSED(RunNode("Sin", {kRows}, {}, 21, 2),
                "output 1 is not supported");
  Graph mistyped = Layer();
  mistyped.Add(12, Graph::ValueInfo("s", TypeNumber(DType::kInt32)));
  CHECK_REFUSED(LoadGraph(mistyped)({kRows}), "declared as int32");
}

TEST_CASE("Transforms apply to an ONNX model", "[onnx]") {
  const OnnxModel model = LoadGraph(Layer());
  const auto by_hand = [](const Tensor& w) {
    return Sum(Square(LayerByHand(kRows, w)));
  };
  const Tensor expected = Grad(by_hand)(kWeights);
  CHECK_THAT(Grad(SquaredOutput)(model, kRows).weights.at("w"),
             IsCloseTo(expected));
  const auto gradient = Trace(Grad(SquaredOutput));
  CHECK_THAT(gradient(model, kRows).weights.at("w"), IsCloseTo(expected));

  // Another graph with the same weights must not replay the first one's trace.
  const OnnxModel other = LoadGraph(Graph()
                                        .Input("x")
                                        .Initializer("w", kWeights)
                                        .Initializer("b", Vec({0, 0, 0}))
                                        .Node("Add", {"w", "b"}, {"y"})
                                        .Output("y"));
  CHECK_THAT(gradient(other, kRows).weights.at("w"), IsCloseTo(2 * kWeights));

  const auto traced = Trace(model);
  const Tensor more = Concat({kRows, -kRows});
  CHECK_THAT(traced(kRows)[0], IsCloseTo(LayerByHand(kRows)));
  CHECK_THAT(traced(more)[0], IsCloseTo(LayerByHand(more)));
  CHECK_THAT(Vmap(model)(Stack({kRows, -kRows}))[0],
             IsCloseTo(Stack({LayerByHand(kRows), LayerByHand(-kRows)})));

  SaveFunction("mem://onnx-test/function", traced.GraphFor(kRows));
  CHECK_THAT(LoadFunction("mem://onnx-test/function")({kRows})[0],
             IsCloseTo(LayerByHand(kRows)));

  Assign(model.weights.at("w"), 2 * kWeights);
  CHECK_THAT(traced(kRows)[0], IsCloseTo(LayerByHand(kRows, 2 * kWeights)));
}

TEST_CASE("ONNX's Pow squares only for a constant 2", "[onnx]") {
  const Graph graph = Graph()
                          .Input("x")
                          .Initializer("n", Scalar(2.0))
                          .Node("Pow", {"x", "n"}, {"y"})
                          .Output("y");
  CHECK(
      internal::Text(Trace(LoadGraph(graph)).GraphFor(kRows)).find("Square") !=
      std::string::npos);
  const OnnxModel learned = LoadGraph(
      graph, 21, {.trains = [](const std::string&, bool) { return true; }});
  CHECK_THAT(Grad(SquaredOutput)(learned, Vec({3})).weights.at("n"),
             HasValues({2 * 81 * std::log(3)}));
}

TEST_CASE("An ONNX file's names do not reach exported C", "[onnx]") {
  const OnnxModel model = LoadGraph(Layer("*/ #error marker\n"));
  const std::string code = ExportC(Trace(model).GraphFor(kRows));
  CHECK(code.find("sin(") != std::string::npos);
  CHECK(code.find("marker") == std::string::npos);
}

TEST_CASE("An ONNX model is trained, saved and restored", "[onnx]") {
  const OnnxModel model = LoadGraph(
      Layer(), 21,
      {.trains = [](const std::string& name, bool) { return name == "w"; }});
  optim::AdamW adam(model, {.learning_rate = 0.02});
  const double before = SquaredOutput(model, kRows).item<double>();
  for (int i = 0; i < 10; ++i) adam.Step(Grad(SquaredOutput)(model, kRows));
  CHECK(SquaredOutput(model, kRows).item<double>() < 0.8 * before);
  CHECK_THAT(model.frozen.value.at("b"), HasValues({0.1, 0.2, 0.3}));
  CHECK_THAT(Grad(SquaredOutput)(model, kRows).frozen.value.at("b"),
             HasValues({0, 0, 0}));

  const std::string path = "mem://onnx-test/tuned.safetensors";
  SaveAll(path, model);
  CHECK(KeysOf(LoadAll(path)) == Names{"frozen.value.b", "weights.w"});
  OnnxModel fresh = LoadGraph(Layer());
  fresh.frozen.value.insert(fresh.weights.extract("b"));
  LoadInto(path, fresh);
  CHECK_THAT(fresh({kRows})[0], IsCloseTo(model({kRows})[0]));

  fresh.weights["extra"] = kRows;
  CHECK_REFUSED(fresh({kRows}), "its tree has 3");
  fresh.weights["w"] = kRows;
  CHECK_REFUSED(fresh({kRows}), "'w' must be float64[2, 3], got float64[2, 2]");
  fresh.weights.erase("w");
  CHECK_REFUSED(fresh({kRows}), "lacks the weight 'w'");
}

TEST_CASE("Only what was a parameter of an ONNX model is trained", "[onnx]") {
  const Graph graph =
      Graph()
          .Input("x")
          .Input("gain")  // Older files list their weights as inputs.
          .Initializer("gain", Ones({2, 2}, DType::kFloat64))
          .Initializer("mask", Constant<double>({0, -INFINITY, 0, 0}, {2, 2}))
          .Initializer("two", Scalar(2.0))
          .Initializer("threshold", Vec({0.5, 1.5}))
          .Initializer("size", Vec({4}))
          .Initializer("unused", Vec({1, 2}))
          .Node("Mul", {"x", "gain"}, {"a"})
          .Node("Add", {"a", "mask"}, {"b"})
          .Node("Greater", {"b", "threshold"}, {"is_high"})
          .Node("Where", {"is_high", "a", "two"}, {"c"})
          .Node("Cast", {"size"}, {"shape"}, {{"to", 7}})
          .Node("Reshape", {"c", "shape"}, {"y"})
          .Node("Shape", {"gain"}, {"like"})
          .Node("Reshape", {"y", "like"}, {"z"})
          .Output("z");
  const OnnxModel model = LoadGraph(graph);
  CHECK(model.inputs().size() == 1);
  CHECK(KeysOf(model.weights) == Names{"gain"});
  CHECK(KeysOf(model.frozen.value) == Names{"mask", "threshold", "unused"});
  CHECK_THAT(model({kRows})[0], HasValues({1, 2, 3, 4}));

  const OnnxModel all = LoadGraph(
      graph, 21, {.trains = [](const std::string&, bool) { return true; }});
  CHECK(KeysOf(all.weights) ==
        Names{"gain", "mask", "threshold", "two", "unused"});
}

TEST_CASE("What decides a shape from afar is no variable", "[onnx]") {
  const Graph branch = Graph().Initializer("chosen", Vec({2})).Output("chosen");
  const Graph body = Graph()
                         .Input("i", DType::kInt64)
                         .Input("go", DType::kBool)
                         .Input("scale")
                         .Node("Resize", {"x", "", "scale"}, {"row"})
                         .Output("go")
                         .Output("scale")
                         .Output("row");
  const OnnxModel model = LoadGraph(
      Graph()
          .Input("x")
          .Initializer("gain", Vec({3}))
          .Initializer("rounded", Vec({2.5}))
          .Initializer("carried", Vec({2}))
          .Initializer("one", Scalar<int64_t>(1))
          .Initializer("yes", Scalar(true))
          .Node("Loop", {"one", "", "carried"}, {"", "rows"}, {{"body", body}})
          .Node("Squeeze", {"rows"}, {"a"})
          .Node("If", {"yes"}, {"branched"},
                {{"then_branch", branch}, {"else_branch", branch}})
          .Node("Resize", {"a", "", "branched"}, {"b"})
          .Node("Floor", {"rounded"}, {"floor"})
          .Node("CastLike", {"floor", "gain"}, {"whole"})
          .Node("Resize", {"b", "", "whole"}, {"c"})
          .Node("Mul", {"c", "gain"}, {"y"})
          .Output("y"));
  CHECK(KeysOf(model.weights) == Names{"gain"});
  CHECK(model.frozen.value.empty());
  CHECK_THAT(model({Vec({5})})[0], IsCloseTo(Full({8}, 15.0)));
}

TEST_CASE("PyTorch's notes say which tensors were parameters", "[onnx]") {
  const auto folded = [](const char* name, const char* sources) {
    return Field(1, name) +
           Field(4, Field(1, "pkg.onnxscript.optimizer.folded_from") +
                        Field(2, sources));
  };
  const OnnxModel model = LoadGraph(
      Graph()
          .Initializer("gain", Scalar(2.0))
          .Initializer("mean", Vec({3, 4}))
          .Initializer("val_1", Vec({5, 6}))
          .Initializer("val_2", Vec({0.5}))
          .Initializer("unnoted", Vec({7, 8}))
          .Node("Sum", {"gain", "mean", "val_1", "val_2", "unnoted"}, {"y"})
          .Output("y")
          .Add(13, folded("val_1", "['val_0', 'fc.weight']"))
          .Add(13, folded("val_2", "['val_0', 'mean']"))
          .Add(16,
               Field(1, "pkg.torch.export.ExportedProgram.graph_signature") +
                   Field(2,
                         "p_gain: PARAMETER target='gain'\n"
                         "p_fc_weight: PARAMETER target='fc.weight'\n"
                         "b_mean: BUFFER target='mean' persistent=True\n")));
  CHECK(KeysOf(model.weights) == Names{"gain", "unnoted", "val_1"});
  CHECK(KeysOf(model.frozen.value) == Names{"mean", "val_2"});
}

TEST_CASE("Parameters that PyTorch stored once are trained apart", "[onnx]") {
  const std::string bytes = ModelBytes(Graph()
                                           .Initializer("a", Vec({1, 1}))
                                           .Node("Identity", {"a"}, {"b"})
                                           .Node("Sub", {"a", "b"}, {"y"})
                                           .Output("y"));
  CHECK(KeysOf(LoadBytes(bytes).weights) == Names{"a"});
  const OnnxModel model = LoadBytes(bytes + Field(2, "pytorch"));
  Assign(model.weights.at("b"), 3);
  CHECK_THAT(model()[0], HasValues({-2, -2}));
}

TEST_CASE("An ONNX model runs on other devices", "[onnx]") {
  const Context context({.cpu_devices = 2});
  const OnnxModel model = LoadGraph(Layer());
  const Tensor placed = CopyTo(model, context.devices()[1])({kRows})[0];
  CHECK(placed.device() == context.devices()[1]);
  CHECK_THAT(placed, IsCloseTo(LayerByHand(kRows)));

  const ParallelDevice both(context.devices());
  const Tensor one_row = Slice(kRows, 0, 0, 1);
  const Tensors parts = Unpack(model({Pack({kRows, one_row}, both)})[0], both);
  CHECK_THAT(parts[0], IsCloseTo(LayerByHand(kRows)));
  CHECK_THAT(parts[1], IsCloseTo(LayerByHand(one_row)));
}

TEST_CASE("An ONNX model's 16-bit weights stay narrow", "[onnx]") {
  const Tensor w = Cast(Vec({1.5, -2}), DType::kBFloat16);
  const OnnxModel model = LoadGraph(Graph()
                                        .Input("x", DType::kBFloat16)
                                        .Initializer("w", w)
                                        .Node("Mul", {"x", "w"}, {"y"})
                                        .Output("y"));
  CHECK(model.weights.at("w").dtype() == DType::kBFloat16);
  CHECK(model({w})[0].ToVector<float>() == std::vector<float>{2.25, 4});
}

}  // namespace
}  // namespace tapeflow::testing::onnx::model_test
