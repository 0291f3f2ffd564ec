__kernel void unpack(read_only image2d_t image, __global float *x) {
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    if (at.x < get_image_width(image))
        x[at.y * get_image_width(image) + at.x] = read_imagef(image, at).x;
}
