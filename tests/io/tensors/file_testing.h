// Files built byte by byte, to test the readers apart from the writers.

#ifndef TAPEFLOW_TESTS_IO_TENSORS_FILE_TESTING_H_
#define TAPEFLOW_TESTS_IO_TENSORS_FILE_TESTING_H_

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <string>

#include "tapeflow/io/file_system.h"
#include "tapeflow/io/tensor_file.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing {

template <class T>
std::string Bytes(std::initializer_list<T> values) {
  std::string bytes(values.size() * sizeof(T), '\0');
  std::memcpy(bytes.data(), values.begin(), bytes.size());
  return bytes;
}

inline std::string NpyWithHeader(const std::string& header,
                                 const std::string& data) {
  return std::string("\x93NUMPY\1\0", 8) +
         Bytes({static_cast<uint16_t>(header.size())}) + header + data;
}

inline std::string Npy(const std::string& descr, const std::string& shape,
                       const std::string& data) {
  return NpyWithHeader("{'descr': '" + descr +
                           "', 'fortran_order': False, 'shape': " + shape +
                           ", }\n",
                       data);
}

inline std::string Safetensors(const std::string& header,
                               const std::string& data) {
  return Bytes<uint64_t>({header.size()}) + header + data;
}

inline constexpr const char* kBytesUrl = "mem://file-testing/bytes";

inline std::map<std::string, Tensor> LoadAllBytes(const std::string& bytes) {
  WriteFileBytes(kBytesUrl, bytes);
  return LoadAll(kBytesUrl);
}

inline Tensor LoadBytes(const std::string& bytes) {
  WriteFileBytes(kBytesUrl, bytes);
  return Load(kBytesUrl);
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_IO_TENSORS_FILE_TESTING_H_
