#include <sys/resource.h>
#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "saved_fixtures_path.h"
#include "src/io/bytes.h"
#include "src/io/checksum.h"
#include "src/io/functions/function_file.h"
#include "src/io/functions/saved_call.h"
#include "src/ops/registry.h"
#include "tests/ops/op_case.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::file_test {
namespace {

namespace fs = std::filesystem;
using internal::ByteWriter;

constexpr const char* kVersion1 =
    TAPEFLOW_SAVED_FIXTURES "/functions/version1.tapeflow";

void Write(const std::string& path, const std::string& bytes) {
  // Some file systems flush a file that is truncated and written again.
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

std::string WithChecksumRepaired(std::string bytes) {
  bytes.resize(bytes.size() - 4);
  ByteWriter checksum;
  checksum.Number(internal::Crc32(bytes));
  return bytes + checksum.bytes();
}

std::string Replaced(std::string bytes, const std::string& from,
                     const std::string& to) {
  bytes.replace(bytes.find(from), to.size(), to);
  return WithChecksumRepaired(bytes);
}

void CheckRefused(const Scratch& scratch, const std::string& bytes,
                  const std::string& cause) {
  Write(scratch.file(), bytes);
  CHECK_THROWS_MATCHES(LoadFunction(scratch.file()), Error,
                       ErrorSays({"LoadFunction", scratch.file(), cause}));
}

TracedGraph Adding(const Tensor& constant) {
  return Trace([&](const Tensor& x) { return x + constant; })
      .GraphFor(constant);
}

// Never write this file again: it stands for those that users have.
TEST_CASE("A file of version 1 loads and runs") {
  const LoadedFunction f = LoadFunction(kVersion1);
  const Tensor x = Vec({1, 2, 3});
  const Tensor calls = Variable(Scalar(int64_t{41}));
  const Tensors y = f({x, calls});
  REQUIRE(y.size() == 8);
  // The cubes of x times the variable [0.5, -1, 2], by a CustomGradient.
  CHECK_THAT(y[0], HasValues({46.5}));
  // Cond doubles x if its sum is positive.
  CHECK_THAT(y[1], HasValues({2, 4, 6}));
  // Scan: h = h / 2 + x.
  CHECK_THAT(y[2], HasValues({1, 2.5, 4.25}));
  // While doubles the sum until it reaches 100.
  CHECK_THAT(y[3], HasValues({192}));
  CHECK_THAT(y[4], HasValues({std::tanh(1), std::tanh(2), std::tanh(3)}));
  const Generator generator(7);
  CHECK_THAT(y[5], IsCloseTo(RandomUniform({2}, {.generator = &generator})));
  // Adam's first step from 1, at a rate of 0.1.
  CHECK_THAT(y[6], HasValues({0.9, 0.9, 0.9}, 1e-7));
  // OneHot of ArgMax.
  CHECK_THAT(y[7], HasValues({0, 0, 1}));
  CHECK_THAT(calls, HasValues({42}));
  // The cube's pullback is 6 x² dy.
  CHECK_THAT(Grad([&](const Tensor& v) { return f({v, calls})[0]; })(x),
             HasValues({3, -24, 108}));
}

// Files hold these names. A release adds the lines of its new ops, and no line
// may change or go.
TEST_CASE("The names of saved ops and attributes are fixed") {
  std::set<std::string> current;
  for (const internal::OpDef* op : internal::BuiltInOps()) {
    if (!internal::IsSavedByName(*op) || op->crosses_devices) continue;
    std::string line = op->name;
    for (const char* name : op->attribute_names)
      line += internal::Text(" ", name);
    current.insert(line);
  }
  std::ifstream lines(TAPEFLOW_SAVED_FIXTURES "/functions/op_names.txt");
  REQUIRE(lines.is_open());
  for (std::string line; std::getline(lines, line);) {
    INFO(line);
    CHECK(current.contains(line));
  }
}

TEST_CASE("The checksum of a saved function is the usual CRC-32") {
  CHECK(internal::Crc32("123456789") == 0xCBF43926);
  CHECK(internal::Crc32("6789", internal::Crc32("12345")) == 0xCBF43926);
}

TEST_CASE("A missing, truncated, corrupt or newer saved function is named") {
  const Scratch scratch;
  CHECK_THROWS_MATCHES(LoadFunction(scratch.file()), Error,
                       ErrorSays({scratch.file(), "No such file"}));
  CHECK_THROWS_MATCHES(LoadFunction(scratch.folder()), Error,
                       ErrorSays({scratch.folder(), "not a regular file"}));
  const std::string good = ReadFileBytes(kVersion1);
  for (size_t i = 0; i < good.size(); ++i) {
    CAPTURE(i);
    CheckRefused(scratch, good.substr(0, i), "truncated");
    std::string flipped = good;
    flipped[i] ^= 1 << i % 8;
    CheckRefused(scratch, flipped, "corrupt");
  }
  CheckRefused(scratch, good + "x", "corrupt");
  CheckRefused(scratch, "weights", "not a saved function");
  std::string newer = good;
  newer[8] = 2;
  CheckRefused(scratch, WithChecksumRepaired(newer), "version 2, from a newer");
}

TEST_CASE("A user's op is saved by name") {
  const Op scale = RegisterOp(
      {.name = "SavedScale", .attributes = {"shape"}, .kernel = [](auto& call) {
         call.template output<double>()[0] =
             call.template input<double>(0)[0] *
             call.template attribute<double>("shape");
       }});
  const Scratch scratch;
  const auto f = [&](const Tensor& x) { return scale({x}, {{"shape", 2.5}}); };
  SaveFunction(scratch.file(), Trace(f).GraphFor(Scalar(0.0)));
  CHECK_THAT(LoadFunction(scratch.file())({Scalar(2.0)})[0], HasValues({5}));
  const std::string good = ReadFileBytes(scratch.file());
  CheckRefused(scratch, Replaced(good, "SavedScale", "OtherScale"),
               "op 'OtherScale', which this program lacks");
  CheckRefused(scratch, Replaced(good, "shape", "shade"),
               "no attribute 'shade'");
}

TEST_CASE("A failed save leaves the old file whole") {
  const Scratch scratch;
  SaveFunction(scratch.file(), Adding(Vec({1})));
  const std::string old = ReadFileBytes(scratch.file());
  std::string message;
  {
    rlimit limit = {};
    REQUIRE(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    const rlimit small = {1000, limit.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    const absl::Cleanup restore = [&] {
      setrlimit(RLIMIT_FSIZE, &limit);
      std::signal(SIGXFSZ, handler);
    };
    setrlimit(RLIMIT_FSIZE, &small);
    try {
      SaveFunction(scratch.file(), Adding(Ones({1000})));
    } catch (const Error& error) {
      message = error.what();
    }
  }
  CHECK_THAT(message, Catch::Matchers::ContainsSubstring(scratch.file() +
                                                         "': cannot write"));
  CHECK(ReadFileBytes(scratch.file()) == old);
  CHECK(std::distance(fs::directory_iterator(scratch.folder()), {}) == 1);
  CHECK_THROWS_MATCHES(SaveFunction(scratch.folder(), Adding(Vec({1}))), Error,
                       ErrorSays({"not a regular file"}));
  CHECK_THROWS_MATCHES(
      SaveFunction(scratch.folder() + "/no/f", Adding(Vec({1}))), Error,
      ErrorSays({"/no/f", "No such file"}));
}

TEST_CASE("Saving again keeps a link and the permissions") {
  const Scratch scratch;
  const std::string link = scratch.folder() + "/latest";
  SaveFunction(scratch.file(), Adding(Vec({1})));
  fs::permissions(scratch.file(), fs::perms::owner_all);
  fs::create_symlink(scratch.file(), link);
  SaveFunction(link, Adding(Vec({2})));
  CHECK_THAT(LoadFunction(scratch.file())({Vec({1})})[0], HasValues({3}));
  CHECK(fs::status(scratch.file()).permissions() == fs::perms::owner_all);
}

// `count` graphs on one bool, each but the first a Checkpoint of the one
// before.
std::string NestedPayload(int count) {
  ByteWriter out;
  const auto sizes = [&](std::initializer_list<int> list) {
    for (const int size : list) out.Size(size);
  };
  const auto bool_type = [&] { out.Append({"\0\0\0\0\0", 5}); };
  sizes({0, count});
  for (int i = 0; i < count; ++i) {
    sizes({1});
    out.Flag(false);
    bool_type();
    sizes({0, std::min(i, 1)});
    if (i > 0) {
      out.String("Checkpoint");
      sizes({1, 0, 1});
      out.String("body");
      out.Number(internal::AttributeKind::kBody);
      sizes({i - 1, 1});
      bool_type();
    }
    sizes({1, std::min(i, 1)});
  }
  return out.bytes();
}

TEST_CASE("Loading bounds nesting and sizes") {
  CHECK(internal::DecodeFunction(NestedPayload(65)).graph.nodes.size() == 1);
  CHECK_THROWS_MATCHES(internal::DecodeFunction(NestedPayload(66)), Error,
                       ErrorSays({"more than 64 deep"}));
  CHECK_THROWS_MATCHES(internal::DecodeFunction("\xFF\xFF\xFF\xFF"), Error,
                       ErrorSays({"4294967295 items cannot fit"}));
  ByteWriter huge;
  huge.Size(1);
  huge.Append({"\0\5", 2});
  huge.Size(1);
  huge.Number(int64_t{1} << 59);
  CHECK_THROWS_MATCHES(internal::DecodeFunction(huge.bytes()), Error,
                       ErrorSays({"needs 4611686018427387904 bytes"}));
}

// One or two small changes, of the kinds that often still parse.
std::string Mutated(const std::string& good, std::mt19937_64& random) {
  std::string bytes = good;
  const auto place = [&] { return random() % (good.size() - 7); };
  for (uint64_t n = 1 + random() % 2; n > 0; --n) {
    char* at = &bytes[place()];
    switch (random() % 5) {
      case 0:
        *at = static_cast<char>(random());
        break;
      case 1:
        *at = static_cast<char>(random() % 8);
        break;
      case 2:
        *at = static_cast<char>(*at + (random() % 2 == 0 ? 1 : -1));
        break;
      case 3:
        std::memset(at, 0xFF, 8);
        break;
      default:
        std::memcpy(at, &good[place()], 4);
    }
  }
  return bytes;
}

// Whether a call is sure to be quick.
bool IsSmall(const internal::Graph& graph) {
  for (const auto& value : graph.values) {
    for (const int64_t dim : value.type.shape) {
      if (dim > 16) return false;
    }
  }
  for (const auto& node : graph.nodes) {
    if (std::string_view(node.op->name) == "While" &&
        static_cast<uint64_t>(std::get<int64_t>(node.attributes[2])) > 100)
      return false;
  }
  return true;
}

// The graph's outputs on ones, and a gradient of them all.
void RunOnOnes(const LoadedFunction& f) {
  Tensors inputs;
  for (const TensorType& type : f.input_types())
    inputs.push_back(Variable(Ones(type.shape, type.dtype)));
  f(inputs);
  Grad([&](const Tensor& x) {
    inputs[0] = x;
    Tensor total = Scalar(0.0);
    for (const Tensor& y : f(inputs))
      total = total + Sum(Cast(y, DType::kFloat64));
    return total;
  })(Tensor(inputs.at(0)));
}

TEST_CASE("A changed saved function with a valid checksum runs or is refused") {
  const Scratch scratch;
  const std::string good = ReadFileBytes(kVersion1);
  std::mt19937_64 random(1);
  int refused = 0;
  int ran = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const std::string bytes =
        good.substr(0, 20) + Mutated(good.substr(20), random);
    if (bytes == good) continue;
    CAPTURE(trial);
    Write(scratch.file(), WithChecksumRepaired(bytes));
    bool loaded = false;
    try {
      const LoadedFunction f = LoadFunction(scratch.file());
      loaded = true;
      if (!IsSmall(f.graph().graph())) continue;
      RunOnOnes(f);
      ++ran;
    } catch (const Error& error) {
      if (loaded) continue;
      REQUIRE_THAT(error, ErrorSays({scratch.file()}));
      ++refused;
    }
  }
  CHECK(refused > 2500);
  CHECK(ran > 100);
}

TracedGraph Decoded(const std::string& payload) {
  return TracedGraph(std::make_shared<const internal::Graph>(
      internal::DecodeFunction(payload).graph));
}

TEST_CASE("Every op is saved, and is safe to load with changes") {
  std::mt19937_64 random(2);
  ForEachSample(Size::kSmall, [&](const Sample& sample) {
    const TracedGraph graph = Trace([&](Tensors x) {
                                return sample.row.op(x).all;
                              }).GraphFor(sample.MakeInputs());
    const std::string payload = internal::EncodeFunction(graph.graph());
    const Tensors got = Decoded(payload)(sample.MakeInputs());
    const Tensors expected = graph(sample.MakeInputs());
    REQUIRE(got.size() == expected.size());
    for (size_t i = 0; i < got.size(); ++i) {
      const double error = got[i].dtype() == DType::kFloat32 ? 1e-5 : 1e-12;
      CHECK_THAT(got[i], IsCloseTo(expected[i], error, error));
    }
    for (int trial = 0; trial < 20; ++trial) {
      try {
        const TracedGraph changed = Decoded(Mutated(payload, random));
        if (IsSmall(changed.graph())) changed(sample.MakeInputs());
      } catch (const Error& error) {
        REQUIRE(error.code() != ErrorCode::kInternal);
      }
    }
  });
}

}  // namespace
}  // namespace tapeflow::testing::file_test
