#include "examples/saliency/picture.h"

#include <png.h>
#include <tapeflow/ops/creation.h>
#include <tapeflow/ops/rearrange.h>

#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string_view>
#include <vector>

// This needs <cstdio> before it.
#include <jpeglib.h>
// And this needs that.
#include <jerror.h>

namespace saliency {
namespace {

constexpr int64_t kMaxPixels = int64_t{1} << 27;
constexpr const char* kTooLarge = "it has more than 2^27 pixels";

struct Pixels {
  // False if they would be too many.
  bool Resize(int64_t new_height, int64_t new_width) {
    height = new_height;
    width = new_width;
    if (height * width > kMaxPixels) return false;
    bytes.resize(height * width * 3);
    return true;
  }

  int64_t height = 0;
  int64_t width = 0;
  std::vector<uint8_t> bytes;
};

// Each decoder gives what went wrong, or nothing.
std::string DecodePng(const std::string& file, Pixels& pixels) {
  png_image png = {};
  png.version = PNG_IMAGE_VERSION;
  if (png_image_begin_read_from_memory(&png, file.data(), file.size()) == 0)
    return png.message;
  if (!pixels.Resize(png.height, png.width)) {
    png_image_free(&png);
    return kTooLarge;
  }
  png.format = PNG_FORMAT_RGB;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  const png_color white = {255, 255, 255};
  const int is_done =
      png_image_finish_read(&png, &white, pixels.bytes.data(), 0, nullptr);
  return is_done != 0 ? "" : png.message;
}

struct JpegReader {
  ~JpegReader() { jpeg_destroy_decompress(&jpeg); }

  jpeg_decompress_struct jpeg;
  jpeg_error_mgr errors;
  std::jmp_buf on_error;
};

// libjpeg is C, so an exception may not pass through it.
// NOLINTBEGIN(modernize-avoid-setjmp-longjmp)
std::string DecodeJpeg(const std::string& file, JpegReader& reader,
                       Pixels& pixels) {
  jpeg_decompress_struct& jpeg = reader.jpeg;
  jpeg.err = jpeg_std_error(&reader.errors);
  jpeg.client_data = &reader;
  reader.errors.error_exit = [](j_common_ptr failed) {
    std::longjmp(static_cast<JpegReader*>(failed->client_data)->on_error, 1);
  };
  // A file that is cut short draws only a warning, whose level is negative.
  reader.errors.emit_message = [](j_common_ptr warned, int level) {
    if (level < 0 && warned->err->msg_code == JWRN_JPEG_EOF)
      warned->err->error_exit(warned);
  };
  if (setjmp(reader.on_error) != 0) {
    char message[JMSG_LENGTH_MAX];
    reader.errors.format_message(reinterpret_cast<j_common_ptr>(&reader.jpeg),
                                 message);
    return message;
  }
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()),
               file.size());
  jpeg_read_header(&jpeg, TRUE);
  if (!pixels.Resize(jpeg.image_height, jpeg.image_width)) return kTooLarge;
  jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = &pixels.bytes[jpeg.output_scanline * pixels.width * 3];
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  return "";
}
// NOLINTEND(modernize-avoid-setjmp-longjmp)

// A camera stores the rows of its sensor, and says how it was held by a number
// from 1 to 8 in the JPEG's EXIF segment.
tapeflow::Tensor Upright(tapeflow::Tensor picture, std::string_view jpeg) {
  using namespace std::string_view_literals;
  const size_t start = jpeg.find("Exif\0\0"sv);
  if (start == std::string_view::npos) return picture;
  const std::string_view exif =
      jpeg.substr(start, static_cast<uint8_t>(jpeg[start - 2]) * 256 +
                             static_cast<uint8_t>(jpeg[start - 1]));
  // The entry's tag, type and count, in the segment's order of bytes.
  const std::string_view entry = exif.starts_with("Exif\0\0II"sv)
                                     ? "\x12\1\3\0\1\0\0\0"sv
                                     : "\1\x12\0\3\0\0\0\1\0"sv;
  const size_t place = exif.substr(0, exif.size() - 1).find(entry);
  if (place == std::string_view::npos) return picture;
  const int number = static_cast<uint8_t>(exif[place + entry.size()]);
  if (number < 1 || number > 8) return picture;
  if (number > 4) picture = SwapAxes(picture, 0, 1);
  if (number % 4 == 2 || number % 4 == 3) picture = Flip(picture, {1});
  return number % 4 == 3 || number % 4 == 0 ? Flip(picture, {0}) : picture;
}

}  // namespace

tapeflow::Tensor ReadPicture(const std::string& path) {
  std::ifstream in(path, std::ios::binary);
  if (!in || std::filesystem::is_directory(path))
    throw std::runtime_error("cannot open the picture " + path);
  const std::string file(std::istreambuf_iterator<char>(in), {});
  Pixels pixels;
  JpegReader reader = {};
  std::string fault = "it is neither PNG nor JPEG";
  if (file.starts_with("\x89PNG")) fault = DecodePng(file, pixels);
  const bool is_jpeg = file.starts_with("\xff\xd8");
  if (is_jpeg) fault = DecodeJpeg(file, reader, pixels);
  if (!fault.empty())
    throw std::runtime_error("cannot read " + path + ": " + fault);
  const tapeflow::Tensor picture =
      tapeflow::Constant(pixels.bytes, {pixels.height, pixels.width, 3});
  return is_jpeg ? Upright(picture, file) : picture;
}

void WritePng(const std::string& path, const tapeflow::Tensor& picture) {
  png_image png = {};
  png.version = PNG_IMAGE_VERSION;
  png.format = PNG_FORMAT_RGB;
  png.height = static_cast<png_uint_32>(picture.shape()[0]);
  png.width = static_cast<png_uint_32>(picture.shape()[1]);
  const std::vector<uint8_t> bytes = picture.ToVector<uint8_t>();
  if (png_image_write_to_file(&png, path.c_str(), 0, bytes.data(), 0,
                              nullptr) == 0)
    throw std::runtime_error("cannot write " + path + ": " + png.message);
}

}  // namespace saliency
