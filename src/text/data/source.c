#include "text/data/source.h"

#include "base/file.h"
#include "formats/json.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    BLOCK = 1 << 16,
    LONGEST_RECORD = 1 << 30,
    LONGEST_ACCENTED_RUN = 4, // Western text has no longer ones; other code pages have little else
};

typedef enum encoding {
    ASCII, // so far
    UTF8,
    UTF16_LITTLE,
    UTF16_BIG,
    WINDOWS_1252,
} encoding;

struct ig_source {
    const char *path;
    ig_reader *reader;
    bool zipped, within_member;
    z_stream zip;
    unsigned char packed[BLOCK];

    ig_string raw; // bytes not yet decoded
    bool raw_ended;
    encoding encoding;
    size_t first_accent_line, accented_run;
    bool after_return;

    ig_string text;
    size_t start; // of the window in `text`
    size_t line;
};

static ingot_status inflate_block(ig_source *source, char *block, size_t *got) {
    z_stream *zip = &source->zip;
    zip->next_out = (Bytef *)block;
    zip->avail_out = BLOCK;
    while (zip->avail_out > 0) {
        if (zip->avail_in == 0) {
            IG_TRY(ig_reader_read(source->reader, source->packed, BLOCK, got));
            zip->next_in = source->packed;
            zip->avail_in = (uInt)*got;
        }
        if (zip->avail_in == 0 && !source->within_member)
            break;
        int result = inflate(zip, Z_NO_FLUSH);
        source->within_member = result != Z_STREAM_END;
        if (result == Z_STREAM_END)
            result = inflateReset(zip); // files that were joined have several members
        if (result == Z_MEM_ERROR)
            return ig_fail_memory();
        if (result != Z_OK)
            return ig_fail(INGOT_ERROR_FORMAT, "%s is %s gzip file; copy or download it again",
                           source->path, result == Z_BUF_ERROR ? "a cut-off" : "a damaged");
    }
    *got = BLOCK - zip->avail_out;
    return INGOT_OK;
}

static ingot_status read_block(ig_source *source) {
    IG_TRY(ig_reserve(&source->raw.data, &source->raw.capacity, source->raw.length, BLOCK + 1, 1));
    char *block = source->raw.data + source->raw.length;
    size_t got = 0;
    IG_TRY(source->zipped ? inflate_block(source, block, &got)
                          : ig_reader_read(source->reader, block, BLOCK, &got));
    source->raw.length += got;
    block[got] = '\0';
    source->raw_ended = got < BLOCK;
    return INGOT_OK;
}

static size_t last_line(const ig_source *source) {
    return source->line + ig_slice_count(ig_source_window(source), '\n');
}

static ingot_status append_text(ig_source *source, ig_slice text) {
    while (text.length > 0) {
        bool finishes_return = source->after_return && text.data[0] == '\n';
        size_t end = ig_slice_find(text, 0, ig_slice_of("\r"));
        source->after_return = end != IG_NOWHERE;
        IG_TRY(ig_string_append(&source->text,
                                ig_slice_part(text, finishes_return, IG_MIN(end, text.length))));
        if (end == IG_NOWHERE)
            break;
        IG_TRY(ig_string_append(&source->text, ig_slice_of("\n")));
        text = ig_slice_from(text, end + 1);
    }
    return INGOT_OK;
}

static ingot_status append_code(ig_source *source, int32_t code) {
    if (code < 0x80)
        return append_text(source, (ig_slice){&(char){(char)code}, 1});
    source->after_return = false;
    return ig_string_append_code(&source->text, code, 0);
}

static ingot_status fail_encoding(const ig_source *source, size_t line, const char *problem) {
    ig_error_set("%s; save the file as UTF-8, or convert it with `iconv -f ENCODING -t UTF-8`",
                 problem);
    return ig_fail_at(INGOT_ERROR_FORMAT, source, line);
}

static int32_t unit_at(const ig_source *source, size_t at) {
    const unsigned char *bytes = (const unsigned char *)source->raw.data + at;
    return source->encoding == UTF16_BIG ? bytes[0] << 8 | bytes[1] : bytes[1] << 8 | bytes[0];
}

static ingot_status decode_utf16(ig_source *source, size_t *at) {
    while (*at + 2 <= source->raw.length) {
        int32_t code = unit_at(source, *at);
        if (code >= 0xd800 && code <= 0xdfff) {
            if (*at + 4 > source->raw.length)
                break;
            *at += 2;
            int32_t low = unit_at(source, *at);
            if (code > 0xdbff || low < 0xdc00 || low > 0xdfff)
                return fail_encoding(source, last_line(source), "the UTF-16 has half a character");
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        }
        *at += 2;
        IG_TRY(append_code(source, code));
    }
    if (source->raw_ended && *at < source->raw.length)
        return fail_encoding(source, last_line(source), "the UTF-16 ends within a character");
    return INGOT_OK;
}

