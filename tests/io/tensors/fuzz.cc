// For libFuzzer: any bytes must load or give an Error.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>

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
    const Listing listing = ListTensors(file);
    for (const auto& [name, open] : listing.tensors) ReadElements(open());
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace
}  // namespace tapeflow::internal

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tapeflow::internal::Loads({reinterpret_cast<const char*>(data), size});
  return 0;
}
