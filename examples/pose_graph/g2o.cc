#include "examples/pose_graph/g2o.h"

#include <zlib.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <utility>

namespace pose_graph {
namespace {

// A word from the file, short and printable enough for a message.
std::string Quoted(const std::string& word) {
  constexpr size_t kLongest = 40;
  std::string text = word.substr(0, kLongest);
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::isprint(c) == 0; }, '?');
  return '\'' + text + (word.size() > kLongest ? "...'" : "'");
}

class G2oParser {
 public:
  explicit G2oParser(std::string name) : name_(std::move(name)) {}

  Graph Parse(std::string text) && {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
      Fail(1, "the file is in UTF-16; save it as UTF-8");
    if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
    const bool has_line_feeds = text.find('\n') != std::string::npos;
    std::istringstream lines(text);
    for (std::string line;
         std::getline(lines, line, has_line_feeds ? '\n' : '\r');) {
      ++line_;
      std::istringstream words(line.substr(0, line.find('#')));
      words_.clear();
      for (std::string word; words >> word;) words_.push_back(word);
      if (!words_.empty()) ParseRecord();
    }
    if (vertices_.empty())
      throw std::runtime_error(name_ + ": it has no vertices");
    ResolveIds();
    FixLooseParts();
    return std::move(graph_);
  }

 private:
  struct Vertex {
    PoseNumbers pose;
    int64_t line;
    size_t place = 0;
  };

  // An id that may come before its vertex does.
  struct Mention {
    int64_t id;
    int64_t line;
  };

  [[noreturn]] void Fail(int64_t line, const std::string& problem) const {
    throw std::runtime_error(name_ + ":" + std::to_string(line) + ": " +
                             problem);
  }

  void ParseRecord() {
    const std::string& tag = words_[0];
    next_ = 1;
    if (tag == "FIX") {
      if (words_.size() == 1) Fail(line_, "FIX needs the id of a vertex");
      while (next_ < words_.size()) fixed_.push_back({TakeId(), line_});
      return;
    }
    const bool is_planar = tag == "VERTEX_SE2" || tag == "EDGE_SE2";
    if (!is_planar && tag != "VERTEX_SE3:QUAT" && tag != "EDGE_SE3:QUAT") {
      Fail(line_,
           "a line begins with VERTEX_SE3:QUAT, EDGE_SE3:QUAT, "
           "VERTEX_SE2, EDGE_SE2 or FIX, not " +
               Quoted(tag));
    }
    if (is_planar != graph_.is_planar && !(vertices_.empty() && ends_.empty()))
      Fail(line_, "the graph mixes poses in the plane and in space");
    graph_.is_planar = is_planar;
    const bool is_vertex = tag.starts_with("VERTEX");
    const size_t size = is_planar ? 3 : 6;
    const size_t count =
        (is_planar ? 3 : 7) + (is_vertex ? 1 : 2 + size * (size + 1) / 2);
    if (words_.size() != 1 + count) {
      Fail(line_, tag + " needs " + std::to_string(count) + " numbers, not " +
                      std::to_string(words_.size() - 1));
    }
    if (is_vertex) {
      ParseVertex();
    } else {
      ParseEdge(size);
    }
  }

  void ParseVertex() {
    const int64_t id = TakeId();
    const auto [vertex, is_new] = vertices_.insert({id, {TakePose(), line_}});
    if (is_new) return;
    Fail(line_, "vertex " + std::to_string(id) + " is already on line " +
                    std::to_string(vertex->second.line));
  }

  // Cholesky's method gives a row of the weights from each row of the triangle.
  void ParseEdge(size_t size) {
    const int64_t from = TakeId();
    const int64_t to = TakeId();
    if (from == to) Fail(line_, "the edge joins a vertex to itself");
    ends_.emplace_back(Mention{from, line_}, Mention{to, line_});
    Edge& edge = graph_.edges.emplace_back();
    edge.measured = TakePose();
    auto& u = edge.weights;
    for (size_t i = 0; i < size; ++i) {
      for (size_t j = i; j < size; ++j) {
        u[i][j] = TakeNumber();
        for (size_t k = 0; k < i; ++k) u[i][j] -= u[k][i] * u[k][j];
      }
      // A row of zeros says that nothing is known of this axis.
      if (u[i] == std::array<double, 6>()) continue;
      if (!(u[i][i] > 0))
        Fail(line_, "the information matrix is not positive definite");
      const double root = std::sqrt(u[i][i]);
      for (double& element : u[i]) element /= root;
    }
  }

