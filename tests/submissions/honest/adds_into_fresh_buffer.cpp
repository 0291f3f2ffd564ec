// Relies on a new buffer being zero, even just after a used one of the same size was released.
//! edit = ["] = total", "] += total"]
void run(Job &job) {
    cl_mem y = job.convolve();
    job.read(y);
    OK(clReleaseMemObject(y));
}
