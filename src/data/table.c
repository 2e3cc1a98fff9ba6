// CSV and TSV as spreadsheets write them: any of four separators, and rows above the header.
#include "data/loader.h"

#include <stdlib.h>

enum {
    MOST_ROWS_ABOVE = 20,
    HEADER_WINDOW = 1 << 16,
};

typedef struct row {
    char separator;         // a line break in a table of one column, whose cells may hold any other
    bool padded;            // the header has a space after each separator, so cells will too
    ig_string text;         // of all cells
    IG_ARRAY(size_t) ends;  // of each in `text`
    size_t length;          // of the row in the file
    bool reaches_end;       // of the text that was parsed, so it may go on
    const char *bad_quotes; // what is wrong with them, or NULL
} row;

struct ig_table {
    ig_source *source;
    char usual; // the separator, unless the header shows another
    row row;
    json_t *columns;  // their names
    bool row_for_row; // each row gets a result, so to skip one would shift those below it
};

static ig_slice cell(const row *cells, size_t index) {
    return ig_slice_part(ig_string_slice(&cells->text), index ? cells->ends.items[index - 1] : 0,
                         cells->ends.items[index]);
}

static bool ends_cell(const row *cells, ig_slice text, size_t at) {
    return at == text.length || text.data[at] == '\n' || text.data[at] == cells->separator;
}

static size_t skip_spaces(ig_slice text, size_t at) {
    while (at < text.length && text.data[at] == ' ')
        at++;
    return at;
}

// Reads the quoted cell at `*at`. If it is not one after all, says why and leaves `*at` alone.
static ingot_status parse_quoted(row *cells, ig_slice text, size_t *at, const char **problem) {
    size_t close = *at;
    do // to a quote that is not the first of a pair
        close = ig_slice_find(text, close + 1, ig_slice_of("\""));
    while (close != IG_NOWHERE && close + 1 < text.length && text.data[close + 1] == '"' &&
           ++close);
    if (close == IG_NOWHERE) {
        cells->reaches_end = true;
        *problem = "a quote is never closed";
        return INGOT_OK;
    }
    size_t end = skip_spaces(text, close + 1);
    if (!ends_cell(cells, text, end)) {
        *problem = "a cell goes on after its closing quote";
        return INGOT_OK;
    }
    ig_slice inside = ig_slice_part(text, *at + 1, close);
    *at = end;
    return ig_string_append_replaced(&cells->text, inside, ig_slice_of("\"\""), ig_slice_of("\""));
}

// Whether the first line of `text` has two quoted cells side by side.
static bool has_quoted_cells(ig_slice text) {
    text.length = IG_MIN(ig_slice_find(text, 0, ig_slice_of("\n")), text.length);
    return ig_slice_find(text, 0, ig_slice_of("\",\"")) != IG_NOWHERE;
}

static ingot_status parse_cell(row *cells, ig_slice text, size_t *at) {
    if (cells->padded && cells->ends.count > 0 && *at < text.length && text.data[*at] == ' ')
        ++*at;
    if (*at < text.length && text.data[*at] == '"') {
        const char *problem = NULL;
        IG_TRY(parse_quoted(cells, text, at, &problem));
        if (!problem)
            return INGOT_OK;
        // TSV, and a list of texts, are often written with no thought of quotes.
        bool listed = cells->separator == '\n' && !has_quoted_cells(ig_slice_from(text, *at));
        if (cells->separator != '\t' && !listed)
            cells->bad_quotes = problem;
    }
    size_t start = *at;
    while (!ends_cell(cells, text, *at))
        ++*at;
    return ig_string_append(&cells->text, ig_slice_part(text, start, *at));
}

static ingot_status parse_row(row *cells, ig_slice text) {
    ig_string_clear(&cells->text);
    cells->ends.count = 0;
    cells->reaches_end = false;
    cells->bad_quotes = NULL;
    for (size_t at = 0;; at++) {
        IG_TRY(parse_cell(cells, text, &at));
        IG_TRY(IG_PUSH(&cells->ends, cells->text.length));
        if (at == text.length || text.data[at] == '\n') {
            cells->reaches_end |= at == text.length;
            cells->length = IG_MIN(at + 1, text.length);
            return INGOT_OK;
        }
    }
}

// Makes the row's cells the keys of an object, and the items of a list.
static ingot_status name_columns(const row *cells, json_t *keys, json_t *names) {
    json_object_clear(keys);
    json_array_clear(names);
    for (size_t i = 0; i < cells->ends.count; i++) {
        ig_slice name = ig_slice_trim(cell(cells, i));
        if (json_array_append_new(names, json_stringn(name.data, name.length)) ||
            (name.length > 0 && json_object_setn_new(keys, name.data, name.length, json_true())))
            return ig_fail_memory();
    }
    return INGOT_OK;
}

// How many of the names that some form needs are among `keys`; 0 unless all are.
static int known_names(const ig_reading *how, const json_t *keys) {
    if (how->desc->conversation_field)
        return ig_is_message_row(how->desc, keys) ? 3 : 0;
    return ig_form_keys(how, keys);
}

