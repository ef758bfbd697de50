#include <zlib.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "examples/common/progress_bar.h"
#include "examples/fashion_mnist/dataset.h"
#include "examples/fashion_mnist/idx.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"

namespace fashion_mnist::fashion_mnist_test {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

class ScratchDirectory {
 public:
  const fs::path& path() const { return path_; }

  fs::path Write(const std::string& name, const std::string& bytes) const {
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

  fs::path WriteGzipped(const std::string& name,
                        const std::string& bytes) const {
    gzFile file = gzopen((path_ / name).c_str(), "wb");
    REQUIRE(gzwrite(file, bytes.data(), bytes.size()) == std::ssize(bytes));
    REQUIRE(gzclose(file) == Z_OK);
    return path_ / name;
  }

 private:
  tapeflow::testing::Scratch scratch_;
  fs::path path_ = scratch_.folder();
};

std::string Idx(const std::vector<uint32_t>& shape, const std::string& data) {
  std::string bytes = {0, 0, 8, static_cast<char>(shape.size())};
  for (const uint32_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) {
      bytes.push_back(static_cast<char>(size >> shift));
    }
  }
  return bytes + data;
}

std::string Images(uint32_t count) {
  return Idx({count, 28, 28}, std::string(count * kPixels, 'x'));
}

TEST_CASE("IDX files are read plain or gzipped, whatever their name",
          "[demo]") {
  const ScratchDirectory directory;
  // Longer than one chunk of the reader, with a size of three bytes.
  std::vector<uint8_t> values(3 * 400'000);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i % 251;
  const std::string bytes = Idx({3, 400'000}, {values.begin(), values.end()});

  for (const fs::path& path : {directory.Write("plain.gz", bytes),
                               directory.WriteGzipped("gzipped", bytes)}) {
    const IdxArray array = ReadIdx(path);
    CHECK(array.shape == std::vector<int64_t>{3, 400'000});
    CHECK(std::ranges::equal(array.values, values));
  }
}

TEST_CASE("A bad IDX file is named with its fault", "[demo]") {
  const ScratchDirectory directory;
  const auto check = [&](const std::string& bytes, const std::string& fault) {
    CHECK_THROWS_WITH(ReadIdx(directory.Write("bad", bytes)),
                      ContainsSubstring("bad: " + fault));
  };
  check("", "truncated: found 0 of the 4 bytes of its header");
  check("<html>", "not an IDX file");
  check({0, 0, 13, 0}, "has IDX element type 13");
  check(Idx({2, 3}, "").substr(0, 10), "truncated");
  check(Idx({2, 3}, "12345"), "truncated: found 5 of the 6 bytes of its data");
  check(Idx({2, 3}, "1234567"), "has more data than its header states");
  check(Idx({1U << 31, 1U << 31}, "1"), "truncated: found 1 of the");
  check(Idx({~0U, ~0U}, ""), "the product of the sizes");
  CHECK_THROWS_WITH(ReadIdx(directory.path() / "absent"),
                    ContainsSubstring("absent: cannot open"));
  CHECK_THROWS_WITH(ReadIdx(directory.path()),
                    ContainsSubstring("cannot read"));
}

TEST_CASE("A damaged gzip stream is refused", "[demo]") {
  const ScratchDirectory directory;
  std::ostringstream whole;
  whole << std::ifstream(directory.WriteGzipped("whole", Images(2)),
                         std::ios::binary)
               .rdbuf();
  std::string bytes = whole.str();

  for (size_t size = 2; size < bytes.size(); ++size) {
    CAPTURE(size);
    CHECK_THROWS_WITH(ReadIdx(directory.Write("cut", bytes.substr(0, size))),
                      ContainsSubstring("truncated"));
  }
  // The stream ends with its checksum and its length, four bytes each.
  bytes[bytes.size() - 8] ^= 1;
  CHECK_THROWS_WITH(ReadIdx(directory.Write("flipped", bytes)),
                    ContainsSubstring("corrupt gzip data"));
}

TEST_CASE("A split pairs images with their labels", "[demo]") {
  const ScratchDirectory directory;
  const auto read = [&](const std::string& images, const std::string& labels) {
    directory.WriteGzipped("train-images-idx3-ubyte.gz", images);
    directory.Write("train-labels-idx1-ubyte", labels);
    return ReadSplit(directory.path(), "train");
  };
  const std::string labels = Idx({2}, {9, 0});

  const Split split = read(Images(2), labels);
  CHECK(split.labels == std::vector<int64_t>{9, 0});
  CHECK(std::ssize(split.pixels) == 2 * kPixels);

  CHECK_THROWS_WITH(read(labels, labels), ContainsSubstring("of 28 by 28"));
  CHECK_THROWS_WITH(read(Images(0), Idx({0}, "")),
                    ContainsSubstring("one or more images"));
  CHECK_THROWS_WITH(read(Images(3), labels),
                    ContainsSubstring("has shape [2]; expected [3]"));
  CHECK_THROWS_WITH(read(Images(2), Idx({2}, {1, 10})),
                    ContainsSubstring("has the label 10"));
  CHECK_THROWS_WITH(ReadSplit(directory.path(), "t10k"),
                    ContainsSubstring("t10k-images-idx3-ubyte.gz") &&
                        ContainsSubstring("--data DIR"));
}

std::string ProgressText(bool is_terminal, int64_t steps) {
  std::ostringstream out;
  examples::ProgressBar bar(out, is_terminal, steps);
  for (int64_t step = 0; step < steps; ++step) bar.Advance(0.25);
  return out.str();
}

TEST_CASE("The progress bar redraws only on a terminal", "[demo]") {
  const std::string terminal = ProgressText(true, 1234);
  CHECK(std::ranges::count(terminal, '\r') == 100);
  CHECK(std::ranges::count(terminal, '\n') == 1);
  CHECK(terminal.ends_with("#] 100%  loss  0.250\n"));

  const std::string piped = ProgressText(false, 1234);
  CHECK(std::ranges::count(piped, '\r') == 0);
  CHECK(std::ranges::count(piped, '\n') == 10);
  CHECK(ProgressText(false, 1).ends_with("#] 100%  loss  0.250\n"));
}

}  // namespace
}  // namespace fashion_mnist::fashion_mnist_test
