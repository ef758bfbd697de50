#include <zlib.h>

#include <array>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "examples/pose_graph/g2o.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace pose_graph::pose_graph_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

const std::string kVertices =
    "VERTEX_SE3:QUAT 7 1 2 3 0 0 0.6 0.8\n"
    "VERTEX_SE3:QUAT 3 0 0 0 0 0 0 1.01\n";
const std::string kEdge =
    "EDGE_SE3:QUAT 3 7 1 2 3 0 0 0 1 "
    "4 2 0 0 0 0 10 0 0 0 0 1 0 0 0 1 0 0 0 0 1\n";

TEST_CASE("A g2o file gives its poses, its edges and their weights") {
  const Graph graph = ParseG2o(kEdge + kVertices, "a");
  CHECK_FALSE(graph.is_planar);
  REQUIRE(graph.poses.size() == 2);
  CHECK(graph.poses[0] == PoseNumbers{0, 0, 0, 0, 0, 0, 1});
  CHECK_THAT(graph.poses[1][5], WithinAbs(0.6, 1e-15));
  REQUIRE(graph.edges.size() == 1);
  const Edge& edge = graph.edges[0];
  CHECK(std::pair(edge.from, edge.to) == std::pair<size_t, size_t>(0, 1));
  CHECK(edge.measured[2] == 3);
  CHECK(edge.weights[0] == std::array<double, 6>{2, 1});
  CHECK(edge.weights[1] == std::array<double, 6>{0, 3});
  CHECK(edge.weights[4] == std::array<double, 6>{});
}

TEST_CASE("Each part of a pose graph has a fixed pose") {
  const Graph graph = ParseG2o(
      "VERTEX_SE2 0 0 0 0\nVERTEX_SE2 1 0 0 0\nVERTEX_SE2 2 0 0 0\n"
      "VERTEX_SE2 3 0 0 0\nVERTEX_SE2 4 0 0 0\nFIX 1\n"
      "EDGE_SE2 0 1 1 0 0 1 0 0 1 0 1\nEDGE_SE2 3 2 1 0 0 1 0 0 1 0 1\n",
      "a");
  CHECK(graph.is_planar);
  CHECK(graph.is_fixed == std::vector{false, true, true, false, true});
}

TEST_CASE("A g2o file may be written as editors and people write it") {
  for (const char* text :
       {"\xef\xbb\xbfVERTEX_SE2 0 1.5 2 3\r\n\r\nVERTEX_SE2 1 0 0 0\r\n",
        "# A graph\n\n  VERTEX_SE2\t0  +1.5 2e0 3. # first\nVERTEX_SE2 1 0 0 0",
        "VERTEX_SE2 0 1.5 2 3\rVERTEX_SE2 1 0 0 0\r"}) {
    const Graph graph = ParseG2o(text, "a");
    CHECK(graph.poses == std::vector<PoseNumbers>{{1.5, 2, 3}, {}});
  }
}

TEST_CASE("A bad g2o file gets an error with its line") {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"VERTEX_XY 1 0 0", "not 'VERTEX_XY'"},
      {"VERTEX_SE2 1 0 0 0", "mixes poses"},
      {"VERTEX_SE3:QUAT 1 0 0 0 0 0 1", "needs 8 numbers, not 7"},
      {"VERTEX_SE3:QUAT 1 0,5 0 0 0 0 0 1", "'0,5' is not a finite number"},
      {"VERTEX_SE3:QUAT 1 nan 0 0 0 0 0 1", "'nan' is not a finite number"},
      {"VERTEX_SE3:QUAT 1 1e999 0 0 0 0 0 1", "is not a finite number"},
      {"VERTEX_SE3:QUAT 1.5 0 0 0 0 0 0 1", "'1.5' is not the id"},
      {"VERTEX_SE3:QUAT 1 0 0 0 0 0 0 0", "the quaternion has the norm 0"},
      {"VERTEX_SE3:QUAT 7 0 0 0 0 0 0 1", "vertex 7 is already on line 1"},
      {std::string(kEdge).replace(16, 1, "8"), "there is no vertex 8"},
      {std::string(kEdge).replace(16, 1, "3"), "joins a vertex to itself"},
      {std::string(kEdge).replace(34, 1, "7"), "not positive definite"},
      {"FIX 3 4", "there is no vertex 4"},
      {"FIX", "FIX needs"}};
  for (const auto& [line, message] : cases) {
    CHECK_THROWS_WITH(
        ParseG2o((kVertices + "\n").append(line), "a.g2o"),
        ContainsSubstring("a.g2o:4: ") && ContainsSubstring(message));
  }
  CHECK_THROWS_WITH(ParseG2o("# nothing\n", "a"), "a: it has no vertices");
  CHECK_THROWS_WITH(ParseG2o("\xff\xfeV", "a"), ContainsSubstring("UTF-16"));
}

TEST_CASE("A g2o file may be gzipped, but not cut short") {
  const tapeflow::testing::Scratch scratch;
  const std::string path = scratch.file();
  CHECK_THROWS_WITH(ReadG2o(path), ContainsSubstring("cannot open"));
  for (const char* mode : {"wT", "w"}) {
    gzFile file = gzopen(path.c_str(), mode);
    gzputs(file, (kVertices + kEdge).c_str());
    gzclose(file);
    CHECK(ReadG2o(path).edges.size() == 1);
  }
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 5);
  CHECK_THROWS_WITH(ReadG2o(path), ContainsSubstring("unexpected end of file"));
}

}  // namespace
}  // namespace pose_graph::pose_graph_test
