#ifndef TAPEFLOW_TESTS_IO_FILE_SYSTEMS_SCRIPTED_SERVER_H_
#define TAPEFLOW_TESTS_IO_FILE_SYSTEMS_SCRIPTED_SERVER_H_

#include <atomic>
#include <functional>
#include <string>
#include <thread>

namespace tapeflow::testing {

// An HTTP server on loopback whose answers a test writes, for faults that
// depend on what was asked before. Each connection serves one request.
class ScriptedServer {
 public:
  struct Request {
    int number = 0;  // From 0.
    std::string path;
    std::string range;  // Such as "0-9", or empty.
  };
  // Gives the bytes to send. It runs on the server's thread.
  using Script = std::function<std::string(const Request&)>;

  explicit ScriptedServer(Script script);
  ScriptedServer(const ScriptedServer&) = delete;
  ScriptedServer& operator=(const ScriptedServer&) = delete;
  ~ScriptedServer();

  std::string Url(const std::string& path = "file") const;
  int requests() const { return requests_; }

  // Each of the `headers` ends in "\r\n".
  static std::string Answer(int status, const std::string& headers = "",
                            const std::string& body = "");
  // The part of `content` that was asked for.
  static std::string Part(const Request& request, const std::string& content,
                          const std::string& headers = "ETag: \"1\"\r\n",
                          bool tells_size = true);

 private:
  void Serve(int connection);

  Script script_;
  int listener_;
  int port_ = 0;
  std::atomic<int> requests_ = 0;
  std::atomic<bool> is_ending_ = false;
  std::thread thread_;
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_IO_FILE_SYSTEMS_SCRIPTED_SERVER_H_