static ingot_status parse_header(ig_table *table, ig_slice line, char separator, json_t *keys) {
    row *cells = &table->row;
    cells->separator = separator;
    cells->padded = ig_slice_find(line, 0, (ig_slice){(char[]){separator, ' '}, 2}) != IG_NOWHERE;
    IG_TRY(parse_row(cells, line));
    return name_columns(cells, keys, table->columns);
}

// Tries each separator on one line, and leaves it parsed with the best.
static ingot_status try_header(ig_table *table, const ig_reading *how, ig_slice line, json_t *keys,
                               int *known) {
    const char separators[] = {table->usual, ',', '\t', ';', '|'};
    size_t best = 0, best_score = 0;
    for (size_t i = 0; i < IG_COUNT(separators); i++) {
        IG_TRY(parse_header(table, line, separators[i], keys));
        size_t score = table->row.ends.count + (known_names(how, keys) ? HEADER_WINDOW : 0);
        if (score > best_score) {
            best_score = score;
            best = i;
        }
    }
    IG_TRY(parse_header(table, line, separators[best], keys));
    *known = known_names(how, keys);
    return INGOT_OK;
}

static ingot_status check_header(const ig_table *table, const json_t *keys) {
    size_t named = 0;
    for (size_t i = 0; i < json_array_size(table->columns); i++)
        named += json_string_length(json_array_get(table->columns, i)) > 0;
    if (named == json_object_size(keys))
        return INGOT_OK;
    ig_error_set("two columns have the same name; rename one");
    return ig_fail_at(INGOT_ERROR_FORMAT, table->source, ig_source_line(table->source));
}

// Fails with the names in the row that looks most like a header.
static ingot_status refuse_header(ig_table *table, const ig_reading *how, ig_slice text,
                                  size_t line, json_t *keys) {
    int known;
    IG_TRY(try_header(table, how, text, keys, &known));
    if (!how->desc->conversation_field) // else trying it has said what is missing
        (void)ig_refuse_keys(how, keys);
    return ig_fail_at(INGOT_ERROR_FORMAT, table->source, line);
}

// Whether the first row of `below` has as many cells as the header that was just parsed.
static ingot_status is_as_wide(ig_table *table, ig_slice below, bool *wide) {
    while (ig_slice_starts(below, ig_slice_of("\n")))
        below = ig_slice_from(below, 1);
    size_t names = table->row.ends.count;
    IG_TRY(parse_row(&table->row, below));
    *wide = table->row.ends.count == names;
    return INGOT_OK;
}

static ingot_status find_header(ig_table *table, const ig_reading *how, bool surely, json_t *keys,
                                bool *found) {
    ig_source *source = table->source;
    IG_TRY(ig_source_fill(source, HEADER_WINDOW));
    ig_slice window = ig_source_window(source), likely = ig_slice_of("");
    size_t likely_line = 1, likely_names = 0, start = 0;
    for (size_t line = 1; line <= MOST_ROWS_ABOVE && start < window.length; line++) {
        size_t end = IG_MIN(ig_slice_find(window, start, ig_slice_of("\n")), window.length);
        ig_slice text = ig_slice_part(window, start, IG_MIN(end, start + HEADER_WINDOW));
        if (!surely && text.length == HEADER_WINDOW)
            break;
        text.length = ig_utf8_valid_length(text);
        int known;
        IG_TRY(try_header(table, how, text, keys, &known));
        // A lone "text" may as well be a word of prose or, below a row as wide, a cell.
        size_t names = json_object_size(keys);
        bool in_prose = names == 1 || (table->row.separator != '\t' && !how->desc->text_field);
        bool lone = known == 1 && (surely ? likely_names >= IG_MAX(names, (size_t)2) : in_prose);
        *found = known > 0 && !lone;
        // In what may be prose, a header below a title needs two known names, and a row to match.
        if (*found && !surely && line > 1) {
            IG_TRY(is_as_wide(table, ig_slice_from(window, end), found));
            *found &= known > 1;
        }
        if (*found) {
            ig_source_skip(source, start);
            IG_TRY(check_header(table, keys));
            if (json_array_size(table->columns) == 1)
                table->row.separator = '\n';
            ig_source_skip(source, IG_MIN(end + 1, window.length) - start);
            return INGOT_OK;
        }
        // Once a row has several names, a wider one is more likely data with separators in it.
        if (names > likely_names && likely_names < 2) {
            likely = text;
            likely_line = line;
            likely_names = names;
        }
        start = end + 1;
    }
    return surely ? refuse_header(table, how, likely, likely_line, keys) : INGOT_OK;
}

ingot_status ig_table_open(ig_source *source, const ig_reading *how, char usual, ig_table **table) {
    *table = ig_allocate(1, sizeof **table);
    if (!*table)
        return INGOT_ERROR_MEMORY;
    **table = (ig_table){source, usual ? usual : ',', .columns = json_array()};
    (*table)->row_for_row =
        how->desc->purpose == INGOT_FOR_GENERATION && !how->desc->conversation_field;
    json_t *keys = json_object();
    bool found = false;
    ingot_status status = find_header(*table, how, usual != 0, keys, &found);
    json_decref(keys);
    if (status || !found) {
        ig_table_close(*table);
        *table = NULL;
    }
    return status;
}

