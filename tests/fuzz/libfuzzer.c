// libFuzzer's way in. INGOT_FUZZ_TARGET names the target; without it, the names are listed.
#include "base/file.h"
#include "fuzz/targets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const fuzz_target *target;

static void write_seeds(void) {
    insist(!ig_folder_create("seeds"));
    for (size_t i = 0; i < IG_COUNT(target->seeds) && target->seeds[i]; i++) {
        char path[32];
        ig_string seed = {0};
        snprintf(path, sizeof path, "seeds/%zu", i);
        fuzz_spell_seed(target->seeds[i], &seed);
        put_bytes(path, ig_string_slice(&seed));
        ig_string_free(&seed);
    }
}

// NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer's type
int LLVMFuzzerInitialize(int *count, char ***words) {
    (void)count, (void)words;
    const char *name = getenv("INGOT_FUZZ_TARGET");
    for (size_t i = 0; (target = fuzz_target_at(i)) && !(name && !strcmp(name, target->name)); i++)
        if (!name)
            puts(target->name);
    if (!target) {
        fputs(name ? "INGOT_FUZZ_TARGET names no target\n" : "", stderr);
        exit(name != NULL);
    }
    write_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    (void)target->run((ig_slice){bytes ? (const char *)data : "", bytes});
    return 0;
}
