// The kernel's helper function and an empty kernel are in a second unit, with an embedded header.
//! edit = ["] = total", "] =\n#ifdef LINKED\npass\n#endif\n(total)"]
#include <string>

static cl_program create_program(Job &job, const std::string &text) {
    const char *source = text.c_str();
    return clCreateProgramWithSource(job.context, 1, &source, nullptr, nullptr);
}

void run(Job &job) {
    const char *header_name = "pass.h";
    cl_program header = create_program(job, "float pass(float value);\n#define LINKED\n");
    const std::string include = "#include \"pass.h\"\n";
    cl_program units[] = {
        create_program(job, include + OclLoadKernel("opencl_functions/conv2d.cl")),
        create_program(job, include + "float pass(float value) { return value; }\nkernel void marker() {}\n"),
    };
    for (cl_program unit : units)
        OK(clCompileProgram(unit, 0, nullptr, nullptr, 1, &header, &header_name, nullptr, nullptr));
    job.program = clLinkProgram(job.context, 0, nullptr, nullptr, 2, units, nullptr, nullptr, &job.status);
    OK(job.status);
    job.convolve_on_device();
}
