// What a checkpoint keeps beside its tensors, what it notices, and the files
// that earlier releases wrote.

#include <tapeflow/tapeflow.h>

#include <atomic>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <limits>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "saved_fixtures_path.h"
#include "src/io/checksum.h"
#include "src/io/tensors/metadata.h"
#include "tests/io/tensors/file_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::checkpoint_test {
namespace {

using Named = std::map<std::string, Tensor>;

constexpr const char* kUrls[] = {"mem://checkpoint.safetensors",
                                 "mem://checkpoint.npz"};

std::string Fixture(const std::string& name) {
  return TAPEFLOW_SAVED_FIXTURES "/tensors/" + name;
}

struct Progress {
  Tensor w;
  int epoch = 0;
  TAPEFLOW_FIELDS(w, epoch);
};

struct Line {
  Tensor slope, offset;
  TAPEFLOW_FIELDS(slope, offset);
};

struct Diary {
  Tensor w;
  uint64_t tokens = 0;
  float rate = 0;
  bool is_done = false;
  nn::Phase phase = nn::Phase::kTraining;
  std::optional<double> best = {};
  std::vector<double> losses = {};
  std::string note = {};
  std::minstd_rand engine = {};
  TAPEFLOW_FIELDS(w, tokens, rate, is_done, phase, best, losses, note, engine);
};

Diary FullDiary() {
  return {.w = Vec({1, 2}),
          .tokens = std::numeric_limits<uint64_t>::max(),
          .rate = 0.1F,
          .is_done = true,
          .phase = nn::Phase::kEvaluation,
          .best = 1.0 / 3,
          .losses = {5e-324, -std::numeric_limits<double>::infinity(), 0.1},
          .note = std::string("a \"b\"\n\\\xff\0c", 10),
          .engine = std::minstd_rand(7)};
}

void CheckDiary(const std::string& path, const Diary& saved) {
  Diary loaded = {Vec({0, 0})};
  LoadInto(path, loaded);
  CHECK_THAT(loaded.w, IsCloseTo(saved.w, 0));
  loaded.w = saved.w;
  const auto values = [](const Diary& d) {
    return std::tie(d.tokens, d.rate, d.is_done, d.phase, d.best, d.losses,
                    d.note, d.engine);
  };
  CHECK((values(loaded) == values(saved)));
}

TEST_CASE("A checkpoint keeps listed values exactly", "[files]") {
  for (const char* url : kUrls) {
    Diary diary = FullDiary();
    SaveAll(url, diary);
    CheckDiary(url, diary);
    CHECK(LoadAll(url).size() == 1);
    // Too much for the comment of an archive.
    diary.losses.assign(4000, 1.0 / 7);
    SaveAll(url, diary);
    CheckDiary(url, diary);
    CHECK(LoadAll(url).size() == 1);
  }
}

TEST_CASE("A value that cannot be loaded changes nothing", "[files]") {
  for (const char* url : kUrls) {
    const Tensor w = Variable(Vec({0}));
    SaveAll(url, Progress{Vec({1}), 12});
    CHECK_REFUSED(LoadInto(url, Progress{w, 0}), "'epoch' is '12'", "const");
    Progress other_shape = {Vec({0, 0}), 3};
    CHECK_REFUSED(LoadInto(url, other_shape), "tensor 'w'");
    CHECK(other_shape.epoch == 3);

    SaveAll(url, std::tuple(Vec({1}), 7, 300));
    std::tuple<Tensor, int, uint8_t> narrow = {w, 0, 0};
    CHECK_REFUSED(LoadInto(url, narrow), "'2' is '300'", "cannot hold");
    CHECK(std::get<1>(narrow) == 0);
    std::tuple<Tensor, int, int, int> more = {w, 0, 0, 0};
    CHECK_REFUSED(LoadInto(url, more), "no value '3'");
    std::tuple<Tensor, int> fewer = {w, 0};
    CHECK_REFUSED(LoadInto(url, fewer), "value '2'", "allow_extra");
    CHECK_THAT(w, HasValues({0}));
    LoadInto(url, fewer, {.allow_extra = true});
    CHECK(std::get<1>(fewer) == 7);
    more = {w, 0, 0, 9};
    LoadInto(url, more, {.allow_missing_values = true});
    CHECK(std::get<2>(more) == 300);
    CHECK(std::get<3>(more) == 9);

    std::pair<Tensor, std::unordered_map<int, int>> table = {w, {{1, 2}}};
    SaveAll(url, table);
    LoadInto(url, table);
    CHECK(table.second.at(1) == 2);
  }
}

TEST_CASE("Tensors alone load with or without listed values", "[files]") {
  const char* url = kUrls[0];
  SaveAll(url, Progress{Vec({1}), 12});
  Named plain = {{"w", Vec({0})}};
  LoadInto(url, plain);
  SaveAll(url, plain);
  Progress progress = {Vec({0}), 5};
  LoadInto(url, progress);
  CHECK_THAT(progress.w, HasValues({1}));
  CHECK(progress.epoch == 5);
}

TEST_CASE("LoadInto passes over no undefined tensor", "[files]") {
  for (const char* url : kUrls) {
    SaveAll(url, Line{Vec({3}), Vec({7})});
    Line line;
    CHECK_REFUSED(LoadInto(url, std::as_const(line), {.allow_extra = true}),
                  "'slope'", "const");
    LoadInto(url, line);
    CHECK_THAT(line.slope + line.offset, HasValues({10}));

    SaveAll(url, Named{{"slope", Vec({3})}});
    line = {};
    CHECK_REFUSED(LoadInto(url, line), "no tensor 'offset'");
    CHECK(!line.slope.defined());

    SaveAll(url, Line{Vec({3}), Tensor()});
    LoadInto(url, line);
    CHECK((line.slope.defined() && !line.offset.defined()));
    CHECK_REFUSED(SaveAll(url, Line()), "undefined");
  }
}

TEST_CASE("One variable takes only one value", "[files]") {
  const char* url = kUrls[0];
  const Tensor tied = Variable(Vec({0}));
  SaveAll(url, Line{Vec({1}), Vec({2})});
  CHECK_REFUSED(LoadInto(url, Line{tied, tied}), "'slope' and 'offset'",
                "one variable");
  CHECK_THAT(tied, HasValues({0}));
  SaveAll(url, Line{Vec({NAN}), Vec({NAN})});
  LoadInto(url, Line{tied, tied});
  CHECK_THAT(tied, HasValues({NAN}));
}

TEST_CASE("No flipped bit changes what a checkpoint loads as", "[files]") {
  using Saved = std::tuple<Tensor, Tensor, int>;
  std::mt19937 random(1);
  for (const char* url : kUrls) {
    SaveAll(url, Saved{Constant<int32_t>({1, 2}, {1, 2}), Scalar(3.0F), 12});
    const std::string good = ReadFileBytes(url);
    for (size_t i = 0; i < good.size(); ++i) {
      for (const unsigned bit : {0U, 1 + static_cast<unsigned>(random() % 7)}) {
        std::string bytes = good;
        bytes[i] = static_cast<char>(bytes[i] ^ 1U << bit);
        WriteFileBytes(url, bytes);
        // Undefined tensors take any shape and dtype, so only checksums object.
        Saved loaded;
        try {
          LoadInto(url, loaded);
        } catch (const Error&) {
          continue;
        }
        CAPTURE(url, i, bit);
        CHECK_THAT(std::get<0>(loaded),
                   IsCloseTo(Constant<int32_t>({1, 2}, {1, 2}), 0));
        CHECK_THAT(std::get<1>(loaded), IsCloseTo(Scalar(3.0F), 0));
        CHECK(std::get<2>(loaded) == 12);
      }
    }
  }
}

TEST_CASE("Metadata of a later version is refused", "[files]") {
  const std::string sealed(
      "tapeflow.version\0"
      "2\0",
      19);
  CHECK_REFUSED(
      LoadAllBytes(Safetensors(
          R"({"__metadata__":{"tapeflow.version":"2","tapeflow.checksum":")" +
              internal::CrcToText(internal::Crc32(sealed)) + "\"}}",
          "")),
      "version 2", "newer");
}

