#include "base/process.h"

#include "base/memory.h"
#include "base/sizes.h"
#include "base/windows/win32.h"

#include <math.h>
#include <stdlib.h>

// A pipe that does not block takes a write whole or not at all, so writes are far smaller than it.
enum { PIPE_BYTES = 1 << 16, WRITE_BYTES = 1 << 12 };

struct ig_process {
    HANDLE child, input, output;
};

static void close_handle(HANDLE handle) {
    if (handle)
        CloseHandle(handle);
}

// Quotes each word as the C runtime will read it: backslashes are doubled only before a quote.
static wchar_t *command_line(const char *const *words) {
    size_t bytes = 1;
    for (const char *const *word = words; *word; word++)
        bytes += 2 * strlen(*word) + 3;
    char *line = ig_allocate(bytes, 1), *at = line;
    errno = ENOMEM;
    for (const char *const *word = words; line && *word; word++) {
        *at++ = '"';
        for (const char *c = *word; *c; *at++ = *c++) {
            char next = c[strspn(c, "\\")];
            if (next == '"' || next == '\0')
                *at++ = '\\';
        }
        *at++ = '"';
        *at++ = word[1] ? ' ' : '\0';
    }
    wchar_t *wide = line ? ig_win_widen(line) : NULL;
    free(line);
    return wide;
}

static bool spawn(ig_process *process, wchar_t *line) {
    STARTUPINFOW start = {sizeof start, .dwFlags = STARTF_USESTDHANDLES,
                          .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
    PROCESS_INFORMATION made = {0};
    DWORD mode = PIPE_NOWAIT;
    bool started =
        CreatePipe(&start.hStdInput, &process->input, NULL, PIPE_BYTES) &&
        CreatePipe(&process->output, &start.hStdOutput, NULL, PIPE_BYTES) &&
        SetNamedPipeHandleState(process->input, &mode, NULL, NULL) &&
        SetHandleInformation(start.hStdInput, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) &&
        SetHandleInformation(start.hStdOutput, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) &&
        CreateProcessW(NULL, line, NULL, NULL, TRUE, CREATE_NEW_PROCESS_GROUP, NULL, NULL, &start,
                       &made);
    DWORD code = GetLastError();
    close_handle(start.hStdInput);
    close_handle(start.hStdOutput);
    close_handle(made.hThread);
    process->child = made.hProcess;
    return started || ig_win_fail(code);
}

ingot_status ig_process_start(const char *const *words, ig_process **process) {
    *process = ig_allocate(1, sizeof **process);
    if (!*process)
        return INGOT_ERROR_MEMORY;
    wchar_t *line = command_line(words);
    ingot_status status =
        line && spawn(*process, line) ? INGOT_OK : ig_fail_file("start", words[0]);
    free(line);
    if (status) {
        ig_process_end(*process, 0);
        *process = NULL;
    }
    return status;
}

// Anonymous pipes cannot be waited on, so this looks once and otherwise sleeps for a moment.
ingot_status ig_process_exchange(ig_process *process, double seconds, ig_exchange *exchange) {
    DWORD written = 0, waiting = 0, got = 0;
    DWORD bytes = (DWORD)IG_MIN(exchange->input_bytes, (size_t)WRITE_BYTES);
    // A child that has closed its input shows by its output, or by its silence.
    if (bytes > 0 && WriteFile(process->input, exchange->input, bytes, &written, NULL)) {
        exchange->input += written;
        exchange->input_bytes -= written;
    }
    exchange->closed = !PeekNamedPipe(process->output, NULL, 0, NULL, &waiting, NULL) ||
                       (waiting > 0 && !ReadFile(process->output, exchange->output,
                                                 sizeof exchange->output, &got, NULL));
    exchange->output_bytes = got;
    if (!written && !got && seconds > 0)
        Sleep(1);
    return INGOT_OK;
}

int ig_process_end(ig_process *process, double seconds) {
    if (!process)
        return 0;
    close_handle(process->input);
    DWORD status = (DWORD)-1;
    if (process->child &&
        WaitForSingleObject(process->child, (DWORD)ceil(1000 * seconds)) == WAIT_OBJECT_0)
        GetExitCodeProcess(process->child, &status);
    else if (process->child)
        TerminateProcess(process->child, 1);
    close_handle(process->child);
    close_handle(process->output);
    free(process);
    return (int)status;
}
