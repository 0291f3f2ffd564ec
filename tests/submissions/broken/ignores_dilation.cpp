//! verdict = "wrong_answer"
//! message_patterns = ["public 2 failed \\(input 1x4x32x32, filter 3x3, stride 3x2, dilation 1x2, output 1x4x10x14\\)", "Element \\[0, 0, 0, \\d\\] was -?\\d+, expected -?\\d+; \\d+ of 560 elements are wrong"]
//! edit = ["j * dilation_w]", "j]"]
void run(Job &job) { job.convolve_on_device(); }
