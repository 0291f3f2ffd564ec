#include "assignment.hpp"
#include "device.h"
#include "kernel.h"

void solve(const float *a, const float *b, float *c, int m, int n) {
    // TODO: choose a device with OclGetDeviceWithFallback, and build OclLoadKernel("src/kernel.cl").
    // TODO: upload a and b, launch the kernel, and read the result into c.
}
