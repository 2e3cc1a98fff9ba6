#include "formats/download.h"

#include "base/file.h"
#include "base/sizes.h"
#include "base/thread.h"
#include "formats/sha256.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_FRUITLESS_TRIES = 4 };

typedef struct transfer {
    const ig_download_job *job;
    char *partial;
    bool checked;   // the etag is the file's hash
    ig_sha256 hash; // of the partial file, and its size
    ig_writer *writer;
    ig_http_reply reply;
    bool flowing;  // this try has had its first bytes
    bool hopeless; // trying again would not help
} transfer;

static void pause_for(double seconds) {
    ig_mutex mutex;
    ig_condition never;
    ig_mutex_init(&mutex);
    ig_condition_init(&never);
    ig_lock(&mutex);
    ig_condition_wait_for(&never, &mutex, seconds);
    ig_unlock(&mutex);
    ig_condition_destroy(&never);
    ig_mutex_destroy(&mutex);
}

static ingot_status report(const ig_download_job *job, uint64_t done, bool finished) {
    ingot_download download = {
        .file = job->name, .done_bytes = done, .total_bytes = job->bytes, .finished = finished};
    if (job->desc->on_download && !job->desc->on_download(job->desc->user, &download))
        return ig_fail(INGOT_ERROR_CANCELLED, "it was cancelled");
    return INGOT_OK;
}

static ingot_status start_over(transfer *run) {
    ig_writer_finish(run->writer, INGOT_ERROR_CANCELLED);
    run->writer = NULL;
    run->hash = ig_sha256_start();
    IG_TRY(ig_remove(run->partial));
    return ig_writer_append(run->partial, &run->writer);
}

// Takes up what an earlier run left, but only where the hash will show a wrong byte in it.
static ingot_status take_up(transfer *run) {
    ig_mapping left;
    if (!run->checked || ig_file_map(run->partial, &left) != INGOT_OK)
        return start_over(run);
    run->hash = ig_sha256_start();
    ig_sha256_add(&run->hash, left.data, left.bytes);
    ig_file_unmap(&left);
    if (run->hash.bytes > run->job->bytes)
        return start_over(run);
    return ig_writer_append(run->partial, &run->writer);
}

static ingot_status check_size(const ig_download_job *job, uint64_t bytes) {
    if (bytes <= job->most_bytes)
        return INGOT_OK;
    return ig_fail(INGOT_ERROR_FORMAT, "it is larger than %s, the limit for a file of its kind",
                   ig_bytes_text(job->most_bytes).text);
}

static ingot_status store(transfer *run, const void *data, size_t bytes) {
    if (!run->flowing && run->reply.code == 200 && run->hash.bytes > 0)
        IG_TRY(start_over(run)); // the server ignored the range
    const char *range = run->reply.range;
    if (!run->flowing && run->reply.code == 206 &&
        strtoull(range + strcspn(range, "0123456789"), NULL, 10) != run->hash.bytes)
        return ig_fail(INGOT_ERROR_IO, "the server sent another part than the one asked for");
    run->flowing = true;
    if (run->job->bytes && bytes > run->job->bytes - run->hash.bytes)
        return ig_fail(INGOT_ERROR_IO, "the server sent more than the %" PRIu64 " bytes promised",
                       run->job->bytes);
    IG_TRY(check_size(run->job, run->hash.bytes + bytes));
    ig_sha256_add(&run->hash, data, bytes);
    return ig_writer_write(run->writer, data, bytes);
}

static ingot_status receive(void *user, const void *data, size_t bytes) {
    transfer *run = user;
    ingot_status status = bytes ? store(run, data, bytes) : INGOT_OK;
    if (!status)
        status = report(run->job, run->hash.bytes, false);
    run->hopeless = status != INGOT_OK;
    return status;
}

static ingot_status try_once(transfer *run) {
    const ig_download_job *job = run->job;
    run->flowing = false;
    IG_TRY(ig_http_get(job->http, job->address, run->hash.bytes, receive, run, &run->reply));
    long code = run->reply.code;
    if (code != 200 && code != 206) {
        run->hopeless = code < 500 && code != 429 && code != 408;
        return ig_fail(INGOT_ERROR_IO, "the server answered with status %ld", code);
    }
    if (run->hash.bytes < job->bytes)
        return ig_fail(INGOT_ERROR_IO, "the server stopped early");
    return INGOT_OK;
}

static ingot_status receive_rest(transfer *run) {
    uint64_t furthest = run->hash.bytes;
    for (int fruitless = 0; !run->job->bytes || run->hash.bytes < run->job->bytes;) {
        ingot_status status = try_once(run);
        if (!status || run->hopeless)
            return status;
        fruitless = run->hash.bytes > furthest ? 0 : fruitless + 1;
        if (run->hash.bytes > furthest)
            furthest = run->hash.bytes;
        if (fruitless == MOST_FRUITLESS_TRIES)
            return ig_fail(status, "%s; run it again%s", ingot_error_message(),
                           run->checked && furthest ? " to resume" : "");
        pause_for(0.1 * fruitless * fruitless);
    }
    return INGOT_OK;
}

static bool is_intact(const transfer *run) {
    char digits[IG_SHA256_DIGITS + 1];
    ig_sha256_finish(run->hash, digits);
    return !run->checked || strcmp(digits, run->job->etag) == 0;
}

static ingot_status receive_whole(transfer *run) {
    IG_TRY(take_up(run));
    bool resumed = run->hash.bytes > 0;
    IG_TRY(receive_rest(run));
    if (resumed && !is_intact(run)) { // the fault may be in the old part
        IG_TRY(start_over(run));
        IG_TRY(receive_rest(run));
    }
    if (is_intact(run))
        return INGOT_OK;
    IG_TRY(start_over(run));
    return ig_fail(INGOT_ERROR_IO,
                   "it arrived damaged: its SHA-256 is not the one promised; run it again");
}

static ingot_status download_locked(const ig_download_job *job) {
    transfer run = {.job = job, .partial = ig_format("%s.incomplete", job->path)};
    if (!run.partial)
        return INGOT_ERROR_MEMORY;
    run.checked = strlen(job->etag) == IG_SHA256_DIGITS &&
                  strspn(job->etag, "0123456789abcdef") == IG_SHA256_DIGITS;
    ingot_status status = receive_whole(&run);
    if (status && run.writer)
        ig_writer_flush(run.writer);
    status = ig_writer_finish(run.writer, status);
    if (!status)
        status = ig_rename(run.partial, job->path);
    free(run.partial);
    return status ? status : report(job, run.hash.bytes, true);
}

ingot_status ig_download(const ig_download_job *job) {
    if (ig_is_file(job->path))
        return INGOT_OK;
    IG_TRY(check_size(job, job->bytes));
    ig_file_lock *lock;
    ingot_status status = ig_file_lock_take(job->lock, &lock);
    if (status == INGOT_ERROR_TIMEOUT)
        ig_log(INGOT_LOG_INFO, "waiting for another program that is downloading %s", job->name);
    while (status == INGOT_ERROR_TIMEOUT) {
        IG_TRY(report(job, 0, false));
        pause_for(0.1);
        status = ig_file_lock_take(job->lock, &lock);
    }
    if (!status && !ig_is_file(job->path))
        status = download_locked(job);
    ig_file_lock_release(lock);
    return status;
}
