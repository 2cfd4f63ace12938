// Lets generated CUDA build for the host. Each thread of a block is a fiber, which runs until it has to wait
// for its warp or its block. One warp runs as far as it can before the next starts, so a missing barrier shows.

#define __device__
#define __global__
#define __cudart_builtin__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads)
#define __shared__ static

struct Position { unsigned x; };
extern Position threadIdx, blockIdx, gridDim;
typedef void (*Entry)(const unsigned long long*);

void __syncthreads();
const unsigned long long* exchange(unsigned long long word);  // gives the words of all 32 lanes

template <class T> T __shfl_sync(unsigned, T x, int lane) {
    unsigned long long word = 0;
    __builtin_memcpy(&word, &x, sizeof x);
    __builtin_memcpy(&x, exchange(word) + lane, sizeof x);
    return x;
}
template <class T> T __shfl_xor_sync(unsigned all, T x, int mask) {
    return __shfl_sync(all, x, threadIdx.x % 32 ^ mask);
}
inline unsigned __ballot_sync(unsigned, bool vote) {
    const unsigned long long* votes = exchange(vote);
    unsigned found = 0;
    for (int lane = 0; lane < 32; ++lane) found |= (unsigned)votes[lane] << lane;
    return found;
}
inline int __ffs(unsigned x) { return __builtin_ffs(x); }

// A conditional handle is the address of its value.
inline void cudaGraphSetConditional(unsigned long long handle, unsigned value) { *(unsigned*)handle = value; }

inline float half_to_float(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
inline unsigned short float_to_half(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }

#define ONE(name) \
    inline float name(float x) { return __builtin_##name##f(x); } \
    inline double name(double x) { return __builtin_##name(x); }
#define TWO(name) \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
    inline double name(double x, double y) { return __builtin_##name(x, y); }
ONE(fabs) ONE(sqrt) ONE(floor) ONE(ceil) ONE(rint) ONE(trunc) ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(tanh)
ONE(erf) ONE(erfc) ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(asinh)
ONE(acosh) ONE(atanh) TWO(atan2) TWO(pow) TWO(fmod)
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }

#ifdef SCHEDULER
Position threadIdx, blockIdx, gridDim;

enum State { READY, AT_WARP, AT_BARRIER, DONE };
const int MOST_THREADS = 1024, STACK_WORDS = 1 << 14;
static void* stacks[MOST_THREADS][STACK_WORDS] __attribute__((aligned(16)));
static void *resume_at[MOST_THREADS], *scheduler;
static State states[MOST_THREADS];
static unsigned long long offered[MOST_THREADS], exchanged[MOST_THREADS];
static Entry running;
static const unsigned long long* parameters;

extern "C" void switch_stack(void** leaving, void* entering);
asm(".text; switch_stack: push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
    "mov %rsp, (%rdi); mov %rsi, %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

static void pause_in(State state) {
    states[threadIdx.x] = state;
    switch_stack(&resume_at[threadIdx.x], scheduler);
}
void __syncthreads() { pause_in(AT_BARRIER); }
const unsigned long long* exchange(unsigned long long word) {
    offered[threadIdx.x] = word;
    pause_in(AT_WARP);
    return exchanged + threadIdx.x / 32 * 32;
}
static void fiber() {
    running(parameters);
    pause_in(DONE);
}

// Returns the state in which all its lanes ended, or READY if they part ways.
static State run_warp(int first) {
    while (true) {
        for (threadIdx.x = first; threadIdx.x < first + 32; ++threadIdx.x)
            switch_stack(&scheduler, resume_at[threadIdx.x]);
        for (int at = first; at < first + 32; ++at) {
            if (states[at] != states[first]) return READY;
            exchanged[at] = offered[at];
        }
        if (states[first] != AT_WARP) return states[first];
    }
}

static bool run_block(int threads, bool backward) {
    for (int at = 0; at < threads; ++at) {
        void** top = stacks[at] + STACK_WORDS - 2 - at % 64 * 16;  // staggered, for the cache's sake
        *top = (void*)fiber;
        resume_at[at] = top - 6;
    }
    while (true) {
        State common = READY;
        for (int first = 0; first < threads; first += 32) {
            State state = run_warp(backward ? threads - 32 - first : first);
            if (state == READY || (first && state != common)) return false;
            common = state;
        }
        if (common == DONE) return true;
    }
}

// False if some threads waited for others that never came.
extern "C" bool launch(Entry entry, const unsigned long long* words, int blocks, int threads, bool waits, bool backward) {
    running = entry, parameters = words, gridDim.x = blocks;
    for (int block = 0; block < blocks; ++block) {
        blockIdx.x = backward ? blocks - 1 - block : block;
        if (waits && !run_block(threads, backward)) return false;
        for (int at = 0; at < threads && !waits; ++at) {
            threadIdx.x = backward ? threads - 1 - at : at;
            entry(words);
        }
    }
    return true;
}
#endif
