/* The helpers that device.h and kernel.h declare. */
#include "device.h"
#include "kernel.h"

#define MAX_IDS 32

char *OclLoadKernel(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        return NULL;
    }
    char *text = NULL;
    size_t capacity = 0;
    if (getdelim(&text, &capacity, '\0', file) < 0) {
        free(text);
        text = NULL;
    }
    fclose(file);
    return text;
}

/* Return a new allocation with the property `name` of `device`, or of `platform` if `device` is null.
   Do nothing if `*status` is already an error, so that it keeps the first failure. */
static void *query_property(cl_platform_id platform, cl_device_id device, cl_uint name, cl_int *status) {
    size_t size = 0;
    if (*status == CL_SUCCESS)
        *status = device ? clGetDeviceInfo(device, name, 0, NULL, &size)
                         : clGetPlatformInfo(platform, name, 0, NULL, &size);
    if (*status != CL_SUCCESS)
        return NULL;
    void *value = malloc(size);
    *status = !value   ? CL_OUT_OF_HOST_MEMORY
              : device ? clGetDeviceInfo(device, name, size, value, NULL)
                       : clGetPlatformInfo(platform, name, size, value, NULL);
    return value;
}

static cl_int list_platforms(cl_platform_id *ids, cl_uint *count) {
    *count = 0;
    cl_int status = clGetPlatformIDs(MAX_IDS, ids, count);
    if (*count > MAX_IDS)
        *count = MAX_IDS;
    return status;
}

static cl_int list_devices(cl_platform_id platform, cl_device_id *ids, cl_uint *count) {
    *count = 0;
    cl_int status = clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_IDS, ids, count);
    if (*count > MAX_IDS)
        *count = MAX_IDS;
    return status == CL_DEVICE_NOT_FOUND ? CL_SUCCESS : status;
}

cl_int OclFindDevices(cl_platform_id platform_id, const OclDeviceProp **devices, cl_uint *num_devices) {
    cl_device_id ids[MAX_IDS];
    cl_int status = list_devices(platform_id, ids, num_devices);
    OclDeviceProp *entries = calloc(*num_devices + 1, sizeof *entries);
    *devices = entries;
    if (!entries)
        return CL_OUT_OF_HOST_MEMORY;
    for (cl_uint i = 0; i < *num_devices; i++)
        entries[i] = (OclDeviceProp){
            .name = query_property(NULL, ids[i], CL_DEVICE_NAME, &status),
            .type = query_property(NULL, ids[i], CL_DEVICE_TYPE, &status),
            .max_compute_units = query_property(NULL, ids[i], CL_DEVICE_MAX_COMPUTE_UNITS, &status),
            .global_mem_size = query_property(NULL, ids[i], CL_DEVICE_GLOBAL_MEM_SIZE, &status),
            .max_constant_buffer_size = query_property(NULL, ids[i], CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE, &status),
            .local_mem_size = query_property(NULL, ids[i], CL_DEVICE_LOCAL_MEM_SIZE, &status),
            .max_work_item_sizes = query_property(NULL, ids[i], CL_DEVICE_MAX_WORK_ITEM_SIZES, &status),
            .max_work_group_size = query_property(NULL, ids[i], CL_DEVICE_MAX_WORK_GROUP_SIZE, &status),
            .max_work_item_dimensions = query_property(NULL, ids[i], CL_DEVICE_MAX_WORK_ITEM_DIMENSIONS, &status),
            .device_id = ids[i],
        };
    return status;
}

