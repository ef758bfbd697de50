// What the readers make of files from other writers, whole and damaged.

#include <tapeflow/tapeflow.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "tests/io/tensors/file_testing.h"
#include "tests/support/catch.h"

namespace tapeflow::testing::formats_test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

std::string OneTensor(const std::string& dtype, const std::string& shape,
                      const std::string& data) {
  return Safetensors(R"({"w":{"dtype":")" + dtype + R"(","shape":)" + shape +
                         R"(,"data_offsets":[0,)" +
                         std::to_string(data.size()) + "]}}",
                     data);
}

// An archive of one deflated member, without the 64-bit extension.
std::string Deflated(const std::string& name, const std::string& content,
                     uint32_t claimed_size = 0) {
  const auto* source = reinterpret_cast<const Bytef*>(content.data());
  uLongf size = compressBound(content.size());
  std::string packed(size, '\0');
  REQUIRE(compress(reinterpret_cast<Bytef*>(packed.data()), &size, source,
                   content.size()) == Z_OK);
  packed = packed.substr(2, size - 6);  // Less zlib's header and checksum.
  const auto length = [](const std::string& text) {
    return static_cast<uint32_t>(text.size());
  };
  const std::string fields =
      Bytes<uint16_t>({20, 0, 8, 0, 0}) +
      Bytes<uint32_t>({static_cast<uint32_t>(crc32(0, source, length(content))),
                       length(packed),
                       claimed_size > 0 ? claimed_size : length(content),
                       length(name)});
  const std::string local = "PK\3\4" + fields + name + packed;
  const std::string entry =
      "PK\1\2" + Bytes<uint16_t>({20}) + fields + std::string(14, '\0') + name;
  return local + entry + "PK\5\6" + Bytes<uint16_t>({0, 0, 1, 1}) +
         Bytes<uint32_t>({length(entry), length(local)}) + Bytes<uint16_t>({0});
}

TEST_CASE("Narrow integers widen when they are loaded", "[files]") {
  CHECK_THAT(LoadBytes(Npy("|i1", "(2,)", Bytes<int8_t>({-128, 127}))),
             IsCloseTo(Constant<int32_t>({-128, 127})));
  CHECK_THAT(LoadBytes(Npy("<i2", "(1,)", Bytes<int16_t>({-300}))),
             IsCloseTo(Constant<int32_t>({-300})));
  CHECK_THAT(LoadBytes(Npy("<u2", "(1,)", Bytes<uint16_t>({65535}))),
             IsCloseTo(Constant<int32_t>({65535})));
  CHECK_THAT(LoadBytes(Npy("<u4", "(1,)", Bytes<uint32_t>({4294967295}))),
             IsCloseTo(Constant<int64_t>({4294967295})));
  CHECK_THAT(LoadBytes(Npy("<u8", "(1,)", Bytes<uint64_t>({5}))),
             IsCloseTo(Constant<int64_t>({5})));
  CHECK_REFUSED(LoadBytes(Npy("<u8", "(1,)", Bytes({uint64_t{1} << 63}))),
                "9223372036854775808", "int64");
  const Tensor flags = LoadBytes(Npy("|b1", "(3,)", Bytes<uint8_t>({0, 1, 2})));
  CHECK(Sum(Cast(flags, DType::kInt64)).item<int64_t>() == 2);
}

TEST_CASE("Narrow floats widen exactly when they are loaded", "[files]") {
  const Tensor half =
      LoadBytes(OneTensor("F16", "[8]",
                          Bytes<uint16_t>({0x8000, 1, 0x3FF, 0x400, 0xC100,
                                           0x7BFF, 0xFC00, 0x7E00})));
  CHECK(half.dtype() == DType::kFloat32);
  CHECK_THAT(half, HasValues({0, 0x1p-24, 1023 * 0x1p-24, 0x1p-14, -2.5, 65504,
                              -kInf, kNan},
                             0));
  CHECK(std::signbit(Values(half)[0]));
  CHECK_THAT(
      LoadBytes(OneTensor("BF16", "[2]", Bytes<uint16_t>({0xC020, 0x7F80}))),
      HasValues({-2.5, kInf}, 0));
  CHECK_THAT(
      LoadBytes(OneTensor("F8_E5M2", "[3]", Bytes<uint8_t>({1, 0xFB, 0x7C}))),
      HasValues({0x1p-16, -57344, kInf}, 0));
  CHECK_THAT(
      LoadBytes(OneTensor("F8_E4M3", "[3]", Bytes<uint8_t>({1, 0xFE, 0x7F}))),
      HasValues({0x1p-9, -448, kNan}, 0));
}

