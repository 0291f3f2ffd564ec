/* Loading kernel source. The name is the course's interface. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Return the text of the file at `path`, which the caller frees, or NULL on failure. */
char *OclLoadKernel(const char *path);

#ifdef __cplusplus
}
#endif
