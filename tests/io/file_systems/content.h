#ifndef TAPEFLOW_TESTS_IO_FILE_SYSTEMS_CONTENT_H_
#define TAPEFLOW_TESTS_IO_FILE_SYSTEMS_CONTENT_H_

#include <cstdint>
#include <string>

namespace tapeflow::testing {

// Letters with no period, so that those of a wrong offset or seed differ.
inline std::string Content(size_t size, uint32_t seed = 1) {
  std::string letters(size, '\0');
  for (char& letter : letters) {
    seed = seed * 1664525 + 1013904223;
    letter = static_cast<char>('a' + (seed >> 28));
  }
  return letters;
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_IO_FILE_SYSTEMS_CONTENT_H_
