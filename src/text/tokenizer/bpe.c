#include "text/tokenizer/bpe.h"

#include "base/random.h"

#include <stdlib.h>
#include <string.h>

enum {
    JOIN_BITS = 1 << 22,
    CACHED_WORDS = 1 << 15,
    WORDS_BEFORE_CACHE = 512,
    LONGEST_WORD = 1 << 30,
    WINDOW = 4096, // bytes of a long word that merge at a time
    MARGIN = 512,  // at the end of a window, whose tokens are left to the next
};

#define NO_SYMBOL UINT32_MAX

// A link of the list that a word is while it merges. One that was merged away has the id -1.
typedef struct ig_symbol {
    int32_t id;
    uint32_t start; // in the word
    uint32_t previous, next;
} ig_symbol;

// One cache line.
typedef struct ig_cached_word {
    uint8_t length, count;
    bool guarded;
    char text[25];
    int32_t ids[9];
} ig_cached_word;

static size_t hash_pair(int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * 0x9e3779b97f4a7c15U;
    return (size_t)((hash ^ hash >> 32) * 0xbf58476d1ce4e5b9U >> 32);
}

static ig_merge_slot *find_merge(const ig_bpe *bpe, int32_t left, int32_t right) {
    for (size_t at = hash_pair(left, right) >> 4;; at++) {
        ig_merge_slot *slot = &bpe->slots[at & (bpe->slot_count - 1)];
        if (slot->result < 0 || (slot->left == left && slot->right == right))
            return slot;
    }
}

static bool may_join(const ig_bpe *bpe, int32_t left, int32_t right) {
    size_t bit = hash_pair(left, right) % JOIN_BITS;
    return bpe->joins[bit / 8] >> bit % 8 & 1;
}

static bool stands_in(const ig_bpe *bpe, int32_t id) {
    return id == bpe->unknown ||
           (bpe->byte_fallback &&
            ig_fallback_byte(ig_vocabulary_spelling(&bpe->vocabulary, id)) >= 0);
}

// Notes the two characters between which `merge` joins its tokens.
static void note_join(ig_bpe *bpe, ig_merge merge) {
    ig_slice left = ig_vocabulary_spelling(&bpe->vocabulary, merge.left);
    ig_slice right = ig_vocabulary_spelling(&bpe->vocabulary, merge.right);
    if (left.length == 0 || right.length == 0)
        return;
    size_t last = left.length, first = 0;
    (void)ig_utf8_previous(left, &last);
    (void)ig_utf8_next(right, &first);
    int32_t before = ig_vocabulary_find(&bpe->vocabulary, ig_slice_from(left, last));
    int32_t after = ig_vocabulary_find(&bpe->vocabulary, ig_slice_part(right, 0, first));
    size_t bit = hash_pair(before, after) % JOIN_BITS;
    bpe->joins[bit / 8] |= (uint8_t)(1 << bit % 8);
}

static ingot_status find_bytes(ig_bpe *bpe) {
    ig_string spelling = {0};
    ingot_status status = INGOT_OK;
    for (int byte = 0; byte < 256 && !status; byte++) {
        ig_string_clear(&spelling);
        int32_t code = bpe->byte_level ? ig_byte_character((unsigned char)byte) : byte;
        status = ig_string_append_code(&spelling, code, 0);
        bpe->byte_ids[byte] = ig_vocabulary_find(&bpe->vocabulary, ig_string_slice(&spelling));
        ig_text fallback = ig_text_of("<0x%02X>", (unsigned)byte);
        bpe->fallback_ids[byte] = ig_vocabulary_find(&bpe->vocabulary, ig_slice_of(fallback.text));
    }
    ig_string_free(&spelling);
    return status;
}

ingot_status ig_bpe_prepare(ig_bpe *bpe) {
    bpe->slot_count = 16;
    while (bpe->slot_count < 2 * bpe->merges.count)
        bpe->slot_count *= 2;
    bpe->slots = ig_allocate(bpe->slot_count, sizeof *bpe->slots);
    bpe->joins = ig_allocate(JOIN_BITS / 8, 1);
    if (!bpe->slots || !bpe->joins)
        return INGOT_ERROR_MEMORY;
    memset(bpe->slots, 0xff, bpe->slot_count * sizeof *bpe->slots);
    bool spelled_truly = true; // every merged token is the characters that its spelling shows
    for (size_t rank = 0; rank < bpe->merges.count; rank++) {
        ig_merge merge = bpe->merges.items[rank];
        *find_merge(bpe, merge.left, merge.right) =
            (ig_merge_slot){merge.left, merge.right, (uint32_t)rank, merge.result};
        note_join(bpe, merge);
        spelled_truly &= !stands_in(bpe, merge.left) && !stands_in(bpe, merge.right);
    }
    if (!spelled_truly)
        memset(bpe->joins, 0xff, JOIN_BITS / 8);
    return find_bytes(bpe);
}

