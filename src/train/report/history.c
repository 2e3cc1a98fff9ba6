#include "train/report/report.h"

#include "base/file.h"
#include "base/sizes.h"
#include "formats/json_scan.h"

#include <string.h>

enum { MOST_LINE_BYTES = 4095 }; // several times what the trainer writes

ig_text ig_eval_key(const ingot_measure *measure, bool before) {
    return ig_text_of("eval_%s%s", measure->name, before ? "_before" : "");
}

static void add_value(const ig_history *history, ig_series *series, int64_t step,
                      const json_t *number) {
    if (!json_is_number(number))
        return;
    double value = json_number_value(number);
    ig_bin *bin = &series->bins[ig_divide_up(step, ig_divide_up(history->steps, IG_HISTORY_BINS))];
    bin->steps += (double)step;
    bin->values += value;
    bin->count++;
    if (series->count++ == 0)
        series->first = value;
    series->last = value;
}

static void add_line(ig_history *history, const json_t *line) {
    static const char *const keys[IG_METRIC_COUNT] = {
        [IG_METRIC_GRADIENT_NORM] = "grad_norm",
        [IG_METRIC_RATE] = "lr",
        [IG_METRIC_SPEED] = "tokens_per_second",
    };
    int64_t step = json_integer_value(json_object_get(line, "step"));
    if (step < 1 || step > history->steps)
        return;
    for (size_t i = 0; i < IG_MOST_MEASURES && history->measures[i].name; i++) {
        const ingot_measure *measure = &history->measures[i];
        ig_series *held_out = &history->held_out[i];
        add_value(history, &history->training[i], step, json_object_get(line, measure->name));
        add_value(history, held_out, 0, json_object_get(line, ig_eval_key(measure, true).text));
        add_value(history, held_out, step, json_object_get(line, ig_eval_key(measure, false).text));
    }
    for (int metric = 0; metric < IG_METRIC_COUNT; metric++)
        add_value(history, &history->series[metric], step, json_object_get(line, keys[metric]));
    history->skipped += json_is_true(json_object_get(line, "skipped"));
    double tokens = json_number_value(json_object_get(line, "tokens"));
    double speed = json_number_value(json_object_get(line, keys[IG_METRIC_SPEED]));
    if (tokens > 0 && speed > 0) {
        history->tokens += tokens;
        history->seconds += tokens / speed;
    }
}

static ingot_status add_text(ig_history *history, const char *start, size_t bytes) {
    json_t *line = NULL;
    ingot_status status =
        bytes <= MOST_LINE_BYTES ? ig_scan_whole(&(ig_scan){{start, bytes}}, 0, &line) : INGOT_OK;
    add_line(history, line);
    json_decref(line);
    return status == INGOT_ERROR_MEMORY ? status : INGOT_OK;
}

ingot_status ig_history_update(ig_history *history, const char *path) {
    ig_mapping file;
    IG_TRY(ig_file_map(path, &file));
    ingot_status status = INGOT_OK;
    while (history->bytes_read < file.bytes) {
        const char *start = (const char *)file.data + history->bytes_read;
        const char *end = memchr(start, '\n', file.bytes - history->bytes_read);
        if (!end)
            break;
        status = add_text(history, start, (size_t)(end - start));
        if (status)
            break;
        history->bytes_read += (size_t)(end - start) + 1;
    }
    ig_file_unmap(&file);
    return status;
}
