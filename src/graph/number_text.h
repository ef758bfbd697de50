#ifndef TAPEFLOW_SRC_GRAPH_NUMBER_TEXT_H_
#define TAPEFLOW_SRC_GRAPH_NUMBER_TEXT_H_

#include <charconv>
#include <iterator>
#include <string>

namespace tapeflow::internal {

// The shortest text that tells `value` from every other, in any locale.
template <class T>
std::string NumberText(T value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value).ptr};
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_NUMBER_TEXT_H_
