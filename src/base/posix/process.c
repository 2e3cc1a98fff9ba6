#include "base/process.h"

#include "base/memory.h"
#include "base/os.h"
#include "base/system.h"

#include <fcntl.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ; // NOLINT(readability-redundant-declaration): only glibc's unistd.h has it

enum { READ_END, WRITE_END };

struct ig_process {
    pid_t id; // also that of its process group
    // Both ends of its input stay open here, so that writing to a dead child raises no SIGPIPE.
    int input[2], output[2];
};

static bool open_pipe(int ends[2]) {
    return pipe(ends) == 0 && fcntl(ends[READ_END], F_SETFD, FD_CLOEXEC) == 0 &&
           fcntl(ends[WRITE_END], F_SETFD, FD_CLOEXEC) == 0;
}

static void close_end(int *end) {
    if (*end >= 0)
        close(*end);
    *end = -1;
}

// Gives 0 or an errno, as posix_spawn does.
static int spawn(ig_process *process, const char *const *words) {
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t ignored; // by the command, which the child would inherit
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    int code = posix_spawn_file_actions_init(&files);
    if (code)
        return code;
    code = posix_spawnattr_init(&attributes);
    if (!code) {
        posix_spawnattr_setsigdefault(&attributes, &ignored);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
        code = posix_spawn_file_actions_adddup2(&files, process->input[READ_END], STDIN_FILENO);
        if (!code)
            code =
                posix_spawn_file_actions_adddup2(&files, process->output[WRITE_END], STDOUT_FILENO);
        if (!code)
            code = posix_spawnp(&process->id, words[0], &files, &attributes, (char *const *)words,
                                environ);
        posix_spawnattr_destroy(&attributes);
    }
    posix_spawn_file_actions_destroy(&files);
    return code;
}

ingot_status ig_process_start(const char *const *words, ig_process **process) {
    ig_process *made = *process = ig_allocate(1, sizeof *made);
    if (!made)
        return INGOT_ERROR_MEMORY;
    *made = (ig_process){0, {-1, -1}, {-1, -1}};
    bool piped = open_pipe(made->input) && open_pipe(made->output) &&
                 fcntl(made->input[WRITE_END], F_SETFL, O_NONBLOCK) == 0;
    int code = piped ? spawn(made, words) : errno;
    close_end(&made->output[WRITE_END]);
    if (!code)
        return INGOT_OK;
    made->id = 0;
    ig_process_end(made, 0);
    *process = NULL;
    errno = code;
    return ig_fail_file("start", words[0]);
}

static bool is_passing(int code) {
    return code == EINTR || code == EAGAIN;
}

ingot_status ig_process_exchange(ig_process *process, double seconds, ig_exchange *exchange) {
    struct pollfd ends[] = {{process->output[READ_END], POLLIN},
                            {exchange->input_bytes ? process->input[WRITE_END] : -1, POLLOUT}};
    exchange->output_bytes = 0;
    if (poll(ends, 2, (int)ceil(1000 * fmin(fmax(seconds, 0), 3600))) < 0)
        return is_passing(errno) ? INGOT_OK : ig_fail_file("wait for", "it");
    ssize_t written =
        ends[1].revents ? write(ends[1].fd, exchange->input, exchange->input_bytes) : 0;
    if (written < 0 && !is_passing(errno))
        return ig_fail_file("write to", "it");
    if (written > 0) {
        exchange->input += written;
        exchange->input_bytes -= (size_t)written;
    }
    if (!ends[0].revents)
        return INGOT_OK;
    ssize_t got = read(ends[0].fd, exchange->output, sizeof exchange->output);
    if (got < 0)
        return is_passing(errno) ? INGOT_OK : ig_fail_file("read from", "it");
    exchange->output_bytes = (size_t)got;
    exchange->closed = got == 0;
    return INGOT_OK;
}

static int wait_for(pid_t id, double seconds) {
    int status = 0;
    for (double end = ig_seconds() + seconds; waitpid(id, &status, WNOHANG) == 0;
         poll(NULL, 0, 2)) {
        if (ig_seconds() < end)
            continue;
        kill(-id, SIGKILL);
        kill(id, SIGKILL); // it may have left its group
        while (waitpid(id, &status, 0) < 0 && errno == EINTR) {
        }
        return -1;
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

int ig_process_end(ig_process *process, double seconds) {
    if (!process)
        return 0;
    close_end(&process->input[READ_END]);
    close_end(&process->input[WRITE_END]);
    int status = process->id > 0 ? wait_for(process->id, seconds) : 0;
    close_end(&process->output[READ_END]);
    free(process);
    return status;
}
