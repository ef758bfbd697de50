#include "src/distributed/remote/remote_device.h"

#include <deque>
#include <utility>

#include "src/graph/device_function.h"
#include "src/graph/replay.h"
#include "src/graph/tracer.h"
#include "src/io/functions/function_file.h"

namespace tapeflow::internal::remote {
namespace {

using SharedSession = std::shared_ptr<Session>;
using TensorTypes = std::vector<TensorType>;

class RemoteHandle final : public PlacedHandle {
 public:
  RemoteHandle(AbstractDevice& device, const TensorType& type, bool is_variable,
               SharedSession session)
      : PlacedHandle(device, type, is_variable),
        session_(std::move(session)),
        id_(session_->NewId()) {}
  ~RemoteHandle() override { session_->Release(id_); }

  Id id() const { return id_; }

  void CheckNotLost() const {
    if (!session_->lost()) return;
    FailWith(ErrorCode::kDataLoss, session_->link().label, "a ", type(),
             assignable() ? " variable" : " tensor",
             " is lost, since the task has restarted or moved, or this "
             "client's lease ended. Make it again, or load it from a "
             "checkpoint");
  }

 private:
  SharedSession session_;
  Id id_;
};

// A graph in the form that a worker takes.
struct Shipment {
  std::string bytes;
  TensorTypes outputs;
};

// A worker only computes values, so it needs no pullback, and one that cannot
// be traced is no obstacle.
void ApplyWithoutRule(const OpCall& call) {
  call.op.control == Control::kRuleOnly ? call.op.run(call) : Apply(call);
}

// Traces `body` for the very types of `inputs`, in which no size is unknown.
Shipment Ship(
    const std::string& device, const char* what, Inputs inputs,
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> body) {
  std::vector<Graph::Value> values;
  values.reserve(inputs.size());
  for (const Tensor* input : inputs) values.push_back(ValueLike(*input));
  const Graph graph = TraceGraph(values, body);
  Shipment shipment;
  for (const ValueId id : graph.outputs)
    shipment.outputs.push_back(graph.values[id].type);
  try {
    shipment.bytes = EncodeFunction(graph);
  } catch (const Error& error) {
    FailWith(error.code(), device, what,
             " cannot be sent, since a worker takes only what SaveFunction "
             "takes: ",
             error.what());
  }
  return shipment;
}

class RemoteDevice final : public AbstractDevice {
 public:
  RemoteDevice(std::string name, std::shared_ptr<Task> task,
               std::shared_ptr<PlacementPolicy> policy)
      : AbstractDevice(std::move(name), std::move(policy)),
        task_(std::move(task)) {}

  // An op goes as a graph of one node, so the worker has one thing to validate.
  void Execute(const OpCall& call) override {
    const Shipment op =
        Ship(name(), call.op.name, call.inputs,
             [&](absl::Span<const Tensor> arguments) {
               std::vector<Tensor> results(call.outputs.size());
               ApplyWithoutRule({call.op, Borrow(arguments), call.attributes,
                                 absl::MakeSpan(results)});
               return results;
             });
    WithSession(call.inputs, [&](const SharedSession& session) {
      Send(session, {.verb = Verb::kExecute, .data = op.bytes}, call.inputs,
           op.outputs, call.outputs);
    });
  }

  void Run(const SharedFunction& function, Inputs inputs,
           absl::Span<Tensor> outputs) override {
    WithSession(inputs, [&](const SharedSession& session) {
      const auto sent = SendOnce(*session, function, inputs);
      Send(session, {.verb = Verb::kCall, .subject = sent->id}, inputs,
           sent->outputs, outputs);
    });
  }

  Tensor NewVariable(const Tensor& initial) override {
    return Store(Verb::kNewVariable, initial);
  }

  Tensor CopyIn(const Tensor& on_host) override {
    return Store(Verb::kStore, on_host);
  }

