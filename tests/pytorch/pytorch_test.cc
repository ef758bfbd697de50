// Values and gradients agree with those that PyTorch wrote into fixture.txt.
// make_fixture.py describes its format.

#include <tapeflow/tapeflow.h>

#include <cstdlib>
#include <fstream>
#include <istream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "tests/pytorch/cases.h"
#include "tests/pytorch_fixture_path.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::pytorch_test {
namespace {

using Tensors = std::vector<Tensor>;

// For each element, however small it is.
constexpr double kRelative = 1e-10;

struct Record {
  Tensors inputs;
  Tensors outputs;
  Tensors gradients;
};

template <class T>
T Read(std::istream& in) {
  T value;
  if (!(in >> value)) throw std::runtime_error("the fixture is malformed");
  return value;
}

Tensor ReadTensor(std::istream& in) {
  const std::map<std::string, DType> dtypes = {{"bool", DType::kBool},
                                               {"int64", DType::kInt64},
                                               {"float64", DType::kFloat64}};
  const DType dtype = dtypes.at(Read<std::string>(in));
  Dims dims(Read<size_t>(in));
  for (int64_t& size : dims) size = Read<int64_t>(in);
  std::vector<double> elements(Shape(dims).num_elements());
  // A stream does not read "inf" or "nan".
  for (double& element : elements) element = std::stod(Read<std::string>(in));
  return Cast(Constant(elements, dims), dtype);
}

Tensors ReadTensors(std::istream& in) {
  Tensors tensors(Read<size_t>(in));
  for (Tensor& tensor : tensors) tensor = ReadTensor(in);
  return tensors;
}

std::map<std::string, Record> ReadFixture() {
  INFO(TAPEFLOW_PYTORCH_FIXTURE);
  std::ifstream in(TAPEFLOW_PYTORCH_FIXTURE);
  std::string header;
  REQUIRE(std::getline(in, header));
  REQUIRE(header.starts_with("format 1 pytorch "));

  std::map<std::string, Tensor> inputs;
  std::map<std::string, Record> records;
  for (std::string kind; in >> kind;) {
    const auto name = Read<std::string>(in);
    if (kind == "input") {
      inputs[name] = ReadTensor(in);
      continue;
    }
    REQUIRE(kind == "case");
    Record& record = records[name];
    record.inputs.resize(Read<size_t>(in));
    for (Tensor& x : record.inputs) x = inputs.at(Read<std::string>(in));
    record.outputs = ReadTensors(in);
    record.gradients = ReadTensors(in);
  }
  return records;
}

bool IsFloating(const Tensor& x) { return internal::IsFloating(x.dtype()); }

// The fixture's gradients are those of this number.
Tensor WeightedSum(const Tensors& outputs) {
  Tensor sum = Scalar(0.0);
  for (size_t k = 0; k < outputs.size(); ++k) {
    const Tensor& y = outputs[k];
    if (!IsFloating(y)) continue;
    const Tensor i = Cast(Arange(y.size()), DType::kFloat64);
    sum += Sum(Cos(1 + i + 10 * k) * Reshape(y, {-1}));
  }
  return sum;
}

void ExpectAll(const char* what, const Tensors& actual,
               const Tensors& expected) {
  REQUIRE(actual.size() == expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    INFO(what << " " << i);
    CHECK_THAT(actual[i], IsCloseTo(expected[i], kRelative));
  }
}

void Compare(const PyTorchCase& ours, const Record& theirs) {
  ExpectAll("output", ours.run(theirs.inputs), theirs.outputs);

  Tensors floating;
  for (const Tensor& x : theirs.inputs) {
    if (IsFloating(x)) floating.push_back(x);
  }
  const auto weighted_sum = [&](const Tensors& watched) {
    Tensors inputs = theirs.inputs;
    auto next = watched.begin();
    for (Tensor& x : inputs) {
      if (IsFloating(x)) x = *next++;
    }
    return WeightedSum(ours.run(inputs));
  };
  ExpectAll("gradient", Grad(weighted_sum)(floating), theirs.gradients);
}

TEST_CASE("Values and gradients agree with PyTorch", "[pytorch]") {
  std::map<std::string, Record> records = ReadFixture();
  for (const PyTorchCase& ours : PyTorchCases()) {
    INFO(ours.name);
    const auto theirs = records.extract(ours.name);
    if (theirs.empty()) {
      FAIL_CHECK("it is not in the fixture, or is in cases.cc twice");
    } else {
      Compare(ours, theirs.mapped());
    }
  }
  for (const auto& [name, record] : records) {
    FAIL_CHECK(name << " is in the fixture but not in cases.cc");
  }
}

}  // namespace
}  // namespace tapeflow::testing::pytorch_test
