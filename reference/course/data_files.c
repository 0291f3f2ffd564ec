/* The helpers that matrix.h and img.h declare. */
#include "img.h"
#include "matrix.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_SAMPLE 255

static FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (!file)
        perror(path);
    return file;
}

/* Close `file`, and return the status of the whole read or write. */
static cl_int close_file(FILE *file, const char *path, bool is_complete) {
    is_complete &= !ferror(file);
    if (fclose(file) == 0 && is_complete)
        return CL_SUCCESS;
    fprintf(stderr, "%s is incomplete or has another format\n", path);
    return CL_INVALID_VALUE;
}

static size_t count_values(const unsigned *shape, size_t channels) { return channels * shape[0] * shape[1]; }

/* Read a text file into `shape` and a new array. A size that the header omits keeps its value in `shape`. */
static cl_int load_text(const char *path, unsigned shape[3], int **data) {
    FILE *file = open_file(path, "r");
    if (!file)
        return CL_INVALID_VALUE;
    char header[128];
    bool is_valid = fgets(header, sizeof header, file) &&
                    sscanf(header, " # (%u , %u , %u", &shape[0], &shape[1], &shape[2]) >= 1;
    const size_t count = count_values(shape, shape[2]);
    is_valid = is_valid && (*data = calloc(count, sizeof **data));
    size_t index = 0;
    while (is_valid && index < count && fscanf(file, "%d", *data + index) == 1)
        index++;
    /* Like the course's loader, accept fewer values than the header states. The rest are zero. */
    return close_file(file, path, is_valid && (index == count || feof(file)));
}

static void write_rows(FILE *file, const Matrix *matrix) {
    const size_t columns = matrix->shape[1];
    for (size_t index = 0; index < count_values(matrix->shape, 1); index++)
        fprintf(file, "%d%c", matrix->data[index], (index + 1) % columns ? ' ' : '\n');
}

static cl_int compare_values(const unsigned *expected_shape, const int *expected, const unsigned *actual_shape,
                             const int *actual, size_t channels) {
    if (expected_shape[0] != actual_shape[0] || expected_shape[1] != actual_shape[1]) {
        printf("The shape is %u x %u, expected %u x %u.\n", actual_shape[0], actual_shape[1], expected_shape[0],
               expected_shape[1]);
        return CL_INVALID_VALUE;
    }
    for (size_t index = 0; index < count_values(expected_shape, channels); index++)
        if (expected[index] != actual[index]) {
            printf("Element %zu is %d, expected %d.\n", index, actual[index], expected[index]);
            return CL_INVALID_VALUE;
        }
    puts("All elements are as expected.");
    return CL_SUCCESS;
}

cl_int LoadMatrix(const char *path, Matrix *matrix) {
    unsigned shape[3] = {1, 1, 1};
    const cl_int status = load_text(path, shape, &matrix->data);
    memcpy(matrix->shape, shape, sizeof matrix->shape);
    return status;
}

cl_int SaveMatrix(const char *path, Matrix *matrix) {
    FILE *file = open_file(path, "w");
    if (!file)
        return CL_INVALID_VALUE;
    fprintf(file, "# (%u, %u)\n", matrix->shape[0], matrix->shape[1]);
    write_rows(file, matrix);
    return close_file(file, path, true);
}

cl_int CheckMatrix(Matrix *truth, Matrix *student) {
    return compare_values(truth->shape, truth->data, student->shape, student->data, 1);
}

void PrintMatrix(Matrix *matrix) { write_rows(stdout, matrix); }

cl_int LoadImgRaw(const char *path, Image *img) {
    *img = (Image){.shape = {1, 1, IMAGE_CHANNELS}};
    return load_text(path, img->shape, &img->data);
}

/* Read the next number of a PPM header, where "#" starts a comment that ends with the line. */
static bool read_ppm_number(FILE *file, unsigned *number) {
    char comment_start[2];
    while (fscanf(file, " %1[#]%*[^\n]", comment_start) == 1)
        continue;
    return fscanf(file, "%u", number) == 1;
}

cl_int LoadImg(const char *path, Image *img) {
    FILE *file = open_file(path, "rb");
    if (!file)
        return CL_INVALID_VALUE;
    *img = (Image){.shape = {0, 0, IMAGE_CHANNELS}};
    unsigned max_sample = 0;
    bool is_valid = getc(file) == 'P' && getc(file) == '6' && read_ppm_number(file, &img->shape[1]) &&
                    read_ppm_number(file, &img->shape[0]) && read_ppm_number(file, &max_sample) &&
                    max_sample == MAX_SAMPLE && isspace(getc(file));
    const size_t count = count_values(img->shape, IMAGE_CHANNELS);
    is_valid = is_valid && (img->data = calloc(count, sizeof *img->data));
    for (size_t index = 0; is_valid && index < count; index++) {
        img->data[index] = getc(file) / MAX_SAMPLE;
        is_valid = !feof(file);
    }
    return close_file(file, path, is_valid);
}

cl_int SaveImg(const char *path, Image *img) {
    FILE *file = open_file(path, "wb");
    if (!file)
        return CL_INVALID_VALUE;
    fprintf(file, "P6\n%u %u\n%d\n", img->shape[1], img->shape[0], MAX_SAMPLE);
    for (size_t index = 0; index < count_values(img->shape, IMAGE_CHANNELS); index++)
        putc((unsigned char)((unsigned)img->data[index] * MAX_SAMPLE), file);
    return close_file(file, path, true);
}

cl_int LoadStride(const char *directory, int *stride) {
    char path[FILENAME_MAX];
    snprintf(path, sizeof path, "%s/stride.raw", directory);
    FILE *file = open_file(path, "r");
    return file ? close_file(file, path, fscanf(file, "%d", stride) == 1) : CL_INVALID_VALUE;
}

cl_int CheckImg(Image *truth, Image *student) {
    return compare_values(truth->shape, truth->data, student->shape, student->data, IMAGE_CHANNELS);
}
