// The queue: copies and programs, carried out in order. With more than one worker it has a thread
// of its own, which is the first of them; otherwise each call does its work before it returns.
// One thread at a time may call these functions, but any number may wait.
#ifndef IG_CPU_QUEUE_H
#define IG_CPU_QUEUE_H

#include "device/cpu/program.h"

typedef struct ig_cpu_queue ig_cpu_queue;

// `workers` outlives the queue, and changes only while the queue is idle.
ingot_status ig_cpu_queue_new(const ig_cpu_workers *workers, ig_cpu_queue **queue);
// The queue is idle. Accepts NULL.
void ig_cpu_queue_free(ig_cpu_queue *queue);

// Has finished with `from` when it returns.
void ig_cpu_queue_write(ig_cpu_queue *queue, void *to, const void *from, size_t bytes);
void ig_cpu_queue_read(ig_cpu_queue *queue, void *to, const void *from, size_t bytes);
void ig_cpu_queue_run(ig_cpu_queue *queue, const ig_cpu_program *program);

ig_ticket ig_cpu_queue_mark(const ig_cpu_queue *queue);
// False if the ticket's work is still running after `seconds`.
bool ig_cpu_queue_wait(ig_cpu_queue *queue, ig_ticket ticket, double seconds);
void ig_cpu_queue_drain(ig_cpu_queue *queue);

#endif
