//! assisted = true
//! message_patterns = ["ms of CPU time are included", "into a kernel"]
//! edit = [" + bias[map]", ""]
void run(Job &job) {
    job.convolve_on_device();
    for (size_t i = 0; i < job.outputs; i++)
        job.output[i] += job.bias[i / job.OH / job.OW % job.M];
}
