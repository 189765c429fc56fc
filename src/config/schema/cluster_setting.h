/* The types of a cluster's `name` and `etcd`. Any thread. */
#pragma once

#include "config/schema/setting.h"

extern const struct setting_type cluster_name_setting; /* char * */
extern const struct setting_type cluster_etcd_setting; /* the whole struct config_cluster */
