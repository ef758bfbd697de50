// tapeflow-gradbench: a tool for the GradBench suite. It answers each line of
// JSON on its input with one on its output.

#include <chrono>
#include <exception>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

#include "absl/strings/str_cat.h"
#include "bench/gradbench/eval.h"
#include "tapeflow/core/threads.h"

namespace tapeflow::gradbench {
namespace {

using Json = nlohmann::json;

std::map<std::string, std::vector<Function>>& Evals() {
  static std::map<std::string, std::vector<Function>> evals;
  return evals;
}

const std::vector<Function>& FindEval(const std::string& name) {
  const auto found = Evals().find(name);
  if (found != Evals().end()) return found->second;
  std::string message = absl::StrCat("no module '", name, "'; there are:");
  for (const auto& eval : Evals()) absl::StrAppend(&message, " ", eval.first);
  throw std::invalid_argument(message);
}

Function FindFunction(const std::string& eval, const std::string& name) {
  std::string message =
      absl::StrCat("no function '", name, "'; ", eval, " has:");
  for (const Function& function : FindEval(eval)) {
    if (name == function.name) return function;
    absl::StrAppend(&message, " ", function.name);
  }
  throw std::invalid_argument(message);
}

// Calls `action`, adds its time to `timings`, and gives that in seconds.
double Time(const char* name, const std::function<void()>& action,
            Json& timings) {
  const auto start = std::chrono::steady_clock::now();
  action();
  const std::chrono::nanoseconds time =
      std::chrono::steady_clock::now() - start;
  timings.push_back({{"name", name}, {"nanoseconds", time.count()}});
  return std::chrono::duration<double>(time).count();
}

Json Evaluate(const Json& message) {
  const Function function =
      FindFunction(message.at("module"), message.at("function"));
  const Json& input = message.at("input");
  const int64_t min_runs =
      input.is_object() ? input.value("min_runs", int64_t{1}) : 1;
  const double min_seconds =
      input.is_object() ? input.value("min_seconds", 0.0) : 0;

  Json timings = Json::array();
  Job job;
  Time("prepare", [&] { job = function.prepare(Input(input)); }, timings);
  int64_t runs = 0;
  double seconds = 0;
  do {
    seconds += Time("evaluate", job.run, timings);
  } while (++runs < min_runs || seconds < min_seconds);
  return {{"success", true},
          {"output", job.output().json()},
          {"timings", std::move(timings)}};
}

Json Answer(const Json& message) {
  const std::string kind = message.value("kind", "");
  try {
    if (kind == "start") return {{"tool", "tapeflow"}};
    if (kind == "evaluate") return Evaluate(message);
    if (kind == "define") {
      FindEval(message.at("module"));
      return {{"success", true}};
    }
  } catch (const std::exception& error) {
    return {{"success", false}, {"error", error.what()}};
  }
  return Json::object();
}

void Serve() {
  SetNumThreads(1);
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    if (line.empty()) continue;
    const Json message = Json::parse(line);
    Json answer = Answer(message);
    answer["id"] = message.at("id");
    std::cout << answer << '\n' << std::flush;
  }
}

}  // namespace

Eval::Eval(const char* name, std::initializer_list<Function> functions) {
  Evals()[name] = functions;
}

}  // namespace tapeflow::gradbench

int main() {
  try {
    tapeflow::gradbench::Serve();
  } catch (const std::exception& error) {
    std::cerr << "tapeflow-gradbench: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
