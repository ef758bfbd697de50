#include "src/core/origin.h"

#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "src/core/fork.h"

namespace tapeflow::internal {
namespace {

constinit thread_local const SharedOrigin* scoped_origin = nullptr;

// What a program prints, or "" if it cannot be run.
std::string OutputOf(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return "";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null",
                                   O_WRONLY, 0);
  pid_t child = 0;
  const bool started = posix_spawnp(&child, arguments[0], &actions, nullptr,
                                    arguments.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  std::array<char, 4096> buffer;
  for (ssize_t count = 0;
       (count = read(ends[0], buffer.data(), buffer.size())) > 0;)
    output.append(buffer.data(), count);
  close(ends[0]);
  if (started) waitpid(child, nullptr, 0);
  return output;
}

// An address as its program or shared library knows it.
struct Place {
  uintptr_t address;
  std::string file = {};
};

Place PlaceOf(const void* return_address) {
  // One less, to be inside the call and not after it.
  Place place = {reinterpret_cast<uintptr_t>(return_address) - 1};
  dl_iterate_phdr(
      [](dl_phdr_info* module, size_t, void* data) {
        auto& sought = *static_cast<Place*>(data);
        for (int i = 0; i < module->dlpi_phnum; ++i) {
          const auto& segment = module->dlpi_phdr[i];
          if (segment.p_type != PT_LOAD ||
              sought.address - module->dlpi_addr - segment.p_vaddr >=
                  segment.p_memsz)
            continue;
          sought.address -= module->dlpi_addr;
          sought.file = *module->dlpi_name != '\0'
                            ? module->dlpi_name
                            : absl::StrCat("/proc/", getpid(), "/exe");
          return 1;
        }
        return 0;
      },
      &place);
  return place;
}

// The lines that have debug information at an address, through inlined calls.
const std::vector<std::string>& LinesAt(void* address) {
  static constinit Mutex mutex;
  auto& known =
      Singleton([] { return std::map<void*, std::vector<std::string>>(); });
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = known.try_emplace(address);
  const Place place = PlaceOf(address);
  if (!is_new || place.file.empty() ||
      place.file.find("/libc.so") != std::string::npos)
    return entry->second;
  std::istringstream output(
      OutputOf({"addr2line", "--inlines", "--exe", place.file,
                absl::StrCat(absl::Hex(place.address))}));
  for (std::string line; std::getline(output, line);) {
    line = line.substr(0, line.find(" (discriminator"));
    if (std::strtol(line.c_str() + (line.rfind(':') + 1), nullptr, 10) > 0)
      entry->second.push_back(line);
  }
  return entry->second;
}

}  // namespace

SharedOrigin CurrentOrigin() {
  if (scoped_origin != nullptr) return *scoped_origin;
  constexpr int kMaxDepth = 96;
  std::vector<void*> stack(kMaxDepth);
  stack.resize(backtrace(stack.data(), kMaxDepth));
  stack.shrink_to_fit();
  return std::make_shared<const Origin>(Origin{std::move(stack)});
}

SharedOrigin DerivativeOrigin(const char* op) {
  SharedOrigin origin = CurrentOrigin();
  if (origin->differentiated != nullptr) return origin;
  return std::make_shared<const Origin>(Origin{origin->stack, op});
}

ScopedOrigin::ScopedOrigin(const SharedOrigin& origin)
    : enclosing_(scoped_origin) {
  if (origin != nullptr) scoped_origin = &origin;
}

ScopedOrigin::~ScopedOrigin() { scoped_origin = enclosing_; }

std::string SourceLine(const Origin& origin) {
  std::vector<std::string> libraries = {
      "include/tapeflow/", "/include/c++/", "/absl/",
      "/Eigen/src/",       "libsanitizer/", "compiler-rt/"};
  for (void* address : origin.stack) {
    for (const std::string& line : LinesAt(address)) {
      // The stack starts in this file, which shows where the rest of ours are.
      if (const size_t root = line.find("src/core/origin.cc:");
          root != std::string::npos) {
        libraries.push_back(line.substr(0, root) + "src/");
        libraries.push_back(line.substr(0, root) + "gradients/");
      }
      bool in_library = false;
      for (const std::string& library : libraries)
        in_library |= line.find(library) != std::string::npos;
      if (!in_library) return line;
    }
  }
  return "";
}

}  // namespace tapeflow::internal
