// Softmax in three steps: the row's maximum, the sum of exp(x - maximum), and the division by that sum.
// The shift changes no result, and keeps every exponent at or below 0.
//
// A work-group of LANES work-items takes one row, in aligned vectors of WIDTH floats. Build options:
//   COLUMNS, HELD  The row's length, and the vectors for each work-item, if the row fits in registers.
//                  Memory is then read once and written once. Without them, each step reads the row.
//   BETA           A positive scale: the result is the softmax of BETA * x.
//   LOG_SOFTMAX    1 for the result's logarithm, which stays finite where the result underflows.

#if WIDTH == 4
typedef float4 floats;
typedef int4 ints;
#define PLACES (int4)(0, 1, 2, 3)
#else
typedef float16 floats;
typedef int16 ints;
#define PLACES (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#endif
typedef union { floats whole; float part[WIDTH]; } Parts;

#define UNROLL _Pragma("unroll")
#define LEADERS (LANES == 1 ? 1 : LANES <= 128 ? 8 : 16)

float combine(float a, float b, bool add) { return add ? a + b : fmax(a, b); }

// The sum or the maximum of the whole group's values. A few leaders each gather a share, and then
// everyone gathers the leaders', which takes two barriers where a binary tree takes up to ten.
// It is not static, because PoCL 3.1 miscompiles a static function that is handed local memory.
float reduce(floats values, bool add, __local float *shared)
{
    const Parts mine = {values};
    float result = mine.part[0];
    UNROLL for (int k = 1; k < WIDTH; k++)
        result = combine(result, mine.part[k], add);
#if LANES > 1
    const int lane = get_local_id(0);
    shared[lane] = result;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < LEADERS) {
        UNROLL for (int k = LEADERS; k < LANES; k += LEADERS)
            result = combine(result, shared[lane + k], add);
        shared[LANES + lane] = result;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    result = shared[LANES];
    UNROLL for (int k = 1; k < LEADERS; k++)
        result = combine(result, shared[LANES + k], add);
#endif
    return result;
}

// A row need not start or end on a vector's boundary. It covers the places from `begin` to `end`,
// counted from the boundary before it, and only its first and last steps can reach outside those.
bool is_inner(int step, int n) { return step > 0 && (step + 1) * LANES * WIDTH <= n; }
int get_vector_index(int step) { return step * LANES + (int)get_local_id(0); }

// Places outside the row read as minus infinity, which adds nothing to the maximum or the sum.
floats load(__global const floats *row, int step, int begin, int n)
{
    const int at = get_vector_index(step), end = begin + n;
    if (is_inner(step, n))
        return row[at];
    const ints places = at * WIDTH + PLACES;
    return select(row[min(at, (end - 1) / WIDTH)], (floats)(-INFINITY), (places < begin) | (places >= end));
}

void store(__global floats *row, int step, int begin, int n, floats values)
{
    const int at = get_vector_index(step), first = at * WIDTH, end = begin + n;
    if (is_inner(step, n) || (first >= begin && first + WIDTH <= end)) {
        row[at] = values;
        return;
    }
    const Parts mine = {values};
    UNROLL for (int k = 0; k < WIDTH; k++)
        if (first + k >= begin && first + k < end)
            ((__global float *)row)[first + k] = mine.part[k];
}

__kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void softmax(__global const floats *restrict input, __global floats *restrict output, int columns)
{
    __local float shared[LANES + LEADERS];
#ifdef HELD
    const int n = COLUMNS;
    floats held[HELD];  // stays in registers, because unrolling makes every index a constant
#define EACH_STEP UNROLL for (int step = 0; step < HELD; step++)
#else
    const int n = columns;
#define EACH_STEP for (int step = 0; step * LANES * WIDTH < begin + n; step++)
#endif
    const size_t start = get_group_id(0) * n;
    const int begin = start % WIDTH;
    input += start / WIDTH;
    output += start / WIDTH;

    floats largest = -INFINITY, sums = 0;
#ifdef HELD
    EACH_STEP held[step] = load(input, step, begin, n);
    EACH_STEP largest = fmax(largest, held[step]);
#else
    EACH_STEP largest = fmax(largest, load(input, step, begin, n));
#endif
    const float shift = reduce(largest, false, shared);

#ifdef HELD
    EACH_STEP {
        const floats exponent = (held[step] - shift) * (float)BETA, power = exp(exponent);
        sums += power;
        held[step] = LOG_SOFTMAX ? exponent : power;
    }
#else
    EACH_STEP sums += exp((load(input, step, begin, n) - shift) * (float)BETA);
#endif
    const float sum = reduce(sums, true, shared), norm = LOG_SOFTMAX ? log(sum) : 1 / sum;

    EACH_STEP {
#ifdef HELD
        const floats value = held[step];
#else
        const floats exponent = (load(input, step, begin, n) - shift) * (float)BETA;
        const floats value = LOG_SOFTMAX ? exponent : exp(exponent);
#endif
        store(output, step, begin, n, LOG_SOFTMAX ? value - norm : value * norm);
    }
}