void ig_bpe_free(ig_bpe *bpe) {
    ig_vocabulary_free(&bpe->vocabulary);
    free(bpe->merges.items);
    free(bpe->slots);
    free(bpe->joins);
}

void ig_bpe_scratch_free(ig_bpe_scratch *scratch) {
    free(scratch->symbols.items);
    free(scratch->queue.items);
    free(scratch->cache);
    ig_string_free(&scratch->spelling);
}

static bool is_barred(const ig_bpe *bpe, const ig_bpe_scratch *scratch, int32_t id) {
    return id < 0 || (scratch->guarded && bpe->vocabulary.tokens.items[id].control);
}

// The token of the byte or character at `*at`, or -1, and steps over it.
static int32_t take_character(const ig_bpe *bpe, ig_slice word, size_t *at) {
    unsigned char byte = (unsigned char)word.data[*at];
    if (bpe->byte_level || byte < 0x80) {
        ++*at;
        return bpe->byte_ids[byte];
    }
    size_t start = *at;
    (void)ig_utf8_next(word, at);
    return ig_vocabulary_find(&bpe->vocabulary, ig_slice_part(word, start, *at));
}

static void add_symbol(ig_bpe_scratch *scratch, int32_t id, size_t start) {
    uint32_t index = (uint32_t)scratch->symbols.count++;
    scratch->symbols.items[index] = (ig_symbol){id, (uint32_t)start, index - 1, NO_SYMBOL};
    if (index > 0)
        scratch->symbols.items[index - 1].next = index;
}

bool ig_can_fall_back(const ig_bpe *bpe, ig_slice character) {
    bool can = bpe->byte_fallback;
    for (size_t i = 0; can && i < character.length; i++)
        can = bpe->fallback_ids[(unsigned char)character.data[i]] >= 0;
    return can;
}

// As in the tokenizers library, an unknown token waits for the next character that has a token.
static ingot_status spell_out(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice word) {
    scratch->symbols.count = 0;
    IG_TRY(IG_RESERVE(&scratch->symbols, word.length));
    size_t unknown = IG_NOWHERE;
    for (size_t at = 0; at < word.length;) {
        size_t start = at;
        int32_t id = take_character(bpe, word, &at);
        if (id < 0 && ig_can_fall_back(bpe, ig_slice_part(word, start, at))) {
            for (size_t i = start; i < at; i++)
                add_symbol(scratch, bpe->fallback_ids[(unsigned char)word.data[i]], i);
            continue;
        }
        if (unknown != IG_NOWHERE && (id >= 0 || !bpe->fuse_unknown)) {
            add_symbol(scratch, bpe->unknown, unknown);
            unknown = IG_NOWHERE;
        }
        if (id >= 0)
            add_symbol(scratch, id, start);
        else if (bpe->unknown >= 0 && unknown == IG_NOWHERE)
            unknown = start;
    }
    if (unknown != IG_NOWHERE)
        add_symbol(scratch, bpe->unknown, unknown);
    return INGOT_OK;
}

// The queue is a heap of rank << 32 | symbol: the lowest rank first, and then the leftmost.
static ingot_status offer(const ig_bpe *bpe, ig_bpe_scratch *scratch, uint32_t left) {
    const ig_symbol *symbols = scratch->symbols.items;
    if (left == NO_SYMBOL || symbols[left].next == NO_SYMBOL)
        return INGOT_OK;
    const ig_merge_slot *merge = find_merge(bpe, symbols[left].id, symbols[symbols[left].next].id);
    if (is_barred(bpe, scratch, merge->result))
        return INGOT_OK;
    IG_TRY(IG_RESERVE(&scratch->queue, 1));
    uint64_t *heap = scratch->queue.items, entry = (uint64_t)merge->rank << 32 | left;
    size_t at = scratch->queue.count++;
    for (; at > 0 && heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
    return INGOT_OK;
}

static uint64_t take_best(ig_bpe_scratch *scratch) {
    uint64_t *heap = scratch->queue.items;
    size_t count = --scratch->queue.count, at = 0;
    uint64_t best = heap[0], last = heap[count];
    for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1] < heap[child];
        if (last <= heap[child])
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return best;
}

