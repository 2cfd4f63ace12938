// What every generated kernel begins with: the scalar operations, with the results that they have on the CPU.
// Integers wrap, and no division traps. Halves are held as their bits, and only moved or converted.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE __device__ __forceinline__
#define GENERIC template <class T> INLINE
#define UNROLLED _Pragma("unroll")
#define ALL_LANES 0xffffffffu

// Neighbouring elements, moved by one instruction.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

// The type in which a sum or product is defined even if it overflows.
template <class T> struct Wraps { typedef u32 type; };
template <> struct Wraps<i64> { typedef u64 type; };
template <> struct Wraps<u64> { typedef u64 type; };
template <> struct Wraps<f32> { typedef f32 type; };
template <> struct Wraps<f64> { typedef f64 type; };
#define WRAPPING(x) ((typename Wraps<T>::type)(x))

template <class To, class From> INLINE To bits(From x) {
    union { From from; To to; } both;
    both.from = x;
    return both.to;
}

GENERIC T op_add(T a, T b) { return (T)(WRAPPING(a) + WRAPPING(b)); }
GENERIC T op_sub(T a, T b) { return (T)(WRAPPING(a) - WRAPPING(b)); }
GENERIC T op_mul(T a, T b) { return (T)(WRAPPING(a) * WRAPPING(b)); }
GENERIC T op_neg(T a) { return (T)(-WRAPPING(a)); }
GENERIC T op_abs(T a) { return a < 0 ? op_neg(a) : a; }
INLINE f32 op_abs(f32 a) { return fabs(a); }
INLINE f64 op_abs(f64 a) { return fabs(a); }
GENERIC T op_and(T a, T b) { return (T)(a & b); }
GENERIC T op_or(T a, T b) { return (T)(a | b); }
GENERIC T op_xor(T a, T b) { return (T)(a ^ b); }
GENERIC T op_not(T a) { return (T)~a; }
INLINE bool op_not(bool a) { return !a; }
GENERIC T op_shl(T a, T b) { return (T)(WRAPPING(a) << b); }
GENERIC T op_shr(T a, T b) { return (T)(a >> b); }
GENERIC T op_max(T a, T b) { return a < b || b != b ? b : a; }
GENERIC T op_min(T a, T b) { return b < a || b != b ? b : a; }
GENERIC T op_sigmoid(T a) { return (T)1 / (exp(-a) + (T)1); }

// A zero divisor has been reported by an earlier step.
GENERIC bool is_minus_one(T a) { return (T)-1 < (T)0 && a == (T)-1; }
GENERIC T op_div(T a, T b) { return is_minus_one(b) ? op_neg(a) : b == 0 ? a : (T)(a / b); }
GENERIC T op_rem(T a, T b) { return is_minus_one(b) || b == 0 ? (T)0 : (T)(a % b); }
INLINE f32 op_div(f32 a, f32 b) { return a / b; }
INLINE f64 op_div(f64 a, f64 b) { return a / b; }
INLINE f32 op_rem(f32 a, f32 b) { return fmod(a, b); }
INLINE f64 op_rem(f64 a, f64 b) { return fmod(a, b); }
GENERIC bool rounded_up(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0); }
GENERIC T op_floordiv(T a, T b) { return op_sub(op_div(a, b), (T)rounded_up(op_rem(a, b), b)); }
GENERIC T op_floormod(T a, T b) {
    T rest = op_rem(a, b);
    return rounded_up(rest, b) ? op_add(rest, b) : rest;
}

// A float as an integer: NaN gives zero, and what is out of range the nearest limit.
template <class To, class From> INLINE To saturated(From x, From low, From beyond, To most) {
    return x < beyond ? (To)(x < low ? low : x) : x == x ? most : (To)0;
}

INLINE f32 from_float16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE u16 to_float16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
INLINE f32 from_bfloat16(u16 x) { return bits<f32>((u32)x << 16); }
INLINE u16 to_bfloat16(f32 x) {
    u32 word = bits<u32>(x);
    return x != x ? (u16)0x7fc0 : (u16)((word + 0x7fff + (word >> 16 & 1)) >> 16);
}

// The value of another lane of the warp. Unary plus widens what is narrower than a register.
GENERIC T across(T x, int mask) { return (T)__shfl_xor_sync(ALL_LANES, +x, mask); }
GENERIC T from_lane(T x, int lane) { return (T)__shfl_sync(ALL_LANES, +x, lane); }

// Any scalar in the low bytes of a word, from which `bits` takes it back.
GENERIC u64 word_of(T x) {
    union { u64 word; T own; } both = {0};
    both.own = x;
    return both.word;
}
