# Inside `unshare --net --mount`: joins a second network namespace by a cable, and runs a command on a rank in each.
set -eu
mount -t tmpfs tmpfs /run
ip netns add far
ip link add near type veth peer name far netns far
ip address add 10.9.0.1/24 dev near
ip -n far address add 10.9.0.2/24 dev far
for link in lo near; do ip link set $link up; done
for link in lo far; do ip -n far link set $link up; done
printf '#!/bin/sh\nshift\nexec ip netns exec far unshare --uts sh -c "hostname far; $*"\n' >/run/agent
chmod +x /run/agent
exec mpirun --allow-run-as-root --timeout 1800 --bind-to none --host 10.9.0.1,10.9.0.2 \
    --mca plm_rsh_agent /run/agent --mca btl tcp,self "$@"
