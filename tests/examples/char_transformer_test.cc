// The parts of examples/char_transformer.

#include <exception>
#include <fstream>
#include <string>

#include "examples/char_transformer/corpus.h"
#include "examples/char_transformer/model.h"
#include "tests/support/catch.h"
#include "tests/support/scratch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::char_transformer_test {
namespace {

using char_transformer::ReadCorpus;

std::string ComplaintAbout(const std::string& path) {
  try {
    ReadCorpus(path, 2);
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

TEST_CASE("A corpus needs a file with enough text", "[examples]") {
  const Scratch scratch;
  const std::string file = scratch.file();
  CHECK(ComplaintAbout(file).starts_with("cannot open"));
  CHECK(ComplaintAbout(scratch.folder()).ends_with("name a text file"));
  std::ofstream(file).close();
  CHECK(ComplaintAbout(file).starts_with(file + " is empty"));
  std::ofstream(file) << std::string(18, 'b') << '\xff';
  CHECK(ComplaintAbout(file).ends_with("at least 20 bytes"));
  std::ofstream(file, std::ios::app) << 'a';
  const char_transformer::Corpus corpus = ReadCorpus(file, 2);
  CHECK(corpus.alphabet == std::string{'b', '\xff', 'a'});
  CHECK(corpus.training.size() == 18);
  CHECK_THAT(corpus.held_out, HasValues({1, 2}));
}

TEST_CASE("The transformer cannot see the token that it predicts",
          "[examples]") {
  const char_transformer::Transformer model(3);
  const auto logits = [&](int64_t middle) {
    return Unstack(
        model(Constant<int64_t>({0, middle, 2}), nn::Phase::kEvaluation));
  };
  CHECK_THAT(logits(0)[0], IsCloseTo(logits(1)[0], 0));
  CHECK_THAT(logits(0)[2], !IsCloseTo(logits(1)[2], 1e-4));
}

}  // namespace
}  // namespace tapeflow::testing::char_transformer_test
