#ifndef TAPEFLOW_COMPILER_EXPORT_C_H_
#define TAPEFLOW_COMPILER_EXPORT_C_H_

#include <string>

#include "tapeflow/graph/traced_graph.h"

namespace tapeflow {

// How ExportC names and describes the function.
struct ExportOptions {
  // Of the C function. Every other name in the file starts with it.
  std::string name = "model";
  // Any text, for the comment at the top of the file.
  std::string description = {};
};

// A traced function as one C99 file that needs only libm and never allocates.
// The comment at its top says how to call it. Captured variables are exported
// with the values that they have now. Throws an Error that names each op that
// cannot be exported.
std::string ExportC(const TracedGraph& graph,
                    const ExportOptions& options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_COMPILER_EXPORT_C_H_
