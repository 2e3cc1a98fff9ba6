#include "text/tokenizer/vocabulary.h"

#include "base/random.h"

#include <stdlib.h>
#include <string.h>

ingot_status ig_vocabulary_add(ig_vocabulary *vocabulary, ig_slice spelling, int32_t id) {
    if (id >= IG_MOST_TOKENS)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "the id %d is past the limit of %d tokens", id,
                       IG_MOST_TOKENS);
    if (ig_vocabulary_has(vocabulary, id))
        return ig_fail(INGOT_ERROR_FORMAT, "two tokens have the id %d", id);
    while (vocabulary->tokens.count <= (size_t)id)
        IG_TRY(IG_PUSH(&vocabulary->tokens, (ig_token){0}));
    uint32_t offset = (uint32_t)vocabulary->spellings.length;
    IG_TRY(ig_string_append(&vocabulary->spellings, spelling));
    vocabulary->tokens.items[id] = (ig_token){offset, (uint32_t)spelling.length, .present = true};
    return INGOT_OK;
}

// The slot that holds `spelling`, or the free one where it belongs.
static int32_t *find_slot(const ig_vocabulary *vocabulary, ig_slice spelling) {
    // The table's address seeds the hash, so that a file cannot be made to collide.
    size_t at = ig_hash((uintptr_t)vocabulary->slots, spelling.data, spelling.length);
    for (;; at++) {
        int32_t *slot = &vocabulary->slots[at & (vocabulary->slot_count - 1)];
        if (*slot < 0 || ig_slice_equal(ig_vocabulary_spelling(vocabulary, *slot), spelling))
            return slot;
    }
}

ingot_status ig_vocabulary_index(ig_vocabulary *vocabulary) {
    size_t count = 16;
    while (count < 2 * vocabulary->tokens.count)
        count *= 2;
    vocabulary->slots = ig_allocate(count, sizeof(int32_t));
    if (!vocabulary->slots)
        return INGOT_ERROR_MEMORY;
    memset(vocabulary->slots, 0xff, count * sizeof(int32_t));
    vocabulary->slot_count = count;
    for (int32_t id = 0; (size_t)id < vocabulary->tokens.count; id++) {
        if (!ig_vocabulary_has(vocabulary, id))
            continue;
        ig_slice spelling = ig_vocabulary_spelling(vocabulary, id);
        int32_t *slot = find_slot(vocabulary, spelling);
        if (*slot >= 0)
            return ig_fail(INGOT_ERROR_FORMAT, "the token '%s' has two ids",
                           ig_excerpt(spelling).text);
        *slot = id;
        vocabulary->indexed++;
    }
    return INGOT_OK;
}

int32_t ig_vocabulary_find(const ig_vocabulary *vocabulary, ig_slice spelling) {
    return *find_slot(vocabulary, spelling);
}

bool ig_vocabulary_has(const ig_vocabulary *vocabulary, int64_t id) {
    return id >= 0 && (uint64_t)id < vocabulary->tokens.count &&
           vocabulary->tokens.items[id].present;
}

ig_slice ig_vocabulary_spelling(const ig_vocabulary *vocabulary, int32_t id) {
    ig_token token = vocabulary->tokens.items[id];
    return (ig_slice){vocabulary->spellings.data + token.offset, token.length};
}

void ig_vocabulary_free(ig_vocabulary *vocabulary) {
    ig_string_free(&vocabulary->spellings);
    free(vocabulary->tokens.items);
    free(vocabulary->slots);
}

// Bytes that print in Latin-1 spell themselves. The other 68 take the codes from 256 on, in order.
int32_t ig_byte_character(unsigned char byte) {
    if (byte <= ' ')
        return 256 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 289 + (byte - 0x7f);
    return byte == 0xad ? 323 : byte;
}

int ig_character_byte(int32_t code) {
    if (code < 256)
        return ig_byte_character((unsigned char)code) == code ? code : -1;
    if (code < 289)
        return code - 256;
    if (code < 323)
        return code - 289 + 0x7f;
    return code == 323 ? 0xad : -1;
}

int ig_fallback_byte(ig_slice spelling) {
    bool framed = spelling.length == 6 && ig_slice_starts(spelling, ig_slice_of("<0x")) &&
                  spelling.data[5] == '>';
    return framed ? (int)ig_parse_hex(spelling, 3, 2) : -1;
}
