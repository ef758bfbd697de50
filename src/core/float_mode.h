// The processor's floating-point mode belongs to the caller, who may have
// chosen another rounding, unmasked exceptions, or linked with -ffast-math,
// which flushes subnormal numbers to zero. Kernels need the default: they round
// to an integer by adding a large number, and compute lanes that they discard.

#ifndef TAPEFLOW_SRC_CORE_FLOAT_MODE_H_
#define TAPEFLOW_SRC_CORE_FLOAT_MODE_H_

#include <cstdint>

namespace tapeflow::internal {

// Puts this thread in the default mode for as long as it lives. If the thread
// is so already, that costs one read of a register, where <cfenv> would take
// longer than a small op.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (!IsDefault(callers_)) [[unlikely]]
      callers_ = Exchange(kDefault);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (!IsDefault(callers_)) [[unlikely]]
      Exchange(callers_);
  }

 private:
#if defined(__x86_64__)
  // The low half is MXCSR, and the high half the control word of the x87 unit,
  // which computes in long double. <cfenv> changes the two together.
  static constexpr uint64_t kDefault = uint64_t{0x037f} << 32 | 0x1f80;

  // The lowest six bits only record exceptions.
  static bool IsDefault(uint64_t mode) { return (mode & 0xffc0) == 0x1f80; }

  static uint64_t Read() {
    uint32_t sse;
    asm volatile("stmxcsr %0" : "=m"(sse));
    return sse;
  }

  [[gnu::noinline]] static uint64_t Exchange(uint64_t mode) noexcept {
    uint16_t old_x87;
    asm volatile("fnstcw %0" : "=m"(old_x87));
    const uint64_t old = uint64_t{old_x87} << 32 | Read();
    const auto sse = static_cast<uint32_t>(mode);
    const auto x87 = static_cast<uint16_t>(mode >> 32);
    asm volatile("ldmxcsr %0" : : "m"(sse) : "memory");
    // An exception that is still recorded would trap once it is unmasked.
    if (x87 != old_x87)
      asm volatile("fnclex\n\tfldcw %0" : : "m"(x87) : "memory");
    return old;
  }
#else
  // The mode is the register FPCR of aarch64.
  static constexpr uint64_t kDefault = 0;

  static bool IsDefault(uint64_t mode) { return mode == kDefault; }

  static uint64_t Read() {
    uint64_t mode;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }

  [[gnu::noinline]] static uint64_t Exchange(uint64_t mode) noexcept {
    const uint64_t old = Read();
    asm volatile("msr fpcr, %0" : : "r"(mode) : "memory");
    return old;
  }
#endif

  uint64_t callers_ = Read();
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_FLOAT_MODE_H_
