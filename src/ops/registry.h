// Every op by name, and the functions that can be called by name.

#ifndef TAPEFLOW_SRC_OPS_REGISTRY_H_
#define TAPEFLOW_SRC_OPS_REGISTRY_H_

#include <cassert>
#include <initializer_list>
#include <string_view>
#include <type_traits>
#include <vector>

#include "src/core/schema.h"
#include "src/ops/signature.h"

namespace tapeflow::internal {

// What each family's file adds its built-in ops to. See src/built_ins.cc.
class OpRegistry {
 public:
  // These can then be saved, run on workers and called from C.
  void Add(std::initializer_list<const OpDef*> added);

  // Lets C call a function that is more than one op on its arguments. It hides
  // any op of its name. `named` has an entry for each parameter that is neither
  // a tensor nor a struct of options.
  template <class Result, class... Parameters>
  [[gnu::cold, gnu::noinline]] void AddFunction(
      const char* name, Result (*function)(Parameters...),
      std::initializer_list<Parameter> named = {}) {
    Signature& signature = NewFunction(name);
    signature.has_one_output = std::is_same_v<Result, Tensor>;
    signature.function = reinterpret_cast<void (*)()>(function);
    signature.invoke = Invoke<Result, Parameters...>;
    const Parameter* next = named.begin();
    (Describe<std::remove_cvref_t<Parameters>>(signature, next), ...);
    assert(next == named.end());
  }

  // In order of OpDef::index.
  const std::vector<const OpDef*>& ops() const { return ops_; }
  const std::vector<Signature>& functions() const { return functions_; }

 private:
  Signature& NewFunction(const char* name);

  std::vector<const OpDef*> ops_;
  std::vector<Signature> functions_;
};

const std::vector<const OpDef*>& BuiltInOps();
const std::vector<Signature>& BuiltInFunctions();

// Throws in the name of `who` if there is no such op.
const OpDef& FindOp(std::string_view name, const char* who = "FindOp");

// Gives `op`, which must never be freed, its index.
void AddUserOp(const OpDef& op);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_REGISTRY_H_
