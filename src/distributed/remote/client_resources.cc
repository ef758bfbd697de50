#include "src/distributed/remote/client_resources.h"

#include <algorithm>
#include <utility>

#include "src/compiler/compiler.h"
#include "src/core/cancellation.h"
#include "src/core/device.h"
#include "src/core/host.h"
#include "src/graph/subgraph.h"
#include "src/io/functions/function_file.h"

namespace tapeflow::internal::remote {
namespace {

// A body counts at each use, since the compiler may inline it there.
constexpr int64_t kMaxGraphSize = int64_t{1} << 20;
// What the memory limit is charged for each unit of that size.
constexpr int64_t kBytesPerGraphUnit = 1024;

// A broadcast or an empty tensor takes no memory, but a kernel may still loop
// over its axes or size a buffer by them.
void CheckExtent(const TensorType& type, int64_t limit) {
  auto bytes = static_cast<double>(SizeOf(type.dtype));
  for (const int64_t dim : type.shape)
    bytes *= static_cast<double>(std::max<int64_t>(dim, 1));
  if (bytes <= static_cast<double>(limit)) return;
  FailWith(ErrorCode::kResourceExhausted, "Worker", "a ", type,
           " tensor is past the memory limit of ", limit, " bytes");
}

// Adds the number of nodes and values to `size`.
void MeasureGraph(const Graph& graph, int64_t memory_limit, int64_t& size) {
  size += 1 + std::ssize(graph.nodes) + std::ssize(graph.values);
  if (size > kMaxGraphSize) {
    FailWith(ErrorCode::kResourceExhausted, "Worker", "a function has over ",
             kMaxGraphSize, " ops and values");
  }
  for (const Graph::Value& value : graph.values)
    CheckExtent(value.type, memory_limit);
  for (const Graph::Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      const auto* function =
          std::get_if<std::shared_ptr<const internal::Function>>(&attribute);
      if (function == nullptr) continue;
      if (const auto* body = dynamic_cast<const Subgraph*>(function->get()))
        MeasureGraph(body->graph(), memory_limit, size);
    }
  }
}

// Sets `size` as MeasureGraph does.
Graph AdmittedGraph(std::string_view bytes, int64_t memory_limit,
                    int64_t& size) {
  DecodedFunction decoded;
  try {
    decoded = DecodeFunction(bytes);
  } catch (const Error& error) {
    FailWith(error.code() == ErrorCode::kDataLoss ? ErrorCode::kInvalidArgument
                                                  : error.code(),
             "the worker refused a function", error.what());
  }
  if (!decoded.variables.empty())
    Fail("Worker", "a function must get its variables as arguments");
  size = 0;
  MeasureGraph(decoded.graph, memory_limit, size);
  return std::move(decoded.graph);
}

void CheckLength(const char* what, size_t needed, size_t got) {
  if (needed != got)
    Fail("Worker", "the request needs ", needed, " ", what, ", got ", got);
}

}  // namespace

struct ClientResources::Function {
  // The graphs are not in the pool, which the memory limit applies to. This
  // buffer, which is never written, is charged to the pool in their place.
  Tensor charge;
  Graph as_traced;
  std::unique_ptr<const Executable> compiled;
};

void ClientResources::Release(const std::vector<Id>& ids) {
  const std::lock_guard lock(mutex_);
  for (const Id id : ids) {
    tensors_.erase(id);
    functions_.erase(id);
  }
}

void ClientResources::Store(const Request& request) {
  CheckLength("results", request.arguments.size(), request.results.size());
  std::vector<Tensor> tensors = ArgumentsOf(request);
  for (Tensor& tensor : tensors) {
    if (tensor.handle().assignable())
      Fail("Worker", "got a variable where it needs a value");
    if (request.verb == Verb::kNewVariable)
      tensor = HostDevice().NewVariable(tensor);
  }
  Keep(request.results, std::move(tensors));
}

Tensor ClientResources::Read(const Request& request) const {
  Tensor tensor = Find(request.subject);
  if (tensor.handle().assignable())
    Fail("Worker", "got a variable where it needs a value");
  if (std::cmp_greater(tensor.size() * SizeOf(tensor.dtype()),
                       max_message_bytes_)) {
    FailWith(ErrorCode::kResourceExhausted, "Worker", "a ", tensor.type(),
             " tensor is past the limit of ", max_message_bytes_,
             " bytes in a message; read it in slices");
  }
  return tensor;
}

