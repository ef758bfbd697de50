#ifndef TAPEFLOW_EXAMPLES_CHAR_TRANSFORMER_CORPUS_H_
#define TAPEFLOW_EXAMPLES_CHAR_TRANSFORMER_CORPUS_H_

#include <tapeflow/tapeflow.h>

#include <cstdint>
#include <string>

namespace char_transformer {

// A text as int32 tokens, one for each byte.
struct Corpus {
  std::string alphabet;  // The bytes that occur. A token is a place in it.
  tapeflow::Tensor training;
  tapeflow::Tensor held_out;  // The last tenth.
};

// Throws unless the file can be read, and each part has `window` tokens.
Corpus ReadCorpus(const std::string& path, int64_t window);

}  // namespace char_transformer

#endif  // TAPEFLOW_EXAMPLES_CHAR_TRANSFORMER_CORPUS_H_
