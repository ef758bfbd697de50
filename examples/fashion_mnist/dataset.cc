#include "examples/fashion_mnist/dataset.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "examples/fashion_mnist/idx.h"

namespace fashion_mnist {
namespace {

namespace fs = std::filesystem;

fs::path FindFile(const fs::path& directory, const std::string& name) {
  for (const char* suffix : {".gz", ""}) {
    fs::path path = directory / (name + suffix);
    if (fs::exists(path)) return path;
  }
  throw std::runtime_error(
      "found neither " + name + ".gz nor " + name + " in " +
      directory.string() +
      "; install Debian's dataset-fashion-mnist, or give the directory of the "
      "four Fashion-MNIST files with --data DIR");
}

std::string ShapeText(const std::vector<int64_t>& shape) {
  std::string text = "[";
  for (const int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(size);
  }
  return text + "]";
}

}  // namespace

Split ReadSplit(const fs::path& directory, const std::string& name) {
  const fs::path image_path = FindFile(directory, name + "-images-idx3-ubyte");
  const fs::path label_path = FindFile(directory, name + "-labels-idx1-ubyte");

  IdxArray images = ReadIdx(image_path);
  if (images.shape.size() != 3 || images.shape[0] == 0 ||
      images.shape[1] != kImageSide || images.shape[2] != kImageSide) {
    throw std::runtime_error(image_path.string() + ": has shape " +
                             ShapeText(images.shape) +
                             "; expected one or more images of 28 by 28");
  }

  const IdxArray labels = ReadIdx(label_path);
  if (labels.shape != std::vector{images.shape[0]}) {
    throw std::runtime_error(label_path.string() + ": has shape " +
                             ShapeText(labels.shape) + "; expected " +
                             ShapeText({images.shape[0]}) +
                             ", a label for each image");
  }
  if (const int largest = std::ranges::max(labels.values);
      largest >= kClasses) {
    throw std::runtime_error(label_path.string() + ": has the label " +
                             std::to_string(largest) + "; expected 0 to 9");
  }
  return {.pixels = std::move(images.values),
          .labels = {labels.values.begin(), labels.values.end()}};
}

}  // namespace fashion_mnist
