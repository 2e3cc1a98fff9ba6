#include "fashion.h"

#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

// An IDX file of bytes: its rank, its big-endian sizes, then `*count` items of `item_bytes`.
static unsigned char *read_idx(const char *folder, const char *part, const char *kind, int rank,
                               int item_bytes, int *count) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%s-idx%d-ubyte.gz", folder, part, kind, rank);
    gzFile file = gzopen(path, "rb");
    if (!file)
        die("cannot open %s: install the package dataset-fashion-mnist, or give --data FOLDER",
            path);
    unsigned char head[16];
    int head_bytes = 4 + 4 * rank;
    if (gzread(file, head, (unsigned)head_bytes) != head_bytes || head[2] != 8 || head[3] != rank ||
        head[4] || head[5] || !(head[6] || head[7]))
        die("%s is not a Fashion-MNIST file", path);
    *count = head[6] << 8 | head[7];
    int bytes = *count * item_bytes;
    unsigned char *data = allocate((size_t)bytes, 1);
    if (gzread(file, data, (unsigned)bytes) != bytes)
        die("%s is cut off", path);
    gzclose(file);
    return data;
}

pictures read_fashion(char **argv, const char *part) {
    const char *folder = text_flag(argv, "--data", "/usr/share/datasets/fashion-mnist");
    pictures set;
    int label_count;
    unsigned char *pixels = read_idx(folder, part, "images", 3, PIXELS, &set.count);
    unsigned char *labels = read_idx(folder, part, "labels", 1, 1, &label_count);
    if (label_count != set.count)
        die("%s has %d pictures in \"%s\", but %d labels", folder, set.count, part, label_count);
    set.pixels = allocate((size_t)set.count * PIXELS, sizeof *set.pixels);
    set.labels = allocate((size_t)set.count, sizeof *set.labels);
    for (int i = 0; i < set.count * PIXELS; i++)
        set.pixels[i] = (float)pixels[i] / 255;
    for (int i = 0; i < set.count; i++)
        set.labels[i] = labels[i];
    free(pixels);
    free(labels);
    return set;
}

void free_pictures(pictures set) {
    free(set.pixels);
    free(set.labels);
}
