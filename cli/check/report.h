// `ingot devices --check`: a self-test of devices, with what a bug report needs.
#ifndef CLI_CHECK_REPORT_H
#define CLI_CHECK_REPORT_H

#include "session.h"

// Tests the device that --device names, or else each in the list that is not emulated.
outcome check_devices(session *run, const ingot_device_list *list);

#endif