cl_int OclFindPlatforms(const OclPlatformProp **platforms, cl_uint *num_platforms) {
    cl_platform_id ids[MAX_IDS];
    cl_int status = list_platforms(ids, num_platforms);
    OclPlatformProp *entries = calloc(*num_platforms + 1, sizeof *entries);
    *platforms = entries;
    if (!entries)
        return CL_OUT_OF_HOST_MEMORY;
    for (cl_uint i = 0; i < *num_platforms; i++) {
        entries[i] = (OclPlatformProp){
            .name = query_property(ids[i], NULL, CL_PLATFORM_NAME, &status),
            .version = query_property(ids[i], NULL, CL_PLATFORM_VERSION, &status),
            .profile = query_property(ids[i], NULL, CL_PLATFORM_PROFILE, &status),
            .vendor = query_property(ids[i], NULL, CL_PLATFORM_VENDOR, &status),
            .extensions = query_property(ids[i], NULL, CL_PLATFORM_EXTENSIONS, &status),
            .platform_id = ids[i],
        };
        if (status == CL_SUCCESS)
            status = OclFindDevices(ids[i], (const OclDeviceProp **)&entries[i].devices,
                                    &entries[i].num_devices);
    }
    return status;
}

static cl_int find_first_device(cl_device_id *device_id, int *platform_index, int *device_index,
                                cl_device_type device_type) {
    cl_platform_id platforms[MAX_IDS];
    cl_device_id devices[MAX_IDS];
    cl_uint platform_count, device_count;
    cl_int status = list_platforms(platforms, &platform_count);
    for (cl_uint p = 0; status == CL_SUCCESS && p < platform_count; p++) {
        status = list_devices(platforms[p], devices, &device_count);
        for (cl_uint d = 0; status == CL_SUCCESS && d < device_count; d++) {
            cl_device_type type = 0;
            status = clGetDeviceInfo(devices[d], CL_DEVICE_TYPE, sizeof type, &type, NULL);
            if (type & device_type) {
                *device_id = devices[d];
                if (platform_index)
                    *platform_index = p;
                if (device_index)
                    *device_index = d;
                return CL_SUCCESS;
            }
        }
    }
    return status == CL_SUCCESS ? CL_DEVICE_NOT_FOUND : status;
}

cl_int OclGetDeviceInfoWithFallback(cl_device_id *device_id, int *platform_index, int *device_index,
                                    cl_device_type device_type) {
    cl_int status = find_first_device(device_id, platform_index, device_index, device_type);
    if (status == CL_DEVICE_NOT_FOUND)
        status = find_first_device(device_id, platform_index, device_index, CL_DEVICE_TYPE_ALL);
    return status;
}

cl_int OclGetDeviceWithFallback(cl_device_id *device_id, cl_device_type device_type) {
    return OclGetDeviceInfoWithFallback(device_id, NULL, NULL, device_type);
}

const char *OclDeviceTypeString(cl_device_type type) {
    return type & CL_DEVICE_TYPE_GPU           ? "GPU"
           : type & CL_DEVICE_TYPE_CPU         ? "CPU"
           : type & CL_DEVICE_TYPE_ACCELERATOR ? "Accelerator"
           : type & CL_DEVICE_TYPE_CUSTOM      ? "Custom"
                                               : "Unknown";
}

cl_int OclFreeDeviceProp(OclDeviceProp *device) {
    void *members[] = {
        device->name, device->type, device->max_compute_units, device->global_mem_size,
        device->max_constant_buffer_size, device->local_mem_size, device->max_work_item_sizes,
        device->max_work_group_size, device->max_work_item_dimensions,
    };
    for (size_t i = 0; i < sizeof members / sizeof *members; i++)
        free(members[i]);
    *device = (OclDeviceProp){.device_id = device->device_id};
    return CL_SUCCESS;
}

cl_int OclFreePlatformProp(OclPlatformProp *platform) {
    for (cl_uint i = 0; i < platform->num_devices; i++)
        OclFreeDeviceProp(&platform->devices[i]);
    void *members[] = {
        platform->name, platform->version, platform->profile,
        platform->vendor, platform->extensions, platform->devices,
    };
    for (size_t i = 0; i < sizeof members / sizeof *members; i++)
        free(members[i]);
    *platform = (OclPlatformProp){.platform_id = platform->platform_id};
    return CL_SUCCESS;
}
