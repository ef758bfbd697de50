#include "examples/lora/tokenizer.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <stdexcept>

#include "examples/lora/json_file.h"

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

// Throws for what Tokenizer does not do.
void CheckAlgorithm(const Json& file) {
  const Json& model = file.at("model");
  Expect(model, "type", "BPE");
  Expect(model, "byte_fallback", false);
  Expect(model, "dropout", 0);
  Expect(model, "unk_token", nullptr);
  Expect(model, "continuing_subword_prefix", "");
  Expect(model, "end_of_word_suffix", "");
  Expect(file, "normalizer", nullptr);
  for (const Json& added : file.at("added_tokens")) {
    for (const char* key : {"single_word", "lstrip", "rstrip"})
      Expect(added, key, false);
  }
}

// A stage of the tokenizer is null, one step, or a list of them under `key`.
Json StepsOf(const Json& stage, const char* key) {
  if (stage.is_null()) return Json::array();
  return stage.value(key, Json::array({stage}));
}

Pattern ReadPattern(const Json& file) {
  const Json steps = StepsOf(file.at("pre_tokenizer"), "pretokenizers");
  if (steps.empty() || steps.size() > 2)
    throw std::runtime_error(
        "this example needs a ByteLevel pre_tokenizer, after at most one "
        "other");
  const bool has_regex = steps[0].value("type", "") == "Split";
  Expect(steps.back(), "type", "ByteLevel");
  Expect(steps.back(), "add_prefix_space", false);
  Expect(steps.back(), "use_regex", !has_regex);
  if (has_regex) {
    Expect(steps[0], "pattern", {{"Regex", kLlama3Regex}});
    Expect(steps[0], "behavior", "Isolated");
    Expect(steps[0], "invert", false);
    return Pattern::kLlama3;
  }
  if (steps.size() == 1) return Pattern::kGpt2;
  Expect(steps[0], "type", "Digits");
  Expect(steps[0], "individual_digits", true);
  return Pattern::kDigitsThenGpt2;
}

// Those that go before every text, as Llama 3's <|begin_of_text|> does.
std::vector<int64_t> ReadFirstTokens(const Json& file) {
  std::vector<int64_t> tokens;
  for (const Json& step :
       StepsOf(file.value("post_processor", Json()), "processors")) {
    if (step.value("type", "") == "ByteLevel") continue;
    Expect(step, "type", "TemplateProcessing");
    const Json& parts = step.at("single");
    if (!parts.at(parts.size() - 1).contains("Sequence"))
      throw std::runtime_error("this example adds no token after a text");
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      const std::string name = parts[i].at("SpecialToken").at("id");
      for (const Json& id : step.at("special_tokens").at(name).at("ids"))
        tokens.push_back(id);
    }
  }
  return tokens;
}

}  // namespace

Tokenizer::Tokenizer(const std::string& path) {
  ReadJson(path, [&](const Json& file) {
    CheckAlgorithm(file);
    pattern_ = ReadPattern(file);
    first_tokens_ = ReadFirstTokens(file);
    const bool takes_words = file["model"].value("ignore_merges", false);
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
      if (is_bytes && takes_words) token_of_word_[bytes] = id;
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
  std::vector<int64_t> tokens = first_tokens_;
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
    for (const std::string_view word : SplitIntoWords(text, pattern_))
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
  if (const auto whole = token_of_word_.find(word);
      whole != token_of_word_.end()) {
    tokens.push_back(whole->second);
    return;
  }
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
