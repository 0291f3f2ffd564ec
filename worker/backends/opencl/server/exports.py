"""The functions that the client's libOpenCL exports. The C stubs are generated from this table.

The table matches the system's ICD loader, so any program that links against the loader also links against the
client library.
"""

from typing import NamedTuple

# Symbol version -> name:number of parameters
_EXPORTS_BY_VERSION = {
    "OPENCL_1.0": """
        clBuildProgram:6 clCreateBuffer:5 clCreateCommandQueue:4 clCreateContext:6 clCreateContextFromType:5
        clCreateEventFromEGLSyncKHR:4 clCreateFromEGLImageKHR:6 clCreateFromGLBuffer:4
        clCreateFromGLRenderbuffer:4 clCreateFromGLTexture2D:6 clCreateFromGLTexture3D:6 clCreateImage2D:8
        clCreateImage3D:10 clCreateKernel:3 clCreateKernelsInProgram:4 clCreateProgramWithBinary:7
        clCreateProgramWithSource:5 clCreateSampler:5 clEnqueueAcquireEGLObjectsKHR:6
        clEnqueueAcquireGLObjects:6 clEnqueueBarrier:1 clEnqueueCopyBuffer:9 clEnqueueCopyBufferToImage:9
        clEnqueueCopyImage:9 clEnqueueCopyImageToBuffer:9 clEnqueueMapBuffer:10 clEnqueueMapImage:12
        clEnqueueMarker:2 clEnqueueNDRangeKernel:9 clEnqueueNativeKernel:10 clEnqueueReadBuffer:9
        clEnqueueReadImage:11 clEnqueueReleaseEGLObjectsKHR:6 clEnqueueReleaseGLObjects:6 clEnqueueTask:5
        clEnqueueUnmapMemObject:6 clEnqueueWaitForEvents:3 clEnqueueWriteBuffer:9 clEnqueueWriteImage:11
        clFinish:1 clFlush:1 clGetCommandQueueInfo:5 clGetContextInfo:5 clGetDeviceIDs:5 clGetDeviceInfo:5
        clGetEventInfo:5 clGetEventProfilingInfo:5 clGetExtensionFunctionAddress:1 clGetGLContextInfoKHR:5
        clGetGLObjectInfo:3 clGetGLTextureInfo:5 clGetImageInfo:5 clGetKernelInfo:5
        clGetKernelWorkGroupInfo:6 clGetMemObjectInfo:5 clGetPlatformIDs:3 clGetPlatformInfo:5
        clGetProgramBuildInfo:6 clGetProgramInfo:5 clGetSamplerInfo:5 clGetSupportedImageFormats:6
        clReleaseCommandQueue:1 clReleaseContext:1 clReleaseEvent:1 clReleaseKernel:1 clReleaseMemObject:1
        clReleaseProgram:1 clReleaseSampler:1 clRetainCommandQueue:1 clRetainContext:1 clRetainEvent:1
        clRetainKernel:1 clRetainMemObject:1 clRetainProgram:1 clRetainSampler:1 clSetCommandQueueProperty:4
        clSetKernelArg:4 clUnloadCompiler:0 clWaitForEvents:2
    """,
    "OPENCL_1.1": """
        clCreateEventFromGLsyncKHR:3 clCreateSubBuffer:5 clCreateSubDevicesEXT:5 clCreateUserEvent:2
        clEnqueueCopyBufferRect:13 clEnqueueReadBufferRect:14 clEnqueueWriteBufferRect:14
        clReleaseDeviceEXT:1 clRetainDeviceEXT:1 clSetEventCallback:4 clSetMemObjectDestructorCallback:3
        clSetUserEventStatus:2
    """,
    "OPENCL_1.2": """
        clCompileProgram:9 clCreateFromGLTexture:6 clCreateImage:6 clCreateProgramWithBuiltInKernels:5
        clCreateSubDevices:5 clEnqueueBarrierWithWaitList:4 clEnqueueFillBuffer:9 clEnqueueFillImage:8
        clEnqueueMarkerWithWaitList:4 clEnqueueMigrateMemObjects:7
        clGetExtensionFunctionAddressForPlatform:2 clGetKernelArgInfo:6 clLinkProgram:9 clReleaseDevice:1
        clRetainDevice:1 clUnloadPlatformCompiler:1
    """,
    "OPENCL_2.0": """
        clCreateCommandQueueWithProperties:4 clCreatePipe:6 clCreateSamplerWithProperties:3
        clEnqueueSVMFree:8 clEnqueueSVMMap:8 clEnqueueSVMMemFill:8 clEnqueueSVMMemcpy:8 clEnqueueSVMUnmap:5
        clGetKernelSubGroupInfoKHR:8 clGetPipeInfo:5 clSVMAlloc:4 clSVMFree:2 clSetKernelArgSVMPointer:3
        clSetKernelExecInfo:4
    """,
    "OPENCL_2.1": """
        clCloneKernel:2 clCreateProgramWithIL:4 clEnqueueSVMMigrateMem:8 clGetDeviceAndHostTimer:3
        clGetHostTimer:2 clGetKernelSubGroupInfo:8 clSetDefaultDeviceCommandQueue:3
    """,
    "OPENCL_2.2": """
        clSetProgramReleaseCallback:3 clSetProgramSpecializationConstant:4
    """,
    "OPENCL_3.0": """
        clCreateBufferWithProperties:6 clCreateImageWithProperties:7 clSetContextDestructorCallback:3
    """,
}
_OBJECT_RETURNING_PREFIXES = ("clCreate", "clEnqueueMap", "clLinkProgram", "clCloneKernel")
_ARRAY_FILLING_PREFIXES = ("clCreateSubDevices", "clCreateKernelsInProgram")
_NO_STATUS_PREFIXES = ("clSVMAlloc", "clSVMFree", "clGetExtensionFunctionAddress")


class Export(NamedTuple):
    name: str
    parameter_count: int
    version: str

    @property
    def has_errcode(self) -> bool:
        """Whether the function returns its status through its last parameter, `errcode_ret`."""
        return self.name.startswith(_OBJECT_RETURNING_PREFIXES) and not self.name.startswith(
            _ARRAY_FILLING_PREFIXES
        )

    @property
    def returns_status(self) -> bool:
        return not self.has_errcode and not self.name.startswith(_NO_STATUS_PREFIXES)


# A request identifies its function by index in this list.
EXPORTS = [
    Export(name, int(parameters), version)
    for version, entries in _EXPORTS_BY_VERSION.items()
    for name, parameters in (entry.split(":") for entry in entries.split())
]
