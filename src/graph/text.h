// Names and numbers as text. A name that a user gave may hold any bytes. All
// results are valid UTF-8, in which a byte that was not reads \xNN.

#ifndef TAPEFLOW_SRC_GRAPH_TEXT_H_
#define TAPEFLOW_SRC_GRAPH_TEXT_H_

#include <charconv>
#include <iterator>
#include <string>
#include <string_view>

namespace tapeflow::internal {

// One printable line, with the escapes of C for quotes, backslashes and control
// characters.
std::string Printable(std::string_view text);

// A JSON string, with its quotes.
std::string JsonString(std::string_view text);

// A Graphviz string, with its quotes, that draws as `lines`. These must be
// printable, apart from the newlines between them.
std::string DotString(std::string_view lines);

// The shortest text that tells `value` from every other, in any locale.
template <class T>
std::string NumberText(T value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value).ptr};
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_TEXT_H_
