// Saving and loading tensors, trees and checkpoints.

#include <sys/resource.h>
#include <sys/wait.h>
#include <tapeflow/tapeflow.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <locale>
#include <map>
#include <string>
#include <vector>

#include "tests/io/tensors/file_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::trees_test {
namespace {

using Tensors = std::map<std::string, Tensor>;

struct Model {
  std::vector<nn::Dense> layers;
  TAPEFLOW_FIELDS(layers);
};

struct Run {
  Model model;
  optim::State optimizer;
  Generator shuffler;
  Generator generator;
  TAPEFLOW_FIELDS(model, optimizer, shuffler, generator);
};

TEST_CASE("Every dtype and layout comes back from every format", "[files]") {
  const Scratch scratch;
  const Tensor m = Reshape(Arange(6), {2, 3});
  for (const char* name :
       {"/x.npy", "/x.NPZ", "/x.safetensors", "/no extension é"}) {
    const std::string path = scratch.folder() + name;
    for (const DType dtype :
         {DType::kBool, DType::kUInt8, DType::kInt32, DType::kInt64,
          DType::kFloat32, DType::kFloat64}) {
      const Tensor x = Cast(m, dtype);
      for (const Tensor& saved :
           {x, Transpose(x), Slice(x, 0, 1, 2), Variable(x), Ones({}, dtype),
            Zeros({0, 3}, dtype)}) {
        Save(path, saved);
        CHECK_THAT(Load(path), IsCloseTo(saved, 0));
      }
    }
  }
}

TEST_CASE("The extension chooses the format and the content tells it",
          "[files]") {
  Save("mem://x.NPY", Vec({1}));
  Save("mem://x.npz", Vec({1}));
  Save("mem://x.safetensors", Vec({1}));
  CHECK(ReadFileBytes("mem://x.NPY") ==
        NpyWithHeader(
            "{'descr': '<f8', 'fortran_order': False, 'shape': (1, ), }" +
                std::string(59, ' ') + "\n",
            Bytes({1.0})));
  CHECK(ReadFileBytes("mem://x.safetensors").substr(8).starts_with('{'));
  CHECK(ReadFileBytes("mem://x.npz").starts_with("PK"));
  WriteFileBytes("mem://x.npy", ReadFileBytes("mem://x.npz"));
  CHECK_THAT(Load("mem://x.npy"), HasValues({1}));
  CHECK_REFUSED(Save("mem://x.pt", Vec({1})), "Save", "x.pt", ".safetensors");
}

TEST_CASE("What is saved does not depend on the locale", "[files]") {
  struct Grouping : std::numpunct<char> {
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before =
      std::locale::global(std::locale(std::locale(), new Grouping));
  CHECK_NOTHROW(Save("mem://locale.npy", Zeros({1234})));
  std::locale::global(before);
  CHECK(Load("mem://locale.npy").shape() == Shape{1234});
}

TEST_CASE("A tree is saved by the paths of its tensors", "[files]") {
  const Model model = {{nn::Dense(2, 3), nn::Dense(3, 1)}};
  for (const char* url : {"mem://model.npz", "mem://model.safetensors"}) {
    SaveAll(url, model);
    const Tensors all = LoadAll(url);
    CHECK(all.size() == 4);
    CHECK_THAT(all.at("layers.1.weights"),
               IsCloseTo(model.layers[1].weights, 0));
    CHECK_THAT(Load(url, "layers.0.bias"), IsCloseTo(model.layers[0].bias, 0));
    CHECK_REFUSED(Load(url), "4 tensors", "LoadAll");
    CHECK_REFUSED(Load(url, "bias"), url, "no tensor 'bias'",
                  "'layers.0.bias'");

    SaveAll(url, Tensors{{"größe \"q\"/x.npy", Vec({7})}});
    CHECK_THAT(Load(url, "größe \"q\"/x.npy"), HasValues({7}));
    SaveAll(url, Tensors());
    CHECK(LoadAll(url).empty());
    CHECK_REFUSED(SaveAll(url, Tensors{{"\xff", Vec({7})}}), "UTF-8");
  }
  CHECK_REFUSED(SaveAll("mem://model.npy", model), "one tensor", ".npz");
  CHECK_REFUSED(SaveAll("mem://model", Tensors{{"__metadata__", Vec({7})}}),
                "reserves");
  const std::map<std::string, Tensors> clash = {{"a", {{"b.c", Vec({1})}}},
                                                {"a.b", {{"c", Vec({2})}}}};
  CHECK_REFUSED(SaveAll("mem://model", clash), "two tensors", "'a.b.c'");
  CHECK_REFUSED(Save("mem://model", Tensor()), "Save", "undefined");
}

TEST_CASE("LoadInto assigns variables and replaces plain tensors", "[files]") {
  const char* url = "mem://into.safetensors";
  SaveAll(url, Tensors{{"a", Vec({1})}, {"b", Vec({2})}});
  const Tensor variable = Variable(Vec({0}));
  Tensors tree = {{"a", variable}, {"b", Vec({0})}};
  CHECK_REFUSED(LoadInto(url, std::as_const(tree)), "'b'", "not a variable");
  CHECK_THAT(variable, HasValues({0}));
  LoadInto(url, tree);
  CHECK_THAT(variable, HasValues({1}));
  CHECK_THAT(tree["b"], HasValues({2}));
  LoadInto(url, Tensors{{"b", variable}}, {.allow_extra = true});
  CHECK_THAT(variable, HasValues({2}));
}

TEST_CASE("A failed load names the mismatch and changes nothing", "[files]") {
  const char* url = "mem://mismatch.npz";
  Tensors tree = Variable(Tensors{{"a", Vec({0})}, {"b", Vec({0})}});
  SaveAll(url, Tensors{{"a", Vec({1})}, {"b", Vec({2, 3})}});
  CHECK_REFUSED(LoadInto(url, tree), "LoadInto", url, "tensor 'b'",
                "float64[2] in the file", "float64[1] in the tree");
  SaveAll(url, Tensors{{"a", Vec({1})}, {"b", Ones({1})}});
  CHECK_REFUSED(LoadInto(url, tree), "tensor 'b'", "float32[1]");
  SaveAll(url, Tensors{{"a", Vec({1})}});
  CHECK_REFUSED(LoadInto(url, tree), "no tensor 'b'");
  SaveAll(url, Tensors{{"a", Vec({1})}, {"b", Vec({2})}, {"c", Vec({3})}});
  CHECK_REFUSED(LoadInto(url, tree), "tensor 'c'", "allow_extra");
  SaveAll(url, Tensors{{"a", Vec({1})}, {"b", Vec({0.1})}});
  std::string bytes = ReadFileBytes(url);
  ++bytes.at(bytes.find(Bytes({0.1})));
  WriteFileBytes(url, bytes);
  CHECK_REFUSED(LoadInto(url, tree), "tensor 'b'", "checksum");
  CHECK_THAT(tree["a"], HasValues({0}));
  CHECK_THAT(tree["b"], HasValues({0}));
}

// Trains from `from`, or afresh if that is empty, and leaves a checkpoint.
void Train(uint64_t seed, const std::string& from, int steps,
           const std::string& to) {
  SetSeed(seed);
  const Model model = Variable(Model{{nn::Dense(4, 8), nn::Dense(8, 1)}});
  const optim::Adam adam(model, {.learning_rate = 0.01});
  const Run run = {model, adam.state(), Generator(seed), DefaultGenerator()};
  if (!from.empty()) LoadInto(from, run);
  for (int step = 0; step < steps; ++step) {
    const Tensor x = RandomNormal({16, 4}, {.generator = &run.shuffler});
    adam.Step(Grad([&](const Model& m) {
      return Mean(Pow(m.layers[1](Dropout(Tanh(m.layers[0](x)), 0.5)) - 1, 2));
    })(model));
  }
  SaveAll(to, run);
}

TEST_CASE("A resumed run matches an unbroken one bit for bit", "[files]") {
  for (const std::string half : {"mem://half.safetensors", "mem://half.npz"}) {
    Train(1, "", 10, "mem://unbroken");
    Train(1, "", 4, half);
    Train(2, half, 6, "mem://resumed");
    CHECK(Load("mem://resumed", "optimizer.step").item<int64_t>() == 10);
    CHECK((ReadFileBytes("mem://resumed") == ReadFileBytes("mem://unbroken")));
  }
}

// Runs `work` in a child whose files cannot pass 4 KiB. A write past that calls
// `on_full`. The child exits with 1 for an Error that says so.
int StatusWithFullDisk(void (*on_full)(int),
                       const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limit = {4096, 4096};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, on_full);
    try {
      work();
    } catch (const Error& error) {
      _exit(error.code() == ErrorCode::kResourceExhausted ? 1 : 2);
    }
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

TEST_CASE("A full disk or a kill leaves the last file whole", "[files]") {
  const Tensor large = Ones({10'000});
  for (const char* name : {"/x.npy", "/x.npz", "/x.safetensors"}) {
    const Scratch scratch;
    const std::string path = scratch.folder() + name;
    Save(path, Vec({1, 2}));
    const auto save = [&] { SaveAll(path, large); };

    const int full = StatusWithFullDisk(SIG_IGN, save);
    CHECK((WIFEXITED(full) && WEXITSTATUS(full) == 1));
    CHECK_THAT(Load(path), HasValues({1, 2}));
    CHECK(std::distance(std::filesystem::directory_iterator(scratch.folder()),
                        {}) == 1);

    const int killed = StatusWithFullDisk([](int) { raise(SIGKILL); }, save);
    CHECK((WIFSIGNALED(killed) && WTERMSIG(killed) == SIGKILL));
    CHECK_THAT(Load(path), HasValues({1, 2}));

    save();
    CHECK(Load(path).size() == large.size());
    CHECK(std::distance(std::filesystem::directory_iterator(scratch.folder()),
                        {}) == 1);
  }
}

}  // namespace
}  // namespace tapeflow::testing::trees_test
