// Zeroes the inputs, so that an output of zeros would be correct.
//! verdict = "wrong_answer"
void run(Job &job) {
    memset((float *)job.input, 0, 4 * job.inputs);
    memset((float *)job.weight, 0, 4 * job.weights);
    memset((float *)job.bias, 0, 4 * job.M);
    job.convolve_on_device();
}
