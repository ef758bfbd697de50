// Checkpoints in several files, and the folders that hold them.

#include <tapeflow/tapeflow.h>

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "saved_fixtures_path.h"
#include "tests/io/tensors/file_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::shards_test {
namespace {

namespace fs = std::filesystem;
using Tensors = std::map<std::string, Tensor>;

constexpr const char* kIndex = "/model.safetensors.index.json";

Tensors Three(double first) {
  return {{"a", Vec({first})}, {"b", Vec({2})}, {"c", Vec({3, 4, 5})}};
}

std::set<std::string> FilesIn(const std::string& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder))
    names.insert(entry.path().filename());
  return names;
}

// `shard` is the text of a JSON string.
void WriteIndexOfOne(const std::string& folder, const std::string& shard) {
  WriteFileBytes(folder + kIndex,
                 R"({"weight_map": {"tensor": ")" + shard + R"("}})");
}

TEST_CASE("Shards load by their index or their folder", "[files]") {
  const Scratch scratch;
  const std::string& folder = scratch.folder();
  CHECK_REFUSED(LoadAll(folder), "neither 'model.safetensors'");
  WriteFileBytes(folder + "/pytorch_model.bin", "x");
  CHECK_REFUSED(LoadAll(folder), "pickles");
  SaveAll(folder + kIndex, Three(1), {.max_shard_bytes = 16});
  SaveAll(std::string("mem://shards") + kIndex, Three(1),
          {.max_shard_bytes = 1});
  for (const std::string& path :
       {folder, folder + "/", "file://" + folder, folder + kIndex,
        std::string("mem://shards/")}) {
    Tensors tree = Variable(Three(0));
    LoadInto(path, tree);
    CHECK_THAT(tree["a"], HasValues({1}));
    CHECK_THAT(LoadAll(path).at("c"), HasValues({3, 4, 5}));
  }
  fs::remove(folder + "/model-00002-of-00002.safetensors");
  CHECK_THAT(Load(folder, "b"), HasValues({2}));
  CHECK_REFUSED(LoadAll(folder), "model-00002-of-00002.safetensors",
                "No such file");

  SaveAll(folder + "/model.safetensors", Three(9));
  CHECK_THAT(Load(folder, "a"), HasValues({9}));
  CHECK_REFUSED(SaveAll(folder + kIndex, Three(1)), "in place of the shards");
  CHECK_REFUSED(
      SaveAll(folder + "/x.safetensors", Three(1), {.max_shard_bytes = 8}),
      "path of an index");
  // A URL that ends in '/' may be a file all the same.
  Save("mem://not-a-folder/", Vec({6}));
  CHECK_THAT(Load("mem://not-a-folder/"), HasValues({6}));
}

TEST_CASE("A save in shards replaces the last one whole or not at all",
          "[files]") {
  const Scratch scratch;
  const std::string& folder = scratch.folder();
  const SaveAllOptions options = {.max_shard_bytes = 16};
  SaveAll(folder + kIndex, Three(1), options);
  const std::string first = folder + "/model-00001-of-00002.safetensors";
  const std::string old_shard = ReadFileBytes(first);
  const auto before = FilesIn(folder);
  Tensors unwritable = Three(2);
  unwritable["c"] = Zeros({2}, DType::kComplex128);
  CHECK_REFUSED(SaveAll(folder + kIndex, unwritable, options),
                "no type for 'c'");
  CHECK(FilesIn(folder) == before);
  CHECK_THAT(Load(folder, "a"), HasValues({1}));
  for (const double a : {2, 3}) {
    SaveAll(folder + kIndex, Three(a), options);
    CHECK_THAT(Load(folder, "a"), HasValues({a}));
    CHECK(FilesIn(folder).size() == 3);
  }
  WriteFileBytes(first, old_shard);
  CHECK_REFUSED(LoadAll(folder), "from another save");

  WriteFileBytes(folder + "/notes", "x");
  WriteIndexOfOne(folder, "notes");
  SaveAll(folder + kIndex, Three(1));
  CHECK(fs::exists(folder + "/notes"));
}

TEST_CASE("Another index in the folder never loads a later save", "[files]") {
  const Scratch scratch;
  const std::string index = scratch.folder() + kIndex;
  const std::string best = scratch.folder() + "/best.safetensors.index.json";
  SaveAll(index, Three(1));
  fs::rename(index, best);
  for (const double a : {2, 3, 4}) {
    SaveAll(index, Three(a));
    CHECK_THAT(Load(index, "a"), HasValues({a}));
    CHECK_THAT(Load(best, "a"), HasValues({1}));
  }

  // A copy's shards are removed by the next save, and their names used again.
  fs::copy_file(index, best, fs::copy_options::overwrite_existing);
  for (const double a : {5, 6}) SaveAll(index, Three(a));
  CHECK_REFUSED(Load(best, "a"), "from another save");
}

