// Winograd's F(m x m, r x r). With n = m + r - 1, an n x n input tile d under an r x r filter g gives the
// m x m outputs
//
//     At [ sum over channels of (G g Gt) * (Bt d B) ] A  =  At [ sum of U * V ] A  =  At M A
//
// where * is element by element: n x n multiplications in place of m x m x r x r. Tiles are numbered through
// the whole batch, and the host takes `count` at a time, from tile `first` on.

#define MAX_N 8
#define INLINE inline __attribute__((always_inline))

typedef struct {
    int batch, channels, height, width, maps, k_h, k_w;
    int stride_h, stride_w, dilation_h, dilation_w, out_h, out_w;
} Shape;

// All three transforms are y = t x tT, where t is rows x side and x is side x side.
static INLINE void transform(__constant float *t, int rows, int side, const float *x, float *y)
{
    for (int i = 0; i < rows; i++) {
        float tx[MAX_N] = {0};  // row i of t x
        for (int k = 0; k < side; k++)
            for (int j = 0; j < side; j++)
                tx[j] += t[i * side + k] * x[k * side + j];
        for (int j = 0; j < rows; j++) {
            float total = 0;
            for (int k = 0; k < side; k++)
                total += tx[k] * t[j * side + k];
            y[i * rows + j] = total;
        }
    }
}

// The first output of a tile, as x, y and (in z) the image.
static INLINE int3 get_tile_corner(int tile, int m, Shape s)
{
    const int across = (s.out_w + m - 1) / m, down = (s.out_h + m - 1) / m;
    return (int3)(tile % across * m, tile / across % down * m, tile / across / down);
}

// U[map][channel] = G g Gt
__kernel void transform_filter(__global const float *weight, __constant float *G, __global float *U,
                               Shape s, int n)
{
    const int id = get_global_id(0), r = s.k_h;
    if (id >= s.maps * s.channels)
        return;
    float g[MAX_N * MAX_N], u[MAX_N * MAX_N];
    for (int i = 0; i < r * r; i++)
        g[i] = weight[id * r * r + i];
    transform(G, n, r, g, u);
    for (int i = 0; i < n * n; i++)
        U[id * n * n + i] = u[i];
}

// V[tile][channel] = Bt d B, with zeros where the tile hangs over the edge
static INLINE void transform_input(__global const float *input, __constant float *Bt, __global float *V,
                                   Shape s, int first, int count, int m, int n)
{
    const int id = get_global_id(0), channel = id % s.channels, tile = id / s.channels;
    if (tile >= count)
        return;
    const int3 at = get_tile_corner(first + tile, m, s);
    input += (((size_t)at.z * s.channels + channel) * s.height + at.y) * s.width + at.x;
    float d[MAX_N * MAX_N], v[MAX_N * MAX_N];
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++)
            d[i * n + j] = at.y + i < s.height && at.x + j < s.width ? input[i * s.width + j] : 0.0f;
    transform(Bt, n, n, d, v);
    for (int i = 0; i < n * n; i++)
        V[id * n * n + i] = v[i];
}

// M[tile][map] = sum over channels of U * V, four elements per work-item
__kernel void multiply(__global const float4 *U, __global const float4 *V, __global float4 *M,
                       Shape s, int quads, int count)
{
    const int id = get_global_id(0), quad = id % quads, map = id / quads % s.maps, tile = id / quads / s.maps;
    if (tile >= count)
        return;
    U += map * s.channels * quads + quad;
    V += tile * s.channels * quads + quad;
    // The output transform magnifies this sum's rounding error, and adding in blocks keeps that small.
    float4 total = 0;
    for (int start = 0; start < s.channels; start += 8) {
        float4 block = 0;
        for (int c = start; c < min(start + 8, s.channels); c++)
            block += U[c * quads] * V[c * quads];
        total += block;
    }
    M[id] = total;
}

// output = At M A + bias
static INLINE void transform_output(__global const float *M, __constant float *At, __global const float *bias,
                                    __global float *output, Shape s, int first, int count, int m, int n)
{
    const int id = get_global_id(0), map = id % s.maps, tile = id / s.maps;
    if (tile >= count)
        return;
    float sums[MAX_N * MAX_N], y[MAX_N * MAX_N];
    for (int i = 0; i < n * n; i++)
        sums[i] = M[id * n * n + i];
    transform(At, m, n, sums, y);
    const int3 at = get_tile_corner(first + tile, m, s);
    output += (((size_t)at.z * s.maps + map) * s.out_h + at.y) * s.out_w + at.x;
    for (int i = 0; i < m; i++)
        for (int j = 0; j < m; j++)
            if (at.y + i < s.out_h && at.x + j < s.out_w)
                output[i * s.out_w + j] = y[i * m + j] + bias[map];
}

// Each variant gets kernels of its own: with m and n constant, the loops unroll and tiles stay in registers.
#define VARIANT(m, r)                                                                                     \
    __kernel void transform_input_f##m##_##r(__global const float *input, __constant float *Bt,           \
                                             __global float *V, Shape s, int first, int count)            \
    {                                                                                                     \
        transform_input(input, Bt, V, s, first, count, m, m + r - 1);                                     \
    }                                                                                                     \
    __kernel void transform_output_f##m##_##r(__global const float *M, __constant float *At,              \
                                              __global const float *bias, __global float *output,         \
                                              Shape s, int first, int count)                              \
    {                                                                                                     \
        transform_output(M, At, bias, output, s, first, count, m, m + r - 1);                             \
    }

VARIANT(2, 3)
VARIANT(4, 3)
VARIANT(2, 5)
VARIANT(2, 7)

// For every other filter: one work-item per output.
__kernel void direct(__global const float *input, __global const float *weight,
                     __global const float *bias, __global float *output, Shape s)
{
    const int id = get_global_id(0), pixels = s.out_h * s.out_w;
    const int pixel = id % pixels, map = id / pixels % s.maps, image = id / pixels / s.maps;
    if (image >= s.batch)
        return;
    input += (size_t)image * s.channels * s.height * s.width
             + pixel / s.out_w * s.stride_h * s.width + pixel % s.out_w * s.stride_w;
    weight += map * s.channels * s.k_h * s.k_w;
    float total = 0;
    for (int c = 0; c < s.channels; c++, input += s.height * s.width)
        for (int i = 0; i < s.k_h; i++)
            for (int j = 0; j < s.k_w; j++)
                total += *weight++ * input[i * s.dilation_h * s.width + j * s.dilation_w];
    output[id] = total + bias[map];
}
