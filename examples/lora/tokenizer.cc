#include "examples/lora/tokenizer.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <stdexcept>

#include "examples/lora/json_file.h"
#include "examples/lora/words.h"

namespace lora {
namespace {

constexpr int64_t kNoToken = -1;

// The vocabulary spells each byte as one visible character: its own in Latin-1
// if that is visible, and otherwise the next from U+0100 on.
std::map<char32_t, char> ByteOfSpelling() {
  std::map<char32_t, char> bytes;
  char32_t spare = 0x100;
  for (char32_t c = 0; c < 0x100; ++c) {
    const bool is_visible = (c > 0x20 && c < 0x7F) || (c > 0xA0 && c != 0xAD);
    bytes[is_visible ? c : spare++] = static_cast<char>(c);
  }
  return bytes;
}

// Throws for what Tokenizer does not do. Gives whether digits are set apart.
bool CheckAlgorithm(const Json& file) {
  const Json& model = file.at("model");
  Expect(model, "type", "BPE");
  Expect(model, "byte_fallback", false);
  Expect(model, "ignore_merges", false);
  Expect(model, "dropout", 0);
  Expect(model, "unk_token", nullptr);
  Expect(model, "continuing_subword_prefix", "");
  Expect(model, "end_of_word_suffix", "");
  Expect(file, "normalizer", nullptr);
  if (Sets(file, "post_processor")) {
    const Json& last = file["post_processor"];
    const bool adds_nothing =
        last.contains("single") && last["single"].size() == 1;
    if (!adds_nothing) Expect(last, "type", "ByteLevel");
  }
  for (const Json& added : file.at("added_tokens")) {
    for (const char* key : {"single_word", "lstrip", "rstrip"})
      Expect(added, key, false);
  }

  const Json& splitter = file.at("pre_tokenizer");
  if (splitter.is_null())
    throw std::runtime_error("this example needs a ByteLevel pre_tokenizer");
  const Json steps = splitter.value("pretokenizers", Json::array({splitter}));
  for (size_t i = 0; i + 1 < steps.size(); ++i) {
    Expect(steps[i], "type", "Digits");
    Expect(steps[i], "individual_digits", true);
  }
  const Json& bytes = steps.at(steps.size() - 1);
  Expect(bytes, "type", "ByteLevel");
  Expect(bytes, "add_prefix_space", false);
  Expect(bytes, "use_regex", true);
  return steps.size() > 1;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& path) {
  ReadJson(path, [&](const Json& file) {
    splits_digits_ = CheckAlgorithm(file);
    const Json& vocabulary = file["model"].at("vocab");
    const std::map<char32_t, char> byte_of = ByteOfSpelling();
    token_of_byte_.fill(kNoToken);
    for (const auto& [spelling, id] : vocabulary.items()) {
      std::string& bytes = bytes_of_token_[id];
      bool is_bytes = true;
      for (std::string_view rest = spelling; is_bytes && !rest.empty();) {
        const auto byte = byte_of.find(PopCharacter(rest));
        is_bytes = byte != byte_of.end();
        if (is_bytes) bytes += byte->second;
      }
      // An added token is spelled as itself.
      if (!is_bytes) bytes = spelling;
      if (is_bytes && bytes.size() == 1)
        token_of_byte_[static_cast<unsigned char>(bytes[0])] = id;
    }
    int64_t rank = 0;
    for (const Json& merge : file["model"].at("merges")) {
      // Older files have "a b", and newer ones ["a", "b"].
      const std::string both = merge.is_string() ? merge : merge.at(0);
      const std::string left = both.substr(0, both.find(' '));
      const std::string right = merge.is_string()
                                    ? both.substr(left.size() + 1)
                                    : merge.at(1).get<std::string>();
      merges_[{vocabulary.at(left).get<int64_t>(),
               vocabulary.at(right).get<int64_t>()}] = {
          rank++, vocabulary.at(left + right)};
    }
    for (const Json& added : file["added_tokens"]) {
      const int64_t id = added.at("id");
      const std::string content = added.at("content");
      bytes_of_token_[id] = content;
      if (!content.empty())
        added_[added.value("normalized", false) ? 1 : 0][content] = id;
    }
  });
}

std::vector<int64_t> Tokenizer::Encode(std::string_view text) const {
  std::vector<int64_t> tokens;
  EncodeAroundAdded(text, 0, tokens);
  return tokens;
}

std::string_view Tokenizer::Decode(int64_t token) const {
  const auto found = bytes_of_token_.find(token);
  if (found == bytes_of_token_.end()) return {};
  return found->second;
}

// Takes out each added token of this round, the longest where several start.
void Tokenizer::EncodeAroundAdded(std::string_view text, size_t round,
                                  std::vector<int64_t>& tokens) const {
  if (round == added_.size()) {
    for (const std::string_view word : SplitIntoWords(text, splits_digits_))
      EncodeWord(word, tokens);
    return;
  }
  size_t start = 0;
  for (size_t at = 0; at < text.size(); at = std::max(at + 1, start)) {
    const std::pair<const std::string, int64_t>* longest = nullptr;
    // In the order of the map, a token follows those that it starts with.
    for (const auto& added : added_[round]) {
      if (text.substr(at).starts_with(added.first)) longest = &added;
    }
    if (longest == nullptr) continue;
    EncodeAroundAdded(text.substr(start, at - start), round + 1, tokens);
    tokens.push_back(longest->second);
    start = at + longest->first.size();
  }
  EncodeAroundAdded(text.substr(start), round + 1, tokens);
}

// Starts from a token for each byte, and keeps merging the pair of neighbours
// with the lowest rank, the leftmost first.
void Tokenizer::EncodeWord(std::string_view word,
                           std::vector<int64_t>& tokens) const {
  std::map<size_t, int64_t> parts;  // By the byte at which each starts.
  for (size_t i = 0; i < word.size(); ++i) {
    const int64_t token = token_of_byte_[static_cast<unsigned char>(word[i])];
    if (token != kNoToken) parts[i] = token;
  }
  const auto merge_at = [&](auto part) -> const Merge* {
    if (part == parts.end() || std::next(part) == parts.end()) return nullptr;
    const auto found = merges_.find({part->second, std::next(part)->second});
    return found == merges_.end() ? nullptr : &found->second;
  };
  std::set<std::pair<int64_t, size_t>> offers;  // Ranks and places.
  const auto offer = [&](auto part) {
    if (const Merge* merge = merge_at(part))
      offers.emplace(merge->rank, part->first);
  };
  for (auto part = parts.begin(); part != parts.end(); ++part) offer(part);
  while (!offers.empty()) {
    const auto [rank, place] = offers.extract(offers.begin()).value();
    const auto part = parts.find(place);
    const Merge* merge = merge_at(part);
    // One of the two may have been merged since the offer.
    if (merge == nullptr || merge->rank != rank) continue;
    part->second = merge->token;
    parts.erase(std::next(part));
    offer(part);
    if (part != parts.begin()) offer(std::prev(part));
  }
  for (const auto& [place, token] : parts) tokens.push_back(token);
}

}  // namespace lora