TEST_CASE("A .npy file may have any order and header version", "[files]") {
  const Tensor m = Constant<int32_t>({0, 1, 2, 3, 4, 5}, {2, 3});
  CHECK_THAT(LoadBytes(NpyWithHeader(
                 R"({"shape":(2L,3L),"fortran_order":True,"descr":"<i4"})",
                 Bytes<int32_t>({0, 3, 1, 4, 2, 5}))),
             IsCloseTo(m));
  CHECK_THAT(LoadBytes(Npy(">i4", "()", "\1\2\3\4")),
             IsCloseTo(Scalar(int32_t{0x01020304})));
  CHECK_THAT(LoadBytes(Npy(">i8", "()", Bytes({int64_t{7} << 56}))),
             IsCloseTo(Scalar(int64_t{7})));
  for (const char version : {'\2', '\3'}) {
    std::string file = Npy("<i4", "(2, 3)", Bytes<int32_t>({0, 1, 2, 3, 4, 5}));
    file[6] = version;
    CHECK_THAT(LoadBytes(file.insert(10, 2, '\0')), IsCloseTo(m));
  }
}

TEST_CASE("Elements are converted and inflated across pieces", "[files]") {
  std::string data;
  std::vector<int32_t> expected;
  uint32_t state = 1;
  for (int i = 0; i < 600'000; ++i) {
    state = state * 1664525 + 1013904223;
    data += {static_cast<char>(state >> 24), static_cast<char>(state >> 16)};
    expected.push_back(static_cast<int32_t>(state >> 16));
  }
  const Tensor loaded =
      LoadBytes(Deflated("w.npy", Npy(">u2", "(600000,)", data)));
  CHECK((loaded.ToVector<int32_t>() == expected));
}

TEST_CASE("Each part of a big-endian complex number is reversed", "[files]") {
  const Tensor z =
      LoadBytes(Npy(">c8", "()", std::string("\x3F\x80\0\0\x40\0\0\0", 8)));
  CHECK_THAT(RealPart(z), HasValues({1}));
  CHECK_THAT(ImagPart(z), HasValues({2}));
}

TEST_CASE("A file that holds no numbers is refused with the cause", "[files]") {
  CHECK_REFUSED(LoadBytes(Npy("|O", "(1,)", "\x80\4.")), "Load", kBytesUrl,
                "holds pickled objects");
  CHECK_REFUSED(LoadBytes(Deflated("w.npy", Npy("|O", "(1,)", "\x80\4."))),
                "tensor 'w'", "holds pickled objects");
  CHECK_REFUSED(LoadBytes(Npy("<U2", "(0,)", "")), "holds text");
  CHECK_REFUSED(LoadBytes(Npy("<c32", "(0,)", "")),
                "holds complex numbers of extended");
  CHECK_REFUSED(LoadBytes(NpyWithHeader("{'descr': [('x', '<f4')]}", "")),
                "holds records");
  CHECK_REFUSED(LoadBytes(OneTensor("C128", "[0]", "")), "'w'", "C128", "F32");
  CHECK_REFUSED(LoadBytes(Deflated("model/data.pkl", "\x80\2.")),
                "is a PyTorch pickle");
  CHECK_REFUSED(LoadBytes("\x80\4\x95 and so on"), "is a pickle");
  CHECK_REFUSED(LoadBytes("version https://git-lfs.github.com/spec/v1"),
                "Git LFS");
  CHECK_REFUSED(LoadBytes("1.0, 2.0, 3.0\n"),
                "not a .npy, .npz or safetensors");
  CHECK_REFUSED(LoadBytes(""), "is empty");
}

