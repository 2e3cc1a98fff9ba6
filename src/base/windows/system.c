#include "base/system.h"

#include "base/memory.h"
#include "base/thread.h"
#include "base/windows/win32.h"

#include <ctype.h>
#include <stdlib.h>

bool ig_system_has_amx(void) {
    return false;
}

bool ig_system_grant_amx(void) {
    return false;
}

double ig_seconds(void) {
    LARGE_INTEGER ticks;
    LARGE_INTEGER a_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&a_second);
    return (double)ticks.QuadPart / (double)a_second.QuadPart;
}

bool ig_local_time(int64_t seconds, struct tm *parts) {
    return _localtime64_s(parts, &(__time64_t){seconds}) == 0;
}

int ig_machine_core_count(void) {
    return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

// The mask is empty in a process that spans groups of 64 processors.
int ig_core_count(void) {
    DWORD_PTR allowed = 0;
    DWORD_PTR present;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present);
    int count = 0;
    for (; allowed; allowed &= allowed - 1)
        count++;
    return count ? count : ig_machine_core_count();
}

static MEMORYSTATUSEX memory_status(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return status;
}

uint64_t ig_host_memory_bytes(void) {
    return memory_status().ullTotalPhys;
}

uint64_t ig_host_free_bytes(void) {
    return memory_status().ullAvailPhys;
}

long ig_os_process_id(void) {
    return (long)GetCurrentProcessId();
}

// Takes `text`, and gives an equal string that lasts as long as the process, as getenv's do.
static const char *keep(char *text) {
    static IG_ARRAY(char *) kept;
    static ig_mutex keeping = IG_MUTEX_INIT;
    const char *found = NULL;
    ig_lock(&keeping);
    for (size_t i = 0; i < kept.count && !found; i++)
        if (strcmp(kept.items[i], text) == 0)
            found = kept.items[i];
    if (found || IG_PUSH(&kept, text) != INGOT_OK)
        free(text);
    else
        found = text;
    ig_unlock(&keeping);
    return found;
}

const char *ig_environment(const char *name) {
    wchar_t *wide_name = ig_win_widen(name);
    DWORD size = wide_name ? GetEnvironmentVariableW(wide_name, NULL, 0) : 0;
    wchar_t *wide = size > 1 ? malloc(size * sizeof *wide) : NULL;
    DWORD length = wide ? GetEnvironmentVariableW(wide_name, wide, size) : 0;
    char *value = length > 0 && length < size ? ig_win_narrow(wide) : NULL;
    free(wide_name);
    free(wide);
    return value ? keep(value) : NULL;
}

// Where PATH has a file, or NULL. free() it.
static wchar_t *find_on_path(const wchar_t *name) {
    const char *listed = ig_environment("PATH");
    wchar_t *folders = listed ? ig_win_widen(listed) : NULL;
    DWORD size = folders ? SearchPathW(folders, name, NULL, 0, NULL, NULL) : 0;
    wchar_t *found = size ? calloc(size, sizeof *found) : NULL;
    if (found)
        SearchPathW(folders, name, NULL, size, found, NULL);
    free(folders);
    return found;
}

static HMODULE load_from(const wchar_t *name, DWORD places, DWORD *code) {
    if (!name)
        return NULL;
    DWORD mode;
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); // or a damaged one would open a dialogue
    HMODULE library = LoadLibraryExW(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | places);
    *code = GetLastError();
    SetThreadErrorMode(mode, NULL);
    return library;
}

// A bare name is sought beside the program, in the system's folder and on PATH, but not in the
// current folder, which may hold a stranger's files.
static HMODULE load(const char *name, DWORD *code) {
    *code = ERROR_MOD_NOT_FOUND;
    wchar_t *bare = strpbrk(name, IG_OS_SEPARATORS) ? NULL : ig_win_widen(name);
    HMODULE library = load_from(bare, 0, code);
    if (!library) {
        wchar_t *path = bare ? find_on_path(bare) : NULL;
        if (strpbrk(name, IG_OS_SEPARATORS))
            path = ig_win_path(name);
        library = load_from(path, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, code);
        free(path);
    }
    free(bare);
    return library;
}

void *ig_library_open(const char *const *names) {
    bool told = false;
    for (size_t i = 0; names[i]; i++) {
        DWORD code;
        HMODULE library = load(names[i], &code);
        if (library)
            return library;
        // The message is of the first name that is meant for this system, if any is.
        if (!told && code == ERROR_MOD_NOT_FOUND)
            ig_error_set("%s, or a library that it needs, was not found", names[i]);
        else if (!told)
            ig_error_set("%s does not load (Windows error %lu)", names[i], code);
        told |= strstr(names[i], ".dll") != NULL;
    }
    return NULL;
}

bool ig_library_function(void *library, const char *name, void *function) {
    FARPROC address = GetProcAddress(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

size_t ig_os_root_length(const char *path) {
    size_t length = strspn(path, IG_OS_SEPARATORS);
    if (length == 2) { // a server and its share, or "?" and a drive
        for (int part = _strnicmp(path + 2, "?\\UNC\\", 6) == 0 ? 4 : 2; part > 0; part--) {
            length += strcspn(path + length, IG_OS_SEPARATORS);
            length += path[length] != '\0';
        }
        return length;
    }
    if (isalpha((unsigned char)path[0]) && path[1] == ':')
        return strspn(path + 2, IG_OS_SEPARATORS) ? 3 : 2;
    return length > 0;
}
