// The symmetric eigenproblem. A small residual with orthonormal vectors proves the values too, so
// those two are the reference, computed in doubles.
#include "base/random.h"
#include "graph/fixture.h"

#include <math.h>
#include <stdlib.h>

// As shares of the largest eigenvalue's magnitude, and of 1.
static const double RESIDUAL = 4e-6, ORTHOGONALITY = 4e-6;

static double noise(int row, int column) {
    ig_random random = {(uint64_t)row << 32 | (uint64_t)column};
    return 2 * ig_random_uniform(&random) - 1;
}

// Each gives an element of the lower triangle.

static double dense(int row, int column, int size) {
    return noise(row + size, column);
}

static double zeros(int row, int column, int size) {
    return 0 * dense(row, column, size);
}

// Of rank 1.
static double ones(int row, int column, int size) {
    return 1 + zeros(row, column, size);
}

// Out of order, and with each value several times.
static double diagonal(int row, int column, int size) {
    return row == column ? (size - row) % 3 - 1 : 0;
}

// Half of its eigenvalues are 1 and half are -1.
static double exchange(int row, int column, int size) {
    return row + column == size - 1;
}

// The identity, but for noise around the last bit.
static double cluster(int row, int column, int size) {
    return (row == column) + 1e-7 * dense(row, column, size);
}

// Wilkinson's matrices, whose eigenvalues come in all but equal pairs, barely joined together.
static double glued(int row, int column, int size) {
    (void)size;
    if (row == column)
        return abs(row % 21 - 10);
    return row == column + 1 ? (row % 21 ? 1 : 1e-5) : 0;
}

// Its eigenvectors are waves, so that no merge has a weight to spare.
static double laplacian(int row, int column, int size) {
    (void)size;
    return row == column ? 2 : -(row == column + 1);
}

// Its elements fall through all the exponents of f32.
static double graded(int row, int column, int size) {
    return dense(row, column, size) * pow(1e-20, (double)(row + column) / size);
}

static double hilbert(int row, int column, int size) {
    (void)size;
    return 1.0 / (row + column + 1);
}

// A covariance of fewer samples than columns, some of which never vary.
static double singular(int row, int column, int size) {
    double sum = 0;
    for (int sample = 0; sample < 3 && row % 7 && column % 7; sample++)
        sum += noise(size + sample, row) * noise(size + sample, column);
    return sum;
}

typedef struct kind {
    const char *name;
    double (*element)(int row, int column, int size);
    double scale;
} kind;

static const kind kinds[] = {
    {"dense", dense, 1},         {"singular", singular, 1}, {"huge", dense, 1e36},
    {"tiny", dense, 1e-30},      {"zeros", zeros, 1},       {"ones", ones, -1},
    {"diagonal", diagonal, 1},   {"exchange", exchange, 1}, {"cluster", cluster, 1},
    {"glued", glued, 1},         {"graded", graded, 1},     {"hilbert", hilbert, 1},
    {"laplacian", laplacian, 1},
};

enum { ALL_KINDS = sizeof kinds / sizeof *kinds };

static float *matrix_of(kind k, int size) {
    float *matrix = allocate((int64_t)size * size, sizeof *matrix);
    for (int row = 0; row < size; row++)
        for (int column = 0; column <= row; column++)
            matrix[row * size + column] = matrix[column * size + row] =
                (float)(k.scale * k.element(row, column, size));
    return matrix;
}

typedef struct problem {
    fixture f;
    int size;
    ingot_tensor matrix, values, vectors;
    ingot_plan *plan;
} problem;

static problem problem_new(int size, ingot_dtype dtype) {
    problem p = {fixture_new(INGOT_PRECISION_F32), size};
    p.matrix = ingot_input(p.f.graph, "matrix", dtype, INGOT_SHAPE(size, size));
    p.values = ingot_symmetric_eigen(p.matrix, &p.vectors);
    assert_ok(ingot_compile(p.f.graph, &(ingot_plan_desc){(ingot_tensor[]){p.values, p.vectors}, 2},
                            &p.plan));
    return p;
}

static void problem_free(problem p) {
    ingot_plan_free(p.plan);
    fixture_free(p.f);
}

