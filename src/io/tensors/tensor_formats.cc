#include "src/io/tensors/tensor_formats.h"

#include <algorithm>
#include <memory>
#include <string_view>

#include "src/io/tensors/zip_archive.h"

namespace tapeflow::internal {
namespace {

[[noreturn]] void FailUnknown(std::string_view start) {
  if (start.empty()) FailMalformed("it is empty");
  // A pickle starts with its protocol, and PyTorch's with a number of its own.
  if (start.starts_with("\x80\x02\x8a\x0a\x6c\xfc")) {
    RefuseTensors("it is a PyTorch pickle; save it as safetensors");
  }
  if (start.size() <= 8)
    FailMalformed("it is truncated: it has only ", start.size(), " bytes");
  if (start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    RefuseTensors("it is a pickle; save it as .npz or safetensors");
  }
  RefuseTensors(
      start.starts_with("version https://git-lfs")
          ? "it is a Git LFS pointer; fetch the file with git lfs pull"
          : "it is not a .npy, .npz or safetensors file");
}

}  // namespace

std::string FileStart(const ReadableFile& file) {
  return ReadString(file, 0, std::min<uint64_t>(file.size(), 32));
}

Listing ListTensors(const ReadableFile& file, std::string_view start) {
  if (start.starts_with(kNpyMagic)) {
    return {.tensors = {{kLoneName, [&file] {
                           return OpenNpy(std::make_unique<FileRange>(file, 0));
                         }}}};
  }
  if (StartsSafetensors(start)) return ListSafetensors(file);
  if (StartsZip(start)) return ListNpz(file);
  FailUnknown(start);
}

}  // namespace tapeflow::internal
