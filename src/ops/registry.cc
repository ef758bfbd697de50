#include "src/ops/registry.h"

#include <map>
#include <mutex>

#include "src/core/built_ins.h"
#include "src/core/fail.h"
#include "src/core/fork.h"

namespace tapeflow::internal {
namespace {

class Registry {
 public:
  Registry() {
    kBuiltIns.add_ops(built_in_);
    for (const OpDef* op : built_in_.ops()) Add(*op);
  }

  const OpRegistry& built_in() const { return built_in_; }

  void Add(const OpDef& op) {
    const std::lock_guard lock(mutex_);
    if (by_name_.size() == kMaxOps) {
      FailWith(ErrorCode::kResourceExhausted, "RegisterOp",
               "a program can have at most ", kMaxOps, " ops");
    }
    if (!by_name_.emplace(op.name, &op).second) {
      FailWith(ErrorCode::kAlreadyExists, "RegisterOp",
               "there is already an op named '", op.name, "'");
    }
    op.index = static_cast<int>(by_name_.size()) - 1;
  }

  const OpDef& Find(std::string_view name, const char* who) {
    const std::lock_guard lock(mutex_);
    const auto found = by_name_.find(name);
    if (found == by_name_.end()) {
      FailWith(ErrorCode::kNotFound, who, "there is no op named '", name,
               "'. Register it with RegisterOp first; a function composed of "
               "other ops, such as Mean, is not an op");
    }
    return *found->second;
  }

 private:
  Mutex mutex_;
  std::map<std::string_view, const OpDef*> by_name_;
  OpRegistry built_in_;
};

Registry& GlobalRegistry() {
  return Singleton([] { return Registry(); });
}

}  // namespace

void OpRegistry::Add(std::initializer_list<const OpDef*> added) {
  ops_.insert(ops_.end(), added);
}

Signature& OpRegistry::NewFunction(const char* name) {
  return functions_.emplace_back(Signature{name});
}

const std::vector<const OpDef*>& BuiltInOps() {
  return GlobalRegistry().built_in().ops();
}

const std::vector<Signature>& BuiltInFunctions() {
  return GlobalRegistry().built_in().functions();
}

const OpDef& FindOp(std::string_view name, const char* who) {
  return GlobalRegistry().Find(name, who);
}

void AddUserOp(const OpDef& op) { GlobalRegistry().Add(op); }

}  // namespace tapeflow::internal
