//! timed_commands = { "image upload" = 1, unpack = 1, conv2d = 1 }
void run(Job &job) {
    // As near to a square as the size divides, since a device limits both sides.
    size_t width = 1;
    for (size_t side = 1; side * side <= job.inputs; side++)
        if (job.inputs % side == 0) width = side;
    const cl_image_format format = {CL_R, CL_FLOAT};
    const cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, width, job.inputs / width};
    cl_mem image = clCreateImage(job.context, CL_MEM_COPY_HOST_PTR, &format, &shape, (void *)job.input, &job.status);
    OK(job.status);
    cl_mem x = job.create_buffer(job.inputs);
    job.launch("unpack", {shape.image_width, shape.image_height}, image, x);
    job.read(job.convolve(x));
}
