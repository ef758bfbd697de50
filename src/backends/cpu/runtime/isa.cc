#include "src/backends/cpu/runtime/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <atomic>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "src/backends/cpu/simd/kernel_table.h"
#include "src/core/fork.h"
#include "tapeflow/base/error.h"

namespace tapeflow::internal::cpu {

// simd/table.cc, as built for each set in simd/meson.build.
namespace sse2 {
void FillKernelTable(KernelTable& table);
}
namespace avx2 {
void FillKernelTable(KernelTable& table);
}
namespace avx512 {
void FillKernelTable(KernelTable& table);
}
namespace neon {
void FillKernelTable(KernelTable& table);
}

namespace {

struct Isa {
  const char* name;
  const KernelTable& (*table)(const char* name);
};

#if defined(__x86_64__)
// Not every compiler's __builtin_cpu_supports knows these two.
[[maybe_unused]] bool HasFloat16Conversions() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __get_cpuid(1, &a, &b, &c, &d) != 0 && (c & bit_F16C) != 0;
}

// AVX512-BF16 has twice the rate of float32 arithmetic on AMD's Zen 4 and 5,
// but half of it on Intel's recent servers.
bool HasFastBFloat16Products() {
  unsigned a = 0, b = 0, c = 0, d = 0;
  return __builtin_cpu_is("amd") &&
         __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 &&
         (a & bit_AVX512BF16) != 0;
}
#else
bool HasFastBFloat16Products() { return false; }
#endif

// Filling a table runs that set's instructions, so it waits until it is wanted.
template <void (*Fill)(KernelTable&)>
const KernelTable& TableOf(const char* name) {
  return Singleton([name] {
    KernelTable table;
    table.isa = name;
    Fill(table);
    if (!HasFastBFloat16Products()) table.gemm.pairs = nullptr;
    return table;
  });
}

std::vector<Isa> DetectIsas() {
#if defined(__aarch64__)
  return {{"neon", TableOf<neon::FillKernelTable>}};
#else
  std::vector<Isa> isas = {{"sse2", TableOf<sse2::FillKernelTable>}};
#if defined(__ELF__) && !defined(TAPEFLOW_NO_WIDE_VECTORS)
  // These also check that the operating system saves the wider registers.
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !HasFloat16Conversions()) {
    return isas;
  }
  isas.push_back({"avx2", TableOf<avx2::FillKernelTable>});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
      __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    isas.push_back({"avx512", TableOf<avx512::FillKernelTable>});
  }
#endif
  return isas;
#endif
}

const KernelTable& FindTable(std::string_view asker, std::string_view name) {
  std::string available;
  for (const Isa& isa : DetectIsas()) {
    if (name == isa.name) return isa.table(isa.name);
    if (!available.empty()) available += ", ";
    available += isa.name;
  }
  throw Error(ErrorCode::kInvalidArgument,
              std::string(asker) + ": got \"" + std::string(name) +
                  "\"; the instruction sets available here are " + available);
}

}  // namespace

constinit std::atomic<const KernelTable*> active_kernels = nullptr;

std::vector<std::string> SupportedIsas() {
  std::vector<std::string> names;
  for (const Isa& isa : DetectIsas()) names.emplace_back(isa.name);
  return names;
}

void UseIsa(std::string_view name) {
  active_kernels.store(&FindTable("UseIsa", name), std::memory_order_release);
}

const KernelTable& ActivateDefaultKernels() {
  const char* name = std::getenv("TAPEFLOW_ISA");
  if (name == nullptr || *name == '\0') name = DetectIsas().back().name;
  const KernelTable& table = FindTable("TAPEFLOW_ISA", name);
  // A choice that another thread made meanwhile stands.
  const KernelTable* earlier = nullptr;
  return active_kernels.compare_exchange_strong(earlier, &table) ? table
                                                                 : *earlier;
}

}  // namespace tapeflow::internal::cpu
