#ifndef TAPEFLOW_EXAMPLES_LORA_WORDS_H_
#define TAPEFLOW_EXAMPLES_LORA_WORDS_H_

#include <string_view>
#include <vector>

namespace lora {

// Takes the first character off `text`. Throws unless that is UTF-8.
char32_t PopCharacter(std::string_view& text);

// The matches of GPT-2's pattern, which no token spans:
//
//   's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
//
// With `splits_digits`, each digit is first set apart.
std::vector<std::string_view> SplitIntoWords(std::string_view text,
                                             bool splits_digits);

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_WORDS_H_
