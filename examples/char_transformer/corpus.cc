#include "examples/char_transformer/corpus.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <vector>

namespace char_transformer {
namespace {

std::string ReadFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw std::runtime_error("cannot open " + path + ": " +
                             std::strerror(errno));
  if (std::filesystem::is_directory(path))
    throw std::runtime_error(path + " is a directory; name a text file");
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

Corpus ReadCorpus(const std::string& path, int64_t window) {
  const std::string text = ReadFile(path);
  const int64_t size = std::ssize(text);
  if (size < 10 * window) {
    throw std::runtime_error(
        path +
        (text.empty() ? " is empty"
                      : " has only " + std::to_string(size) + " bytes") +
        "; training needs a text of at least " + std::to_string(10 * window) +
        " bytes");
  }

  std::string alphabet;
  std::array<int32_t, 256> token_of = {};
  token_of.fill(-1);
  std::vector<int32_t> tokens;
  tokens.reserve(text.size());
  for (const char byte : text) {
    int32_t& token = token_of[static_cast<unsigned char>(byte)];
    if (token < 0) {
      token = static_cast<int32_t>(alphabet.size());
      alphabet += byte;
    }
    tokens.push_back(token);
  }
  const tapeflow::Tensor all = tapeflow::Constant(tokens);
  const int64_t cut = size - size / 10;
  return {alphabet, Slice(all, 0, 0, cut), Slice(all, 0, cut, size)};
}

}  // namespace char_transformer
