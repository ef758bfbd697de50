// Reading ONNX files, which are not trusted.

#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "src/io/onnx/operator.h"
#include "tests/io/onnx/model_builder.h"
#include "tests/support/scratch.h"
#include "tests/support/sweep.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::onnx::reader_test {
namespace {

// A model whose output is the TensorProto named "t".
std::string Giving(const std::string& tensor) {
  return ModelBytes(Graph().Add(5, tensor).Output("t"));
}

Tensor Stored(int type, const Dims& dims, const std::string& elements) {
  return LoadBytes(Giving(TensorHeader("t", type, dims) + elements))()[0];
}

std::string External(const std::string& name, const std::string& location,
                     const std::string& offset = "",
                     const std::string& length = "") {
  const auto entry = [](const char* key, const std::string& value) {
    return value.empty() ? "" : Field(13, Field(1, key) + Field(2, value));
  };
  return TensorHeader(name, 11, {2}) + IntField(14, 1) +
         entry("location", location) + entry("offset", offset) +
         entry("length", length);
}

TEST_CASE("An ONNX tensor may have its elements in any field", "[onnx]") {
  CHECK_THAT(Stored(1, {2}, FloatField(4, 1.5) + FloatField(4, -2)),
             HasValues({1.5, -2}));
  CHECK_THAT(Stored(11, {2}, Field(10, ElementBytes(Vec({1, 2})))),
             HasValues({1, 2}));
  CHECK_THAT(Stored(7, {3}, IntField(7, -5) + Field(7, "\1\2")),
             HasValues({-5, 1, 2}));
  CHECK_THAT(Stored(3, {2}, IntField(5, -128) + IntField(5, 7)),
             HasValues({-128, 7}));
  CHECK_THAT(Stored(3, {1}, Field(9, "\xFF")), HasValues({-1}));
  CHECK_THAT(Stored(12, {}, IntField(11, 0xFFFFFFFF)), HasValues({0xFFFFFFFF}));
  CHECK_THAT(Stored(9, {1}, Field(9, "\7")), HasValues({1}));
  CHECK(Stored(10, {}, IntField(5, 0x3E00)).item<float>() == 1.5F);
  CHECK(Stored(1, {0, 3}, "").shape() == Shape{0, 3});
  CHECK_REFUSED(Stored(13, {}, IntField(11, -1)), "uint64");
}

TEST_CASE("An ONNX tensor's size is checked before memory is taken", "[onnx]") {
  constexpr int64_t kHuge = int64_t{1} << 40;
  CHECK_REFUSED(Stored(1, {kHuge}, Field(9, "1234")), "tensor 't'",
                "but it has 4");
  CHECK_REFUSED(Stored(1, {kHuge}, FloatField(4, 1)), "but it has 4");
  CHECK_REFUSED(Stored(1, {kHuge, kHuge}, ""), "tensor 't'");
  CHECK_REFUSED(Stored(1, {-1}, ""), "tensor 't'");
  CHECK_REFUSED(Stored(7, {1}, Field(7, "\1\2")), "more elements");
  CHECK_REFUSED(Stored(1, Dims(17, 1), Field(9, "1234")), "more than 16 axes");
}

TEST_CASE("Large ONNX tensors are read whole", "[onnx]") {
  const Tensor x = Arange(600'001);
  const OnnxModel model = LoadGraph(
      Graph().Initializer("a", x).Initializer("b", -x).Output("a").Output("b"));
  CHECK(All(model()[0] == x && model()[1] == -x).item<bool>());
}

TEST_CASE("ONNX's external data stays in the model's folder", "[onnx]") {
  const Scratch scratch;
  const std::string folder = scratch.folder() + "/model";
  std::filesystem::create_directories(folder + "/parts");
  const std::string data = ElementBytes(Vec({1, 2, 3}));
  WriteFileBytes(folder + "/parts/data", data);
  WriteFileBytes(scratch.folder() + "/outside", data);
  std::filesystem::create_symlink("../outside", folder + "/link");
  const auto load = [&](const std::string& bytes) {
    WriteFileBytes(folder + "/m.onnx", bytes);
    return LoadOnnx(folder + "/m.onnx")()[0];
  };
  CHECK_THAT(load(Giving(External("t", "parts/data"))), HasValues({1, 2}));
  CHECK_THAT(load(Giving(External("t", "./parts/data", "8", "16"))),
             HasValues({2, 3}));
  for (const std::string& location :
       Names{"../outside", scratch.folder() + "/outside", "link",
             "parts/../../outside", "mem://outside"})
    CHECK_REFUSED(load(Giving(External("t", location))), "external data",
                  "folder");
  CHECK_REFUSED(load(Giving(External("t", ""))), "external data");
  CHECK_REFUSED(load(Giving(External("t", "absent"))),
                "external data 'absent'");
  CHECK_REFUSED(load(Giving(External("t", "parts/data", "16"))), "truncated");
  CHECK_REFUSED(load(Giving(External("t", "parts/data", "0", "8"))),
                "needs 16 bytes");
  CHECK_REFUSED(load(Giving(External("t", "parts/data", "-8"))),
                "no count of bytes");
  CHECK_REFUSED(
      load(Giving(External("t", "parts/data", "18446744073709551615"))),
      "truncated");

  const auto two = [](const std::string& offset,
                      const char* location = "./parts/data") {
    return ModelBytes(Graph()
                          .Add(5, External("s", "parts/data"))
                          .Add(5, External("t", location, offset))
                          .Output("t"));
  };
  CHECK_THAT(load(two("0")), HasValues({1, 2}));
  CHECK_REFUSED(load(two("8")), "overlap");
  std::filesystem::create_directory_symlink(".", folder + "/here");
  CHECK_REFUSED(load(two("8", "here/parts/data")), "overlap");
}

TEST_CASE("One error lists all that an ONNX model lacks", "[onnx]") {
  const Graph branch =
      Graph().Node("com.example.Inner", {"x"}, {"r"}).Output("r");
  const Graph graph =
      Graph()
          .Input("x")
          .Add(11, Graph::ValueInfo("text", 8))
          .Add(11, Field(1, "list") + Field(2, Field(4, "")))
          .Node("Odd\n", {"x"}, {"a"})
          .Node("Sin", {"a", "a"}, {"b"}, {{"degrees", 1}})
          .Node("Pad", {"b", "b"}, {"c"}, {{"mode", "mirror"}})
          .Node("Cast", {"c"}, {"d"}, {{"to", 17}})
          .Node("CumProd", {"d", "d"}, {"e"})
          .Node("Bernoulli", {"e"}, {"f"})
          .Node("If", {"f"}, {"y"},
                {{"then_branch", branch}, {"else_branch", branch}})
          .Output("y");
  CHECK_REFUSED(LoadGraph(graph), "Odd\\n", "com.example.Inner",
                "the type string", "sequence type", "Sin with 2 inputs",
                "Sin with the attribute degrees", "Pad with mode=mirror",
                "float8e4m3fn", "CumProd in opset 21",
                "Bernoulli without OnnxOptions::generator");
  CHECK_REFUSED(RunNode("Sin", {Vec({1})}, {}, 99), "opset 99");
  CHECK_REFUSED(RunNode("Squeeze", {Vec({1})}, {{"axes", {0}}}, 13),
                "attribute axes");
}

TEST_CASE("A malformed ONNX graph is refused", "[onnx]") {
  CHECK_REFUSED(LoadBytes(""), "no ONNX model");
  CHECK_REFUSED(LoadBytes("version https://git-lfs.github.com/spec/v1"),
                "Git LFS");
  CHECK_REFUSED(LoadBytes(Giving(TensorBytes("t", Vec({1}))).substr(0, 40)),
                "truncated");
  CHECK_REFUSED(LoadOnnx("mem://onnx-test/absent"), "LoadOnnx", "absent");
  CHECK_REFUSED(
      LoadGraph(Graph().Node("Sin", {"b"}, {"a"}).Node("Sin", {"a"}, {"b"})),
      "'b' before anything defines it");
  CHECK_REFUSED(LoadGraph(Graph().Input("x").Node("Sin", {"x"}, {"x"})),
                "'x' twice");
  CHECK_REFUSED(
      LoadBytes(Field(7, Graph().Input("x").Node("Sin", {"x"}, {"y"}).bytes)),
      "imports no opset");
  Graph deep;
  for (int i = 0; i < 40; ++i)
    deep = Graph().Node("If", {}, {}, {{"then_branch", deep}});
  CHECK_REFUSED(LoadGraph(deep), "nested more than 32");
}

TEST_CASE("No two rows of ONNX operators are for one name and opset",
          "[onnx]") {
  for (const internal::onnx::Operator* row : internal::onnx::AllOperators()) {
    INFO(std::string(row->name));
    CHECK(internal::onnx::FindOperator(row->name, row->since) == row);
  }
}

TEST_CASE("A mutated ONNX file runs or gives an Error", "[onnx]") {
  const Graph body = Graph()
                         .Input("i", DType::kInt64)
                         .Input("go", DType::kBool)
                         .Input("v")
                         .Node("Mul", {"v", "w"}, {"u"})
                         .Output("go")
                         .Output("u")
                         .Output("v");
  const std::string original =
      ModelBytes(Graph()
                     .Input("x", DType::kFloat64, {"n"})
                     .Initializer("w", Vec({2, 3}))
                     .Add(5, TensorHeader("n", 7, {}) + IntField(7, 3))
                     .Node("Loop", {"n", "", "x"}, {"a", "b"}, {{"body", body}})
                     .Node("Pad", {"b"}, {"c"},
                           {{"pads", {1, 0, 0, 1}}, {"mode", "edge"}})
                     .Node("Split", {"c"}, {"d", "e"}, {{"split", {1, 3}}})
                     .Node("local.F", {"e"}, {"y"})
                     .Output("y"),
                 10) +
      Field(25, Field(1, "F") + Field(10, "local") + Field(4, "p") +
                    Field(5, "q") +
                    Field(7, NodeBytes("Transpose", {"p"}, {"q"},
                                       {{"perm", {1, 0}}})));
  REQUIRE(LoadBytes(original)({Vec({1, 2})})[0].shape() == Shape{3, 3});
  std::mt19937 random(18);
  int ran = 0, refused = 0;
  for (int trial = 0; trial < Sweep::SampleSize(3000); ++trial) {
    std::string bytes = original;
    for (size_t count = 1 + random() % 2; count > 0; --count) {
      char& byte = bytes[random() % bytes.size()];
      byte = static_cast<char>(random() % 2 == 0 ? random()
                                                 : byte ^ (1 << random() % 8));
    }
    try {
      LoadBytes(bytes, {.max_iterations = 8})({Vec({1, 2})});
      ++ran;
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(ran > 0);
  CHECK(refused > ran);
}

}  // namespace
}  // namespace tapeflow::testing::onnx::reader_test
