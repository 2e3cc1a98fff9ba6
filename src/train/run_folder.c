#include "train/run_folder.h"

#include "base/sizes.h"
#include "formats/optimizer_state.h"
#include "formats/run_file.h"
#include "train/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define CHECKPOINT_PREFIX "step-"
// Padded, so that names sort by step.
#define CHECKPOINT_NAME CHECKPOINT_PREFIX "%010lld.safetensors"
#define MOST_METRICS_BYTES (UINT64_C(1) << 34)

struct ig_run_folder {
    char *path, *checkpoints_path, *record_path, *lock_path, *metrics_path;
    char *restored_path;
    bool overwrite, resume;
    json_t *earlier; // the record of the run that is resumed
    json_t *record;  // of this one, once started
    ig_file_lock *lock;
    ig_writer *metrics;
    ig_history history;
};

static bool is_checkpoint(const char *name) {
    size_t prefix = strlen(CHECKPOINT_PREFIX);
    return !strncmp(name, CHECKPOINT_PREFIX, prefix) && strspn(name + prefix, "0123456789") == 10 &&
           !strcmp(name + prefix + 10, ".safetensors");
}

static ingot_status remove_all_but(const char *folder, bool (*wanted)(const char *),
                                   size_t newest) {
    ig_names paths = {0};
    ingot_status status = ig_folder_paths(folder, wanted, &paths);
    for (size_t i = 0; !status && i + newest < paths.count; i++)
        status = ig_remove(paths.items[i]);
    ig_names_free(&paths);
    return status;
}

static ingot_status prune(ig_run_folder *folder, size_t count) {
    return remove_all_but(folder->checkpoints_path, is_checkpoint, count);
}

// What a killed run was writing may be as large as the model.
static ingot_status sweep(ig_run_folder *folder) {
    IG_TRY(remove_all_but(folder->path, ig_is_unfinished, 0));
    return remove_all_but(folder->checkpoints_path, ig_is_unfinished, 0);
}

static ingot_status lock(ig_run_folder *folder) {
    ingot_status status = ig_file_lock_take(folder->lock_path, &folder->lock);
    if (status == INGOT_ERROR_TIMEOUT)
        return ig_fail(INGOT_ERROR_IO,
                       "another run is writing to %s; wait for it to end, or choose another folder",
                       folder->path);
    return status;
}

// A run that was killed before it wrote its record leaves an empty folder of checkpoints.
static ingot_status holds_work(const ig_run_folder *folder, bool *holds) {
    IG_TRY(ig_folder_holds_work(folder->path, IG_RUN_CHECKPOINTS, holds));
    if (*holds)
        return INGOT_OK;
    return ig_folder_holds_work(folder->checkpoints_path, ig_path_name(folder->lock_path), holds);
}

// What it finds stays true only under the lock, which it takes if a run has ever been here.
static ingot_status inspect(ig_run_folder *folder) {
    if (!folder->lock && ig_is_file(folder->lock_path))
        IG_TRY(lock(folder));
    json_decref(folder->earlier);
    folder->earlier = NULL;
    bool has_record = ig_is_file(folder->record_path);
    if (has_record && folder->resume) {
        IG_TRY(ig_json_read(folder->record_path, &folder->earlier));
        ingot_status status = ig_run_record_check(folder->earlier);
        return status ? ig_fail_in(status, "%s", folder->record_path) : INGOT_OK;
    }
    bool holds;
    IG_TRY(holds_work(folder, &holds));
    if (!holds || folder->overwrite)
        return INGOT_OK;
    if (has_record)
        return ig_fail(INGOT_ERROR_ARGUMENT,
                       "%s holds an earlier run; continue it with `resume`, replace it with "
                       "`overwrite`, or choose another folder",
                       folder->path);
    return ig_fail(INGOT_ERROR_ARGUMENT,
                   "%s is not empty%s; choose another folder, or write into it with `overwrite`",
                   folder->path, folder->resume ? ", and holds no run to resume" : "");
}