void ClientResources::Execute(const Request& request) {
  int64_t size = 0;
  const Interpreter once(AdmittedGraph(request.data, memory_limit_, size));
  Run(once.graph(), once, request);
}

void ClientResources::Define(const Request& request) {
  int64_t size = 0;
  auto function = std::make_shared<Function>();
  function->as_traced = AdmittedGraph(request.data, memory_limit_, size);
  function->charge = HostBackend().Allocate(
      "Worker",
      {DType::kUInt8, {size * kBytesPerGraphUnit + std::ssize(request.data)}});
  function->compiled = Compile(function->as_traced, {}, HostBackend());
  ThrowIfCancelled("Worker");
  const std::lock_guard lock(mutex_);
  functions_.insert_or_assign(request.subject, std::move(function));
}

void ClientResources::Call(const Request& request) {
  std::shared_ptr<const Function> function;
  {
    const std::lock_guard lock(mutex_);
    const auto found = functions_.find(request.subject);
    if (found == functions_.end()) {
      FailWith(ErrorCode::kNotFound, "Worker", "this client has no function ",
               request.subject);
    }
    function = found->second;
  }
  Run(function->as_traced, *function->compiled, request);
}

void ClientResources::AddTo(WorkerUsage& usage) const {
  const std::lock_guard lock(mutex_);
  usage.tensors += std::ssize(tensors_);
  usage.functions += std::ssize(functions_);
}

Tensor ClientResources::Find(Id id) const {
  const std::lock_guard lock(mutex_);
  const auto found = tensors_.find(id);
  if (found == tensors_.end())
    FailWith(ErrorCode::kNotFound, "Worker", "this client has no tensor ", id);
  return found->second;
}

std::vector<Tensor> ClientResources::ArgumentsOf(const Request& request) const {
  if (std::ssize(request.arguments) > kMaxGraphSize) {
    FailWith(ErrorCode::kResourceExhausted, "Worker", "a request has over ",
             kMaxGraphSize, " arguments");
  }
  std::vector<Tensor> tensors;
  tensors.reserve(request.arguments.size());
  for (const auto& [id, value] : request.arguments)
    tensors.push_back(id == kNoId ? DecodeTensor(value) : Find(id));
  return tensors;
}

void ClientResources::Run(const Graph& signature, const Executable& executable,
                          const Request& request) {
  CheckLength("arguments", signature.inputs.size(), request.arguments.size());
  CheckLength("results", signature.outputs.size(), request.results.size());
  const std::vector<Tensor> arguments = ArgumentsOf(request);
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Graph::Value& needed = signature.values[signature.inputs[i]];
    const bool is_variable = arguments[i].handle().assignable();
    if (arguments[i].type() == needed.type && is_variable == needed.is_variable)
      continue;
    Fail("Worker", "argument ", i, " must be a ", needed.type,
         needed.is_variable ? " variable" : " tensor", ", got a ",
         arguments[i].type(), is_variable ? " variable" : " tensor");
  }
  std::vector<Tensor> results(request.results.size());
  executable.Run(Borrow(arguments), absl::MakeSpan(results));
  Keep(request.results, std::move(results));
}

void ClientResources::Keep(const std::vector<Id>& ids,
                           std::vector<Tensor> tensors) {
  const std::lock_guard lock(mutex_);
  // A client that has given up may have released these already.
  ThrowIfCancelled("Worker");
  // Many ids may name one tensor, so the memory limit does not bound them.
  constexpr size_t kMaxTensors = size_t{1} << 20;
  if (tensors_.size() + ids.size() > kMaxTensors) {
    FailWith(ErrorCode::kResourceExhausted, "Worker",
             "a client may hold at most ", kMaxTensors, " tensors");
  }
  for (size_t i = 0; i < ids.size(); ++i)
    tensors_.insert_or_assign(ids[i], std::move(tensors[i]));
}

}  // namespace tapeflow::internal::remote
