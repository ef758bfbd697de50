// Writes a profiler's timeline to a path or a URL.

#include <string>

#include "src/io/file_systems/file_system.h"
#include "tapeflow/transforms/profiler.h"

namespace tapeflow {

void Profiler::SaveChromeTrace(const std::string& path) const {
  const std::string json = ToChromeTrace();
  internal::NamingFile("SaveChromeTrace", path, [&] {
    internal::WriteFile(path, [&](FileWriter& file) { file.Append(json); });
  });
}

}  // namespace tapeflow
