#ifndef TAPEFLOW_EXAMPLES_LORA_WORDS_H_
#define TAPEFLOW_EXAMPLES_LORA_WORDS_H_

#include <cstdint>
#include <string_view>
#include <vector>

namespace lora {

// Takes the first character off `text`. Throws unless that is UTF-8.
char32_t PopCharacter(std::string_view& text);

enum class Pattern : uint8_t {
  // 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
  kGpt2,
  kDigitsThenGpt2,  // Each digit is first set apart.
  kLlama3,
};

inline constexpr const char* kLlama3Regex =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The matches of `pattern`, which no token spans.
std::vector<std::string_view> SplitIntoWords(std::string_view text,
                                             Pattern pattern);

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_WORDS_H_
