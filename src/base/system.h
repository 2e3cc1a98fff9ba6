// What the operating system knows: time, cores, memory, the environment and shared libraries.
#ifndef IG_BASE_SYSTEM_H
#define IG_BASE_SYSTEM_H

#include "ingot/core.h"

#include <time.h>

// On a clock that never goes back.
double ig_seconds(void);
// `seconds` since 1970 in the user's time zone; false if that is out of range.
bool ig_local_time(int64_t seconds, struct tm *parts);
// Cores that this process may use.
int ig_core_count(void);
// Those that all processes here may use together, whichever this one is bound to.
int ig_machine_core_count(void);
uint64_t ig_host_memory_bytes(void);
uint64_t ig_host_free_bytes(void);

// Ingot uses AMX only on Linux, where a process must ask for it. The first tells whether it could
// ask, and the second asks.
bool ig_system_has_amx(void);
bool ig_system_grant_amx(void);

// As getenv, but in UTF-8 on every system, and NULL for an empty value too.
const char *ig_environment(const char *name);

// Opens the first of the NULL-terminated `names` that loads; NULL, with the message set, if none
// does. It stays loaded for good, since drivers crash when unloaded under their own threads.
void *ig_library_open(const char *const *names);
// Stores the function `name` in the function pointer at `function`; false if there is none.
// A NULL library stands for the program and what it links.
bool ig_library_function(void *library, const char *name, void *function);

#endif
