#include "progress.h"

#include "platform.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <string.h>

enum {
    WIDEST_BAR = 30,
    NARROWEST_BAR = 6,
    LINE_SIZE = 256,
    QUIET_DOWNLOAD_BYTES = 4 << 20, // smaller files leave no line behind
};

static atomic_bool bar_shows; // the library may log from any thread

void progress_clear(void) {
    if (atomic_exchange(&bar_shows, false)) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
}

// Whether to show it now: ten times a second on a terminal; elsewhere at every `stride` of the
// task, and at least twice a minute.
static bool is_due(meter *pace, double fraction, double stride) {
    double now = seconds_running();
    bool due = !pace->started;
    if (!pace->started)
        *pace = (meter){.started = true, .start = now, .start_fraction = fraction};
    else if (is_terminal(stderr))
        due = now - pace->shown >= 0.1 || !bar_shows;
    else
        due = now - pace->shown >= 30 ||
              floor(fraction / stride + 1e-9) > floor(pace->shown_fraction / stride + 1e-9);
    if (due) {
        pace->shown = now;
        pace->shown_fraction = fraction;
    }
    return due;
}

// With two spaces before it; empty until there is a pace to go by.
static phrase time_left(const meter *pace, double fraction) {
    double gained = fraction - pace->start_fraction;
    double seconds = seconds_running() - pace->start;
    if (gained > 0 && fraction < 1)
        return phrase_of("  %s left", duration_text(seconds / gained * (1 - fraction)).text);
    return (phrase){""};
}

// A line that wrapped could not be redrawn, so the bar shrinks and then the text is cut.
static void draw_bar(const char *label, double fraction, const char *status, int status_room) {
    int room = terminal_columns() - 1;
    int label_length = MIN((int)strlen(label), room);
    int status_length = (int)strlen(status);
    int width = MIN(room - label_length - MAX(status_length, status_room) - 2, WIDEST_BAR);
    fputc('\r', stderr);
    write_text(stderr, label, (size_t)label_length);
    if (width >= NARROWEST_BAR) {
        const char *const *cells =
            has_unicode() ? (const char *const[]){"░", "█"} : (const char *const[]){"-", "#"};
        fputc(' ', stderr);
        for (int i = 0; i < width; i++)
            fputs(cells[i + 0.5 < fraction * width], stderr);
    }
    if (room > label_length)
        fprintf(stderr, " %.*s", room - label_length - 1, status);
    fputs("\033[K", stderr);
    fflush(stderr);
    bar_shows = true;
}

// `status_room` is the length that the status usually reaches, which keeps the bar still.
static void show(const char *label, double fraction, const char *status, int status_room) {
    if (is_terminal(stderr) && !output_is_held())
        draw_bar(label, fraction, status, status_room);
    else
        note("%s  %s", label, status);
}

bool show_download(void *user, const ingot_download *download) {
    meter *pace = user;
    if (!download->finished && !download->done_bytes && !download->total_bytes)
        return true; // it is waiting for the hub, which the log says
    double total = (double)download->total_bytes;
    double fraction = total > 0 ? (double)download->done_bytes / total : 0;
    bool quiet = MAX(download->total_bytes, download->done_bytes) < QUIET_DOWNLOAD_BYTES;
    if (download->finished) {
        progress_clear();
        if (!quiet)
            note("downloaded %s, %s", download->file, bytes_text(download->done_bytes).text);
        *pace = (meter){0};
    } else if ((is_terminal(stderr) || !quiet) && fraction < 1 && is_due(pace, fraction, 0.25)) {
        double seconds = fmax(seconds_running() - pace->start, 1e-3);
        double rate = fmax(fraction - pace->start_fraction, 0) * total / seconds;
        char status[LINE_SIZE];
        snprintf(status, sizeof status, "%3.0f%% of %s  %s/s%s", floor(100 * fraction),
                 bytes_text(download->total_bytes).text, bytes_text((uint64_t)rate).text,
                 time_left(pace, fraction).text);
        show(download->file, fraction, status, 48);
    }
    return true;
}

static void show_count(meter *pace, const char *label, const char *noun, uint64_t done,
                       uint64_t total, double stride) {
    double fraction = total ? (double)done / (double)total : 0;
    if (!is_due(pace, fraction, stride))
        return;
    char status[LINE_SIZE];
    snprintf(status, sizeof status, "%s of %s%s", number_text(done).text, counted(total, noun).text,
             time_left(pace, fraction).text);
    show(label, fraction, status, 44);
}

bool show_evaluation(void *user, uint64_t done, uint64_t total) {
    show_count(user, "evaluating", "example", done, total, 0.25);
    return true;
}

bool show_generation(void *user, uint64_t done, uint64_t total) {
    if (done < total)
        show_count(user, "generating", "answer", done, total, 0.25);
    else
        *(meter *)user = (meter){0};
    return !interrupted();
}

phrase measure_text(const ingot_measure *measure, double value) {
    return measure->share ? phrase_of("%.1f%%", 100 * value) : phrase_of("%.4g", value);
}

// The objective's measures that are known, each after `gap`.
static phrase list_measures(const training_meter *run, bool held_out, const char *gap) {
    phrase list = {""};
    const ingot_measure *measure;
    for (size_t i = 0; (measure = ingot_trainer_get_measure(run->trainer, i)) != NULL; i++) {
        double value = held_out ? measure->eval_value : measure->value;
        if (isfinite(value))
            list = phrase_of("%s%s%s %s", list.text, gap, measure->name,
                             measure_text(measure, value).text);
    }
    return list;
}

static void show_training(training_meter *run, const ingot_step_report *report) {
    run->steps++;
    run->tokens += (double)report->tokens;
    run->seconds += report->seconds;
    run->recent_tokens = 0.9 * run->recent_tokens + (double)report->tokens;
    run->recent_seconds = 0.9 * run->recent_seconds + report->seconds;
    double fraction = (double)report->step / (double)report->steps;
    if (!is_due(&run->meter, fraction, 0.05) && report->step < report->steps)
        return;
    char label[LINE_SIZE];
    char status[LINE_SIZE];
    int digits = snprintf(NULL, 0, "%" PRId64, report->steps);
    snprintf(label, sizeof label, "step %*" PRId64 "/%" PRId64, digits, report->step,
             report->steps);
    snprintf(status, sizeof status, "loss %.4f%s  %s tokens/s%s", report->loss,
             list_measures(run, false, "  ").text,
             number_text((uint64_t)(run->recent_tokens / fmax(run->recent_seconds, 1e-9))).text,
             time_left(&run->meter, fraction).text);
    show(label, fraction, status, 48);
}

bool show_step(void *user, const ingot_step_report *report) {
    training_meter *run = user;
    if (report->skipped)
        note("step %" PRId64 ": skipped, since its gradients were not finite", report->step);
    if (report->step == 0 && isfinite(report->first_accuracy))
        note("step 0: %.1f%% right", 100 * report->first_accuracy);
    if (report->evaluated)
        note("step %" PRId64 ": held-out loss %.4f%s", report->step, report->eval_loss,
             list_measures(run, true, ", ").text);
    if (report->saved)
        note("step %" PRId64 ": saved a checkpoint", report->step);
    if (report->step > 0)
        show_training(run, report);
    return !interrupted();
}
