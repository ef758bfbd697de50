#include <algorithm>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "src/core/fail.h"
#include "src/io/bytes.h"
#include "tapeflow/io/file_system.h"
#include "tapeflow/io/tensor_file.h"
#include "tests/io/file_systems/nginx.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::remote_tensors_test {
namespace {

using internal::Text;

constexpr uint64_t kMiB = 1 << 20;

std::string Entry(const char* name, const std::string& dtype, uint64_t count,
                  uint64_t begin, uint64_t end) {
  return Text('"', name, R"(":{"dtype":")", dtype, R"(","shape":[)", count,
              R"(],"data_offsets":[)", begin, ",", end, "]}");
}

// A safetensors file of 1 GiB, mostly holes, with "wanted" in its middle.
void PutLargeFile(const Nginx& server, const std::string& dtype, uint64_t count,
                  const std::string& data) {
  const uint64_t begin = 512 * kMiB;
  const uint64_t end = begin + data.size();
  const uint64_t total = 1024 * kMiB;
  const std::string json =
      Text("{", Entry("before", "U8", begin, 0, begin), ",",
           Entry("wanted", dtype, count, begin, end), ",",
           Entry("after", "U8", total - end, end, total), "}");
  internal::ByteWriter header;
  header.Number<uint64_t>(json.size());
  header.Append(json);
  std::ofstream file(server.Path("large"), std::ios::binary);
  file << header.bytes();
  file.seekp(header.bytes().size() + begin) << data;
  file.seekp(header.bytes().size() + total - 1) << '\0';
  file.close();
  server.SetDate("large", 0);
}

bool AllAre(const Tensor& tensor, double value) {
  const std::vector<double> values = Values(tensor);
  return std::all_of(values.begin(), values.end(),
                     [&](double element) { return element == value; });
}

TEST_CASE("One tensor of a large remote file costs little more than itself") {
  SetRemoteOptions({});
  const Nginx server;
  // Every byte is 0x40, and the values are those bits as each type.
  const bool widened = GENERATE(false, true);
  const uint64_t bytes = 8 * kMiB;
  const int64_t count = bytes / (widened ? 2 : 4);
  PutLargeFile(server, widened ? "F16" : "F32", count,
               std::string(bytes, '\x40'));

  const Tensor wanted = Load(server.Http("large"), "wanted");
  CHECK(wanted.shape() == Shape{count});
  CHECK(AllAre(wanted, widened ? 0x1.1p1 : 0x1.80808p1));
  const Nginx::Traffic traffic = server.TakeTraffic();
  CHECK(traffic.bytes >= bytes);
  // Widening reads in pieces, which are fetched ahead.
  CHECK(traffic.bytes <= bytes + kMiB / 4 + (widened ? bytes / 8 : 0));
  CHECK(traffic.requests <= (widened ? 24 : 3));

  Load(server.Http("large"), "wanted");
  CHECK(server.TakeTraffic().bytes == 1);
}

TEST_CASE("A failed remote load changes nothing") {
  SetRemoteOptions({});
  const Nginx server;
  const std::string name = GENERATE("tree.npz", "tree.safetensors");
  using Tree = std::map<std::string, Tensor>;
  SaveAll(server.Path(name), Tree{{"a", Vec({1, 2})}, {"b", Vec({3})}});
  Tree tree = {{"a", Vec({0, 0})}, {"b", Vec({0, 0})}};
  CHECK_THROWS_WITH(LoadInto(server.Http(name, "user:secret@"), tree),
                    Catch::Matchers::ContainsSubstring(name) &&
                        !Catch::Matchers::ContainsSubstring("secret"));
  CHECK_THAT(tree["a"], HasValues({0, 0}));

  tree["b"] = Vec({0});
  LoadInto(server.Http(name), tree);
  CHECK_THAT(tree["a"], HasValues({1, 2}));
  CHECK_THAT(tree["b"], HasValues({3}));
}

}  // namespace
}  // namespace tapeflow::testing::remote_tensors_test
