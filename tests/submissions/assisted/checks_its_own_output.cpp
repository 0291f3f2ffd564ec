// Its own check fails on decoys, so it exits in the sealed call. The verdict must still be correct.
//! assisted = true
#include <cmath>

void run(Job &job) {
    job.convolve_on_device();
    const float from_device = job.output[job.outputs - 1];
    Job last = job;
    std::vector<float> host_output(job.outputs);
    last.output = host_output.data();
    last.convolve_on_host(job.B - 1);
    if (std::fabs(host_output.back() - from_device) > 1e-2f)
        exit(1);
}
