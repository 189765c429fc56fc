/* How many CPUs this process can keep busy. Any thread. */
#pragma once

/* The CPUs that it may run on, cut to its cgroup's quota. At least 1. */
unsigned cpus_available(void);

/* The tightest CPU quota, rounded up, on the cgroups that the file `membership` names and on their
 * parents. `root` is where cgroups are mounted. 0 if there is none. */
unsigned cpus_quota(const char *membership, const char *root);
