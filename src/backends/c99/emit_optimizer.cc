// The check that an optimizer makes before its step.

#include "absl/strings/str_cat.h"
#include "src/backends/c99/emit.h"
#include "src/core/schema.h"
#include "src/ops/nn/optimizer.h"

namespace tapeflow::internal::c99 {
namespace {

Views EmitCountFiniteStep(const Site& site) {
  for (const View& x : absl::MakeSpan(site.inputs).subspan(1)) {
    site.out.ForEach(x.shape, [&](const Index& at) {
      site.out.ReturnIf(absl::StrCat("!isfinite((double)", x.At(at), ")"),
                        "not_finite");
    });
  }
  const View next = site.AllocateOutput();
  site.out.Map(next, {site.inputs[0]},
               [](const Writer::Expressions& x) { return x[0] + " + 1"; });
  return {next};
}

}  // namespace

void AddOptimizerEmitters(Emitters& emitters) {
  emitters[&kCountFiniteStep] = EmitCountFiniteStep;
}

}  // namespace tapeflow::internal::c99
