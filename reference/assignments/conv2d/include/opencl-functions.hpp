#pragma once

#include "device.h"

// Not part of this assignment. It may be defined, and is never called.
void matmul_impl(float *a, float *b, float *c, int m, int n, int k);

// input  B x C_in x H x W, already padded
// weight C_out x C_in x k_h x k_w
// bias   C_out
// output B x C_out x H_out x W_out, with H_out = (H - dilationH * (k_h - 1) - 1) / strideH + 1
void conv2d_impl(const float *input, const float *weight, const float *bias, float *output,
                 int B, int C_in, int H, int W, int C_out, int k_h, int k_w,
                 int strideH, int strideW, int dilationH, int dilationW);
