#ifndef TAPEFLOW_EXAMPLES_LORA_TOKENIZER_H_
#define TAPEFLOW_EXAMPLES_LORA_TOKENIZER_H_

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "examples/lora/words.h"

namespace lora {

// GPT-2's byte-level BPE, which SmolLM2, Llama 3 and others also use.
class Tokenizer {
 public:
  // Reads a tokenizer.json. Throws if that describes any other algorithm.
  explicit Tokenizer(const std::string& path);

  // Starts with any tokens that the model expects before a text. Throws unless
  // `text` is UTF-8.
  std::vector<int64_t> Encode(std::string_view text) const;
  // The bytes of a token, which may be only part of a character.
  std::string_view Decode(int64_t token) const;

 private:
  struct Merge {
    int64_t rank;  // The lowest goes first.
    int64_t token;
  };

  void EncodeAroundAdded(std::string_view text, size_t round,
                         std::vector<int64_t>& tokens) const;
  void EncodeWord(std::string_view word, std::vector<int64_t>& tokens) const;

  std::map<int64_t, std::string> bytes_of_token_;
  std::array<int64_t, 256> token_of_byte_ = {};
  std::map<std::pair<int64_t, int64_t>, Merge> merges_;
  // Tokens such as <|endoftext|> are found before all else, in two rounds:
  // those that the file calls normalized come second.
  std::array<std::map<std::string, int64_t>, 2> added_;
  // The tokens that a word takes whole, whatever the merges would make of it.
  std::map<std::string, int64_t, std::less<>> token_of_word_;
  std::vector<int64_t> first_tokens_;
  Pattern pattern_ = Pattern::kGpt2;
};

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_TOKENIZER_H_
