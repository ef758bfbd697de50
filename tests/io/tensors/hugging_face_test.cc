// What a pretrained model needs of one file: its dtypes, tied names, metadata,
// and a tree that is named and laid out otherwise.

#include <tapeflow/tapeflow.h>

#include <cmath>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "src/core/fail.h"
#include "tests/io/tensors/file_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::hugging_face_test {
namespace {

using Tensors = std::map<std::string, Tensor>;
using Names = std::vector<std::string>;
using Metadata = std::map<std::string, std::string>;

constexpr const char* kFile = "mem://hugging-face/x.safetensors";
constexpr DType kFloats[] = {DType::kFloat16, DType::kBFloat16,
                             DType::kFloat32};

std::string Entry(const std::string& name, const std::string& dtype, int count,
                  int begin, int end) {
  return internal::Text('"', name, R"(":{"dtype":")", dtype, R"(","shape":[)",
                        count, R"(],"data_offsets":[)", begin, ",", end, "]}");
}

Tensor Decoded(const std::string& dtype, int count, const std::string& data) {
  return LoadBytes(Safetensors(
      "{" + Entry("w", dtype, count, 0, static_cast<int>(data.size())) + "}",
      data));
}

TEST_CASE("16-bit floats widen unless they are to be kept", "[files]") {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const Tensor x = Cast(Vec({1.5, -3}), dtype);
    Save(kFile, x);
    CHECK_THAT(Load(kFile), IsCloseTo(Cast(x, DType::kFloat32), 0));
    CHECK_THAT(Load(kFile, {.keep_dtype = true}), IsCloseTo(x, 0));
    CHECK(LoadAll(kFile).at("tensor").dtype() == DType::kFloat32);
    for (const bool keeps : {false, true}) {
      Tensor undefined;
      LoadInto(kFile, undefined, {.keep_dtype = keeps});
      CHECK(undefined.dtype() == (keeps ? dtype : DType::kFloat32));
    }
  }
  for (const char* url : {"mem://narrow.npy", "mem://narrow.npz"}) {
    const Tensor x = Ones({2}, DType::kFloat16);
    Save(url, x);
    CHECK_REFUSED(Save(url, Ones({2}, DType::kBFloat16)), "NumPy has no type",
                  "bfloat16");
    CHECK_THAT(Load(url, "tensor", {.keep_dtype = true}), IsCloseTo(x, 0));
  }
}

TEST_CASE("LoadInto converts to the dtype of the tree", "[files]") {
  const Tensor values = Sin(Cast(Arange(40'000), DType::kFloat32));
  for (const DType stored : kFloats) {
    Save(kFile, Cast(values, stored));
    for (const DType dtype : kFloats) {
      Tensor x = Zeros(values.shape(), dtype);
      CHECK(LoadInto(kFile, x).converted.empty() == (dtype == stored));
      CHECK(All(Equal(x, Cast(Cast(values, stored), dtype))).item<bool>());
    }
    Tensor wider = Zeros(values.shape(), DType::kFloat64);
    CHECK_REFUSED(LoadInto(kFile, wider), "float64[40000] in the tree");
  }
  SaveAll(kFile, Tensors{{"a", Ones({2000})},
                         {"b", Constant<float>({-INFINITY, 1e5})}});
  Tensors tree = {{"a", Full({2000}, 3, DType::kFloat16)},
                  {"b", Zeros({2}, DType::kFloat16)}};
  CHECK_REFUSED(LoadInto(kFile, tree), "'b'", "100000",
                "too large for the float16");
  CHECK_THAT(tree["a"], IsCloseTo(Full({2000}, 3, DType::kFloat16), 0));
}

TEST_CASE("Floats of 8 and 4 bits widen exactly, and others are named",
          "[files]") {
  const std::string bytes = Bytes<uint8_t>({0, 1, 0x7F, 0x80, 0xC0, 0xFF});
  CHECK_THAT(Decoded("F8_E4M3FNUZ", 6, bytes),
             HasValues({0, 0x1p-10, 240, NAN, -1, -240}, 0));
  CHECK_THAT(Decoded("F8_E5M2FNUZ", 6, bytes),
             HasValues({0, 0x1p-17, 57344, NAN, -1, -57344}, 0));
  CHECK_THAT(Decoded("F8_E8M0", 6, bytes),
             HasValues({0x1p-127, 0x1p-126, 1, 2, 0x1p65, NAN}, 0));
  CHECK_THAT(Decoded("F4", 4, "\x71\x2D"), HasValues({0.5, 6, -3, 1}, 0));

  WriteFileBytes(kFile, Safetensors("{" + Entry("odd", "F6_E2M3", 4, 0, 3) +
                                        "," + Entry("w", "U8", 1, 3, 4) + "}",
                                    "abc\7"));
  CHECK_REFUSED(LoadAll(kFile), "'odd'", "F6_E2M3");
  CHECK_THAT(Load(kFile, "w"), HasValues({7}));
  Tensors tree = {{"w", Tensor()}};
  CHECK(LoadInto(kFile, tree, {.allow_extra = true}).extra == Names{"odd"});
}

TEST_CASE("A name that the metadata ties gives the tensor that was kept",
          "[files]") {
  WriteFileBytes(kFile,
                 Safetensors(R"({"__metadata__":{"head":"table","note":"x"},)" +
                                 Entry("table", "F64", 1, 0, 8) + "}",
                             Bytes({7.0})));
  CHECK_THAT(Load(kFile), HasValues({7}));
  CHECK_THAT(Load(kFile, "head"), HasValues({7}));
  for (Tensors tree : {Tensors{{"head", {}}}, Tensors{{"table", {}}},
                       Tensors{{"head", {}}, {"table", {}}}}) {
    LoadInto(kFile, tree);
    for (const auto& [name, x] : tree) CHECK_THAT(x, HasValues({7}));
  }

  // The tie outlasts a save for as long as the two are one tensor.
  Tensors all = LoadAll(kFile);
  CHECK(all.size() == 2);
  const Metadata metadata = LoadMetadata(kFile);
  SaveAll(kFile, all, {.metadata = metadata});
  CHECK_THAT(Load(kFile), HasValues({7}));
  CHECK(LoadAll(kFile).size() == 2);
  all["head"] = Vec({8});
  SaveAll(kFile, all, {.metadata = metadata});
  CHECK_THAT(Load(kFile, "head"), HasValues({8}));
}

TEST_CASE("A shared tensor may be written once, and read from one name",
          "[files]") {
  const Tensor x = Vec({7});
  SaveAll(kFile, Tensors{{"a", x}, {"b", x}, {"c", Vec({8})}},
          {.metadata = {{"best", "c"}}, .tie_shared = true});
  CHECK(LoadMetadata(kFile).at("b") == "a");
  CHECK(LoadAll(kFile).size() == 3);
  std::string bytes = ReadFileBytes(kFile);
  CHECK_REFUSED(
      LoadAllBytes(bytes.replace(bytes.find(R"("b":"a")"), 7, R"("b":"c")")),
      "damaged");

  SaveAll(kFile, Tensors{{"table", x}});
  const Tensor variable = Variable(Vec({0}));
  CHECK(LoadInto(kFile, Tensors{{"head", variable}, {"table", variable}})
            .loaded.size() == 2);
  CHECK_THAT(variable, HasValues({7}));
}

TEST_CASE("Metadata survives a load and a save", "[files]") {
  const Metadata metadata = {
      {"format", "flax"}, {"größe", "a\n\"b\""}, {"", ""}};
  Tensor x = Vec({1});
  for (const char* url :
       {kFile, "mem://metadata.npz", "mem://metadata.safetensors.index.json"}) {
    SaveAll(url, x, {.metadata = metadata});
    SaveAll(url, x, {.metadata = LoadInto(url, x).metadata});
    CHECK(LoadMetadata(url) == metadata);
  }
  CHECK_REFUSED(SaveAll(kFile, x, {.metadata = {{"tapeflow.version", "2"}}}),
                "reserved");
  CHECK_REFUSED(SaveAll(kFile, x, {.metadata = {{"a", "\xff"}}}), "'a'",
                "UTF-8");
  CHECK_REFUSED(SaveAll("mem://x.npy", x, {.metadata = metadata}),
                "no metadata");
}

TEST_CASE("LoadInto renames, transposes, leaves, and says so", "[files]") {
  const Tensor m = Reshape(Cast(Arange(6), DType::kFloat32), {2, 3});
  SaveAll(kFile, Tensors{{"net.w", m}, {"net.b", Ones({2})}, {"mask", m}});
  Tensors tree = Variable(Tensors{{"w", Zeros({3, 2}, DType::kBFloat16)},
                                  {"b", Zeros({2})},
                                  {"new", Zeros({1})}});
  LoadOptions options = {.allow_extra = true, .allow_missing_tensors = true};
  CHECK_REFUSED(LoadInto(kFile, tree, options), "no other tensor of the tree");
  options.rename = [](const std::string& path) { return "net." + path; };
  CHECK_REFUSED(LoadInto(kFile, tree, options), "float32[2, 3] in the file");
  options.transpose = [](const std::string&) { return true; };
  CHECK_REFUSED(LoadInto(kFile, tree, options), "'net.b'", "no two axes");
  options.transpose = [](const std::string& path) { return path == "w"; };
  options.allow_missing_tensors = false;
  CHECK_REFUSED(LoadInto(kFile, tree, options),
                "no tensor 'net.new' for 'new'");
  CHECK_THAT(tree["b"], HasValues({0, 0}));

  options.allow_missing_tensors = true;
  const LoadReport report = LoadInto(kFile, tree, options);
  CHECK_THAT(tree["w"], IsCloseTo(Cast(Transpose(m), DType::kBFloat16), 0));
  CHECK(report.loaded == Names{"b", "w"});
  std::ostringstream text;
  text << report;
  CHECK(text.str() ==
        "loaded 2 tensors; 1 converted; 1 transposed; 1 missing: 'new'; 1 "
        "extra: 'mask'");

  const auto only_b = [](const std::string& path) {
    return path == "b" ? "net.b" : "";
  };
  CHECK(
      LoadInto(kFile, tree, {.allow_extra = true, .rename = only_b}).missing ==
      Names{"new", "w"});
}

}  // namespace
}  // namespace tapeflow::testing::hugging_face_test