// A byte that is no UTF-8 is taken for Windows-1252, as long as the whole file looks like that.
static ingot_status decode_stray_byte(ig_source *source, unsigned char byte) {
    static const int32_t FROM_0X80[32] = {
        0x20ac, 0,      0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021, 0x02c6, 0x2030, 0x0160,
        0x2039, 0x0152, 0,      0x017d, 0,      0,      0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0,      0x017e, 0x0178};
    if (source->encoding == UTF8)
        return fail_encoding(source, last_line(source), "a byte is not UTF-8, unlike those before");
    int32_t code = byte < 0xa0 ? FROM_0X80[byte - 0x80] : byte;
    source->accented_run = byte >= 0xc0 ? source->accented_run + 1 : 0;
    if (code == 0 || source->accented_run > LONGEST_ACCENTED_RUN)
        return fail_encoding(source, last_line(source), "the text is not UTF-8 or Windows-1252");
    if (source->encoding == ASCII)
        source->first_accent_line = last_line(source);
    source->encoding = WINDOWS_1252;
    return append_code(source, code);
}

static bool is_ascii(ig_slice text) {
    unsigned bits = 0;
    for (size_t i = 0; i < text.length; i++)
        bits |= (unsigned char)text.data[i];
    return bits < 0x80;
}

static ingot_status decode_bytes(ig_source *source, size_t *at) {
    while (*at < source->raw.length) {
        ig_slice rest = ig_slice_from(ig_string_slice(&source->raw), *at);
        size_t length = ig_utf8_valid_length(rest);
        ig_slice valid = ig_slice_part(rest, 0, length);
        if (source->encoding != UTF8 && !is_ascii(valid)) {
            if (source->encoding == WINDOWS_1252)
                return fail_encoding(source, source->first_accent_line,
                                     "a byte is not UTF-8, unlike those after");
            source->encoding = UTF8;
        }
        if (length > 0) {
            source->accented_run = 0;
            IG_TRY(append_text(source, valid));
            *at += length;
        } else if (ig_utf8_inspect(rest, &length) == IG_UTF8_CUT && !source->raw_ended) {
            break;
        } else {
            IG_TRY(decode_stray_byte(source, (unsigned char)rest.data[0]));
            ++*at;
        }
    }
    return INGOT_OK;
}

static ingot_status decode(ig_source *source) {
    size_t used = 0;
    bool wide = source->encoding == UTF16_LITTLE || source->encoding == UTF16_BIG;
    IG_TRY(wide ? decode_utf16(source, &used) : decode_bytes(source, &used));
    ig_string_drop_front(&source->raw, used);
    if (source->raw_ended && source->encoding == WINDOWS_1252)
        ig_log(INGOT_LOG_WARNING, "%s, line %zu: this is not UTF-8, so it is read as Windows-1252",
               source->path, source->first_accent_line);
    return INGOT_OK;
}

#define MAGIC(bytes) ((ig_slice){bytes, sizeof(bytes) - 1})

static ingot_status refuse_other_kinds(const ig_source *source) {
    static const char UNPACK[] = "unpack it first (only gzip is read as it is)";
    static const char FROM_ARROW[] = "save it as JSON Lines, as with the data set's to_json()";
    static const char FROM_PYTHON[] = "save it as JSON Lines, with a json.dumps() a record";
    const struct {
        ig_slice magic;
        const char *kind, *remedy;
        size_t at;
    } kinds[] = {
        {MAGIC("PAR1"), "a Parquet file",
         "convert it to JSON Lines, as with "
         "duckdb -c \"COPY (FROM 'data.parquet') TO 'data.jsonl'\""},
        {MAGIC("ARROW1\0"), "an Arrow file", FROM_ARROW},
        {MAGIC("\xff\xff\xff\xff"), "an Arrow file", FROM_ARROW},
        {MAGIC("PK\3\4"), "a ZIP archive or an Office file",
         "unpack it, or save it as CSV or text"},
        {MAGIC("\xd0\xcf\x11\xe0"), "an Office file", "save it as CSV or text"},
        {MAGIC("SQLite format 3"), "an SQLite database", "export its table as CSV"},
        {MAGIC("\x80\4\x95"), "a Python pickle", FROM_PYTHON},
        {MAGIC("\x80\5\x95"), "a Python pickle", FROM_PYTHON},
        {MAGIC("\x93NUMPY"), "a NumPy array", FROM_PYTHON},
        {MAGIC("ustar\0"), "a tar archive", UNPACK, 257},
        {MAGIC("ustar  \0"), "a tar archive", UNPACK, 257},
        {MAGIC("\x1f\x8b"), "gzipped twice", "unpack it once"},
        {MAGIC("%PDF-"), "a PDF", "extract its text first, as with pdftotext"},
        {MAGIC("{\\rtf"), "rich text", "save it as plain text"},
        {MAGIC("\x28\xb5\x2f\xfd"), "a Zstandard file", UNPACK},
        {MAGIC("\xfd\x37\x7a\x58\x5a"), "an xz file", UNPACK},
        {MAGIC("BZh91AY"), "a bzip2 file", UNPACK},
        {MAGIC("\xff\xfe\0\0"), "in UTF-32", "save it as UTF-8"},
        {MAGIC("\0\0\xfe\xff"), "in UTF-32", "save it as UTF-8"},
    };
    ig_slice start = ig_string_slice(&source->raw);
    for (size_t i = 0; i < IG_COUNT(kinds); i++)
        if (ig_slice_starts(ig_slice_from(start, IG_MIN(kinds[i].at, start.length)),
                            kinds[i].magic))
            return ig_fail(INGOT_ERROR_UNSUPPORTED, "%s is %s; %s", source->path, kinds[i].kind,
                           kinds[i].remedy);
    return ig_refuse_lfs_pointer(source->path, start.data, start.length);
}

