#include "src/io/file_systems/block_cache.h"

#include <atomic>
#include <chrono>
#include <string>
#include <thread>
#include <vector>

#include "tapeflow/base/error.h"
#include "tests/io/file_systems/content.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::block_cache_test {
namespace {

using internal::BlockCache;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

constexpr uint64_t kBlock = BlockCache::kBlockBytes;

struct CountingFile final : ReadableFile {
  explicit CountingFile(uint32_t seed = 1)
      : content(Content(20 * kBlock + 7, seed)) {}

  uint64_t size() const override { return content.size(); }

  void Read(uint64_t offset, absl::Span<char> into) const override {
    if (offset + into.size() > size() || fails)
      throw Error(ErrorCode::kDataLoss, "cannot read");
    content.copy(into.data(), into.size(), offset);
    ++reads;
    bytes += into.size();
  }

  std::string content;
  bool fails = false;
  mutable std::atomic<int> reads = 0;
  mutable std::atomic<uint64_t> bytes = 0;
};

bool ReadsRight(BlockCache& cache, const CountingFile& file, uint64_t offset,
                uint64_t count, uint64_t ahead = 0, const char* id = "a") {
  std::string got(count, '\0');
  cache.Read(id, file, offset, absl::MakeSpan(got), ahead);
  return got == file.content.substr(offset, count);
}

bool Fetches(BlockCache& cache, const CountingFile& file, uint64_t block) {
  const int before = file.reads;
  CHECK(ReadsRight(cache, file, block * kBlock + 1, 5));
  return file.reads > before;
}

TEST_CASE("The block cache evicts the least recently used", "[file_systems]") {
  BlockCache cache(3 * kBlock, 1e9);
  const CountingFile file;
  for (const int block : {0, 1, 2}) CHECK(Fetches(cache, file, block));
  CHECK_FALSE(Fetches(cache, file, 0));
  CHECK(Fetches(cache, file, 3));
  for (const int block : {0, 2, 3}) CHECK_FALSE(Fetches(cache, file, block));
  CHECK(Fetches(cache, file, 1));

  cache.SetLimits(2 * kBlock - 1, 1e9);
  CHECK_FALSE(Fetches(cache, file, 1));
  CHECK(Fetches(cache, file, 3));

  cache.SetLimits(0, 1e9);
  file.bytes = 0;
  CHECK(Fetches(cache, file, 3));
  CHECK(file.bytes == 5);
}

TEST_CASE("A block's age counts from its fetch", "[file_systems]") {
  BlockCache::Time now;
  BlockCache cache(4 * kBlock, 60, [&] { return now; });
  const CountingFile file;
  CHECK(Fetches(cache, file, 0));
  now += 59s;
  CHECK_FALSE(Fetches(cache, file, 0));
  CHECK(Fetches(cache, file, 1));
  now += 1s;
  CHECK(Fetches(cache, file, 0));
  CHECK_FALSE(Fetches(cache, file, 1));
  cache.SetLimits(4 * kBlock, 0.5);
  CHECK(Fetches(cache, file, 1));
}

TEST_CASE("A read through the block cache is one fetch", "[file_systems]") {
  const uint64_t blocks = GENERATE(4, 64);
  BlockCache cache(blocks * kBlock, 1e9);
  const CountingFile file;
  for (const int block : {0, 5, 9, 20}) CHECK(Fetches(cache, file, block));
  file.reads = 0;
  file.bytes = 0;
  CHECK(ReadsRight(cache, file, 3, file.size() - 3));
  CHECK(file.reads == 1);
  CHECK(file.bytes == 19 * kBlock);
  // What is too large to keep pushes nothing out.
  CHECK_FALSE(Fetches(cache, file, 5));
  CHECK(Fetches(cache, file, 6) == (blocks == 4));
}

TEST_CASE("The block cache keeps no failure, and keeps ids apart",
          "[file_systems]") {
  BlockCache cache(4 * kBlock, 1e9);
  CountingFile file;
  file.fails = true;
  CHECK_THROWS_AS(ReadsRight(cache, file, 0, 9), Error);
  file.fails = false;
  CHECK(ReadsRight(cache, file, 0, 9));
  CHECK(ReadsRight(cache, CountingFile(2), 0, 9, 0, "b"));
}

TEST_CASE("Threads read any range through the block cache",
          "[file_systems][threads]") {
  BlockCache cache(7 * kBlock, 1e9);
  const CountingFile file;
  std::atomic<int> wrong = 0;
  const auto read = [&](uint64_t state) {
    const auto below = [&](uint64_t bound) {
      state = state * 6364136223846793005U + 1;
      return (state >> 33) % bound;
    };
    for (int i = 0; i < 300; ++i) {
      const uint64_t offset = below(file.size());
      const uint64_t count =
          1 + below(std::min(file.size() - offset, 5 * kBlock));
      if (!ReadsRight(cache, file, offset, count, below(3 * kBlock))) ++wrong;
    }
  };
  std::thread first(read, 1);
  std::thread second(read, 2);
  read(3);
  first.join();
  second.join();
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace tapeflow::testing::block_cache_test