static ingot_status merge_symbols(const ig_bpe *bpe, ig_bpe_scratch *scratch) {
    ig_symbol *symbols = scratch->symbols.items;
    scratch->queue.count = 0;
    for (uint32_t i = 0; i < scratch->symbols.count; i++)
        IG_TRY(offer(bpe, scratch, i));
    while (scratch->queue.count > 0) {
        uint64_t best = take_best(scratch);
        uint32_t index = (uint32_t)best;
        ig_symbol *left = &symbols[index];
        if (left->id < 0 || left->next == NO_SYMBOL)
            continue;
        ig_symbol *right = &symbols[left->next];
        const ig_merge_slot *merge = find_merge(bpe, left->id, right->id);
        if (merge->rank != best >> 32)
            continue; // one of the two has changed since
        left->id = merge->result;
        left->next = right->next;
        right->id = -1;
        if (left->next != NO_SYMBOL)
            symbols[left->next].previous = index;
        IG_TRY(offer(bpe, scratch, left->previous));
        IG_TRY(offer(bpe, scratch, index));
    }
    return INGOT_OK;
}

bool ig_ids_have(const ig_ids *ids, int32_t id) {
    for (size_t i = 0; i < ids->count; i++)
        if (ids->items[i] == id)
            return true;
    return false;
}

ingot_status ig_ids_include(ig_ids *ids, int32_t id) {
    return ig_ids_have(ids, id) ? INGOT_OK : IG_PUSH(ids, id);
}

ingot_status ig_encoded_push(ig_encoded *out, int32_t id, ig_slice text) {
    IG_TRY(IG_PUSH(&out->ids, id));
    return text.marks ? IG_PUSH(&out->marks, ig_slice_marks(text)) : INGOT_OK;
}

static ingot_status merge_text(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice text) {
    if (text.length > LONGEST_WORD)
        return ig_fail(INGOT_ERROR_UNSUPPORTED, "a word is over 1 GiB long");
    IG_TRY(spell_out(bpe, scratch, text));
    return merge_symbols(bpe, scratch);
}

// Where a symbol ends in the text that was merged last, which has `length` bytes.
static size_t symbol_end(const ig_bpe_scratch *scratch, uint32_t index, size_t length) {
    const ig_symbol *symbols = scratch->symbols.items;
    return symbols[index].next == NO_SYMBOL
               ? length
               : IG_MAX(symbols[symbols[index].next].start, symbols[index].start);
}

// Appends the tokens of the text that was merged last, up to the symbol `stop`.
static ingot_status push_symbols(const ig_bpe_scratch *scratch, ig_slice text, uint32_t stop,
                                 ig_encoded *out) {
    const ig_symbol *symbols = scratch->symbols.items;
    for (uint32_t i = 0; i < scratch->symbols.count && i != stop; i = symbols[i].next)
        IG_TRY(ig_encoded_push(
            out, symbols[i].id,
            ig_slice_part(text, symbols[i].start, symbol_end(scratch, i, text.length))));
    return INGOT_OK;
}

// The last symbol short of the margin at which the next window can start, or NO_SYMBOL.
static uint32_t find_seam(const ig_bpe *bpe, const ig_bpe_scratch *scratch) {
    const ig_symbol *symbols = scratch->symbols.items;
    uint32_t seam = NO_SYMBOL;
    for (uint32_t i = 0; i < scratch->symbols.count && symbols[i].start < WINDOW - MARGIN;
         i = symbols[i].next)
        if (i > 0 && !stands_in(bpe, symbols[i].id) &&
            !stands_in(bpe, symbols[symbols[i].previous].id))
            seam = i;
    return seam;
}

// Merges a long word a window at a time, in linear time. Tokens are those of the whole word exactly
// if each two neighbours, merged alone, come out as themselves: the first merge across them would
// happen there too. Within a window they do, and each seam is tried. If one fails, `*exact` is
// false.
static ingot_status encode_windows(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice word,
                                   ig_encoded *out, bool *exact) {
    *exact = false;
    ig_symbol before = {-1}; // the last token so far
    for (size_t start = 0; start < word.length;) {
        size_t end = IG_MIN(start + WINDOW, word.length);
        while (!bpe->byte_level && end < word.length && ig_utf8_is_tail(word.data[end]))
            end--;
        IG_TRY(merge_text(bpe, scratch, ig_slice_part(word, start, end)));
        const ig_symbol *symbols = scratch->symbols.items;
        uint32_t seam = end < word.length ? find_seam(bpe, scratch) : NO_SYMBOL;
        if (scratch->symbols.count == 0 || (end < word.length && seam == NO_SYMBOL))
            return INGOT_OK;
        IG_TRY(push_symbols(scratch, ig_slice_part(word, start, end), seam, out));
        ig_symbol left = before;
        int32_t right = symbols[0].id;
        ig_slice pair =
            ig_slice_part(word, left.start, start + symbol_end(scratch, 0, end - start));
        if (seam != NO_SYMBOL) {
            before = symbols[symbols[seam].previous];
            before.start += (uint32_t)start;
        }
        start = seam == NO_SYMBOL ? end : start + symbols[seam].start;
        if (left.id < 0)
            continue;
        IG_TRY(merge_text(bpe, scratch, pair));
        symbols = scratch->symbols.items;
        if (symbols[0].id != left.id || symbols[0].next == NO_SYMBOL ||
            symbols[symbols[0].next].id != right)
            return INGOT_OK;
    }
    *exact = true;
    return INGOT_OK;
}

