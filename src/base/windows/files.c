// The open files and the memory of os.h, on Windows.
#include "base/windows/win32.h"

#include "base/memory.h"
#include "base/system.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>

bool ig_os_open(const char *path, ig_os_use use, ig_os_file *file) {
    static const struct {
        DWORD access, creation;
    } ways[] = {
        [IG_OS_READ] = {GENERIC_READ, OPEN_EXISTING},
        [IG_OS_CREATE] = {GENERIC_WRITE, CREATE_NEW},
        // Without this one right, each write goes to the end.
        [IG_OS_APPEND] = {FILE_GENERIC_WRITE & ~FILE_WRITE_DATA, OPEN_ALWAYS},
        [IG_OS_LOCK] = {GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS},
    };
    HANDLE handle = INVALID_HANDLE_VALUE;
    bool opened =
        ig_win_open(path, ways[use].access, ways[use].creation, FILE_ATTRIBUTE_NORMAL, &handle);
    *file = (ig_os_file)handle;
    return opened;
}

bool ig_os_close(ig_os_file file) {
    return CloseHandle((HANDLE)file) || ig_win_fail(GetLastError());
}

// At the file's own position if `at` is NULL.
static bool read_some(ig_os_file file, OVERLAPPED *at, void *data, size_t bytes, size_t *moved) {
    DWORD count = 0;
    bool done = ReadFile((HANDLE)file, data, (DWORD)bytes, &count, at);
    DWORD code = GetLastError();
    *moved = count;
    return done || code == ERROR_BROKEN_PIPE || code == ERROR_HANDLE_EOF || ig_win_fail(code);
}

static bool write_some(ig_os_file file, OVERLAPPED *at, const void *data, size_t bytes,
                       size_t *moved) {
    DWORD count = 0;
    bool done = WriteFile((HANDLE)file, data, (DWORD)bytes, &count, at);
    *moved = count;
    return done || ig_win_fail(GetLastError());
}

bool ig_os_read(ig_os_file file, void *data, size_t bytes, size_t *moved) {
    return read_some(file, NULL, data, bytes, moved);
}

bool ig_os_write(ig_os_file file, const void *data, size_t bytes, size_t *moved) {
    return write_some(file, NULL, data, bytes, moved);
}

bool ig_os_read_at(ig_os_file file, uint64_t offset, void *data, size_t bytes, size_t *moved) {
    OVERLAPPED at = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    return read_some(file, &at, data, bytes, moved);
}

bool ig_os_write_at(ig_os_file file, uint64_t offset, const void *data, size_t bytes,
                    size_t *moved) {
    OVERLAPPED at = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    return write_some(file, &at, data, bytes, moved);
}

char *ig_os_temporary_folder(void) {
    const char *chosen = ig_environment("TMPDIR");
    wchar_t usual[MAX_PATH + 1];
    if (!chosen && GetTempPathW(MAX_PATH + 1, usual) - 1 < MAX_PATH)
        return ig_win_narrow(usual);
    return ig_format("%s", chosen ? chosen : ".");
}

bool ig_os_open_temporary(const char *folder, ig_os_file *file) {
    static atomic_uint serial;
    HANDLE handle = INVALID_HANDLE_VALUE;
    bool opened;
    do {
        char *path = ig_format("%s/ingot-%ld-%u", folder, ig_os_process_id(), serial++);
        errno = ENOMEM;
        opened = path && ig_win_open(path, GENERIC_READ | GENERIC_WRITE, CREATE_NEW,
                                     FILE_FLAG_DELETE_ON_CLOSE, &handle);
        free(path);
    } while (!opened && errno == EEXIST);
    *file = (ig_os_file)handle;
    return opened;
}

static bool is_on_disk(ig_os_file file) {
    return GetFileType((HANDLE)file) == FILE_TYPE_DISK;
}

bool ig_os_sync(ig_os_file file) {
    return !is_on_disk(file) || FlushFileBuffers((HANDLE)file) || ig_win_fail(GetLastError());
}

bool ig_os_size(ig_os_file file, uint64_t *bytes) {
    LARGE_INTEGER size = {.QuadPart = 0};
    bool known = !is_on_disk(file) || GetFileSizeEx((HANDLE)file, &size);
    *bytes = (uint64_t)size.QuadPart;
    return known || ig_win_fail(GetLastError());
}

// The first byte, which is what Python's filelock takes here.
bool ig_os_lock(ig_os_file file) {
    OVERLAPPED start = {0};
    DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
    return LockFileEx((HANDLE)file, flags, 0, 1, 0, &start) || ig_win_fail(GetLastError());
}

const void *ig_os_map(ig_os_file file, size_t bytes) {
    HANDLE section = CreateFileMappingW((HANDLE)file, NULL, PAGE_READONLY, 0, 0, NULL);
    const void *data = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, bytes) : NULL;
    if (!data)
        ig_win_fail(GetLastError());
    if (section)
        CloseHandle(section);
    return data;
}

void ig_os_unmap(const void *data, size_t bytes) {
    (void)bytes;
    UnmapViewOfFile(data);
}

// Unlocking pages that are not locked takes them out of the working set.
void ig_os_evict(const void *data, size_t bytes) {
    VirtualUnlock((void *)data, bytes);
}

// Large pages need a privilege that users lack, so these are ordinary ones.
void *ig_os_pages_new(size_t bytes) {
    return VirtualAlloc(NULL, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void ig_os_pages_free(void *pages, size_t bytes) {
    (void)bytes;
    VirtualFree(pages, 0, MEM_RELEASE);
}

void *ig_os_aligned_new(size_t alignment, size_t bytes) {
    return _aligned_malloc(bytes, alignment);
}

void ig_os_aligned_free(void *block) {
    _aligned_free(block);
}
