// The thread that calls a program back when a device reaches its tickets.
#ifndef IG_DEVICE_CALLBACKS_H
#define IG_DEVICE_CALLBACKS_H

#include "ingot/device.h"

typedef struct ig_callbacks ig_callbacks;

// Starts the thread if `*started` is NULL. One caller at a time.
ingot_status ig_callbacks_add(ig_callbacks **started, ingot_device *device, ingot_ticket ticket,
                              ingot_done_fn done, void *user);
// Whether the caller is that thread. This and the next accept NULL.
bool ig_callbacks_are_calling(const ig_callbacks *callbacks);
// Makes the calls that are left, and ends the thread.
void ig_callbacks_free(ig_callbacks *callbacks);

#endif
