//! verdict = "wrong_answer"
//! diagnostic_patterns = ["conv2d\\.cl:26 and conv2d\\.cl:27: Read-write race on local memory in kernel 'racy'", "conv2d\\.cl:29.*: Barrier that only some"]
void run(Job &job) {
    job.launch("racy", {4}, job.create_buffer(4), (int)(job.outputs < 500));
}
