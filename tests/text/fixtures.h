// Small tokenizers, and tokens and examples as text that a test can compare.
#ifndef TESTS_TEXT_FIXTURES_H
#define TESTS_TEXT_FIXTURES_H

#include "ingot/dataset.h"
#include "support/scratch.h"

// Gives the members of a tokenizer.json, written with ' for ", and of its model.
void put_tokenizer(const char *path, const char *stages, const char *model);

// Writes and loads the folder "model": a token for each byte, whose id is that byte, and from 256
// on <s>, </s>, <|turn|> and <|done|>. It puts <s> before a text. `template` may be NULL.
ingot_tokenizer *letter_tokenizer(const char *template);

// Each example on a line of its own, with what is trained on in «». Valid until the next call.
const char *examples_text(const ingot_tokenizer *tokenizer, const ingot_dataset *dataset);

// The library's last warning since this was last called, or "".
const char *last_warning(void);

#endif
