// Writing a grid of Fashion-MNIST's pictures as a PNG file.
#ifndef EXAMPLES_PNG_H
#define EXAMPLES_PNG_H

// `pixels` is [rows, columns, PIXELS], from -1 for black to 1 for white.
void write_png(const char *path, const float *pixels, int rows, int columns);

#endif
