__kernel void touch(__global float *w) {}