TEST_CASE("Sizes in a header are checked against the file", "[files]") {
  CHECK_REFUSED(LoadBytes(Npy("<f8", "(1000000000000000,)", "")),
                "is truncated", "8000000000000000");
  CHECK_REFUSED(LoadBytes(Npy("<f8", "(4294967296, 4294967296)", "")),
                "overflows");
  CHECK_REFUSED(LoadBytes(Npy("<f8", "(-1,)", "")), "a size from 0");
  CHECK_REFUSED(LoadBytes(std::string("\x93NUMPY\2\0\xff\xff\xff\xff", 12)),
                "the limit is 1000000");
  CHECK_REFUSED(LoadBytes(Bytes({uint64_t{1} << 40}) + "{}"),
                "the limit is 100000000");
  CHECK_REFUSED(LoadBytes(OneTensor("F32", "[1000000000000]", "abcd")), "'w'",
                "needs 4000000000000 bytes");
  CHECK_REFUSED(LoadBytes(OneTensor("F32", "[-1]", "abcd")), "'w'",
                "shape must hold integers");
  CHECK_REFUSED(LoadBytes(OneTensor("F32", "[[1]]", "abcd")), "'w'",
                "shape must hold integers");
  CHECK_REFUSED(LoadBytes(Deflated("w.npy", Npy("|u1", "(4000000000,)", ""),
                                   4'000'000'100)),
                "cannot inflate");
}

TEST_CASE("A safetensors header must account for every byte", "[files]") {
  const std::string a =
      R"("a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]})";
  const auto with = [&](const std::string& other, const std::string& data) {
    return LoadAllBytes(Safetensors("{" + a + "," + other + "}", data));
  };
  CHECK(with(R"("__metadata__":{"shape":"x","dtype":"y"})", "xy").size() == 1);
  CHECK_REFUSED(with(R"("__metadata__":null)", "xyz"), "1 bytes after");
  CHECK_REFUSED(
      with(R"("b":{"dtype":"U8","shape":[2],"data_offsets":[1,3]})", "xyz"),
      "'b'", "[1, 3]");
  CHECK_REFUSED(
      with(R"("a":{"dtype":"U8","shape":[1],"data_offsets":[2,3]})", "xyz"),
      "two tensors named 'a'");
  CHECK_REFUSED(with(R"("b":{"dtype":"U8","data_offsets":[2,3]})", "xyz"),
                "'b'", "needs a dtype, a shape");
  CHECK_REFUSED(with(R"("b":3)", "xy"), "'b'", "needs a dtype");
  CHECK_REFUSED(with("oops", "xy"), "not valid JSON");
}

TEST_CASE("A file cut anywhere is refused as truncated", "[files]") {
  for (const char* url :
       {"mem://cut.npy", "mem://cut.npz", "mem://cut.safetensors"}) {
    Save(url, Vec({1, 2, 3}));
    const std::string whole = ReadFileBytes(url);
    for (size_t size = 1; size < whole.size(); ++size) {
      INFO(url << " cut to " << size);
      CHECK_REFUSED(LoadBytes(whole.substr(0, size)), "is truncated");
    }
  }
}

TEST_CASE("No changed byte of an archive gives wrong values", "[files]") {
  const Tensor x = Vec({1, 2, 3});
  Save("mem://changed.npz", x);
  for (const std::string& whole :
       {ReadFileBytes("mem://changed.npz"),
        Deflated("w.npy", Npy("<f8", "(3,)", Bytes<double>({1, 2, 3})))}) {
    size_t refused = 0;
    for (size_t i = 0; i < whole.size(); ++i) {
      std::string changed = whole;
      changed[i] ^= 0x10;
      Tensor loaded = x;
      try {
        loaded = LoadBytes(changed);
      } catch (const Error&) {
        ++refused;
      }
      CHECK_THAT(loaded, IsCloseTo(x, 0));
    }
    CHECK(refused > whole.size() / 2);
  }
}

