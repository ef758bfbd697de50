// The parts of examples/lora, on tiny random models. tests/models compares real
// ones with PyTorch.

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "examples/common/hub.h"
#include "examples/lora/steps.h"
#include "examples/lora/tokenizer.h"
#include "examples/lora/words.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::lora_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using lora::Pattern;
using Shapes = std::map<std::string, std::vector<int64_t>>;
using Tokens = std::vector<int64_t>;
using Words = std::vector<std::string_view>;

constexpr const char* kGpt2 = R"({"model_type": "gpt2", "vocab_size": 11,
  "n_positions": 9, "n_layer": 1, "n_embd": 8, "n_head": 2, "n_inner": 6)";
constexpr const char* kLlama = R"({"model_type": "llama", "vocab_size": 11,
  "max_position_embeddings": 9, "num_hidden_layers": 1, "hidden_size": 8,
  "intermediate_size": 6, "num_attention_heads": 4, "num_key_value_heads": 2,
  "torch_dtype": "bfloat16", "eos_token_id": [2, 3])";

Shapes Gpt2Shapes() {
  Shapes shapes = {{"h.0.attn.c_attn.weight", {8, 24}},
                   {"h.0.attn.c_proj.weight", {8, 8}},
                   {"h.0.mlp.c_fc.weight", {8, 6}},
                   {"h.0.mlp.c_proj.weight", {6, 8}},
                   {"h.0.ln_1.weight", {8}},
                   {"h.0.ln_2.weight", {8}},
                   {"ln_f.weight", {8}}};
  for (const auto& [name, shape] : Shapes(shapes))
    shapes[name.substr(0, name.rfind('.')) + ".bias"] = {shape.back()};
  shapes.insert({{"wte.weight", {11, 8}}, {"wpe.weight", {9, 8}}});
  return shapes;
}

Shapes LlamaShapes() {
  const std::string block = "model.layers.0.";
  return {{"model.embed_tokens.weight", {11, 8}},
          {block + "input_layernorm.weight", {8}},
          {block + "self_attn.q_proj.weight", {8, 8}},
          {block + "self_attn.k_proj.weight", {4, 8}},
          {block + "self_attn.v_proj.weight", {4, 8}},
          {block + "self_attn.o_proj.weight", {8, 8}},
          {block + "post_attention_layernorm.weight", {8}},
          {block + "mlp.gate_proj.weight", {6, 8}},
          {block + "mlp.up_proj.weight", {6, 8}},
          {block + "mlp.down_proj.weight", {8, 6}},
          {"model.norm.weight", {8}},
          {"lm_head.weight", {11, 8}}};
}

// `settings` lacks its closing brace, so that a test can add to it.
lora::Config ConfigOf(const std::string& settings) {
  const Scratch scratch;
  WriteFileBytes(scratch.file(), settings + "}");
  return lora::ReadConfig(scratch.file());
}

lora::Tokenizer TokenizerWith(const std::string& changes = "") {
  const Scratch scratch;
  // Of two settings with one name, the later counts.
  WriteFileBytes(scratch.file(), R"({
    "added_tokens": [{"id": 8, "content": "<a"}, {"id": 9, "content": "<a>"}],
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"merges": ["b b", ["a", "b"], "\u0120 ab"],
              "vocab": {"a": 0, "b": 1, "\u0120": 2, "bb": 3, "ab": 4, "\u0120ab": 5}})" +
                                     changes + "}");
  return lora::Tokenizer(scratch.file());
}

TEST_CASE("Words are those of GPT-2's pattern", "[examples]") {
  CHECK(lora::SplitIntoWords("I'll  pay 12½€\n\nfor naïve 猫!  ",
                             Pattern::kGpt2) ==
        Words{"I", "'ll", " ", " pay", " 12½", "€", "\n", "\n", "for", " naïve",
              " 猫", "!", "  "});
  CHECK(lora::SplitIntoWords("a  12", Pattern::kDigitsThenGpt2) ==
        Words{"a", "  ", "1", "2"});
  for (const char* bad : {"\x80", "a\xC3", "\xC0\xAF", "\xED\xA0\x80",
                          "\xF4\x90\x80\x80", "\xFF"})
    CHECK_THROWS_WITH(lora::SplitIntoWords(bad, Pattern::kGpt2),
                      ContainsSubstring("UTF-8"));
}

TEST_CASE("Words are those of Llama 3's pattern", "[examples]") {
  CHECK(lora::SplitIntoWords("I'LLgo  (on 12345!\n\n \n\tx\ny-z  ",
                             Pattern::kLlama3) ==
        Words{"I", "'LL", "go", " ", " (", "on", " ", "123", "45", "!\n\n",
              " \n", "\tx", "\n", "y", "-z", "  "});
}

TEST_CASE("The tokenizer merges by rank, and refuses other kinds",
          "[examples]") {
  const lora::Tokenizer tokenizer = TokenizerWith();
  CHECK(tokenizer.Encode("abbb ab<a><ab") == Tokens{0, 3, 1, 5, 9, 8, 1});
  CHECK(tokenizer.Encode("").empty());
  CHECK(TokenizerWith(R"(,
    "model": {"ignore_merges": true, "merges": [], "vocab": {"a": 0, "aa": 1}},
    "post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<a>"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"<a>": {"ids": [9]}}})")
            .Encode("aa<aaaa") == Tokens{9, 1, 8, 0, 0, 0});
  CHECK(std::string(tokenizer.Decode(5)) == " ab");
  CHECK_THROWS_WITH(TokenizerWith(R"(, "normalizer": {"type": "NFC"})"),
                    ContainsSubstring("normalizer"));
  CHECK_THROWS_WITH(
      TokenizerWith(R"(, "pre_tokenizer": {"type": "Metaspace"})"),
      ContainsSubstring("Metaspace"));
}

