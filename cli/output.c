#include "output.h"

#include "flags.h"
#include "progress.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// The bytes of the character at `text` if a terminal would only show it; 0 if not.
static size_t printable_length(const unsigned char *text, size_t bytes) {
    static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000}; // 0xa0: past C1
    if (text[0] < 0x80)
        return (text[0] >= ' ' && text[0] != 0x7f) || text[0] == '\n' || text[0] == '\t';
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] > 0xf4 || length > bytes)
        return 0;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    return code >= least[length] ? length : 0;
}

void write_text(FILE *stream, const char *text, size_t bytes) {
    const unsigned char *data = (const unsigned char *)text;
    for (size_t at = 0; at < bytes;) {
        size_t end = at;
        for (size_t length = 1; end < bytes && length && end - at < 4096; end += length)
            length = printable_length(data + end, bytes - end);
        if (end > at)
            fprintf(stream, "%.*s", (int)(end - at), text + at);
        else
            fprintf(stream, "\\x%02x", data[end++]);
        at = end;
    }
}

enum { LINE_SIZE = 4096 };

static bool held;
static char held_complaint[LINE_SIZE];

void hold_output(void) {
    held = true;
}

bool output_is_held(void) {
    return held;
}

void release_complaint(int rank) {
    held = false;
    complain("rank %d: %s", rank, held_complaint);
}

static void write_line(FILE *stream, const char *start, const char *format, va_list arguments) {
    if (held)
        return;
    char line[LINE_SIZE];
    int length = vsnprintf(line, sizeof line, format, arguments);
    progress_clear();
    if (stream != stdout)
        fflush(stdout); // so that the two keep their order in one file
    fputs(start, stream);
    write_text(stream, line, MIN((size_t)MAX(length, 0), sizeof line - 1));
    fputc('\n', stream);
    fflush(stream); // Windows cannot buffer by lines
}

void print(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(stdout, "", format, arguments);
    va_end(arguments);
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(stderr, "", format, arguments);
    va_end(arguments);
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (held)
        vsnprintf(held_complaint, sizeof held_complaint, format, arguments);
    else
        write_line(stderr, "error: ", format, arguments);
    va_end(arguments);
}

void show_passage(const char *label, const char *text, bool only_end, bool cut) {
    enum { LABEL_COLUMNS = 10, END_BYTES = 400 };
    size_t skipped = only_end ? strlen(text) - MIN(strlen(text), (size_t)END_BYTES) : 0;
    while (skipped > 0 && (text[skipped] & 0xc0) == 0x80) // inside a character
        skipped--;
    text += skipped;
    progress_clear();
    fprintf(stderr, "  %-*s%s", LABEL_COLUMNS - 2, label, skipped ? "..." : "");
    for (const char *end; (end = strchr(text, '\n')) != NULL && end[1]; text = end + 1) {
        write_text(stderr, text, (size_t)(end - text));
        fprintf(stderr, "\n%*s", LABEL_COLUMNS, "");
    }
    write_text(stderr, text, strcspn(text, "\n"));
    fputs(cut ? "...\n" : "\n", stderr);
}

// Any other field has its flag's name, with underscores for the dashes.
static const char *const renamed[][2] = {
    {"source", "--model"},
    {"lora.rank", "--lora"},
    {"rate", "--lr"},
    {"quantization", "--quantize"},
    {"memory_bytes", "--memory"},
    {"host_memory_bytes", "--host-memory"},
    {"ingot_model_save", "--format hf"},
};

static const char *flag_for(const char *field, size_t length) {
    for (size_t i = 0; i < COUNT(renamed); i++)
        if (strlen(renamed[i][0]) == length && !strncmp(renamed[i][0], field, length))
            return renamed[i][1];
    for (const flag *row = flags; row < flags + flag_count; row++) {
        bool same = row->name && strlen(row->name) == length + 2;
        for (size_t i = 0; same && i < length; i++)
            same = field[i] == (row->name[i + 2] == '-' ? '_' : row->name[i + 2]);
        if (same)
            return row->name;
    }
    return NULL;
}

spelled with_flags(const char *message) {
    spelled out = {""};
    for (size_t used = 0; *message && used < sizeof out.text - 1; used = strlen(out.text)) {
        size_t length = strcspn(message + 1, "`");
        bool quoted_name = message[0] == '`' && message[length + 1] == '`';
        const char *name = quoted_name ? flag_for(message + 1, length) : NULL;
        snprintf(out.text + used, sizeof out.text - used, "%.*s",
                 (int)(name ? strlen(name) : length + 1), name ? name : message);
        message += length + (name ? 2 : 1);
    }
    return out;
}

static void on_log(void *verbose, ingot_log_level level, const char *message) {
    if (level != INGOT_LOG_DEBUG || *(bool *)verbose)
        note("%s%s", level == INGOT_LOG_WARNING ? "warning: " : "", with_flags(message).text);
}

void show_log(bool verbose) {
    static bool shows_debug;
    shows_debug = verbose;
    ingot_logger_set(on_log, &shows_debug);
}

outcome print_json(json_t *value) {
    char *text = json_dumps(value, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(10));
    json_decref(value);
    if (!text)
        return fail("cannot write the result as JSON: it is not UTF-8, or memory ran out");
    progress_clear();
    if (!held)
        puts(text);
    free(text);
    return SUCCESS;
}

json_t *json_finite(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

shell_word quoted(const char *text) {
    const char *quote = text[strcspn(text, " \t\n\"'`$&|;<>()[]{}*?!#")] ? "\"" : "";
    shell_word out;
    size_t used = (size_t)snprintf(out.text, sizeof out.text, "%s", quote);
    for (; *text && used + sizeof "\\$\"" <= sizeof out.text; text++) {
        if (strchr("\"`$", *text))
            out.text[used++] = '\\';
        out.text[used++] = *text;
    }
    snprintf(out.text + used, sizeof out.text - used, "%s", quote);
    return out;
}

phrase phrase_of(const char *format, ...) {
    phrase out;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out.text, sizeof out.text, format, arguments);
    va_end(arguments);
    return out;
}

phrase bytes_text(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    while (unit + 1 < COUNT(units) && bytes >> (10 * unit) >= 1024)
        unit++;
    double value = ldexp((double)bytes, -10 * (int)unit);
    int decimals = value < 10 ? 2 : 1;
    return phrase_of("%.*f %s", unit ? decimals : 0, value, units[unit]);
}

phrase number_text(uint64_t number) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, number);
    phrase out = {""};
    for (int i = 0, used = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            out.text[used++] = ',';
        out.text[used++] = digits[i];
    }
    return out;
}

phrase counted(uint64_t number, const char *noun) {
    return phrase_of("%s %s%s", number_text(number).text, noun, number == 1 ? "" : "s");
}

phrase duration_text(double seconds) {
    long whole = lround(fmin(seconds, 1e9));
    if (whole < 10)
        return phrase_of("%.1f s", seconds);
    if (whole < 60)
        return phrase_of("%ld s", whole);
    if (whole < 3600)
        return phrase_of("%ld min %02ld s", whole / 60, whole % 60);
    return phrase_of("%ld h %02ld min", whole / 3600, whole / 60 % 60);
}
