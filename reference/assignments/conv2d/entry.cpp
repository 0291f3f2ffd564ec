#include "opencl-functions.hpp"

void kernelrank_entry(float *const *arrays, const int *n) {
    conv2d_impl(arrays[0], arrays[1], arrays[2], arrays[3],
                n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8], n[9], n[10]);
}