ingot_status ig_run_folder_open(const char *path, bool overwrite, bool resume,
                                ig_run_folder **folder) {
    *folder = NULL;
    ig_run_folder *f = ig_allocate(1, sizeof *f);
    if (!f)
        return INGOT_ERROR_MEMORY;
    f->overwrite = overwrite;
    f->resume = resume;
    f->path = ig_format("%s", path);
    f->checkpoints_path = ig_path_join(path, IG_RUN_CHECKPOINTS);
    f->record_path = ig_path_join(path, IG_RUN_FILE);
    f->lock_path = ig_path_join(path, IG_RUN_CHECKPOINTS "/run.lock");
    f->metrics_path = ig_path_join(path, IG_RUN_METRICS);
    ingot_status status = INGOT_ERROR_MEMORY;
    if (f->path && f->checkpoints_path && f->record_path && f->lock_path && f->metrics_path)
        status = inspect(f);
    if (status)
        ig_run_folder_close(f);
    else
        *folder = f;
    return status;
}

void ig_run_folder_close(ig_run_folder *folder) {
    if (!folder)
        return;
    if (folder->metrics) // each line was flushed, and any failure reported, as it was written
        (void)ig_writer_finish(folder->metrics, INGOT_OK);
    ig_file_lock_release(folder->lock);
    json_decref(folder->earlier);
    json_decref(folder->record);
    free(folder->path);
    free(folder->checkpoints_path);
    free(folder->record_path);
    free(folder->lock_path);
    free(folder->metrics_path);
    free(folder->restored_path);
    free(folder);
}

ingot_status ig_run_check_outputs(const char *path, const ingot_model *model) {
    ig_names paths = {0};
    char *checkpoints = ig_path_join(path, IG_RUN_CHECKPOINTS);
    ingot_status status =
        checkpoints ? ig_folder_paths(checkpoints, is_checkpoint, &paths) : INGOT_ERROR_MEMORY;
    free(checkpoints);
    const char *const names[] = {IG_RUN_METRICS, IG_RUN_REPORT, IG_RUN_FILE, IG_RUN_REFERENCE};
    for (size_t i = 0; !status && i < IG_COUNT(names); i++)
        status = ig_names_add(&paths, ig_path_join(path, names[i]));
    for (size_t i = 0; !status && i < paths.count; i++)
        status = ig_model_check_output(model, paths.items[i]);
    ig_names_free(&paths);
    return status;
}

ingot_status ig_run_folder_room(const ig_run_folder *folder, size_t kept, ig_room *room) {
    IG_TRY(ig_path_room(folder->path, room));
    ig_names paths = {0};
    ingot_status status = ig_folder_paths(folder->checkpoints_path, is_checkpoint, &paths);
    for (size_t i = 0; room->free_bytes < UINT64_MAX && i + kept < paths.count; i++)
        room->free_bytes += ig_file_bytes(paths.items[i]);
    ig_names_free(&paths);
    return status;
}

bool ig_run_folder_is_finished(const ig_run_folder *folder) {
    return json_object_get(folder->record, IG_RUN_ENDED) != NULL;
}

json_t *ig_run_folder_earlier(const ig_run_folder *folder) {
    return folder ? folder->earlier : NULL;
}

// A damaged checkpoint is renamed once it is passed over, or pruning would keep it as the newest.
static ingot_status restore(ig_run_folder *folder, ig_run_state *state) {
    ig_names paths = {0};
    ingot_status status = ig_folder_paths(folder->checkpoints_path, is_checkpoint, &paths);
    for (size_t i = paths.count; !status && i-- > 0;) {
        status = ig_checkpoint_read(paths.items[i], state);
        if (!status) {
            folder->restored_path = paths.items[i];
            paths.items[i] = NULL;
        }
        if (status != INGOT_ERROR_FORMAT)
            break;
        ig_log(INGOT_LOG_WARNING, "setting a damaged checkpoint aside: %s", ingot_error_message());
        char *aside = ig_format("%s.damaged", paths.items[i]);
        status = aside ? ig_rename(paths.items[i], aside) : INGOT_ERROR_MEMORY;
        free(aside);
    }
    ig_names_free(&paths);
    return status;
}

const char *ig_run_folder_restored(const ig_run_folder *folder) {
    return folder ? folder->restored_path : NULL;
}

