#pragma once

// The result, c, has m rows and n columns.
void solve(const float *a, const float *b, float *c, int m, int n);
