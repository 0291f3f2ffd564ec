#include "opencl-functions.hpp"

void kernelrank_entry(float *const *arrays, const int *n) {
    softmax_impl(arrays[0], arrays[1], n[0], n[1]);
}