static ingot_status keep_metrics(const ig_run_folder *folder, int64_t lines) {
    char *text = NULL;
    size_t bytes = 0, kept = 0;
    if (lines && ig_is_file(folder->metrics_path))
        IG_TRY(ig_file_read(folder->metrics_path, MOST_METRICS_BYTES, &text, &bytes));
    for (size_t i = 0; i < bytes && lines; i++) {
        if (text[i] == '\n') {
            kept = i + 1;
            lines--;
        }
    }
    ingot_status status = ig_file_write(folder->metrics_path, text ? text : "", kept);
    free(text);
    return status;
}

static int64_t read_step(const json_t *end, const char *key, int64_t otherwise) {
    int64_t step;
    return ig_json_count(end, key, &step) ? step : otherwise;
}

static void read_end(const json_t *end, ingot_step_report *report) {
    report->step = report->steps = read_step(end, "steps", report->steps);
    report->loss = ig_unpack_number(end, "loss");
    report->eval_loss = ig_unpack_number(end, "eval_loss");
    report->evaluated = !isnan(report->eval_loss);
    report->first_eval_loss = ig_unpack_number(end, "first_eval_loss");
    report->first_accuracy = ig_unpack_number(end, "first_accuracy");
    report->accuracy = ig_unpack_number(end, "accuracy");
    report->skipped_steps = read_step(end, "skipped_steps", 0);
    report->best_step = read_step(end, "best_step", -1);
    report->kept_step = read_step(end, "kept_step", report->step);
    report->computed_tokens = json_integer_value(json_object_get(end, "computed_tokens"));
}

ingot_status ig_run_folder_start(ig_run_folder *folder, json_t *record, ig_run_state *state) {
    ingot_step_report *report = &state->progress.report;
    if (!folder->lock) {
        IG_TRY(ig_folder_create(folder->checkpoints_path));
        IG_TRY(lock(folder));
        IG_TRY(inspect(folder)); // a whole run may have come and gone while the weights loaded
    }
    if (folder->earlier) {
        ingot_status status = ig_run_record_compare(folder->earlier, record);
        if (status)
            return ig_fail_in(status, "cannot resume the run in %s", folder->path);
    }
    IG_TRY(sweep(folder));

    bool keeps_same = ig_run_record_keep(folder->earlier) == ig_run_record_keep(record);
    const json_t *end = keeps_same ? json_object_get(folder->earlier, IG_RUN_ENDED) : NULL;
    folder->record = json_incref(end ? folder->earlier : record);
    if (end) {
        read_end(end, report);
        return prune(folder, 1);
    }
    IG_TRY(folder->earlier ? restore(folder, state) : prune(folder, 0));
    IG_TRY(ig_json_write(folder->record_path, record));
    IG_TRY(keep_metrics(folder, report->step));
    return ig_writer_append(folder->metrics_path, &folder->metrics);
}

ingot_status ig_run_folder_recall(ig_run_folder *folder, int64_t steps, ingot_measure *measures) {
    ig_history *history = &folder->history;
    history->steps = steps;
    history->measures = measures;
    if (!measures[1].name || !ig_is_file(folder->metrics_path))
        return INGOT_OK;
    IG_TRY(ig_history_update(history, folder->metrics_path));
    const json_t *end = json_object_get(folder->record, IG_RUN_ENDED);
    for (size_t i = 1; i < IG_MOST_MEASURES && measures[i].name; i++) {
        const ig_series *own = &history->training[i], *held_out = &history->held_out[i];
        measures[i].value = own->count ? own->last : NAN;
        measures[i].first_eval_value = held_out->bins[0].count ? held_out->first : NAN;
        measures[i].eval_value = end ? ig_unpack_number(end, ig_eval_key(&measures[i], false).text)
                                 : held_out->count ? held_out->last
                                                   : NAN;
    }
    return INGOT_OK;
}

int64_t ig_run_folder_tokens(const ig_run_folder *folder) {
    return (int64_t)fmin(folder->history.tokens, 1e18);
}

// Nine digits give an f32 back exactly. A number that is not finite is null, never 0.
static bool set_number(json_t *line, const char *key, double value) {
    return json_object_set_new(line, key, ig_pack_number(value)) == 0;
}

