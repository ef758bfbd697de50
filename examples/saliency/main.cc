// Classifies a picture with an ONNX model, and shows which pixels decided that.
// The method is SmoothGrad: the squared gradient of a class's logit by the
// picture, averaged over noisy copies of it.

#include <tapeflow/onnx.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "examples/common/progress_bar.h"
#include "examples/saliency/classifier.h"
#include "examples/saliency/picture.h"

namespace saliency {
namespace {

using tapeflow::Constant;
using tapeflow::DType;
using tapeflow::Tensor;

constexpr int64_t kUsualSide = 224;
constexpr int64_t kShownSide = 448;
constexpr int64_t kShownClasses = 5;
constexpr int64_t kSamplesAtOnce = 4;

struct Options {
  std::string picture;
  std::string model;
  std::string output = "saliency.png";
  int64_t label = -1;  // The likeliest.
  int64_t samples = 32;
  double noise = 0.1;  // Its deviation, where white is 1.
};

// The height and width of the pictures that the model takes.
int64_t SideFor(const tapeflow::OnnxModel& model) {
  if (model.inputs().size() != 1 || model.outputs().empty())
    throw std::runtime_error("the model must take one input, a picture");
  const tapeflow::OnnxSpec& input = model.inputs()[0];
  if (input.shape.size() != 4 || input.shape[2] != input.shape[3]) {
    std::ostringstream message;
    message << "the model must take [batch, 3, side, side], not " << input;
    throw std::runtime_error(message.str());
  }
  return input.shape[2] == tapeflow::kUnknownDim ? kUsualSide : input.shape[2];
}

Tensor Resized(const Tensor& image, int64_t side) {
  return Resize(ExpandDims(image, 0), {side, side}, {.antialias = true})[0];
}

// The square in the middle of a picture, with brightnesses from 0 to 1.
Tensor MiddleOf(Tensor picture) {
  const int64_t side = std::min(picture.shape()[0], picture.shape()[1]);
  for (const int64_t axis : {0, 1}) {
    const int64_t start = (picture.shape()[axis] - side) / 2;
    picture = Slice(picture, axis, start, start + side);
  }
  return Cast(picture, DType::kFloat32) / 255;
}

// Prints the likeliest classes, and gives the first of them.
int64_t PrintClasses(const Tensor& logits, const ClassifierFiles& files) {
  const auto [chances, labels] =
      TopK(Softmax(logits), std::min(kShownClasses, logits.size()));
  for (int64_t i = 0; i < labels.size(); ++i) {
    std::printf("%5.1f%%  %s\n", 100.0 * chances[i].item<float>(),
                files.NameOf(labels[i].item<int64_t>()).c_str());
  }
  return labels[0].item<int64_t>();
}

// The picture, and beside it the saliency in the colours of fire over its
// shade.
Tensor Draw(const Tensor& image, const Tensor& saliency) {
  const Tensor smooth =
      AveragePool2D(Reshape(saliency, {1, saliency.shape()[0], -1, 1}), 3,
                    {.stride = 1, .padding = 1});
  // The hottest hundredth is white, so that a few pixels do not set the scale.
  const Tensor hot =
      Min(TopK(Reshape(smooth, {-1}), smooth.size() / 100 + 1).values);
  const Tensor heat = Resized(smooth[0] / Maximum(hot, 1e-30), kShownSide);
  const Tensor fire = Clamp(3 * heat - Constant<float>({0, 1, 2}), 0, 1);
  const Tensor shown = Resized(image, kShownSide);
  const Tensor shade = 0.3 * Mean(shown, {2}, {.keep_dims = true});
  return Cast(Round(255 * tapeflow::Concat({shown, Maximum(fire, shade)}, 1)),
              DType::kUInt8);
}

bool Run(const Options& options) {
  if (options.model.empty())
    throw std::runtime_error(
        "give --model: an ONNX file, a folder, or a name on huggingface.co");
  const Tensor whole = MiddleOf(ReadPicture(options.picture));
  const ClassifierFiles files(options.model);
  const tapeflow::OnnxModel model = tapeflow::LoadOnnx(files.onnx_path);
  const Tensor image = Resized(whole, SideFor(model));
  const auto classify = [&](const Tensor& x) {
    const Tensor standard =
        (x - Constant(files.mean)) / Constant(files.deviation);
    return Reshape(model(ExpandDims(MoveAxis(standard, -1, 0), 0))[0], {-1});
  };

  const Tensor logits = classify(image);
  if (options.label >= logits.size())
    throw std::runtime_error("--class must be less than " +
                             std::to_string(logits.size()));
  const int64_t likeliest = PrintClasses(logits, files);
  const int64_t label = options.label < 0 ? likeliest : options.label;

  // Vmap gives each copy noise of its own, and runs them as one batch.
  const auto sample = [&](const Tensor& x) {
    const auto logit = [&](const Tensor& noisy) {
      return classify(noisy)[label];
    };
    const Tensor noisy = x + options.noise * tapeflow::RandomNormal(x.shape());
    return Sum(Square(tapeflow::Grad(logit)(noisy)), {2});
  };
  const auto add_samples = tapeflow::Trace([&](const Tensor& copies) {
    return Sum(tapeflow::Vmap(sample)(copies), {0});
  });

  examples::ProgressBar bar(options.samples);
  Tensor total = tapeflow::Zeros({});
  for (int64_t done = 0; done < options.samples;) {
    const int64_t count = std::min(kSamplesAtOnce, options.samples - done);
    total += add_samples(Tile(image, {count, 1, 1, 1}));
    done += count;
    bar.MoveTo(done, "of the gradients");
  }
  WritePng(options.output, Draw(whole, total));
  std::cout << options.output << " shows what made it " << files.NameOf(label)
            << '\n';
  return true;
}

}  // namespace
}  // namespace saliency

int main(int argc, char** argv) {
  saliency::Options options;
  examples::Flags flags("saliency");
  flags.AddOperand("PICTURE", options.picture);
  flags.AddText("--model", "FILE|FOLDER|NAME", options.model);
  flags.AddText("--output", "FILE", options.output);
  flags.AddInteger("--class", 0, options.label);
  flags.AddInteger("--samples", 1, options.samples);
  flags.AddPositive("--noise", options.noise);
  return flags.Run(argc, argv, [&] { return saliency::Run(options); });
}
