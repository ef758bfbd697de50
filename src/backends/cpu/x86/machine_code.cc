#include "src/backends/cpu/x86/machine_code.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/x86/encoder.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/hash_map.h"

namespace tapeflow::internal::x86 {
namespace {

size_t RoundedUp(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// Pages that are written first, and only then made executable.
class CodePages {
 public:
  explicit CodePages(size_t bytes)
      : bytes_(RoundedUp(bytes, getpagesize())),
        data_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (data_ == MAP_FAILED)
      throw Error(ErrorCode::kResourceExhausted,
                  "Trace: out of memory for machine code");
  }
  CodePages(const CodePages&) = delete;
  CodePages& operator=(const CodePages&) = delete;
  ~CodePages() { munmap(data_, bytes_); }

  char* data() const { return static_cast<char*>(data_); }

  // Keeps the first `bytes`. Gives false if the system will not run them.
  bool Seal(size_t bytes) {
    bytes = RoundedUp(bytes, getpagesize());
    if (bytes < bytes_ && munmap(data() + bytes, bytes_ - bytes) == 0)
      bytes_ = bytes;
    return mprotect(data_, bytes_, PROT_READ | PROT_EXEC) == 0;
  }

 private:
  size_t bytes_;
  void* data_;
};

bool IsSwitchedOn(const char* variable, bool by_default) {
  const char* text = std::getenv(variable);
  const std::string_view value = text == nullptr ? "" : text;
  if (value.empty()) return by_default;
  if (value != "0" && value != "1")
    Fail(variable, "must be 0 or 1, got \"", value, "\"");
  return value == "1";
}

// Everything that the code for a job depends on.
std::string KeyOf(const Job& job) {
  std::string key;
  const auto add = [&](const auto&... parts) {
    (key.append(reinterpret_cast<const char*>(&parts), sizeof(parts)), ...);
  };
  const loops::Nest& nest = *job.nest;
  add(job.tile_loop, job.speculates, nest.depth());
  for (const int64_t extent : nest.extents) add(extent);
  for (const loops::Instruction& each : nest.body) {
    add(each.opcode, each.dtype, each.operands, each.bits,
        reinterpret_cast<uintptr_t>(each.op));
    if (each.access < 0) continue;
    const loops::Access& access = nest.accesses[each.access];
    add(access.buffer, access.offset, access.strides,
        access.bounds[nest.vector_loop()]);
  }
  return key;
}

// Such as tapeflow_311x311_Sub_Square_Add_Sqrt.
std::string NameOf(const loops::Nest& nest) {
  constexpr size_t kMaxOps = 8;
  std::vector<std::string_view> ops;
  for (const loops::Instruction& each : nest.body) {
    if (each.op != nullptr && ops.size() < kMaxOps &&
        std::ranges::count(ops, each.op->name) == 0)
      ops.emplace_back(each.op->name);
  }
  std::string name = "tapeflow_" + absl::StrJoin(nest.extents, "x");
  for (const std::string_view op : ops) name += "_" + std::string(op);
  return name;
}

// perf looks for the names of generated code in this file.
void AppendToPerfMap(const std::string& lines) {
  const std::string path = absl::StrCat("/tmp/perf-", getpid(), ".map");
  const int file =
      open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
           S_IRUSR | S_IWUSR);
  const bool is_written =
      file >= 0 && write(file, lines.data(), lines.size()) == std::ssize(lines);
  if (file >= 0) close(file);
  if (!is_written)
    FailWith(ErrorCode::kFailedPrecondition, "TAPEFLOW_PERF_MAP",
             "cannot write to ", path);
}

}  // namespace

int64_t VectorBytes() {
  const std::string_view isa = cpu::Kernels().isa;
  const int64_t bytes = isa == "avx512" ? 64 : isa == "avx2" ? 32 : 0;
  const bool is_allowed = Singleton([] {
    return IsSwitchedOn("TAPEFLOW_MACHINE_CODE", true) && CodePages(1).Seal(1);
  });
  return is_allowed ? bytes : 0;
}

MachineCode CompileNests(absl::Span<const Job> jobs) {
  constexpr size_t kAlignment = 64;
  MachineCode code = {nullptr, std::vector<NestFunction>(jobs.size())};
  const int64_t vector_bytes = VectorBytes();
  // For each job, the first that is like it.
  std::vector<size_t> originals(jobs.size(), jobs.size());
  FlatMap<std::string, size_t> seen;
  std::vector<std::pair<size_t, Routine>> routines;
  size_t bytes = 0;
  for (size_t i = 0; vector_bytes > 0 && i < jobs.size(); ++i) {
    if (!CanCompile(*jobs[i].nest, vector_bytes)) continue;
    // The nests of scalar code are long, and no two are alike.
    originals[i] = jobs[i].is_from_scalars
                       ? i
                       : seen.FindOrAdd(KeyOf(jobs[i]), [&] { return i; });
    if (originals[i] != i) continue;
    routines.emplace_back(
        i,
        MakeRoutine(jobs[i], vector_bytes == 64 ? Isa::kAvx512 : Isa::kAvx2));
    bytes += RoundedUp(MaxEncodedBytes(routines.back().second), kAlignment);
  }
  if (routines.empty()) return code;

  const auto pages = std::make_shared<CodePages>(bytes);
  const bool names_for_perf = IsSwitchedOn("TAPEFLOW_PERF_MAP", false);
  std::string names;
  bytes = 0;
  for (const auto& [i, routine] : routines) {
    const Encoded encoded = Encode(routine, pages->data() + bytes);
    char* const entry = pages->data() + bytes + encoded.entry;
    code.functions[i] = {reinterpret_cast<decltype(NestFunction::run)>(entry),
                         encoded.frame_bytes};
    bytes += RoundedUp(encoded.end, kAlignment);
    if (names_for_perf)
      absl::StrAppend(&names, absl::Hex(entry), " ",
                      absl::Hex(encoded.end - encoded.entry), " ",
                      NameOf(*jobs[i].nest), "\n");
  }
  if (!pages->Seal(bytes))
    return {nullptr, std::vector<NestFunction>(jobs.size())};
  if (!names.empty()) AppendToPerfMap(names);
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (originals[i] < i) code.functions[i] = code.functions[originals[i]];
  }
  code.memory = pages;
  return code;
}

}  // namespace tapeflow::internal::x86