// By its byte order mark or, failing that, by where the zeros fall in its first block.
static ingot_status find_encoding(ig_source *source) {
    ig_slice start = ig_string_slice(&source->raw);
    size_t zeros[2] = {0, 0}, mark = 0;
    for (size_t i = 0; i < start.length; i++)
        zeros[i % 2] += start.data[i] == '\0';
    if (ig_slice_starts(start, MAGIC("\xef\xbb\xbf"))) {
        source->encoding = UTF8;
        mark = 3;
    } else if (ig_slice_starts(start, MAGIC("\xff\xfe")) ||
               ig_slice_starts(start, MAGIC("\xfe\xff"))) {
        source->encoding = start.data[0] == '\xff' ? UTF16_LITTLE : UTF16_BIG;
        mark = 2;
    } else if (zeros[0] + zeros[1] > 2 + start.length / 64) {
        size_t most = IG_MAX(zeros[0], zeros[1]), least = IG_MIN(zeros[0], zeros[1]);
        if (least > most / 16 || most < start.length / 4)
            return ig_fail(INGOT_ERROR_FORMAT,
                           "%s is not text; give plain text, JSON Lines, JSON, CSV or TSV",
                           source->path);
        source->encoding = zeros[1] > zeros[0] ? UTF16_LITTLE : UTF16_BIG;
    }
    ig_string_drop_front(&source->raw, mark);
    return INGOT_OK;
}

static ingot_status start_reading(ig_source *source) {
    if (ig_is_folder(source->path))
        return ig_fail(INGOT_ERROR_ARGUMENT, "%s is a folder; name each data file in it",
                       source->path);
    IG_TRY(ig_reader_open(source->path, &source->reader));
    IG_TRY(read_block(source));
    if (ig_slice_starts(ig_string_slice(&source->raw), MAGIC("\x1f\x8b"))) {
        if (inflateInit2(&source->zip, MAX_WBITS + 16) != Z_OK)
            return ig_fail_memory();
        source->zipped = true;
        source->zip.next_in = memcpy(source->packed, source->raw.data, source->raw.length);
        source->zip.avail_in = (uInt)source->raw.length;
        ig_string_clear(&source->raw);
        IG_TRY(read_block(source));
    }
    IG_TRY(refuse_other_kinds(source));
    IG_TRY(find_encoding(source));
    return decode(source);
}

ingot_status ig_source_open(const char *path, ig_source **source) {
    *source = ig_allocate(1, sizeof **source);
    if (!*source)
        return INGOT_ERROR_MEMORY;
    (*source)->path = path;
    (*source)->line = 1;
    ingot_status status = start_reading(*source);
    if (status) {
        ig_source_close(*source);
        *source = NULL;
    }
    return status;
}

void ig_source_close(ig_source *source) {
    if (!source)
        return;
    if (source->zipped)
        inflateEnd(&source->zip);
    ig_reader_close(source->reader);
    ig_string_free(&source->raw);
    ig_string_free(&source->text);
    free(source);
}

ig_slice ig_source_window(const ig_source *source) {
    return ig_slice_from(ig_string_slice(&source->text), source->start);
}

bool ig_source_ended(const ig_source *source) {
    return source->raw_ended;
}

ingot_status ig_source_fill(ig_source *source, size_t bytes) {
    while (source->text.length - source->start < bytes && !source->raw_ended) {
        ig_string_drop_front(&source->text, source->start);
        source->start = 0;
        IG_TRY(read_block(source));
        IG_TRY(decode(source));
    }
    return INGOT_OK;
}

ingot_status ig_source_widen(ig_source *source) {
    size_t length = ig_source_window(source).length;
    if (length < LONGEST_RECORD)
        return ig_source_fill(source, IG_MIN(2 * length + 1, (size_t)LONGEST_RECORD));
    ig_error_set("a record or word is over 1 GiB long; look for a quote that is never closed");
    return ig_fail_at(INGOT_ERROR_FORMAT, source, source->line);
}

void ig_source_skip(ig_source *source, size_t bytes) {
    source->line += ig_slice_count(ig_slice_part(ig_source_window(source), 0, bytes), '\n');
    source->start += bytes;
}

size_t ig_source_line(const ig_source *source) {
    return source->line;
}

const char *ig_source_path(const ig_source *source) {
    return source->path;
}