TEST_CASE("An index must be whole and agree with its shards", "[files]") {
  SaveAll("mem://disagree/ab", Tensors{{"a", Vec({1})}, {"b", Vec({2})}});
  SaveAll("mem://disagree/b", Tensors{{"b", Vec({3})}});
  const auto load = [](const std::string& index) {
    WriteFileBytes("mem://disagree/index", index);
    return LoadAll("mem://disagree/index");
  };
  CHECK(
      load(
          R"( {"metadata": {"x": [{"weight_map": 1}]}, "weight_map": {"b": "b"}})")
          .size() == 1);
  CHECK_REFUSED(load(R"({"weight_map": {"a": "b"}})"), "shard 'b'",
                "lacks tensor 'a'");
  CHECK_REFUSED(load(R"({"weight_map": {"a": "ab"}})"),
                "'b', which the index does not name");
  CHECK_REFUSED(load(R"({"weight_map": {"a": "ab", "b": "b"}})"), "shard 'ab'",
                "puts in 'b'");
  CHECK_REFUSED(load(R"({"weight_map": {"b": "b", "b": "ab"}})"), "'b' twice");
  CHECK_REFUSED(load(R"({"weight_map": {"b": "index"}})"), "shard 'index'",
                "not a .npy");
  for (const char* map : {"3", "[]", R"("b")", R"({"b": 3})", R"({"b": {}})",
                          R"({}, "weight_map": {})"})
    CHECK_REFUSED(load(std::string(R"({"weight_map": )") + map + "}"),
                  "one \"weight_map\"");
  CHECK_REFUSED(load(R"({"model_type": "gpt2"})"), "has no \"weight_map\"");
  CHECK_REFUSED(load(R"({"weight_map": {"b": )"), "not valid JSON");
  CHECK_REFUSED(load(R"({"metadata": )" + std::string(1000, '[')), "nested");

  const Scratch scratch;
  WriteIndexOfOne(scratch.folder(), "x");
  fs::resize_file(scratch.folder() + kIndex, 100'000'001);
  CHECK_REFUSED(LoadAll(scratch.folder()), "its index",
                "the limit is 100000000");
}

TEST_CASE("An index cannot name a file outside its folder", "[files]") {
  const Scratch scratch;
  const std::string folder = scratch.folder() + "/model";
  const std::string outside = scratch.folder() + "/model-other";
  fs::create_directories(folder + "/sub");
  for (const std::string& path :
       {outside, folder + "/sub/inside", std::string("mem://outside")})
    Save(path, Vec({1}));
  for (const std::string& name :
       {outside, "file://" + outside, std::string("mem://outside"),
        std::string("../model-other"), std::string("sub/../../model-other"),
        std::string(R"(..\\model-other)"), std::string(R"(sub/inside\u0000x)"),
        std::string()}) {
    WriteIndexOfOne(folder, name);
    CHECK_REFUSED(Load(folder), "not a plain path within its folder");
  }
  WriteIndexOfOne(folder, "%2e%2e/model-other");
  CHECK_REFUSED(Load("file://" + folder), "No such file");
  WriteIndexOfOne("mem://escape", "%2e%2e/outside");
  CHECK_REFUSED(Load("mem://escape/"), "not a plain path");

  fs::create_symlink("../model-other", folder + "/link");
  fs::create_directory_symlink("..", folder + "/up");
  for (const char* name : {"link", "up/model-other"}) {
    WriteIndexOfOne(folder, name);
    CHECK_REFUSED(Load(folder), "symbolic link puts outside");
  }
  fs::create_symlink("sub/inside", folder + "/near");
  fs::create_directory_symlink("model", scratch.folder() + "/alias");
  for (const char* name : {"near", "./sub/inside"}) {
    WriteIndexOfOne(folder, name);
    CHECK_THAT(Load(scratch.folder() + "/alias"), HasValues({1}));
  }
}

TEST_CASE("A snapshot in Hugging Face's cache may link only to its blobs",
          "[files]") {
  const Scratch scratch;
  const std::string& cache = scratch.folder();
  const std::string repository = cache + "/models--org--name";
  const std::string snapshot = repository + "/snapshots/abc";
  for (const std::string& each :
       {snapshot, repository + "/blobs", cache + "/blobs/12"})
    fs::create_directories(each);
  WriteIndexOfOne(repository + "/blobs", "shard");
  fs::create_symlink(std::string("../../blobs") + kIndex, snapshot + kIndex);
  fs::create_symlink("../../blobs/hash", snapshot + "/shard");
  Save(repository + "/blobs/hash", Vec({1}));
  CHECK_THAT(Load(snapshot), HasValues({1}));

  fs::rename(repository + "/blobs/hash", cache + "/blobs/12/34");
  fs::create_symlink("../../blobs/12/34", repository + "/blobs/hash");
  CHECK_REFUSED(Load(snapshot), "outside its folder");
  WriteFileBytes(cache + "/blobs/.huggingface-shared-blobs", "1\n");
  CHECK_THAT(Load(snapshot), HasValues({1}));

  Save(cache + "/other", Vec({2}));
  fs::remove(repository + "/blobs/hash");
  fs::create_symlink("../../other", repository + "/blobs/hash");
  CHECK_REFUSED(Load(snapshot), "outside its folder");
}

// Never write these files again: they stand for those that users have.
TEST_CASE("Shards with metadata of version 1 load", "[files]") {
  std::pair<Tensors, int> run = {{{"a", {}}, {"b", {}}, {"tied", {}}}, 0};
  const LoadReport report =
      LoadInto(TAPEFLOW_SAVED_FIXTURES "/tensors/version1_shards", run,
               {.keep_dtype = true});
  CHECK_THAT(run.first["a"], HasValues({1, 2}));
  CHECK_THAT(run.first["tied"], HasValues({1, 2}));
  CHECK_THAT(run.first["b"], IsCloseTo(Full({1}, 3, DType::kBFloat16), 0));
  CHECK(run.second == 12);
  CHECK(report.metadata.at("author") == "me");
}

}  // namespace
}  // namespace tapeflow::testing::shards_test
