#ifndef TAPEFLOW_TESTS_IO_FILE_SYSTEMS_NGINX_H_
#define TAPEFLOW_TESTS_IO_FILE_SYSTEMS_NGINX_H_

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "tests/support/scratch.h"

namespace tapeflow::testing {

// A real nginx on loopback, with the misbehaving locations of nginx.cc. It runs
// $TAPEFLOW_NGINX and $TAPEFLOW_OPENSSL, or else those on the PATH.
class Nginx {
 public:
  struct Traffic {
    int requests = 0;
    uint64_t bytes = 0;
  };

  Nginx();
  Nginx(const Nginx&) = delete;
  Nginx& operator=(const Nginx&) = delete;
  ~Nginx();

  // Where the file at /name is on disk.
  std::string Path(const std::string& name) const;
  std::string Http(const std::string& path, const char* user = "") const;
  std::string Https(const std::string& path) const;
  std::string certificate() const { return Path("certificate.pem"); }

  // Serves `content`, dated `date` seconds after a day long ago.
  void Put(const std::string& name, const std::string& content,
           int date = 0) const;
  void SetDate(const std::string& name, int date) const;

  // What the server's log has gained since the last call.
  Traffic TakeTraffic() const;

 private:
  Scratch scratch_;
  int http_port_ = 0;
  int https_port_ = 0;
  pid_t process_ = -1;
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_IO_FILE_SYSTEMS_NGINX_H_
