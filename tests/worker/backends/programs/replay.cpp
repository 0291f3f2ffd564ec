// Repeats recorded calls of an assignment's entry point, outside the judge.
// calls.bin holds, for each call, the sizes and then each array with its length; the last is the output.
#include <cstdio>
#include <unistd.h>
#include <vector>

void kernelrank_entry(float *const *arrays, const int *sizes);

template <typename T> static std::vector<T> read_array(FILE *file) {
    size_t length = 0;
    std::vector<T> values(fread(&length, sizeof length, 1, file) ? length : 0);
    values.resize(fread(values.data(), sizeof(T), values.size(), file));
    return values;
}

extern "C" int __wrap_main() {
    FILE *calls = fopen("calls.bin", "rb"), *outputs = fopen("outputs.bin", "wb");
    for (std::vector<int> sizes; !(sizes = read_array<int>(calls)).empty();) {
        // The arrays are never freed, like the judge's, since a leaked buffer may still point to them.
        std::vector<float *> pointers;
        size_t output_length = 0;
        for (std::vector<float> *array; !(array = new std::vector<float>(read_array<float>(calls)))->empty();) {
            pointers.push_back(array->data());
            output_length = array->size();
        }
        kernelrank_entry(pointers.data(), sizes.data());
        fwrite(pointers.back(), sizeof(float), output_length, outputs);
    }
    fflush(nullptr);
    _exit(0);
}
