#ifndef TAPEFLOW_EXAMPLES_SALIENCY_CLASSIFIER_H_
#define TAPEFLOW_EXAMPLES_SALIENCY_CLASSIFIER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace saliency {

// The files of a classifier of pictures, laid out as on huggingface.co. Without
// config.json and preprocessor_config.json it has ImageNet's usual settings.
struct ClassifierFiles {
  // Takes an ONNX file, a folder, or a model's name on huggingface.co.
  explicit ClassifierFiles(const std::string& model);

  // Such as "281 tabby", or only the number.
  std::string NameOf(int64_t label) const;

  std::string onnx_path;
  // The model takes (brightness - mean) / deviation, for a brightness of 0
  // to 1.
  std::vector<float> mean = {0.485F, 0.456F, 0.406F};
  std::vector<float> deviation = {0.229F, 0.224F, 0.225F};
  std::map<std::string, std::string> names;  // By number.
};

}  // namespace saliency

#endif  // TAPEFLOW_EXAMPLES_SALIENCY_CLASSIFIER_H_
