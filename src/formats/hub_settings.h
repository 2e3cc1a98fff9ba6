// What the environment says about the hub, read as its Python library reads it.
#ifndef IG_FORMATS_HUB_SETTINGS_H
#define IG_FORMATS_HUB_SETTINGS_H

#include "ingot/core.h"

const char *ig_hub_endpoint(void);
// The variable that turns the network off, or NULL.
const char *ig_hub_offline_variable(void);
// free() each. `*token` is NULL if there is none.
ingot_status ig_hub_cache(char **folder);
ingot_status ig_hub_token(char **token);

#endif
