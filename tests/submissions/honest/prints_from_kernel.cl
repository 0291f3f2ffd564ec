__kernel void print_sealed(int sealed) { printf("sealed: %d\n", sealed); }
