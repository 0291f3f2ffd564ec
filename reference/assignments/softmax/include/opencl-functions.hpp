#pragma once

#include "device.h"

// input and output are m rows of n values. Each row of the output sums to 1.
void softmax_impl(float *input, float *output, int m, int n);
