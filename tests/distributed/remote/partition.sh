#!/bin/sh
# Runs the partition test of the program $1 in a new network namespace.
set -eu
PATH=$PATH:/usr/sbin:/sbin

if ! unshare --map-root-user --net nsenter --net=/proc/self/ns/net \
  ip link add near type veth peer name far; then
  echo "Skipped: this machine cannot make a network namespace with a veth pair."
  exit 77
fi
TAPEFLOW_OWN_NETWORK=1 exec unshare --map-root-user --net "$1" '[partition]'
