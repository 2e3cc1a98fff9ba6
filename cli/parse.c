// Reads a command line by the table of flags.
#include "command.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_WORD = 63 };

// The fewest letters to add, drop, change or swap, whatever their case.
static size_t edit_distance(const char *a, const char *b) {
    size_t rows = MIN(strlen(a), (size_t)LONGEST_WORD);
    size_t columns = MIN(strlen(b), (size_t)LONGEST_WORD);
    size_t cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0) {
                bool same = tolower((unsigned char)a[i - 1]) == b[j - 1];
                best = MIN(cost[i - 1][j - 1] + !same, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[rows][columns];
}

void offer(guess *search, const char *word) {
    const char *typed = search->typed + strspn(search->typed, "-");
    const char *bare = word + strspn(word, "-");
    size_t shorter = MIN(strlen(typed), strlen(bare));
    size_t distance = edit_distance(typed, bare);
    // "--temp" is far from "--temperature" by edits, and "--output" from "--out".
    bool part = shorter >= 3 && (strstr(bare, typed) || strstr(typed, bare));
    if (!part && distance > (strlen(typed) + 2) / 3)
        return;
    distance = part ? MIN(distance, (size_t)2) : distance;
    if (!search->best || distance < search->distance) {
        search->best = word;
        search->distance = distance;
    }
}

static const flag *find_flag(const char *name, unsigned commands) {
    for (size_t i = 0; i < flag_count; i++)
        if (flags[i].name && (flags[i].commands & commands) && strcmp(flags[i].name, name) == 0)
            return &flags[i];
    return NULL;
}

static setting *setting_of(options *parsed, const flag *row) {
    return (setting *)((char *)parsed + row->offset);
}

static outcome refuse_flag(const command *chosen, const char *name) {
    // What other trainers call them, where no edit leads to ours.
    static const char *const foreign[][2] = {
        {"--learning-rate", "--lr"},          {"--output-dir", "--out"},
        {"--max-new-tokens", "--max-tokens"}, {"--max-seq-length", "--max-length"},
        {"--max-grad-norm", "--clip"},        {"--train-file", "--data"},
    };
    guess nearest = {name};
    EACH_FLAG(row, chosen)
        offer(&nearest, row->name);
    for (size_t i = 0; i < COUNT(foreign); i++)
        if (edit_distance(name, foreign[i][0]) <= 2 && find_flag(foreign[i][1], chosen->bit))
            nearest.best = foreign[i][1];
    if (nearest.best)
        return misuse("%s has no flag %s; did you mean %s?", chosen->name, name, nearest.best);
    return misuse("%s has no flag %s; see `ingot %s --help`", chosen->name, name, chosen->name);
}

static outcome read_choice(const flag *row, setting *out) {
    for (const char *choice = row->value;; choice++, out->whole++) {
        size_t length = strcspn(choice, "|");
        if (strlen(out->text) == length && strncmp(choice, out->text, length) == 0)
            return SUCCESS;
        choice += length;
        if (!*choice)
            return misuse("%s takes %s, not \"%s\"", row->name, row->value, out->text);
    }
}

static outcome read_whole(const flag *row, setting *out) {
    char *end;
    errno = 0;
    out->whole = strtoll(out->text, &end, 10);
    if (end == out->text || *end || out->whole < row->least)
        return misuse("%s takes a whole number from %" PRId64 " up, not \"%s\"", row->name,
                      row->least, out->text);
    if (errno || (out->whole > INT32_MAX && row->offset != offsetof(options, seed)))
        return misuse("%s %s is too large", row->name, out->text);
    return SUCCESS;
}

static outcome read_real(const flag *row, setting *out) {
    static const char *const ranges[] = {
        [REAL] = "from 0 up", [POSITIVE] = "above 0", [FRACTION] = "above 0 and up to 1"};
    char *end;
    out->real = strtod(out->text, &end);
    bool within = (row->kind == REAL ? out->real >= 0 : out->real > 0) &&
                  out->real <= (row->kind == FRACTION ? 1 : 1e30);
    if (end == out->text || *end || !within)
        return misuse("%s takes a number %s, not \"%s\"", row->name, ranges[row->kind], out->text);
    return SUCCESS;
}

// "8G", "7.5GiB", "512MB" or a number of bytes. Units are powers of 1,024.
static outcome read_size(const flag *row, setting *out) {
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(out->text, &end);
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        end += 1 + (end[1] == 'i');
    }
    end += *end == 'B' || *end == 'b';
    if (*end || !(bytes >= 1024 && bytes < 0x1p62))
        return misuse("%s takes a size such as 8G or 512M, not \"%s\"", row->name, out->text);
    out->whole = (int64_t)bytes;
    return SUCCESS;
}

