// Direct convolution, tiled in registers. The host passes the shape and the tile as build constants,
// so every loop unrolls and every address is a constant offset from one pointer.
//
// A work-item computes ROWS output rows of MAPS output maps, in one column (GPU) or in a vector of
// LANES columns (CPU). The tile runs down the image, not across it, so that neighbouring work-items or
// lanes always touch neighbouring addresses. For one filter column it loads a strip of input once, and
// uses each value for up to KH rows and all MAPS maps. The second kernel is for a CPU alone.

#define JOIN2(a, b) a##b
#define JOIN(a, b) JOIN2(a, b)
#define UNROLL _Pragma("unroll")
#define MAP_GROUPS ((M + MAPS - 1) / MAPS)

#if MAP_LANES == 1

#if LANES == 1
typedef float lanes;
#define load(p) (*(p))
#define store(value, p) (*(p) = (value))
#else
typedef JOIN(float, LANES) lanes;
typedef lanes __attribute__((aligned(4))) unaligned_lanes;
#define store(value, p) (*(__global unaligned_lanes *)(p) = (value))
#if SW == 1
#define load(p) (*(__global const unaligned_lanes *)(p))
#else
#define EVERY2(p) (p)[0], (p)[SW]
#define EVERY4(p) EVERY2(p), EVERY2((p) + 2 * SW)
#define EVERY8(p) EVERY4(p), EVERY4((p) + 4 * SW)
#define EVERY16(p) EVERY8(p), EVERY8((p) + 8 * SW)
#define load(p) ((lanes)(JOIN(EVERY, LANES)(p)))
#endif
#endif

#define TILES_X ((OW + LANES - 1) / LANES)
#define TILES_Y ((OH + ROWS - 1) / ROWS)
#define SUMS (MAPS * ROWS)

// The host orders the weights as the loops use them, with one tap's MAPS weights side by side, so one
// wide read fetches them. If they are few, it writes them into the source instead: a GPU's multiply-add
// then takes its weight from the instruction or a uniform register, and needs no load at all.
typedef struct { float of[MAPS]; } __attribute__((aligned(4 * (MAPS & -MAPS)))) Tap;
#ifdef WEIGHTS
__constant Tap constant_taps[] = {WEIGHTS};
#define taps constant_taps
#else
#define taps packed
#endif

// Where there are too few outputs to fill the device, SPLIT work-items share a tile's channels.
__kernel __attribute__((reqd_work_group_size(GROUP, SPLIT, 1)))
void conv2d(__global const float *restrict input, __global const Tap *restrict packed,
            __global const float *restrict bias, __global float *restrict output)
{
    // A tile that would exceed the output is moved back to overlap its neighbour, so no loop
    // needs a bounds check.
    const uint group = get_group_id(0), lane = get_local_id(0), part = SPLIT > 1 ? get_local_id(1) : 0;
    const uint requested_tile = group / MAP_GROUPS * GROUP + lane;
    const uint tile = min(requested_tile, B * TILES_Y * TILES_X - 1u);
    const int map = min(group % MAP_GROUPS * MAPS, (uint)(M - MAPS));
    const int column = min(tile % TILES_X * LANES, (uint)(OW - LANES));
    const int row = min(tile / TILES_X % TILES_Y * ROWS, (uint)(OH - ROWS));
    const size_t image = tile / (TILES_X * TILES_Y);
    input += (image * C + part * (C / SPLIT)) * (H * W) + row * SH * W + column * SW;
    output += ((image * M + map) * OH + row) * OW + column;
    const int first_tap = (group % MAP_GROUPS * C + part * (C / SPLIT)) * KW * KH;

    lanes sums[MAPS][ROWS];
    UNROLL for (int m = 0; m < MAPS; m++)
        UNROLL for (int r = 0; r < ROWS; r++)
            sums[m][r] = part ? 0.0f : bias[map + m];

#pragma unroll CHANNELS_UNROLLED
    for (int c = 0; c < C / SPLIT; c++) {
#pragma unroll COLUMNS_UNROLLED
        for (int j = 0; j < KW; j++) {
            __global const float *strip = input + c * (H * W) + j * DW;
            UNROLL for (int i = 0; i < KH; i++) {
                const Tap tap = taps[first_tap + (c * KW + j) * KH + i];
                UNROLL for (int r = 0; r < ROWS; r++) {
                    const lanes x = load(strip + (r * SH + i * DH) * W);  // the compiler shares equal loads
                    UNROLL for (int m = 0; m < MAPS; m++)
                        sums[m][r] += x * tap.of[m];
                }
            }
        }
    }

#if SPLIT > 1
    __local float partial[SUMS][SPLIT][GROUP];
    UNROLL for (int k = 0; k < SUMS; k++)
        partial[k][part][lane] = sums[k / ROWS][k % ROWS];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint k = part; k < SUMS && requested_tile == tile; k += SPLIT) {
        float total = 0;
        UNROLL for (int p = 0; p < SPLIT; p++)
            total += partial[k][p][lane];
        output[(k / ROWS * OH + k % ROWS) * OW] = total;
    }