static ingot_status encode_part(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice part,
                                ig_encoded *out) {
    if (part.length > WINDOW && part.length <= LONGEST_WORD) {
        size_t ids = out->ids.count, marks = out->marks.count;
        bool exact;
        IG_TRY(encode_windows(bpe, scratch, part, out, &exact));
        if (exact)
            return INGOT_OK;
        out->ids.count = ids;
        out->marks.count = marks;
    }
    IG_TRY(merge_text(bpe, scratch, part));
    return push_symbols(scratch, part, NO_SYMBOL, out);
}

// Where `part` is or would be cached; NULL if it cannot be.
static ig_cached_word *find_cached(ig_bpe_scratch *scratch, ig_slice part) {
    if (!scratch->cache && ++scratch->words == WORDS_BEFORE_CACHE)
        scratch->cache =
            ig_allocate(CACHED_WORDS, sizeof *scratch->cache); // all is well without it
    if (!scratch->cache || part.length > sizeof scratch->cache->text)
        return NULL;
    for (size_t i = 1; part.marks && i < part.length; i++)
        if (part.marks[i] != part.marks[0])
            return NULL;
    return &scratch->cache[ig_hash(0, part.data, part.length) % CACHED_WORDS];
}

typedef ingot_status encode_fn(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice text,
                               ig_encoded *out);

static ingot_status encode_cached(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice text,
                                  encode_fn *encode, ig_encoded *out) {
    ig_cached_word *cached = find_cached(scratch, text);
    if (cached && cached->length == text.length && cached->guarded == scratch->guarded &&
        !memcmp(cached->text, text.data, text.length)) {
        for (size_t i = 0; i < cached->count; i++)
            IG_TRY(ig_encoded_push(out, cached->ids[i], ig_slice_part(text, 0, 1)));
        return INGOT_OK;
    }
    size_t before = out->ids.count;
    IG_TRY(encode(bpe, scratch, text, out));
    size_t count = out->ids.count - before;
    if (cached && count > 0 && count <= IG_COUNT(cached->ids)) {
        *cached = (ig_cached_word){(uint8_t)text.length, (uint8_t)count, scratch->guarded};
        memcpy(cached->text, text.data, text.length);
        memcpy(cached->ids, out->ids.items + before, count * sizeof(int32_t));
    }
    return INGOT_OK;
}

// Cuts the word wherever no merge could join two characters, which changes no token. A tokenizer
// that takes a whole text for one word thereby merges, and caches, a few letters at a time.
static ingot_status encode_parts(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice word,
                                 ig_encoded *out) {
    size_t start = 0;
    int32_t previous = -1;
    for (size_t at = 0; start < word.length;) {
        size_t end = at;
        int32_t id = at < word.length ? take_character(bpe, word, &at) : -1;
        if (end == word.length || (previous >= 0 && id >= 0 && !may_join(bpe, previous, id))) {
            ig_slice part = ig_slice_part(word, start, end);
            // Where whole words are looked up, the cache holds those, and a part may differ.
            IG_TRY(bpe->ignore_merges ? encode_part(bpe, scratch, part, out)
                                      : encode_cached(bpe, scratch, part, encode_part, out));
            start = end;
        }
        previous = id;
    }
    return INGOT_OK;
}

static ingot_status encode_word(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice word,
                                ig_encoded *out) {
    if (bpe->ignore_merges) {
        ig_string_clear(&scratch->spelling);
        for (size_t i = 0; bpe->byte_level && i < word.length; i++)
            IG_TRY(ig_string_append_code(&scratch->spelling,
                                         ig_byte_character((unsigned char)word.data[i]), 0));
        int32_t id = ig_vocabulary_find(
            &bpe->vocabulary, bpe->byte_level ? ig_string_slice(&scratch->spelling) : word);
        if (!is_barred(bpe, scratch, id))
            return ig_encoded_push(out, id, word);
    }
    return encode_parts(bpe, scratch, word, out);
}

ingot_status ig_bpe_encode(const ig_bpe *bpe, ig_bpe_scratch *scratch, ig_slice word,
                           ig_encoded *out) {
    return encode_cached(bpe, scratch, word, encode_word, out);
}
