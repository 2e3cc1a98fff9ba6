// Seeded mutations of good input, for the sanitizers to watch.
#include "base/random.h"
#include "base/sizes.h"
#include "support/scratch.h"
#include "text/fuzz.h"

#include <string.h>

enum {
    ROOM = 2048,
    ROUNDS = 1500,
};

// Changes a byte, cuts a piece out, or repeats a piece elsewhere.
static size_t mutate(ig_random *random, uint8_t *data, size_t bytes) {
    size_t at = ig_random_below(random, bytes), from = ig_random_below(random, bytes);
    size_t length = ig_random_below(random, IG_MIN(bytes - IG_MAX(at, from), (size_t)12));
    uint64_t kind = ig_random_below(random, 4);
    if (kind < 2) {
        data[at] = kind ? data[from] : (uint8_t)ig_random_next(random);
        return bytes;
    }
    if (kind == 2) {
        memmove(data + at, data + at + length, bytes - at - length);
        return bytes - length;
    }
    memmove(data + at + length, data + at, bytes - at);
    memmove(data + at, data + from, length);
    return bytes + length;
}

// ' stands for " in the sample.
static void shake(int (*parse)(const uint8_t *, size_t), const char *sample) {
    ig_random random = {1};
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t data[ROOM];
        size_t bytes = strlen(sample);
        for (size_t i = 0; i < bytes; i++)
            data[i] = sample[i] == '\'' ? '"' : (uint8_t)sample[i];
        for (int i = 0; i < round % 4; i++)
            bytes = mutate(&random, data, bytes);
        bool taken = parse(data, bytes) == 0;
        require(taken || round > 0, "the sample itself is refused: %s", ingot_error_message());
        accepted += taken && round % 4 > 0;
    }
    assert_in_range(accepted, 10, ROUNDS * 3 / 4 - 10);
}

static void templates(void **state) {
    (void)state;
    shake(
        fuzz_template,
        "{% macro f(a, b=2) %}{{ a ~ b * 2 }}{% endmacro %}{% set ns = namespace(n=[1.5]) %}\\n"
        "{%- for x in m if x.role != 'tool' %}{{ f(x.content | trim)[::-1].split('') if 0 }}"
        "{% set ns.n = ns.n + [loop.index0 % 2, (x, {'a': none})] %}{# c #}{% else %}{% endfor -%}"
        "{{ ns.n | tojson(indent=1) }}{{ m | map(attribute='role') | sort | join('\\u00e9') }}"
        "{% raw %}{{{% endraw %}");
}

static void tokenizers(void **state) {
    (void)state;
    shake(fuzz_tokenizer,
          "{'added_tokens': [{'id': 6, 'content': '<s>', 'special': true, 'lstrip': true}],"
          "'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'NFC'}, {'type': 'Prepend', "
          "'prepend': '▁'}]},"
          "'pre_tokenizer': {'type': 'Split', 'behavior': 'MergedWithNext', 'pattern': {'Regex': "
          "'[\\\\s]+|\\\\p{N}{1,3}'}},"
          "'post_processor': {'type': 'BertProcessing', 'cls': ['<s>', 6], 'sep': ['<s>', 6]},"
          "'decoder': {'type': 'ByteFallback'}, 'model': {'byte_fallback': true, 'unk_token': '?',"
          "'vocab': {'a': 0, 'b': 1, 'ab': 2, '<0x0A>': 3, '\\ud83d\\ude00': 4, '?': 5}, 'merges': "
          "['a b', ['a', 'b']]}}");
}

static void data_files(void **state) {
    (void)state;
    shake(fuzz_data, "D[{'prompt': 'é', 'completion': 12345678901234567890}, {'input_ids': [1, 2], "
                     "'labels': [1, -100]},\n"
                     "{'messages': [{'role': 'user', 'content': [{'text': 'a'}]}, {'from': 'gpt', "
                     "'value': '\\n'}]}]");
    shake(fuzz_data, "Atitle\r\nprompt; completion\r\n'a''\n'; é\r\n;\r\nb;c");
    shake(fuzz_data, "Jid\trole\tcontent\n1\tuser\t'a\n2\tuser\tb\n1\tassistant\tc\xe9\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(templates), scratch_test(tokenizers),
                                       scratch_test(data_files)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