TEST_CASE("A config that the example cannot honour is refused", "[examples]") {
  const std::string llama = kLlama;
  CHECK(ConfigOf(llama).end_tokens == Tokens{2, 3});
  CHECK(ConfigOf(llama).dtype == DType::kBFloat16);
  const std::map<std::string, std::string> settings = {
      {"model_type", R"("mistral")"},   {"rope_scaling", R"({"type": "yarn"})"},
      {"num_hidden_layers", "1000000"}, {"head_dim", "3"},
      {"partial_rotary_factor", "0.5"}, {"hidden_act", R"("relu")"},
      {"attention_bias", "true"},       {"num_attention_heads", "0"},
      {"hidden_size", "1e30"}};
  for (const auto& [name, value] : settings) {
    CHECK_THROWS_WITH(
        ConfigOf(absl::StrCat(llama, ", \"", name, "\": ", value)),
        ContainsSubstring(name));
  }
}

TEST_CASE("Llama 3's scaling slows the slow pairs", "[examples]") {
  // The frequencies 1, 1/4 and 1/16 make 6, 1.5 and 0.375 turns in 12 pi.
  const lora::Config config = ConfigOf(absl::StrCat(kLlama, R"(,
    "head_dim": 6, "rope_theta": 64,
    "rope_scaling": {"rope_type": "llama3", "factor": 4, "low_freq_factor": 1,
      "high_freq_factor": 2, "original_max_position_embeddings": 37.69911184})"));
  CHECK_THAT(Constant(config.rotary_frequencies),
             HasValues({1, (1.0 / 4 + 1.0 / 16) / 2, 1.0 / 64}, 1e-8));
}

TEST_CASE("A model learns, saves its adapter and decodes", "[examples]") {
  const bool is_gpt2 = GENERATE(true, false);
  const Scratch scratch;
  SetSeed(1);
  std::map<std::string, Tensor> weights;
  for (const auto& [name, shape] : is_gpt2 ? Gpt2Shapes() : LlamaShapes())
    weights[name] = 0.5 * RandomNormal(shape);
  SaveAll(scratch.folder() + "/model.safetensors", weights);
  lora::Config config = ConfigOf(is_gpt2 ? kGpt2 : kLlama);
  const auto model = lora::LoadModel(config, scratch.folder());
  ++config.hidden_width;
  CHECK_REFUSED(lora::LoadModel(config, scratch.folder()), "mlp");

  const lora::Adapter adapter = model->NewAdapter(2);
  const Tensor tokens = RandomInteger(0, 11, {1, 8});
  const auto train = Trace(lora::TrainingStep(*model, adapter, 0.02));
  const auto first = train(tokens).item<float>();
  for (int i = 0; i < 20; ++i) train(tokens);
  CHECK(train(tokens).item<float>() < first - 0.05);

  const Tensor logits = model->Logits(adapter, tokens)[0];
  lora::SaveAdapter(scratch.folder(), adapter);
  const lora::Adapter loaded = model->NewAdapter(2);
  lora::LoadAdapter(scratch.folder(), loaded);
  CHECK_THROWS_WITH(lora::LoadAdapter(scratch.folder(), model->NewAdapter(3)),
                    ContainsSubstring("rank"));
  const lora::Step eager = lora::DecodingStep(*model, loaded, 8);
  const auto decode = Trace(eager);
  CHECK_THAT(eager(Slice(tokens, 1, 0, 3)), IsCloseTo(logits[2], 1e-4, 1e-4));
  for (int i = 3; i < 8; ++i)
    CHECK_THAT(decode(Slice(tokens, 1, i, i + 1)),
               IsCloseTo(logits[i], 1e-4, 1e-4));
  CHECK_THROWS_AS(decode(Slice(tokens, 1, 0, 1)), Error);
}

// Sets a variable of the environment while it lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

TEST_CASE("A model's shards are fetched once, into the cache", "[examples]") {
  const Scratch scratch;
  const std::string served = scratch.folder() + "/hub/org/name/resolve/main/";
  std::filesystem::create_directories(served);
  const Setting endpoint("HF_ENDPOINT", "file://" + scratch.folder() + "/hub");
  const Setting cache("XDG_CACHE_HOME", scratch.folder());
  const examples::ModelFiles files("org/name");
  CHECK_THROWS_WITH(lora::FetchCheckpoint(files), ContainsSubstring("neither"));
  CHECK_THROWS_WITH(files.Fetch("config.json"),
                    ContainsSubstring("has no config.json"));
  for (const char* name : {"../nothing", "/no/where", "org/..", "org--name"})
    CHECK_THROWS_WITH(examples::ModelFiles(name), ContainsSubstring("neither"));

  WriteFileBytes(served + "model.safetensors.index.json",
                 R"({"weight_map": {"w": "part"}})");
  WriteFileBytes(served + "part", "weights");
  const std::string folder = lora::FetchCheckpoint(files);
  CHECK(folder == scratch.folder() + "/tapeflow/models/org--name");
  for (const char* file : {"../org--name/part", "/part", "%2e%2e/part", ""})
    CHECK_THROWS_WITH(files.Fetch(file), ContainsSubstring("will not"));
  CHECK(!examples::ModelFiles("org").Holds("name/part"));
  std::filesystem::remove_all(served);
  CHECK(lora::FetchCheckpoint(files) == folder);
  CHECK(ReadFileBytes(folder + "/part") == "weights");

  const Setting broken("HF_ENDPOINT", "nowhere://");
  CHECK_THROWS_WITH(examples::ModelFiles("org/name").Fetch("config.json"),
                    ContainsSubstring("offline"));
}

}  // namespace
}  // namespace tapeflow::testing::lora_test
