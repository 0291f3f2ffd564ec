#include "assignment.hpp"

// The judge passes a case's inputs, then its output, and its sizes.
void kernelrank_entry(float *const *arrays, const int *sizes) {
    solve(arrays[0], arrays[1], arrays[2], sizes[0], sizes[1]);
}
