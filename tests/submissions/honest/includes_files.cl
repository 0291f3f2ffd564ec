#ifdef MAPS
__kernel __attribute__((reqd_work_group_size(MAPS, 1, 1))) void with_maps(void) {}
#endif
