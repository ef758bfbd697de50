#ifndef TAPEFLOW_EXAMPLES_LORA_JSON_FILE_H_
#define TAPEFLOW_EXAMPLES_LORA_JSON_FILE_H_

#include <tapeflow/io/file_system.h>

#include <exception>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

namespace lora {

using Json = nlohmann::json;

// Gives `read(content)`, and puts the path in front of its errors.
template <class Read>
auto ReadJson(const std::string& path, const Read& read) {
  const std::string text = tapeflow::ReadFileBytes(path);
  try {
    const Json content = Json::parse(text);
    return read(content);
  } catch (const std::exception& error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

// A setting is left out when it is absent or null.
inline bool Sets(const Json& object, const char* key) {
  return object.contains(key) && !object[key].is_null();
}

// Refuses a setting that would change the results, unless it is left out.
inline void Expect(const Json& object, const char* key, const Json& supported) {
  if (!Sets(object, key) || object[key] == supported) return;
  throw std::runtime_error(std::string(key) + " is " + object[key].dump() +
                           ", and this example implements only " +
                           supported.dump());
}

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_JSON_FILE_H_