static double dot(const float *a, const float *b, int size) {
    double sum = 0;
    for (int i = 0; i < size; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static void check_pairs(const char *name, const float *matrix, int size, const float *values,
                        const float *columns) {
    float *rows = allocate((int64_t)size * size, sizeof *rows);
    for (int i = 0; i < size * size; i++)
        rows[i] = columns[i % size * size + i / size];
    // Beyond this size a sample of the vectors is checked, each against all others.
    int step = size > 800 ? 61 : 1;
    for (int i = 0; i < size; i += step) {
        const float *vector = rows + (size_t)i * size;
        double norm = fmaxf(-values[0], values[size - 1]);
        double squares = 0;
        float largest = 0;
        for (int j = 0; j < size; j++) {
            double rest = dot(matrix + (size_t)j * size, vector, size);
            squares += pow(rest - (double)values[i] * vector[j], 2);
            double overlap = dot(rows + (size_t)j * size, vector, size) - (i == j);
            require(fabs(overlap) <= ORTHOGONALITY, "%s of %d: vectors %d and %d are off by %g",
                    name, size, i, j, overlap);
            largest = fabsf(vector[j]) > fabsf(largest) ? vector[j] : largest;
        }
        require(sqrt(squares) <= RESIDUAL * norm, "%s of %d: pair %d has a residual of %g", name,
                size, i, sqrt(squares) / norm);
        for (int j = 0; j < size && largest < 0; j++)
            largest = vector[j] == -largest ? vector[j] : largest;
        require(largest > 0, "%s of %d: vector %d has the wrong sign", name, size, i);
    }
    for (int i = 1; i < size; i++)
        require(values[i - 1] <= values[i], "%s of %d: value %d is out of order", name, size, i);
    free(rows);
}

static void check_last_run(const problem *p, const char *name, const float *matrix) {
    float *values = read_floats(p->plan, p->values);
    float *vectors = read_floats(p->plan, p->vectors);
    check_pairs(name, matrix, p->size, values, vectors);
    free(values);
    free(vectors);
}

static void check_kinds(int size, int count) {
    problem p = problem_new(size, INGOT_F32);
    for (int i = 0; i < count; i++) {
        float *matrix = matrix_of(kinds[i], size);
        write_floats(p.plan, p.matrix, matrix);
        assert_ok(ingot_submit(p.plan));
        check_last_run(&p, kinds[i].name, matrix);
        free(matrix);
    }
    problem_free(p);
}

static void hard_matrices_of_every_small_size(void **state) {
    (void)state;
    const int sizes[] = {0, 1, 2, 3, 5, 16, 17, 63, 67};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        check_kinds(sizes[i], ALL_KINDS);
}

static void matrices_of_several_groups_and_launches(void **state) {
    (void)state;
    check_kinds(259, 2);
}

static void large_matrices(void **state) {
    (void)state;
    if (!test_device_is_gpu() && !getenv("INGOT_TEST_THOROUGH"))
        skip();
    check_kinds(784, ALL_KINDS);
    check_kinds(test_device_is_gpu() ? 4099 : 1031, 2);
}

static void only_the_lower_triangle_counts_in_any_type(void **state) {
    (void)state;
    enum { SIZE = 5 };
    problem p = problem_new(SIZE, INGOT_BF16);
    float *matrix = matrix_of((kind){"glued", glued, 1}, SIZE);
    float lower[SIZE * SIZE];
    for (int i = 0; i < SIZE * SIZE; i++)
        lower[i] = i % SIZE <= i / SIZE ? matrix[i] : 1e30F;
    write_floats(p.plan, p.matrix, lower);
    assert_ok(ingot_submit(p.plan));
    check_last_run(&p, "lower", matrix);
    free(matrix);
    problem_free(p);
}

static void values_come_alone_from_a_strided_matrix(void **state) {
    (void)state;
    enum { SIZE = 17 };
    fixture f = fixture_new(INGOT_PRECISION_BF16);
    float *matrix = matrix_of((kind){"laplacian", laplacian, 1}, SIZE);
    ingot_tensor x = ingot_constant(f.graph, INGOT_F32, INGOT_SHAPE(SIZE, SIZE), matrix);
    ingot_tensor strided = ingot_slice(ingot_pad(x, 1, 2, 1, NAN), 1, 2, SIZE);
    ingot_tensor values = ingot_symmetric_eigen(strided, NULL);
    ingot_plan *plan = plan_for(values);
    assert_ok(ingot_submit(plan));
    float *got = read_floats(plan, values);
    double want[SIZE];
    for (int i = 0; i < SIZE; i++)
        want[i] = 2 - 2 * cos(acos(-1) * (i + 1) / (SIZE + 1));
    assert_close("values", got, want, SIZE, 1e-6);
    free(got);
    free(matrix);
    ingot_plan_free(plan);
    fixture_free(f);
}

static void expect_fault(const problem *p, const float *matrix, const char *words) {
    float values[5];
    write_floats(p->plan, p->matrix, matrix);
    assert_ok(ingot_submit(p->plan));
    assert_refused(ingot_read(p->plan, p->values, values, sizeof values), INGOT_ERROR_NUMERIC,
                   words);
}

static void numbers_that_are_not_finite_are_errors(void **state) {
    (void)state;
    problem p = problem_new(5, INGOT_F32);
    float *matrix = matrix_of((kind){"ones", ones, 3e38}, 5);
    expect_fault(&p, matrix, "too large for f32");
    matrix[3 * 5 + 1] = -INFINITY;
    expect_fault(&p, matrix, "symmetric_eigen: row 3 of the matrix holds NaN or infinity");
    matrix[1 * 5 + 4] = NAN;
    expect_fault(&p, matrix, "row 1 of");
    free(matrix);

    matrix = matrix_of((kind){"diagonal", diagonal, 3e38}, 5);
    write_floats(p.plan, p.matrix, matrix);
    assert_ok(ingot_submit(p.plan));
    check_last_run(&p, "largest", matrix);
    free(matrix);
    problem_free(p);
}

static void wrong_operands_are_refused(void **state) {
    (void)state;
    const struct {
        ingot_dtype dtype;
        ingot_shape shape;
        const char *words;
    } wrong[] = {
        {INGOT_F32, INGOT_SHAPE(2, 3), "symmetric_eigen: the matrix is f32 [2, 3]"},
        {INGOT_F32, INGOT_SHAPE(2, 2, 2), "must be square"},
        {INGOT_F32, INGOT_SCALAR, "must be square"},
        {INGOT_I32, INGOT_SHAPE(2, 2), "i32 [2, 2]"},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        fixture f = fixture_new(INGOT_PRECISION_F32);
        ingot_tensor vectors = ingot_input(f.graph, "x", wrong[i].dtype, wrong[i].shape);
        ingot_symmetric_eigen(vectors, &vectors);
        assert_null(vectors.graph);
        assert_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_ARGUMENT, wrong[i].words);
        fixture_free(f);
    }
}

static void its_gradient_is_refused_unless_stopped(void **state) {
    (void)state;
    fixture f = fixture_new(INGOT_PRECISION_F32);
    ingot_tensor x = trained(f.graph, "x", INGOT_SHAPE(3, 3), 1);
    ingot_tensor gradient;
    ingot_tensor stopped = ingot_symmetric_eigen(ingot_stop_gradient(x), NULL);
    ingot_gradients(ingot_sum(ingot_mul(x, stopped), INGOT_ALL_AXES), INGOT_NONE, &x, 1, &gradient);
    assert_ok(ingot_graph_get_status(f.graph));
    ingot_gradients(ingot_sum(ingot_symmetric_eigen(x, NULL), INGOT_ALL_AXES), INGOT_NONE, &x, 1,
                    &gradient);
    assert_refused(ingot_graph_get_status(f.graph), INGOT_ERROR_UNSUPPORTED,
                   "symmetric_eigen has no gradient");
    fixture_free(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hard_matrices_of_every_small_size),
        cmocka_unit_test(matrices_of_several_groups_and_launches),
        cmocka_unit_test(large_matrices),
        cmocka_unit_test(only_the_lower_triangle_counts_in_any_type),
        cmocka_unit_test(values_come_alone_from_a_strided_matrix),
        cmocka_unit_test(numbers_that_are_not_finite_are_errors),
        cmocka_unit_test(wrong_operands_are_refused),
        cmocka_unit_test(its_gradient_is_refused_unless_stopped),
    };
    return run_on_devices(tests);
}
