// What the files of this folder share: Windows' header, its errors as errno, and its UTF-16.
#ifndef IG_BASE_WINDOWS_WIN32_H
#define IG_BASE_WINDOWS_WIN32_H

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "base/os.h"

// Sets errno from a Windows error, and gives false.
bool ig_win_fail(DWORD code);

// free() each. NULL, with errno set, on failure.
wchar_t *ig_win_widen(const char *text);
char *ig_win_narrow(const wchar_t *text);
// In a form that is free of the limit of 260 characters.
wchar_t *ig_win_path(const char *path);

// Others may read, write, rename and remove the file meanwhile, as they may on POSIX.
bool ig_win_open(const char *path, DWORD access, DWORD creation, DWORD flags, HANDLE *file);

#endif