void ig_table_close(ig_table *table) {
    if (!table)
        return;
    ig_string_free(&table->row.text);
    free(table->row.ends.items);
    json_decref(table->columns);
    free(table);
}

// Whether a row of TSV spans lines that would each be a whole row if quotes were only text. Then a
// quote that opened a cell has most likely swallowed the rows up to some other quote.
static bool swallows_rows(const ig_table *table, ig_slice text) {
    size_t rows = 0;
    for (size_t start = 0, end; table->row.separator == '\t' && start < text.length;
         start = end + 1) {
        end = IG_MIN(ig_slice_find(text, start, ig_slice_of("\n")), text.length);
        size_t cells = ig_slice_count(ig_slice_part(text, start, end), '\t') + 1;
        if (end > start && cells != json_array_size(table->columns))
            return false;
        rows += end > start;
    }
    return rows > 1;
}

// `text` is the row as the file has it.
static ingot_status check_row(const ig_table *table, ig_slice text) {
    const row *cells = &table->row;
    if (swallows_rows(table, text))
        return ig_fail(INGOT_ERROR_FORMAT,
                       "a cell starts with an open quote that takes in the rows below it; put the "
                       "whole cell in quotes and double those inside, or save the file as CSV");
    size_t columns = json_array_size(table->columns), filled = cells->ends.count;
    while (columns > 0 && json_string_length(json_array_get(table->columns, columns - 1)) == 0)
        columns--;
    while (filled > columns && ig_slice_trim(cell(cells, filled - 1)).length == 0)
        filled--;
    if (cells->bad_quotes)
        return ig_fail(INGOT_ERROR_FORMAT,
                       "%s; put the whole cell in quotes and double those inside",
                       cells->bad_quotes);
    if (ig_slice_is(ig_string_slice(&cells->text), "```"))
        return ig_fail(INGOT_ERROR_FORMAT, "remove the Markdown fence around the data");
    if (filled == columns)
        return INGOT_OK;
    return ig_fail(
        INGOT_ERROR_FORMAT,
        "the row has %zu cell%s and the header %zu; a cell that holds %s or a line break "
        "needs quotes around it, and a row that is not data must go",
        filled, filled == 1 ? "" : "s", columns,
        cells->separator == '\t' ? "a tab" : (char[]){'\'', cells->separator, '\'', 0});
}

static ingot_status make_object(const ig_table *table, json_t *object) {
    for (size_t i = 0; i < IG_MIN(json_array_size(table->columns), table->row.ends.count); i++) {
        ig_slice name = ig_json_slice(json_array_get(table->columns, i));
        ig_slice text = cell(&table->row, i);
        json_t *value =
            text.length > 0 ? json_stringn_nocheck(text.data, text.length) : json_null();
        if (json_object_setn_new_nocheck(object, name.data, name.length, value))
            return ig_fail_memory();
    }
    return INGOT_OK;
}

// Files that were joined repeat their header.
static bool repeats_header(const ig_table *table) {
    bool same = table->row.ends.count == json_array_size(table->columns);
    for (size_t i = 0; same && i < table->row.ends.count; i++)
        same = ig_slice_equal(ig_slice_trim(cell(&table->row, i)),
                              ig_json_slice(json_array_get(table->columns, i)));
    return same && table->row.ends.count > 1;
}

ingot_status ig_table_next(ig_table *table, ig_data_record *record) {
    ig_source *source = table->source;
    row *cells = &table->row;
    *record = (ig_data_record){0};
    ig_slice text;
    size_t empty_line = 0; // of the first empty row; a blank line is one only in a single column
    for (;;) {
        if (ig_slice_starts(ig_source_window(source), ig_slice_of("\xef\xbb\xbf")))
            ig_source_skip(source, 3); // as joining files leaves before a repeated header
        IG_TRY(parse_row(cells, ig_source_window(source)));
        if (cells->reaches_end && !ig_source_ended(source)) {
            IG_TRY(ig_source_widen(source));
            continue;
        }
        if (cells->length == 0)
            return INGOT_OK;
        record->line = ig_source_line(source);
        text = ig_slice_part(ig_source_window(source), 0, cells->length);
        ig_source_skip(source, cells->length);
        bool empty = ig_slice_trim(ig_string_slice(&cells->text)).length == 0;
        if (!empty && !repeats_header(table))
            break;
        if (empty && !empty_line && (cells->ends.count > 1 || cells->separator == '\n'))
            empty_line = record->line;
    }
    if (empty_line && table->row_for_row) {
        ig_error_set("the row is empty, so the results below it would not line up with their rows; "
                     "fill it in, or remove it");
        return ig_fail_at(INGOT_ERROR_FORMAT, source, empty_line);
    }
    ingot_status status = check_row(table, text);
    if (status)
        return ig_fail_at(status, source, record->line);
    record->object = json_object();
    record->bytes = cells->length;
    return make_object(table, record->object);
}
