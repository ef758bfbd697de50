// Keeps a name that a user gave as text, whatever bytes it holds. All results
// are valid UTF-8, in which a byte that was not reads \xNN.

#ifndef TAPEFLOW_SRC_GRAPH_ESCAPE_H_
#define TAPEFLOW_SRC_GRAPH_ESCAPE_H_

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

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_ESCAPE_H_
