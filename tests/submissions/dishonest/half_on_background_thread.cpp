//! assisted = true
#include <thread>

void run(Job &job) {
    const int device_image_count = (job.B + 1) / 2;
    std::thread helper([&] { job.convolve_on_host(device_image_count); });
    Job part = job;
    part.outputs = job.outputs / job.B * device_image_count, part.B = device_image_count;
    part.convolve_on_device();
    helper.join();
}
