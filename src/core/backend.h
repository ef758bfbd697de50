// A back end is one processor and its memory, such as the CPU or a GPU. It
// knows nothing of placement or transforms: MakeBackendDevice adds those.
//
// Its tensors are called buffers. A buffer is a Tensor whose handle is of the
// back end's own class, and whose elements only that back end can reach. The
// buffers of the CPU are the tensors of the host.

#ifndef TAPEFLOW_SRC_CORE_BACKEND_H_
#define TAPEFLOW_SRC_CORE_BACKEND_H_

#include <cstdint>
#include <memory>

#include "src/core/op.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

class Executable;
struct CompilerTarget;
struct Graph;

// How a compiled graph will be called.
enum class GraphUse : uint8_t {
  kFunction,
  kScanStep,  // Many times in a row, by the back end's own loop for Scan.
};

// Any thread may call any member. A back end lasts as long as the process.
//
// All its work goes into one stream: a member may return before its work is
// done, but that work is ordered after all that was asked for earlier. Only
// CopyOut and Synchronize must wait.
class Backend {
 public:
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  // A dense buffer with unset elements. `who` is named if memory runs out.
  virtual Tensor Allocate(const char* who, const TensorType& type) = 0;
  // Fills a dense buffer from row-major elements in the host's memory, which
  // the caller may reuse as soon as this returns.
  virtual void CopyIn(const void* source, const Tensor& buffer) = 0;
  // Writes the elements of any buffer to the host's memory, in row-major order.
  virtual void CopyOut(const Tensor& buffer, void* destination) = 0;
  // A dense copy here of a buffer of `source`, made with no stop on the way.
  // It is undefined if there is no such route, but there always is one from
  // this back end itself, and from any back end to the CPU.
  virtual Tensor CopyFrom(const char* who, Backend& source,
                          const Tensor& buffer) = 0;

  // Waits until the stream is empty.
  virtual void Synchronize() = 0;

  // Checks and runs one op on buffers, or on variables that hold them. It may
  // write a result over a donated input that nothing else shares, once the op
  // has passed all its checks.
  virtual void Execute(const OpCall& call) = 0;

  // What the compiler needs to know in order to optimise for this back end.
  virtual const CompilerTarget& target() const = 0;
  // Makes something that runs on buffers out of a graph that the compiler has
  // optimised. The constants that the graph captures are on the host.
  virtual std::unique_ptr<const Executable> Load(Graph optimized,
                                                 GraphUse use) = 0;

 protected:
  constexpr Backend() = default;
  ~Backend() = default;
};

// The values of a buffer of `from` as a buffer of `to`. Within one back end
// that is the same buffer, and without a direct route they go through the host.
Tensor CopyBetween(const char* who, Backend& from, const Tensor& buffer,
                   Backend& to);

// Executes an op, and lets the profiler time it if that is recording.
void ExecuteProfiled(Backend& backend, const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_BACKEND_H_
