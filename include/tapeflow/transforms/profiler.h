#ifndef TAPEFLOW_TRANSFORMS_PROFILER_H_
#define TAPEFLOW_TRANSFORMS_PROFILER_H_

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

namespace tapeflow {
namespace internal {
struct Recording;
}  // namespace internal

// For example Profiler profiler({.max_events = 0}), for the sums alone.
struct ProfilerOptions {
  // The Chrome trace keeps this many calls. The sums by op count them all.
  int64_t max_events = 1'000'000;
};

// The sums over all calls of one op.
struct OpProfile {
  std::string name;
  int64_t calls = 0;
  // Without and with the ops that it ran, as Scan runs those of its body.
  double self_seconds = 0;
  double total_seconds = 0;
  // Of the outputs that it wrote: over all calls, and the most in one.
  int64_t bytes = 0;
  int64_t max_bytes = 0;
};

// Records each op that runs, eager or traced and on any thread, from its
// construction until Stop. Only one can be recording at a time.
class Profiler {
 public:
  // Starts recording. Throws if another profiler is.
  explicit Profiler(ProfilerOptions options = {});
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  // Ends the recording, as the destructor does. The results stay readable.
  void Stop();

  // The op with the most time of its own comes first.
  std::vector<OpProfile> ops() const;

  // A timeline in Chrome's JSON trace format, which Perfetto opens.
  std::string ToChromeTrace() const;
  // Writes that to a path or a URL, as Save does.
  void SaveChromeTrace(const std::string& path) const;

 private:
  std::unique_ptr<internal::Recording> recording_;
};

// Prints ops() as a table.
std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_PROFILER_H_
