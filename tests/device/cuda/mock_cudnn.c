// A stand-in for cuDNN, in the mock driver's library. It computes nothing, and notes what it is
// told.
#include "mock_driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters): the functions keep cuDNN's signatures

extern mock_state mock;

typedef struct described {
    char text[64];
} described;

static int fails(void) {
    return --mock.calls_until_failure == 0;
}

static int make(described **made) {
    if (fails())
        return 1;
    *made = calloc(1, sizeof **made);
    mock.handles++;
    return 0;
}

static int destroy(described *made) {
    free(made);
    mock.handles--;
    return 0;
}

static int note(const char *pass, const described *first, const described *second,
                const described *window, const described *result, const void *workspace,
                size_t bytes) {
    size_t used = strlen(mock.cudnn_calls);
    snprintf(mock.cudnn_calls + used, sizeof mock.cudnn_calls - used, "%s(%s, %s, %s) = %s\n", pass,
             first->text, second->text, window->text, result->text);
    return fails() || !workspace || bytes < mock.cudnn_workspace;
}

#define OBJECT(kind)                                                                               \
    int cudnnCreate##kind(described **made) {                                                      \
        return make(made);                                                                         \
    }                                                                                              \
    int cudnnDestroy##kind(described *made) {                                                      \
        return destroy(made);                                                                      \
    }

#define PASS(name)                                                                                 \
    int cudnnGetConvolution##name##WorkspaceSize(void *handle, void *first, void *second,          \
                                                 void *window, void *result, int algorithm,        \
                                                 size_t *bytes) {                                  \
        *bytes = mock.cudnn_workspace;                                                             \
        return mock.cudnn_workspace == 0;                                                          \
    }                                                                                              \
    int cudnnConvolution##name(void *handle, const void *alpha, described *first, const void *a,   \
                               described *second, const void *b, described *window, int algorithm, \
                               void *workspace, size_t bytes, const void *beta, described *result, \
                               void *c) {                                                          \
        return note(#name, first, second, window, result, workspace, bytes);                       \
    }

OBJECT()
OBJECT(TensorDescriptor)
OBJECT(FilterDescriptor)
OBJECT(ConvolutionDescriptor)
PASS(Forward)
PASS(BackwardData)
PASS(BackwardFilter)

const char *cudnnGetErrorString(int error) {
    return "a mock failure";
}

int cudnnSetStream(void *handle, void *stream) {
    return fails();
}

int cudnnSetTensor4dDescriptor(described *tensor, int layout, int type, int batch, int channels,
                               int height, int width) {
    snprintf(tensor->text, sizeof tensor->text, "%dx%dx%dx%d", batch, channels, height, width);
    return 0;
}

int cudnnSetFilter4dDescriptor(described *filter, int type, int layout, int outputs, int inputs,
                               int height, int width) {
    return cudnnSetTensor4dDescriptor(filter, layout, type, outputs, inputs, height, width);
}

int cudnnSetConvolution2dDescriptor(described *window, int padding_y, int padding_x, int stride_y,
                                    int stride_x, int dilation_y, int dilation_x, int mode,
                                    int sum_type) {
    snprintf(window->text, sizeof window->text, "padding %d %d stride %d %d", padding_y, padding_x,
             stride_y, stride_x);
    return 0;
}

int cudnnSetConvolutionGroupCount(described *window, int groups) {
    return 0;
}

int cudnnSetConvolutionMathType(described *window, int math) {
    return 0;
}

// NOLINTEND(misc-unused-parameters)
