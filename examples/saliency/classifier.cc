#include "examples/saliency/classifier.h"

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "examples/common/hub.h"

namespace saliency {
namespace {

std::string FolderOf(const std::string& file) {
  if (!std::filesystem::is_regular_file(file))
    throw std::runtime_error("there is no file " + file);
  const auto folder = std::filesystem::absolute(file).parent_path();
  return folder.filename() == "onnx" ? folder.parent_path() : folder;
}

std::string FetchOnnx(const examples::ModelFiles& files,
                      const std::string& model) {
  if (files.Holds("model.onnx")) return files.Fetch("model.onnx");
  for (const char* file : {"onnx/model.onnx", "model.onnx"}) {
    if (files.TryFetch(file)) return files.Fetch(file);
  }
  throw std::runtime_error(model +
                           " has neither onnx/model.onnx nor model.onnx. To "
                           "export a model of timm:\n"
                           "  pip install timm onnx\n"
                           "  python examples/saliency/export_model.py " +
                           model +
                           " exported\n"
                           "and then give --model exported");
}

// Sets `value` if the file is there and has the key.
template <class T>
void ReadSetting(const examples::ModelFiles& files, const std::string& file,
                 const char* key, T& value) {
  if (!files.TryFetch(file)) return;
  try {
    value = nlohmann::json::parse(std::ifstream(files.Fetch(file)))
                .value(key, value);
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error("cannot read " + files.Fetch(file) + ": " +
                             error.what());
  }
}

}  // namespace

ClassifierFiles::ClassifierFiles(const std::string& model) {
  const bool is_file =
      model.ends_with(".onnx") || std::filesystem::is_regular_file(model);
  const examples::ModelFiles files(is_file ? FolderOf(model) : model);
  onnx_path = is_file ? model : FetchOnnx(files, model);
  ReadSetting(files, "config.json", "id2label", names);
  ReadSetting(files, "preprocessor_config.json", "image_mean", mean);
  ReadSetting(files, "preprocessor_config.json", "image_std", deviation);
  if (mean.size() != 3 || deviation.size() != 3)
    throw std::runtime_error(
        "image_mean and image_std must have three numbers each");
}

std::string ClassifierFiles::NameOf(int64_t label) const {
  const std::string number = std::to_string(label);
  return names.contains(number) ? number + " " + names.at(number) : number;
}

}  // namespace saliency