TEST_CASE("A save removes what a killed one left, and no other's file",
          "[files][threads]") {
  const Scratch scratch;
  const std::string path = scratch.folder() + "/run.npz";
  for (const char* slot : {"-0.tmp", "-1.tmp"}) {
    WriteFileBytes(scratch.folder() + "/.tapeflow-" +
                       std::to_string(internal::Crc32("run.npz")) + slot,
                   "half");
  }
  std::atomic<int> failures = 0;
  const auto save = [&] {
    for (int i = 0; i < 10; ++i) {
      try {
        SaveAll(path, Line{Vec({1}), Vec({2})});
      } catch (const Error&) {
        ++failures;
      }
    }
  };
  std::thread other(save);
  save();
  other.join();
  CHECK(failures == 0);
  CHECK(LoadAll(path).size() == 2);
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.folder()),
                      {}) == 1);
}

// Never write the files below again: they stand for those that users have.

TEST_CASE("A checkpoint with metadata of version 1 loads", "[files]") {
  CheckDiary(Fixture("version1.safetensors"), FullDiary());
  CheckDiary(Fixture("version1.npz"), FullDiary());
}

struct Network {
  nn::Dense hidden{2, 3, {.dtype = DType::kFloat64}};
  nn::LayerNorm norm{3, {.dtype = DType::kFloat64}};
  nn::Dropout dropout{0.25};
  nn::Dense output{3, 1, {.dtype = DType::kFloat64}};
  TAPEFLOW_FIELDS(hidden, norm, dropout, output);
};

