// SentencePiece's precompiled character map. It is the byte count of a double-array trie, that trie
// in 32-bit units, and then the replacements, each ending in a NUL, at which its leaves point.
#include "text/tokenizer/normalizer.h"

#include <string.h>
#include <utf8proc.h>

enum {
    UNIT = 4,           // bytes
    LONGEST_CLUSTER = 5 // bytes of a grapheme cluster that is looked up whole
};

static ingot_status decode_base64(ig_slice text, ig_string *out) {
    static const char DIGITS[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = 0;
    for (size_t i = 0, count = 0; i < text.length && text.data[i] != '='; i++) {
        const char *digit = memchr(DIGITS, text.data[i], sizeof DIGITS - 1);
        if (!digit)
            return ig_fail(INGOT_ERROR_FORMAT, "'precompiled_charsmap' is not Base64");
        bits = bits << 6 | (uint32_t)(digit - DIGITS);
        count += 6;
        if (count >= 8) {
            count -= 8;
            IG_TRY(ig_string_append(out, (ig_slice){&(char){(char)(bits >> count)}, 1}));
        }
    }
    return INGOT_OK;
}

static uint32_t word_at(const char *bytes) {
    const uint8_t *b = (const uint8_t *)bytes;
    return b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 | (uint32_t)b[3] << 24;
}

ingot_status ig_character_map_read(ig_character_map *map, ig_slice base64) {
    IG_TRY(decode_base64(base64, &map->bytes));
    if (map->bytes.length == 0)
        return INGOT_OK;
    ig_slice all = ig_string_slice(&map->bytes);
    if (all.length < UNIT || word_at(all.data) > all.length - UNIT)
        return ig_fail(INGOT_ERROR_FORMAT, "'precompiled_charsmap' is cut off");
    map->units = word_at(all.data) / UNIT;
    map->replacements = ig_slice_from(all, UNIT + (size_t)word_at(all.data));
    if (ig_utf8_valid_length(map->replacements) < map->replacements.length)
        return ig_fail(INGOT_ERROR_FORMAT, "the text in 'precompiled_charsmap' is not UTF-8");
    return INGOT_OK;
}

// Outside the trie, it is a unit that no byte matches.
static uint32_t unit_at(const ig_character_map *map, size_t index) {
    return index < map->units ? word_at(map->bytes.data + UNIT * (index + 1)) : UINT32_MAX;
}

static size_t offset_of(uint32_t unit) {
    return (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0);
}

// What replaces the shortest start of `key` that the map has. Without data if it has none.
static ig_slice look_up(const ig_character_map *map, ig_slice key) {
    size_t node = offset_of(unit_at(map, 0));
    for (size_t i = 0; i < key.length && key.data[i]; i++) {
        node ^= (unsigned char)key.data[i];
        uint32_t unit = unit_at(map, node);
        if ((unit & 0x800000ff) != (unsigned char)key.data[i])
            break;
        node ^= offset_of(unit);
        if (!(unit & 0x100))
            continue;
        size_t start = unit_at(map, node) & 0x7fffffff;
        if (start < map->replacements.length && !ig_utf8_is_tail(map->replacements.data[start]))
            return ig_slice_of(map->replacements.data + start);
    }
    return (ig_slice){0};
}

static size_t cluster_end(ig_slice text, size_t start) {
    int32_t state = 0, previous = ig_utf8_next(text, &start);
    for (size_t at = start; at < text.length; start = at) {
        int32_t code = ig_utf8_next(text, &at);
        if (utf8proc_grapheme_break_stateful(previous, code, &state))
            break;
        previous = code;
    }
    return start;
}

static ingot_status append_mapped(ig_string *out, ig_slice from, ig_slice to) {
    return to.data ? ig_string_append_as(out, to, ig_slice_marks(from))
                   : ig_string_append(out, from);
}

// As in the tokenizers library, a short cluster is replaced whole if any start of it is in the map.
// Any other goes a character at a time.
ingot_status ig_character_map_apply(const ig_character_map *map, ig_slice text, ig_string *out) {
    for (size_t start = 0, end; start < text.length; start = end) {
        end = cluster_end(text, start);
        ig_slice cluster = ig_slice_part(text, start, end);
        ig_slice whole = cluster.length <= LONGEST_CLUSTER ? look_up(map, cluster) : (ig_slice){0};
        if (whole.data)
            IG_TRY(append_mapped(out, cluster, whole));
        for (size_t at = start, next = start; !whole.data && at < end; at = next) {
            (void)ig_utf8_next(text, &next);
            ig_slice character = ig_slice_part(text, at, next);
            IG_TRY(append_mapped(out, character, look_up(map, character)));
        }
    }
    return INGOT_OK;
}
