#include "control/control.h"

int control_run(const struct config_source *source)
{
    (void)source;
    return 1;
}
