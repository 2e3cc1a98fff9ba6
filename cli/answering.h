// What `generate --data` and `eval --metric` share.
#ifndef CLI_ANSWERING_H
#define CLI_ANSWERING_H

#include "session.h"

// Reads --data, and answers its prompts as the flags say, with progress. `on_answer` is optional.
outcome answer_data(session *run, ingot_generate_desc sampling, ingot_answer_fn on_answer,
                    void *user, ingot_answers_summary *summary);

#endif
