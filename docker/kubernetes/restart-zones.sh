#!/bin/bash
# Restarts the servers of zones.yaml one at a time, and keeps every key.
#
# Usage: [TIMEOUT=SECONDS] restart-zones.sh [KUBECTL OPTIONS, such as --namespace cache]
#
# It stops if any one wait takes longer than TIMEOUT, which is 900 by default.
set -euo pipefail

options=("$@")
timeout=${TIMEOUT:-900}
servers=app=memcached-zones
proxies=app=mcring-zones

kube() {
    kubectl ${options[@]+"${options[@]}"} "$@"
}

fail() {
    echo "restart-zones: $1" >&2
    exit 1
}

# list SELECTOR
list() {
    local pods
    pods=$(kube get pods --selector "$1" --output name) || fail "cannot list the pods"
    [[ -n $pods ]] || fail "no pod has the label $1"
    echo "$pods"
}

await_pod() {
    local deadline=$((SECONDS + timeout))
    until [[ -n $(kube get "$1" --ignore-not-found --output name) ]]; do
        ((SECONDS < deadline)) || fail "$1 has not come back, so no more are restarted"
        sleep 1
    done
}

# Readiness comes first, and shows that the new pod itself is refilled. `mcring wait` alone would
# pass a proxy that has dropped a pod that was long away, or gets answers from its old address.
settle() {
    local pods proxy
    kube wait pods --selector "$servers" --for condition=Ready --timeout "${timeout}s" >/dev/null ||
        fail "not every server is ready, so no more are restarted"
    pods=$(list "$proxies")
    for proxy in $pods; do
        kube exec "$proxy" -- mcring wait --timeout "${timeout}s" ||
            fail "$proxy cannot read every server, so no more are restarted"
    done
}

[[ $timeout =~ ^[1-9][0-9]*$ ]] || fail "TIMEOUT takes a number of seconds, not '$timeout'"
targets=$(list "$servers")
settle
for server in $targets; do
    # This returns once the old pod is gone.
    kube delete "$server" --timeout "${timeout}s"
    await_pod "$server"
    settle
done
echo "Every server is restarted and refilled."
