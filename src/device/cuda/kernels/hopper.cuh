// What Hopper adds for kernels whose warps have different roles: barriers in shared memory, the
// tensor copy engine (TMA), clusters of blocks, and handing registers from one team to another.
//
// Shared memory is named by its 32-bit addresses, as in tiles.cuh.
#pragma once

#include "device/cuda/kernels/elements.cuh"

// A phase of a barrier ends once its count of threads has arrived, and all the bytes that they
// announced have been copied.
constexpr uint BARRIER_BYTES = 8;

DEVICE void barrier_init(uint barrier, uint arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// After the last barrier_init, and before the block or its cluster meets.
DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void arrive(uint barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void arrive_expecting(uint barrier, uint bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// At the barrier that has this address in block `rank` of the cluster.
DEVICE void arrive_at(uint barrier, uint rank) {
    asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 " mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

// Waits for the end of the latest phase whose number has this parity. The first phase is number 0,
// so waiting for parity 1 on a new barrier returns at once.
DEVICE void await_phase(uint barrier, uint parity) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 " @!done bra again;}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// A place in a ring of buffers, with the parity of the lap that it is in.
template <uint STAGES> struct ring {
    uint stage = 0, parity = 0;

    METHOD void advance() {
        stage = stage + 1 == STAGES ? 0 : stage + 1;
        parity ^= stage == 0;
    }
};

// Starts copying the box whose corner is at `column` and `row` (tensor_map.h) to a multiple of 1024
// in shared memory. Whatever lies outside the matrix reads as zeros, and counts as copied.
DEVICE void copy_box(uint to, const ig_cuda_map &map, int column, int row, uint barrier) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
                 "l"(&map), "r"(column), "r"(row), "r"(barrier)
                 : "memory");
}

// The same, to that address and barrier in each block of the cluster that has a bit in `ranks`.
DEVICE void multicast_box(uint to, const ig_cuda_map &map, int column, int row, uint barrier,
                          uint16_t ranks) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
                 "l"(&map), "r"(column), "r"(row), "r"(barrier), "h"(ranks)
                 : "memory");
}

// As copy_box, from a matrix whose rows are divided into heads. Columns count within the head.
DEVICE void copy_head_box(uint to, const ig_cuda_map &map, int column, int head, int row,
                          uint barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
                 "l"(&map), "r"(column), "r"(head), "r"(row), "r"(barrier)
                 : "memory");
}

// Brings a map to the engine's cache ahead of its first use.
DEVICE void prefetch_map(const ig_cuda_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Starts copying contiguous memory. The addresses and the size are multiples of 16.
DEVICE void copy_bytes(uint to, uint64_t from, uint bytes, uint barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier)
                 : "memory");
}

// Orders this thread's accesses to shared memory before the copies that a barrier then lets start.
DEVICE void fence_for_copies() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// True in one lane of the warp. Unlike a test of the lane's number, it lets the compiler keep the
// operands of a copy in uniform registers.
DEVICE bool elected() {
    uint chosen;
    asm volatile("{.reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one;}"
                 : "=r"(chosen));
    return chosen;
}

// Every thread of the cluster must come here.
DEVICE void meet_cluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// For `threads` threads, in whole warps, at a barrier from 1 to 15.
DEVICE void meet(uint barrier, uint threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts towards a meet() without waiting for it.
DEVICE void pass_by(uint barrier, uint threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// A whole team calls one of these, at the start of its own branch of the kernel.
template <uint COUNT> DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <uint COUNT> DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Four 8x8 matrices of 16-bit numbers, as sums lie in registers. Each lane names one of their rows.
DEVICE void store_matrices(uint address, const uint (&from)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
}
