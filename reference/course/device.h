/* Finding OpenCL platforms and devices. The names are the course's interface. */
#pragma once

#include <assert.h>
#include <ctype.h>
#include <stdbool.h>
#include <string.h>

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#endif
#include <CL/cl.h>

#ifndef OCL_DEVICE_TYPE
#define OCL_DEVICE_TYPE CL_DEVICE_TYPE_GPU
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct OclDeviceProp {
    char *name;
    cl_device_type *type;
    cl_uint *max_compute_units;
    cl_ulong *global_mem_size;
    cl_ulong *max_constant_buffer_size;
    cl_ulong *local_mem_size;
    size_t *max_work_item_sizes;
    size_t *max_work_group_size;
    cl_uint *max_work_item_dimensions;
    cl_device_id device_id;
} OclDeviceProp;

typedef struct OclPlatformProp {
    char *name;
    char *version;
    char *profile;
    char *vendor;
    char *extensions;
    cl_platform_id platform_id;
    cl_uint num_devices;
    OclDeviceProp *devices;
} OclPlatformProp;

/* Find the first device of `device_type`, or the first device of any type if there is none. */
cl_int OclGetDeviceWithFallback(cl_device_id *device_id, cl_device_type device_type);
cl_int OclGetDeviceInfoWithFallback(cl_device_id *device_id, int *platform_index, int *device_index,
                                    cl_device_type device_type);

/* The caller frees the array. */
cl_int OclFindPlatforms(const OclPlatformProp **platforms, cl_uint *num_platforms);
cl_int OclFindDevices(cl_platform_id platform_id, const OclDeviceProp **devices, cl_uint *num_devices);

const char *OclDeviceTypeString(cl_device_type type);

/* These free the members, not the struct. */
cl_int OclFreePlatformProp(OclPlatformProp *platform);
cl_int OclFreeDeviceProp(OclDeviceProp *device);

#ifdef __cplusplus
}
#endif
