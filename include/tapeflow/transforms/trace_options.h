#ifndef TAPEFLOW_TRANSFORMS_TRACE_OPTIONS_H_
#define TAPEFLOW_TRANSFORMS_TRACE_OPTIONS_H_

#include <functional>
#include <string>

namespace tapeflow {

// For example Trace(f, {.compare_with_eager = true}).
struct TraceOptions {
  // What runs the graphs: "compiler", "reference" (op by op), or a name given
  // to RegisterEngine.
  std::string engine = "compiler";
  // Whether the compiler fuses ops, and the fewest that it takes as a cluster.
  bool fuse = true;
  int min_cluster_size = 2;
  // Runs the function eagerly beside each call, and throws if an output or a
  // variable differs. This finds a changed capture at the first call after.
  bool compare_with_eager = false;
  // How many graphs are kept. The one used least recently goes first.
  int cache_size = 32;
  // Told once if the function keeps retracing. By default it prints to stderr.
  std::function<void(const std::string& warning)> on_warning = nullptr;
  // Traces again, without compiling, at a graph's calls 2, 4, 8 and so on, and
  // throws if a captured C++ value has changed. Those calls are slower and
  // allocate, which a real-time loop may not allow.
  bool recheck = true;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_TRACE_OPTIONS_H_
