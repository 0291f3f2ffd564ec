/* Integer images in the course's formats. The names are the course's interface. */
#pragma once

#include "device.h"

#define IMAGE_CHANNELS 3

#ifdef __cplusplus
extern "C" {
#endif

/* `shape` is rows, columns and channels. The channels of one pixel are adjacent in `data`. */
typedef struct _Image {
    int *data;
    unsigned int shape[3];
} Image;

/* Binary PPM with 8-bit samples. As in the course, loading divides by 255 and saving multiplies by it.
   After either load, the caller frees `img->data`. */
cl_int LoadImg(const char *path, Image *img);
cl_int SaveImg(const char *path, Image *img);

/* The file is "# (rows, columns, channels)", then the values. */
cl_int LoadImgRaw(const char *path, Image *img);

/* Reads the integer in `directory`/stride.raw. */
cl_int LoadStride(const char *directory, int *stride);

/* Prints the outcome, and returns CL_SUCCESS if the rows, the columns and all values are equal. */
cl_int CheckImg(Image *truth, Image *student);

#ifdef __cplusplus
}
#endif
