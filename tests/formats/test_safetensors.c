#include "base/file.h"
#include "base/random.h"
#include "base/sizes.h"
#include "formats/safetensors.h"
#include "support/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ODD_NAME "\xc3\xa9\"\n\x01\x7f/\x1f"

// What safetensors 0.8 writes for the tensors below.
static const char fixture[] = "H\x01\0\0\0\0\0\0{\"__metadata__\":{\"format\":\"pt\"},"
                              "\"a\":{\"dtype\":\"F32\",\"shape\":[2],\"data_offsets\":[0,8]},"
                              "\"\xc3\xa9\\\"\\n\\u0001\x7f/\\u001f\":"
                              "{\"dtype\":\"F32\",\"shape\":[0,3],\"data_offsets\":[8,8]},"
                              "\"i\":{\"dtype\":\"I32\",\"shape\":[],\"data_offsets\":[8,12]},"
                              "\"b\":{\"dtype\":\"BF16\",\"shape\":[1,2],\"data_offsets\":[12,16]},"
                              "\"z\":{\"dtype\":\"F16\",\"shape\":[2],\"data_offsets\":[16,20]}}   "
                              "\0\0\xc0?\0\0\0\xc0\x07\0\0\0\x80?\x80?\0<\0<";

enum { FIXTURE_BYTES = sizeof fixture - 1 };

static const ig_stored_tensor tensors[] = {
    {"z", INGOT_F16, {1, {2}}, (const uint16_t[]){0x3c00, 0x3c00}},
    {"b", INGOT_BF16, {2, {1, 2}}, (const uint16_t[]){0x3f80, 0x3f80}},
    {"i", INGOT_I32, {0}, (const int32_t[]){7}},
    {ODD_NAME, INGOT_F32, {2, {0, 3}}, ""},
    {"a", INGOT_F32, {1, {2}}, (const float[]){1.5F, -2}},
};

// Writes the bytes without the wait for the disk, since some tests write thousands of files.
static void put_bytes(const void *data, size_t bytes) {
    FILE *file = fopen("f", "wb");
    require(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0, "cannot write");
}

static void put_header(const char *header, size_t data_bytes) {
    char bytes[512] = {(char)strlen(header), (char)(strlen(header) >> 8)};
    snprintf(bytes + 8, sizeof bytes - 8, "%s", header);
    put_bytes(bytes, 8 + strlen(header) + data_bytes);
}

static void the_python_librarys_file_is_read(void **state) {
    (void)state;
    put_bytes(fixture, FIXTURE_BYTES);
    ig_safetensors *file;
    assert_ok(ig_safetensors_open("f", &file));
    const ig_stored_tensor *got;
    for (const ig_stored_tensor *want = tensors; want < tensors + IG_COUNT(tensors); want++) {
        assert_ok(ig_safetensors_get(file, want->name, &want->shape, &got));
        assert_int_equal(got->dtype, want->dtype);
        assert_memory_equal(got->data, want->data, ig_stored_bytes(want));
    }
    assert_string_equal(ig_safetensors_at(file, 1)->name, "b");
    assert_null(ig_safetensors_at(file, IG_COUNT(tensors)));
    assert_string_equal(ig_safetensors_metadata(file, "format"), "pt");
    assert_null(ig_safetensors_metadata(file, "other"));
    assert_refused(ig_safetensors_get(file, "c", NULL, &got), INGOT_ERROR_FORMAT,
                   "f has no tensor \"c\"");
    assert_refused(ig_safetensors_get(file, "b", &INGOT_SHAPE(2, 1), &got), INGOT_ERROR_FORMAT,
                   "\"b\" has the shape [1, 2], but [2, 1] is needed");
    ig_safetensors_close(file);
}

static ingot_status fetch(void *user, size_t index, void *data) {
    if (user && index == 0)
        return ig_fail(INGOT_ERROR_DEVICE, "%s", (const char *)user);
    memcpy(data, tensors[index].data, ig_stored_bytes(&tensors[index]));
    return INGOT_OK;
}

static void assert_fixture_written(void) {
    char *data;
    size_t bytes;
    assert_ok(ig_file_read("f", SIZE_MAX, &data, &bytes));
    assert_int_equal(bytes, FIXTURE_BYTES);
    assert_memory_equal(data, fixture, bytes);
    free(data);
    assert_folder_holds(".", "f");
}

static void the_python_librarys_bytes_are_written(void **state) {
    (void)state;
    assert_ok(ig_safetensors_write("f", &(ig_tensor_source){tensors, IG_COUNT(tensors)}));
    assert_fixture_written();
    ig_stored_tensor fetched[IG_COUNT(tensors)];
    for (size_t i = 0; i < IG_COUNT(tensors); i++)
        fetched[i] = (ig_stored_tensor){tensors[i].name, tensors[i].dtype, tensors[i].shape};
    ig_tensor_source source = {fetched, IG_COUNT(fetched), fetch};
    assert_ok(ig_safetensors_write("f", &source));
    assert_fixture_written();

    source.user = "the device was lost";
    assert_refused(ig_safetensors_write("f", &source), INGOT_ERROR_DEVICE, "was lost");
    fetched[0].name = "a";
    assert_refused(ig_safetensors_write("f", &source), INGOT_ERROR_ARGUMENT, "\"a\" is taken");
    assert_fixture_written();
}

