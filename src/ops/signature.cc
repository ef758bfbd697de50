#include "src/ops/signature.h"

#include <string>
#include <variant>

#include "src/core/fail.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {

template <class Kept, class T>
void ArgumentReader::ReadAs(T& value) {
  if (const std::optional<Attribute>& setting = settings_[next_setting_++])
    value = std::get<Kept>(*setting);
}

void ArgumentReader::Read(int64_t& value) { ReadAs<int64_t>(value); }
void ArgumentReader::Read(bool& value) { ReadAs<bool>(value); }
void ArgumentReader::Read(double& value) { ReadAs<double>(value); }
void ArgumentReader::Read(DType& value) { ReadAs<DType>(value); }
void ArgumentReader::Read(std::optional<int64_t>& value) {
  ReadAs<int64_t>(value);
}
void ArgumentReader::Read(std::optional<double>& value) {
  ReadAs<double>(value);
}
void ArgumentReader::Read(std::string_view& value) {
  ReadAs<std::string>(value);
}

// The only default that a list has in C++ is kAllAxes.
void ArgumentReader::Read(absl::Span<const int64_t>& value) {
  value = kAllAxes;
  ReadAs<Dims>(value);
}

void ArgumentReader::Read(PerAxis& value) {
  const char* name = signature_.parameters[next_setting_].name;
  std::optional<Dims> given;
  ReadAs<Dims>(given);
  if (!given) return;
  if (given->empty() || given->size() > 3) {
    Fail(signature_.name, "attribute '", name, "' needs 1 to 3 values, got ",
         Listed{*given});
  }
  const Dims& all = *given;
  if (all.size() == 1) value = all[0];
  if (all.size() == 2) value = {all[0], all[1]};
  if (all.size() == 3) value = {all[0], all[1], all[2]};
}

void ArgumentReader::Read(Padding& value) {
  PerAxis each_side = value.before();
  Read(each_side);
  value = Padding::Uneven(each_side, each_side);
}

}  // namespace tapeflow::internal
