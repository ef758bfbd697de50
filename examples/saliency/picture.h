// Pictures are uint8 tensors of shape [height, width, 3], in red, green and
// blue.

#ifndef TAPEFLOW_EXAMPLES_SALIENCY_PICTURE_H_
#define TAPEFLOW_EXAMPLES_SALIENCY_PICTURE_H_

#include <tapeflow/core/tensor.h>

#include <string>

namespace saliency {

// Reads a PNG or a JPEG file. What is transparent becomes white, and a JPEG is
// turned upright.
tapeflow::Tensor ReadPicture(const std::string& path);

void WritePng(const std::string& path, const tapeflow::Tensor& picture);

}  // namespace saliency

#endif  // TAPEFLOW_EXAMPLES_SALIENCY_PICTURE_H_
