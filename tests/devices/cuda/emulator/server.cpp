// Runs launches that arrive on standard input, and sends the memory back on standard output.
// Every array lies in a block of exactly its size, so that ASan sees any step outside it.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>
#include <unistd.h>

typedef unsigned long long Word;
struct Index { unsigned x; };
struct Argument { Word bits, kind; };
struct Block { Word address, size; char* copy; };

Index threadIdx, blockIdx, blockDim;

static const int WARP = 32, STACK_BYTES = 1 << 20;
static void (*entry)(const Argument*, unsigned long);
static Argument arguments[512];
static Word argument_count;

typedef void* Place[5];
static Place scheduler, lanes[WARP];
static Word offered[WARP], settled[WARP];
static int waits_at[WARP];  // The line, or 0 for a lane that has returned.
static bool in_fibres;

extern "C" void refuse(const char* why) {
    fprintf(stderr, "refused: %s\n", why);
    _exit(1);
}

// swapcontext makes a system call, and under ASan clears the shadow of a whole stack.
__attribute__((noinline)) static void jump(Place to) { __builtin_longjmp(to, 1); }
static void switch_to(Place from, Place to) {
    if (!__builtin_setjmp(from)) jump(to);
}

extern "C" Word exchange(Word word, unsigned other, int line) {
    if (!in_fibres) refuse("a barrier in a kernel that was thought to have none");
    const unsigned lane = threadIdx.x % WARP;
    offered[lane] = word;
    waits_at[lane] = line;
    switch_to(lanes[lane], scheduler);
    return settled[other];
}

static void run_lane(int lane) {
    for (;;) {
        waits_at[lane] = 0;
        switch_to(lanes[lane], scheduler);
        entry(arguments, argument_count);
    }
}

static void start_lane(int lane) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, (void (*)())run_lane, 1, lane);
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Each lane runs on to its next barrier before the next lane starts, in an order that alternates.
static void run_warp(unsigned first) {
    for (unsigned round = first / WARP;; ++round) {
        for (int k = 0; k < WARP; ++k) {
            const int lane = round % 2 ? k : WARP - 1 - k;
            threadIdx.x = first + lane;
            switch_to(scheduler, lanes[lane]);
        }
        for (int lane = 0; lane < WARP; ++lane) {
            if (waits_at[lane] != waits_at[0]) refuse("the lanes of a warp went different ways");
            settled[lane] = offered[lane];
        }
        if (!waits_at[0]) return;
    }
}

static void receive(void* place, Word size) {
    if (size && fread(place, size, 1, stdin) != 1) _exit(0);
}

static Word word() {
    Word x;
    receive(&x, sizeof x);
    return x;
}

static void launch() {
    char path[4096] = {};
    receive(path, word());
    void* library = dlopen(path, RTLD_NOW);
    if (!library) refuse(dlerror());
    entry = (decltype(entry))dlsym(library, "entry");
    const Word blocks = word(), threads = word();
    if (!blocks || blocks >> 31 || !threads || threads > 1024) refuse("an impossible geometry");
    in_fibres = word();
    if (in_fibres && threads % WARP) refuse("a block with part of a warp");

    Block memory[256];
    const Word block_count = word();
    for (Block* b = memory; b < memory + block_count; ++b) {
        b->address = word();
        b->size = word();
        // The copy keeps the alignment of the original.
        b->copy = (char*)malloc(b->size + b->address % 16) + b->address % 16;
        receive(b->copy, b->size);
    }
    argument_count = word();
    for (Argument* a = arguments; a < arguments + argument_count; ++a) {
        receive(a, sizeof *a);
        const Word home = word();
        if (home < block_count) a->bits += (Word)memory[home].copy - memory[home].address;
    }

    // Backwards, since nothing may depend on the order of threads.
    blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (unsigned thread = threads; thread;) {
            thread -= in_fibres ? WARP : 1;
            threadIdx.x = thread;
            in_fibres ? run_warp(thread) : entry(arguments, argument_count);
        }
    }
    for (Block* b = memory; b < memory + block_count; ++b) {
        fwrite(b->copy, 1, b->size, stdout);
        free(b->copy - b->address % 16);
    }
    fputc('.', stdout);
    fflush(stdout);
}

int main() {
    for (int lane = 0; lane < WARP; ++lane) start_lane(lane);
    for (;;) launch();
}
