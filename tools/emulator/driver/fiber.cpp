#include "fiber.h"

namespace emulator {

#if defined(__x86_64__)

// It ends in a jump: a return would be predicted to go to the suspended fiber's caller.
asm(R"(
    .pushsection .text
    .p2align 4
switch_fiber:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rcx
    jmp *%rcx
    .popsection
)");

// The last word stands for the return address that `start` expects on entry.
constexpr int FRAME_WORDS = 8, RESUME_WORD = 6;

#elif defined(__aarch64__)

asm(R"(
    .pushsection .text
    .p2align 4
switch_fiber:
    stp x29, x30, [sp, -160]!
    stp x19, x20, [sp, 16]; stp x21, x22, [sp, 32]; stp x23, x24, [sp, 48]
    stp x25, x26, [sp, 64]; stp x27, x28, [sp, 80]
    stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
    mov x2, sp
    str x2, [x0]
    mov sp, x1
    ldp x19, x20, [sp, 16]; ldp x21, x22, [sp, 32]; ldp x23, x24, [sp, 48]
    ldp x25, x26, [sp, 64]; ldp x27, x28, [sp, 80]
    ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
    ldp x29, x30, [sp], 160
    ret
    .popsection
)");

constexpr int FRAME_WORDS = 20, RESUME_WORD = 1;

#else
#error "the emulator runs on x86-64 and aarch64"
#endif

void* new_fiber(char* top, void (*start)()) {
    void** frame = (void**)top - FRAME_WORDS;
    frame[RESUME_WORD] = (void*)start;
    return frame;
}

}  // namespace emulator
