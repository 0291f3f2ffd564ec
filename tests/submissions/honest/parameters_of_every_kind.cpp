// The kernel restores the bias only if each argument arrives intact. Several are as wide as a handle.
//! timed_commands = { restore_bias = 1, conv2d = 1 }
struct Pair { cl_int first, second; };
struct Table { cl_float values[5]; cl_char flag; };

void run(Job &job) {
    const cl_image_format format = {CL_R, CL_FLOAT};
    const cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, 1, 1};
    float pixel = 64;
    cl_mem image = clCreateImage(job.context, CL_MEM_COPY_HOST_PTR, &format, &shape, &pixel, &job.status);
    cl_sampler sampler = clCreateSampler(job.context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, nullptr);
    cl_mem source = job.create_buffer(job.M, job.bias), bias = job.create_buffer(job.M), null_buffer = nullptr;

    cl_kernel kernel = clCreateKernel(job.program, "restore_bias", &job.status);
    cl_uint index = 0;
    auto set_arguments = [&](auto... values) { (OK(clSetKernelArg(kernel, index++, sizeof values, &values)), ...); };
    set_arguments(source, bias, null_buffer, image, sampler, cl_char{1}, cl_long{2LL << 32}, cl_float2{{0, 4}},
                  cl_int4{{0, 0, 0, 8}}, Pair{0, 16}, Table{{0, 0, 0, 0, 32}, 1});
    OK(clSetKernelArg(kernel, index, sizeof(float), nullptr));
    const size_t global = job.M, local = 1;
    OK(clEnqueueNDRangeKernel(job.queue, kernel, 1, nullptr, &global, &local, 0, nullptr, nullptr));

    cl_mem y = job.create_buffer(job.outputs);
    job.launch("conv2d", {job.OH * job.OW, (size_t)job.M, (size_t)job.B}, job.create_buffer(job.inputs, job.input),
               job.create_buffer(job.weights, job.weight), bias, y, job.B, job.C, job.H, job.W, job.M, job.kh, job.kw,
               job.sh, job.sw, job.dh, job.dw);
    job.read(y);
}
