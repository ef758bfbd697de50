// File systems written in C. Include <tapeflow/c_api.h>, which includes this
// and states the rules for statuses and callbacks.

#ifndef TAPEFLOW_C_FILE_SYSTEM_H_
#define TAPEFLOW_C_FILE_SYSTEM_H_

#include <stddef.h>  // NOLINT(modernize-deprecated-headers)
#include <stdint.h>  // NOLINT(modernize-deprecated-headers)

// NOLINTBEGIN: this is C, with the names of C.

#ifdef __cplusplus
extern "C" {
#endif

struct tapeflow_status;

// What open_file fills. It starts as zeros.
typedef struct tapeflow_file {
  void* handle;  // Anything, for read_file and close_file.
  uint64_t size;
  // Text that changes whenever the content does, and lasts until close_file.
  // Unless it is NULL or empty, reads go through the block cache.
  const char* version;
} tapeflow_file;

// The files of one URL scheme. Several threads may call back at once. A `url`
// is the whole URL, and like `into` and `data` is borrowed for the call.
typedef struct tapeflow_file_system {
  size_t struct_size;  // sizeof(tapeflow_file_system), so that it can grow.
  void* user_data;     // Stays yours, and must last as long as it is used.

  // Fails with TAPEFLOW_NOT_FOUND if there is no such file.
  void (*open_file)(void* user_data, const char* url, tapeflow_file* file,
                    struct tapeflow_status* status);
  // Fills all of `into`, or fails. The range is within the file. If the file
  // has been replaced, give the old bytes or fail.
  void (*read_file)(void* user_data, void* handle, uint64_t offset, void* into,
                    size_t bytes, struct tapeflow_status* status);
  // Called once for each open_file that succeeded. May be NULL.
  void (*close_file)(void* user_data, void* handle);

  // These four are all NULL if it is read-only. What begin_write gives goes to
  // each append, and then once to commit or, after any failure before that, to
  // discard. Only a commit that succeeds may change what `url` holds.
  void* (*begin_write)(void* user_data, const char* url,
                       struct tapeflow_status* status);
  void (*append)(void* user_data, void* writer, const void* data, size_t bytes,
                 struct tapeflow_status* status);
  void (*commit)(void* user_data, void* writer, struct tapeflow_status* status);
  void (*discard)(void* user_data, void* writer);

  // May be NULL.
  void (*remove_file)(void* user_data, const char* url,
                      struct tapeflow_status* status);
} tapeflow_file_system;

// Each of these gives a tapeflow_code.

// Sends every "scheme://..." to a copy of `file_system` for the rest of the
// process, from C++ code too. Fails if the scheme is taken.
int32_t tapeflow_register_file_system(const char* scheme,
                                      const tapeflow_file_system* file_system,
                                      struct tapeflow_status* status);

// Sets the size of the block cache, where 0 turns it off, and how long it
// keeps a block.
int32_t tapeflow_set_block_cache(uint64_t max_bytes, double max_age_seconds,
                                 struct tapeflow_status* status);

// Deletes a file. This is how one in mem:// gives back its memory.
int32_t tapeflow_remove_file(const char* path_or_url,
                             struct tapeflow_status* status);

#ifdef __cplusplus
}  // extern "C"
#endif

// NOLINTEND

#endif  // TAPEFLOW_C_FILE_SYSTEM_H_