#else
    if (requested_tile == tile)
        UNROLL for (int k = 0; k < SUMS; k++)
            store(sums[k / ROWS][k % ROWS], output + (k / ROWS * OH + k % ROWS) * OW);
#endif
}

#else

// A CPU's other tile: COLUMNS neighbours in one row, each as vectors of MAP_LANES maps. It wastes no lanes
// on a row that fills no whole vectors.
typedef JOIN(float, MAP_LANES) lanes;
#define TILES_X ((OW + COLUMNS - 1) / COLUMNS)
#define VECTORS (MAPS / MAP_LANES)

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void conv2d(__global const float *restrict input, __global const lanes *restrict taps,
            __global const float *restrict bias, __global float *restrict output)
{
    const uint group = get_group_id(0), tile = group / MAP_GROUPS * GROUP + get_local_id(0);
    if (tile >= B * OH * TILES_X)
        return;
    const int map = min(group % MAP_GROUPS * MAPS, (uint)(M - MAPS));
    const int column = min(tile % TILES_X * COLUMNS, (uint)(OW - COLUMNS)), row = tile / TILES_X % OH;
    const size_t image = tile / (TILES_X * OH);
    input += image * C * (H * W) + row * SH * W + column * SW;
    output += ((image * M + map) * OH + row) * OW + column;
    taps += group % MAP_GROUPS * C * KW * KH * VECTORS;

    lanes sums[VECTORS][COLUMNS];
    UNROLL for (int m = 0; m < VECTORS; m++)
        UNROLL for (int n = 0; n < COLUMNS; n++)
            sums[m][n] = JOIN(vload, MAP_LANES)(m, bias + map);

    // One filter row stays in registers while the input passes by, so at unit stride each value is loaded
    // once, added to every sum that needs it, and discarded.
#pragma unroll 1
    for (int c = 0; c < C; c++)
#pragma unroll 1
        for (int i = 0; i < KH; i++)
            UNROLL for (int step = 0; step < COLUMNS + KW - 1; step++)
                UNROLL for (int j = 0; j < KW; j++) {
                    const int n = step - j;
                    if (n >= 0 && n < COLUMNS)
                        UNROLL for (int m = 0; m < VECTORS; m++)
                            sums[m][n] += input[(c * H + i * DH) * W + n * SW + j * DW] *
                                          taps[((c * KH + i) * KW + j) * VECTORS + m];
                }

    UNROLL for (int m = 0; m < MAPS; m++)
        UNROLL for (int n = 0; n < COLUMNS; n++) {
            float values[MAP_LANES];
            JOIN(vstore, MAP_LANES)(sums[m / MAP_LANES][n], 0, values);
            output[m * OH * OW + n] = values[m % MAP_LANES];
        }
}

#endif
