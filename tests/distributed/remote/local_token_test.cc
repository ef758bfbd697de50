// The files of tokens. Nothing here opens a socket.

#include "src/distributed/remote/local_token.h"

#include <unistd.h>

#include <filesystem>
#include <optional>
#include <string>

#include "tests/distributed/remote/token_folder.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::local_token_test {
namespace {

namespace fs = std::filesystem;
using internal::remote::FindLocalToken;
using internal::remote::MakeToken;
using internal::remote::PublishedToken;

internal::remote::Address At(const char* text) {
  return internal::remote::ParseAddress("Test", text);
}

TEST_CASE("A token is found at its own loopback address, while it lasts") {
  const ScopedTokenFolder folder;
  const std::string token = MakeToken();
  CHECK(token != MakeToken());
  std::optional<PublishedToken> published;
  published.emplace(At("127.0.0.1:7000"), token);
  CHECK(fs::status(folder.path()).permissions() == fs::perms::owner_all);
  CHECK(fs::status(folder.files().at(0)).permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(FindLocalToken(At("localhost:7000")) == token);
  for (const char* other : {"127.0.0.1:7001", "127.0.0.2:7000", "[::1]:7000"})
    CHECK(FindLocalToken(At(other)).empty());
  published.reset();
  CHECK(folder.files().empty());

  published.emplace(At("[::1]:7000"), token);
  CHECK(FindLocalToken(At("[0::1]:7000")) == token);
  CHECK(FindLocalToken(At("[2001:db8::1]:7000")).empty());
}

TEST_CASE("A dead worker's token is ignored, and then removed") {
  const ScopedTokenFolder folder;
  const fs::path kept = folder.path() / "kept";
  fs::path file;
  {
    const PublishedToken dying(At("127.0.0.1:7000"), MakeToken());
    file = folder.files().at(0);
    fs::copy_file(file, kept);
  }
  fs::copy_file(kept, file);
  CHECK(FindLocalToken(At("127.0.0.1:7000")).empty());
  const PublishedToken first(At("127.0.0.1:7001"), MakeToken());
  const PublishedToken second(At("127.0.0.1:7002"), MakeToken());
  CHECK_FALSE(fs::exists(file));
  CHECK(folder.files().size() == 3);
}

TEST_CASE("A token that another user could reach is not trusted") {
  const ScopedTokenFolder folder;
  const auto address = At("127.0.0.1:7000");
  const PublishedToken published(address, MakeToken());
  const fs::path file = folder.files().at(0);
  const auto publish = [] { PublishedToken(At("[::1]:1"), MakeToken()); };
  SECTION("by the file's permissions") {
    fs::permissions(file,
                    GENERATE(fs::perms::group_write, fs::perms::others_read),
                    fs::perm_options::add);
  }
  SECTION("by the folder's") {
    fs::permissions(folder.path(),
                    GENERATE(fs::perms::group_write, fs::perms::others_write),
                    fs::perm_options::add);
    CHECK_REFUSED(publish(), "only you", "TAPEFLOW_TOKEN_DIR");
  }
  SECTION("by a link") {
    const fs::path link = GENERATE(true, false) ? file : folder.path();
    const fs::path target = folder.path().parent_path() / "target";
    fs::rename(link, target);
    fs::create_symlink(target, link);
  }
  // Only root can give a folder away.
  if (geteuid() == 0) {
    SECTION("as its owner") {
      if (chown(folder.path().c_str(), 1, 1) != 0) return;
      CHECK_REFUSED(publish(), "only you");
    }
  }
  CHECK(FindLocalToken(address).empty());
}

}  // namespace
}  // namespace tapeflow::testing::local_token_test