struct Run {
  Network network;
  optim::State optimizer;
  Generator generator;
  int epoch;
  TAPEFLOW_FIELDS(network, optimizer, generator, epoch);
};

// They were saved after three steps. The losses are those of the next three in
// the program that saved them.
TEST_CASE("A checkpoint without metadata resumes its run", "[files]") {
  for (const char* name : {"unversioned.safetensors", "unversioned.npz"}) {
    Network network;
    network.output.bias = Tensor();
    network = Variable(network);
    const optim::Adam adam(network);
    const Run run = {network, adam.state(), Generator(0), 8};
    LoadInto(Fixture(name), run);
    CHECK_THAT(adam.state().step, HasValues({3}));
    const Tensor x = Constant<double>({1, 2, -1, 0.5, 0, 3}, {3, 2});
    const auto loss = [&](const Network& n) {
      const Tensor kept =
          n.dropout(n.norm(Tanh(n.hidden(x))), nn::Phase::kTraining,
                    {.generator = &run.generator});
      return Mean(Square(n.output(kept) - 1));
    };
    for (const double expected :
         {4.1201188057221048, 3.6567887317093626, 4.3018508149340056}) {
      const auto [value, gradients] = ValueAndGrad(loss)(network);
      CHECK_THAT(value, HasValues({expected}, 1e-9));
      adam.Step(gradients);
    }
  }
}

// ValueAndGrad of (h > 5 ? h² : -h) + r + Σ √x, where a Scan makes h = x₀² / 2
// + x₁², a While triples r = Σ x until it reaches 10, and the roots are in a
// Checkpoint.
TEST_CASE("A saved gradient of version 1 loads and runs", "[files]") {
  const LoadedFunction f = LoadFunction(
      TAPEFLOW_SAVED_FIXTURES "/functions/version1_gradient.tapeflow");
  const std::vector<Tensor> large = f({Vec({1, 4})});
  CHECK_THAT(large[0], HasValues({290.25}));
  CHECK_THAT(large[1], HasValues({36.5, 267.25}));
  const std::vector<Tensor> small = f({Vec({0.25, 1})});
  CHECK_THAT(small[0], HasValues({11.71875}));
  CHECK_THAT(small[1], HasValues({9.75, 7.5}));
}

}  // namespace
}  // namespace tapeflow::testing::checkpoint_test
