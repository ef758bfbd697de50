// Input and Output, which keep the JSON library out of the evals' files.

#include <nlohmann/json.hpp>
#include <stdexcept>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "bench/gradbench/eval.h"

namespace tapeflow::gradbench {
namespace {

using Json = nlohmann::json;

// The elements of nested arrays, and their shape.
struct Nest {
  std::vector<const Json*> leaves;
  std::vector<int64_t> shape;
};

Nest Unnest(const Json& json) {
  Nest nest = {{&json}, {}};
  while (!nest.leaves.empty() && nest.leaves[0]->is_array()) {
    const size_t size = nest.leaves[0]->size();
    std::vector<const Json*> inner;
    for (const Json* array : nest.leaves) {
      if (!array->is_array() || array->size() != size) {
        throw std::invalid_argument("the rows of an array differ in length");
      }
      for (const Json& element : *array) inner.push_back(&element);
    }
    nest.leaves = std::move(inner);
    nest.shape.push_back(static_cast<int64_t>(size));
  }
  return nest;
}

Json Nested(absl::Span<const double> values, absl::Span<const int64_t> shape) {
  if (shape.empty()) return values.at(0);
  Json array = Json::array();
  const auto rows = static_cast<size_t>(shape[0]);
  for (size_t row = 0; row < rows; ++row) {
    const size_t width = values.size() / rows;
    array.push_back(
        Nested(values.subspan(row * width, width), shape.subspan(1)));
  }
  return array;
}

}  // namespace

Input Input::operator[](const std::string& key) const {
  return Input(json_->at(key));
}

double Input::AsDouble() const { return json_->get<double>(); }

int64_t Input::AsInteger() const {
  if (!json_->is_number_integer()) {
    throw std::invalid_argument(
        absl::StrCat("expected an integer, got ", json_->dump()));
  }
  return json_->get<int64_t>();
}

bool Input::AsBool() const { return json_->get<bool>(); }

std::vector<int64_t> Input::Shape() const { return Unnest(*json_).shape; }

std::vector<double> Input::Doubles() const {
  std::vector<double> values;
  for (const Json* leaf : Unnest(*json_).leaves) {
    values.push_back(Input(*leaf).AsDouble());
  }
  return values;
}

std::vector<int64_t> Input::Integers() const {
  std::vector<int64_t> values;
  for (const Json* leaf : Unnest(*json_).leaves) {
    values.push_back(Input(*leaf).AsInteger());
  }
  return values;
}

std::vector<double> Input::Doubles(const std::vector<int64_t>& shape) const {
  if (const std::vector<int64_t> found = Shape(); found != shape) {
    throw std::invalid_argument(
        absl::StrCat("expected an array of shape [", absl::StrJoin(shape, ", "),
                     "], got [", absl::StrJoin(found, ", "), "]"));
  }
  return Doubles();
}

Output::Output(double value) : json_(std::make_shared<Json>(value)) {}

Output::Output(int64_t value) : json_(std::make_shared<Json>(value)) {}

Output::Output(const std::vector<double>& values)
    : json_(std::make_shared<Json>(values)) {}

Output::Output(const std::vector<int64_t>& values)
    : json_(std::make_shared<Json>(values)) {}

Output Output::Array(const std::vector<double>& values,
                     const std::vector<int64_t>& shape) {
  Output output;
  output.json_ = std::make_shared<Json>(Nested(values, shape));
  return output;
}

Output Output::Object(
    std::initializer_list<std::pair<const char*, Output>> members) {
  Json object = Json::object();
  for (const auto& [key, value] : members) object[key] = value.json();
  Output output;
  output.json_ = std::make_shared<Json>(std::move(object));
  return output;
}

}  // namespace tapeflow::gradbench
