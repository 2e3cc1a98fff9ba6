// Matrix products.
#include "ops/table.h"

typedef struct matrix {
    const double *data;
    int64_t rows, columns, row_step, column_step;
} matrix;

// Over the last two axes of x. One axis is a single row.
static matrix matrix_of(value x, int64_t item, bool transposed) {
    int64_t rows = x.shape.rank > 1 ? x.shape.dims[x.shape.rank - 2] : 1;
    int64_t columns = width_of(x);
    const double *data = x.data + (x.shape.rank > 2 ? item * rows * columns : 0);
    return transposed ? (matrix){data, columns, rows, 1, columns}
                      : (matrix){data, rows, columns, columns, 1};
}

static void multiply(matrix a, matrix b, const double *bias, double *c) {
    for (int64_t i = 0; i < a.rows; i++) {
        for (int64_t j = 0; j < b.columns; j++) {
            double sum = bias ? bias[j] : 0;
            for (int64_t k = 0; k < a.columns; k++)
                sum += a.data[i * a.row_step + k * a.column_step] *
                       b.data[k * b.row_step + j * b.column_step];
            c[i * b.columns + j] = sum;
        }
    }
    add_work(a.rows * a.columns * b.columns);
}

value op_matmul(const value *x, const options *with) {
    if (is_recorded(x[0])) {
        ingot_matmul_desc desc = {with->transpose_a, with->transpose_b, x[2].tensor};
        return recorded(ingot_matmul(x[0].tensor, x[1].tensor, &desc));
    }
    int64_t m = matrix_of(x[0], 0, with->transpose_a).rows;
    int64_t n = matrix_of(x[1], 0, with->transpose_b).columns;
    ingot_shape shape = x[0].shape;
    shape.dims[shape.rank - 1] = n;
    if (shape.rank > 1)
        shape.dims[shape.rank - 2] = m;
    value y = new_value(shape);
    for (int64_t item = 0; item * m * n < y.count; item++)
        multiply(matrix_of(x[0], item, with->transpose_a), matrix_of(x[1], item, with->transpose_b),
                 x[2].data, y.data + item * m * n);
    return y;
}

value op_linear(const value *x, const options *with) {
    (void)with;
    if (is_recorded(x[0]))
        return recorded(ingot_linear(x[0].tensor, x[1].tensor, x[2].tensor));
    return op_matmul(x, &(options){.transpose_b = true});
}

// Both operands' gradients go to one tensor.
static value op_gram(const value *x, const options *with) {
    return APPLY(op_matmul, with, x[0], x[0]);
}

// tests/device/test_matmul.c walks every tile edge; these rows cross some in all three products.
const row product_rows[] = {
    ROW(matmul, {X(0, 3), X(3, 5)}),
    ROW(matmul, {X(3, 5), X(5, 0)}),
    ROW(matmul, {X(3, 0), X(0, 5)}),
    ROW(matmul, {X(3, 0), X(0, 5), X(5)}),
    ROW(matmul, {X(0, 2, 3), X(0, 3, 5)}),
    ROW(matmul, {X(1, 1), X(1, 1), GAIN(1)}),
    ROW(matmul, {GAIN(1, 1031), GAIN(1031, 1)}),
    ROW(matmul, {X(37, 1), X(1, 41)}),
    ROW(matmul, {X(7, 13), X(13, 5)}),
    ROW(matmul, {X(13, 7), X(13, 5)}, {.transpose_a = true}),
    ROW(matmul, {X(7, 13), X(5, 13)}, {.transpose_b = true}),
    ROW(matmul, {X(13, 7), X(5, 13), X(5)}, {.transpose_a = true, .transpose_b = true}),
    ROW(matmul, {X(63, 31), X(31, 65), X(65)}),
    ROW(matmul, {X(64, 64), X(64, 64)}, {.transpose_a = true}),
    ROW(matmul, {X(33, 129), X(127, 33)}, {.transpose_a = true, .transpose_b = true}),
    ROW(matmul, {X(3, 7, 13), X(13, 5), X(5)}),
    ROW(matmul, {X(3, 13, 7), X(13, 5)}, {.transpose_a = true}),
    ROW(matmul, {X(3, 7, 13), X(3, 13, 5), X(5)}),
    ROW(matmul, {X(2, 3, 16, 8), X(2, 3, 16, 32)}, {.transpose_a = true}),
    ROW(matmul, {X(2, 17, 9), X(2, 33, 9)}, {.transpose_b = true}),
    ROW(matmul, {X(7, 13), X(13, 5), X(5)}, .margin = 3),
    ROW(matmul, {X(2, 16, 32), X(2, 16, 48)}, {.transpose_a = true}, .margin = 16),
    ROW(gram, {X(7, 13)}, {.transpose_b = true}),

    ROW(linear, {X(0, 13), W(5, 13), X(5)}),
    ROW(linear, {X(13), W(5, 13), X(5)}),
    ROW(linear, {X(1, 64), W(257, 64)}),
    ROW(linear, {X(2, 3, 13), W(5, 13), X(5)}),
    ROW(linear, {X(128, 64), W(128, 64), X(128)}),
    ROW(linear, {X(129, 17), W(257, 17), X(257)}),
    ROW(linear, {X(4099, 16), W(8, 16), X(8)}),
    ROW(linear, {X(5, 4099), W(7, 4099)}),
    ROW(linear, {X(7, 13), W(5, 13), X(5)}, .margin = 1),
    ROW(linear, {X(4099, 3), W(4111, 3)}, .only = ONLY_BF16, .large = true),
    ROW(matmul, {GAIN(3, ANY), GAIN(ANY, 5)}),
    ROW(matmul, {X(ANY, 2, 3), X(ANY, 3, 2)}),
    ROW(linear, {X(ANY, 5), W(3, 5), X(3)}),
    ROW(linear, {X(3, 5), W(ANY, 5), X(ANY)}),
    LARGE(matmul, {X(1031, 127, 3), X(1031, 3, 131)}),
    LARGE(linear, {X(1053197, 16), W(17, 16), X(17)}),
    LARGE(linear, {X(3, 4111), W(4099, 4111), X(4099)}),
    LARGE(gram, {X(4111, 3)}, {.transpose_b = true}),
    END_OF_ROWS,
};
