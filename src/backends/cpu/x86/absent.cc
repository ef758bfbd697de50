// What a build without the code generator has in its place.

#include "src/backends/cpu/x86/machine_code.h"

namespace tapeflow::internal::x86 {

int64_t VectorBytes() { return 0; }

MachineCode CompileNests(absl::Span<const Job> jobs) {
  return {nullptr, std::vector<NestFunction>(jobs.size())};
}

}  // namespace tapeflow::internal::x86
