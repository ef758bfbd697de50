// What is particular to the x86-64 back end. Where there is none, the same
// programs test the interpreter.

#include "src/backends/cpu/x86/machine_code.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <limits>
#include <string>

#include "src/backends/cpu/runtime/isa.h"
#include "src/ops/math/elementwise_def.h"
#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/child_process.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::machine_code_test {
namespace {

std::string ContentsOf(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

bool AreIdentical(T a, T b) {
  if (a.dtype() == DType::kBool) return All(a == b).item<bool>();
  return All((a == b && SignBit(a) == SignBit(b)) || (IsNan(a) && IsNan(b)))
      .item<bool>();
}

TEST_CASE("Each elementwise op gives the same bits when it is fused",
          "[compiler]") {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  const Tensor specials = Vec({0, -0.0, 1, -1, 0.5, 2, 3, -88, 100, -745, 710,
                               1e-40, 1e-310, 1e30, kInf, -kInf, std::nan("")});
  const CpuSettingsGuard guard;
  internal::cpu::UseIsa(GENERATE(from_range(internal::cpu::SupportedIsas())));
  const DType dtype = GENERATE(DType::kFloat32, DType::kFloat64);
  const Tensor all = Cast(Concat({specials, 3 * Normal({20})}), dtype);
  for (const internal::ElementwiseDef& op : internal::kElementwiseDefs) {
    if (op.signature.domain == internal::formula::Domain::kBool) continue;
    // The second operand of the last two is an order of derivative.
    const bool takes_order =
        &op == &internal::DefOf<internal::formula::Polygamma>() ||
        &op == &internal::DefOf<internal::formula::Sinc>();
    const auto f = [&](In x) {
      const internal::InputList inputs = internal::Borrow(x);
      return internal::Apply(op,
                             absl::MakeConstSpan(inputs).first(op.num_inputs));
    };
    const auto traced = Trace(f, {.min_cluster_size = 1});
    for (const int64_t size : {int64_t{2}, all.size()}) {
      CAPTURE(internal::cpu::Kernels().isa, op.name, dtype, size);
      const Tensor a = Slice(all, 0, all.size() - size, all.size());
      const Tensors x = {a, takes_order ? OnesLike(a) : ExpandDims(a, 1),
                         Flip(a)};
      CHECK(AreIdentical(traced(x), f(x)));
    }
  }
  for (const double exponent :
       {-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 1.5}) {
    const auto f = [&](T x) { return -Pow(x, exponent); };
    CHECK(AreIdentical(Trace(f)(all), f(all)));
  }
}

TEST_CASE("A kernel may need more registers than there are", "[compiler]") {
  const int64_t columns = GENERATE(9, 75);
  const bool calls = GENERATE(false, true);
  CAPTURE(columns, calls);
  // Each array has a stride of its own, each value is read again at the end,
  // and each has a sum along either axis.
  const auto f = [&](In x) {
    Tensors values;
    Tensor last = Slice(x[0], 1, 0, columns);
    for (const Tensor& each : x) {
      last = Slice(each, 1, 0, columns) * Tanh(last) + 0.5;
      values.push_back(calls && values.size() % 8 == 0 ? Sin(last) : last);
    }
    Tensors results;
    for (const Tensor& value : values) {
      last = Fma(last, 0.25, value) - Square(Tanh(value));
      results.push_back(Sum(last, {static_cast<int64_t>(results.size() % 2)}));
    }
    return results;
  };
  Tensors x;
  for (int64_t i = 0; i < 40; ++i) x.push_back(Normal({70, columns + i}));
  CHECK(CountOf(Compiled(f, x), "Fused") <= 2);
}

Tensor Smooth(T x) {
  return Tanh(Roll(x, 1, 1) + Pad(Slice(x, 0, 1, 9), {{1, 0}, {0, 0}}));
}

TEST_CASE("No memory is both writable and executable", "[compiler]") {
  const auto f = Trace(Smooth);
  const Tensor x = Normal({9, 21});
  ExpectClose({f(x)}, {Smooth(x)}, 0);
  CHECK(ContentsOf("/proc/self/maps").find(" rwx") == std::string::npos);
}

TEST_CASE("The interpreter runs where executable memory is refused",
          "[compiler][fork]") {
  const Tensor x = Normal({9, 21});
  CHECK(TrueInChild([&] {
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    const sock_fprog filter = {std::size(rules), rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0 &&
           AreIdentical(Trace(Smooth)(x), Smooth(x));
  }));
}

TEST_CASE("perf is given the names of kernels on request", "[compiler][fork]") {
  const Tensor x = Normal({9, 21});
  CHECK(TrueInChild([&] {
    const std::string path = "/tmp/perf-" + std::to_string(getpid()) + ".map";
    std::remove(path.c_str());
    Trace(Smooth)(x);
    const bool was_silent = ContentsOf(path).empty();
    setenv("TAPEFLOW_PERF_MAP", "1", 1);
    Trace(Smooth)(x);
    const bool is_named =
        ContentsOf(path).find("_Add_Tanh\n") != std::string::npos;
    std::remove(path.c_str());
    return was_silent && is_named == (internal::x86::VectorBytes() > 0);
  }));
}

}  // namespace
}  // namespace tapeflow::testing::machine_code_test