  template <class T>
  T Take(const char* what) {
    const std::string& word = words_[next_++];
    const char* const end = word.data() + word.size();
    const bool has_plus = word.starts_with('+') && !word.starts_with("+-");
    T value = 0;
    const auto result = std::from_chars(word.data() + has_plus, end, value);
    if (result.ec != std::errc() || result.ptr != end || !std::isfinite(value))
      Fail(line_, Quoted(word) + " is not " + what);
    return value;
  }
  int64_t TakeId() { return Take<int64_t>("the id of a vertex"); }
  double TakeNumber() { return Take<double>("a finite number"); }

  PoseNumbers TakePose() {
    PoseNumbers pose = {};
    for (int i = 0; i < (graph_.is_planar ? 3 : 7); ++i) pose[i] = TakeNumber();
    if (graph_.is_planar) return pose;
    const double norm =
        std::hypot(std::hypot(pose[3], pose[4]), std::hypot(pose[5], pose[6]));
    // Rounding explains a small error, but not a large one.
    if (std::abs(norm - 1) > 0.1)
      Fail(line_,
           "the quaternion has the norm " + std::to_string(norm) + ", not 1");
    for (int i = 3; i < 7; ++i) pose[i] /= norm;
    return pose;
  }

  void ResolveIds() {
    for (auto& [id, vertex] : vertices_) {
      vertex.place = graph_.poses.size();
      graph_.poses.push_back(vertex.pose);
    }
    const auto place = [&](const Mention& mention) {
      const auto vertex = vertices_.find(mention.id);
      if (vertex != vertices_.end()) return vertex->second.place;
      Fail(mention.line, "there is no vertex " + std::to_string(mention.id));
    };
    for (size_t i = 0; i < ends_.size(); ++i) {
      graph_.edges[i].from = place(ends_[i].first);
      graph_.edges[i].to = place(ends_[i].second);
    }
    graph_.is_fixed.resize(graph_.poses.size());
    for (const Mention& mention : fixed_)
      graph_.is_fixed[place(mention)] = true;
  }

  // Each pose links to an earlier one of its part, and so on to the first.
  void FixLooseParts() {
    std::vector<size_t> links(graph_.poses.size());
    std::iota(links.begin(), links.end(), size_t{0});
    const auto first_of = [&](size_t i) {
      while (links[i] != i) i = links[i] = links[links[i]];
      return i;
    };
    for (const Edge& edge : graph_.edges) {
      const size_t a = first_of(edge.from);
      const size_t b = first_of(edge.to);
      links[std::max(a, b)] = std::min(a, b);
    }
    std::vector<bool> is_anchored(links.size());
    for (size_t i = 0; i < links.size(); ++i) {
      if (graph_.is_fixed[i]) is_anchored[first_of(i)] = true;
    }
    for (size_t i = 0; i < links.size(); ++i) {
      if (links[i] == i && !is_anchored[i]) graph_.is_fixed[i] = true;
    }
  }

  std::string name_;
  int64_t line_ = 0;
  std::vector<std::string> words_;
  size_t next_ = 0;
  std::map<int64_t, Vertex> vertices_;
  std::vector<std::pair<Mention, Mention>> ends_;  // Of each edge.
  std::vector<Mention> fixed_;
  Graph graph_;
};

}  // namespace

Graph ParseG2o(const std::string& text, const std::string& name) {
  return G2oParser(name).Parse(text);
}

Graph ReadG2o(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(
      gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    throw std::runtime_error(
        path + ": cannot open: " + std::generic_category().message(errno));
  }
  std::string text;
  std::array<char, 1 << 14> chunk = {};
  for (int count = 1; count > 0;) {
    count = gzread(file.get(), chunk.data(), chunk.size());
    // Some versions of zlib forget an error at the next read. The message
    // begins with the path.
    int status = Z_OK;
    const char* const message = gzerror(file.get(), &status);
    if (status != Z_OK) throw std::runtime_error(message);
    text.append(chunk.data(), static_cast<size_t>(count));
  }
  return ParseG2o(text, path);
}

}  // namespace pose_graph
