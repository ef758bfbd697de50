#ifndef TAPEFLOW_EXAMPLES_COMMON_HUB_H_
#define TAPEFLOW_EXAMPLES_COMMON_HUB_H_

#include <string>

namespace examples {

// The files of a pretrained model. Those on huggingface.co, or on $HF_ENDPOINT,
// are downloaded when first needed, into tapeflow/models of $XDG_CACHE_HOME or
// ~/.cache. A file there is always whole, and is never fetched again.
class ModelFiles {
 public:
  // Takes a folder, or else a name such as "distilbert/distilgpt2".
  explicit ModelFiles(const std::string& folder_or_name);

  const std::string& folder() const { return folder_; }

  // Whether `file`, such as "onnx/model.onnx", is in the folder already.
  bool Holds(const std::string& file) const;
  // Downloads `file` unless it is there. False if the model has no such file.
  bool TryFetch(const std::string& file) const;
  // The same, but it gives the path, or throws.
  std::string Fetch(const std::string& file) const;

 private:
  std::string name_;
  std::string folder_;
  std::string url_;  // Empty for the user's own folder.
};

}  // namespace examples

#endif  // TAPEFLOW_EXAMPLES_COMMON_HUB_H_
