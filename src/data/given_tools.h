// Tools that a user gives for every chat, and not in a record.
#ifndef IG_DATA_GIVEN_TOOLS_H
#define IG_DATA_GIVEN_TOOLS_H

#include "formats/json.h"
#include "ingot/tokenizer.h"

// `source` is JSON text or a path. Fails if the template has no place for tools. json_decref() the
// list, even after a failure.
ingot_status ig_read_given_tools(const ingot_tokenizer *tokenizer, const char *source,
                                 json_t **tools);

#endif