static outcome read_value(const flag *row, const char *text, setting *out) {
    *out = (setting){.given = true, .text = text};
    if (row->kind == SWITCH)
        return text ? misuse("%s takes no value", row->name) : SUCCESS;
    if (!text || (!text[0] && row->kind != TEXT))
        return misuse("%s needs a value: %s %s", row->name, row->name, row->value);
    switch (row->kind) {
    case CHOICE:
        return read_choice(row, out);
    case WHOLE:
        return read_whole(row, out);
    case REAL:
    case POSITIVE:
    case FRACTION:
        return read_real(row, out);
    case SIZE:
        return read_size(row, out);
    default:
        return SUCCESS;
    }
}

// Reads the flag at words[*at], with its value after "=" or in the next word. Of two with one
// name the later wins, so that a script can override its own settings.
static outcome read_flag(const command *chosen, int count, char **words, int *at, options *parsed) {
    const char *word = words[*at];
    size_t length = strcspn(word, "=");
    char name[LONGEST_WORD + 1];
    snprintf(name, sizeof name, "%.*s", (int)length, word);
    const flag *row = find_flag(name, chosen->bit);
    if (!row)
        return refuse_flag(chosen, name);
    const char *text = word[length] ? word + length + 1 : NULL;
    if (!text && row->kind != SWITCH && *at + 1 < count && !find_flag(words[*at + 1], chosen->bit))
        text = words[++*at];
    setting *value = setting_of(parsed, row);
    TRY(read_value(row, text, value));
    if (value == &parsed->data)
        parsed->data_files[parsed->data_count++] = text;
    if (value == &parsed->stop)
        parsed->stop_texts[parsed->stop_count++] = text;
    return SUCCESS;
}

static outcome check_together(const command *chosen, options *parsed) {
    if (chosen->operand && !parsed->operand)
        return misuse("%s needs a %s, as in: ingot %s %s", chosen->name, chosen->operand,
                      chosen->name, chosen->example);
    EACH_FLAG(row, chosen) {
        bool given = setting_of(parsed, row)->given;
        if (!given && (row->required & chosen->bit))
            return misuse("%s needs %s, as in: ingot %s %s", chosen->name, row->name, chosen->name,
                          chosen->example);
        const flag *needed = given && row->needs ? find_flag(row->needs, chosen->bit) : NULL;
        if (needed && !setting_of(parsed, needed)->given)
            return misuse("%s does nothing without %s", row->name, row->needs);
    }
    return SUCCESS;
}

outcome parse_options(const command *chosen, int count, char **words, options *parsed) {
    for (int at = 0; at < count; at++)
        parsed->help.given |= strcmp(words[at], "--help") == 0 || strcmp(words[at], "-h") == 0;
    if (parsed->help.given)
        return SUCCESS;
    parsed->data_files = calloc(2 * ((size_t)count + 1), sizeof(const char *));
    if (!parsed->data_files)
        return fail("out of memory");
    parsed->stop_texts = parsed->data_files + count + 1;
    for (int at = 0; at < count; at++) {
        if (words[at][0] == '-')
            TRY(read_flag(chosen, count, words, &at, parsed));
        else if (chosen->operand && !parsed->operand)
            parsed->operand = words[at];
        else if (at > 0 && words[at - 1] == parsed->data.text)
            return misuse("\"%s\" follows no flag; put --data before each file", words[at]);
        else
            return misuse("\"%s\" follows no flag; put quotes around a value with spaces, and see "
                          "`ingot %s --help`",
                          words[at], chosen->name);
    }
    return check_together(chosen, parsed);
}
