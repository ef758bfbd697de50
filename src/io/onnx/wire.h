// Small aids for reading messages with protozero.

#ifndef TAPEFLOW_SRC_IO_ONNX_WIRE_H_
#define TAPEFLOW_SRC_IO_ONNX_WIRE_H_

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <utility>

namespace tapeflow::internal::onnx {

using Message = protozero::pbf_reader;

// The cases of a switch on Message::tag_and_type(). A field with another wire
// type than its number should have is skipped, as protobuf skips it.
constexpr uint32_t VarintField(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}
constexpr uint32_t Fixed32Field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::fixed32);
}
constexpr uint32_t Fixed64Field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::fixed64);
}
// A string, a message, or a packed list of numbers.
constexpr uint32_t BytesField(uint32_t number) {
  return protozero::tag_and_type(number,
                                 protozero::pbf_wire_type::length_delimited);
}

inline std::string_view BytesOf(Message& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

// The two strings of a StringStringEntryProto.
inline std::pair<std::string_view, std::string_view> KeyAndValueOf(
    Message entry) {
  std::string_view key, value;
  while (entry.next()) {
    if (entry.tag_and_type() == BytesField(1)) {
      key = BytesOf(entry);
    } else if (entry.tag_and_type() == BytesField(2)) {
      value = BytesOf(entry);
    } else {
      entry.skip();
    }
  }
  return {key, value};
}

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_WIRE_H_
