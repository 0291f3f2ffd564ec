__kernel void print_line() { printf("work-item %d was here and has plenty to say\n", (int)get_global_id(0)); }