  Tensor CopyOut(const Tensor& on_device) override {
    Tensor value;
    WithSession({&on_device}, [&](const SharedSession& session) {
      value = DecodeTensor(session->Ask(
          {.verb = Verb::kRead, .subject = As<RemoteHandle>(on_device).id()}));
    });
    if (value.type() != on_device.type()) {
      FailWith(ErrorCode::kInternal, name(), "the worker gave ", value.type(),
               " for a ", on_device.type(), " tensor");
    }
    return value;
  }

 private:
  // A task has one session that is not lost, so `use` gets that of the inputs.
  void WithSession(Inputs inputs,
                   absl::FunctionRef<void(const SharedSession&)> use) {
    const auto check = [&] {
      for (const Tensor* input : inputs) {
        if (IsPlaced(*input)) As<RemoteHandle>(*input).CheckNotLost();
      }
    };
    check();
    task_->WithSession([&](const SharedSession& session) {
      check();
      use(session);
    });
  }

  Tensor Store(Verb verb, const Tensor& value) {
    Tensor stored;
    WithSession({&value}, [&](const SharedSession& session) {
      Send(session, {.verb = verb}, {&value}, {value.type()}, {&stored, 1});
    });
    return stored;
  }

  std::shared_ptr<const Session::Sent> SendOnce(Session& session,
                                                const SharedFunction& function,
                                                Inputs inputs) const {
    TensorTypes types;
    types.reserve(inputs.size());
    for (const Tensor* input : inputs) types.push_back(input->type());
    if (auto sent = session.FindSent(function, types)) return sent;
    Shipment shipment = Ship(name(), "a traced function", inputs,
                             [&](absl::Span<const Tensor> arguments) {
                               return ReplayWith(function->graph(), arguments,
                                                 ApplyWithoutRule);
                             });
    const Id id = session.NewId();
    try {
      session.Ask(
          {.verb = Verb::kDefine, .subject = id, .data = shipment.bytes});
    } catch (...) {
      session.Release(id);
      throw;
    }
    auto sent = std::make_shared<const Session::Sent>(
        Session::Sent{id, std::move(types), std::move(shipment.outputs)});
    session.AddSent(function, sent);
    return sent;
  }

  // Adds the arguments and the results to `request`.
  void Send(const SharedSession& session, Request request, Inputs inputs,
            const TensorTypes& types, absl::Span<Tensor> outputs) {
    std::deque<std::string> sent_along;
    for (const Tensor* input : inputs) {
      if (IsPlaced(*input)) {
        request.arguments.push_back({.id = As<RemoteHandle>(*input).id()});
        continue;
      }
      CheckFits(*session, *input);
      request.arguments.push_back(
          {.value = sent_along.emplace_back(EncodeTensor(*input))});
    }
    // The results are made first, so that they are released even if no reply
    // comes.
    std::vector<Tensor> results;
    results.reserve(types.size());
    for (const TensorType& type : types) {
      results.emplace_back(new RemoteHandle(
          *this, type, request.verb == Verb::kNewVariable, session));
      request.results.push_back(As<RemoteHandle>(results.back()).id());
    }
    session->Ask(std::move(request));
    std::ranges::move(results, outputs.begin());
  }

  // Checks the size before the tensor is encoded, since a broadcast may be far
  // larger than memory.
  static void CheckFits(const Session& session, const Tensor& on_host) {
    const int64_t limit = session.welcome().max_message_bytes;
    if (std::cmp_less(on_host.size() * SizeOf(on_host.dtype()), limit)) return;
    FailWith(ErrorCode::kResourceExhausted, session.link().label, "a ",
             on_host.type(), " tensor is past the worker's limit of ", limit,
             " bytes in a message; send it in slices");
  }

  const std::shared_ptr<Task> task_;
};

}  // namespace

SharedDevice MakeRemoteDevice(std::string name, std::shared_ptr<Task> task,
                              std::shared_ptr<PlacementPolicy> policy) {
  return std::make_shared<RemoteDevice>(std::move(name), std::move(task),
                                        std::move(policy));
}

}  // namespace tapeflow::internal::remote
