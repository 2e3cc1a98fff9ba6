// Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017): small grey pictures of ten kinds of clothing.
#ifndef EXAMPLES_FASHION_H
#define EXAMPLES_FASHION_H

#include <stdint.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, KINDS = 10 };

typedef struct pictures {
    int count;
    float *pixels; // [count, PIXELS], from 0 to 1
    int32_t *labels;
} pictures;

// All black, and of kind 0.
pictures new_pictures(int count);
// `part` is "train" or "t10k". Reads the folder that --data names, or else Debian's, and at most as
// many as --pictures says.
pictures read_fashion(char **argv, const char *part);
// Fills `batch` with pictures of `set`, drawn at random.
void draw_pictures(pictures set, pictures batch);
void free_pictures(pictures set);

#endif