static void a_file_cut_anywhere_is_called_so(void **state) {
    (void)state;
    ig_safetensors *file;
    for (size_t bytes = 0; bytes < FIXTURE_BYTES; bytes++) {
        put_bytes(fixture, bytes);
        assert_refused(ig_safetensors_open("f", &file), INGOT_ERROR_FORMAT, "f is cut off");
    }
}

#define ENTRY(name, type, shape, offsets)                                                          \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static void damaged_headers_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{" ENTRY("a", "F32", "3", "0,8") "}", "needs 12 bytes of F32, but its offsets span 8"},
        {"{" ENTRY("a", "F32", "-2", "0,8") "}", "other than a size"},
        {"{" ENTRY("a", "F32", "2.0", "0,8") "}", "other than a size"},
        {"{" ENTRY("a", "F32", "4611686018427387906", "0,8") "}", "impossibly large"},
        {"{" ENTRY("a", "F32", "0,4294967296,4294967296", "0,0") "}", "impossibly large"},
        {"{" ENTRY("a", "F32", "2", "8,0") "}", "not a range"},
        {"{" ENTRY("a", "F32", "2", "-8,0") "}", "not a range"},
        {"{" ENTRY("a", "F32", "2", "0") "}", "two data_offsets"},
        {"{" ENTRY("a", "F32", "1", "4,8") "}", "follows a gap"},
        {"{" ENTRY("a", "F32", "1", "0,4") "}", "4 bytes follow its last tensor"},
        {"{" ENTRY("a", "NEW", "1", "0,9223372036854775807") "}", "cut off"},
        {"{" ENTRY("a", "F32", "2", "0,8") "," ENTRY("b", "F32", "1", "4,8") "}", "overlaps"},
        {"{" ENTRY("a", "F32", "1", "0,4") "," ENTRY("a", "F32", "1", "4,8") "}", "duplicate"},
        {"{\"a\":7}", "needs a dtype"},
        {"[1, 2]", "not a safetensors file"},
    };
    ig_safetensors *file;
    for (size_t i = 0; i < IG_COUNT(cases); i++) {
        put_header(cases[i][0], 8);
        assert_refused(ig_safetensors_open("f", &file), INGOT_ERROR_FORMAT, cases[i][1]);
    }
}

static void other_formats_get_advice(void **state) {
    (void)state;
    ig_safetensors *file;
    put_file("f", "PK\3\4 and a zipped pickle");
    assert_refused(ig_safetensors_open("f", &file), INGOT_ERROR_UNSUPPORTED, "save_pretrained");
    put_file("f", "GGUF and its tensors");
    assert_refused(ig_safetensors_open("f", &file), INGOT_ERROR_UNSUPPORTED, "is a GGUF file");
    put_file("f", "version https://git-lfs.github.com/spec/v1\n");
    assert_refused(ig_safetensors_open("f", &file), INGOT_ERROR_FORMAT, "git lfs pull");
}

static void other_types_matter_only_when_asked_for(void **state) {
    (void)state;
    // clang-format off
    put_header("{" ENTRY("mask", "BOOL", "3", "0,3") ","
                   ENTRY("weight", "F32", "1", "3,7") ","
                   ENTRY("deep", "F32", "1,1,1,1,1,1,1", "7,11") "}", 11);
    // clang-format on
    ig_safetensors *file;
    const ig_stored_tensor *tensor;
    assert_ok(ig_safetensors_open("f", &file));
    assert_ok(ig_safetensors_get(file, "weight", NULL, &tensor));
    assert_null(ig_safetensors_find(file, "mask")->data);
    assert_refused(ig_safetensors_get(file, "mask", NULL, &tensor), INGOT_ERROR_UNSUPPORTED,
                   "\"mask\" has the type BOOL");
    assert_refused(ig_safetensors_get(file, "deep", NULL, &tensor), INGOT_ERROR_UNSUPPORTED,
                   "more than 6 axes");
    ig_safetensors_close(file);
}

// Whatever opens must hold tensors that lie end to end inside the file's data.
static void mutated_files_are_refused_or_sound(void **state) {
    (void)state;
    static const char alphabet[] = "0123456789-,[]{}\":F";
    ig_random random = {1};
    int opened = 0;
    for (int round = 0; round < 3000; round++) {
        char bytes[FIXTURE_BYTES];
        memcpy(bytes, fixture, sizeof bytes);
        for (int change = 0; change <= round % 3; change++)
            bytes[ig_random_below(&random, sizeof bytes)] =
                alphabet[ig_random_below(&random, sizeof alphabet)];
        put_bytes(bytes, sizeof bytes);
        ig_safetensors *file;
        if (ig_safetensors_open("f", &file) != INGOT_OK)
            continue;
        opened++;
        uint64_t total = 0;
        const ig_stored_tensor *tensor;
        for (size_t i = 0; (tensor = ig_safetensors_at(file, i)); i++)
            total += tensor->data ? ig_stored_bytes(tensor) : 0;
        require(total <= 20, "round %d: the tensors outgrow the file", round);
        ig_safetensors_close(file);
    }
    assert_in_range(opened, 50, 1500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_python_librarys_file_is_read),
        scratch_test(the_python_librarys_bytes_are_written),
        scratch_test(a_file_cut_anywhere_is_called_so),
        scratch_test(damaged_headers_are_refused),
        scratch_test(other_formats_get_advice),
        scratch_test(other_types_matter_only_when_asked_for),
        scratch_test(mutated_files_are_refused_or_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