TEST_CASE("Damage that no checksum covers is refused", "[files]") {
  std::string renamed = Deflated("w.npy", Npy("|u1", "(1,)", "x"));
  renamed[renamed.rfind("w.npy")] = 'v';
  CHECK_REFUSED(LoadBytes(renamed), "tensor 'v'", "header does not match");

  // A comment whose length is lost still holds the metadata.
  SaveAll("mem://comment.npz", std::pair(Vec({1}), 12));
  std::string bytes = ReadFileBytes("mem://comment.npz");
  WriteFileBytes(kBytesUrl, bytes.replace(bytes.rfind('{') - 2, 2, 2, '\0'));
  std::pair loaded(Vec({0}), 0);
  LoadInto(kBytesUrl, loaded);
  CHECK(loaded.second == 12);
}

TEST_CASE("A name in an archive may hold control characters", "[files]") {
  const std::string name = "a\1é";
  SaveAll("mem://control.npz", std::map{std::pair(name, Vec({7}))});
  CHECK_THAT(Load("mem://control.npz", name), HasValues({7}));
  // Earlier releases wrote version 4.5 twice, and the flag of UTF-8.
  std::string bytes = ReadFileBytes("mem://control.npz");
  bytes.replace(bytes.find("PK\1\2") + 4, 6, Bytes<uint16_t>({45, 45, 0x800}));
  CHECK(LoadAllBytes(bytes).contains(name));
}

// Serves the files of mem://, and counts the bytes that are read.
class CountingFiles final : public FileSystem {
 public:
  static inline size_t bytes_read = 0;
  static inline size_t reads_until_failure = SIZE_MAX;

  std::unique_ptr<ReadableFile> Open(const std::string& url) override {
    return std::make_unique<File>(
        ReadFileBytes("mem" + url.substr(url.find(':'))));
  }

 private:
  class File final : public ReadableFile {
   public:
    explicit File(std::string bytes) : bytes_(std::move(bytes)) {}
    uint64_t size() const override { return bytes_.size(); }
    void Read(uint64_t offset, absl::Span<char> into) const override {
      if (reads_until_failure-- == 0)
        throw Error(ErrorCode::kUnavailable, "the line is down");
      bytes_read += bytes_.copy(into.data(), into.size(), offset);
    }

   private:
    std::string bytes_;
  };
};

TEST_CASE("Loading one tensor leaves the others unread", "[files]") {
  RegisterFileSystem("counted-tensors", std::make_unique<CountingFiles>());
  const std::vector<Tensor> tree = {Zeros({1'000'000}), Vec({1, 2}),
                                    Zeros({1'000'000})};
  for (const auto& [name, most] : {std::pair("://big.safetensors", 600U),
                                   std::pair("://big.npz", 70'000U)}) {
    SaveAll(std::string("mem") + name, tree);
    CountingFiles::bytes_read = 0;
    CHECK_THAT(Load(std::string("counted-tensors") + name, "1"),
               HasValues({1, 2}));
    CHECK(CountingFiles::bytes_read < most);
    RemoveFile(std::string("mem") + name);
  }
}

TEST_CASE("An archive is read in few pieces, and any may fail", "[files]") {
  RegisterFileSystem("failing-tensors", std::make_unique<CountingFiles>());
  std::string noise(100'000, '\0');
  std::ranges::generate(noise, std::minstd_rand());
  WriteFileBytes(kBytesUrl, Deflated("w.npy", Npy("|u1", "(100000,)", noise)));
  const char* url = "failing-tensors://file-testing/bytes";
  CountingFiles::reads_until_failure = SIZE_MAX;
  Load(url);
  const size_t reads = SIZE_MAX - CountingFiles::reads_until_failure;
  CHECK(reads <= 6);
  for (size_t good = 0; good < reads; ++good) {
    CountingFiles::reads_until_failure = good;
    CHECK_REFUSED(Load(url), "the line is down");
  }
}

TEST_CASE("A URL's query is no part of its extension") {
  CHECK_THROWS_WITH(Save("none://host/a.npy?token=s3.cret", Ones({1})),
                    Catch::Matchers::ContainsSubstring("scheme") &&
                        !Catch::Matchers::ContainsSubstring("cret"));
}

}  // namespace
}  // namespace tapeflow::testing::formats_test
