#include "fashion.h"

#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

// An IDX file of bytes: its rank, its big-endian sizes, then items of `item_bytes`. Reads up to
// `*count` of them, and says there how many that was.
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
    int stored = head[6] << 8 | head[7];
    *count = stored < *count ? stored : *count;
    int bytes = *count * item_bytes;
    unsigned char *data = allocate((size_t)bytes, 1);
    if (gzread(file, data, (unsigned)bytes) != bytes)
        die("%s is cut off", path);
    gzclose(file);
    return data;
}

pictures new_pictures(int count) {
    return (pictures){count, allocate((size_t)count, sizeof(float[PIXELS])),
                      allocate((size_t)count, sizeof(int32_t))};
}

pictures read_fashion(char **argv, const char *part) {
    const char *folder = text_flag(argv, "--data", "/usr/share/datasets/fashion-mnist");
    int count = number_flag(argv, "--pictures", 60000);
    int label_count = count;
    unsigned char *pixels = read_idx(folder, part, "images", 3, PIXELS, &count);
    unsigned char *labels = read_idx(folder, part, "labels", 1, 1, &label_count);
    if (label_count != count)
        die("%s has %d pictures in \"%s\", but %d labels", folder, count, part, label_count);
    pictures set = new_pictures(count);
    for (int i = 0; i < count * PIXELS; i++)
        set.pixels[i] = (float)pixels[i] / 255;
    for (int i = 0; i < count; i++)
        set.labels[i] = labels[i];
    free(pixels);
    free(labels);
    return set;
}

void draw_pictures(pictures set, pictures batch) {
    for (size_t i = 0; i < (size_t)batch.count; i++) {
        size_t pick = random_below((uint32_t)set.count);
        memcpy(batch.pixels + i * PIXELS, set.pixels + pick * PIXELS, sizeof(float[PIXELS]));
        batch.labels[i] = set.labels[pick];
    }
}

void free_pictures(pictures set) {
    free(set.pixels);
    free(set.labels);
}
