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

// `part` is "train" or "t10k". Reads the folder that --data names, or else Debian's.
pictures read_fashion(char **argv, const char *part);
void free_pictures(pictures set);

#endif
