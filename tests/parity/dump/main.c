// usage: parity_dump DEVICE ops|fresh|optimizers|draws|matrices
#include "parity/dump/dump.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static json_t *tensors;
static IG_ARRAY(float) elements;

json_t *json_sizes(const int64_t *sizes, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_integer(sizes[i]));
    return list;
}

void add_tensor(const char *name, ingot_shape shape, const float *data) {
    if (!tensors)
        tensors = json_array();
    json_array_append_new(tensors, json_pack("[so]", name, json_sizes(shape.dims, shape.rank)));
    for (int64_t i = 0, count = ingot_shape_count(shape); i < count; i++)
        assert_ok(IG_PUSH(&elements, data[i]));
}

void write_record(json_t *fields) {
    json_object_set_new(fields, "tensors", tensors);
    require(!json_dumpf(fields, stdout, JSON_COMPACT) && putchar('\n') != EOF &&
                (!elements.count ||
                 fwrite(elements.items, sizeof(float), elements.count, stdout) == elements.count),
            "the record could not be written");
    json_decref(fields);
    tensors = NULL;
    elements.count = 0;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*dump)(void);
    } topics[] = {{"ops", dump_ops},
                  {"fresh", dump_fresh_layers},
                  {"optimizers", dump_optimizers},
                  {"draws", dump_draws},
                  {"matrices", dump_matrices}};
    for (size_t i = 0; argc == 3 && i < IG_COUNT(topics); i++) {
        if (strcmp(argv[2], topics[i].name) != 0)
            continue;
        assert_ok(ingot_device_open(&(ingot_device_desc){.name = argv[1]}, &test_device));
        topics[i].dump();
        ingot_device_close(test_device);
        free(elements.items);
        return fflush(stdout) != 0;
    }
    fputs("usage: parity_dump DEVICE ops|fresh|optimizers|draws|matrices\n", stderr);
    return 2;
}
