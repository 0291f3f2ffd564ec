// Parameters of known kinds, in the order of _CALIBRATION_KINDS in parameters.py.
typedef struct { int values[2]; } HandleSized;
typedef struct { int values[5]; } Larger;

__kernel void calibrate(__global float *global_buffer, __constant float *constant_buffer, __local float *tile,
                        int small_scalar, long handle_sized_scalar, float4 vector, HandleSized pair, Larger table
#ifdef __IMAGE_SUPPORT__
                        , read_only image2d_t source, write_only image2d_t target, sampler_t sampler
#endif
                        )
{
}
