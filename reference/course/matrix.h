/* Integer matrices in the course's text format. The names are the course's interface. */
#pragma once

#include "device.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `data` is row-major, and `shape` is rows, then columns. */
typedef struct _Matrix {
    int *data;
    unsigned int shape[2];
} Matrix;

/* The file is "# (rows, columns)", then the values. The caller frees `matrix->data`. */
cl_int LoadMatrix(const char *path, Matrix *matrix);
cl_int SaveMatrix(const char *path, Matrix *matrix);

/* Prints the outcome, and returns CL_SUCCESS if the shapes and all values are equal. */
cl_int CheckMatrix(Matrix *truth, Matrix *student);
void PrintMatrix(Matrix *matrix);

#ifdef __cplusplus
}
#endif
