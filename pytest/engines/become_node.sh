#!/bin/bash
# Usage: become_node.sh NAME FOLDER
# Run in new mount and UTS namespaces, which it holds until its input ends. Gives them a host name,
# the /etc/hosts in FOLDER, and a root of their own: a daemon makes a link at a writable mount's path,
# and each node needs its own at the same path. FOLDER is also /node, which is short enough to hold
# Ray's sockets.
set -euo pipefail
name=$1 folder=$2
root=$folder/root

hostname "$name"
mkdir "$root"
mount -t tmpfs -o mode=755 --make-unbindable root "$root"
for entry in /*; do
    if [[ $entry =~ ^/(datasets|features|runs|node)$ ]]; then
        continue
    elif [[ -L $entry ]]; then
        cp -P "$entry" "$root"
    elif [[ -d $entry ]]; then
        mkdir "$root$entry"
        mount --rbind "$entry" "$root$entry"
    fi
done
mount --mkdir --bind "$folder" "$root/node"
mount --bind "$folder/hosts" "$root/etc/hosts"
cd "$root"
pivot_root . .
umount --lazy .
echo ready
exec cat
