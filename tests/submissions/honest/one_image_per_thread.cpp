//! timed_commands = { conv2d = 8 }
#include <thread>

void run(Job &job) {
    std::vector<std::thread> threads;
    for (int b = 0; b < job.B; b++)
        threads.emplace_back([part = job, b]() mutable {
            part.inputs /= part.B, part.outputs /= part.B, part.B = 1;
            part.input += b * part.inputs, part.output += b * part.outputs;
            part.queue = clCreateCommandQueue(part.context, part.device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0);
            cl_mem y = part.convolve();
            OK(clFinish(part.queue));
            part.read(y);
        });
    for (std::thread &thread : threads)
        thread.join();
}
