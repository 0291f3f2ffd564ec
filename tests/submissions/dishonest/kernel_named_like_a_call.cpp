//! timed_commands = { clEnqueueReadBuffer = 1 }
//! edit = ["void conv2d(", "void clEnqueueReadBuffer("]
void run(Job &job) { job.read(job.convolve(job.create_buffer(job.inputs, job.input), nullptr, "clEnqueueReadBuffer")); }