ingot_status ig_run_folder_log(ig_run_folder *folder, const ingot_step_report *report,
                               const ingot_measure *measures, bool with_start) {
    if (!folder->metrics)
        IG_TRY(ig_writer_append(folder->metrics_path, &folder->metrics));
    json_t *line = json_pack("{sI}", "step", (json_int_t)report->step);
    bool whole = true;
    for (size_t i = 0; i < IG_MOST_MEASURES && measures[i].name; i++)
        whole &= set_number(line, measures[i].name, measures[i].value);
    whole = whole && set_number(line, "grad_norm", report->gradient_norm) &&
            set_number(line, "lr", report->rate) &&
            set_number(line, "tokens_per_second", (double)report->tokens / report->seconds) &&
            set_number(line, "epoch", report->epoch) &&
            !json_object_set_new(line, "tokens", json_integer(report->tokens)) &&
            (!report->skipped || !json_object_set_new(line, "skipped", json_true()));
    for (const ingot_measure *m = measures; m < measures + IG_MOST_MEASURES && m->name; m++)
        whole =
            whole &&
            (!report->evaluated || set_number(line, ig_eval_key(m, false).text, m->eval_value)) &&
            (!with_start || set_number(line, ig_eval_key(m, true).text, m->first_eval_value));
    char *text;
    ingot_status status = ig_json_text(whole ? line : NULL, JSON_REAL_PRECISION(9), &text);
    json_decref(line);
    IG_TRY(status);
    (void)ig_writer_write(folder->metrics, text, strlen(text)); // a failure sticks until the flush
    (void)ig_writer_write(folder->metrics, "\n", 1);
    free(text);
    return ig_writer_flush(folder->metrics);
}

ingot_status ig_run_folder_checkpoint(ig_run_folder *folder, const ig_run_state *state) {
    // The metrics reach the disk first, so that they never end before a checkpoint does.
    ig_writer *metrics = folder->metrics;
    folder->metrics = NULL;
    if (metrics)
        IG_TRY(ig_writer_finish(metrics, INGOT_OK));

    IG_TRY(prune(folder, 1));
    char *path = ig_format("%s/" CHECKPOINT_NAME, folder->checkpoints_path,
                           (long long)state->progress.report.step);
    ingot_status status = path ? ig_checkpoint_write(path, state) : INGOT_ERROR_MEMORY;
    free(path);
    return status;
}

ingot_status ig_run_folder_report(ig_run_folder *folder, ig_report report) {
    report.history = &folder->history;
    IG_TRY(ig_history_update(&folder->history, folder->metrics_path));
    char *path = ig_path_join(folder->path, IG_RUN_REPORT);
    ingot_status status = path ? ig_report_write(&report, path) : INGOT_ERROR_MEMORY;
    free(path);
    return status;
}

ingot_status ig_run_folder_finish(ig_run_folder *folder, const ingot_step_report *report,
                                  const ingot_measure *measures) {
    json_t *end = json_pack(
        "{sI sI sI sI sI}", "steps", (json_int_t)report->step, "skipped_steps",
        (json_int_t)report->skipped_steps, "best_step", (json_int_t)report->best_step, "kept_step",
        (json_int_t)report->kept_step, "computed_tokens", (json_int_t)report->computed_tokens);
    if (json_object_set_new(folder->record, IG_RUN_ENDED, end) ||
        !set_number(end, "loss", report->loss) ||
        !set_number(end, "eval_loss", report->evaluated ? report->eval_loss : NAN) ||
        !set_number(end, "first_accuracy", report->first_accuracy) ||
        !set_number(end, "accuracy", report->accuracy) ||
        !set_number(end, "first_eval_loss", report->first_eval_loss))
        return ig_fail_memory();
    for (size_t i = 1; i < IG_MOST_MEASURES && measures[i].name; i++)
        if (!set_number(end, ig_eval_key(&measures[i], false).text, measures[i].eval_value))
            return ig_fail_memory();
    IG_TRY(ig_json_write(folder->record_path, folder->record));
    return prune(folder, 1);
}
