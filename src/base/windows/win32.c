#include "base/windows/win32.h"

#include <stdlib.h>
#include <wchar.h>

static int errno_of(DWORD code) {
    switch (code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_INVALID_NAME:
    case ERROR_BAD_PATHNAME:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME:
        return ENOENT;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS:
        return EEXIST;
    case ERROR_ACCESS_DENIED:
        return EACCES;
    case ERROR_WRITE_PROTECT:
        return EROFS;
    case ERROR_SHARING_VIOLATION:
    case ERROR_USER_MAPPED_FILE:
        return EBUSY;
    case ERROR_LOCK_VIOLATION:
        return EWOULDBLOCK;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
        return ENOSPC;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT:
        return ENOMEM;
    case ERROR_DIRECTORY:
        return ENOTDIR;
    case ERROR_DIR_NOT_EMPTY:
        return ENOTEMPTY;
    case ERROR_NOT_SAME_DEVICE:
        return EXDEV;
    case ERROR_FILENAME_EXCED_RANGE:
        return ENAMETOOLONG;
    case ERROR_TOO_MANY_OPEN_FILES:
        return EMFILE;
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA:
        return EPIPE;
    case ERROR_NO_UNICODE_TRANSLATION:
        return EILSEQ;
    default:
        return EIO;
    }
}

bool ig_win_fail(DWORD code) {
    errno = errno_of(code);
    return false;
}

wchar_t *ig_win_widen(const char *text) {
    int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    wchar_t *wide = length ? malloc((size_t)length * sizeof *wide) : NULL;
    if (wide)
        MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, length);
    else
        errno = length ? ENOMEM : EILSEQ;
    return wide;
}

char *ig_win_narrow(const wchar_t *text) {
    int bytes = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *narrow = bytes ? malloc((size_t)bytes) : NULL;
    if (narrow)
        WideCharToMultiByte(CP_UTF8, 0, text, -1, narrow, bytes, NULL, NULL);
    else
        errno = bytes ? ENOMEM : EILSEQ;
    return narrow;
}

// Behind the prefix Windows takes a path as it is, so it must first be made absolute, with
// backslashes and without "..".
static wchar_t *with_long_prefix(const wchar_t *path) {
    static const wchar_t for_drive[] = L"\\\\?\\", for_share[] = L"\\\\?\\UNC";
    enum { ROOM = sizeof for_share / sizeof *for_share };
    DWORD size = GetFullPathNameW(path, 0, NULL, NULL);
    wchar_t *result = size ? malloc((ROOM + size) * sizeof *result) : NULL;
    DWORD length = result ? GetFullPathNameW(path, size, result + ROOM, NULL) : 0;
    if (!length || length >= size) {
        errno = size && !result ? ENOMEM : ENOENT;
        free(result);
        return NULL;
    }
    const wchar_t *full = result + ROOM;
    const wchar_t *prefix = L"";
    if (full[1] == L':') {
        prefix = for_drive;
    } else if (full[1] == L'\\' && full[2] != L'?' && full[2] != L'.') {
        prefix = for_share;
        full++;
    }
    wmemmove(result + wcslen(prefix), full, wcslen(full) + 1);
    return wmemcpy(result, prefix, wcslen(prefix));
}

wchar_t *ig_win_path(const char *path) {
    wchar_t *given = ig_win_widen(path);
    wchar_t *full = given ? with_long_prefix(given) : NULL;
    free(given);
    return full;
}

bool ig_win_open(const char *path, DWORD access, DWORD creation, DWORD flags, HANDLE *file) {
    wchar_t *wide = ig_win_path(path);
    if (!wide)
        return false;
    *file = CreateFileW(wide, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                        creation, flags, NULL);
    DWORD code = GetLastError();
    free(wide);
    return *file != INVALID_HANDLE_VALUE || ig_win_fail(code);
}
