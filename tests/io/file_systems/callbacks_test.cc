#include <map>
#include <string>

#include "tapeflow/c_api.h"
#include "tapeflow/io/file_system.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::callbacks_test {
namespace {

// Holds one file, and counts the calls of each callback.
struct Store {
  std::string content;
  std::string pending;
  const char* version = nullptr;
  std::string failing;  // The name of a callback.
  std::map<std::string, int> calls;
};

Store& Called(void* user_data, const char* name, tapeflow_status* status) {
  Store& store = *static_cast<Store*>(user_data);
  ++store.calls[name];
  if (store.failing == name)
    tapeflow_status_set(status, TAPEFLOW_DATA_LOSS, "on fire");
  return store;
}

tapeflow_file_system CallbacksOf(Store* store) {
  tapeflow_file_system system = {};
  system.struct_size = sizeof system;
  system.user_data = store;
  system.open_file = [](void* self, const char* /*url*/, tapeflow_file* file,
                        tapeflow_status* status) {
    Store& store = Called(self, "open_file", status);
    *file = {&store.content, store.content.size(), store.version};
  };
  system.read_file = [](void* self, void* handle, uint64_t offset, void* into,
                        size_t bytes, tapeflow_status* status) {
    Called(self, "read_file", status);
    static_cast<std::string*>(handle)->copy(static_cast<char*>(into), bytes,
                                            offset);
  };
  system.close_file = [](void* self, void* /*handle*/) {
    Called(self, "close_file", nullptr);
  };
  system.begin_write = [](void* self, const char* /*url*/,
                          tapeflow_status* status) -> void* {
    return &(Called(self, "begin_write", status).pending = "");
  };
  system.append = [](void* self, void* writer, const void* data, size_t bytes,
                     tapeflow_status* status) {
    Called(self, "append", status);
    static_cast<std::string*>(writer)->append(static_cast<const char*>(data),
                                              bytes);
  };
  system.commit = [](void* self, void* /*writer*/, tapeflow_status* status) {
    Store& store = Called(self, "commit", status);
    if (store.failing.empty()) store.content = store.pending;
  };
  system.discard = [](void* self, void* /*writer*/) {
    Called(self, "discard", nullptr);
  };
  system.remove_file = [](void* self, const char* /*url*/,
                          tapeflow_status* status) {
    Called(self, "remove_file", status).content.clear();
  };
  return system;
}

TEST_CASE("A file system in C is read and written", "[file_systems]") {
  static Store store;
  const tapeflow_file_system system = CallbacksOf(&store);
  REQUIRE(tapeflow_register_file_system("in-c", &system, nullptr) == 0);
  CHECK(tapeflow_register_file_system("in-c", &system, nullptr) ==
        TAPEFLOW_ALREADY_EXISTS);
  const std::string url = "in-c://a";
  WriteFileBytes(url, "content");

  for (const char* name : {"begin_write", "append", "commit"}) {
    store.failing = name;
    CHECK_THROWS_MATCHES(WriteFileBytes(url, "other"), Error,
                         ErrorSays({url, name, "on fire"}));
  }
  CHECK(store.calls["commit"] == 2);
  CHECK(store.calls["discard"] == 1);
  for (const char* name : {"open_file", "read_file"}) {
    store.failing = name;
    CHECK_THROWS_MATCHES(ReadFileBytes(url), Error,
                         ErrorSays({url, name, "on fire"}));
  }
  CHECK(store.calls["close_file"] == 1);

  store.failing.clear();
  store.calls.clear();
  store.version = "1";
  CHECK(ReadFileBytes(url) == "content");
  CHECK(ReadFileBytes(url) == "content");
  CHECK(store.calls["read_file"] == 1);
  CHECK(tapeflow_set_block_cache(0, 1, nullptr) == TAPEFLOW_OK);
  CHECK(ReadFileBytes(url) == "content");
  CHECK(store.calls["read_file"] == 2);
  SetRemoteOptions({});

  CHECK(tapeflow_remove_file(url.c_str(), nullptr) == TAPEFLOW_OK);
  CHECK(store.content.empty());
}

TEST_CASE("A file system in C must be complete", "[file_systems]") {
  static Store store;
  const auto refused = [](const tapeflow_file_system& system) {
    return tapeflow_register_file_system("partly-c", &system, nullptr) ==
           TAPEFLOW_INVALID_ARGUMENT;
  };
  tapeflow_file_system system = CallbacksOf(&store);
  system.struct_size -= 8;
  CHECK(refused(system));
  system = CallbacksOf(&store);
  system.read_file = nullptr;
  CHECK(refused(system));
  system = CallbacksOf(&store);
  system.discard = nullptr;
  CHECK(refused(system));
  CHECK(tapeflow_register_file_system("partly-c", nullptr, nullptr) ==
        TAPEFLOW_INVALID_ARGUMENT);

  system.begin_write = nullptr;
  system.append = nullptr;
  system.commit = nullptr;
  system.close_file = nullptr;
  system.remove_file = nullptr;
  REQUIRE_FALSE(refused(system));
  CHECK(ReadFileBytes("partly-c://a").empty());
  CHECK_THROWS_MATCHES(WriteFileBytes("partly-c://a", "b"), Error,
                       ErrorSays({"read-only"}));
  CHECK(tapeflow_remove_file("partly-c://a", nullptr) ==
        TAPEFLOW_UNIMPLEMENTED);
}

}  // namespace
}  // namespace tapeflow::testing::callbacks_test
