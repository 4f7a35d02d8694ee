#!/bin/bash
# Runs in a guest: starts a cluster, and then the scenario whose script is named.
# shellcheck source=/dev/null
set -Eeuo pipefail
shopt -s extglob inherit_errexit
[[ ${CGDEV_TEST_VM:-} ]] || { echo "this changes the host; run \`cargo xtask kubernetes-test\`" && exit 2; }

step() { printf '\n[%3d s] %s\n' "$SECONDS" "$*"; }
# `!` would keep a failure from ending the script.
not() { if "$@"; then return 1; fi; }
# Tries a command until it succeeds. The limit is for an emulated guest on a busy machine.
soon() {
    local end=$((SECONDS + 600))
    until "$@"; do
        ((SECONDS < end)) || return 1
        sleep 2
    done
}

show_logs() {
    journalctl --no-pager --lines 30 --output cat --unit kubelet --unit device-plugin --unit cgdev
    journalctl --no-pager --output cat --unit containerd | grep -v level=info | tail --lines 60
    tail --lines 40 /var/log/pods/cgdev_*/*/*.log
    tail /var/log/pods/*/main/*.log
    kubectl get pods,events --all-namespaces
}
trap 'echo "failed at ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2; ((BASH_SUBSHELL)) || show_logs || true' ERR

for library in cluster pods release; do source "kubernetes_test/$library.sh"; done
step "a cluster with Linux $(uname -r), containerd $RUNTIME, NRI $NRI and the $DRIVER driver"
start_cluster
source "kubernetes_test/$1.sh"
step passed
