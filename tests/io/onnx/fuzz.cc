// For libFuzzer: any bytes must load as a model or give an Error.

#include <cstddef>
#include <cstdint>
#include <string>

#include "tapeflow/onnx.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string path = "mem://fuzz/model.onnx";
  tapeflow::WriteFileBytes("mem://fuzz/data", std::string(256, '\1'));
  tapeflow::WriteFileBytes(path, {reinterpret_cast<const char*>(data), size});
  try {
    tapeflow::LoadOnnx(path);
  } catch (const tapeflow::Error&) {
    return 0;
  }
  return 0;
}
