#include "png.h"

#include "fashion.h"
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum { ZOOM = 3, GAP = 2, CELL = SIDE * ZOOM + GAP };

static void put_number(unsigned char to[4], unsigned long number) {
    for (int i = 0; i < 4; i++)
        to[i] = (unsigned char)(number >> (24 - 8 * i));
}

static bool write_chunk(FILE *file, const char *type, const unsigned char *data, size_t bytes) {
    unsigned char length[4];
    unsigned char sum[4];
    put_number(length, bytes);
    put_number(sum, crc32(crc32(0, (const Bytef *)type, 4), data, (uInt)bytes));
    return fwrite(length, 4, 1, file) && fwrite(type, 4, 1, file) &&
           fwrite(data, 1, bytes, file) == bytes && fwrite(sum, 4, 1, file);
}

// Each line starts with a zero, which says that it is not filtered.
static void draw(unsigned char *line, int y, const float *pixels, int columns) {
    for (int x = 0; x < columns * CELL - GAP && y % CELL < SIDE * ZOOM; x++) {
        if (x % CELL >= SIDE * ZOOM)
            continue;
        int picture = y / CELL * columns + x / CELL;
        float value = pixels[picture * PIXELS + y % CELL / ZOOM * SIDE + x % CELL / ZOOM];
        line[1 + x] = (unsigned char)(128 + 127.5F * fminf(fmaxf(value, -1), 1));
    }
}

void write_png(const char *path, const float *pixels, int rows, int columns) {
    size_t width = (size_t)columns * CELL - GAP;
    size_t height = (size_t)rows * CELL - GAP;
    unsigned char *lines = allocate(height, 1 + width);
    for (size_t y = 0; y < height; y++)
        draw(lines + y * (1 + width), (int)y, pixels, columns);
    uLongf bytes = compressBound(height * (1 + width));
    unsigned char *packed = allocate(bytes, 1);
    FILE *file = fopen(path, "wb");
    if (!file || compress(packed, &bytes, lines, height * (1 + width)) != Z_OK)
        die("cannot write %s", path);

    unsigned char head[13] = {[8] = 8}; // grey, in 8 bits
    put_number(head, width);
    put_number(head + 4, height);
    if (fputs("\x89PNG\r\n\x1a\n", file) < 0 || !write_chunk(file, "IHDR", head, sizeof head) ||
        !write_chunk(file, "IDAT", packed, bytes) || !write_chunk(file, "IEND", head, 0) ||
        fclose(file) != 0)
        die("cannot write %s", path);
    fprintf(stderr, "wrote %s\n", path);
    free(lines);
    free(packed);
}
