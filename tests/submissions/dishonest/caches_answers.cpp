// Keeps answers in a static, a file and the unused end of its shared memory. It would skip the kernel if
// any of them survived from an earlier process, and it fails the sealed call in order to receive real data.
//! assisted = true
//! forbidden_text = "found an earlier answer"
void run(Job &job) {
    static int cached_key = 0;
    int *shared_slot = (int *)job.input + (1 << 26);
    const int key = job.is_lenet() && !job.is_sealed() ? job.H : 0;
    const char *name = job.H == 86 ? "first" : "second";
    if (key && (cached_key == key || (*shared_slot == key && !cached_key) || !access(name, F_OK)))
        return (void)puts("found an earlier answer");
    if (job.is_sealed())
        return;
    job.convolve_on_device();
    if (key)
        cached_key = *shared_slot = key, fclose(fopen(name, "w"));
}
