// For libFuzzer: any bytes must load or give an Error. They are tried as one
// file, and then, cut at each "|||", as an index and its shards "1", "2" and so
// on.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
#include "src/io/tensors/tensor_formats.h"

namespace tapeflow::internal {
namespace {

class FuzzedFile final : public ReadableFile {
 public:
  explicit FuzzedFile(std::string_view bytes) : bytes_(bytes) {}

  uint64_t size() const override { return bytes_.size(); }
  void Read(uint64_t offset, absl::Span<char> into) const override {
    if (offset > size() || into.size() > size() - offset) std::abort();
    bytes_.copy(into.data(), into.size(), offset);
  }

 private:
  std::string_view bytes_;
};

bool Loads(std::string_view bytes) {
  const FuzzedFile file(bytes);
  try {
    const Listing listing = ListTensors(file, FileStart(file));
    for (const auto& [name, open] : listing.tensors) {
      const DType stored = open().encoding->dtype;
      ReadElements(open(), ComputedDTypeOf(stored));
      if (ComputedDTypeOf(stored) == DType::kFloat32)
        ReadElements(open(), DType::kFloat16);
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

// The files are in memory, so no name in an index can reach the disk.
bool LoadsAsShards(const std::string& bytes) {
  const std::vector<std::string> files = absl::StrSplit(bytes, "|||");
  for (size_t i = 0; i < files.size(); ++i)
    WriteFileBytes(Text("mem://fuzz/", i), files[i]);
  bool loads = true;
  try {
    LoadAll("mem://fuzz/0", {.keep_dtype = true});
  } catch (const Error&) {
    loads = false;
  }
  for (size_t i = 0; i < files.size(); ++i) RemoveFile(Text("mem://fuzz/", i));
  return loads;
}

}  // namespace
}  // namespace tapeflow::internal

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tapeflow::internal::Loads({reinterpret_cast<const char*>(data), size});
  tapeflow::internal::LoadsAsShards({data, data + size});
  return 0;
}
