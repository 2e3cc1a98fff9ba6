#include "sampling.h"

#include "platform.h"

static bool stream_text(void *user, int32_t id, const char *text, size_t bytes) {
    (void)user, (void)id;
    write_text(stdout, text, bytes);
    return fflush(stdout) == 0 && !interrupted();
}

ingot_generate_desc sampling_from_flags(const options *given, int64_t usual_max_tokens) {
    return (ingot_generate_desc){.max_tokens = whole_or(given->max_tokens, usual_max_tokens),
                                 .temperature = real_or(given->temperature, 0.7),
                                 .top_k = given->top_k.whole,
                                 .top_p = given->top_p.real,
                                 .seed = (uint64_t)given->seed.whole,
                                 .on_token = given->json.given ? NULL : stream_text};
}
