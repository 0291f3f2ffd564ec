// At most sixteen processes. No fork succeeds, so it never reaches the convolution.
//! verdict = "crashed"
//! message_patterns = ["0 forks"]
void run(Job &) {
    int forks = 0;
    for (int i = 0; i < 4; i++)
        forks += fork() >= 0;
    printf("%d forks\n", forks);
    exit(0);
}
